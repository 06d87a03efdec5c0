//! What a join computes, read off the stock node.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::{JoinSide, JoinType, NullEquality};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::joins::HashJoinExec;
use datafusion::physical_plan::joins::utils::{ColumnIndex, build_join_schema};

use crate::hash::KeyLayout;

/// Where a column of the output, or of the extra condition, comes from.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    /// A place in [`JoinSpec::payload`].
    Build(usize),
    Probe(usize),
    /// Whether the row has a partner.
    Mark,
}

#[derive(Debug)]
pub struct Condition {
    pub expr: Arc<dyn PhysicalExpr>,
    pub schema: SchemaRef,
    pub columns: Vec<Origin>,
}

/// Which rows of one input come out without a partner's columns.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Alone {
    Never,
    Matched,
    Unmatched,
    All,
}

#[derive(Debug)]
pub struct JoinSpec {
    pub stock: Arc<dyn ExecutionPlan>,
    pub join_type: JoinType,
    pub build_schema: SchemaRef,
    pub probe_schema: SchemaRef,
    pub build_keys: Vec<Arc<dyn PhysicalExpr>>,
    pub probe_keys: Vec<Arc<dyn PhysicalExpr>>,
    pub layout: KeyLayout,
    pub null_matches_null: bool,
    pub condition: Option<Condition>,
    /// The build side's columns that the table has to hold.
    pub payload: Vec<usize>,
    pub output: Vec<Origin>,
    pub emits_pairs: bool,
    pub build_alone: Alone,
    pub probe_alone: Alone,
}

impl JoinSpec {
    pub fn drops_unmatched_probe_rows(&self) -> bool {
        matches!(self.probe_alone, Alone::Never | Alone::Matched)
    }

    pub fn of(stock: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        let join = stock.downcast_ref::<HashJoinExec>().filter(|join| !join.null_aware && join.fetch().is_none())?;
        let (build_schema, probe_schema) = (join.left().schema(), join.right().schema());
        let (build_keys, probe_keys): (Vec<_>, Vec<_>) = join.on().iter().cloned().unzip();
        let types = |keys: &[Arc<dyn PhysicalExpr>], schema: &SchemaRef| -> Option<Vec<_>> {
            keys.iter().map(|key| key.data_type(schema).ok()).collect()
        };
        let key_types = types(&build_keys, &build_schema)?;
        if key_types != types(&probe_keys, &probe_schema)? {
            return None;
        }
        let mut payload = Vec::new();
        let mut origin = |column: &ColumnIndex| match column.side {
            JoinSide::Left => {
                Origin::Build(payload.iter().position(|&held| held == column.index).unwrap_or_else(|| {
                    payload.push(column.index);
                    payload.len() - 1
                }))
            }
            JoinSide::Right => Origin::Probe(column.index),
            JoinSide::None => Origin::Mark,
        };
        let (_, columns) = build_join_schema(&build_schema, &probe_schema, join.join_type());
        let output = match &join.projection {
            Some(projection) => projection.iter().map(|&column| origin(&columns[column])).collect(),
            None => columns.iter().map(&mut origin).collect(),
        };
        let condition = join.filter().map(|filter| Condition {
            expr: Arc::clone(filter.expression()),
            schema: Arc::clone(filter.schema()),
            columns: filter.column_indices().iter().map(origin).collect(),
        });
        let (emits_pairs, build_alone, probe_alone) = match join.join_type() {
            JoinType::Inner => (true, Alone::Never, Alone::Never),
            JoinType::Left => (true, Alone::Unmatched, Alone::Never),
            JoinType::Right => (true, Alone::Never, Alone::Unmatched),
            JoinType::Full => (true, Alone::Unmatched, Alone::Unmatched),
            JoinType::LeftSemi => (false, Alone::Matched, Alone::Never),
            JoinType::LeftAnti => (false, Alone::Unmatched, Alone::Never),
            JoinType::LeftMark => (false, Alone::All, Alone::Never),
            JoinType::RightSemi => (false, Alone::Never, Alone::Matched),
            JoinType::RightAnti => (false, Alone::Never, Alone::Unmatched),
            JoinType::RightMark => (false, Alone::Never, Alone::All),
        };
        Some(Self {
            stock: Arc::clone(stock),
            join_type: *join.join_type(),
            layout: KeyLayout::new(key_types)?,
            null_matches_null: join.null_equality() == NullEquality::NullEqualsNull,
            build_schema,
            probe_schema,
            build_keys,
            probe_keys,
            condition,
            payload,
            output,
            emits_pairs,
            build_alone,
            probe_alone,
        })
    }
}
