//! A hash join and an aggregation for threads that share memory.
//!
//! [`add_operators`] puts one rule among DataFusion's, which swaps stock joins and aggregates for
//! [`SharedJoinExec`] and [`SharedAggregateExec`] wherever their types allow. When one of these runs, it fuses the
//! joins, filters, projections and Parquet scan below it into one pipeline. Inside a pipeline columns keep their
//! dictionary codes and decimals stay in 64 bits; at its ends they are ordinary Arrow arrays.

mod aggregate;
mod expr;
mod handout;
mod hash;
mod join;
mod kernels;
mod key_range;
mod load;
mod node;
mod parallel;
mod pipeline;
mod rule;
mod scan;
mod vector;

pub use aggregate::SharedAggregateExec;
pub use join::SharedJoinExec;
pub use load::{PipelineLoad, WorkerLoad, pipeline_loads, shared_table_bytes};
pub use rule::add_operators;
