//! Counts, sums and extremes of integers, one slot for each group.

use std::sync::Arc;

use arrow::array::{AsArray, Decimal128Array, Decimal256Array};
use arrow::buffer::{NullBuffer, ScalarBuffer};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, i256};
use datafusion::common::{exec_err, internal_err};
use datafusion::error::Result;

use crate::kernels::{bounds, fill_unset, gather, map, set_rows};
use crate::vector::Vector;

/// Calls `update` with each row's value and the slot of its group.
#[inline(always)]
fn for_each_slot<T: Copy>(slots: &mut [i64], groups: &[u32], values: &[T], mut update: impl FnMut(&mut i64, T, u32)) {
    for (&group, &value) in groups.iter().zip(values) {
        update(&mut slots[group as usize], value, group);
    }
}

/// Rows per group. Groups past the end have none.
#[derive(Default)]
pub struct Tally(Vec<i64>);

impl Tally {
    pub fn add(&mut self, groups: &[u32], group_count: usize) {
        self.0.resize(group_count, 0);
        match &mut self.0[..] {
            [only] => *only += groups.len() as i64,
            slots => for_each_slot(slots, groups, groups, |slot, _, _| *slot += 1),
        }
    }

    /// Counts the rows that are NULL.
    pub fn add_nulls(&mut self, nulls: &NullBuffer, groups: &[u32], group_count: usize) {
        self.add(&gather(groups, &set_rows(&!nulls.inner())), group_count);
    }

    /// For each group, this count less the other.
    pub fn less(&self, other: &Self, group_count: usize) -> Vec<i64> {
        let mut counts = self.0.clone();
        counts.resize(group_count, 0);
        counts.iter_mut().zip(&other.0).for_each(|(count, other)| *count -= other);
        counts
    }

    pub fn memory(&self) -> usize {
        self.0.capacity() * size_of::<i64>()
    }
}

/// The values, with `neutral` in place of NULL. `None` if they are not narrow integers.
fn with_neutral(vector: &Vector, nulls: Option<&NullBuffer>, neutral: i64) -> Option<ScalarBuffer<i64>> {
    let (_, values, _) = vector.as_integers()?.into_parts();
    let Some(nulls) = nulls else { return Some(values) };
    let mut values = values.to_vec();
    fill_unset(&mut values, nulls.inner(), neutral);
    Some(values.into())
}

/// Exact sums: each is its narrow slot plus its wide one. The wide slots exist once some sum has left 64 bits.
#[derive(Default)]
pub struct Sums {
    narrow: Vec<i64>,
    wide: Vec<i256>,
}

impl Sums {
    pub fn add(
        &mut self,
        vector: &Vector,
        nulls: Option<&NullBuffer>,
        groups: &[u32],
        group_count: usize,
    ) -> Result<()> {
        self.narrow.resize(group_count, 0);
        let mut add_wide = |group: u32, value: i256| {
            self.wide.resize(group_count, i256::ZERO);
            self.wide[group as usize] = self.wide[group as usize].wrapping_add(value);
        };
        if let Some(values) = with_neutral(vector, nulls, 0) {
            if group_count == 1 {
                add_wide(0, i256::from_i128(values.iter().map(|&value| i128::from(value)).sum()));
                return Ok(());
            }
            for_each_slot(&mut self.narrow, groups, &values, |slot, value, group| match slot.checked_add(value) {
                Some(sum) => *slot = sum,
                None => cold(|| add_wide(group, i256::from_i128(i128::from(std::mem::take(slot)) + i128::from(value)))),
            });
            return Ok(());
        }
        let array = vector.decode()?;
        let rows = (0..groups.len()).filter(|&row| nulls.is_none_or(|nulls| nulls.is_valid(row)));
        if let Some(values) = array.as_primitive_opt::<Decimal128Type>() {
            rows.for_each(|row| add_wide(groups[row], i256::from_i128(values.value(row))));
        } else if let Some(values) = array.as_primitive_opt::<Decimal256Type>() {
            rows.for_each(|row| add_wide(groups[row], values.value(row)));
        } else {
            return internal_err!("cannot sum {}", array.data_type());
        }
        Ok(())
    }

    /// The sums wrap round at the width of `data_type`, as DataFusion's do.
    pub fn finish(mut self, nulls: Option<NullBuffer>, data_type: &DataType, group_count: usize) -> Vector {
        self.narrow.resize(group_count, 0);
        if self.wide.is_empty() {
            return Vector::integers(self.narrow, nulls);
        }
        self.wide.resize(group_count, i256::ZERO);
        let sums = self.wide.iter().zip(self.narrow).map(|(wide, narrow)| wide.wrapping_add(narrow.into()));
        let sums: Vec<i256> = sums.collect();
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
        self.narrow.capacity() * size_of::<i64>() + self.wide.capacity() * size_of::<i256>()
    }
}

#[cold]
#[inline(never)]
fn cold(work: impl FnOnce()) {
    work();
}

/// The least value of each group, or the greatest.
pub struct Extremes {
    slots: Vec<i64>,
    is_max: bool,
}

impl Extremes {
    pub fn new(is_max: bool) -> Self {
        Self { slots: Vec::new(), is_max }
    }

    fn neutral(&self) -> i64 {
        if self.is_max { i64::MIN } else { i64::MAX }
    }

    pub fn add(
        &mut self,
        vector: &Vector,
        nulls: Option<&NullBuffer>,
        groups: &[u32],
        group_count: usize,
    ) -> Result<()> {
        self.slots.resize(group_count, self.neutral());
        let Some(values) = with_neutral(vector, nulls, self.neutral()) else {
            return exec_err!("a decimal value has more digits than its type allows");
        };
        if let ([only], Some((low, high))) =
            (&mut self.slots[..], (group_count == 1).then(|| bounds(&values)).flatten())
        {
            *only = if self.is_max { high.max(*only) } else { low.min(*only) };
        } else if self.is_max {
            for_each_slot(&mut self.slots, groups, &values, |slot, value, _| *slot = value.max(*slot));
        } else {
            for_each_slot(&mut self.slots, groups, &values, |slot, value, _| *slot = value.min(*slot));
        }
        Ok(())
    }

    pub fn finish(mut self, nulls: Option<NullBuffer>, group_count: usize) -> Vector {
        self.slots.resize(group_count, self.neutral());
        Vector::integers(self.slots, nulls)
    }

    pub fn memory(&self) -> usize {
        self.slots.capacity() * size_of::<i64>()
    }
}
