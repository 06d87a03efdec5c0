//! Reads a column that some files of a table spell in another letter case. DataFusion alone would read it as NULL.

use std::sync::Arc;

use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_adapter::{DefaultPhysicalExprAdapter, PhysicalExprAdapter, PhysicalExprAdapterFactory};

use crate::types::same_name;

#[derive(Debug)]
pub(super) struct AnyLetterCase;

impl PhysicalExprAdapterFactory for AnyLetterCase {
    fn create(&self, table: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let respell = |field: &FieldRef| {
            let column = table.fields().iter().find(|column| same_name(column.name(), field.name()));
            field.as_ref().clone().with_name(column.unwrap_or(field).name())
        };
        let respelled = Schema::new(file.fields().iter().map(respell).collect::<Vec<_>>());
        Ok(Arc::new(FileSpelling { stock: DefaultPhysicalExprAdapter::new(table, Arc::new(respelled)), file }))
    }
}

#[derive(Debug)]
struct FileSpelling {
    /// Adapts to the file as if it used the table's spelling.
    stock: DefaultPhysicalExprAdapter,
    file: SchemaRef,
}

impl PhysicalExprAdapter for FileSpelling {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let respell = |expr: Arc<dyn PhysicalExpr>| {
            Ok(match expr.downcast_ref::<Column>().map(Column::index) {
                Some(index) => Transformed::yes(Arc::new(Column::new(self.file.field(index).name(), index)) as _),
                None => Transformed::no(expr),
            })
        };
        self.stock.rewrite(expr)?.transform(respell).data()
    }
}
