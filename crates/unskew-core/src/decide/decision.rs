//! The decision on one join, as the plan, the advice and Spark SQL render it.

use std::fmt;

use super::{BroadcastDeclined, JoinFix, Side};
use crate::KeyValue;

/// What the user has said about a join. Like statistics, hints choose the plan and never change the answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JoinHints {
    /// Broadcast this side at any size, where that keeps the answer.
    pub broadcast: Option<Side>,
    pub skew: Vec<SkewHint>,
}

/// This side has hot keys, whatever a sample says.
#[derive(Clone, Debug, PartialEq)]
pub struct SkewHint {
    pub side: Side,
    /// Bare column names. If there are any, the hint holds only for a join that has them all among its keys.
    pub columns: Vec<String>,
    /// The hot keys, each with one value for each of `columns`. If there are none, a sample finds them.
    pub values: Vec<Vec<KeyValue>>,
}

/// How one join runs, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct JoinDecision {
    /// How the rows meet that [`Self::keys`] and [`Self::nulls`] do not route otherwise.
    pub fix: JoinFix,
    /// The hot and warm keys of both sides, the heaviest first.
    pub keys: Vec<RoutedKey>,
    /// The sides on which many keys hold a NULL that matches nothing.
    pub nulls: Vec<RoutedNulls>,
    /// `None` for the local plan, and where the inputs' sizes are unknown.
    pub load: Option<PredictedLoad>,
    pub alternatives: Vec<Alternative>,
    /// The partitions at which no task reads more than the target rows, and never fewer than were asked for.
    pub recommended_partitions: Option<usize>,
}

/// The most shuffle rows that a task of the join reads, over an even share of the query's largest table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PredictedLoad {
    /// With both sides hashed by key.
    pub before: f64,
    pub after: f64,
}

/// A key with enough rows, or pairs of rows, to matter to its task.
#[derive(Clone, Debug, PartialEq)]
pub struct HeavyKey {
    /// One value for each key expression, as the join compares it.
    pub values: Vec<KeyValue>,
    pub left_rows: u64,
    pub right_rows: u64,
    /// Where the plain shuffle sends it.
    pub task: usize,
}

impl HeavyKey {
    pub fn rows(&self, side: Side) -> u64 {
        side.pick(self.left_rows, self.right_rows)
    }

    pub fn heavier_side(&self) -> Side {
        if self.left_rows >= self.right_rows { Side::Left } else { Side::Right }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct RoutedKey {
    pub key: HeavyKey,
    /// Whether it could swamp a task by itself. The others are warm: they do harm only when several meet.
    pub is_hot: bool,
    pub route: Route,
}

/// Where the rows of one key go.
#[derive(Clone, Debug, PartialEq)]
pub enum Route {
    /// With all other keys, as [`JoinDecision::fix`] says.
    Plain,
    /// The rows of this side stay where they are, and their partners are broadcast.
    Isolate {
        stays: Side,
    },
    Spread(Grid),
}

/// Each side's rows of a key fall into buckets, and each pair of buckets meets on a task of its own.
///
/// One bucket on both sides places a warm key, one bucket on one side is salting, and the rest is the grid proper.
#[derive(Clone, Debug, PartialEq)]
pub struct Grid {
    pub left_buckets: usize,
    pub right_buckets: usize,
    /// The task of left bucket `l` and right bucket `r` is at `l * right_buckets + r`. No task occurs twice.
    pub tasks: Vec<usize>,
}

impl Grid {
    pub fn buckets(&self, side: Side) -> usize {
        side.pick(self.left_buckets, self.right_buckets)
    }

    /// Whether each row of `side` goes to more than one task.
    pub fn copies(&self, side: Side) -> bool {
        self.buckets(side.other()) > 1
    }

    /// The positions in [`Self::tasks`] to which a bucket of `side` goes.
    pub fn cells(&self, side: Side, bucket: usize) -> impl Iterator<Item = usize> {
        let width = self.right_buckets;
        (0..self.buckets(side.other())).map(move |other| side.pick(bucket * width + other, other * width + bucket))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoutedNulls {
    pub side: Side,
    pub rows: u64,
    pub route: NullRoute,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NullRoute {
    /// With all other keys.
    Plain,
    /// The join would not emit them, so they are dropped before the shuffle.
    Drop,
    /// They go round the join, straight to its output.
    Bypass,
    /// They are shuffled by their other columns, which reads the input only once.
    Scatter,
}

/// A kind of fix for a join, in the order of preference.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Remedy {
    Broadcast,
    PreAggregate,
    NullKeys,
    MorePartitions,
    Placement,
    Isolate,
    Salt,
    Grid,
}

/// Where a fix lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layer {
    Data,
    Query,
    Cluster,
}

impl Remedy {
    pub fn layer(self) -> Layer {
        match self {
            Self::Broadcast | Self::PreAggregate | Self::NullKeys | Self::Isolate => Layer::Query,
            Self::MorePartitions | Self::Placement => Layer::Cluster,
            Self::Salt | Self::Grid => Layer::Data,
        }
    }
}

/// A fix that was not chosen.
#[derive(Clone, Debug, PartialEq)]
pub struct Alternative {
    pub remedy: Remedy,
    /// The load that it would give, where it could run.
    pub load: Option<f64>,
    pub why: Lost,
}

/// Why a fix was not chosen.
#[derive(Clone, Debug, PartialEq)]
pub enum Lost {
    Broadcast(BroadcastDeclined),
    PreAggregate(super::PreAggregateDeclined),
    /// The strategy names another fix, or none.
    NotAsked,
    NoSkew,
    /// The keys cannot be traced to a table that can be sampled.
    NoSample,
    /// The keys are volatile, or of a type that cannot be routed.
    Unroutable,
    /// A hash sends all rows of a key to one task, however many there are.
    OneKeyTooLarge,
    /// Both sides have so many rows of one key that its pairs must be spread.
    HotOnBothSides,
    PartnersTooLarge,
    /// It would evaluate an input twice, and the second time could give other rows.
    NotRepeatable,
    /// It would repeat a shuffle.
    CostlyToRepeat,
    /// The hot rows are all alike, so nothing that a retry reproduces tells them apart.
    RowsAlike,
    /// The chosen fix does as well or better.
    NoBetter,
}

impl RoutedKey {
    pub fn remedy(&self) -> Option<Remedy> {
        match &self.route {
            Route::Plain => None,
            Route::Isolate { .. } => Some(Remedy::Isolate),
            Route::Spread(grid) => Some(match (grid.left_buckets, grid.right_buckets) {
                (1, 1) => Remedy::Placement,
                (1, _) | (_, 1) => Remedy::Salt,
                _ => Remedy::Grid,
            }),
        }
    }
}

impl JoinDecision {
    /// A decision that routes no key by itself.
    pub fn plain(fix: JoinFix) -> Self {
        let (keys, nulls, alternatives) = (Vec::new(), Vec::new(), Vec::new());
        Self { fix, keys, nulls, load: None, alternatives, recommended_partitions: None }
    }

    /// The fixes that the decision combines; none for a plain shuffle or a table that threads share.
    pub fn remedies(&self) -> Vec<Remedy> {
        let mut remedies: Vec<_> = self.keys.iter().filter_map(RoutedKey::remedy).collect();
        remedies.extend(matches!(self.fix, JoinFix::Broadcast(_)).then_some(Remedy::Broadcast));
        remedies.extend(self.nulls.iter().any(|nulls| nulls.route != NullRoute::Plain).then_some(Remedy::NullKeys));
        remedies.sort();
        remedies.dedup();
        remedies
    }

    /// The layer of the most drastic of its fixes.
    pub fn layer(&self) -> Option<Layer> {
        self.remedies().pop().map(Remedy::layer)
    }

    pub fn null_route(&self, side: Side) -> NullRoute {
        self.nulls.iter().find(|nulls| nulls.side == side).map_or(NullRoute::Plain, |nulls| nulls.route)
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Broadcast => "broadcast",
            Self::PreAggregate => "pre-aggregate",
            Self::NullKeys => "null-keys",
            Self::MorePartitions => "more-partitions",
            Self::Placement => "placement",
            Self::Isolate => "isolate",
            Self::Salt => "salt",
            Self::Grid => "grid",
        })
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Data => "data",
            Self::Query => "query",
            Self::Cluster => "cluster",
        })
    }
}

impl fmt::Display for Lost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Broadcast(why) => return why.fmt(f),
            Self::PreAggregate(why) => return why.fmt(f),
            Self::NotAsked => "the strategy rules it out",
            Self::NoSkew => "no key burdens its task enough",
            Self::NoSample => "no sample shows the join's keys",
            Self::Unroutable => "the join's condition is volatile, has no equality, or is of a type that has no hash",
            Self::OneKeyTooLarge => "one key is too large for a task, and a hash never divides a key",
            Self::HotOnBothSides => return BroadcastDeclined::HotOnBothSides.fmt(f),
            Self::PartnersTooLarge => "the hot keys' partners exceed the broadcast limit",
            Self::NotRepeatable => "it reads an input twice, and this one could give other rows the second time",
            Self::CostlyToRepeat => "it reads an input twice, which would repeat a shuffle",
            Self::RowsAlike => "the hot rows are all alike, so no repeatable salt tells them apart",
            Self::NoBetter => "the chosen plan does as well or better",
        })
    }
}
