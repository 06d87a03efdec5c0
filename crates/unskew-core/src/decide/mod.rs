//! Fixes as plain values, and the cost model that chooses them.

mod strategy;

pub use strategy::Strategy;
