//! Aggregates taken apart: what to compute below the join, and how to put it together above.

use datafusion::arrow::datatypes::{DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType};
use datafusion::error::Result;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::expr_fn::{count, max, min, sum};
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::expr::AggregateFunction;
use datafusion::logical_expr::{Aggregate, Expr, ExprSchemable, LogicalPlan, cast, lit, when};
use unskew_core::decide::{PreAggregateDeclined as Declined, Side};

use super::join_tree::{Path, move_to_input};
use super::movable::{digits, is_safe_to_group_by};
use super::or_else;
use crate::plan::CallCanFail;
use crate::plan::lineage::{below, row_wise_input};

/// The digits of a row count.
const COUNT_DIGITS: u8 = 19;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Count,
    Sum,
    Min,
    Max,
}

/// A count, sum, minimum or maximum of one expression over the join's output.
pub(super) struct Measure {
    kind: Kind,
    argument: Expr,
    data_type: DataType,
    /// The most digits that a value of the argument has, if it is exact.
    digits: Option<i16>,
    /// The input that can compute a partial result, and the argument in its terms.
    home: Option<(Path, Expr)>,
}

impl Measure {
    fn new(kind: Kind, argument: Expr, tree: &LogicalPlan, call_can_fail: CallCanFail) -> Option<Self> {
        let data_type = argument.get_type(tree.schema()).ok()?;
        let is_summable = matches!(
            data_type,
            DataType::Int64
                | DataType::UInt64
                | DataType::Float64
                | DataType::Decimal128(..)
                | DataType::Decimal256(..)
        );
        if kind == Kind::Sum && !is_summable {
            return None;
        }
        // DataFusion orders NaN one way with GROUP BY and another without.
        let may_move = matches!(kind, Kind::Count | Kind::Sum) || is_safe_to_group_by(&data_type);
        let home = move_to_input(&argument, tree, call_can_fail).filter(|_| may_move);
        Some(Self { kind, digits: value_digits(&argument, tree), argument, data_type, home })
    }

    pub(super) fn argument(&self) -> &Expr {
        &self.argument
    }

    pub(super) fn home(&self) -> Option<&[Side]> {
        self.home.as_ref().map(|(path, _)| path.as_slice())
    }

    /// Whether the argument times a row count cannot fail. Integers wrap just as their sum does; decimals do not.
    pub(super) fn can_be_weighted(&self) -> bool {
        let widest = match (self.kind, &self.data_type) {
            (Kind::Sum, DataType::Decimal128(..)) => DECIMAL128_MAX_PRECISION,
            (Kind::Sum, DataType::Decimal256(..)) => DECIMAL256_MAX_PRECISION,
            _ => return true,
        };
        self.digits.is_some_and(|digits| digits <= i16::from(widest - COUNT_DIGITS))
    }

    /// The aggregate to compute on the home input.
    pub(super) fn partial(&self) -> Option<Expr> {
        let argument = self.home.as_ref()?.1.clone();
        Some(match self.kind {
            Kind::Count => count(argument),
            Kind::Sum => sum(argument),
            Kind::Min => min(argument),
            Kind::Max => max(argument),
        })
    }

    /// The aggregate to compute above the join, from the partial result if there is one, where each row stands for
    /// `weight` rows.
    pub(super) fn merge(&self, partial: Option<Expr>, weight: Option<Expr>) -> Result<Expr> {
        let has_partial = partial.is_some();
        let value = partial.unwrap_or_else(|| self.argument.clone());
        Ok(match (self.kind, weight) {
            (Kind::Min, _) => min(value),
            (Kind::Max, _) => max(value),
            (Kind::Count, None) if !has_partial => count(value),
            (Kind::Count | Kind::Sum, None) => sum(value),
            (Kind::Count, Some(weight)) if has_partial => sum(value * weight),
            (Kind::Count, Some(weight)) => match value {
                Expr::Literal(value, _) if !value.is_null() => sum(weight),
                value => sum(when(value.is_not_null(), weight).end()?),
            },
            (Kind::Sum, Some(weight)) => sum(value
                * match &self.data_type {
                    DataType::Int64 => weight,
                    DataType::Decimal128(..) => cast(weight, DataType::Decimal128(COUNT_DIGITS, 0)),
                    DataType::Decimal256(..) => cast(weight, DataType::Decimal256(COUNT_DIGITS, 0)),
                    other => cast(weight, other.clone()),
                }),
        })
    }
}

/// Looks through casts, since a wide type is often only there to give a sum room.
fn value_digits(expr: &Expr, plan: &LogicalPlan) -> Option<i16> {
    if let Some(input) = row_wise_input(plan) {
        return value_digits(&below(expr, plan).ok()?, input);
    }
    let schema = plan.schema();
    let (whole, fraction) = digits(&expr.get_type(schema).ok()?)?;
    let narrower = match expr {
        Expr::Cast(cast) => digits(&cast.expr.get_type(schema).ok()?).filter(|inner| inner.1 <= fraction),
        _ => None,
    };
    Some(narrower.map_or(whole, |inner| inner.0.min(whole)) + fraction)
}

/// How one of the query's aggregates follows from the merged ones.
enum Output {
    Part(usize),
    /// A sum of no counts is NULL, where a count of no rows is 0.
    Count(usize),
    Average {
        sum: usize,
        count: usize,
    },
    Unchanged(usize),
}

/// All the aggregates of one `GROUP BY`.
pub(super) struct Measures {
    parts: Vec<Measure>,
    /// `DISTINCT` aggregates, which do not care how many rows a row stands for.
    unchanged: Vec<Expr>,
    outputs: Vec<Output>,
}

impl Measures {
    pub(super) fn of(aggregate: &Aggregate, call_can_fail: CallCanFail) -> Result<Self, Declined> {
        let mut measures = Self { parts: Vec::new(), unchanged: Vec::new(), outputs: Vec::new() };
        for expr in &aggregate.aggr_expr {
            let expr = expr.clone().unalias_nested().data;
            let output = match &expr {
                Expr::AggregateFunction(function) => measures.take_apart(function, &aggregate.input, call_can_fail),
                _ => None,
            };
            measures.outputs.push(output.ok_or_else(|| Declined::NotDecomposable(expr.human_display().to_string()))?);
        }
        Ok(measures)
    }

    pub(super) fn parts(&self) -> impl Iterator<Item = &Measure> {
        self.parts.iter()
    }

    pub(super) fn unchanged(&self) -> impl Iterator<Item = &Expr> {
        self.unchanged.iter()
    }

    /// The query's aggregates, from the merged result of each part followed by each unchanged aggregate.
    pub(super) fn results(&self, merged: &[Expr]) -> Result<Vec<Expr>> {
        let result = |output: &Output| match *output {
            Output::Part(part) => Ok(merged[part].clone()),
            Output::Count(part) => or_else(merged[part].clone(), lit(0_i64)),
            Output::Average { sum, count } => Ok(merged[sum].clone() / cast(merged[count].clone(), DataType::Float64)),
            Output::Unchanged(index) => Ok(merged[self.parts.len() + index].clone()),
        };
        self.outputs.iter().map(result).collect()
    }

    /// Knows functions by their type, since a session may have its own under the same names.
    fn take_apart(
        &mut self,
        call: &AggregateFunction,
        tree: &LogicalPlan,
        call_can_fail: CallCanFail,
    ) -> Option<Output> {
        let function = call.func.inner();
        let kind = match () {
            () if function.is::<Count>() => Kind::Count,
            () if function.is::<Sum>() || function.is::<Avg>() => Kind::Sum,
            () if function.is::<Min>() => Kind::Min,
            () if function.is::<Max>() => Kind::Max,
            () => return None,
        };
        if call.params.distinct {
            self.unchanged.push(Expr::AggregateFunction(call.clone()));
            return Some(Output::Unchanged(self.unchanged.len() - 1));
        }
        let argument = match (call.params.args.as_slice(), &call.params.filter) {
            ([argument], None) => argument.clone(),
            ([argument], Some(filter)) => when(filter.as_ref().clone(), argument.clone()).end().ok()?,
            _ => return None,
        };
        let is_float = argument.get_type(tree.schema()).ok()? == DataType::Float64;
        let mut part = |kind| {
            self.parts.push(Measure::new(kind, argument.clone(), tree, call_can_fail)?);
            Some(self.parts.len() - 1)
        };
        match kind {
            Kind::Count => part(kind).map(Output::Count),
            _ if !function.is::<Avg>() => part(kind).map(Output::Part),
            _ if is_float => Some(Output::Average { sum: part(Kind::Sum)?, count: part(Kind::Count)? }),
            _ => None,
        }
    }
}
