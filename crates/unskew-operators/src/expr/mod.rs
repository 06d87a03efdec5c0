//! Evaluates DataFusion's physical expressions over chunks.
//!
//! Integer and decimal arithmetic runs in 64 bits, an expression of one coded column runs once per dictionary
//! entry, and everything else goes to DataFusion's own kernels. These shortcuts may evaluate a value that
//! DataFusion would skip, or overflow where 128 bits would not. So whenever one fails, DataFusion evaluates the
//! whole expression for that chunk, and its result or its error stands.

mod compile;
mod filter;
mod node;
mod per_entry;
mod stock;

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;

use crate::vector::{Chunk, Vector};
pub use filter::Filter;
use node::Node;
use stock::StockExpression;

/// An expression compiled for one worker.
pub struct Expression {
    fast: Node,
    stock: StockExpression,
}

impl Expression {
    pub fn new(expr: &Arc<dyn PhysicalExpr>, schema: &SchemaRef) -> Result<Self> {
        Ok(Self { fast: compile::compile(expr, schema)?, stock: StockExpression::new(expr, schema) })
    }

    pub fn evaluate(&mut self, chunk: &Chunk) -> Result<Vector> {
        match self.fast.evaluate(chunk) {
            Some(vector) => Ok(vector),
            None => self.stock.evaluate(chunk),
        }
    }
}

/// Several expressions over the same chunks.
pub struct Expressions(Vec<Expression>);

impl Expressions {
    pub fn new<'a>(exprs: impl IntoIterator<Item = &'a Arc<dyn PhysicalExpr>>, schema: &SchemaRef) -> Result<Self> {
        exprs.into_iter().map(|expr| Expression::new(expr, schema)).collect::<Result<_>>().map(Self)
    }

    pub fn evaluate(&mut self, chunk: &Chunk) -> Result<Vec<Vector>> {
        self.0.iter_mut().map(|expression| expression.evaluate(chunk)).collect()
    }
}

/// Whether [`renumber_columns`] is safe. The variables of a lambda over a list or map are numbered after the
/// input's columns, and would be left behind.
pub fn can_renumber(expr: &Arc<dyn PhysicalExpr>, schema: &SchemaRef) -> Result<bool> {
    Ok(!expr.exists(|part| Ok(part.data_type(schema).is_ok_and(|data_type| data_type.is_nested())))?)
}

/// Rewrites an expression for an input that has only the `kept` columns, in that order.
pub fn renumber_columns(expr: &Arc<dyn PhysicalExpr>, kept: &[usize]) -> Result<Arc<dyn PhysicalExpr>> {
    let renumbered = Arc::clone(expr).transform_up(|part| {
        let column = part.downcast_ref::<Column>();
        Ok(match column.and_then(|column| Some((column, kept.iter().position(|&kept| kept == column.index())?))) {
            Some((column, place)) => Transformed::yes(Arc::new(Column::new(column.name(), place)) as _),
            None => Transformed::no(part),
        })
    });
    Ok(renumbered?.data)
}
