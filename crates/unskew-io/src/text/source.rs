//! Scans surveyed text files for DataFusion.
//!
//! A byte range of a file stands for the blocks that start in it, as it stands for row groups in Parquet. DataFusion
//! can therefore split files wherever it likes. A compressed file belongs to the range that holds its first byte.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::internal_datafusion_err;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig, FileSource};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_plan::apply_expression_roots;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use futures::{FutureExt, StreamExt, TryStreamExt, future, stream};
use object_store::ObjectStore;
use object_store::path::Path;

use super::blocks::{Block, Problem};
use super::column::CHANGED;
use super::guess::Spelling;
use super::{Layout, Syntax, csv, json};

#[derive(Clone)]
pub(super) struct TextSource {
    schema: TableSchema,
    projection: SplitProjection,
    layouts: Arc<HashMap<Path, Arc<Layout>>>,
    zone: Arc<str>,
    batch_size: usize,
    metrics: ExecutionPlanMetricsSet,
}

impl TextSource {
    pub fn new(schema: TableSchema, layouts: &[Arc<Layout>], zone: &Arc<str>) -> Self {
        let layouts = layouts.iter().map(|layout| (layout.file.object.location.clone(), Arc::clone(layout)));
        Self {
            projection: SplitProjection::unprojected(&schema),
            schema,
            layouts: Arc::new(layouts.collect()),
            zone: Arc::clone(zone),
            batch_size: usize::MAX,
            metrics: ExecutionPlanMetricsSet::new(),
        }
    }
}

impl FileSource for TextSource {
    fn create_file_opener(&self, _: Arc<dyn ObjectStore>, _: &FileScanConfig, _: usize) -> Result<Arc<dyn FileOpener>> {
        ProjectionOpener::try_new(self.projection.clone(), Arc::new(self.clone()), self.schema.file_schema())
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_size: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_size, ..self.clone() })
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection.source)
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        let projection =
            SplitProjection::new(self.schema.file_schema(), &self.projection.source.try_merge(projection)?);
        Ok(Some(Arc::new(Self { projection, ..self.clone() })))
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        if self.layouts.values().any(|layout| layout.separator().is_some()) { "csv" } else { "json" }
    }

    fn apply_expressions(
        &self,
        f: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        apply_expression_roots(self.projection.source.iter(), f)
    }
}

impl FileOpener for TextSource {
    fn open(&self, file: PartitionedFile) -> Result<FileOpenFuture> {
        let layout = self.layouts.get(file.path());
        let layout = Arc::clone(layout.ok_or_else(|| internal_datafusion_err!("{} was not surveyed", file.path()))?);
        let schema = Arc::new(self.schema.file_schema().project(&self.projection.file_indices)?);
        for field in schema.fields() {
            if let Some((_, Spelling::Ambiguous(problem))) = layout.columns.get(field.name()) {
                return Err(layout.file.error(problem.clone()));
            }
        }
        if !layout.file.is_unchanged() {
            return Err(layout.file.error(Problem::new(CHANGED)));
        }
        let (start, end) = file.range();
        let blocks = layout.file.blocks(layout.syntax, text_range(&layout, start..end));
        let blocks = blocks.map_err(|problem| layout.file.error(problem))?;
        let (zone, batch_size) = (Arc::clone(&self.zone), self.batch_size);
        let batches = stream::iter(blocks).map(move |block| {
            let batch = decode(&layout, &block.map_err(|problem| layout.file.error(problem))?, &schema, &zone)?;
            let starts = (0..batch.num_rows()).step_by(batch_size);
            let slices = starts.map(move |start| Ok(batch.slice(start, batch_size.min(batch.num_rows() - start))));
            Ok::<_, DataFusionError>(stream::iter(slices))
        });
        Ok(future::ok(batches.try_flatten().boxed()).boxed())
    }
}

/// The text that a range of the file's bytes stands for.
fn text_range(layout: &Layout, bytes: Range<u64>) -> Range<u64> {
    let (bounds, last) = (&layout.bounds, layout.bounds.len() - 1);
    if layout.file.compression.is_compressed() {
        return if bytes.contains(&0) { bounds[0]..bounds[last] } else { 0..0 };
    }
    let next_bound = |offset| bounds[bounds.partition_point(|&bound| bound < offset).min(last)];
    next_bound(bytes.start)..next_bound(bytes.end)
}

fn decode(layout: &Layout, block: &Block, schema: &SchemaRef, zone: &Arc<str>) -> Result<RecordBatch> {
    let (columns, rows) = match layout.syntax {
        Syntax::Csv(dialect) => csv::decode(layout, dialect, block, schema, zone)?,
        Syntax::Json => json::decode(layout, block, schema, zone)?,
    };
    if rows == 0 {
        return Ok(RecordBatch::new_empty(Arc::clone(schema)));
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}
