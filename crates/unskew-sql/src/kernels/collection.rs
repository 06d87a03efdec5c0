//! Arrays, structs and whole rows.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, UInt32Array, make_array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::{cast, concat, is_null, nullif, sort, take};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::arrow::row::{RowConverter, SortField};
use datafusion::error::Result;
use unskew_core::{KeyHash, SparkHash};

use super::args::Input;
use super::{Args, Kernel, OnError, fallible, reads_nulls, total};
use crate::error::bad_value;
use crate::types::Type;

pub(super) const KERNELS: &[Kernel] = &[
    total("size", |a| {
        let offsets = a.arrays[0].as_map_opt().map_or_else(|| lists(a).offsets(), |maps| maps.offsets());
        a.each_row(|row| Ok(Some(offsets[row + 1] - offsets[row])))
    }),
    fallible("subscript", |a| element(a, |index, _| Ok(index))),
    fallible("element_at", |a| {
        element(a, |index, length| match index {
            0 => Err(bad_value("element_at counts from 1, not from 0")),
            1.. => Ok(index - 1),
            _ => Ok(length + index),
        })
    }),
    total("field", |a| {
        let field = a.arrays[0].as_struct().column(a.reader::<i32>(1)(0) as usize);
        Ok(if field.data_type().is_null() { field.clone() } else { nullif(field, &is_null(&a.arrays[0])?)? })
    }),
    total("sort_array", sort_array),
    total("array_join", |a| {
        let items = cast(lists(a).values(), &DataType::Utf8View)?;
        let (items, separators) = (items.as_string_view(), a.reader::<&str>(1));
        a.each_row(|row| {
            let present = item_range(a, row).filter(|&index| items.is_valid(index));
            Ok(Some(present.map(|index| items.value(index)).collect::<Vec<_>>().join(separators(row))))
        })
    }),
    // Stock array_agg gives NULL for no rows, where Spark gives an empty array.
    reads_nulls(total("null_as_empty", |a| {
        let (field, offsets, values, _) = lists(a).clone().into_parts();
        Ok(Arc::new(ListArray::try_new(field, offsets, values, None)?))
    })),
    total("percentile", |a| {
        let (items, fractions) = (lists(a).values().as_primitive::<Float64Type>().values(), a.reader::<f64>(1));
        a.each_row(|row| Ok(percentile(&mut items[item_range(a, row)].to_vec(), fractions(row))))
    }),
    fallible("is_single_row", |a| {
        a.try1(
            |rows: i64| {
                if rows > 1 { Err(bad_value("a scalar subquery gave more than one row")) } else { Ok(Some(true)) }
            },
        )
    }),
    total("row_key", row_key),
    // Hides an expression from a rewrite of DataFusion's that would change its answer.
    total("opaque", |a| Ok(a.arrays[0].clone())),
    reads_nulls(total("hash", hash)),
    // Marks a call of rand() or uuid() with its place in the SQL, so that the binder can find copies of it.
    total("call_site", |a| Ok(a.arrays[0].clone())),
];

fn lists<'a>(a: &'a Args) -> &'a ListArray {
    a.arrays[0].as_list()
}

fn item_range(a: &Args, row: usize) -> std::ops::Range<usize> {
    let (offsets, row) = (lists(a).offsets(), row & a.mask(0));
    offsets[row] as usize..offsets[row + 1] as usize
}

fn element(a: &Args, position: fn(i64, i64) -> Result<i64>) -> Result<ArrayRef> {
    let indices = a.reader::<i32>(1);
    let source = |row: usize| {
        if a.arrays[0].is_null(row & a.mask(0)) || a.arrays[1].is_null(row & a.mask(1)) {
            return Ok(None);
        }
        let (items, index) = (item_range(a, row), indices(row));
        match usize::try_from(position(index.into(), items.len() as i64)?) {
            Ok(position) if position < items.len() => Ok(Some((items.start + position) as u32)),
            _ if a.call.on_error == OnError::Null => Ok(None),
            _ => Err(bad_value(format!("the index {index} is outside an array of {} elements", items.len()))),
        }
    };
    Ok(take(lists(a).values(), &(0..a.rows).map(source).collect::<Result<UInt32Array>>()?, None)?)
}

fn sort_array(a: &Args) -> Result<ArrayRef> {
    let lists = lists(a);
    let sorted = (0..lists.len()).map(|row| sort(&lists.value(row), None)).collect::<Result<Vec<_>, _>>()?;
    let empty = lists.values().slice(0, 0);
    let pieces: Vec<&dyn Array> = sorted.iter().chain([&empty]).map(AsRef::as_ref).collect();
    let (field, _, _, nulls) = lists.clone().into_parts();
    let offsets = OffsetBuffer::from_lengths(sorted.iter().map(|items| items.len()));
    Ok(Arc::new(ListArray::try_new(field, offsets, concat(&pieces)?, nulls)?))
}

fn percentile(values: &mut [f64], fraction: f64) -> Option<f64> {
    let position = values.len().checked_sub(1)? as f64 * fraction;
    let (_, &mut low, above) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
    match above.iter().copied().min_by(f64::total_cmp) {
        Some(high) if position.fract() > 0.0 && high != low => Some(low + position.fract() * (high - low)),
        _ => Some(low),
    }
}

/// One binary value for several columns, which is NULL if any of them is.
fn row_key(a: &Args) -> Result<ArrayRef> {
    let repeat = UInt32Array::from_value(0, a.rows);
    let full = |array: &ArrayRef| if array.len() == a.rows { Ok(array.clone()) } else { take(array, &repeat, None) };
    let columns = a.arrays.iter().map(full).collect::<Result<Vec<_>, _>>()?;
    let converter =
        RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
    let nulls =
        columns.iter().fold(None, |nulls, column| NullBuffer::union(nulls.as_ref(), column.logical_nulls().as_ref()));
    let keys = converter.convert_columns(&columns)?.try_into_binary()?;
    Ok(cast(&make_array(keys.into_data().into_builder().nulls(nulls).build()?), a.returns())?)
}

fn hash(a: &Args) -> Result<ArrayRef> {
    fn add<'a, T: Input<'a>>(
        a: &'a Args,
        index: usize,
        hashes: &mut [SparkHash],
        step: impl Fn(SparkHash, T) -> SparkHash,
    ) {
        let (values, mask) = (a.reader::<T>(index), a.mask(index));
        for (row, hash) in hashes.iter_mut().enumerate().filter(|(row, _)| a.arrays[index].is_valid(row & mask)) {
            *hash = step(*hash, values(row));
        }
    }
    let hashes = &mut vec![SparkHash::default(); a.rows];
    for index in 0..a.arrays.len() {
        match a.type_of(index) {
            Type::Null | Type::Nested | Type::Interval(_) => {}
            Type::Boolean => add(a, index, hashes, |hash, value: bool| hash.int(value.into())),
            Type::Byte => add(a, index, hashes, |hash, value: i8| hash.int(value.into())),
            Type::Short => add(a, index, hashes, |hash, value: i16| hash.int(value.into())),
            Type::Int | Type::Date => add(a, index, hashes, SparkHash::int),
            Type::Long | Type::Timestamp | Type::TimestampNtz => add(a, index, hashes, SparkHash::long),
            Type::Float => add(a, index, hashes, SparkHash::float),
            Type::Double => add(a, index, hashes, SparkHash::double),
            Type::Decimal(precision, _) => {
                add(a, index, hashes, |hash, value: i128| hash.decimal(value, precision as u8))
            }
            Type::Text => add(a, index, hashes, |hash, value: &str| hash.bytes(value.as_bytes())),
            Type::Binary => add(a, index, hashes, |hash, value: &[u8]| hash.bytes(value)),
        }
    }
    a.each_row(|row| Ok(Some(hashes[row].value())))
}
