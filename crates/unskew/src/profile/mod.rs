//! Hot-key detection: which values of a key hold the rows, and what a shuffle would make of them.

mod counter;
mod key_batch;
mod table;

pub use counter::count_keys;
pub use key_batch::hash_keys;
pub(crate) use table::key_value;
pub use table::{ProfileOptions, profile_path, value_texts};
