//! Terminal views of unskew's reports, as strings. Text from data goes through [`printable`] on its way in.

mod compare;
mod explain;
mod profile;
mod tasks;
mod text;

pub use compare::comparison_view;
pub use explain::explanation_view;
pub use profile::{hot_keys_table, profile_view};
pub use tasks::{fixes_line, task_comparison};
pub use text::{Align, count, indented, is_unprintable, printable, printable_lines, quantity, seconds, table};
