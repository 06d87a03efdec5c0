//! Cuts a plan of stock operators into stages at its shuffles and broadcasts, and meters each stage's tasks.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::Array;
use datafusion::common::ScalarValue;
use datafusion::common::utils::get_available_parallelism;
use datafusion::error::Result;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::scalar_subquery::ScalarSubqueryExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::union::UnionExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties, replace_children_if_necessary};
use tokio::sync::Semaphore;
use unskew_core::hot_threshold;
use unskew_core::report::{Fix, FixKind, SampledKey, Stage, Task};
use unskew_sql::display_column;

use super::meter::{Meter, Place};
use super::operators::{bare_names, build_key_names, operator_name, shuffle_keys, shuffle_reader};
use super::{Account, Reader};
use crate::Options;
use crate::adaptive::{AdaptiveExec, Outcome};
use crate::plan::{CopiedSide, is_isolating};

type Plan = Arc<dyn ExecutionPlan>;

/// A meter on something that a stage reads.
struct Inlet {
    meter: Arc<Meter>,
    /// The task that reads its partition 0. A union gives each of its inputs tasks of their own.
    first_task: usize,
    /// `None` for a table.
    shuffle: Option<Reader>,
}

/// Shuffles that are stored before the stage reads them.
struct Stored {
    outcome: Arc<OnceLock<Outcome>>,
    /// Their places among the stage's inlets.
    inlets: Range<usize>,
    first_task: usize,
}

#[derive(Default)]
struct StageParts {
    operators: Vec<&'static str>,
    inlets: Vec<Inlet>,
    stored: Vec<Stored>,
}

struct MeteredStage {
    parts: StageParts,
    output: Arc<Meter>,
}

pub(super) struct MeteredStages {
    /// A stage comes after those that it reads.
    stages: Vec<MeteredStage>,
    /// The kind and keys of each broadcast join, and the meter on what it broadcasts.
    broadcasts: Vec<(FixKind, Vec<String>, Arc<Meter>)>,
    /// How many tasks of one scan run at a time. `None` with shared memory, where tasks may wait for each other.
    slots: Option<usize>,
}

impl MeteredStages {
    pub(super) fn insert(plan: Plan, options: &Options) -> Result<(Plan, Self)> {
        let threads = options.threads.unwrap_or_else(get_available_parallelism).max(1);
        let mut stages =
            Self { stages: Vec::new(), broadcasts: Vec::new(), slots: options.partitions.map(|_| threads * 2) };
        Ok((stages.add_stage(&plan, false)?.1, stages))
    }

    pub(super) fn rows_read(&self) -> u64 {
        self.rows_of_each_scan().sum()
    }

    pub(super) fn rows_of_each_scan(&self) -> impl Iterator<Item = u64> {
        let inlets = self.stages.iter().flat_map(|stage| &stage.parts.inlets);
        inlets.filter(|inlet| inlet.shuffle.is_none()).map(|inlet| inlet.meter.rows())
    }

    pub(super) fn account(&self, timezone: &str) -> Account {
        let broadcast = |(kind, keys, meter): &(FixKind, Vec<String>, Arc<Meter>)| Fix {
            kind: *kind,
            keys: keys.clone(),
            broadcast_bytes: meter.readings().map(|reading| reading.bytes).sum(),
        };
        let mut account = Account { broadcasts: self.broadcasts.iter().map(broadcast).collect(), ..Account::default() };
        for stage in &self.stages {
            account.push(stage.measured(), || stage.skew(timezone));
            account.splits.extend(stage.splits());
        }
        account
    }

    /// Meters the stage whose top is `top`. `in_any_order` says that its reader takes rows as they come.
    fn add_stage(&mut self, top: &Plan, in_any_order: bool) -> Result<(Arc<Meter>, Plan)> {
        let mut parts = StageParts::default();
        let plan = self.meter_inlets(top, &mut parts, 0, "shuffle")?;
        // Hundreds of open tasks would fill the memory. But those that read a streamed shuffle must all run, to drain it.
        let is_stored = |index| parts.stored.iter().any(|stored| stored.inlets.contains(&index));
        let mut inlets = parts.inlets.iter().enumerate();
        let can_queue = in_any_order && inlets.all(|(index, inlet)| inlet.shuffle.is_none() || is_stored(index));
        let slots = self.slots.filter(|_| can_queue).map(|slots| Arc::new(Semaphore::new(slots)));
        let (output, plan) = Meter::on(plan, Place::Output { slots });
        self.stages.push(MeteredStage { parts, output: Arc::clone(&output) });
        Ok((output, plan))
    }

    fn meter_inlets(
        &mut self,
        node: &Plan,
        parts: &mut StageParts,
        mut first_task: usize,
        reader: &'static str,
    ) -> Result<Plan> {
        let (plan, place, shuffle) = if node.children().is_empty() {
            parts.operators.push("scan");
            (Arc::clone(node), Place::Scan, None)
        } else if is_exchange(node.as_ref()) {
            let keys = shuffle_keys(node.as_ref()).unwrap_or_default().to_vec();
            let names = keys.iter().flat_map(|key| bare_names(key, node.as_ref())).collect();
            (self.add_exchange(node)?.1, Place::Shuffle(keys), Some(Reader { operator: reader, keys: names }))
        } else {
            let reader = shuffle_reader(node.as_ref(), reader);
            let (mut inputs, first_inlet) = (Vec::new(), parts.inlets.len());
            for (index, input) in node.children().into_iter().enumerate() {
                inputs.push(match CopiedSide::of(node.as_ref()) {
                    Some(side) if index == 0 && !side.needs_shared_memory() => self.add_broadcast(node, input)?,
                    _ if index > 0 && node.is::<ScalarSubqueryExec>() => self.add_stage(input, false)?.1,
                    _ => self.meter_inlets(input, parts, first_task, reader)?,
                });
                if node.is::<UnionExec>() {
                    first_task += input.output_partitioning().partition_count();
                }
            }
            parts.operators.extend(operator_name(node.as_ref()));
            let node = replace_children_if_necessary(Arc::clone(node), inputs)?;
            if let Some(outcome) = node.downcast_ref().map(AdaptiveExec::outcome) {
                parts.stored.push(Stored { outcome, inlets: first_inlet..parts.inlets.len(), first_task });
            }
            return Ok(node);
        };
        let (meter, plan) = Meter::on(plan, place);
        parts.inlets.push(Inlet { meter, first_task, shuffle });
        Ok(plan)
    }

    /// Meters the stage that writes to `exchange`.
    fn add_exchange(&mut self, exchange: &Plan) -> Result<(Arc<Meter>, Plan)> {
        let merges = exchange.is::<SortPreservingMergeExec>()
            || exchange.downcast_ref::<RepartitionExec>().is_some_and(RepartitionExec::preserve_order);
        let (output, input) = self.add_stage(exchange.children()[0], !merges)?;
        Ok((output, replace_children_if_necessary(Arc::clone(exchange), vec![input])?))
    }

    fn add_broadcast(&mut self, join: &Plan, side: &Plan) -> Result<Plan> {
        let gathers = side.is::<CoalescePartitionsExec>() && side.fetch().is_none();
        let (output, plan) = if gathers { self.add_exchange(side)? } else { self.add_stage(side, false)? };
        let kind = if is_isolating(join.as_ref()) { FixKind::Isolate } else { FixKind::Broadcast };
        self.broadcasts.push((kind, build_key_names(join.as_ref()), output));
        Ok(plan)
    }
}

fn is_exchange(node: &dyn ExecutionPlan) -> bool {
    node.is::<RepartitionExec>() || node.is::<CoalescePartitionsExec>() || node.is::<SortPreservingMergeExec>()
}

impl MeteredStage {
    fn measured(&self) -> Stage {
        let output = self.output.readings();
        let mut tasks: Vec<_> = output
            .map(|reading| Task { seconds: reading.busy.as_secs_f64(), output_rows: reading.rows, ..Task::default() })
            .collect();
        for inlet in &self.parts.inlets {
            for (task, reading) in tasks.iter_mut().skip(inlet.first_task).zip(inlet.meter.readings()) {
                let (rows, bytes) = match inlet.shuffle {
                    Some(_) => (&mut task.shuffle_rows, &mut task.shuffle_bytes),
                    None => (&mut task.input_rows, &mut task.input_bytes),
                };
                *rows += reading.rows;
                *bytes += reading.bytes;
            }
        }
        let mut is_idle = vec![false; tasks.len()];
        for stored in &self.parts.stored {
            let routed = stored.outcome.get().into_iter().flat_map(|outcome| &outcome.is_idle);
            is_idle.iter_mut().skip(stored.first_task).zip(routed).for_each(|(task, routed)| *task = *routed);
        }
        let mut tasks: Vec<_> =
            tasks.into_iter().zip(is_idle).filter(|(_, idle)| !idle).map(|(task, _)| task).collect();
        // Files are cut by bytes but read by row group, so many pieces hold nothing and are no task at all.
        let only_scans = self.parts.inlets.iter().all(|inlet| inlet.shuffle.is_none());
        if only_scans && tasks.iter().any(|task| task.input_rows > 0) {
            tasks.retain(|task| task.input_rows > 0);
        }
        let mut operators = self.parts.operators.clone();
        operators.dedup();
        Stage { id: 0, name: if operators.is_empty() { "gather".to_owned() } else { operators.join(", ") }, tasks }
    }

    fn splits(&self) -> impl Iterator<Item = Fix> {
        let has_split = |stored: &&Stored| stored.outcome.get().is_some_and(|outcome| outcome.split_partitions > 0);
        self.parts.stored.iter().filter(has_split).map(|stored| {
            let reader = busiest_shuffle(&self.parts.inlets[stored.inlets.clone()]);
            Fix {
                kind: FixKind::Split,
                keys: reader.map(|(_, reader)| reader.keys.clone()).unwrap_or_default(),
                broadcast_bytes: 0,
            }
        })
    }

    /// The shuffle that gives one task the most rows, and its hot keys.
    fn skew(&self, timezone: &str) -> Option<(Reader, Vec<SampledKey>)> {
        let (meter, reader) = busiest_shuffle(&self.parts.inlets)?;
        Some((reader.clone(), hot_keys(meter, timezone).unwrap_or_default()))
    }
}

fn busiest_shuffle(inlets: &[Inlet]) -> Option<(&Meter, &Reader)> {
    let shuffles = inlets.iter().filter_map(|inlet| Some((inlet.meter.as_ref(), inlet.shuffle.as_ref()?)));
    shuffles.max_by_key(|(meter, _)| meter.readings().map(|reading| reading.rows).max())
}

fn hot_keys(shuffle: &Meter, timezone: &str) -> Result<Vec<SampledKey>> {
    let (rows, partitions) = (shuffle.rows(), shuffle.readings().count());
    let threshold = hot_threshold(rows, partitions);
    let mut hot_keys = Vec::new();
    for reading in shuffle.readings().filter(|reading| reading.rows > threshold) {
        for key in reading.keys.common_keys(partitions)?.into_iter().filter(|key| key.rows > threshold) {
            let values = key.values.iter().map(|value| as_text(value, timezone)).collect::<Result<_>>()?;
            hot_keys.push(SampledKey { values, rows: key.rows, share: key.rows as f64 / rows as f64 });
        }
    }
    hot_keys.sort_by_key(|key| Reverse(key.rows));
    Ok(hot_keys)
}

fn as_text(value: &ScalarValue, timezone: &str) -> Result<Option<String>> {
    let text = display_column(&value.to_array()?, timezone)?;
    Ok((!value.is_null() && text.is_valid(0)).then(|| text.value(0).to_owned()))
}
