//! Chooses a route for each heavy key of a join.
//!
//! Each fix is worked out in full, with the task that every key would go to, and the first in the order of preference
//! that evens the tasks out is taken.

use super::skew::{ROW_WORK, Repeat, SkewFacts, explodes, warm_work};
use super::spread::{Burden, Spreading};
use super::{
    Alternative, HeavyKey, JoinDecision, JoinFix, Lost, NullRoute, PredictedLoad, Remedy, Route, RoutedKey,
    RoutedNulls, Side, Strategy, Target,
};
use crate::measures::{MAX_DEFAULT_TARGET_ROWS, load};

/// A busiest task within this factor of an even share is left alone.
const EVEN_ENOUGH: f64 = 1.25;
/// A fix must relieve the busiest task by this factor.
const WORTH_A_FIX: f64 = 1.1;
const WORTH_A_SECOND_SHUFFLE: f64 = 2.0;
/// A task of fewer rows is over in no time.
pub const FEWEST_ROWS_TO_FIX: u64 = 1_000;
/// Isolating a key must spare the shuffle this many rows for each that it broadcasts.
const ROWS_PER_PARTNER: u64 = 8;

/// One way to run the join.
#[derive(Clone)]
struct Layout {
    routes: Vec<Route>,
    nulls: [NullRoute; 2],
    busiest: Burden,
}

struct Balancing<'a> {
    facts: &'a SkewFacts,
    target: &'a Target,
    share: f64,
    /// Of the input that is harder to repeat.
    repeat: Repeat,
}

impl SkewFacts {
    /// Completes the decision on a join whose rows meet as `fix` says.
    pub fn decide(&self, fix: JoinFix, target: &Target) -> JoinDecision {
        let repeat = self.left.repeat.max(self.right.repeat);
        let balancing = Balancing { facts: self, target, share: self.share(), repeat };
        let plain = balancing.hashed([NullRoute::Plain; 2]);
        let chosen = match fix {
            JoinFix::Shuffle { .. } => balancing.choose(&plain),
            _ => Layout { busiest: Burden::default(), ..plain.clone() },
        };

        let routed = |(key, route): (&HeavyKey, &Route)| RoutedKey {
            key: key.clone(),
            is_hot: self.is_hot(key, balancing.share),
            route: route.clone(),
        };
        let nulls = Side::BOTH.into_iter().zip(chosen.nulls).filter(|(side, _)| balancing.has_heavy_nulls(*side));
        let target_rows = target.target_rows.unwrap_or(MAX_DEFAULT_TARGET_ROWS).max(1);
        let enough_tasks = (chosen.busiest.rows.min(plain.busiest.rows) * self.tasks as f64)
            .min((self.left.rows + self.right.rows) as f64)
            / target_rows as f64;
        let mut decision = JoinDecision {
            fix,
            keys: self.keys.iter().zip(&chosen.routes).map(routed).collect(),
            nulls: nulls.map(|(side, route)| RoutedNulls { side, rows: self.input(side).null_rows, route }).collect(),
            load: Some(PredictedLoad { before: balancing.load(&plain), after: balancing.load(&chosen) }),
            alternatives: Vec::new(),
            recommended_partitions: Some(self.tasks.max(enough_tasks.ceil() as usize)),
        };
        let used = decision.remedies();
        decision.alternatives = balancing.alternatives(&plain);
        decision.alternatives.retain(|alternative| !used.contains(&alternative.remedy));
        decision
    }
}

impl Balancing<'_> {
    fn choose(&self, plain: &Layout) -> Layout {
        match self.target.strategy {
            Strategy::Salt => self.salted(),
            Strategy::Isolate => self.isolated().unwrap_or_else(|_| plain.clone()),
            Strategy::Auto if self.facts.hinted => self.isolated().unwrap_or_else(|_| self.salted()),
            Strategy::Auto if self.is_skewed(plain) => {
                let mut layout = self.hashed(self.null_routes());
                if self.is_skewed(&layout) {
                    let isolated = self.has_hot_key().then(|| self.isolated().ok()).flatten();
                    layout = better(layout, isolated.unwrap_or_else(|| self.salted()), WORTH_A_FIX);
                }
                better(plain.clone(), layout, WORTH_A_FIX)
            }
            _ => plain.clone(),
        }
    }

    fn alternatives(&self, plain: &Layout) -> Vec<Alternative> {
        let is_skewed = self.is_skewed(plain);
        let lost = |remedy, layout: Result<Layout, Lost>| {
            let why = match (&layout, self.target.strategy) {
                (Err(why), _) => why.clone(),
                (_, Strategy::Auto) if is_skewed => Lost::NoBetter,
                (_, Strategy::Auto) => Lost::NoSkew,
                _ => Lost::NotAsked,
            };
            Alternative { remedy, load: layout.ok().map(|layout| self.load(&layout)), why }
        };
        if !is_skewed && !self.is_forced() {
            let remedies = [Remedy::MorePartitions, Remedy::Isolate, Remedy::Salt];
            return remedies.map(|remedy| lost(remedy, Err(Lost::NoSkew))).into();
        }
        let is_too_large = self.has_hot_key() || Side::BOTH.into_iter().any(|side| self.has_heavy_nulls(side));
        let salted = self.salted();
        let cuts_a_key = salted.routes.iter().any(|route| matches!(route, Route::Spread(grid) if grid.tasks.len() > 1));
        vec![
            lost(Remedy::MorePartitions, Err(if is_too_large { Lost::OneKeyTooLarge } else { Lost::NoBetter })),
            lost(Remedy::Isolate, self.isolated()),
            lost(
                if self.facts.has_exploding_key() { Remedy::Grid } else { Remedy::Salt },
                if cuts_a_key { Ok(salted) } else { Err(self.why_not_salted()) },
            ),
        ]
    }

    fn why_not_salted(&self) -> Lost {
        let Some(key) = self.facts.keys.first() else { return Lost::NoSkew };
        let (cut, copied) = (self.facts.input(key.heavier_side()), self.facts.input(key.heavier_side().other()));
        match self.repeat {
            _ if cut.variety < 2 => Lost::RowsAlike,
            _ if !copied.preserved => Lost::NoSkew,
            _ if !copied.recognisable => Lost::Unroutable,
            Repeat::Unsafe => Lost::NotRepeatable,
            Repeat::Costly | Repeat::Excessive => Lost::CostlyToRepeat,
            Repeat::Cheap => Lost::NoSkew,
        }
    }

    fn is_forced(&self) -> bool {
        matches!(self.target.strategy, Strategy::Salt | Strategy::Isolate) || self.facts.hinted
    }

    fn is_skewed(&self, layout: &Layout) -> bool {
        let removed = Side::BOTH.into_iter().zip(layout.nulls).filter(|(_, route)| leaves_shuffle(*route));
        let removed: u64 = removed.map(|(side, _)| self.facts.input(side).null_rows).sum();
        let share = self.share - ROW_WORK * removed as f64 / self.facts.tasks as f64;
        let over_target = self.target.target_rows.is_some_and(|target| {
            self.facts.keys.iter().any(|key| key.rows(key.heavier_side()) > target && key.work() > share / 2.0)
        });
        over_target || layout.busiest.work > (share * EVEN_ENOUGH).max(ROW_WORK * FEWEST_ROWS_TO_FIX as f64)
    }

    fn has_hot_key(&self) -> bool {
        self.facts.keys.iter().any(|key| self.facts.is_hot(key, self.share))
    }

    fn has_heavy_nulls(&self, side: Side) -> bool {
        let rows = self.facts.input(side).alike_null_rows;
        let all_rows = self.facts.left.rows + self.facts.right.rows;
        rows > 0 && ROW_WORK * rows as f64 >= warm_work(all_rows, self.facts.tasks)
    }

    /// Whether an input may be evaluated twice for a fix that salting could also give.
    fn may_repeat(&self) -> bool {
        self.repeat <= if self.target.strategy == Strategy::Isolate { Repeat::Costly } else { Repeat::Cheap }
    }

    fn null_routes(&self) -> [NullRoute; 2] {
        Side::BOTH.map(|side| match self.facts.input(side) {
            _ if !self.has_heavy_nulls(side) => NullRoute::Plain,
            input if !input.emits_unmatched => NullRoute::Drop,
            _ if self.may_repeat() && self.target.strategy != Strategy::Salt => NullRoute::Bypass,
            input if input.variety > 1 => NullRoute::Scatter,
            _ => NullRoute::Plain,
        })
    }

    /// Every key where the hash sends it.
    fn hashed(&self, nulls: [NullRoute; 2]) -> Layout {
        let (base, chance) = self.cold_burden(nulls);
        let mut tasks = vec![base; self.facts.tasks];
        for key in &self.facts.keys {
            let task = &mut tasks[key.task % self.facts.tasks];
            *task = task.plus(Burden::of_cell(key, (1, 1)));
        }
        // The task with the heaviest keys is seldom the unluckiest too.
        let busiest = tasks.into_iter().fold(base.plus(chance), Burden::max);
        let busiest = busiest.max(base.plus(self.null_lump(nulls)));
        Layout { routes: vec![Route::Plain; self.facts.keys.len()], nulls, busiest }
    }

    /// Isolates every key that can be, and spreads the rest.
    fn isolated(&self) -> Result<Layout, Lost> {
        if !self.may_repeat() {
            return Err(if self.repeat == Repeat::Unsafe { Lost::NotRepeatable } else { Lost::CostlyToRepeat });
        }
        let forced = self.target.strategy == Strategy::Isolate;
        let mut bytes_left = self.target.broadcast_limit as f64;
        let mut isolate = |key: &HeavyKey| {
            let stays = key.heavier_side();
            let (partners, copied) = (key.rows(stays.other()), self.facts.input(stays.other()));
            let partners = if self.facts.only_tests_keys { 1 } else { partners.max(1) };
            // To find the unmatched rows of a preserved side, its matched rows are broadcast too.
            let bytes = partners as f64 * copied.row_bytes * if copied.preserved { 2.0 } else { 1.0 };
            let is_lopsided = key.rows(stays) >= partners * ROWS_PER_PARTNER && !explodes(key, self.share);
            match (forced, is_lopsided || self.facts.only_tests_keys) {
                _ if copied.preserved && !copied.recognisable => Err(Lost::Unroutable),
                (false, false) => Err(Lost::HotOnBothSides),
                (false, true) if bytes > bytes_left => Err(Lost::PartnersTooLarge),
                _ => {
                    bytes_left -= bytes;
                    Ok(Route::Isolate { stays })
                }
            }
        };
        let routes: Vec<_> = self.facts.keys.iter().map(&mut isolate).collect();
        let nulls = self.null_routes();
        if routes.iter().all(Result::is_err) && !(forced && routes.is_empty()) {
            return Err(routes.into_iter().find_map(Result::err).unwrap_or(Lost::NoSkew));
        }
        Ok(self.spread_rest(routes.into_iter().map(Result::ok).collect(), nulls, true))
    }

    fn salted(&self) -> Layout {
        let layout = |may_copy_preserved| {
            self.spread_rest(vec![None; self.facts.keys.len()], self.null_routes(), may_copy_preserved)
        };
        match self.repeat {
            Repeat::Cheap => layout(true),
            Repeat::Costly if self.is_forced() => layout(true),
            Repeat::Costly => better(layout(false), layout(true), WORTH_A_SECOND_SHUFFLE),
            Repeat::Excessive | Repeat::Unsafe => layout(false),
        }
    }

    /// Spreads the keys that have no route yet.
    fn spread_rest(&self, routes: Vec<Option<Route>>, nulls: [NullRoute; 2], may_copy_preserved: bool) -> Layout {
        let (base, chance) = self.cold_burden(nulls);
        let rest = self.facts.keys.iter().zip(&routes).filter(|(_, route)| route.is_none());
        let spreading = Spreading {
            facts: self.facts,
            base,
            chance,
            may_copy_preserved,
            forced: self.target.strategy == Strategy::Salt,
            target_rows: self.target.target_rows,
        };
        let (grids, busiest) = spreading.spread(&rest.map(|(key, _)| key).collect::<Vec<_>>());
        let mut grids = grids.into_iter().map(Route::Spread);
        let routes = routes.into_iter().filter_map(|route| route.or_else(|| grids.next())).collect();
        Layout { routes, nulls, busiest: busiest.max(base.plus(self.null_lump(nulls))) }
    }

    /// What the keys that are not listed give each task, and what chance adds on the unluckiest.
    fn cold_burden(&self, nulls: [NullRoute; 2]) -> (Burden, Burden) {
        let facts = self.facts;
        let even_nulls = Side::BOTH.into_iter().zip(nulls).map(|(side, route)| match (facts.input(side), route) {
            (input, NullRoute::Plain) => input.null_rows.saturating_sub(input.alike_null_rows),
            (input, NullRoute::Scatter) => input.null_rows,
            (_, NullRoute::Drop | NullRoute::Bypass) => 0,
        });
        let cold = Burden { rows: facts.cold_rows(Side::Left) + facts.cold_rows(Side::Right), work: facts.cold_work() };
        let all = cold.plus(Burden::of_rows(even_nulls.sum::<u64>() as f64));
        let tasks = facts.tasks as f64;
        let deviation = ((facts.left.cold_squares + facts.right.cold_squares).max(all.rows) / tasks).sqrt();
        // The expected largest of so many normal draws.
        let deviations = 0.85 * (2.0 * tasks.ln()).sqrt();
        (Burden { rows: all.rows / tasks, work: all.work / tasks }, Burden::of_rows(deviation * deviations))
    }

    /// The NULL keys that still meet on one task.
    fn null_lump(&self, nulls: [NullRoute; 2]) -> Burden {
        let hashed = Side::BOTH.into_iter().zip(nulls).filter(|(_, route)| *route == NullRoute::Plain);
        Burden::of_rows(hashed.map(|(side, _)| self.facts.input(side).alike_null_rows).sum::<u64>() as f64)
    }

    fn load(&self, layout: &Layout) -> f64 {
        load(layout.busiest.rows.round() as u64, self.facts.table_rows, self.facts.tasks)
    }
}

fn leaves_shuffle(route: NullRoute) -> bool {
    matches!(route, NullRoute::Drop | NullRoute::Bypass)
}

/// `simple`, unless `other` relieves the busiest task by `factor`.
fn better(simple: Layout, other: Layout, factor: f64) -> Layout {
    if other.busiest.work * factor < simple.busiest.work { other } else { simple }
}
