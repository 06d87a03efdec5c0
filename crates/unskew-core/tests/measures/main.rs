//! The skew measures and the sketches.

mod definitions;
mod sketch;
mod split;
