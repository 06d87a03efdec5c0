//! Decides how the rows of each join meet: broadcast, shuffled, or in one table that threads share.
//!
//! ```sql
//! SELECT ... FROM transactions t JOIN merchants m ON t.merchant_id = m.merchant_id
//! -- becomes, where merchants fits the broadcast limit,
//! SELECT /*+ BROADCAST(m) */ ... FROM transactions t JOIN merchants m ON t.merchant_id = m.merchant_id
//! ```

use datafusion::error::Result;
use datafusion::logical_expr::{Join, LogicalPlan};
use unskew_core::Strategy;
use unskew_core::decide::{
    Alternative, BroadcastDeclined, JoinDecision, JoinFacts, JoinFix, JoinInput, JoinKeys, Lost, Remedy, Side,
};
use unskew_core::report::{Fix, FixKind};

use super::Planning;
use super::balance::{Balanced, Unbalanced};
use super::join_mark::JoinMark;
use super::lineage::{bare_names, input, is_preserved, keys};

/// One join of a query, and what the planner decided about it.
#[derive(Clone, Debug)]
pub struct JoinNote {
    /// The join before its fix, over inputs that may be pre-aggregated.
    pub join: Join,
    /// Estimates; `None` for the local plan and where nothing is known.
    pub left_rows: Option<u64>,
    pub right_rows: Option<u64>,
    /// The sides that were aggregated before the join.
    pub pre_aggregated: Vec<Side>,
    pub decision: JoinDecision,
}

impl Planning<'_> {
    /// `written` is `join` as it was before its inputs got their fixes.
    pub(super) async fn place_join(
        &mut self,
        written: Join,
        mut join: Join,
        follows_shuffle: bool,
    ) -> Result<LogicalPlan> {
        let is_local = self.target.partitions.is_none();
        if is_local && !self.evidence.may_reorder_joins() {
            return Ok(LogicalPlan::Join(join));
        }
        let (fix, hints) = (self.decide_join(&written).await, self.hints.on(&written));
        let unbalanced = Unbalanced { written: &written, join: &join, hints: &hints, follows_shuffle };
        let Balanced { decision, rows, plan } = self.balance(unbalanced, fix).await;
        self.note_join(written, decision, rows);
        if let Some(plan) = plan {
            return Ok(plan);
        }
        let (side, mark) = match fix {
            JoinFix::Share { build: None } => return Ok(LogicalPlan::Join(join)),
            JoinFix::Share { build: Some(side) } => (side, JoinMark::Build),
            JoinFix::Broadcast(side) => (side, JoinMark::Broadcast),
            JoinFix::Shuffle { build, why } => {
                if self.target.strategy == Strategy::Broadcast {
                    self.notes.notice(not_broadcast(&join, why, "is shuffled"));
                }
                (build, JoinMark::Shuffle)
            }
            JoinFix::OneTask { why } => {
                if !is_local {
                    self.notes.notice(not_broadcast(&join, why, "runs as one task"));
                }
                (Side::Left, JoinMark::Build)
            }
        };
        mark.put_on_side(&mut join, side)?;
        Ok(LogicalPlan::Join(join))
    }

    fn note_join(&mut self, join: Join, mut decision: JoinDecision, [left_rows, right_rows]: [Option<u64>; 2]) {
        let remedies = decision.remedies();
        let kinds = remedies.iter().filter_map(|remedy| match remedy {
            Remedy::NullKeys => Some(FixKind::NullKeys),
            Remedy::Placement => Some(FixKind::Placement),
            Remedy::Salt => Some(FixKind::Salt),
            Remedy::Grid => Some(FixKind::Grid),
            // The partitioned plan shows it by itself, with the bytes that it broadcast.
            Remedy::Isolate => self.target.partitions.is_none().then_some(FixKind::Isolate),
            Remedy::Broadcast | Remedy::PreAggregate | Remedy::MorePartitions => None,
        });
        let fix = |kind| Fix { kind, keys: bare_names(&keys(&join, Side::Left)), broadcast_bytes: 0 };
        self.notes.fixes.extend(kinds.map(fix));

        let forced: &[Remedy] = match self.target.strategy {
            Strategy::Salt => &[Remedy::Salt, Remedy::Grid],
            Strategy::Isolate => &[Remedy::Isolate],
            _ => &[],
        };
        if !forced.iter().any(|remedy| remedies.contains(remedy))
            && let Some(lost) = decision.alternatives.iter().find(|lost| forced.contains(&lost.remedy))
        {
            self.notes.notice(format!("The join {} does without {}: {}.", describe(&join), lost.remedy, lost.why));
        }

        let mut pre_aggregated = Vec::new();
        let mut lost = Vec::new();
        if let JoinFix::Shuffle { why, .. } | JoinFix::OneTask { why } = decision.fix {
            lost.push(Alternative { remedy: Remedy::Broadcast, load: None, why: Lost::Broadcast(why) });
        }
        for (_, outcome) in self.pre_aggregations.iter().filter(|(on, _)| *on == join.on) {
            match outcome.clone() {
                Ok(side) => pre_aggregated.push(side),
                Err(why) => {
                    lost.push(Alternative { remedy: Remedy::PreAggregate, load: None, why: Lost::PreAggregate(why) })
                }
            }
        }
        decision.alternatives.splice(..0, lost);
        self.notes.joins.push(JoinNote { join, left_rows, right_rows, pre_aggregated, decision });
    }

    pub(super) async fn decide_join(&mut self, join: &Join) -> JoinFix {
        if let Some(side) = self.hints.on(join).broadcast.filter(|_| self.target.strategy != Strategy::Off) {
            return JoinFix::Broadcast(side);
        }
        let keys = match (join.null_aware, join.on.is_empty()) {
            (true, _) => JoinKeys::NullAware,
            (false, true) => JoinKeys::None,
            (false, false) => JoinKeys::Equal,
        };
        let mut facts = JoinFacts { left: JoinInput::default(), right: JoinInput::default(), keys };
        for side in Side::BOTH {
            *facts.input_mut(side) = JoinInput {
                preserved: is_preserved(join.join_type, side),
                guessed_bytes: self.evidence.guess_bytes(input(join, side)).await,
                decoded_bytes: None,
            };
        }
        for side in facts.sides_worth_measuring(&self.target) {
            let limit = self.target.broadcast_limit;
            facts.input_mut(side).decoded_bytes = self.evidence.decoded_bytes(input(join, side), limit).await;
            if matches!(facts.decide(&self.target), JoinFix::Broadcast(_)) {
                break;
            }
        }
        facts.decide(&self.target)
    }
}

fn not_broadcast(join: &Join, why: BroadcastDeclined, instead: &str) -> String {
    format!("The join {} {instead}. A broadcast would change the answer: {why}.", describe(join))
}

fn describe(join: &Join) -> String {
    let keys: Vec<_> = join.on.iter().map(|(left, right)| format!("{left} = {right}")).collect();
    if keys.is_empty() { "without keys".to_owned() } else { format!("on {}", keys.join(" and ")) }
}
