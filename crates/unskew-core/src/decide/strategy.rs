//! The user's say in which fixes run.

use std::fmt;
use std::str::FromStr;

/// Which fixes the planner may use. A forced fix applies at any data size, wherever it keeps the answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Strategy {
    /// Each fix where it pays.
    #[default]
    Auto,
    /// The plain hash-partitioned plan.
    Off,
    Broadcast,
    PreAggregate,
    /// Includes the grid.
    Salt,
    Isolate,
    Split,
}

impl Strategy {
    pub const ALL: [Self; 7] =
        [Self::Auto, Self::Off, Self::Broadcast, Self::PreAggregate, Self::Salt, Self::Isolate, Self::Split];

    /// The spelling that `--strategy` takes.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Off => "off",
            Self::Broadcast => "broadcast",
            Self::PreAggregate => "pre-aggregate",
            Self::Salt => "salt",
            Self::Isolate => "isolate",
            Self::Split => "split",
        }
    }
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Strategy {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|strategy| strategy.name() == name)
            .ok_or_else(|| format!("unknown strategy '{name}'; use {}", Self::ALL.map(Self::name).join(", ")))
    }
}
