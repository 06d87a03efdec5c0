//! Carries the decision on a join from the logical plan to the physical plan.
//!
//! The mark is `WHERE true` on the side to build, with the decision in the literal's metadata. Unlike an extension
//! node it passes through any query planner, and a plan in which it stays is still right.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::common::metadata::FieldMetadata;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Filter, Join, LogicalPlan};
use datafusion::physical_plan::expressions::Literal;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::{ExecutionPlan, replace_children_if_necessary};
use unskew_core::decide::Side;

const METADATA_KEY: &str = "unskew.build";

/// How the marked side reaches the hash table.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum JoinMark {
    /// As the engine sees fit.
    Build,
    Broadcast,
    Shuffle,
}

impl JoinMark {
    fn name(self) -> &'static str {
        match self {
            Self::Build => "build",
            Self::Broadcast => "broadcast",
            Self::Shuffle => "shuffle",
        }
    }

    pub(super) fn put_on_side(self, join: &mut Join, side: Side) -> Result<()> {
        let metadata = FieldMetadata::new(BTreeMap::from([(METADATA_KEY.to_owned(), self.name().to_owned())]));
        let predicate = Expr::Literal(ScalarValue::Boolean(Some(true)), Some(metadata));
        let input = side.pick(&mut join.left, &mut join.right);
        *input = Arc::new(LogicalPlan::Filter(Filter::try_new(predicate, Arc::clone(input))?));
        Ok(())
    }

    /// The mark on a join's input, and that input without it.
    pub(super) fn take_from(input: &Arc<dyn ExecutionPlan>) -> Result<Option<(Self, Arc<dyn ExecutionPlan>)>> {
        // The planner computes key expressions in a projection between the join and its input.
        if let Some(projection) = input.downcast_ref::<ProjectionExec>() {
            let Some((mark, unmarked)) = Self::take_from(projection.input())? else { return Ok(None) };
            return Ok(Some((mark, replace_children_if_necessary(Arc::clone(input), vec![unmarked])?)));
        }
        let Some(filter) = input.downcast_ref::<FilterExec>() else { return Ok(None) };
        if !filter.predicate().is::<Literal>() || filter.projection().is_some() {
            return Ok(None);
        }
        let field = filter.predicate().return_field(&input.schema())?;
        let name = field.metadata().get(METADATA_KEY).map(String::as_str);
        let mark = [Self::Build, Self::Broadcast, Self::Shuffle].into_iter().find(|mark| Some(mark.name()) == name);
        Ok(mark.map(|mark| (mark, Arc::clone(filter.input()))))
    }
}
