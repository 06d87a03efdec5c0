//! What `unskew run --compare` reports: one query's runs under several strategies, all with the same answer.
//!
//! Scripts read this model as JSON, so a field may be added but never renamed.

use serde::Serialize;

use crate::report::Stage;
use crate::{Report, Strategy};

/// The version of the JSON form.
pub const COMPARISON_VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub version: u32,
    pub partitions: usize,
    /// Of the answer.
    pub rows: u64,
    pub strategies: Vec<Trial>,
    pub skipped: Vec<Skipped>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Trial {
    pub strategy: &'static str,
    /// `None` for the local plan.
    pub partitions: Option<usize>,
    pub load: Option<f64>,
    /// Over all stages.
    pub shuffled_rows: u64,
    /// Measured, from the start of planning to the last row.
    pub seconds: f64,
    /// With one core for each partition. An estimate from the measured task times.
    pub estimated_seconds: Option<f64>,
    /// The kinds of fix that ran.
    pub fixes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Skipped {
    pub strategy: &'static str,
    pub why: String,
}

impl Trial {
    pub fn new(strategy: Strategy, report: &Report) -> Self {
        let mut fixes: Vec<_> = report.fixes.iter().map(|fix| fix.kind.to_string()).collect();
        fixes.sort();
        fixes.dedup();
        Self {
            strategy: strategy.name(),
            partitions: report.partitions,
            load: report.load,
            shuffled_rows: report.stages.iter().flat_map(|stage| &stage.tasks).map(|task| task.shuffle_rows).sum(),
            seconds: report.wall_seconds,
            estimated_seconds: report
                .partitions
                .map(|cores| report.stages.iter().map(|stage| seconds_on(cores, stage)).sum()),
            fixes,
        }
    }
}

/// A stage lasts as long as its slowest task, or as its tasks take when spread evenly, whichever is longer.
fn seconds_on(cores: usize, stage: &Stage) -> f64 {
    let seconds = stage.tasks.iter().map(|task| task.seconds);
    seconds.clone().fold(seconds.sum::<f64>() / cores.max(1) as f64, f64::max)
}
