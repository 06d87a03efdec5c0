//! Compares our operators with stock DataFusion's.

#![allow(clippy::unwrap_used, clippy::panic)]

mod aggregates;
mod check;
mod expressions;
mod joins;
mod limits;
mod scans;
mod tables;
