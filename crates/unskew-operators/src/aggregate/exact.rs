//! Counts, sums and extremes of integers. The cells of one group lie side by side, so a row costs one cache miss.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Decimal128Array, Decimal256Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, i256};
use datafusion::common::internal_err;
use datafusion::error::Result;

use crate::kernels::{CACHED_BYTES, PREFETCH_DISTANCE, bounds, map, prefetch, reserve_ahead};
use crate::vector::Vector;

/// The cell that counts a group's rows.
pub const ROWS: usize = 0;

/// Values to add to one cell of their groups.
pub type Addend<'a> = (usize, &'a [i64]);

pub struct Cells {
    /// The cells of a new group.
    initial: Vec<i64>,
    cells: Vec<i64>,
    /// For each cell, what has left 64 bits. A sum is its cell plus this, which is empty until it is needed.
    wide: Vec<Vec<i256>>,
    rows_seen: usize,
}

impl Cells {
    pub fn new() -> Self {
        Self { initial: vec![0], cells: Vec::new(), wide: vec![Vec::new()], rows_seen: 0 }
    }

    /// Gives every group one more cell, and returns its place. Only before the first group.
    pub fn add_cell(&mut self, initial: i64) -> usize {
        self.initial.push(initial);
        self.wide.push(Vec::new());
        self.initial.len() - 1
    }

    fn group_count(&self) -> usize {
        self.cells.len() / self.initial.len()
    }

    pub fn grow_to(&mut self, group_count: usize) {
        let known = self.cells.len();
        reserve_ahead(&mut self.cells, group_count * self.initial.len() - known);
        self.cells.resize(group_count * self.initial.len(), 0);
        for (cell, &initial) in self.initial.iter().enumerate().filter(|(_, initial)| **initial != 0) {
            self.cells[known..].chunks_exact_mut(self.initial.len()).for_each(|group| group[cell] = initial);
        }
    }

    /// Counts the rows and adds up the addends. It goes first, and brings the groups into the cache for the rest.
    pub fn count_and_add(&mut self, groups: &[u32], addends: &[Addend]) {
        self.rows_seen += groups.len();
        if self.group_count() == 1 {
            self.cells[ROWS] += groups.len() as i64;
            for &(cell, values) in addends {
                let sum = values.iter().fold(i128::from(self.cells[cell]), |sum, &value| sum + i128::from(value));
                self.cells[cell] = i64::try_from(sum).unwrap_or_else(|_| {
                    self.spill(cell, 0, i256::from_i128(sum));
                    0
                });
            }
            return;
        }
        // Each update of a hot group waits for the one before, so several in one loop cost no more than one.
        let (first, rest) = addends.split_at(addends.len().min(4));
        for (addends, count) in std::iter::once((first, 1)).chain(rest.chunks(4).map(|addends| (addends, 0))) {
            match *addends {
                [a] => self.add_together(groups, count, [a]),
                [a, b] => self.add_together(groups, count, [a, b]),
                [a, b, c] => self.add_together(groups, count, [a, b, c]),
                [a, b, c, d] => self.add_together(groups, count, [a, b, c, d]),
                _ => self.add_together(groups, count, []),
            }
        }
    }

    #[inline(never)]
    fn add_together<const N: usize>(&mut self, groups: &[u32], count: i64, addends: [Addend; N]) {
        let (stride, cells) = (self.initial.len(), &mut self.cells[..]);
        let is_large = size_of_val(cells) > CACHED_BYTES;
        let addends = addends.map(|(cell, values)| (cell, &values[..groups.len()]));
        assert!(stride > ROWS && addends.iter().all(|&(cell, _)| cell < stride));
        let mut overflowed = Vec::new();
        for (row, &group) in groups.iter().enumerate() {
            if is_large && let Some(&ahead) = groups.get(row + PREFETCH_DISTANCE) {
                prefetch(cells, ahead as usize * stride);
                prefetch(cells, ahead as usize * stride + stride - 1);
            }
            let cells = &mut cells[group as usize * stride..][..stride];
            cells[ROWS] += count;
            for (cell, values) in addends {
                cells[cell] = match cells[cell].checked_add(values[row]) {
                    Some(sum) => sum,
                    None => set_aside(&mut overflowed, (cell, group, cells[cell]), values[row]),
                };
            }
        }
        overflowed.into_iter().for_each(|(cell, group, sum)| self.spill(cell, group, sum.into()));
    }

    fn spill(&mut self, cell: usize, group: u32, value: i256) {
        let group_count = self.group_count();
        let wide = &mut self.wide[cell];
        wide.resize(group_count, i256::ZERO);
        wide[group as usize] = wide[group as usize].wrapping_add(value);
    }

    /// Adds decimals that do not all fit 64 bits.
    pub fn add_wide(
        &mut self,
        cell: usize,
        groups: &[u32],
        values: &ArrayRef,
        nulls: Option<&NullBuffer>,
    ) -> Result<()> {
        let rows = (0..groups.len()).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row)));
        if let Some(values) = values.as_primitive_opt::<Decimal128Type>() {
            rows.for_each(|row| self.spill(cell, groups[row], i256::from_i128(values.value(row))));
        } else if let Some(values) = values.as_primitive_opt::<Decimal256Type>() {
            rows.for_each(|row| self.spill(cell, groups[row], values.value(row)));
        } else {
            return internal_err!("cannot sum {}", values.data_type());
        }
        Ok(())
    }

    /// Keeps in each group's cell the value that `beats` all others.
    #[inline(never)]
    pub fn keep_best(&mut self, cell: usize, groups: &[u32], values: &[i64], beats: impl Fn(i64, i64) -> bool) {
        /// Once groups have seen this many rows, a new best is rare, and a branch is cheaper than a store.
        const SETTLED_ROWS: usize = 64;
        let (stride, group_count) = (self.initial.len(), self.group_count());
        let (is_settled, cells) = (self.rows_seen > group_count * SETTLED_ROWS, &mut self.cells[cell..]);
        let keep = |best: &mut i64, value| *best = std::hint::select_unpredictable(beats(value, *best), value, *best);
        if group_count == 1 {
            bounds(values).into_iter().flat_map(<[i64; 2]>::from).for_each(|value| keep(&mut cells[0], value));
        } else if is_settled {
            for (&group, &value) in groups.iter().zip(values) {
                if beats(value, cells[group as usize * stride]) {
                    cells[group as usize * stride] = value;
                }
            }
        } else {
            groups.iter().zip(values).for_each(|(&group, &value)| keep(&mut cells[group as usize * stride], value));
        }
    }

    /// One cell of every group.
    pub fn column(&self, cell: usize) -> Vec<i64> {
        self.cells.chunks_exact(self.initial.len()).map(|group| group[cell]).collect()
    }

    /// The sums wrap round at the width of `data_type`, as DataFusion's do.
    pub fn sums(&self, cell: usize, nulls: Option<NullBuffer>, data_type: &DataType) -> Vector {
        let wide = &self.wide[cell];
        if wide.is_empty() {
            return Vector::integers(self.column(cell), nulls);
        }
        let sum = |(group, narrow): (usize, i64)| wide.get(group).unwrap_or(&i256::ZERO).wrapping_add(narrow.into());
        let sums: Vec<i256> = self.column(cell).into_iter().enumerate().map(sum).collect();
        match data_type {
            DataType::Decimal256(..) => {
                Vector::flat(Arc::new(Decimal256Array::new(sums.into(), nulls).with_data_type(data_type.clone())))
            }
            DataType::Decimal128(..) => {
                let sums = Decimal128Array::new(map(&sums, i256::as_i128).into(), nulls);
                Vector::flat(Arc::new(sums.with_data_type(data_type.clone())))
            }
            _ => Vector::integers(map(&sums, |sum| sum.as_i128() as i64), nulls),
        }
    }

    pub fn memory(&self) -> usize {
        let wide: usize = self.wide.iter().map(Vec::capacity).sum();
        self.cells.len() * size_of::<i64>() + wide * size_of::<i256>()
    }
}

/// Notes a sum that is about to overflow, and returns what its cell starts again from.
#[cold]
#[inline(never)]
fn set_aside(overflowed: &mut Vec<(usize, u32, i64)>, sum: (usize, u32, i64), value: i64) -> i64 {
    overflowed.push(sum);
    value
}
