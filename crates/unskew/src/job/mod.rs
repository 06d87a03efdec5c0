//! A planned query, and the account of its run.

mod explain;
mod key_sample;
mod local;
mod meter;
mod operators;
mod splittable;
mod stages;

use std::sync::Arc;
use std::time::Instant;

use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::TryStreamExt;
use unskew_core::decide::{JoinFix, Remedy};
use unskew_core::explain::Explanation;
use unskew_core::report::{Finding, FindingKind, Fix, REPORT_VERSION, SampledKey, Stage};
use unskew_core::{Report, Strategy, load};
use unskew_io::name_damaged_file;

use self::stages::MeteredStages;
use crate::Options;
use crate::extension::uses_our_operators;
use crate::plan::Notes;
use crate::size::{estimated_rows, scans};

/// A query that is ready to run, once. Clones share the run, so one can watch while another reads.
#[derive(Clone)]
pub struct Job(Arc<Planned>);

struct Planned {
    plan: Arc<dyn ExecutionPlan>,
    unmetered: Arc<dyn ExecutionPlan>,
    context: Arc<TaskContext>,
    options: Options,
    notes: Notes,
    /// `None` for the local plan: a meter between two of our operators would keep them from fusing.
    meters: Option<MeteredStages>,
    /// The rows of each table that the plan reads.
    table_rows: Vec<Option<u64>>,
    started: Instant,
}

/// What a run has done so far.
#[derive(Default)]
struct Account {
    stages: Vec<Stage>,
    findings: Vec<Finding>,
    broadcasts: Vec<Fix>,
    splits: Vec<Fix>,
}

/// What a stage does with the shuffles that it reads.
#[derive(Clone, Default)]
struct Reader {
    operator: &'static str,
    keys: Vec<String>,
}

impl Account {
    /// Adds a stage under the next id, and a finding if it is skewed.
    fn push(&mut self, stage: Stage, skew: impl FnOnce() -> Option<(Reader, Vec<SampledKey>)>) {
        let stage = Stage { id: self.stages.len(), ..stage };
        if stage.has_skewed_shuffle()
            && let Some((reader, hot_keys)) = skew()
        {
            self.findings.push(Finding {
                kind: FindingKind::SkewedShuffle,
                stage: stage.id,
                operator: reader.operator.to_owned(),
                keys: reader.keys,
                hot_keys,
                skew_ratio: stage.skew_ratio(),
            });
        }
        self.stages.push(stage);
    }
}

impl Job {
    pub(crate) fn new(
        plan: Arc<dyn ExecutionPlan>,
        mut notes: Notes,
        context: Arc<TaskContext>,
        options: Options,
        started: Instant,
    ) -> Result<Self> {
        let table_rows = scans(&plan).into_iter().map(|scan| estimated_rows(scan.as_ref())).collect();
        if options.strategy == Strategy::Split {
            notes.notices.extend(splittable::notices(&plan, &options));
        }
        let unmetered = Arc::clone(&plan);
        let (plan, meters) = if uses_our_operators(&options) {
            (plan, None)
        } else {
            let (plan, meters) = MeteredStages::insert(plan, &options)?;
            (plan, Some(meters))
        };
        Ok(Self(Arc::new(Planned { plan, unmetered, context, options, notes, meters, table_rows, started })))
    }

    pub fn plan(&self) -> Arc<dyn ExecutionPlan> {
        Arc::clone(&self.0.plan)
    }

    pub fn context(&self) -> Arc<TaskContext> {
        Arc::clone(&self.0.context)
    }

    /// Runs the query.
    pub fn stream(&self) -> Result<SendableRecordBatchStream> {
        let plan = self.plan();
        // The stock reader's decoding errors do not say which file they come from.
        let batches = execute_stream(self.plan(), self.context())?.or_else(move |error| {
            let plan = Arc::clone(&plan);
            async move { Err(name_damaged_file(plan.as_ref(), error).await) }
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.plan().schema(), batches)))
    }

    /// What the user should be told about the plan, such as a forced strategy that could not be followed.
    pub fn notices(&self) -> Vec<String> {
        self.0.notes.notices.clone()
    }

    /// Whether the plan has a place for the fix that the strategy forces. True if it forces none.
    pub fn uses_forced_fix(&self) -> bool {
        let Planned { unmetered, options, notes, .. } = self.0.as_ref();
        match options.strategy {
            Strategy::Auto | Strategy::Off => true,
            Strategy::Salt => notes.uses(Remedy::Salt) || notes.uses(Remedy::Grid),
            Strategy::Isolate => notes.uses(Remedy::Isolate),
            Strategy::Split => splittable::shuffled_joins(unmetered).iter().any(|join| join.may_split()),
            Strategy::Broadcast => notes.joins.iter().any(|note| matches!(note.decision.fix, JoinFix::Broadcast(_))),
            _ => {
                !notes.fixes.is_empty()
                    || notes.joins.iter().any(|note| note.decision.keys.iter().any(|key| key.remedy().is_some()))
            }
        }
    }

    pub(crate) fn explanation(&self) -> Explanation {
        explain::explanation(&self.0)
    }

    /// The rows read from tables so far, and how many they hold, where that is known.
    pub fn progress(&self) -> (u64, Option<u64>) {
        let read = self.0.meters.as_ref().map_or_else(|| local::rows_read(&self.0.plan), MeteredStages::rows_read);
        (read, self.0.table_rows.iter().copied().sum())
    }

    /// The account of the run. Its wall time runs from the start of planning until this call.
    pub fn report(&self) -> Report {
        let Planned { plan, options, notes, meters, table_rows, started, .. } = self.0.as_ref();
        let account = meters.as_ref().map_or_else(|| local::account(plan), |meters| meters.account(&options.timezone));
        let load = options.partitions.map(|partitions| {
            let busiest = account.stages.iter().map(Stage::most_shuffle_rows).max().unwrap_or(0);
            let read = meters.iter().flat_map(MeteredStages::rows_of_each_scan);
            load(busiest, table_rows.iter().flatten().copied().chain(read).max().unwrap_or(0), partitions)
        });
        // Under `off` only a join without keys is broadcast, because it cannot run any other way.
        let broadcasts = account.broadcasts.into_iter().filter(|_| options.strategy != Strategy::Off);
        Report {
            version: REPORT_VERSION,
            partitions: options.partitions,
            load,
            wall_seconds: started.elapsed().as_secs_f64(),
            fixes: notes.fixes.iter().cloned().chain(broadcasts).chain(account.splits).collect(),
            stages: account.stages,
            findings: account.findings,
        }
    }
}
