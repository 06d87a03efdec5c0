//! Hashes Arrow columns as keys. One walk over the types serves both Spark's hash and the fingerprint.

use std::ops::Range;

use datafusion::arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int32Type, Int64Type};
use datafusion::common::ScalarValue;
use datafusion::error::{DataFusionError, Result};
use unskew_core::{Fingerprint, KeyHash, KeyRows, SparkHash};

/// The key columns of one batch, ready for a sketch.
pub(super) struct KeyBatch<'a> {
    columns: &'a [ArrayRef],
    fingerprints: Vec<Fingerprint>,
    spark_hashers: Vec<Box<dyn ColumnHasher<SparkHash>>>,
}

impl<'a> KeyBatch<'a> {
    pub(super) fn new(columns: &'a [ArrayRef]) -> Result<Self> {
        let spark_hashers = columns.iter().map(hasher).collect::<Result<_>>()?;
        Ok(Self { columns, fingerprints: hash_keys(columns)?, spark_hashers })
    }
}

impl KeyRows for KeyBatch<'_> {
    type Value = ScalarValue;
    type Error = DataFusionError;

    fn fingerprints(&self) -> &[Fingerprint] {
        &self.fingerprints
    }

    fn null_rows(&self) -> u64 {
        let nulls = self.columns.iter().map(|column| column.logical_nulls());
        let any_null = nulls.fold(None, |so_far, next| NullBuffer::union(so_far.as_ref(), next.as_ref()));
        any_null.map_or(0, |nulls| nulls.null_count() as u64)
    }

    #[inline]
    fn spark_hash(&self, row: usize) -> SparkHash {
        self.spark_hashers.iter().fold(SparkHash::default(), |hash, column| column.hash_row(row, hash))
    }

    fn values(&self, row: usize) -> Result<Vec<ScalarValue>> {
        // Compacted, or a nested value would keep its whole batch alive.
        self.columns.iter().map(|column| Ok(ScalarValue::try_from_array(column, row)?.compacted())).collect()
    }
}

/// Each row's hash over all of `columns`. With [`SparkHash`] this is Spark's `hash(columns...)`.
pub fn hash_keys<H: KeyHash>(columns: &[ArrayRef]) -> Result<Vec<H>> {
    let mut hashes = vec![H::default(); columns.first().map_or(0, |column| column.len())];
    for column in columns {
        hasher(column)?.hash_all(&mut hashes);
    }
    Ok(hashes)
}

trait ColumnHasher<H> {
    fn hash_row(&self, row: usize, seed: H) -> H;
    /// One dynamic call for the whole column.
    fn hash_all(&self, hashes: &mut [H]);
}

impl<H: KeyHash, F: Fn(usize, H) -> H> ColumnHasher<H> for F {
    fn hash_row(&self, row: usize, seed: H) -> H {
        self(row, seed)
    }

    fn hash_all(&self, hashes: &mut [H]) {
        hashes.iter_mut().enumerate().for_each(|(row, hash)| *hash = self(row, *hash));
    }
}

fn hasher<H: KeyHash>(column: &ArrayRef) -> Result<Box<dyn ColumnHasher<H>>> {
    use DataType::*;
    let hasher_as = |data_type| hasher(&cast(column, &data_type)?);
    Ok(match column.data_type() {
        Int32 => primitive::<Int32Type, H>(column, H::int),
        Int64 => primitive::<Int64Type, H>(column, H::long),
        Float32 => primitive::<Float32Type, H>(column, H::float),
        Float64 => primitive::<Float64Type, H>(column, H::double),
        &Decimal128(precision, _) => {
            primitive::<Decimal128Type, H>(column, move |hash, value| hash.decimal(value, precision))
        }
        BinaryView => {
            let values = column.as_binary_view().clone();
            with_nulls(column, move |row, hash: H| hash.bytes(values.value(row)))
        }
        Utf8View => {
            let values = column.as_string_view().clone();
            with_nulls(column, move |row, hash: H| hash.bytes(values.value(row).as_bytes()))
        }
        Struct(_) => {
            let fields = column.as_struct().columns().iter().map(hasher).collect::<Result<Vec<_>>>()?;
            with_nulls(column, move |row, hash: H| {
                fields.iter().fold(hash.nested(fields.len()), |hash, field| field.hash_row(row, hash))
            })
        }
        List(_) => {
            let offsets = column.as_list::<i32>().offsets().clone();
            let items = hasher(column.as_list::<i32>().values())?;
            sequence(column, items, move |row| offsets[row] as usize..offsets[row + 1] as usize)
        }
        Map(..) => {
            let offsets = column.as_map().offsets().clone();
            let entries = hasher(&(std::sync::Arc::new(column.as_map().entries().clone()) as ArrayRef))?;
            sequence(column, entries, move |row| offsets[row] as usize..offsets[row + 1] as usize)
        }
        Null | Boolean | Int8 | Int16 | UInt8 | UInt16 | Date32 | Time32(_) => hasher_as(Int32)?,
        UInt32 | Date64 | Time64(_) | Timestamp(..) | Duration(_) => hasher_as(Int64)?,
        UInt64 => hasher_as(Decimal128(20, 0))?,
        Float16 => hasher_as(Float32)?,
        &Decimal32(precision, scale) | &Decimal64(precision, scale) => hasher_as(Decimal128(precision, scale))?,
        FixedSizeBinary(_) => hasher_as(Binary)?,
        Binary | LargeBinary => hasher_as(BinaryView)?,
        LargeList(item) | FixedSizeList(item, _) | ListView(item) | LargeListView(item) => {
            hasher_as(List(item.clone()))?
        }
        Dictionary(_, values) => hasher_as(values.as_ref().clone())?,
        Utf8 | LargeUtf8 => hasher_as(Utf8View)?,
        // Spark has no such type to agree with, and its text identifies a value.
        _ => hasher_as(Utf8)?,
    })
}

fn primitive<T: ArrowPrimitiveType, H: KeyHash>(
    column: &ArrayRef,
    step: impl Fn(H, T::Native) -> H + 'static,
) -> Box<dyn ColumnHasher<H>> {
    let values = column.as_primitive::<T>().values().clone();
    with_nulls(column, move |row, hash| step(hash, values[row]))
}

fn sequence<H: KeyHash>(
    column: &ArrayRef,
    items: Box<dyn ColumnHasher<H>>,
    items_of: impl Fn(usize) -> Range<usize> + 'static,
) -> Box<dyn ColumnHasher<H>> {
    with_nulls(column, move |row, hash: H| {
        let range = items_of(row);
        range.clone().fold(hash.nested(range.len()), |hash, item| items.hash_row(item, hash))
    })
}

fn with_nulls<H: KeyHash>(column: &ArrayRef, step: impl Fn(usize, H) -> H + 'static) -> Box<dyn ColumnHasher<H>> {
    match column.nulls().filter(|nulls| nulls.null_count() > 0).cloned() {
        None => Box::new(step),
        // Hashing whatever lies under a NULL costs less than a mispredicted branch.
        Some(nulls) => Box::new(move |row, hash: H| {
            std::hint::select_unpredictable(nulls.is_valid(row), step(row, hash), hash.null())
        }),
    }
}
