//! Terminal views of unskew's reports, as strings. Text from data goes through [`printable`] on its way in.

mod profile;
mod tasks;
mod text;

pub use profile::{hot_keys_table, profile_view};
pub use tasks::{fixes_line, task_comparison};
pub use text::{Align, count, is_unprintable, printable, printable_lines, quantity, seconds, table};
