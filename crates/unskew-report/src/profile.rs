//! The view of `unskew profile`: the verdict first, then the hot keys, then the tasks.

use unskew_core::{Distinct, KeySummary, KeyValue, ProfileReport, Spread};

use crate::text::Align::{Left, Right};
use crate::text::{count, percent, printable, quantity, table};

pub(crate) const HOT_KEYS_SHOWN: usize = 20;
const BUSIEST_TASKS_SHOWN: usize = 5;
const BAR_WIDTH: u64 = 40;

pub fn profile_view(report: &ProfileReport) -> String {
    let key = key_view(&report.summary);
    if report.candidates.is_empty() {
        return key;
    }
    format!("Likely keys, the most lopsided first\n\n{}\n{key}", ranking(&report.candidates))
}

fn ranking(candidates: &[KeySummary]) -> String {
    let columns = [
        ("column", Left),
        ("distinct", Right),
        ("NULL", Right),
        ("hot keys", Right),
        ("hottest", Left),
        ("share", Right),
        ("skew ratio", Right),
        ("verdict", Left),
    ];
    let rows = candidates.iter().map(|summary| {
        let hottest = summary.hot_keys.first();
        let has_few_values = summary.distinct.count < summary.partitions as u64;
        vec![
            summary.key.join(", "),
            distinct(summary.distinct),
            percent(summary.null_share),
            count(summary.hot_keys.len() as u64),
            hottest.map(|hot| hot.values.iter().map(value).collect()).unwrap_or_default(),
            hottest.map(|hot| percent(hot.share)).unwrap_or_default(),
            format!("{:.1}", summary.skew_ratio),
            format!("{}{}", summary.verdict, if has_few_values { " (few values)" } else { "" }),
        ]
    });
    table(&columns, rows)
}

fn key_view(summary: &KeySummary) -> String {
    let key = summary.key.join(", ");
    let key = printable(&key);
    if summary.rows == 0 {
        return format!("{key}: no rows{}\n", if summary.sampled_rows.is_some() { " in the sample" } else { "" });
    }
    let mut view = format!(
        "{key}: {}, skew ratio {:.1} at {}\n{}, {} distinct{}, {} NULL\n",
        summary.verdict,
        summary.skew_ratio,
        quantity(summary.partitions as u64, "partition"),
        quantity(summary.rows, "row"),
        distinct(summary.distinct),
        if summary.distinct.exact { "" } else { " (estimate)" },
        percent(summary.null_share),
    );
    if let Some(sampled_rows) = summary.sampled_rows {
        view += &format!("All figures are estimates from a sample of {}.\n", quantity(sampled_rows, "row"));
    }
    let threshold = quantity(summary.hot_threshold, "row");
    view += &match summary.hot_keys.len() as u64 {
        0 => format!("\nNo hot keys: none is above {threshold}.\n"),
        hot_keys => format!(
            "\n{} above {threshold}, with salt buckets of {}\n\n{}",
            quantity(hot_keys, "hot key"),
            quantity(summary.target_rows, "row"),
            hot_keys_table(summary),
        ),
    };
    view + &tasks(&summary.task_rows)
}

/// The heaviest hot keys, with a column for each column of the key.
pub fn hot_keys_table(summary: &KeySummary) -> String {
    let mut columns: Vec<_> = summary.key.iter().map(|name| (name.as_str(), Left)).collect();
    columns.extend([("rows", Right), ("share", Right), ("task", Right), ("salt buckets", Right)]);
    let rows = summary.hot_keys.iter().take(HOT_KEYS_SHOWN).map(|hot| {
        let figures = [count(hot.rows), percent(hot.share), hot.task.to_string(), count(hot.salt_buckets)];
        hot.values.iter().map(value).chain(figures).collect()
    });
    let mut view = table(&columns, rows);
    if summary.hot_keys.len() > HOT_KEYS_SHOWN {
        let more = count((summary.hot_keys.len() - HOT_KEYS_SHOWN) as u64);
        view += &format!(" and {more} more, which --format json lists\n");
    }
    view
}

fn tasks(task_rows: &[u64]) -> String {
    let Spread { min, median, max } = Spread::of(task_rows.iter().copied());
    let mut busiest: Vec<(usize, u64)> = task_rows.iter().copied().enumerate().filter(|(_, rows)| *rows > 0).collect();
    busiest.sort_by_key(|(_, rows)| std::cmp::Reverse(*rows));
    let rows = busiest
        .into_iter()
        .take(BUSIEST_TASKS_SHOWN)
        .map(|(task, rows)| vec![task.to_string(), count(rows), "█".repeat((rows * BAR_WIDTH).div_ceil(max) as usize)]);
    format!(
        "\nRows a task under Spark's hash: min {}, median {}, max {}\n\n{}",
        count(min),
        count(median),
        count(max),
        table(&[("task", Right), ("rows", Right), ("the busiest", Left)], rows)
    )
}

fn distinct(distinct: Distinct) -> String {
    format!("{}{}", if distinct.exact { "" } else { "~" }, count(distinct.count))
}

/// Text is quoted where it could be taken for NULL, for nothing, or for other text.
pub(crate) fn value(value: &KeyValue) -> String {
    match value {
        KeyValue::Null => "NULL".to_owned(),
        KeyValue::Boolean(boolean) => boolean.to_string(),
        KeyValue::Integer(integer) => integer.to_string(),
        KeyValue::Float(float) => format!("{float:?}"),
        KeyValue::Text(text) => {
            let unclear =
                text.is_empty() || text.eq_ignore_ascii_case("null") || text.trim() != text || text.starts_with('\'');
            if unclear { format!("'{text}'") } else { text.clone() }
        }
    }
}
