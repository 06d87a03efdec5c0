//! Remembers the id of each combination of dictionary codes and small integers, so that a repeated key is hashed
//! once per dictionary and not once per row.
//!
//! Each key column is an axis of one flat array. The array is only a cache: it is emptied when a dictionary changes
//! or a value falls off its axis, and bypassed for keys that would make it too large.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use datafusion::error::Result;
use multiversion::multiversion;

use crate::kernels::{NONE, fill_unset, gather, highest, map, pack_bits, set_rows};
use crate::vector::{Vector, take_all};

const MOST_CELLS: usize = 1 << 22;
/// Emptying this many cells costs about what the memo saves on one row.
const CELLS_PER_ROW: usize = 32;
/// Chunks that bypass the memo after a failed attempt to fit it to them.
const CHUNKS_TO_WAIT: usize = 16;

/// A cell that was never filled. [`NONE`] is an answer like any other.
const UNKNOWN: u32 = NONE - 1;

#[derive(Default)]
pub struct Memo {
    axes: Vec<Axis>,
    ids: Vec<u32>,
    rows_seen: usize,
    cells_emptied: usize,
    chunks_to_wait: usize,
}

impl Memo {
    pub fn memory(&self) -> usize {
        self.ids.capacity() * size_of::<u32>()
    }

    /// Each row's id. `resolve` is asked for those of the keys that are not remembered.
    pub fn look_up(
        &mut self,
        columns: &[Vector],
        rows: usize,
        resolve: impl FnOnce(&[Vector], usize) -> Result<Vec<u32>>,
    ) -> Result<Vec<u32>> {
        self.rows_seen += rows;
        let Some(cells) = self.cells(columns).or_else(|| self.refit(columns).and_then(|()| self.cells(columns))) else {
            return resolve(columns, rows);
        };
        let mut ids = gather(&self.ids, &cells);
        if highest(&ids) < Some(UNKNOWN) {
            return Ok(ids);
        }
        let unknown = set_rows(&pack_bits(&ids, &ids, |id, _| id == UNKNOWN));
        if unknown.is_empty() {
            return Ok(ids);
        }
        let mut firsts = Vec::with_capacity(unknown.len());
        for &row in &unknown {
            if std::mem::replace(&mut self.ids[cells[row as usize] as usize], NONE) == UNKNOWN {
                firsts.push(row);
            }
        }
        for (&row, id) in firsts.iter().zip(resolve(&take_all(columns, &firsts)?, firsts.len())?) {
            self.ids[cells[row as usize] as usize] = id;
        }
        for row in unknown {
            ids[row as usize] = self.ids[cells[row as usize] as usize];
        }
        Ok(ids)
    }

    /// Each row's place in `ids`, if all rows have one.
    fn cells<'a>(&self, columns: &'a [Vector]) -> Option<Cow<'a, [u32]>> {
        let mut places = self.axes.iter().zip(columns).map(|(axis, column)| (axis.size(), axis.places(column)));
        let (mut stride, cells) = places.next()?;
        let mut cells = cells?;
        for (size, places) in places {
            add_scaled(cells.to_mut(), &places?, stride as u32);
            stride *= size;
        }
        Some(cells)
    }

    fn refit(&mut self, columns: &[Vector]) -> Option<()> {
        let old = std::mem::take(&mut self.axes);
        if self.chunks_to_wait > 0 {
            self.chunks_to_wait -= 1;
            return None;
        }
        self.chunks_to_wait = CHUNKS_TO_WAIT;
        // A new dictionary means a new row group, whose integers may lie in quite another range.
        let moved_on = old.iter().zip(columns).any(|(axis, column)| axis.has_other_dictionary(column));
        let (axes, cells) = fit(columns, if moved_on { &[] } else { &old }).or_else(|| fit(columns, &[]))?;
        if self.cells_emptied + cells > self.rows_seen * CELLS_PER_ROW {
            return None;
        }
        self.chunks_to_wait = 0;
        self.cells_emptied += cells;
        self.axes = axes;
        self.ids.clear();
        self.ids.resize(cells, UNKNOWN);
        Some(())
    }
}

/// Axes for these columns that also span the `old` ones, and their number of cells.
fn fit(columns: &[Vector], old: &[Axis]) -> Option<(Vec<Axis>, usize)> {
    let axes = columns.iter().enumerate().map(|(index, column)| Axis::fit(column, old.get(index)));
    let axes: Vec<Axis> = axes.collect::<Option<_>>()?;
    let cells = axes.iter().try_fold(1usize, |cells, axis| cells.checked_mul(axis.size()))?;
    (cells <= MOST_CELLS).then_some((axes, cells))
}

#[multiversion(targets("x86_64+avx512bw+avx512dq+avx512vl+bmi2+popcnt", "x86_64+avx2+bmi2+popcnt"))]
fn add_scaled(cells: &mut [u32], places: &[u32], stride: u32) {
    for (cell, place) in cells.iter_mut().zip(places) {
        *cell += place * stride;
    }
}

/// The last place of an axis that is no dictionary is NULL's.
enum Axis {
    Dictionary(ArrayRef),
    /// `first`, `first + step` and so on. The step lets whole hours or days of a timestamp lie side by side.
    Integers {
        first: i64,
        step: u64,
        count: usize,
        seen: Span,
    },
    Booleans,
}

impl Axis {
    fn fit(column: &Vector, old: Option<&Self>) -> Option<Self> {
        if column.codes().is_some() {
            return Some(Self::Dictionary(Arc::clone(column.values())));
        }
        if column.values().as_boolean_opt().is_some() {
            return Some(Self::Booleans);
        }
        let old = match old {
            Some(Self::Integers { seen, count, .. }) if *count > 0 => Some(*seen),
            _ => None,
        };
        let Some(seen) = Span::of(column.values().as_primitive_opt()?, old) else {
            return Some(Self::Integers { first: 0, step: 1, count: 0, seen: Span::default() });
        };
        let step = seen.step.max(1);
        let steps = usize::try_from(seen.high.abs_diff(seen.low) / step).ok().filter(|&steps| steps < MOST_CELLS)?;
        // Room on the side that grew keeps the refits of rising or falling keys few.
        let room = |grew: bool| if grew { steps } else { 0 };
        let below = room(old.is_some_and(|old| seen.low < old.low));
        let above = room(old.is_some_and(|old| seen.high > old.high));
        let first = seen.low.wrapping_sub_unsigned(step.wrapping_mul(below as u64));
        let count = below + steps + 1 + above;
        // Places are found modulo 2^64, so the axis must not wrap round onto itself.
        step.checked_mul(count as u64).map(|_| Self::Integers { first, step, count, seen })
    }

    fn size(&self) -> usize {
        match self {
            Self::Dictionary(dictionary) => dictionary.len(),
            Self::Integers { count, .. } => count + 1,
            Self::Booleans => 3,
        }
    }

    fn has_other_dictionary(&self, column: &Vector) -> bool {
        matches!(self, Self::Dictionary(dictionary) if !Arc::ptr_eq(dictionary, column.values()))
    }

    fn places<'a>(&self, column: &'a Vector) -> Option<Cow<'a, [u32]>> {
        let null_place = self.size() as u32 - 1;
        let (mut places, nulls) = match (self, column.codes()) {
            (Self::Dictionary(_), Some(codes)) if !self.has_other_dictionary(column) => {
                (Cow::Borrowed(&codes[..]), None)
            }
            (&Self::Integers { first, step, count, .. }, None) => {
                let values = column.values().as_primitive_opt::<Int64Type>()?;
                // Exact division as a multiplication: what is no multiple of the step comes out huge.
                let (shift, inverse) = (step.trailing_zeros(), inverse(step >> step.trailing_zeros()));
                let place = move |value: i64| {
                    let place = (value.wrapping_sub(first) as u64).wrapping_mul(inverse).rotate_right(shift);
                    if place < count as u64 { place as u32 } else { NONE }
                };
                (Cow::Owned(map(values.values(), place)), values.nulls())
            }
            (Self::Booleans, None) => {
                let values = column.values().as_boolean_opt()?;
                (values.values().iter().map(u32::from).collect(), values.nulls())
            }
            _ => return None,
        };
        if let Some(nulls) = nulls {
            fill_unset(places.to_mut(), nulls.inner(), null_place);
        }
        let fell_off = matches!(self, Self::Integers { .. }) && highest(&places) == Some(NONE);
        (!fell_off).then_some(places)
    }
}

/// The inverse of an odd number modulo 2^64, by Newton's method.
fn inverse(odd: u64) -> u64 {
    (0..5).fold(odd, |guess, _| guess.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(guess))))
}

/// The bounds of some integers, and the greatest common divisor of their differences.
#[derive(Clone, Copy, Default)]
struct Span {
    low: i64,
    high: i64,
    step: u64,
}

impl Span {
    fn of(values: &Int64Array, earlier: Option<Self>) -> Option<Self> {
        let mut values = values.iter().flatten();
        let mut span = earlier.or_else(|| values.next().map(|first| Self { low: first, high: first, step: 0 }))?;
        for value in values {
            let mut rest = if span.step == 1 { 0 } else { value.abs_diff(span.low) };
            while rest != 0 {
                (span.step, rest) = (rest, span.step % rest);
            }
            (span.low, span.high) = (span.low.min(value), span.high.max(value));
        }
        Some(span)
    }
}
