//! A kernel's arguments, and typed loops over their rows.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayData, ArrayRef, AsArray, BinaryViewBuilder, BooleanBuilder, Datum, NullBufferBuilder, Scalar,
    StringViewBuilder, make_array,
};
use datafusion::arrow::buffer::{Buffer, NullBuffer, ScalarBuffer};
use datafusion::arrow::datatypes::{ArrowNativeType, DataType, i256};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::ColumnarValue;

use super::{KernelCall, OnError};
use crate::time::Zone;
use crate::types::Type;

pub struct Args<'a> {
    pub(super) call: &'a KernelCall,
    /// A constant is an array of one row.
    pub arrays: Vec<ArrayRef>,
    pub rows: usize,
}

impl<'a> Args<'a> {
    pub(super) fn new(call: &'a KernelCall, values: &[ColumnarValue], rows: usize) -> Result<Self> {
        let arrays = values.iter().map(|value| value.to_array(1)).collect::<Result<_>>()?;
        Ok(Self { call, arrays, rows })
    }

    /// The same call with another first argument.
    pub fn with_first(&self, first: ArrayRef) -> Self {
        Self { arrays: [first].into_iter().chain(self.arrays[1..].iter().cloned()).collect(), ..*self }
    }

    pub fn returns(&self) -> &DataType {
        &self.call.returns
    }

    pub fn result_type(&self) -> Type {
        Type::of(self.returns())
    }

    pub fn type_of(&self, index: usize) -> Type {
        Type::of(self.arrays[index].data_type())
    }

    /// Turns a row number into an index of an argument without a branch.
    pub fn mask(&self, index: usize) -> usize {
        if self.arrays[index].len() == self.rows { usize::MAX } else { 0 }
    }

    pub fn datum(&self, index: usize) -> Box<dyn Datum> {
        let array = self.arrays[index].clone();
        if self.mask(index) == 0 { Box::new(Scalar::new(array)) } else { Box::new(array) }
    }

    pub fn reader<'s, T: Input<'s>>(&'s self, index: usize) -> impl Fn(usize) -> T {
        let (read, mask) = (T::reader(&self.arrays[index]), self.mask(index));
        move |row| read(row & mask)
    }

    /// An argument that the binder passes as a literal.
    pub fn setting(&self, index: usize) -> &str {
        match self.arrays[index].as_string_opt::<i32>() {
            Some(texts) => texts.value(0),
            None => self.arrays[index].as_string_view().value(0),
        }
    }

    /// The zone that an argument names, or UTC if the call ends before it.
    pub fn zone(&self, index: usize) -> Result<Zone> {
        if index < self.arrays.len() { Zone::parse(self.setting(index)) } else { Ok(Zone::UTC) }
    }

    fn nulls(&self) -> Option<NullBuffer> {
        let mut nulls = None;
        for array in self.arrays.iter().filter(|_| self.call.kernel.is_strict) {
            match array.logical_nulls().filter(|own| own.null_count() > 0) {
                Some(own) if own.len() == self.rows => nulls = NullBuffer::union(nulls.as_ref(), Some(&own)),
                Some(_) => return Some(NullBuffer::new_null(self.rows)),
                None => {}
            }
        }
        nulls
    }

    /// Computes each row. A strict kernel never sees a row with a NULL argument.
    pub fn each_row<R: Output>(&self, mut compute: impl FnMut(usize) -> Result<Option<R>>) -> Result<ArrayRef> {
        let nulls = self.nulls();
        R::collect(self.rows, self.returns(), |row| {
            if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                return Ok(None);
            }
            match compute(row) {
                Err(DataFusionError::Execution(_)) if self.call.on_error == OnError::Null => Ok(None),
                outcome => outcome,
            }
        })
    }

    /// The tightest loop. It also runs on the arbitrary values under NULLs, so `compute` must never panic.
    pub fn unary<A: ArrowNativeType, R: ArrowNativeType>(&self, compute: impl Fn(A) -> R) -> Result<ArrayRef> {
        let values: Vec<R> = native::<A>(&self.arrays[0]).iter().map(|&value| compute(value)).collect();
        primitive(self.returns(), self.rows, Buffer::from_vec(values), self.nulls())
    }

    /// The first argument's own buffers under the result type.
    pub fn retype(&self) -> Result<ArrayRef> {
        Ok(make_array(self.arrays[0].to_data().into_builder().data_type(self.returns().clone()).build()?))
    }

    pub fn try1<'s, A: Input<'s>, R: Output>(&'s self, mut f: impl FnMut(A) -> Result<Option<R>>) -> Result<ArrayRef> {
        let a = self.reader(0);
        self.each_row(|row| f(a(row)))
    }

    pub fn try2<'s, A: Input<'s>, B: Input<'s>, R: Output>(
        &'s self,
        mut f: impl FnMut(A, B) -> Result<Option<R>>,
    ) -> Result<ArrayRef> {
        let (a, b) = (self.reader(0), self.reader(1));
        self.each_row(|row| f(a(row), b(row)))
    }

    pub fn try3<'s, A: Input<'s>, B: Input<'s>, C: Input<'s>, R: Output>(
        &'s self,
        mut f: impl FnMut(A, B, C) -> Result<Option<R>>,
    ) -> Result<ArrayRef> {
        let (a, b, c) = (self.reader(0), self.reader(1), self.reader(2));
        self.each_row(|row| f(a(row), b(row), c(row)))
    }

    pub fn map1<'s, A: Input<'s>, R: Output>(&'s self, f: impl Fn(A) -> R) -> Result<ArrayRef> {
        self.try1(|a| Ok(Some(f(a))))
    }

    pub fn map2<'s, A: Input<'s>, B: Input<'s>, R: Output>(&'s self, f: impl Fn(A, B) -> R) -> Result<ArrayRef> {
        self.try2(|a, b| Ok(Some(f(a, b))))
    }

    pub fn map3<'s, A: Input<'s>, B: Input<'s>, C: Input<'s>, R: Output>(
        &'s self,
        f: impl Fn(A, B, C) -> R,
    ) -> Result<ArrayRef> {
        self.try3(|a, b, c| Ok(Some(f(a, b, c))))
    }
}

/// The values of any primitive array that is stored as `T`: dates as `i32`, timestamps as `i64`.
fn native<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

fn primitive(data_type: &DataType, rows: usize, values: Buffer, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
    Ok(make_array(ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls).build()?))
}

pub trait Input<'a>: Sized {
    fn reader(array: &'a ArrayRef) -> impl Fn(usize) -> Self;
}

pub trait Output: Sized {
    fn collect(rows: usize, data_type: &DataType, row: impl FnMut(usize) -> Result<Option<Self>>) -> Result<ArrayRef>;
}

macro_rules! native_types {
    ($($native:ty),*) => {$(
        impl Input<'_> for $native {
            fn reader(array: &ArrayRef) -> impl Fn(usize) -> Self {
                let values = native::<Self>(array);
                move |row| values[row]
            }
        }

        impl Output for $native {
            fn collect(
                rows: usize,
                data_type: &DataType,
                mut row: impl FnMut(usize) -> Result<Option<Self>>,
            ) -> Result<ArrayRef> {
                let mut values = vec![Self::default(); rows];
                let mut nulls = NullBufferBuilder::new(rows);
                for (index, slot) in values.iter_mut().enumerate() {
                    let value = row(index)?;
                    nulls.append(value.is_some());
                    *slot = value.unwrap_or_default();
                }
                primitive(data_type, rows, Buffer::from_vec(values), nulls.finish())
            }
        }
    )*};
}

native_types!(i8, i16, i32, i64, i128, i256, f32, f64);

macro_rules! built_types {
    ($($value:ty => $builder:ty),*) => {$(
        impl Output for $value {
            fn collect(
                rows: usize,
                _: &DataType,
                mut row: impl FnMut(usize) -> Result<Option<Self>>,
            ) -> Result<ArrayRef> {
                let mut builder = <$builder>::with_capacity(rows);
                for index in 0..rows {
                    builder.append_option(row(index)?);
                }
                Ok(Arc::new(builder.finish()))
            }
        }
    )*};
}

built_types!(bool => BooleanBuilder, &[u8] => BinaryViewBuilder);
built_types!(&str => StringViewBuilder, String => StringViewBuilder);

impl Input<'_> for bool {
    fn reader(array: &ArrayRef) -> impl Fn(usize) -> Self {
        let values = array.as_boolean();
        move |row| values.value(row)
    }
}

impl<'a> Input<'a> for &'a str {
    fn reader(array: &'a ArrayRef) -> impl Fn(usize) -> Self {
        let values = array.as_string_view();
        move |row| values.value(row)
    }
}

impl<'a> Input<'a> for &'a [u8] {
    fn reader(array: &'a ArrayRef) -> impl Fn(usize) -> Self {
        let values = array.as_binary_view();
        move |row| values.value(row)
    }
}
