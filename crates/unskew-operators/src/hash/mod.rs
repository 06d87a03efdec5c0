//! Turns keys into dense ids, for joins and for groups alike.

mod groups;
mod keys;
mod memo;
mod slots;

pub use groups::Groups;
pub use keys::{KeyLayout, Keys};
pub use memo::Memo;
pub use slots::Slots;
