//! What a user can set.

use unskew_core::Strategy;
use unskew_core::split::SplitLimits;

/// Settings for [`UnskewExt::with_unskew`](crate::UnskewExt::with_unskew) and [`Session`](crate::Session).
#[derive(Clone, Debug)]
pub struct Options {
    /// Threads of the local plan. By default the session's own count, which is one for each core.
    pub threads: Option<usize>,
    /// Bytes that a [`Session`](crate::Session) may reserve. By default most of the machine's or container's memory.
    pub memory_limit: Option<usize>,
    /// The time zone of a [`Session`](crate::Session).
    pub timezone: String,
    /// Plan for this many shuffle tasks that share no memory, instead of for this machine's threads.
    pub partitions: Option<usize>,
    pub strategy: Strategy,
    /// The most decoded bytes that one fix may broadcast. By default up to 1 GB, as memory allows.
    pub broadcast_limit: Option<u64>,
    /// The rows that a task should get. By default an even share, and at most 2 million.
    pub target_rows: Option<u64>,
    /// When the partitioned plan splits a stored partition.
    pub split: SplitLimits,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            threads: None,
            memory_limit: None,
            timezone: "UTC".to_owned(),
            partitions: None,
            strategy: Strategy::Auto,
            broadcast_limit: None,
            target_rows: None,
            split: SplitLimits::default(),
        }
    }
}
