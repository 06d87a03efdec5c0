//! Columns as a pipeline holds them.
//!
//! A [`Vector`] does not know its SQL type; the plan's schema does. Integers, dates, timestamps and decimals that
//! fit 64 bits are all `Int64`, strings are all `Utf8View`, and any column may be codes into a dictionary.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Int64Array, PrimitiveArray, RecordBatch, RecordBatchOptions, UInt32Array,
    new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::{cast, take};
use arrow::datatypes::{DataType, Decimal128Type, Decimal256Type, Int32Type, Int64Type, SchemaRef, i256};
use datafusion::error::Result;

use crate::kernels::{gather, gather_bits, gather_nulls, map};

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

pub fn is_string(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View)
}

#[derive(Clone, Debug)]
pub struct Vector {
    values: ArrayRef,
    /// Each row's place in `values`. Codes under a NULL are in range too, so that loops need not skip them.
    codes: Option<UInt32Array>,
}

impl Vector {
    /// Wraps values that are in the pipeline's form already.
    pub fn flat(values: ArrayRef) -> Self {
        Self { values, codes: None }
    }

    pub fn integers(values: Vec<i64>, nulls: Option<NullBuffer>) -> Self {
        Self::flat(Arc::new(Int64Array::new(values.into(), nulls)))
    }

    pub fn coded(dictionary: ArrayRef, codes: UInt32Array) -> Self {
        if dictionary.is_empty() {
            return Self::flat(new_null_array(dictionary.data_type(), codes.len()));
        }
        Self { values: dictionary, codes: Some(codes) }
    }

    pub fn from_arrow(array: ArrayRef) -> Result<Self> {
        Ok(match array.data_type() {
            DataType::Int64 | DataType::Utf8View => Self::flat(array),
            DataType::Decimal128(..) => {
                let wide = array.as_primitive::<Decimal128Type>().values();
                if wide.iter().fold(true, |fits, &value| fits & (i128::from(value as i64) == value)) {
                    Self::integers(map(wide, |value| value as i64), array.nulls().cloned())
                } else {
                    Self::flat(array)
                }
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
        self.codes.as_ref().map_or(self.values.len(), Array::len)
    }

    /// The dictionary of a coded vector, or the rows of a flat one.
    pub fn values(&self) -> &ArrayRef {
        &self.values
    }

    pub fn codes(&self) -> Option<&UInt32Array> {
        self.codes.as_ref()
    }

    /// `None` when no row is NULL.
    pub fn nulls(&self) -> Option<NullBuffer> {
        let nulls = self.values.logical_nulls();
        match &self.codes {
            Some(codes) => NullBuffer::union(codes.nulls(), gather_nulls(nulls.as_ref(), codes.values()).as_ref()),
            None => nulls,
        }
        .filter(|nulls| nulls.null_count() > 0)
    }

    /// One value a row, still in the pipeline's form.
    pub fn decode(&self) -> Result<ArrayRef> {
        let Some(codes) = &self.codes else { return Ok(Arc::clone(&self.values)) };
        Ok(if let Some(integers) = self.as_integers() {
            Arc::new(integers)
        } else if let Some(booleans) = self.values.as_boolean_opt() {
            Arc::new(BooleanArray::new(gather_bits(booleans.values(), codes.values()), self.nulls()))
        } else {
            take(&self.values, codes, None)?
        })
    }

    /// `None` for other types, and for decimals beyond 64 bits.
    pub fn as_integers(&self) -> Option<Int64Array> {
        let values = self.values.as_primitive_opt::<Int64Type>()?;
        Some(match &self.codes {
            Some(codes) => Int64Array::new(gather(values.values(), codes.values()).into(), self.nulls()),
            None => values.clone(),
        })
    }

    /// The rows in which a condition is true, and neither false nor NULL.
    pub fn is_true(&self) -> Result<BooleanBuffer> {
        let array = self.to_arrow(&DataType::Boolean)?;
        let values = array.as_boolean().values();
        Ok(array.nulls().map_or_else(|| values.clone(), |nulls| values & nulls.inner()))
    }

    pub fn take(&self, rows: &[u32]) -> Result<Self> {
        Ok(if let Some(codes) = &self.codes {
            let codes = UInt32Array::new(gather(codes.values(), rows).into(), gather_nulls(codes.nulls(), rows));
            Self { values: Arc::clone(&self.values), codes: Some(codes) }
        } else if let Some(values) = self.values.as_primitive_opt::<Int64Type>() {
            Self::integers(gather(values.values(), rows), gather_nulls(values.nulls(), rows))
        } else {
            Self::flat(take(&self.values, &UInt32Array::from(rows.to_vec()), None)?)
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
        self.codes.as_ref().map_or_else(
            || self.values.to_data().get_slice_memory_size().unwrap_or_else(|_| self.values.get_array_memory_size()),
            |codes| codes.len() * size_of::<u32>(),
        )
    }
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
