//! Tables from files, and results to files.
//!
//! [`open_table`] and [`Catalog`] turn a path into a table with Spark's types: Parquet, CSV or JSON Lines, from a
//! file, a folder or a glob. [`Output`] writes a result so that it appears whole or not at all.

mod catalog;
mod error;
mod format;
mod listing;
mod output;
mod parallel;
mod parquet_files;
mod partitions;
mod table;
mod text;
mod types;

pub use catalog::Catalog;
pub use output::{Output, WriteMode, push_csv_field};
pub use parquet_files::name_damaged_file;
pub use table::open_table;
