//! Fuses a scan and the filters, projections and joins above it into one loop that several workers run.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::common::runtime::JoinSet;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::future::BoxFuture;
use futures::{FutureExt, TryStreamExt};

use crate::SharedJoinExec;
use crate::expr::{Expressions, Filter};
use crate::join::Probe;
use crate::key_range::{bare_column, pass_down};
use crate::load::{Loads, Meter, WorkerLoad};
use crate::scan::{RowGroupReader, Scan};
use crate::vector::Chunk;

/// What an operator asks of a pipeline.
pub struct Pipeline {
    pub name: &'static str,
    pub plan: Arc<dyn ExecutionPlan>,
    pub workers: usize,
    pub loads: Loads,
}

impl Pipeline {
    /// Builds the tables of the joins, opens the source, and returns the workers. Together they yield the rows of
    /// the plan, in no order. Each must be run to its end, since the last emits an outer join's unmatched rows.
    pub fn start(self, context: Arc<TaskContext>) -> BoxFuture<'static, Result<Vec<Worker>>> {
        async move {
            // From the top of the plan down, one list for each worker.
            let mut steps: Vec<Vec<Step>> = (0..self.workers).map(|_| Vec::new()).collect();
            let mut add =
                |step: &dyn Fn() -> Result<Step>| steps.iter_mut().try_for_each(|s| step().map(|new| s.push(new)));
            let (mut plan, mut ranges) = (self.plan, Vec::new());
            let source = loop {
                plan = Arc::clone(if let Some(join) = plan.downcast_ref::<SharedJoinExec>() {
                    let table = join.build_table(self.workers, Arc::clone(&context)).await?;
                    if table.rejects_everything() {
                        break Source::Operator(None.into());
                    }
                    ranges = table.probe_ranges(ranges);
                    add(&|| Ok(Step::Probe(Box::new(Probe::new(Arc::clone(&table))?))))?;
                    join.probe_input()
                } else if let Some(filter) = plan.downcast_ref::<FilterExec>().filter(|f| f.fetch().is_none()) {
                    ranges =
                        pass_down(ranges, |column| Some(filter.projection().as_ref().map_or(column, |p| p[column])));
                    add(&|| Step::filter(filter))?;
                    filter.input()
                } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
                    ranges = pass_down(ranges, |column| bare_column(&projection.expr()[column].expr));
                    add(&|| Step::project(projection.expr().iter().map(|e| &e.expr), &projection.input().schema()))?;
                    projection.input()
                } else if only_moves_batches(plan.as_ref()) {
                    plan.children()[0]
                } else if let Some(scan) = Scan::open(plan.as_ref(), ranges, &context).await? {
                    add(&|| Step::project(&scan.projection, &scan.schema))?;
                    break Source::Files(scan);
                } else {
                    break Source::Operator(Some(execute_stream(plan, context)?).into());
                });
            };
            let meters = self.loads.add(self.name, matches!(source, Source::Files(_)), self.workers);
            let source = Arc::new(source);
            let worker = |(steps, meter): (Vec<Step>, Meter)| Worker {
                source: Some(Arc::clone(&source)),
                row_group: None,
                steps: steps.into_iter().rev().collect(),
                finished_steps: 0,
                meter,
            };
            Ok(steps.into_iter().zip(meters).map(worker).collect())
        }
        .boxed()
    }

    /// Runs each worker as a task of its own. The first error stops them all.
    pub async fn run<T, F>(self, context: Arc<TaskContext>, consume: impl Fn(Worker) -> F) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let mut tasks = JoinSet::new();
        for worker in self.start(context).await? {
            tasks.spawn(consume(worker));
        }
        let mut results = Vec::new();
        while let Some(result) = tasks.join_next().await {
            results.push(result.map_err(|error| DataFusionError::ExecutionJoin(Box::new(error)))??);
        }
        Ok(results)
    }
}

/// Workers share their source, so they need no node that deals batches out or gathers them.
fn only_moves_batches(plan: &dyn ExecutionPlan) -> bool {
    let deals = |node: &RepartitionExec| matches!(node.partitioning(), Partitioning::RoundRobinBatch(_));
    plan.downcast_ref().is_some_and(deals) || plan.is::<CoalescePartitionsExec>() && plan.fetch().is_none()
}

enum Source {
    Files(Scan),
    /// `None` once it has ended: not every stream may be polled again.
    Operator(tokio::sync::Mutex<Option<SendableRecordBatchStream>>),
}

enum Step {
    Filter { filter: Filter, columns: Vec<usize> },
    Project(Expressions),
    Probe(Box<Probe>),
}

impl Step {
    fn filter(node: &FilterExec) -> Result<Self> {
        let schema = node.input().schema();
        let columns = node.projection().as_ref().map_or_else(|| (0..schema.fields().len()).collect(), |p| p.to_vec());
        Ok(Self::Filter { filter: Filter::new(node.predicate(), &schema)?, columns })
    }

    fn project<'a>(exprs: impl IntoIterator<Item = &'a Arc<dyn PhysicalExpr>>, schema: &SchemaRef) -> Result<Self> {
        Expressions::new(exprs, schema).map(Self::Project)
    }

    /// A join may have more rows for this chunk than it returns here; [`Step::more`] gives those.
    fn apply(&mut self, chunk: Chunk) -> Result<Chunk> {
        match self {
            Self::Filter { filter, columns } => match filter.passing_rows(&chunk)? {
                Some(rows) => chunk.project(columns).take(&rows),
                None => Ok(chunk.project(columns)),
            },
            Self::Project(exprs) => Ok(Chunk { columns: exprs.evaluate(&chunk)?, rows: chunk.rows }),
            Self::Probe(probe) => {
                probe.push(chunk)?;
                Ok(probe.pull()?.unwrap_or_default())
            }
        }
    }

    fn more(&mut self) -> Result<Option<Chunk>> {
        match self {
            Self::Probe(probe) => probe.pull(),
            _ => Ok(None),
        }
    }
}

pub struct Worker {
    /// `None` once it has run dry.
    source: Option<Arc<Source>>,
    row_group: Option<RowGroupReader>,
    /// From the source up.
    steps: Vec<Step>,
    finished_steps: usize,
    pub meter: Meter,
}

impl Worker {
    /// The next chunk, which is never empty.
    pub async fn next(&mut self) -> Result<Option<Chunk>> {
        let meter = self.meter.clone();
        loop {
            // A chunk is quick, and 128 of them use up a task's turn, so cancellation stays prompt.
            tokio::task::coop::consume_budget().await;
            let chunk = match meter.time(|| self.advance())? {
                Some(chunk) => chunk,
                None if self.source.is_some() => self.fetch().await?,
                None => {
                    let Some(step) = self.steps.get_mut(self.finished_steps) else { return Ok(None) };
                    if let Step::Probe(probe) = step {
                        probe.finish();
                    }
                    self.finished_steps += 1;
                    continue;
                }
            };
            if chunk.rows > 0 {
                meter.record(WorkerLoad { output_rows: chunk.rows as u64, ..WorkerLoad::default() });
                return Ok(Some(chunk));
            }
        }
    }

    /// Moves one chunk to the end of the pipeline, if one can be had without waiting.
    fn advance(&mut self) -> Result<Option<Chunk>> {
        for step in (0..self.steps.len()).rev() {
            if let Some(chunk) = self.steps[step].more()? {
                return self.apply_from(step + 1, chunk).map(Some);
            }
        }
        let Some(chunk) = self.row_group.as_mut().map(RowGroupReader::next).transpose()?.flatten() else {
            self.row_group = None;
            return Ok(None);
        };
        self.meter.record(WorkerLoad { input_rows: chunk.rows as u64, ..WorkerLoad::default() });
        self.apply_from(0, chunk).map(Some)
    }

    fn apply_from(&mut self, first: usize, chunk: Chunk) -> Result<Chunk> {
        self.steps[first..]
            .iter_mut()
            .try_fold(chunk, |chunk, step| if chunk.rows > 0 { step.apply(chunk) } else { Ok(chunk) })
    }

    /// Waits for more input. The chunk is empty unless the source handed over rows that are ready.
    async fn fetch(&mut self) -> Result<Chunk> {
        let Some(source) = self.source.take() else { return Ok(Chunk::default()) };
        let mut chunk = Chunk::default();
        match source.as_ref() {
            Source::Files(scan) => {
                let Some(row_group) = scan.next_row_group().await? else { return Ok(chunk) };
                self.meter.record(WorkerLoad { input_bytes: row_group.bytes, ..WorkerLoad::default() });
                self.row_group = Some(row_group);
            }
            Source::Operator(stream) => {
                let mut stream = stream.lock().await;
                let Some(live) = stream.as_mut() else { return Ok(chunk) };
                let Some(batch) = live.try_next().await? else {
                    *stream = None;
                    return Ok(chunk);
                };
                drop(stream);
                let (input_rows, input_bytes) = (batch.num_rows() as u64, batch.get_array_memory_size() as u64);
                self.meter.record(WorkerLoad { input_rows, input_bytes, ..WorkerLoad::default() });
                chunk = self.meter.clone().time(|| self.apply_from(0, Chunk::from_batch(&batch)?))?;
            }
        }
        self.source = Some(source);
        Ok(chunk)
    }
}
