//! How the rows of one join meet: in shared memory, by broadcast, or by shuffle.

use std::fmt;

use super::{Strategy, Target};

/// A side below this is worth broadcasting even when the other side is smaller still.
const TRIVIAL_BYTES: u64 = 10_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Left,
    Right,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Left, Self::Right];

    pub fn other(self) -> Self {
        self.pick(Self::Right, Self::Left)
    }

    /// The one of a pair that is on this side.
    pub fn pick<T>(self, left: T, right: T) -> T {
        match self {
            Self::Left => left,
            Self::Right => right,
        }
    }
}

/// What is known about one side of a join.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct JoinInput {
    /// Whether the join must know, for each row of this side, if it has a partner anywhere: true of the side that an
    /// outer, semi or anti join keeps.
    pub preserved: bool,
    /// A guess from statistics, good enough to tell the smaller side.
    pub guessed_bytes: Option<u64>,
    /// Decoded bytes, estimated with care. Only a side that has them can be broadcast unasked.
    pub decoded_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKeys {
    /// Rows match on equal keys, so a hash can route them.
    Equal,
    /// `NOT IN`: one NULL on the right changes the answer for every row on the left.
    NullAware,
    /// Any row may match any other.
    None,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JoinFacts {
    pub left: JoinInput,
    pub right: JoinInput,
    pub keys: JoinKeys,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinFix {
    /// Threads probe one table, built from this side; `None` leaves the choice to the engine.
    Share { build: Option<Side> },
    /// Every task gets all of this side, and the other side stays where it is.
    Broadcast(Side),
    /// Both sides are hashed by key.
    Shuffle { build: Side, why: BroadcastDeclined },
    /// No key can route the rows and no side may be copied, so one task joins them all.
    OneTask { why: BroadcastDeclined },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BroadcastDeclined {
    /// The strategy names another fix, or none.
    NotAsked,
    /// With `a FULL JOIN b` and a copy of `b` in each task, every task would emit the rows of `b` that *it* did not
    /// match.
    BothPreserved,
    NullAware,
    /// Over the limit, of unknown size, or larger than the side that would stay in place.
    TooLarge,
    HotOnBothSides,
}

impl fmt::Display for BroadcastDeclined {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotAsked => "the strategy rules it out",
            Self::BothPreserved => "the join keeps unmatched rows of both sides, and each copy would repeat them",
            Self::NullAware => "NOT IN must see both sides whole",
            Self::TooLarge => "no side that may be copied is small enough",
            Self::HotOnBothSides => "a key is hot on both sides, so its pairs would stay on a few tasks",
        })
    }
}

impl JoinFacts {
    pub fn input(&self, side: Side) -> &JoinInput {
        side.pick(&self.left, &self.right)
    }

    pub fn input_mut(&mut self, side: Side) -> &mut JoinInput {
        side.pick(&mut self.left, &mut self.right)
    }

    /// `None` unless both sizes are known.
    pub fn smaller_side(&self) -> Option<Side> {
        Some(if self.left.guessed_bytes? <= self.right.guessed_bytes? { Side::Left } else { Side::Right })
    }

    /// The sides whose [`JoinInput::decoded_bytes`] could change the decision, the most promising first.
    pub fn sides_worth_measuring(&self, target: &Target) -> Vec<Side> {
        let by_size = target.partitions.is_some() && target.strategy == Strategy::Auto && self.keys == JoinKeys::Equal;
        self.copyable_sides().filter(|_| by_size).collect()
    }

    pub fn decide(&self, target: &Target) -> JoinFix {
        let smaller = self.smaller_side();
        if target.partitions.is_none() {
            match target.strategy {
                Strategy::Auto | Strategy::PreAggregate | Strategy::Split => return JoinFix::Share { build: smaller },
                // Threads can tell each other which rows matched, so any side will do.
                Strategy::Broadcast => return JoinFix::Broadcast(smaller.unwrap_or(Side::Left)),
                Strategy::Off | Strategy::Salt | Strategy::Isolate => {}
            }
        }
        match (self.side_to_broadcast(target), self.keys) {
            (Ok(side), _) => JoinFix::Broadcast(side),
            (Err(why), JoinKeys::Equal) => JoinFix::Shuffle { build: smaller.unwrap_or(Side::Left), why },
            (Err(why), JoinKeys::NullAware | JoinKeys::None) => JoinFix::OneTask { why },
        }
    }

    fn side_to_broadcast(&self, target: &Target) -> Result<Side, BroadcastDeclined> {
        match (self.keys, target.strategy) {
            (JoinKeys::NullAware, _) => Err(BroadcastDeclined::NullAware),
            // Without keys there is no shuffle to fall back on.
            (JoinKeys::None, _) | (_, Strategy::Broadcast) => {
                self.copyable_sides().next().ok_or(BroadcastDeclined::BothPreserved)
            }
            (_, Strategy::Off | Strategy::PreAggregate | Strategy::Salt | Strategy::Isolate | Strategy::Split) => {
                Err(BroadcastDeclined::NotAsked)
            }
            (_, Strategy::Auto) if self.copyable_sides().next().is_none() => Err(BroadcastDeclined::BothPreserved),
            (_, Strategy::Auto) => {
                self.copyable_sides().find(|side| self.broadcast_pays(*side, target)).ok_or(BroadcastDeclined::TooLarge)
            }
        }
    }

    /// The smaller first.
    fn copyable_sides(&self) -> impl Iterator<Item = Side> {
        let first = self.smaller_side().unwrap_or(Side::Right);
        [first, first.other()].into_iter().filter(|side| !self.input(*side).preserved)
    }

    fn broadcast_pays(&self, side: Side, target: &Target) -> bool {
        let is_larger = self.smaller_side() == Some(side.other());
        let limit = if is_larger { target.broadcast_limit.min(TRIVIAL_BYTES) } else { target.broadcast_limit };
        self.input(side).decoded_bytes.is_some_and(|bytes| bytes <= limit)
    }
}
