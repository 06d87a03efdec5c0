//! What unskew knows about skew, free of any engine and of I/O: sketches, key profiles, decisions and reports.

pub mod compare;
pub mod decide;
pub mod explain;
mod hash;
mod measures;
mod profile;
pub mod report;
mod sketch;
pub mod split;
mod summary;

pub use decide::Strategy;
pub use hash::{Fingerprint, KeyHash, SparkHash};
pub use measures::{Spread, Verdict, default_target_rows, hot_threshold, load, salt_buckets, skew_ratio};
pub use profile::{Distinct, HotKey, KeyProfile, KeyValue};
pub use report::Report;
pub use sketch::{KeyRows, KeySketch};
pub use summary::{HotKeySummary, KeySummary, PROFILE_VERSION, ProfileReport};
