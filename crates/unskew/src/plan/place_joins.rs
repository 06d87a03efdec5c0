//! Decides how the rows of each join meet: broadcast, shuffled, or in one table that threads share.
//!
//! ```sql
//! SELECT ... FROM transactions t JOIN merchants m ON t.merchant_id = m.merchant_id
//! -- becomes, where merchants fits the broadcast limit,
//! SELECT /*+ BROADCAST(m) */ ... FROM transactions t JOIN merchants m ON t.merchant_id = m.merchant_id
//! ```

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::logical_expr::{Join, LogicalPlan};
use unskew_core::Strategy;
use unskew_core::decide::{BroadcastDeclined, JoinDecision, JoinFacts, JoinFix, JoinInput, JoinKeys, Side};

use super::Planning;
use super::join_mark::JoinMark;
use super::lineage::{input, is_preserved};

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
    pub(super) async fn place_join(&mut self, mut join: Join) -> Result<LogicalPlan> {
        let is_local = self.target.partitions.is_none();
        if is_local && !self.evidence.may_reorder_joins() {
            return Ok(LogicalPlan::Join(join));
        }
        let fix = self.decide_join(&join).await;
        let (decision, pre_aggregated) = (JoinDecision::plain(fix), Vec::new());
        self.notes.joins.push(JoinNote {
            join: join.clone(),
            left_rows: None,
            right_rows: None,
            pre_aggregated,
            decision,
        });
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
        let build = side.pick(&mut join.left, &mut join.right);
        *build = mark.put_on(Arc::clone(build))?;
        Ok(LogicalPlan::Join(join))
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
    let keys: Vec<_> = join.on.iter().map(|(left, right)| format!("{left} = {right}")).collect();
    let join = if keys.is_empty() { "without keys".to_owned() } else { format!("on {}", keys.join(" and ")) };
    format!("The join {join} {instead}. A broadcast would change the answer: {why}.")
}
