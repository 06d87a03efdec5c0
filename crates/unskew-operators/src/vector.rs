//! Columns as a pipeline holds them.
//!
//! A [`Vector`] does not know its SQL type; the plan's schema does. Integers, dates, timestamps and decimals that
//! fit 64 bits are all `Int64`, and so are the bits of doubles. Strings are all `Utf8View`. Any column may be codes
//! into a dictionary.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, NullBufferBuilder, PrimitiveArray, RecordBatch,
    RecordBatchOptions, StringViewArray, UInt32Array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Float64Type, Int32Type, Int64Type, SchemaRef, i256};
use datafusion::error::Result;

use crate::kernels::{gather, gather_bits, gather_nulls, map, pack_bits};

/// The most rows that a chunk gets from a scan or a join: a few columns of them stay in the L2 cache.
pub const CHUNK_ROWS: usize = 8192;

/// Whether values of this type are held as `Int64`. A decimal is only while all of a vector's values fit.
pub fn is_integer_like(data_type: &DataType) -> bool {
    use DataType::*;
    matches!(
        data_type,
        Int8 | Int16 | Int32 | Int64 | UInt8 | UInt16 | UInt32 | Date32 | Timestamp(..) | Decimal128(..)
    )
}

/// Whether a vector of this type is `Int64`, as numbers or as bits.
pub fn is_word(data_type: &DataType) -> bool {
    is_integer_like(data_type) || data_type == &DataType::Float64
}

pub fn is_string(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

#[derive(Clone, Debug)]
pub struct Vector {
    values: ArrayRef,
    /// Each row's place in `values`. A NULL is an entry like any other, usually the last.
    codes: Option<ScalarBuffer<u32>>,
}

impl Vector {
    /// Wraps values that are in the pipeline's form already.
    pub fn flat(values: ArrayRef) -> Self {
        Self { values, codes: None }
    }

    pub fn integers(values: Vec<i64>, nulls: Option<NullBuffer>) -> Self {
        Self::flat(Arc::new(Int64Array::new(values.into(), nulls)))
    }

    pub fn coded(dictionary: ArrayRef, codes: impl Into<ScalarBuffer<u32>>) -> Self {
        Self { values: dictionary, codes: Some(codes.into()) }
    }

    pub fn from_arrow(array: ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Int64 | DataType::Utf8View => Self::flat(array),
            DataType::Decimal128(..) => {
                let wide = array.as_primitive::<Decimal128Type>().values();
                let fits = pack_bits(wide, wide, |value, _| i128::from(value as i64) == value);
                // Anything may lie under a NULL.
                if array.nulls().map_or(fits.clone(), |nulls| &fits | &!nulls.inner()).count_set_bits() == wide.len() {
                    Self::integers(map(wide, |value| value as i64), array.nulls().cloned())
                } else {
                    Self::flat(array)
                }
            }
            DataType::Float64 => {
                let bits = array.as_primitive::<Float64Type>().values().inner().clone();
                Self::flat(Arc::new(Int64Array::new(bits.into(), array.nulls().cloned())))
            }
            DataType::Int32 | DataType::Date32 => {
                let values = cast(&array, &DataType::Int32)?;
                Self::integers(map(values.as_primitive::<Int32Type>().values(), i64::from), array.nulls().cloned())
            }
            other if is_integer_like(other) => Self::flat(cast(&array, &DataType::Int64)?),
            other if is_string(other) => Self::flat(cast(&array, &DataType::Utf8View)?),
            _ => Self::flat(array),
        })
    }

    pub fn to_arrow(&self, data_type: &DataType) -> Result<ArrayRef> {
        let array = self.decode()?;
        if array.data_type() == data_type {
            return Ok(array);
        }
        let Some(narrow) = array.as_primitive_opt::<Int64Type>() else {
            // A cast that only widens a decimal leaves its vector as it was.
            return Ok(cast(&array, data_type)?);
        };
        let (values, nulls) = (narrow.values(), narrow.nulls().cloned());
        Ok(match data_type {
            DataType::Float64 => Arc::new(PrimitiveArray::<Float64Type>::new(values.inner().clone().into(), nulls)),
            DataType::Decimal128(..) => Arc::new(
                PrimitiveArray::<Decimal128Type>::new(map(values, i128::from).into(), nulls)
                    .with_data_type(data_type.clone()),
            ),
            DataType::Decimal256(..) => Arc::new(
                PrimitiveArray::<Decimal256Type>::new(map(values, |v| i256::from_i128(v.into())).into(), nulls)
                    .with_data_type(data_type.clone()),
            ),
            DataType::Int32 | DataType::Date32 => {
                cast(&PrimitiveArray::<Int32Type>::new(map(values, |value| value as i32).into(), nulls), data_type)?
            }
            _ => cast(&array, data_type)?,
        })
    }

    pub fn len(&self) -> usize {
        self.codes.as_ref().map_or(self.values.len(), |codes| codes.len())
    }

    /// The dictionary of a coded vector, or the rows of a flat one.
    pub fn values(&self) -> &ArrayRef {
        &self.values
    }

    pub fn codes(&self) -> Option<&ScalarBuffer<u32>> {
        self.codes.as_ref()
    }

    /// `None` when no row is NULL.
    pub fn nulls(&self) -> Option<NullBuffer> {
        let nulls = self.values.logical_nulls();
        match (&self.codes, nulls) {
            (Some(codes), Some(nulls)) if nulls.null_count() == 1 && nulls.is_null(nulls.len() - 1) => {
                let null_code = nulls.len() as u32 - 1;
                Some(NullBuffer::new(pack_bits(codes, codes, |code, _| code != null_code)))
            }
            (Some(codes), nulls) => gather_nulls(nulls.as_ref(), codes),
            (None, nulls) => nulls,
        }
        .filter(|nulls| nulls.null_count() > 0)
    }

    /// One value a row, still in the pipeline's form.
    pub fn decode(&self) -> Result<ArrayRef> {
        let Some(codes) = &self.codes else { return Ok(Arc::clone(&self.values)) };
        Ok(if let Some(integers) = self.as_integers() {
            Arc::new(integers)
        } else if let Some(strings) = self.values.as_string_view_opt() {
            let (views, buffers) = (gather(strings.views(), codes).into(), strings.data_buffers().to_vec());
            // SAFETY: the views are those of a valid array, and so are the buffers that they point into.
            Arc::new(unsafe { StringViewArray::new_unchecked(views, buffers, self.nulls()) })
        } else if let Some(booleans) = self.values.as_boolean_opt() {
            Arc::new(BooleanArray::new(gather_bits(booleans.values(), codes), self.nulls()))
        } else {
            take(&self.values, &UInt32Array::new(codes.clone(), None), None)?
        })
    }

    /// `None` for other types, and for decimals beyond 64 bits.
    pub fn as_integers(&self) -> Option<Int64Array> {
        let values = self.values.as_primitive_opt::<Int64Type>()?;
        Some(match &self.codes {
            Some(codes) => Int64Array::new(gather(values.values(), codes).into(), self.nulls()),
            None => values.clone(),
        })
    }

    /// The rows in which a condition is true, and neither false nor NULL.
    pub fn is_true(&self) -> Result<BooleanBuffer> {
        if let Some(codes) = self.codes.as_ref().filter(|codes| self.values.len() <= 64 * codes.len()) {
            return Ok(gather_bits(&Self::flat(Arc::clone(&self.values)).is_true()?, codes));
        }
        let array = self.to_arrow(&DataType::Boolean)?;
        let values = array.as_boolean().values();
        Ok(array.nulls().map_or_else(|| values.clone(), |nulls| values & nulls.inner()))
    }

    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        Ok(if let Some(codes) = &self.codes {
            Self::coded(Arc::clone(&self.values), gather(codes, rows))
        } else if let Some(values) = self.values.as_primitive_opt::<Int64Type>() {
            Self::integers(gather(values.values(), rows), gather_nulls(values.nulls(), rows))
        } else {
            Self::flat(Self::coded(Arc::clone(&self.values), rows.to_vec()).decode()?)
        })
    }

    pub fn slice(&self, offset: usize, rows: usize) -> Self {
        match &self.codes {
            Some(codes) => Self { values: Arc::clone(&self.values), codes: Some(codes.slice(offset, rows)) },
            None => Self::flat(self.values.slice(offset, rows)),
        }
    }

    /// Lets go of the string buffers of other rows, such as the rest of a Parquet page or of a join's table.
    pub fn detach(self) -> Self {
        match self.values.as_string_view_opt() {
            Some(strings) if self.codes.is_none() => {
                let held: usize = strings.data_buffers().iter().map(|buffer| buffer.capacity()).sum();
                if held > 2 * strings.total_buffer_bytes_used() { Self::flat(Arc::new(strings.gc())) } else { self }
            }
            _ => self,
        }
    }

    /// The memory of this vector's own rows. A dictionary is shared, and not counted.
    pub fn memory(&self) -> usize {
        if let Some(codes) = &self.codes {
            return size_of_val(&codes[..]);
        }
        let outside_views = self.values.as_string_view_opt().map_or(0, StringViewArray::total_buffer_bytes_used);
        outside_views
            + self.values.to_data().get_slice_memory_size().unwrap_or_else(|_| self.values.get_array_memory_size())
    }
}

/// Appends the entry for NULL to a dictionary.
pub fn with_null_entry(entries: &ArrayRef) -> Result<ArrayRef> {
    let Some(integers) = entries.as_primitive_opt::<Int64Type>().filter(|_| entries.null_count() == 0) else {
        return Ok(concat(&[entries, &new_null_array(entries.data_type(), 1)])?);
    };
    // A real value lies under the NULL, so that the entries' bounds stay as tight as they were.
    let under = integers.values().first().copied().unwrap_or(0);
    let mut nulls = NullBufferBuilder::new(entries.len() + 1);
    nulls.append_n_non_nulls(entries.len());
    nulls.append_null();
    Ok(Arc::new(Int64Array::new([integers.values(), &[under][..]].concat().into(), nulls.finish())))
}

/// Takes the same rows of each vector.
pub fn take_all(vectors: &[Vector], rows: &[u32]) -> Result<Vec<Vector>> {
    vectors.iter().map(|vector| vector.take(rows)).collect()
}

/// The rows in which no vector is NULL, or `None` if those are all of them.
pub fn all_valid(vectors: &[Vector]) -> Option<NullBuffer> {
    vectors.iter().fold(None, |valid, vector| NullBuffer::union(valid.as_ref(), vector.nulls().as_ref()))
}

#[derive(Clone, Debug, Default)]
pub struct Chunk {
    pub columns: Vec<Vector>,
    pub rows: usize,
}

impl Chunk {
    pub fn from_batch(batch: &RecordBatch) -> Result<Self> {
        let columns = batch.columns().iter().cloned().map(Vector::from_arrow).collect::<Result<_>>()?;
        Ok(Self { columns, rows: batch.num_rows() })
    }

    pub fn to_batch(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let columns = self.columns.iter().zip(schema.fields());
        let columns =
            columns.map(|(column, field)| Vector::flat(column.decode()?).detach().to_arrow(field.data_type()));
        record_batch(schema, columns.collect::<Result<_>>()?, self.rows)
    }

    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        Ok(Self { columns: take_all(&self.columns, rows)?, rows: rows.len() })
    }

    pub fn project(&self, columns: &[usize]) -> Self {
        Self { columns: columns.iter().map(|&column| self.columns[column].clone()).collect(), rows: self.rows }
    }
}

/// A batch that keeps its row count even when it has no columns.
pub fn record_batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}
