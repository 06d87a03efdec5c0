//! Aggregates, grouped or over a window. They are stock aggregates with Spark's checks and rounding round them.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions_aggregate::{
    array_agg, average, correlation, count, covariance, first_last, grouping, min_max, stddev, sum, variance,
};
use datafusion::functions_window::nth_value;
use datafusion::logical_expr::expr::{AggregateFunction, NullTreatment, Sort};
use datafusion::logical_expr::{AggregateUDF, Expr, Operator, cast, lit, when};

use super::collection::{any_kernel, array_of};
use super::{Call, Function, MANY, function};
use crate::error::{mistake, refusal};
use crate::kernels::OnError;
use crate::kernels::recompute::Statistic;
use crate::time::Zone;
use crate::types::Type::{self, *};
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    function("count", 1..=MANY, |c| {
        let counted = match c.args.as_slice() {
            [only] if !c.distinct => only.expr.clone(),
            [only] => only.key()?,
            several => {
                Value::kernel("row_key", several.iter().map(Value::key).collect::<Result<Vec<_>>>()?, Binary, c.zone)?
                    .expr
            }
        };
        Ok(Value::new(c.aggregate(count::count_udaf(), [counted])?, Long))
    }),
    function("count_if", 1..=1, |c| {
        let counted = when(c.arg(0, Boolean)?.expr, lit(1)).end()?;
        Ok(Value::new(c.aggregate(count::count_udaf(), [counted])?, Long))
    }),
    function("sum", 1..=1, |c| sum(c)),
    function("avg mean", 1..=1, |c| average(c)),
    function("min", 1..=1, |c| extreme(c, min_max::min_udaf(), c.args[0].clone())),
    function("max", 1..=1, |c| extreme(c, min_max::max_udaf(), c.args[0].clone())),
    function("bool_and every", 1..=1, |c| extreme(c, min_max::min_udaf(), c.arg(0, Boolean)?)),
    function("bool_or any some", 1..=1, |c| extreme(c, min_max::max_udaf(), c.arg(0, Boolean)?)),
    function("stddev stddev_samp std", 1..=1, |c| {
        statistic(c, stddev::stddev_udaf(), Statistic::Deviation { of_sample: true })
    }),
    function("stddev_pop", 1..=1, |c| {
        statistic(c, stddev::stddev_pop_udaf(), Statistic::Deviation { of_sample: false })
    }),
    function("variance var_samp", 1..=1, |c| {
        statistic(c, variance::var_samp_udaf(), Statistic::Variance { of_sample: true })
    }),
    function("var_pop", 1..=1, |c| statistic(c, variance::var_pop_udaf(), Statistic::Variance { of_sample: false })),
    function("covar_samp", 2..=2, |c| of_pairs(c, covariance::covar_samp_udaf())),
    function("covar_pop", 2..=2, |c| of_pairs(c, covariance::covar_pop_udaf())),
    function("corr", 2..=2, |c| {
        // The stock function answers NaN for a single pair with a NaN.
        let has_two_pairs = of_pairs(c, covariance::covar_samp_udaf())?.expr.is_not_null();
        Ok(Value::new(when(has_two_pairs, of_pairs(c, correlation::corr_udaf())?.expr).end()?, Double))
    }),
    function("first first_value any_value", 1..=2, |c| end_value(c, true)),
    function("last last_value", 1..=2, |c| end_value(c, false)),
    function("min_by max_by", 2..=2, |c| {
        let order = c.grouped_only()?.args[1].key()?;
        let filter = c.filter.iter().cloned().fold(order.clone().is_not_null(), Expr::and);
        let order = vec![order.sort(c.name == "min_by", false)];
        Ok(c.args[0].with_expr(picked(
            first_last::first_value_udaf(),
            c.args[0].expr.clone(),
            Some(filter),
            order,
            false,
        )))
    }),
    function("collect_list array_agg collect_set", 1..=1, |c| {
        let is_set = c.name == "collect_set";
        c.name = if is_set { "collect_set" } else { "collect_list" }.into();
        let item = &c.grouped_only()?.args[0];
        let list = array_of(item.nested.clone().unwrap_or(item.ty.arrow(c.zone)));
        let items =
            collect(c, if is_set || c.distinct { item.key()? } else { item.expr.clone() }, is_set || c.distinct);
        any_kernel("null_as_empty", [items], &list, OnError::Fail, c.zone)
    }),
    function("median", 1..=1, |c| percentile(c, 0.5)),
    function("percentile", 2..=2, |c| match c.or_default(2, Value::int(1)).arg(1, Double)?.constant() {
        Some(&ScalarValue::Float64(Some(fraction))) if (0.0..=1.0).contains(&fraction) => percentile(c, fraction),
        _ => Err(mistake("`percentile` needs a constant from 0 to 1 as argument 2")),
    }),
    function("grouping", 1..=1, |c| grouping_bits(c, Byte)),
    function("grouping_id", 0..=MANY, |c| grouping_bits(c, Long)),
];

impl Call {
    /// A stock aggregate that skips NULLs. FILTER turns the other rows into NULLs, so that they are never evaluated.
    fn aggregate(&self, function: Arc<AggregateUDF>, args: impl IntoIterator<Item = Expr>) -> Result<Expr> {
        let filtered = |arg| match &self.filter {
            Some(filter) => when(filter.clone(), arg).end(),
            None => Ok(arg),
        };
        let args = args.into_iter().map(filtered).collect::<Result<_>>()?;
        Ok(match &self.window {
            Some(window) => window.apply(function, args, false),
            None => {
                Expr::AggregateFunction(AggregateFunction::new_udf(function, args, self.distinct, None, vec![], None))
            }
        })
    }

    fn grouped_only(&self) -> Result<&Self> {
        if self.window.is_some() { Err(refusal(format!("`{}` over a window", self.name))) } else { Ok(self) }
    }

    fn without_distinct(&self) -> Result<&Self> {
        if self.distinct { Err(refusal(format!("`{}` with DISTINCT", self.name))) } else { Ok(self) }
    }
}

/// DataFusion rewrites `sum(x + 1)` to `sum(x) + 1 * count(x)`, with the count cast to the type of the 1.
fn hide_addition(number: Value, zone: Zone) -> Result<Value> {
    match &number.expr {
        Expr::BinaryExpr(sum)
            if sum.op == Operator::Plus && !(sum.left.any_column_refs() && sum.right.any_column_refs()) =>
        {
            number.opaque(zone)
        }
        _ => Ok(number),
    }
}

/// The stock sum of decimals, in a type wide enough that it cannot wrap.
fn decimal_sum(call: &Call, number: Value) -> Result<Expr> {
    let number = hide_addition(number, call.zone)?;
    let widened = match number.ty {
        Decimal(precision @ 29.., scale) => cast(number.expr, DataType::Decimal256(precision as u8, scale as i8)),
        _ => number.expr,
    };
    call.aggregate(sum::sum_udaf(), [widened])
}

fn sum(call: &Call) -> Result<Value> {
    let (number, zone) = (call.number(0)?, call.zone);
    match number.ty {
        Decimal(precision, scale) => {
            Value::kernel("check_sum", [decimal_sum(call, number)?], Type::bounded_decimal(precision + 10, scale), zone)
        }
        Long => Value::new(decimal_sum(call, number.cast(Decimal(20, 0), zone)?)?, Decimal(30, 0)).cast(Long, zone),
        Float | Double => statistic(call, sum::sum_udaf(), Statistic::Sum),
        _ => Ok(Value::new(call.aggregate(sum::sum_udaf(), [number.cast(Long, zone)?.expr])?, Long)),
    }
}

fn average(call: &Call) -> Result<Value> {
    let number = call.number(0)?;
    match number.ty {
        Decimal(precision, scale) => {
            let count = call.aggregate(count::count_udaf(), [number.expr.clone()])?;
            let kernel = if precision <= 11 { "short_decimal_average" } else { "decimal_average" };
            Value::kernel(
                kernel,
                [decimal_sum(call, number)?, count],
                Type::bounded_decimal(precision + 4, scale + 4),
                call.zone,
            )
        }
        // Distinct BIGINTs may be equal as doubles.
        Long if call.distinct => {
            let count = Value::new(call.aggregate(count::count_udaf(), [number.expr.clone()])?, Long);
            let sum = Value::new(decimal_sum(call, number.cast(Decimal(20, 0), call.zone)?)?, Decimal(30, 0));
            Value::kernel(
                "divide",
                [sum.cast(Double, call.zone)?.expr, count.cast(Double, call.zone)?.expr],
                Double,
                call.zone,
            )
        }
        // Sums of these are exact as doubles, so a frame can slide by subtraction.
        Byte | Short | Int => Ok(Value::new(call.aggregate(average::avg_udaf(), [call.arg(0, Double)?.expr])?, Double)),
        _ => statistic(call, average::avg_udaf(), Statistic::Average),
    }
}

fn statistic(call: &Call, stock: Arc<AggregateUDF>, statistic: Statistic) -> Result<Value> {
    if !matches!(statistic, Statistic::Sum | Statistic::Average) {
        call.without_distinct()?;
    }
    let number = hide_addition(call.arg(0, Double)?, call.zone)?;
    let number = if call.distinct { number.key()? } else { number.expr };
    if call
        .window
        .as_ref()
        .is_some_and(|window| !(window.frame.start_bound.is_unbounded() && window.frame.end_bound.is_unbounded()))
    {
        return Ok(Value::new(call.aggregate(Arc::new(statistic.over_moving_frame()), [number])?, Double));
    }
    let mut result = call.aggregate(stock, [number.clone()])?;
    if let Statistic::Variance { of_sample: false } | Statistic::Deviation { of_sample: false } = statistic {
        // The stock functions answer 0 for a single NaN or infinity. This adds NaN for those, and else nothing.
        result = result + call.aggregate(average::avg_udaf(), [number])? * lit(0.0);
    }
    Ok(Value::new(result, Double))
}

fn of_pairs(call: &Call, function: Arc<AggregateUDF>) -> Result<Value> {
    let args = call.grouped_only()?.without_distinct()?.cast_args(&[Double, Double])?;
    Ok(Value::new(call.aggregate(function, args)?, Double))
}

fn extreme(call: &Call, function: Arc<AggregateUDF>, value: Value) -> Result<Value> {
    let (ty, zone) = (value.ty, call.zone);
    if !ty.is_float() {
        return Ok(Value::new(call.aggregate(function, [value.key()?])?, ty));
    }
    let rank = Value::kernel("float_rank", [value.cast(Double, zone)?.expr], Long, zone)?;
    Value::kernel("float_of_rank", [call.aggregate(function, [rank.expr])?], Double, zone)?.cast(ty, zone)
}

fn picked(
    function: Arc<AggregateUDF>,
    value: Expr,
    filter: Option<Expr>,
    order: Vec<Sort>,
    ignores_nulls: bool,
) -> Expr {
    let nulls = ignores_nulls.then_some(NullTreatment::IgnoreNulls);
    Expr::AggregateFunction(AggregateFunction::new_udf(
        function,
        vec![value],
        false,
        filter.map(Box::new),
        order,
        nulls,
    ))
}

fn end_value(call: &mut Call, is_first: bool) -> Result<Value> {
    let ignores_nulls = call.without_distinct()?.ignores_nulls || (call.args.len() == 2 && call.constant_boolean(1)?);
    let value = call.args[0].clone();
    let is_renamed = call.ignores_nulls && call.name != "any_value";
    call.shown =
        Some(format!("{}({})", if is_renamed { call.name.trim_end_matches("_value") } else { &call.name }, value.name));
    Ok(value.with_expr(match &call.window {
        Some(window) => {
            let function = if is_first { nth_value::first_value_udwf() } else { nth_value::last_value_udwf() };
            window.apply(function, vec![value.expr.clone()], ignores_nulls)
        }
        None => {
            let function = if is_first { first_last::first_value_udaf() } else { first_last::last_value_udaf() };
            picked(function, value.expr.clone(), call.filter.clone(), vec![], ignores_nulls)
        }
    }))
}

/// The array of a group's values that are not NULL.
fn collect(call: &Call, item: Expr, distinct: bool) -> Expr {
    let filter = call.filter.iter().cloned().chain([item.clone().is_not_null()]).reduce(Expr::and).map(Box::new);
    Expr::AggregateFunction(AggregateFunction::new_udf(
        array_agg::array_agg_udaf(),
        vec![item],
        distinct,
        filter,
        vec![],
        None,
    ))
}

fn percentile(call: &Call, fraction: f64) -> Result<Value> {
    let numbers = collect(call, call.grouped_only()?.arg(0, Double)?.key()?, call.distinct);
    Value::kernel("percentile", [numbers, lit(fraction)], Double, call.zone)
}

/// The binder replaces the arguments by the keys that they name.
fn grouping_bits(call: &Call, ty: Type) -> Result<Value> {
    let keys = call.grouped_only()?.args.iter().map(|arg| arg.expr.clone()).collect();
    Value::new(grouping::grouping_udaf().call(keys), Int).cast(ty, call.zone)
}
