//! What the data says: statistics, footers and samples of a query's tables, each fetched at most once.
//!
//! Evidence only chooses between plans with the same answer, so whatever goes wrong here is `None`, not an error.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::filter_record_batch;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::cast::as_boolean_array;
use datafusion::common::{DFSchema, NullEquality, Statistics};
use datafusion::datasource::listing::ListingTable;
use datafusion::datasource::{MemTable, source_as_provider};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::unnormalize_cols;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, LogicalPlan, TableScan};
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use unskew_core::decide::Grouping;

use super::key_counts::KeyCounts;
use super::lineage::{below, input, is_over, output_sides, row_wise_input, scans, substitute};
use crate::footers::{file_scan, files, is_dictionary_encoded, read_footers};
use crate::sample::{LONG_RUN, SHORT_RUN, Sample, glance_at, sample_scan, unnamed_batch};
use crate::size::{estimated_rows, statistics};

/// Enough to see a key with a thousandth of the rows a hundred times.
const SAMPLE_ROWS: f64 = 100_000.0;
/// Enough to weigh a warm key, which has a twentieth of a task's share.
const SAMPLE_ROWS_PER_TASK: f64 = 500.0;
const MOST_SAMPLE_ROWS: f64 = 1_000_000.0;
/// A glance has this part of a sample's rows.
const GLANCE_SHARE: f64 = 0.2;
/// In a glance, a key with about a tenth of a task's share.
const SIGHTINGS_FOR_A_CLOSER_LOOK: u32 = 10;
/// A table up to this size is read whole: a few duplicates of one key can multiply a join, and a sample misses them.
const WHOLE_READ_ROWS: f64 = 300_000.0;
/// A guess at one field of a text file that has no statistics.
const TEXT_FIELD_BYTES: usize = 8;

/// Expressions traced back to the table that supplies their values.
pub(super) struct Origin<'p> {
    pub(super) scan: &'p TableScan,
    exprs: Vec<Expr>,
    /// Those filters on the way that need only this table.
    predicates: Vec<Expr>,
    /// Whether no join or aggregate lies on the way, so that the filtered table has the plan's very rows.
    pub(super) is_row_wise: bool,
    /// Whether an aggregate lies on the way.
    pub(super) is_grouped: bool,
}

impl<'p> Origin<'p> {
    /// `None` where `exprs`, which are over the output of `plan`, mix tables or pass a node that we cannot see through.
    pub(super) fn of(exprs: &[Expr], mut plan: &'p LogicalPlan) -> Option<Self> {
        let (mut exprs, mut predicates, mut is_row_wise) = (exprs.to_vec(), Vec::new(), true);
        let mut is_grouped = false;
        loop {
            match plan {
                LogicalPlan::TableScan(scan) => {
                    predicates.retain(|predicate: &Expr| !predicate.is_volatile());
                    let repeatable = !exprs.iter().any(Expr::is_volatile);
                    return repeatable.then_some(Self { scan, exprs, predicates, is_row_wise, is_grouped });
                }
                LogicalPlan::Join(join) => {
                    let mut sides = output_sides(join).iter().map(|side| input(join, *side));
                    plan = sides.find(|side| exprs.iter().all(|expr| is_over(expr, side)))?;
                    predicates.retain(|predicate| is_over(predicate, plan));
                    is_row_wise = false;
                }
                LogicalPlan::Aggregate(aggregate) => {
                    // An aggregate's result is left as it is, and then fails to evaluate.
                    let source = |index| aggregate.group_expr.iter().chain(&aggregate.aggr_expr).nth(index).cloned();
                    let lower = |expr| substitute(expr, plan, |index| source(index).unwrap_or_default()).ok();
                    exprs = exprs.iter().map(lower).collect::<Option<_>>()?;
                    predicates.clear();
                    (is_row_wise, is_grouped) = (false, true);
                    plan = &aggregate.input;
                }
                _ => {
                    let next = row_wise_input(plan)?;
                    for expr in exprs.iter_mut().chain(&mut predicates) {
                        *expr = below(expr, plan).ok()?;
                    }
                    if let LogicalPlan::Filter(filter) = plan {
                        predicates.extend(split_conjunction(&filter.predicate).into_iter().cloned());
                    }
                    plan = next;
                }
            }
        }
    }

    pub(super) fn is_filtered(&self) -> bool {
        !self.predicates.is_empty()
    }

    /// The positions in the scan's output of the columns that `exprs` read.
    fn columns<'e>(&self, exprs: impl Iterator<Item = &'e Expr>) -> Option<BTreeSet<usize>> {
        exprs
            .flat_map(Expr::column_refs)
            .map(|column| self.scan.projected_schema.maybe_index_of_column(column))
            .collect()
    }
}

/// A table as one scan reads it.
struct Table {
    provider: Arc<dyn TableProvider>,
    plan: Arc<dyn ExecutionPlan>,
    statistics: Arc<Statistics>,
    rows: f64,
}

#[derive(PartialEq)]
struct Wanted {
    columns: BTreeSet<usize>,
    /// The columns are the key itself, so if none of their values repeats much, a glance will do.
    are_the_key: bool,
}

pub(super) struct Evidence<'a> {
    pub(super) state: &'a dyn Session,
    partitions: Option<usize>,
    tables: Vec<(TableScan, Option<Arc<Table>>)>,
    samples: Vec<(Arc<Table>, Wanted, Option<Sample>)>,
}

impl<'a> Evidence<'a> {
    pub(super) fn new(state: &'a dyn Session, partitions: Option<usize>) -> Self {
        Self { state, partitions, tables: Vec::new(), samples: Vec::new() }
    }

    pub(super) fn may_reorder_joins(&self) -> bool {
        self.state.config_options().optimizer.join_reordering
    }

    pub(super) async fn table_rows(&mut self, scan: &TableScan) -> Option<f64> {
        Some(self.table(scan).await?.rows)
    }

    pub(super) async fn largest_table(&mut self, plan: &LogicalPlan) -> u64 {
        let mut largest = 0.0_f64;
        for scan in scans(plan) {
            largest = largest.max(self.table_rows(&scan).await.unwrap_or(0.0));
        }
        largest as u64
    }

    pub(super) async fn planned_scan(&mut self, scan: &TableScan) -> Option<Arc<dyn ExecutionPlan>> {
        Some(Arc::clone(&self.table(scan).await?.plan))
    }

    /// The share of a table's rows that pass `predicate`, going by its columns' ranges.
    pub(super) async fn selectivity(&mut self, scan: &TableScan, predicate: &Expr) -> Option<f64> {
        let table = self.table(scan).await?;
        let predicate = self.state.create_physical_expr(predicate.clone(), &scan.projected_schema).ok()?;
        let filter = FilterExec::try_new(predicate, Arc::clone(&table.plan)).ok()?;
        let passing = estimated_rows(&filter)?;
        Some((passing as f64 / table.rows.max(1.0)).min(1.0))
    }

    /// Whether the keys are worth reading to find duplicates, judged without reading them.
    pub(super) async fn keys_may_repeat(&mut self, origin: &Origin<'_>) -> Option<bool> {
        let table = self.table(origin.scan).await?;
        let columns = origin.columns(origin.exprs.iter())?;
        let range = |column: &usize| {
            let column = table.statistics.column_statistics.get(*column)?;
            Some(column.max_value.get_value()?.distance(column.min_value.get_value()?)? as f64 + 1.0)
        };
        let are_columns = origin.exprs.iter().all(|expr| matches!(expr, Expr::Column(_)));
        if are_columns && columns.iter().any(|column| range(column) == Some(table.rows)) {
            // As many values as rows: a row number.
            return Some(false);
        }
        let scan = file_scan(table.plan.as_ref()).filter(|_| table.rows > WHOLE_READ_ROWS);
        let Some(scan) = scan else { return Some(true) };
        let footers = read_footers(scan, self.state).await.ok()?;
        Some(columns.iter().all(|column| {
            let name = origin.scan.projected_schema.field(*column).name();
            range(column).is_some_and(|values| values < table.rows)
                || footers.as_ref().is_some_and(|footers| is_dictionary_encoded(footers, name))
        }))
    }

    /// The values of the origin's expressions on a sample of its table's rows, after its filters.
    pub(super) async fn sample(&mut self, origin: &Origin<'_>) -> Option<Sample> {
        let columns = origin.columns(origin.exprs.iter().chain(&origin.predicates))?;
        let fields = columns.iter().map(|column| origin.scan.projected_schema.qualified_field(*column));
        let fields = fields.map(|(table, field)| (table.cloned(), Arc::clone(field))).collect();
        let schema = DFSchema::new_with_metadata(fields, HashMap::new()).ok()?;
        let state = self.state;
        let compile = |expr: &Expr| state.create_physical_expr(expr.clone(), &schema);
        let exprs = origin.exprs.iter().map(compile).collect::<Result<Vec<_>>>().ok()?;
        // A predicate that cannot run by itself, such as one with a subquery, is taken to pass every row.
        let runnable = origin.predicates.iter().filter(|predicate| compile(predicate).is_ok()).cloned();
        let predicate = conjunction(runnable).as_ref().map(compile).transpose().ok()?;

        let are_the_key = !origin.is_filtered() && origin.exprs.iter().all(|expr| matches!(expr, Expr::Column(_)));
        let wanted = Wanted { columns, are_the_key: are_the_key && self.partitions.is_some() };
        let sample = self.sample_columns(origin.scan, wanted).await?;
        let evaluate = |batch: &RecordBatch| -> Result<RecordBatch> {
            let batch = match &predicate {
                Some(predicate) => {
                    let passes = predicate.evaluate(batch)?.into_array(batch.num_rows())?;
                    filter_record_batch(batch, as_boolean_array(&passes)?)?
                }
                None => batch.clone(),
            };
            let values = exprs.iter().map(|expr| expr.evaluate(&batch)?.into_array(batch.num_rows()));
            unnamed_batch(values.collect::<Result<_>>()?, batch.num_rows())
        };
        let batches = sample.batches.iter().map(evaluate).collect::<Result<_>>().ok()?;
        let passing = Sample { batches, table_rows: 0 };
        Some(Sample { table_rows: (passing.rows() as f64 * sample.scale()).round() as u64, ..passing })
    }

    /// How the rows of `plan` fall into groups by `exprs`. Only a filtered table can tell.
    pub(super) async fn grouping(&mut self, exprs: &[Expr], plan: &LogicalPlan) -> Option<Grouping> {
        let sample = self.sample(&Origin::of(exprs, plan).filter(|origin| origin.is_row_wise)?).await?;
        let groups = KeyCounts::of(&sample, NullEquality::NullEqualsNull)?;
        Some(Grouping {
            input_rows: sample.table_rows,
            sampled_rows: sample.rows(),
            sampled_groups: groups.keys().len() as u64,
            largest_group: groups.largest().into(),
            seen_once: groups.keys_in_runs(1),
            seen_twice: groups.keys_in_runs(2),
        })
    }

    async fn sample_columns(&mut self, scan: &TableScan, wanted: Wanted) -> Option<Sample> {
        let table = self.table(scan).await?;
        let taken = self.samples.iter().find(|(known, taken, _)| Arc::ptr_eq(known, &table) && *taken == wanted);
        if let Some((.., sample)) = taken {
            return sample.clone();
        }
        let in_table = |column: &usize| scan.projection.as_ref().map_or(*column, |projection| projection[*column]);
        let projection = wanted.columns.iter().map(in_table).collect();
        let (rows, longest_run) = match self.partitions {
            Some(tasks) => ((tasks as f64 * SAMPLE_ROWS_PER_TASK).clamp(SAMPLE_ROWS, MOST_SAMPLE_ROWS), SHORT_RUN),
            None => (SAMPLE_ROWS, LONG_RUN),
        };
        let fraction = if table.rows <= WHOLE_READ_ROWS { 1.0 } else { rows / table.rows };
        let sample = match self.plan_scan(&table.provider, scan, Some(&projection)).await {
            Some(plan) => {
                let may_glance = wanted.are_the_key && fraction < 1.0;
                match if may_glance { self.even_glance(plan.as_ref(), rows * GLANCE_SHARE).await } else { None } {
                    Some(glance) => Some(glance),
                    None => sample_scan(plan, fraction, longest_run, self.state).await.ok(),
                }
            }
            None => None,
        };
        self.samples.push((table, wanted, sample.clone()));
        sample
    }

    /// A glance at the rows of `scan`, unless it shows one that repeats.
    async fn even_glance(&self, scan: &dyn ExecutionPlan, rows: f64) -> Option<Sample> {
        let glance = glance_at(scan, rows, self.state).await.ok()??;
        let counts = KeyCounts::of(&glance, NullEquality::NullEqualsNull)?;
        (counts.largest() < SIGHTINGS_FOR_A_CLOSER_LOOK).then_some(glance)
    }

    async fn table(&mut self, scan: &TableScan) -> Option<Arc<Table>> {
        let known = self.tables.iter().find(|(known, _)| Arc::ptr_eq(&known.source, &scan.source) && known == scan);
        if let Some((_, table)) = known {
            return table.clone();
        }
        let table = self.open(scan).await.map(Arc::new);
        self.tables.push((scan.clone(), table.clone()));
        table
    }

    async fn open(&self, scan: &TableScan) -> Option<Table> {
        let provider = source_as_provider(&scan.source).ok().filter(|provider| is_stored(provider.as_ref()))?;
        let plan = self.plan_scan(&provider, scan, scan.projection.as_ref()).await?;
        let statistics = statistics(plan.as_ref())?;
        let rows = match statistics.num_rows.get_value() {
            Some(rows) => *rows,
            None => match provider.statistics().and_then(|table| table.num_rows.get_value().copied()) {
                Some(rows) => rows,
                None => guess_text_rows(plan.as_ref(), provider.schema().fields().len())?,
            },
        };
        Some(Table { provider, plan, statistics, rows: rows as f64 })
    }

    async fn plan_scan(
        &self,
        provider: &Arc<dyn TableProvider>,
        scan: &TableScan,
        projection: Option<&Vec<usize>>,
    ) -> Option<Arc<dyn ExecutionPlan>> {
        let filters = unnormalize_cols(scan.filters.iter().cloned());
        let plan = provider.scan(self.state, projection, &filters, None).await.ok()?;
        (!plan.boundedness().is_unbounded()).then_some(plan)
    }
}

/// Whether a table can be read twice. Rows that the planner took from a stream would be lost to the query.
pub(super) fn is_stored(provider: &dyn TableProvider) -> bool {
    provider.is::<ListingTable>() || provider.is::<MemTable>() || provider.statistics().is_some()
}

/// `None` for files of no size, which a pipe also is.
fn guess_text_rows(plan: &dyn ExecutionPlan, fields: usize) -> Option<usize> {
    let bytes: u64 = files(file_scan(plan)?).iter().map(|file| file.effective_size()).sum();
    (bytes > 0).then(|| (bytes as usize).div_ceil(fields.max(1) * TEXT_FIELD_BYTES))
}
