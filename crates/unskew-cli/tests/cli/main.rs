//! Drives the real binary, in a temporary folder of its own for each test.

#![cfg(test)]

mod bad_input;
mod compare;
mod demo;
mod explain;
mod fixes;
mod process;
mod profile;
mod run;
mod sandbox;
mod spark_hash;
mod split;
