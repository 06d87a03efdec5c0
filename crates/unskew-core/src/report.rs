//! What a run did: its stages and their tasks, the skew that they show, and the fixes that ran.
//!
//! Scripts read this model as JSON, so a field may be added but never renamed.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::measures::{Verdict, skew_ratio};

/// The version of the JSON form.
pub const REPORT_VERSION: u32 = 1;

/// A busiest task below this is over in no time, however uneven its stage.
const FEWEST_ROWS_TO_JUDGE: u64 = 1_000;

/// The account of one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    /// The shuffle tasks that the plan was made for; `None` for the local plan, whose threads share memory.
    pub partitions: Option<usize>,
    /// The most shuffle rows that any task reads, over an even share of the largest table. `None` for the local plan.
    pub load: Option<f64>,
    pub wall_seconds: f64,
    /// A stage comes after the stages that it reads.
    pub stages: Vec<Stage>,
    pub findings: Vec<Finding>,
    pub fixes: Vec<Fix>,
}

/// The work between two shuffles.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub id: usize,
    /// The stage's operators in the order that rows pass them, such as `scan, join, aggregate`.
    pub name: String,
    pub tasks: Vec<Task>,
}

/// One partition's share of a stage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Task {
    /// Time at work, without time spent waiting for input.
    pub seconds: f64,
    /// Rows read from tables or, in the local plan, from the operator below.
    pub input_rows: u64,
    /// Decoded bytes read from tables.
    pub input_bytes: u64,
    /// Rows read from shuffles. A broadcast is not a shuffle.
    pub shuffle_rows: u64,
    /// Decoded bytes read from shuffles.
    pub shuffle_bytes: u64,
    pub output_rows: u64,
}

/// Something wrong with a stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// The [`Stage::id`].
    pub stage: usize,
    /// What reads the shuffle: `join`, `aggregate` or `window`.
    pub operator: String,
    /// Bare column names.
    pub keys: Vec<String>,
    /// Hottest first. Empty where no sample can name them.
    pub hot_keys: Vec<SampledKey>,
    /// Over the stage's tasks; see [`Stage::skew_ratio`].
    pub skew_ratio: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FindingKind {
    /// One task reads far more of a shuffle than the others.
    SkewedShuffle,
}

/// A hot key as a sample shows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampledKey {
    /// One value for each key column, as text; `None` is NULL.
    pub values: Vec<Option<String>>,
    /// An estimate for the whole input.
    pub rows: u64,
    /// Of the input's rows, from 0 to 1.
    pub share: f64,
}

/// A fix that ran.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fix {
    pub kind: FixKind,
    /// Bare names of the join's key columns. Empty for a table that threads share.
    pub keys: Vec<String>,
    /// Decoded bytes of one copy of what the fix broadcast, as measured.
    pub broadcast_bytes: u64,
}

/// Spelled as in `--strategy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FixKind {
    Broadcast,
    PreAggregate,
    Isolate,
    Salt,
    Grid,
    NullKeys,
    Placement,
    Split,
}

impl fmt::Display for FixKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Broadcast => "broadcast",
            Self::PreAggregate => "pre-aggregate",
            Self::Isolate => "isolate",
            Self::Salt => "salt",
            Self::Grid => "grid",
            Self::NullKeys => "null-keys",
            Self::Placement => "placement",
            Self::Split => "split",
        })
    }
}

impl Task {
    /// All rows read, from tables and from shuffles.
    pub fn rows_read(&self) -> u64 {
        self.input_rows + self.shuffle_rows
    }
}

impl Stage {
    /// The busiest task's rows over the mean; 1 for a stage that read nothing.
    pub fn skew_ratio(&self) -> f64 {
        skew_ratio(&self.tasks.iter().map(Task::rows_read).collect::<Vec<_>>())
    }

    /// The most shuffle rows that one task reads.
    pub fn most_shuffle_rows(&self) -> u64 {
        self.tasks.iter().map(|task| task.shuffle_rows).max().unwrap_or(0)
    }

    /// Whether the stage reads a shuffle so unevenly that it deserves a finding.
    pub fn has_skewed_shuffle(&self) -> bool {
        self.most_shuffle_rows() >= FEWEST_ROWS_TO_JUDGE
            && Verdict::of(self.skew_ratio(), self.tasks.len()) >= Verdict::Attention
    }
}
