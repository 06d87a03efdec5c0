//! Tells a user who forced adaptive split where the plan cannot have it.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};

use super::operators::build_key_names;
use crate::Options;
use crate::adaptive::{AdaptiveExec, Group};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) fn unsplittable(plan: &Plan, options: &Options) -> Vec<String> {
    if options.partitions.is_none() {
        return vec![
            "Nothing is split: threads share one table. Use --partitions N for a plan with shuffles.".to_owned(),
        ];
    }
    let mut notices = Vec::new();
    add_notices(plan, &[], &mut notices);
    notices
}

/// `splittable` holds the shuffles that the operators above allow to be split.
fn add_notices(node: &Plan, splittable: &[Plan], notices: &mut Vec<String>) {
    let mut splittable = splittable.to_vec();
    if node.is::<AdaptiveExec>() {
        let shuffles = Group::below(node.children()[0]).into_iter().flat_map(|group| group.shuffles);
        splittable.extend(shuffles.filter(|shuffle| shuffle.may_split).map(|shuffle| shuffle.exchange));
    }
    let join = node.downcast_ref::<HashJoinExec>().filter(|join| *join.partition_mode() == PartitionMode::Partitioned);
    if let Some(join) = join {
        let mut shuffles = Group::below(node).into_iter().flat_map(|group| group.shuffles);
        if !shuffles.any(|shuffle| splittable.iter().any(|other| Arc::ptr_eq(other, &shuffle.exchange))) {
            let why = match join.join_type() {
                JoinType::Full => "it keeps unmatched rows of both sides, and each copy would repeat them",
                _ => "other work of its stage needs all rows of a key in one task",
            };
            let keys = build_key_names(node.as_ref()).join(", ");
            notices.push(format!("The join on {keys} is not split. That would change the answer: {why}."));
        }
    }
    node.children().into_iter().for_each(|input| add_notices(input, &splittable, notices));
}
