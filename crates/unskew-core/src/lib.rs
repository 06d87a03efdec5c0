//! What unskew knows about skew, free of any engine and of I/O: sketches, key profiles, decisions and reports.

mod hash;
mod measures;
mod profile;
mod sketch;
mod summary;

pub use hash::{Fingerprint, KeyHash, SparkHash};
pub use measures::{Spread, Verdict, default_target_rows, hot_threshold, load, salt_buckets, skew_ratio};
pub use profile::{Distinct, HotKey, KeyProfile, KeyValue};
pub use sketch::{KeyRows, KeySketch};
pub use summary::{HotKeySummary, KeySummary, PROFILE_VERSION, ProfileReport};
pub mod decide;
pub mod report;

pub use decide::Strategy;
pub use report::Report;
