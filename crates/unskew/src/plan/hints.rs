//! Finds the joins that a query's hints speak of.

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::{Join, LogicalPlan};
use unskew_core::decide::{JoinHints, Side, SkewHint};
use unskew_sql::{Hint, HintKind, Hints, ScanId};

use super::lineage::{bare_names, input, is_preserved, keys};

/// Hints that know which of their scans the optimiser has kept.
#[derive(Debug, Default)]
pub(crate) struct QueryHints {
    hints: Vec<Hint>,
}

impl QueryHints {
    /// Also gives a notice for each hint that no join of `plan` can follow.
    pub(crate) fn new(mut hints: Hints, plan: &LogicalPlan) -> (Self, Vec<String>) {
        let (mut joins, mut scans) = (Vec::new(), Vec::new());
        if !hints.hints.is_empty() {
            let _ = plan.apply_with_subqueries(|node| {
                match node {
                    LogicalPlan::Join(join) => joins.push(join.clone()),
                    LogicalPlan::TableScan(_) => scans.extend(ScanId::all_in(node)),
                    _ => {}
                }
                Ok(TreeNodeRecursion::Continue)
            });
        }
        let mut kept = Vec::new();
        for mut hint in std::mem::take(&mut hints.hints) {
            hint.scans.retain(|scan| scans.contains(scan));
            match check(&hint, &joins) {
                Ok(()) => kept.push(hint),
                Err(why) => hints.ignore(&hint.label, why),
            }
        }
        (Self { hints: kept }, hints.notices)
    }

    pub(super) fn on(&self, join: &Join) -> JoinHints {
        let mut found = JoinHints::default();
        for hint in &self.hints {
            match (side_of(hint, join), &hint.kind) {
                (Some(side), HintKind::Broadcast) if may_copy(join, side).is_ok() => {
                    found.broadcast = found.broadcast.or(Some(side));
                }
                (Some(side), HintKind::Skew { columns, values }) => {
                    found.skew.push(SkewHint { side, columns: columns.clone(), values: values.clone() });
                }
                _ => {}
            }
        }
        found
    }
}

fn check(hint: &Hint, joins: &[Join]) -> Result<(), &'static str> {
    let mut hinted = joins.iter().filter_map(|join| Some((join, side_of(hint, join)?)));
    match (hinted.next(), &hint.kind) {
        (None, HintKind::Skew { columns, .. }) if !columns.is_empty() => Err("no join has those columns as keys"),
        (None, _) => Err("no join reads that table"),
        (Some((join, side)), HintKind::Broadcast) => may_copy(join, side),
        (Some(_), HintKind::Skew { .. }) => Ok(()),
    }
}

fn may_copy(join: &Join, side: Side) -> Result<(), &'static str> {
    if join.null_aware {
        Err("NOT IN must see both sides whole")
    } else if is_preserved(join.join_type, side) {
        Err("the join keeps rows of that side, and each copy would repeat them")
    } else {
        Ok(())
    }
}

/// As in Spark, a broadcast is for the first join that reads the relation. Hot keys stay hot in later joins.
fn side_of(hint: &Hint, join: &Join) -> Option<Side> {
    let side = side_that_holds(hint, join)?;
    let applies = match &hint.kind {
        HintKind::Broadcast => {
            let is_earlier =
                |node: &LogicalPlan| matches!(node, LogicalPlan::Join(join) if side_that_holds(hint, join).is_some());
            !input(join, side).exists(|node| Ok(is_earlier(node))).unwrap_or(true)
        }
        HintKind::Skew { columns, .. } => {
            let keys = bare_names(&keys(join, side));
            columns.iter().all(|column| keys.contains(column))
        }
    };
    applies.then_some(side)
}

fn side_that_holds(hint: &Hint, join: &Join) -> Option<Side> {
    Side::BOTH.into_iter().find(|side| {
        let scans = ScanId::all_in(input(join, *side));
        !hint.scans.is_empty() && hint.scans.iter().all(|scan| scans.contains(scan))
    })
}
