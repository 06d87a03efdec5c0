//! Balances a shuffled join by giving its heavy keys routes of their own.
//!
//! ```sql
//! SELECT ... FROM transactions t JOIN accounts a ON t.account = a.account
//! -- becomes, with 'POOL' isolated,
//! SELECT ... FROM (transactions without 'POOL') t JOIN (accounts without 'POOL') a ON t.account = a.account
//! UNION ALL
//! SELECT /*+ BROADCAST(a) */ ... FROM (transactions of 'POOL') t JOIN (accounts of 'POOL') a ON t.account = a.account
//! -- or, with 'POOL' salted,
//! SELECT ... FROM (transactions, one salt each) t JOIN (accounts, 'POOL' once for each salt) a
//! ON t.account = a.account AND t.salt = a.salt
//! ```

mod functions;
mod profile;
mod render;
mod repeat;
mod salt;

use std::collections::HashSet;

use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::filter::FilterExec;
use unskew_core::Strategy;
use unskew_core::decide::{
    Alternative, BroadcastDeclined, FEWEST_ROWS_TO_FIX, JoinDecision, JoinFix, JoinHints, Lost, MANY_PARTNERS,
    NullRoute, Remedy, Repeat, Route, Side,
};

pub(super) use self::functions::{UNMATCHABLE, fingerprints};
use self::functions::{is_hashable, tests_fingerprint};
use self::profile::{Profile, variety};
use self::render::{Input, Rendering, repeats_inputs};
use self::repeat::{is_repeatable, last_column};
use super::evidence::Origin;
use super::key_counts::KeyCounts;
use super::lineage::{input, keys, scans};
use super::{Planning, fresh_name};

/// Each fix in a chain of joins repeats those below it. An input of more scans than this is not repeated again.
const MOST_SCANS_TO_REPEAT: usize = 12;
/// Enough to tell rows apart, without hashing all of a wide table.
const MOST_SPREAD_COLUMNS: usize = 8;

/// A join whose inputs have had their own fixes.
pub(super) struct Unbalanced<'a> {
    /// Over the inputs as they were, which evidence can see through.
    pub(super) written: &'a Join,
    pub(super) join: &'a Join,
    pub(super) hints: &'a JoinHints,
    /// Whether a join below it is shuffled.
    pub(super) follows_shuffle: bool,
}

pub(super) struct Balanced {
    pub(super) decision: JoinDecision,
    /// Estimated, of the left and the right input.
    pub(super) rows: [Option<u64>; 2],
    /// `None` where no key has a route of its own.
    pub(super) plan: Option<LogicalPlan>,
}

impl Balanced {
    fn plain(fix: JoinFix, why: Option<Lost>) -> Self {
        let lost = |remedy| Some(Alternative { remedy, load: None, why: why.clone()? });
        let alternatives = [Remedy::Isolate, Remedy::Salt].into_iter().filter_map(lost).collect();
        Self { decision: JoinDecision { alternatives, ..JoinDecision::plain(fix) }, rows: [None; 2], plan: None }
    }
}

/// Whether `join` is the broadcast of hot keys' partners, as opposed to a whole input.
pub(crate) fn is_isolating(join: &dyn ExecutionPlan) -> bool {
    let mut node = join.children().pop();
    while let Some(plan) = node {
        if let Some(filter) = plan.downcast_ref::<FilterExec>() {
            return tests_fingerprint(filter.predicate());
        }
        node = plan.children().pop().filter(|_| plan.children().len() == 1);
    }
    false
}

impl Planning<'_> {
    pub(super) async fn balance(&mut self, unbalanced: Unbalanced<'_>, mut fix: JoinFix) -> Balanced {
        let Unbalanced { written, hints, .. } = unbalanced;
        let may_decline_broadcast = self.target.strategy == Strategy::Auto && hints.broadcast.is_none();
        let hints: Vec<_> = hints.skew.iter().filter(|_| self.target.strategy == Strategy::Auto).collect();
        let forced = matches!(self.target.strategy, Strategy::Salt | Strategy::Isolate) || !hints.is_empty();
        let must_look = match fix {
            JoinFix::Share { .. } => return Balanced::plain(fix, None),
            JoinFix::Shuffle { .. } if self.target.strategy == Strategy::Auto => forced || self.is_large(written).await,
            JoinFix::Shuffle { .. } | JoinFix::OneTask { .. } => forced,
            JoinFix::Broadcast(side) => {
                may_decline_broadcast && self.has_many_partners(written, side).await.unwrap_or(false)
            }
        };
        let must_look = must_look && (forced || self.target.partitions.is_some());
        let is_explained = self.explains && self.target.partitions.is_some();
        if !must_look && !is_explained {
            return Balanced::plain(fix, None);
        }
        let mut profile = match self.profile(written, &hints, forced).await {
            Ok(profile) => profile,
            Err(why) => return Balanced::plain(fix, Some(why)),
        };
        for side in Side::BOTH {
            profile.facts.input_mut(side).repeat = repeat(&unbalanced, side);
        }
        let unbalanced_fix = fix;
        if let JoinFix::Broadcast(build) = fix
            && must_look
            && profile.facts.has_exploding_key()
        {
            fix = JoinFix::Shuffle { build, why: BroadcastDeclined::HotOnBothSides };
        }
        let rows = Side::BOTH.map(|side| Some(profile.facts.input(side).rows));
        match self.route(&unbalanced, &mut profile, fix).await {
            Ok((_, None)) if fix != unbalanced_fix => {
                Balanced { decision: profile.facts.decide(unbalanced_fix, &self.target), rows, plan: None }
            }
            Ok((decision, plan)) => Balanced { decision, rows, plan },
            Err(_) => Balanced::plain(unbalanced_fix, Some(Lost::Unroutable)),
        }
    }

    /// The tasks that a shuffle feeds.
    fn tasks(&self) -> usize {
        self.evidence.state.config().target_partitions().max(1)
    }

    async fn is_large(&mut self, join: &Join) -> bool {
        let mut rows = 0.0;
        for scan in scans(&join.left).into_iter().chain(scans(&join.right)) {
            rows += self.evidence.table_rows(&scan).await.unwrap_or(0.0);
        }
        rows >= FEWEST_ROWS_TO_FIX as f64
    }

    /// Whether the side to broadcast repeats a key so often that the join could explode. The other side is not read.
    async fn has_many_partners(&mut self, join: &Join, side: Side) -> Option<bool> {
        let origin = Origin::of(&keys(join, side), input(join, side));
        let origin = origin.filter(|origin| !origin.is_grouped && !join.on.is_empty())?;
        if !self.evidence.keys_may_repeat(&origin).await? {
            return Some(false);
        }
        let counts = KeyCounts::of(&self.evidence.sample(&origin).await?, join.null_equality)?;
        Some(counts.certain_keys().any(|key| counts.estimate(key) >= MANY_PARTNERS as f64))
    }

    /// Decides and renders. How well an input's hot rows can be told apart is measured only if a salt depends on it.
    async fn route(
        &mut self,
        unbalanced: &Unbalanced<'_>,
        profile: &mut Profile,
        fix: JoinFix,
    ) -> Result<(JoinDecision, Option<LogicalPlan>)> {
        let mut decision = profile.facts.decide(fix, &self.target);
        let mut inputs = [None, None];
        let slot = |side: Side| side.pick(0, 1);
        while let Some((side, cut)) = Side::BOTH
            .into_iter()
            .map(|side| (side, cut_keys(&decision, profile, side)))
            .find(|(side, cut)| inputs[slot(*side)].is_none() && !cut.is_empty())
        {
            let (input, variety) = self.spreadable(unbalanced, side, &cut).await;
            inputs[slot(side)] = Some(input);
            if variety < u64::MAX {
                profile.facts.input_mut(side).variety = variety;
                decision = profile.facts.decide(fix, &self.target);
            }
        }
        let JoinFix::Shuffle { build, .. } = fix else { return Ok((decision, None)) };
        if decision.remedies().is_empty() {
            return Ok((decision, None));
        }
        let join = unbalanced.join;
        let [mut left, mut right] = Side::BOTH.map(|side| {
            inputs[slot(side)]
                .take()
                .unwrap_or_else(|| Input { plan: input(join, side).clone(), spread_by: Vec::new() })
        });
        if repeats_inputs(join, &decision) {
            left.plan = self.evidence.pin(left.plan).await?;
            right.plan = self.evidence.pin(right.plan).await?;
        }
        let (broadcast_limit, names) = (self.target.broadcast_limit, &mut self.names);
        let plan =
            Rendering { join, decision: &decision, profile, left, right, build, broadcast_limit, names }.render()?;
        if !plan.schema().logically_equivalent_names_and_types(&join.schema) {
            return Err(internal_datafusion_err!("a fix changed the join's schema"));
        }
        Ok((decision, Some(plan)))
    }

    /// An input with the values by which its rows of the `cut` keys go to buckets, and the variety of those values.
    async fn spreadable(&mut self, unbalanced: &Unbalanced<'_>, side: Side, cut: &HashSet<u64>) -> (Input, u64) {
        let (written, plan) = (input(unbalanced.written, side), input(unbalanced.join, side));
        let keys = keys(unbalanced.written, side);
        // A value that comes from the key's own table is the same on a retry, whatever else the input holds.
        let origin =
            |others: &[Expr]| Origin::of(&[&keys, others].concat(), written).filter(|origin| !origin.is_grouped);
        let hashable = written.schema().iter().filter(|(_, field)| is_hashable(field.data_type()));
        let columns = hashable.map(|column| Expr::Column(column.into())).filter(|column| !keys.contains(column));
        let is_traced = origin(&[]).is_some();
        let is_stable = |column: &Expr| match is_traced {
            true => origin(std::slice::from_ref(column)).is_some(),
            false => is_repeatable(written),
        };
        let spread_by: Vec<_> = columns.filter(is_stable).take(MOST_SPREAD_COLUMNS).collect();

        let measured = match origin(&spread_by).filter(|_| !spread_by.is_empty()) {
            Some(origin) => self.evidence.sample(&origin).await,
            None => None,
        };
        let measured = measured.and_then(|sample| variety(&sample, keys.len(), cut, unbalanced.join.null_equality));
        let variety = if spread_by.is_empty() { 1 } else { measured.unwrap_or(u64::MAX) };
        // The local plan reads Parquet by itself, without row indexes.
        if variety < u64::MAX
            && self.target.partitions.is_some()
            && let Some(plan) = self.evidence.with_row_index(plan, &fresh_name(&mut self.names)).await
        {
            let spread_by = spread_by.into_iter().chain([Expr::Column(last_column(&plan))]).collect();
            return (Input { plan, spread_by }, u64::MAX);
        }
        (Input { plan: plan.clone(), spread_by }, variety)
    }
}

fn repeat(unbalanced: &Unbalanced, side: Side) -> Repeat {
    fn aggregates(plan: &LogicalPlan) -> bool {
        matches!(plan, LogicalPlan::Aggregate(_) | LogicalPlan::Sort(_)) || plan.inputs().into_iter().any(aggregates)
    }
    let written = input(unbalanced.written, side);
    if !is_repeatable(written) {
        Repeat::Unsafe
    } else if scans(input(unbalanced.join, side)).len() > MOST_SCANS_TO_REPEAT.max(scans(written).len()) {
        Repeat::Excessive
    } else if unbalanced.follows_shuffle || aggregates(written) {
        Repeat::Costly
    } else {
        Repeat::Cheap
    }
}

/// The fingerprints of the keys whose rows of `side` go to more than one bucket.
fn cut_keys(decision: &JoinDecision, profile: &Profile, side: Side) -> HashSet<u64> {
    let is_cut = |route: &Route| matches!(route, Route::Spread(grid) if grid.buckets(side) > 1);
    let keys = decision.keys.iter().zip(&profile.keys).filter(|(routed, _)| is_cut(&routed.route));
    let nulls = (decision.null_route(side) == NullRoute::Scatter).then_some(UNMATCHABLE);
    keys.map(|(_, key)| key.fingerprint).chain(nulls).collect()
}
