//! Which shuffled joins of a plan adaptive split may split, and why not the others.

use std::sync::Arc;

use bytesize::ByteSize;
use datafusion::common::JoinType;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use unskew_core::split::SplitLimits;

use super::operators::build_key_names;
use crate::Options;
use crate::adaptive::{AdaptiveExec, Group};

type Plan = Arc<dyn ExecutionPlan>;

pub(super) struct ShuffledJoin {
    keys: String,
    /// Why a split would change the answer, if it would.
    declined: Option<&'static str>,
    /// Whether one side keeps unmatched rows, so that only that side can be split.
    is_one_sided: bool,
}

impl ShuffledJoin {
    pub(super) fn may_split(&self) -> bool {
        self.declined.is_none()
    }

    /// What will happen to a skewed partition, in a sentence.
    pub(super) fn outlook(&self, limits: &SplitLimits, is_forced: bool) -> String {
        let (keys, factor, floor) = (&self.keys, limits.factor, ByteSize(limits.floor(is_forced)));
        let side = if self.is_one_sided { ", on the side whose rows it keeps" } else { "" };
        match self.declined {
            Some(why) => format!("The join on {keys} is not split. That would change the answer: {why}."),
            None => format!("The join on {keys} splits any partition above {factor} × the median and {floor}{side}."),
        }
    }
}

/// For a user who forced the split.
pub(super) fn notices(plan: &Plan, options: &Options) -> Vec<String> {
    if options.partitions.is_none() {
        return vec![
            "Nothing is split: threads share one table. Use --partitions N for a plan with shuffles.".to_owned(),
        ];
    }
    let declined = shuffled_joins(plan).into_iter().filter(|join| !join.may_split());
    declined.map(|join| join.outlook(&options.split, true)).collect()
}

/// A join comes after those that it reads.
pub(super) fn shuffled_joins(plan: &Plan) -> Vec<ShuffledJoin> {
    let mut joins = Vec::new();
    add_joins(plan, &[], &mut joins);
    joins
}

/// `splittable` holds the shuffles that the operators above allow to be split.
fn add_joins(node: &Plan, splittable: &[Plan], joins: &mut Vec<ShuffledJoin>) {
    let mut splittable = splittable.to_vec();
    if node.is::<AdaptiveExec>() {
        let shuffles = Group::below(node.children()[0]).into_iter().flat_map(|group| group.shuffles);
        splittable.extend(shuffles.filter(|shuffle| shuffle.may_split).map(|shuffle| shuffle.exchange));
    }
    node.children().into_iter().for_each(|input| add_joins(input, &splittable, joins));
    let join = node.downcast_ref::<HashJoinExec>().filter(|join| *join.partition_mode() == PartitionMode::Partitioned);
    let Some(join) = join else { return };
    let mut shuffles = Group::below(node).into_iter().flat_map(|group| group.shuffles);
    let may_split = shuffles.any(|shuffle| splittable.iter().any(|other| Arc::ptr_eq(other, &shuffle.exchange)));
    let why = match join.join_type() {
        JoinType::Full => "it keeps unmatched rows of both sides, and each copy would repeat them",
        _ => "other work of its stage needs all rows of a key in one task",
    };
    joins.push(ShuffledJoin {
        keys: build_key_names(node.as_ref()).join(", "),
        declined: (!may_split).then_some(why),
        is_one_sided: *join.join_type() != JoinType::Inner,
    });
}
