//! The view of `unskew run --compare`.

use unskew_core::compare::{Comparison, Trial};

use crate::text::Align::{Left, Right};
use crate::text::{count, printable, quantity, seconds, table};

pub fn comparison_view(comparison: &Comparison) -> String {
    let cores = quantity(comparison.partitions as u64, "core");
    let estimate = format!("on {cores} (estimate)");
    let columns = [
        ("strategy", Left),
        ("load", Right),
        ("shuffled rows", Right),
        ("time", Right),
        (&estimate, Right),
        ("fixes", Left),
    ];
    let mut view = format!(
        "At {}; a load of 1 is an even share.\n\n{}\n",
        quantity(comparison.partitions as u64, "partition"),
        table(&columns, comparison.strategies.iter().map(row)),
    );
    for skipped in &comparison.skipped {
        view += &format!("Left out {}: {}.\n", skipped.strategy, printable(&skipped.why));
    }
    view += &format!("The time on {cores} is an estimate from the measured task times, with no network.\n");
    if comparison.strategies.len() > 1 {
        view += &format!("The answers are equal: {}, compared value by value.\n", quantity(comparison.rows, "row"));
    }
    view
}

fn row(trial: &Trial) -> Vec<String> {
    vec![
        format!("{}{}", trial.strategy, if trial.partitions.is_none() { ", this machine" } else { "" }),
        trial.load.map(|load| format!("{load:.2}")).unwrap_or_default(),
        count(trial.shuffled_rows),
        seconds(trial.seconds),
        trial.estimated_seconds.map(|seconds| format!("{seconds:.3} s")).unwrap_or_default(),
        if trial.fixes.is_empty() { "none".to_owned() } else { trial.fixes.join(", ") },
    ]
}
