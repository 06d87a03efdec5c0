//! The view of `unskew explain`.

use unskew_core::explain::{ExplainedJoin, ExplainedKey, ExplainedSide, Explanation};

use crate::profile::{HOT_KEYS_SHOWN, value};
use crate::text::Align::{Left, Right};
use crate::text::{count, indented, percent, printable, printable_lines, quantity, table};

pub fn explanation_view(explanation: &Explanation) -> String {
    let mut view = String::new();
    if let Some(local) = &explanation.this_machine {
        view += &format!("{}\n", joins_view(local));
    }
    view += &joins_view(explanation);
    if !explanation.adaptive_split.is_empty() {
        view += &format!("\nAt run time (cluster layer)\n{}", sentences(&explanation.adaptive_split));
    }
    for planned in explanation.this_machine.as_deref().into_iter().chain([explanation]) {
        view += &format!("\nThe plan {}\n\n{}", place(planned), indented(&printable_lines(&planned.plan)));
    }
    view
}

fn place(explanation: &Explanation) -> String {
    match explanation.partitions {
        Some(partitions) => format!("for {} that share no memory", quantity(partitions as u64, "task")),
        None => "on this machine".to_owned(),
    }
}

fn joins_view(explanation: &Explanation) -> String {
    let mut view = format!("The run {}\n", place(explanation));
    if explanation.joins.is_empty() {
        view += "\n  The query has no join.\n";
    }
    for (index, join) in explanation.joins.iter().enumerate() {
        let details = explanation.partitions.map_or_else(|| sentences(&join.steps), |tasks| join_view(join, tasks));
        view += &indented(&format!("\nJoin {}: {}\n{details}", index + 1, printable(&heading(join))));
    }
    view
}

fn heading(join: &ExplainedJoin) -> String {
    let side = |side: &ExplainedSide| match side.rows {
        Some(rows) => format!("{} (~{})", side.name(), quantity(rows, "row")),
        None => side.name(),
    };
    let keys = match (join.left.keys.join(", "), join.right.keys.join(", ")) {
        (left, right) if left.is_empty() && right.is_empty() => "without keys".to_owned(),
        (left, right) if left == right => format!("on {left}"),
        (left, right) => format!("on {left} = {right}"),
    };
    format!("{} {} join {} {keys}", side(&join.left), join.join_type, side(&join.right))
}

fn join_view(join: &ExplainedJoin, partitions: usize) -> String {
    let mut view = match (&join.hot_keys[..], join.load_before) {
        ([], Some(_)) => "\nNo hot keys.\n".to_owned(),
        ([], None) => "\nNo sample shows this join's keys.\n".to_owned(),
        _ => format!("\n{}", hot_keys_table(join)),
    };
    view += &match &join.layer {
        Some(layer) => format!("\nFix: {} ({layer} layer)\n", join.fixes.join(", ")),
        None => "\nFix: none\n".to_owned(),
    };
    view += &sentences(&join.steps);
    if let Some((before, after)) = join.load_before.zip(join.load_after) {
        let partitions = quantity(partitions as u64, "partition");
        view +=
            &format!("\nPredicted load at {partitions}: {before:.2} before, {after:.2} after (1 is an even share)\n");
    }
    if let Some(recommended) = join.recommended_partitions.filter(|recommended| *recommended > partitions) {
        view += &format!(
            "With {}, no task would read more than the target rows.\n",
            quantity(recommended as u64, "partition")
        );
    }
    if !join.alternatives.is_empty() {
        let rows = join.alternatives.iter().map(|alternative| {
            let load = alternative.load.map(|load| format!("{load:.2}")).unwrap_or_default();
            vec![alternative.fix.clone(), alternative.layer.clone(), load, alternative.why.clone()]
        });
        view += &format!(
            "\n{}",
            table(&[("alternative", Left), ("layer", Left), ("load", Right), ("why not", Left)], rows)
        );
    }
    indented(&view)
}

fn hot_keys_table(join: &ExplainedJoin) -> String {
    let row = |key: &ExplainedKey| {
        let side_rows = if key.left_rows >= key.right_rows { join.left.rows } else { join.right.rows };
        let share = side_rows.map(|rows| percent((key.rows as f64 / rows.max(1) as f64).min(1.0)));
        let buckets = key.buckets.map(|[left, right]| format!(" {left} × {right}")).unwrap_or_default();
        let values = key.values.iter().map(value).collect::<Vec<_>>().join(", ");
        let fix = key.fix.clone().unwrap_or_default() + &buckets;
        vec![values, count(key.left_rows), count(key.right_rows), share.unwrap_or_default(), fix]
    };
    let columns = [("hot key", Left), ("left rows", Right), ("right rows", Right), ("share", Right), ("route", Left)];
    let mut view = table(&columns, join.hot_keys.iter().take(HOT_KEYS_SHOWN).map(row));
    if join.hot_keys.len() > HOT_KEYS_SHOWN {
        view += &format!(" and {} more, which --format json lists\n", join.hot_keys.len() - HOT_KEYS_SHOWN);
    }
    view
}

fn sentences(sentences: &[String]) -> String {
    sentences.iter().map(|sentence| format!("  {}\n", printable(sentence))).collect()
}
