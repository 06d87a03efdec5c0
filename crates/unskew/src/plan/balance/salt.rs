//! Adds the salt: a column of its own, which the join compares beside its keys.
//!
//! The shuffle hashes key and salt together, so salts 0, 1, 2... would land on random tasks and collide. Instead each
//! cell of a key's grid gets a salt that this very hash sends to the task which the decision names.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt32Array};
use datafusion::arrow::compute::take_arrays;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::hash_utils::create_hashes;
use datafusion::common::{Column, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::{Case, Expr, LogicalPlan, LogicalPlanBuilder, lit};
use datafusion::physical_plan::repartition::REPARTITION_RANDOM_STATE;
use unskew_core::decide::{Grid, Side};

use super::functions::{fence_as, row_hash};

/// The search for salts gives up after this many for each task. Any salt gives the right answer.
const MOST_TRIES_PER_TASK: usize = 64;

/// The task to which DataFusion's shuffle sends each row of `keys`.
pub(super) fn shuffle_tasks(keys: &[ArrayRef], rows: usize, tasks: usize) -> Result<Vec<usize>> {
    let mut hashes = vec![0; rows];
    create_hashes(keys, REPARTITION_RANDOM_STATE.random_state(), &mut hashes)?;
    Ok(hashes.into_iter().map(|hash| (hash % tasks as u64) as usize).collect())
}

/// A key's grid, with a salt for each cell. No salt occurs twice, so two rows meet in one cell only.
pub(super) struct SaltedKey {
    pub(super) fingerprint: u64,
    grid: Grid,
    salts: Vec<u32>,
}

impl SaltedKey {
    /// `key` has one row.
    pub(super) fn new(fingerprint: u64, key: &[ArrayRef], grid: Grid, tasks: usize) -> Result<Self> {
        let mut columns = take_arrays(key, &UInt32Array::from(vec![0; tasks]), None)?;
        let mut found = vec![None; tasks];
        let most_tries = tasks * MOST_TRIES_PER_TASK;
        for first in (0..most_tries).step_by(tasks) {
            if grid.tasks.iter().all(|task| found[*task].is_some()) {
                break;
            }
            let salts = first as u32..(first + tasks) as u32;
            columns.truncate(key.len());
            columns.push(Arc::new(UInt32Array::from_iter_values(salts.clone())));
            for (salt, task) in salts.zip(shuffle_tasks(&columns, tasks, tasks)?) {
                found[task].get_or_insert(salt);
            }
        }
        let salts = grid.tasks.iter().map(|task| found[*task].unwrap_or((most_tries + task) as u32)).collect();
        Ok(Self { fingerprint, grid, salts })
    }

    pub(super) fn copies(&self, side: Side) -> bool {
        self.grid.copies(side)
    }
}

/// `input` with the column `name`, and with a copy of a row for each of its salts. Other keys get salt 0.
///
/// A row's bucket comes from its `spread_by` values, which a retried task reproduces.
pub(super) fn add_salt(
    input: LogicalPlan,
    side: Side,
    keys: &[&SaltedKey],
    fingerprint: &Expr,
    spread_by: &[Expr],
    name: &str,
) -> Result<LogicalPlan> {
    let copies = keys.iter().any(|key| key.copies(side));
    let literal = |salts: Vec<u32>| {
        let salts: Vec<_> = salts.into_iter().map(ScalarValue::from).collect();
        lit(if copies {
            ScalarValue::List(ScalarValue::new_list_nullable(&salts, &DataType::UInt32))
        } else {
            salts[0].clone()
        })
    };
    // All buckets of all keys are numbered through, from 1.
    let (mut first_buckets, mut bucket_counts, mut salts) = (Vec::new(), Vec::new(), Vec::new());
    for key in keys {
        let buckets = key.grid.buckets(side);
        first_buckets.push((key.fingerprint, lit(salts.len() as u64 + 1)));
        bucket_counts.extend((buckets > 1).then(|| (key.fingerprint, lit(buckets as u64))));
        for bucket in 0..buckets {
            let cells = key.grid.cells(side, bucket).map(|cell| key.salts[cell]);
            salts.push((salts.len() as u64 + 1, literal(cells.collect())));
        }
    }
    let mut bucket = look_up(fingerprint, first_buckets, lit(0_u64));
    if !bucket_counts.is_empty() {
        bucket = bucket + row_hash(spread_by.to_vec()) % look_up(fingerprint, bucket_counts, lit(1_u64));
    }
    let salt = look_up(&bucket, salts, literal(vec![0])).alias(name);
    let keep = |column: Column| fence_as(Expr::Column(column.clone()), column);
    let columns: Vec<_> = input.schema().columns().into_iter().map(keep).chain([salt]).collect();
    let salted = LogicalPlanBuilder::from(input).project(columns)?;
    if copies { salted.unnest_column(Column::from_name(name))? } else { salted }.build()
}

/// A `CASE` of literals, which DataFusion runs as a hash table.
fn look_up(value: &Expr, table: Vec<(u64, Expr)>, otherwise: Expr) -> Expr {
    if table.is_empty() {
        return otherwise;
    }
    let table = table.into_iter().map(|(when, then)| (Box::new(lit(when)), Box::new(then))).collect();
    Expr::Case(Case::new(Some(Box::new(value.clone())), table, Some(Box::new(otherwise))))
}
