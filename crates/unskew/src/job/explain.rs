//! The planner's decisions on a query, as an [`Explanation`].

use datafusion::common::JoinType;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::displayable;
use unskew_core::Strategy;
use unskew_core::decide::Side;
use unskew_core::explain::{EXPLAIN_VERSION, ExplainedJoin, ExplainedSide, Explanation};

use super::Planned;
use super::operators::as_written;
use super::splittable::shuffled_joins;
use crate::adaptive::adapts;
use crate::plan::{JoinNote, bare_names, keys};

pub(super) fn explanation(job: &Planned) -> Explanation {
    let joins = shuffled_joins(&job.unmetered).into_iter().filter(|_| adapts(&job.options));
    Explanation {
        version: EXPLAIN_VERSION,
        partitions: job.options.partitions,
        joins: job.notes.joins.iter().map(explained_join).collect(),
        adaptive_split: joins
            .map(|join| join.outlook(&job.options.split, job.options.strategy == Strategy::Split))
            .collect(),
        notices: job.notes.notices.clone(),
        plan: displayable(job.unmetered.as_ref()).indent(false).to_string(),
        this_machine: None,
    }
}

fn explained_join(note: &JoinNote) -> ExplainedJoin {
    let [left, right] = Side::BOTH.map(|side| ExplainedSide {
        tables: table_names(side.pick(&note.join.left, &note.join.right)),
        keys: bare_names(&keys(&note.join, side)).iter().map(|name| as_written(name).to_owned()).collect(),
        rows: side.pick(note.left_rows, note.right_rows),
        pre_aggregated: note.pre_aggregated.contains(&side),
    });
    ExplainedJoin::new(join_type_name(note.join.join_type).to_owned(), left, right, &note.decision)
}

fn table_names(plan: &LogicalPlan) -> Vec<String> {
    let mut names = Vec::new();
    let _ = plan.apply(|node| {
        if let LogicalPlan::TableScan(scan) = node
            && !names.iter().any(|name| name == scan.table_name.table())
        {
            names.push(scan.table_name.table().to_owned());
        }
        Ok(TreeNodeRecursion::Continue)
    });
    names
}

fn join_type_name(join_type: JoinType) -> &'static str {
    match join_type {
        JoinType::Inner => "inner",
        JoinType::Left => "left",
        JoinType::Right => "right",
        JoinType::Full => "full",
        JoinType::LeftSemi => "left semi",
        JoinType::RightSemi => "right semi",
        JoinType::LeftAnti => "left anti",
        JoinType::RightAnti => "right anti",
        JoinType::LeftMark | JoinType::RightMark => "existence",
    }
}
