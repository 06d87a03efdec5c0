//! The account of a local plan, from what its operators measure by themselves.

use std::sync::Arc;

use datafusion::physical_plan::metrics::MetricValue;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use unskew_core::report::{Fix, FixKind, Stage, Task};
use unskew_operators::{WorkerLoad, pipeline_loads, shared_table_bytes};

use super::operators::{bare_names, build_key_names, shuffle_keys, shuffle_reader};
use super::{Account, Reader};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn rows_read(node: &Plan) -> u64 {
    let fused = pipeline_loads(node.as_ref()).into_iter().filter(|pipeline| pipeline.reads_files);
    let fused: u64 = fused.flat_map(|pipeline| pipeline.workers).map(|worker| worker.input_rows).sum();
    match node.children() {
        inputs if inputs.is_empty() => fused + outputs(node).iter().map(|task| task.output_rows).sum::<u64>(),
        inputs => fused + inputs.into_iter().map(rows_read).sum::<u64>(),
    }
}

pub(super) fn account(plan: &Plan) -> Account {
    let mut account = Account::default();
    add_stages(&mut account, plan, None);
    account
}

/// `reader` is the stock operator that a shuffle at this place would feed.
fn add_stages(account: &mut Account, node: &Plan, reader: Option<(&'static str, &Plan)>) {
    let operator = shuffle_reader(node.as_ref(), "");
    for input in node.children() {
        add_stages(account, input, if operator.is_empty() { reader } else { Some((operator, node)) });
    }
    for pipeline in pipeline_loads(node.as_ref()) {
        let tasks = pipeline.workers.iter().map(worker_task).collect();
        account.push(Stage { id: 0, name: pipeline.name.to_owned(), tasks }, || None);
    }
    if let Some(broadcast_bytes) = shared_table_bytes(node.as_ref()) {
        account.broadcasts.push(Fix {
            kind: FixKind::Broadcast,
            keys: build_key_names(node.as_ref()),
            broadcast_bytes,
        });
    }

    // A node that one of our pipelines fused has measured nothing.
    let written = outputs(node);
    if written.iter().all(|task| task.output_rows == 0) {
        return;
    }
    if node.children().is_empty() {
        let read = |task: &Task| Task { input_rows: task.output_rows, ..*task };
        account.push(Stage { id: 0, name: "scan".to_owned(), tasks: written.iter().map(read).collect() }, || None);
    } else if let Some((keys, (operator, reader))) = shuffle_keys(node.as_ref()).zip(reader) {
        let read = |(shuffled, task): (&Task, Task)| Task { shuffle_rows: shuffled.output_rows, ..task };
        let tasks = written.iter().zip(outputs(reader)).map(read).collect();
        let keys = keys.iter().flat_map(|key| bare_names(key, node.as_ref())).collect();
        let stage = Stage { id: 0, name: operator.to_owned(), tasks };
        account.push(stage, || Some((Reader { operator, keys }, Vec::new())));
    }
}

fn worker_task(worker: &WorkerLoad) -> Task {
    Task {
        seconds: worker.seconds,
        input_rows: worker.input_rows,
        input_bytes: worker.input_bytes,
        output_rows: worker.output_rows,
        ..Task::default()
    }
}

/// The rows that a stock operator wrote in each partition, and the time that it took.
fn outputs(node: &Plan) -> Vec<Task> {
    let mut tasks = vec![Task::default(); node.output_partitioning().partition_count()];
    for metric in node.metrics().unwrap_or_default().iter() {
        let Some(task) = metric.partition().and_then(|partition| tasks.get_mut(partition)) else { continue };
        match metric.value() {
            MetricValue::OutputRows(rows) => task.output_rows += rows.value() as u64,
            MetricValue::ElapsedCompute(nanoseconds) => task.seconds += nanoseconds.value() as f64 / 1e9,
            _ => {}
        }
    }
    tasks
}
