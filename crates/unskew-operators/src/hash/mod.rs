//! Turns keys into dense ids, for joins and for groups alike.

mod groups;
mod keys;
mod layout;
mod memo;
mod numbers;
mod slots;
mod strings;

pub use groups::Groups;
pub use keys::Keys;
pub use layout::KeyLayout;
pub use memo::Memo;
pub use slots::Slots;
