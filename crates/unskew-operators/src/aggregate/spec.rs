//! What an aggregation computes, read off the stock nodes.

use std::sync::Arc;

use arrow::datatypes::{DataType, SchemaRef};
use datafusion::error::Result;
use datafusion::functions_aggregate::average::Avg;
use datafusion::functions_aggregate::count::Count;
use datafusion::functions_aggregate::min_max::{Max, Min};
use datafusion::functions_aggregate::sum::Sum;
use datafusion::logical_expr::AggregateUDFImpl;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::aggregate::AggregateFunctionExpr;
use datafusion::physical_expr::expressions::Literal;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};

use crate::hash::KeyLayout;
use crate::vector::is_integer_like;

/// How one aggregate function is accumulated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Count,
    /// Of integers or decimals.
    Sum,
    /// Of anything that always fits 64 bits.
    Min,
    Max,
    /// By DataFusion's own accumulator, with our group numbers.
    Stock,
}

#[derive(Debug)]
pub struct Function {
    pub stock: Arc<AggregateFunctionExpr>,
    pub method: Method,
    pub argument_types: Vec<DataType>,
    pub filter: Option<Arc<dyn PhysicalExpr>>,
}

impl Function {
    /// As `count(*)` does, whose argument is a literal.
    pub fn takes_every_row(&self) -> bool {
        let is_value =
            |expr: &Arc<dyn PhysicalExpr>| expr.downcast_ref::<Literal>().is_some_and(|l| !l.value().is_null());
        self.filter.is_none() && self.stock.expressions().iter().all(is_value)
    }
}

#[derive(Debug)]
pub struct AggregateSpec {
    /// The final stock aggregate, with the partial one below it.
    pub stock: Arc<dyn ExecutionPlan>,
    pub input_schema: SchemaRef,
    pub keys: Vec<Arc<dyn PhysicalExpr>>,
    final_keys: PhysicalGroupBy,
    pub layout: KeyLayout,
    pub functions: Vec<Function>,
}

impl AggregateSpec {
    pub fn of(stock: &Arc<dyn ExecutionPlan>) -> Option<Self> {
        let last = stock.downcast_ref::<AggregateExec>()?;
        let first = last.input().downcast_ref::<AggregateExec>()?;
        let is_plain = matches!(last.mode(), AggregateMode::Final | AggregateMode::FinalPartitioned)
            && *first.mode() == AggregateMode::Partial
            && !first.group_expr().has_grouping_set()
            && last.limit_options().or(first.limit_options()).is_none();
        let input_schema = is_plain.then(|| first.input().schema())?;
        let keys = first.group_expr().input_exprs();
        let types = |exprs: &[Arc<dyn PhysicalExpr>]| -> Option<Vec<_>> {
            exprs.iter().map(|expr| expr.data_type(&input_schema).ok()).collect()
        };
        let functions = first.aggr_expr().iter().zip(first.filter_expr()).map(|(function, filter)| {
            // Without keys, the stock operator evaluates arguments only for the rows that a FILTER keeps.
            let can_fail = |argument: &Arc<dyn PhysicalExpr>| !argument.children().is_empty();
            if keys.is_empty() && filter.is_some() && function.expressions().iter().any(can_fail) {
                return None;
            }
            let argument_types = types(&function.expressions())?;
            let method = method_of(function, &argument_types, keys.is_empty())?;
            Some(Function { stock: Arc::clone(function), method, argument_types, filter: filter.clone() })
        });
        let functions = functions.collect::<Option<_>>()?;
        let layout = KeyLayout::new(types(&keys)?)?;
        Some(Self {
            stock: Arc::clone(stock),
            input_schema,
            keys,
            final_keys: last.group_expr().clone(),
            layout,
            functions,
        })
    }

    /// The keys, then each function's partial totals. Ours are the same as the stock operator's.
    pub fn partial_schema(&self) -> SchemaRef {
        self.stock.children()[0].schema()
    }

    /// The stock operator that merges such partial totals.
    pub fn stock_merge(&self, partials: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(Arc::new(AggregateExec::try_new(
            AggregateMode::Final,
            self.final_keys.clone(),
            self.functions.iter().map(|function| Arc::clone(&function.stock)).collect(),
            vec![None; self.functions.len()],
            partials,
            Arc::clone(&self.input_schema),
        )?))
    }
}

fn method_of(function: &AggregateFunctionExpr, arguments: &[DataType], is_global: bool) -> Option<Method> {
    fn is<T: AggregateUDFImpl>(function: &AggregateFunctionExpr) -> bool {
        function.fun().inner().is::<T>()
    }
    if function.is_distinct() || !function.order_bys().is_empty() {
        return None;
    }
    let fits_64_bits = |t: &DataType| is_integer_like(t) && !matches!(t, DataType::Decimal128(19.., _));
    Some(match arguments {
        [_] if is::<Count>(function) => Method::Count,
        [DataType::Int64 | DataType::Decimal128(..) | DataType::Decimal256(..)] if is::<Sum>(function) => Method::Sum,
        [only] if is::<Min>(function) && fits_64_bits(only) => Method::Min,
        [only] if is::<Max>(function) && fits_64_bits(only) => Method::Max,
        _ if !function.groups_accumulator_supported() => return None,
        // A global aggregate has a group even without rows, which other accumulators may not expect.
        _ if is_global && !(is::<Sum>(function) || is::<Avg>(function)) => return None,
        _ => Method::Stock,
    })
}
