//! Views of a run: how evenly its tasks were loaded, and which fixes ran.

use bytesize::ByteSize;
use unskew_core::report::Task;
use unskew_core::{Report, Spread, Verdict};

use crate::text::Align::{Left, Right};
use crate::text::{count, printable, table};

/// Named runs side by side, each by the join stage that holds its busiest task.
pub fn task_comparison(runs: &[(&str, &Report)]) -> String {
    let measures = ["tasks", "rows a task, min", "  median", "  max", "seconds a task, min", "  median", "  max"];
    let mut rows: Vec<Vec<String>> =
        measures.iter().chain(&["skew ratio", "verdict"]).map(|measure| vec![measure.to_string()]).collect();
    let mut columns = vec![("the join's stage", Left)];
    for (name, report) in runs {
        let joins = report.stages.iter().filter(|stage| stage.name.contains("join"));
        let busiest = joins.max_by_key(|stage| stage.tasks.iter().map(Task::rows_read).max());
        let Some(stage) = busiest else { continue };
        let task_rows = Spread::of(stage.tasks.iter().map(Task::rows_read));
        let seconds = Spread::of(stage.tasks.iter().map(|task| task.seconds));
        let cells = [stage.tasks.len() as u64, task_rows.min, task_rows.median, task_rows.max]
            .map(count)
            .into_iter()
            .chain([seconds.min, seconds.median, seconds.max].map(|seconds| format!("{seconds:.4}")))
            .chain([
                format!("{:.1}", stage.skew_ratio()),
                Verdict::of(stage.skew_ratio(), stage.tasks.len()).to_string(),
            ]);
        rows.iter_mut().zip(cells).for_each(|(row, cell)| row.push(cell));
        columns.push((name, Right));
    }
    table(&columns, rows)
}

/// `broadcast on merchant_id (1.6 MB)`, or `none`.
pub fn fixes_line(report: &Report) -> String {
    let fixes = report.fixes.iter().map(|fix| {
        let named = format!("{} on {}", fix.kind, printable(&fix.keys.join(", ")));
        match fix.broadcast_bytes {
            0 => named,
            bytes => format!("{named} ({})", ByteSize(bytes).display().si()),
        }
    });
    if report.fixes.is_empty() { "none".to_owned() } else { fixes.collect::<Vec<_>>().join(", ") }
}
