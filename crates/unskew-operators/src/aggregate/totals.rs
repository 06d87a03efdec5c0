//! The running totals of every aggregate function, for groups that are already numbered.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, Int64Array, new_empty_array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::DataType;
use datafusion::common::exec_err;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::exact::{Cells, ROWS};
use super::spec::{Function, Method};
use crate::kernels::{fill_unset, gather, map, pack_bits, set_rows, unpack_bits};
use crate::vector::Vector;

/// Whether totals take the input's rows, or the partial totals of the workers.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Partial,
    Merge,
}

/// What one function gets of a chunk: its arguments, or in the merge its partial totals.
pub struct Input {
    pub columns: Vec<Vector>,
    /// The rows that its `FILTER` clause keeps.
    pub kept: Option<NullBuffer>,
}

impl Input {
    /// The rows that a function of one argument takes, or `None` if it takes all.
    fn taken(&self) -> Option<NullBuffer> {
        NullBuffer::union(self.columns[0].nulls().as_ref(), self.kept.as_ref())
    }
}

pub struct Totals {
    phase: Phase,
    cells: Cells,
    accumulators: Vec<Accumulator>,
}

enum Accumulator {
    /// Rows are counted once for all functions. Each counts only the rows that it skips, which are usually none:
    /// `skipped` has no entry for groups past the last that skipped a row.
    Exact {
        method: Method,
        cell: usize,
        skipped: Vec<i64>,
    },
    /// The cell, if the function can skip rows at all, counts those that it did.
    Count {
        skipped: Option<usize>,
    },
    Stock(Box<dyn GroupsAccumulator>, Vec<DataType>),
}

/// The value that changes no result of this method.
fn neutral(method: Method) -> i64 {
    match method {
        Method::Min => i64::MAX,
        Method::Max => i64::MIN,
        _ => 0,
    }
}

impl Totals {
    pub fn new(functions: &[Function], phase: Phase) -> Result<Self> {
        let mut cells = Cells::new();
        let accumulator = |function: &Function| {
            Ok(match function.method {
                Method::Stock => {
                    let types = match phase {
                        Phase::Partial => function.argument_types.clone(),
                        Phase::Merge => function.stock.state_fields()?.iter().map(|f| f.data_type().clone()).collect(),
                    };
                    Accumulator::Stock(function.stock.create_groups_accumulator()?, types)
                }
                Method::Count if phase == Phase::Partial => {
                    Accumulator::Count { skipped: (!function.takes_every_row()).then(|| cells.add_cell(0)) }
                }
                method => Accumulator::Exact { method, cell: cells.add_cell(neutral(method)), skipped: Vec::new() },
            })
        };
        let accumulators = functions.iter().map(accumulator).collect::<Result<_>>()?;
        Ok(Self { phase, cells, accumulators })
    }

    pub fn add(&mut self, inputs: &[Input], groups: &[u32], group_count: usize) -> Result<()> {
        self.cells.grow_to(group_count);
        let mut wide_groups = None;
        let mut updates: Vec<(Method, usize, ScalarBuffer<i64>)> = Vec::new();
        for (accumulator, input) in self.accumulators.iter_mut().zip(inputs) {
            match accumulator {
                Accumulator::Stock(stock, types) => {
                    let groups = wide_groups.get_or_insert_with(|| map(groups, |group| group as usize));
                    let columns = input.columns.iter().zip(types).map(|(column, data_type)| column.to_arrow(data_type));
                    let columns = columns.collect::<Result<Vec<_>>>()?;
                    let kept = input.kept.as_ref().map(|kept| BooleanArray::new(kept.inner().clone(), None));
                    match self.phase {
                        Phase::Partial => stock.update_batch(&columns, groups, kept.as_ref(), group_count)?,
                        Phase::Merge => stock.merge_batch(&columns, groups, group_count)?,
                    }
                }
                Accumulator::Count { skipped } => {
                    if let Some((cell, taken)) = skipped.zip(input.taken()) {
                        updates.push((Method::Sum, cell, unpack_bits(&!taken.inner()).into()));
                    }
                }
                Accumulator::Exact { method, cell, skipped } => {
                    let taken = input.taken();
                    if let Some(taken) = &taken {
                        skipped.resize(group_count, 0);
                        gather(groups, &set_rows(&!taken.inner()))
                            .into_iter()
                            .for_each(|group| skipped[group as usize] += 1);
                    }
                    match input.columns[0].as_integers() {
                        Some(values) => {
                            updates.push((*method, *cell, or_neutral(values.values(), taken, neutral(*method))))
                        }
                        None if *method == Method::Sum => {
                            self.cells.add_wide(*cell, groups, &input.columns[0].decode()?, taken.as_ref())?;
                        }
                        None => return exec_err!("a decimal value has more digits than its type allows"),
                    }
                }
            }
        }
        if self.accumulators.iter().all(|accumulator| matches!(accumulator, Accumulator::Stock(..))) {
            return Ok(());
        }
        let sums = updates.iter().filter(|(method, ..)| matches!(method, Method::Sum | Method::Count));
        self.cells.count_and_add(groups, &sums.map(|(_, cell, values)| (*cell, &values[..])).collect::<Vec<_>>());
        for (method, cell, values) in &updates {
            match method {
                Method::Min => self.cells.keep_best(*cell, groups, values, |value, best| value < best),
                Method::Max => self.cells.keep_best(*cell, groups, values, |value, best| value > best),
                _ => {}
            }
        }
        Ok(())
    }

    /// For each function, its partial totals or, after the merge, one column of results.
    pub fn finish(mut self, functions: &[Function], group_count: usize) -> Result<Vec<Vec<Vector>>> {
        self.cells.grow_to(group_count);
        let cells = &self.cells;
        let rows = Int64Array::from(cells.column(ROWS));
        let rows_less = |skipped: &[i64]| {
            let mut counts = rows.values().to_vec();
            counts.iter_mut().zip(skipped).for_each(|(count, skipped)| *count -= skipped);
            counts
        };
        let finish = |(accumulator, function): (Accumulator, &Function)| {
            Ok(match accumulator {
                Accumulator::Count { skipped: None } => vec![Vector::flat(Arc::new(rows.clone()))],
                Accumulator::Count { skipped: Some(cell) } => {
                    vec![Vector::integers(rows_less(&cells.column(cell)), None)]
                }
                Accumulator::Exact { method, cell, mut skipped } => {
                    skipped.resize(group_count, 0);
                    let has_values =
                        NullBuffer::new(pack_bits(rows.values(), &skipped, |rows, skipped| rows > skipped));
                    let nulls = Some(has_values).filter(|nulls| nulls.null_count() > 0);
                    vec![match method {
                        Method::Min | Method::Max => Vector::integers(cells.column(cell), nulls),
                        _ => cells.sums(cell, nulls, function.stock.field().data_type()),
                    }]
                }
                Accumulator::Stock(mut stock, types) => {
                    let arrays = if self.phase == Phase::Partial {
                        // The one group of a global aggregate exists even if no row has come. Without a filter,
                        // the accumulator would assume that every group has a value.
                        let nothing: Vec<ArrayRef> = types.iter().map(new_empty_array).collect();
                        stock.update_batch(&nothing, &[], Some(&BooleanArray::new_null(0)), group_count)?;
                        stock.state(EmitTo::All)?
                    } else {
                        vec![stock.evaluate(EmitTo::All)?]
                    };
                    arrays.into_iter().map(Vector::from_arrow).collect::<Result<_>>()?
                }
            })
        };
        self.accumulators.into_iter().zip(functions).map(finish).collect()
    }

    pub fn memory(&self) -> usize {
        let memory = |accumulator: &Accumulator| match accumulator {
            Accumulator::Exact { skipped, .. } => skipped.capacity() * size_of::<i64>(),
            Accumulator::Count { .. } => 0,
            Accumulator::Stock(stock, _) => stock.size(),
        };
        self.cells.memory() + self.accumulators.iter().map(memory).sum::<usize>()
    }
}

fn or_neutral(values: &ScalarBuffer<i64>, taken: Option<NullBuffer>, neutral: i64) -> ScalarBuffer<i64> {
    let Some(taken) = taken else { return values.clone() };
    let mut values = values.to_vec();
    fill_unset(&mut values, taken.inner(), neutral);
    values.into()
}
