//! Replays Spark's recorded answers, and checks the interface and the shape of plans.

mod cases;
mod engine;
mod interface;
mod plans;
