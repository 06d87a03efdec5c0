//! The running totals of every aggregate function, for groups that are already numbered.

use arrow::array::{ArrayRef, BooleanArray, new_empty_array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};

use super::exact::{Extremes, Sums, Tally};
use super::spec::{Function, Method};
use crate::kernels::{map, pack_bits};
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

pub struct Totals {
    phase: Phase,
    /// Counted once for all functions. Each counts only the rows that it skips, which are usually none.
    rows: Tally,
    accumulators: Vec<(Accumulator, Tally)>,
}

enum Accumulator {
    Count,
    Sums(Sums),
    Extremes(Extremes),
    Stock(Box<dyn GroupsAccumulator>, Vec<DataType>),
}

impl Totals {
    pub fn new(functions: &[Function], phase: Phase) -> Result<Self> {
        let accumulator = |function: &Function| {
            let accumulator = match function.method {
                Method::Count if phase == Phase::Partial => Accumulator::Count,
                Method::Count | Method::Sum => Accumulator::Sums(Sums::default()),
                Method::Min | Method::Max => Accumulator::Extremes(Extremes::new(function.method == Method::Max)),
                Method::Stock => {
                    let types = match phase {
                        Phase::Partial => function.argument_types.clone(),
                        Phase::Merge => function.stock.state_fields()?.iter().map(|f| f.data_type().clone()).collect(),
                    };
                    Accumulator::Stock(function.stock.create_groups_accumulator()?, types)
                }
            };
            Ok((accumulator, Tally::default()))
        };
        Ok(Self {
            phase,
            rows: Tally::default(),
            accumulators: functions.iter().map(accumulator).collect::<Result<_>>()?,
        })
    }

    pub fn add(&mut self, inputs: &[Input], groups: &[u32], group_count: usize) -> Result<()> {
        if self.accumulators.iter().any(|(accumulator, _)| !matches!(accumulator, Accumulator::Stock(..))) {
            self.rows.add(groups, group_count);
        }
        let mut wide_groups = None;
        for ((accumulator, skipped), input) in self.accumulators.iter_mut().zip(inputs) {
            if let Accumulator::Stock(stock, types) = accumulator {
                let groups = wide_groups.get_or_insert_with(|| map(groups, |group| group as usize));
                let columns = input.columns.iter().zip(types).map(|(column, data_type)| column.to_arrow(data_type));
                let columns = columns.collect::<Result<Vec<_>>>()?;
                let kept = input.kept.as_ref().map(|kept| BooleanArray::new(kept.inner().clone(), None));
                match self.phase {
                    Phase::Partial => stock.update_batch(&columns, groups, kept.as_ref(), group_count)?,
                    Phase::Merge => stock.merge_batch(&columns, groups, group_count)?,
                }
                continue;
            }
            let values = &input.columns[0];
            let nulls = NullBuffer::union(values.nulls().as_ref(), input.kept.as_ref());
            if let Some(nulls) = &nulls {
                skipped.add_nulls(nulls, groups, group_count);
            }
            match accumulator {
                Accumulator::Sums(sums) => sums.add(values, nulls.as_ref(), groups, group_count)?,
                Accumulator::Extremes(extremes) => extremes.add(values, nulls.as_ref(), groups, group_count)?,
                Accumulator::Count | Accumulator::Stock(..) => {}
            }
        }
        Ok(())
    }

    /// For each function, its partial totals or, after the merge, one column of results.
    pub fn finish(self, functions: &[Function], group_count: usize) -> Result<Vec<Vec<Vector>>> {
        let finish = |((accumulator, skipped), function): ((Accumulator, Tally), &Function)| {
            let counts = || self.rows.less(&skipped, group_count);
            let nulls = || {
                let counts = counts();
                Some(NullBuffer::new(pack_bits(&counts, &counts, |count, _| count > 0))).filter(|n| n.null_count() > 0)
            };
            Ok(match accumulator {
                Accumulator::Count => vec![Vector::integers(counts(), None)],
                Accumulator::Sums(sums) => vec![sums.finish(nulls(), function.stock.field().data_type(), group_count)],
                Accumulator::Extremes(extremes) => vec![extremes.finish(nulls(), group_count)],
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
        let memory = |(accumulator, skipped): &(Accumulator, Tally)| {
            skipped.memory()
                + match accumulator {
                    Accumulator::Count => 0,
                    Accumulator::Sums(sums) => sums.memory(),
                    Accumulator::Extremes(extremes) => extremes.memory(),
                    Accumulator::Stock(stock, _) => stock.size(),
                }
        };
        self.rows.memory() + self.accumulators.iter().map(memory).sum::<usize>()
    }
}
