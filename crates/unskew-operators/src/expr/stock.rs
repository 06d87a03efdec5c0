//! Hands an expression to DataFusion's own evaluator.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;

use crate::vector::{Chunk, Vector, record_batch};

pub struct StockExpression {
    expr: Arc<dyn PhysicalExpr>,
    /// The input's schema, with the type `Null` for columns that the expression does not read.
    schema: SchemaRef,
}

impl StockExpression {
    pub fn new(expr: &Arc<dyn PhysicalExpr>, input: &SchemaRef) -> Self {
        let unread = Arc::new(Field::new("unread", DataType::Null, true));
        let mut fields = vec![unread; input.fields().len()];
        for column in collect_columns(expr) {
            if let Some(field) = input.fields().get(column.index()) {
                fields[column.index()] = Arc::new(field.as_ref().clone().with_nullable(true));
            }
        }
        Self { expr: Arc::clone(expr), schema: Arc::new(Schema::new(fields)) }
    }

    pub fn evaluate(&self, chunk: &Chunk) -> Result<Vector> {
        let unread: ArrayRef = Arc::new(NullArray::new(chunk.rows));
        let columns = chunk.columns.iter().zip(self.schema.fields()).map(|(column, field)| match field.data_type() {
            DataType::Null => Ok(Arc::clone(&unread)),
            data_type => column.to_arrow(data_type),
        });
        let batch = record_batch(&self.schema, columns.collect::<Result<_>>()?, chunk.rows)?;
        Vector::from_arrow(self.expr.evaluate(&batch)?.into_array(chunk.rows)?)
    }
}
