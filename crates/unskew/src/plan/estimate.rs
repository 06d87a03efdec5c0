//! How many rows and bytes a plan makes.

use datafusion::common::{Dependency, JoinType};
use datafusion::logical_expr::{Expr, FetchType, Join, LogicalPlan};
use futures::future::BoxFuture;
use unskew_core::decide::{Grouping, JoinGrowth, Side};

use super::evidence::{Evidence, Origin};
use super::key_counts::KeyCounts;
use super::lineage::{column_at, input, is_preserved, keys, output_sides};
use crate::size::{LENGTH_BYTES, batch_bytes, fixed_width};

/// DataFusion's guess for a filter that it cannot analyse.
const GUESSED_SELECTIVITY: f64 = 0.2;
const GUESSED_STRING_BYTES: usize = 20;
/// What a row costs in a hash table, beyond its columns.
const TABLE_ENTRY_BYTES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
enum Effort {
    /// From statistics alone: the likeliest count.
    Guess,
    /// From samples too, and on the high side where they cannot tell, because a limit depends on it.
    Measure,
    /// From samples too: the likeliest count.
    Predict,
}

#[derive(Clone, Copy)]
struct Rows {
    count: f64,
    /// The count if no filter dropped a row.
    unfiltered: f64,
}

impl Rows {
    fn all(count: f64) -> Self {
        Self { count, unfiltered: count }
    }

    fn with(self, count: f64) -> Self {
        Self { count, ..self }
    }

    fn selectivity(self) -> f64 {
        (self.count / self.unfiltered.max(1.0)).min(1.0)
    }
}

impl Evidence<'_> {
    /// The size of a hash table of `plan`, without reading any data.
    pub(super) async fn guess_bytes(&mut self, plan: &LogicalPlan) -> Option<u64> {
        let widths = plan.schema().fields().iter().map(|field| fixed_width(field.data_type()));
        let row_bytes: usize = widths.map(|width| width.unwrap_or(GUESSED_STRING_BYTES)).sum();
        Some((self.rows(plan, Effort::Guess).await?.count * (row_bytes + TABLE_ENTRY_BYTES) as f64) as u64)
    }

    /// The decoded bytes of `plan`. Strings are not sampled where even empty ones would pass `limit`.
    pub(super) async fn decoded_bytes(&mut self, plan: &LogicalPlan, limit: u64) -> Option<u64> {
        let rows = self.rows(plan, Effort::Measure).await?.count;
        Some((rows * self.row_bytes(plan, |bytes| rows * bytes <= limit as f64).await).round() as u64)
    }

    pub(super) async fn likely_rows(&mut self, plan: &LogicalPlan) -> Option<u64> {
        Some(self.rows(plan, Effort::Predict).await?.count.round() as u64)
    }

    /// The decoded bytes of a row. Strings count as empty once `matters` is false of the bytes so far.
    pub(super) async fn row_bytes(&mut self, plan: &LogicalPlan, matters: impl Fn(f64) -> bool) -> f64 {
        let widths: Vec<_> = plan.schema().fields().iter().map(|field| fixed_width(field.data_type())).collect();
        let mut row_bytes = widths.iter().map(|width| width.unwrap_or(LENGTH_BYTES)).sum::<usize>() as f64;
        for index in (0..widths.len()).filter(|index| widths[*index].is_none()) {
            if !matters(row_bytes) {
                break;
            }
            let width = self.mean_width(plan, index).await.unwrap_or(GUESSED_STRING_BYTES as f64);
            row_bytes += width - LENGTH_BYTES as f64;
        }
        row_bytes
    }

    /// The rows into and out of a join whose smaller side repeats keys; `None` for any other.
    ///
    /// Every local join under an aggregate comes here, so the evidence is taken in order of cost.
    pub(super) async fn join_growth(&mut self, join: &Join) -> Option<JoinGrowth> {
        if join.on.is_empty() || output_sides(join).len() < 2 {
            return None;
        }
        let left_rows = self.rows(&join.left, Effort::Guess).await?.unfiltered;
        let right_rows = self.rows(&join.right, Effort::Guess).await?.unfiltered;
        if !JoinGrowth::is_worth_a_look(left_rows, right_rows) {
            return None;
        }
        let side = if left_rows <= right_rows { Side::Left } else { Side::Right };
        let origin = |side| Origin::of(&keys(join, side), input(join, side));
        let (small, large) = (origin(side)?, origin(side.other())?);
        if is_grouped_by_keys(join, side) || !self.keys_may_repeat(&small).await? {
            return None;
        }
        let small = self.sample(&small).await?;
        let partners = KeyCounts::of(&small, join.null_equality).filter(|keys| keys.largest() > 1)?;
        let large = self.sample(&large).await?;
        let probes = KeyCounts::of(&large, join.null_equality)?;
        Some(JoinGrowth {
            input_rows: (small.table_rows + large.table_rows) as f64,
            output_rows: probes.pairs_with(&partners),
        })
    }

    async fn mean_width(&mut self, plan: &LogicalPlan, index: usize) -> Option<f64> {
        let sample = self.sample(&Origin::of(&[Expr::Column(column_at(plan, index))], plan)?).await?;
        let bytes: u64 = sample.batches.iter().map(batch_bytes).sum();
        (sample.rows() > 0).then(|| bytes as f64 / sample.rows() as f64)
    }

    fn rows<'s>(&'s mut self, plan: &'s LogicalPlan, effort: Effort) -> BoxFuture<'s, Option<Rows>> {
        Box::pin(async move {
            match plan {
                LogicalPlan::TableScan(scan) => self.table_rows(scan).await.map(Rows::all),
                LogicalPlan::Filter(filter) => {
                    let rows = self.rows(&filter.input, effort).await?;
                    let passing = match (effort, filter.input.as_ref()) {
                        (_, _) if matches!(filter.predicate, Expr::Literal(..)) => rows.count,
                        (Effort::Measure | Effort::Predict, _) => self.sampled_rows(plan).await.unwrap_or(rows.count),
                        (Effort::Guess, LogicalPlan::TableScan(scan)) => {
                            rows.count * self.selectivity(scan, &filter.predicate).await.unwrap_or(GUESSED_SELECTIVITY)
                        }
                        (Effort::Guess, _) => rows.count * GUESSED_SELECTIVITY,
                    };
                    Some(rows.with(passing))
                }
                LogicalPlan::Join(join) => self.join_rows(join, effort).await,
                LogicalPlan::Aggregate(aggregate) if aggregate.group_expr.is_empty() => Some(Rows::all(1.0)),
                LogicalPlan::Aggregate(aggregate) => {
                    let rows = self.rows(&aggregate.input, effort).await?;
                    let grouping = match effort {
                        Effort::Guess => None,
                        Effort::Measure | Effort::Predict => {
                            self.grouping(&aggregate.group_expr, &aggregate.input).await
                        }
                    };
                    let groups = if effort == Effort::Predict { Grouping::likely_groups } else { Grouping::groups };
                    Some(grouping.map_or(rows, |grouping| rows.with(groups(&grouping))))
                }
                LogicalPlan::Union(union) => {
                    let mut total = Rows::all(0.0);
                    for input in &union.inputs {
                        let rows = self.rows(input, effort).await?;
                        total =
                            Rows { count: total.count + rows.count, unfiltered: total.unfiltered + rows.unfiltered };
                    }
                    Some(total)
                }
                LogicalPlan::Limit(limit) => {
                    let rows = self.rows(&limit.input, effort).await?;
                    let Ok(FetchType::Literal(Some(fetch))) = limit.get_fetch_type() else { return Some(rows) };
                    Some(rows.with(rows.count.min(fetch as f64)))
                }
                LogicalPlan::Sort(sort) => {
                    let rows = self.rows(&sort.input, effort).await?;
                    Some(sort.fetch.map_or(rows, |fetch| rows.with(rows.count.min(fetch as f64))))
                }
                LogicalPlan::Projection(_)
                | LogicalPlan::SubqueryAlias(_)
                | LogicalPlan::Window(_)
                | LogicalPlan::Repartition(_) => self.rows(plan.inputs().first()?, effort).await,
                LogicalPlan::Values(_) | LogicalPlan::EmptyRelation(_) => {
                    plan.max_rows().map(|rows| Rows::all(rows as f64))
                }
                _ => None,
            }
        })
    }

    async fn sampled_rows(&mut self, plan: &LogicalPlan) -> Option<f64> {
        let origin = Origin::of(&[], plan).filter(|origin| origin.is_row_wise && origin.is_filtered())?;
        Some(self.sample(&origin).await?.table_rows as f64)
    }

    /// Takes the larger table to refer to the smaller, so that each of its rows has one partner unless that was
    /// filtered out. DataFusion expects as many rows as the *smaller* side has, and then builds on joined facts.
    async fn join_rows(&mut self, join: &Join, effort: Effort) -> Option<Rows> {
        let (left, right) = (self.rows(&join.left, effort).await?, self.rows(&join.right, effort).await?);
        // The few partners that pass a filter may be the hot ones.
        let matched = |rows: Rows, partners: Rows| match effort {
            Effort::Guess | Effort::Predict => rows.with(rows.count * partners.selectivity()),
            Effort::Measure => rows,
        };
        if let [side] = output_sides(join) {
            let (kept, other) = (side.pick(left, right), side.pick(right, left));
            let is_semi = matches!(join.join_type, JoinType::LeftSemi | JoinType::RightSemi);
            return Some(if is_semi { matched(kept, other) } else { kept });
        }
        let mut rows = match (join.on.is_empty(), left.unfiltered >= right.unfiltered) {
            (true, _) => Rows { count: left.count * right.count, unfiltered: left.unfiltered * right.unfiltered },
            (false, true) => matched(left, right),
            (false, false) => matched(right, left),
        };
        for side in Side::BOTH.into_iter().filter(|side| is_preserved(join.join_type, *side)) {
            rows.count = rows.count.max(side.pick(left, right).count);
        }
        if effort != Effort::Guess
            && let Some(growth) = self.join_growth(join).await
        {
            rows.count = rows.count.max(growth.output_rows);
        }
        Some(rows)
    }
}

/// Whether the side's keys are known to be unique, as those of a grouped subquery are.
fn is_grouped_by_keys(join: &Join, side: Side) -> bool {
    let schema = input(join, side).schema();
    let position = |key: &Expr| schema.maybe_index_of_column(key.try_as_col()?);
    let keys: Vec<_> = keys(join, side).iter().filter_map(position).collect();
    schema.functional_dependencies().iter().any(|dependency| {
        dependency.mode == Dependency::Single && dependency.source_indices.iter().all(|column| keys.contains(column))
    })
}
