#![doc = include_str!("../../../docs/library.md")]

mod adaptive;
mod answer;
mod extension;
mod footers;
mod job;
mod options;
mod plan;
pub mod profile;
mod sample;
mod session;
mod size;

pub use answer::{Answer, Difference, SortedAnswer};
pub use datafusion;
pub use extension::UnskewExt;
pub use job::Job;
pub use options::Options;
pub use plan::JoinNote;
pub use sample::{Sample, sample_table};
pub use session::Session;
pub use unskew_core::split::SplitLimits;
pub use unskew_core::{Report, Strategy};
pub use unskew_io::{Catalog, Output, WriteMode};
pub use unskew_sql::{Query, TableName};
