//! Builds an Arrow array from text values of a known type and spelling.

use std::sync::Arc;

use arrow::array::timezone::Tz;
use arrow::array::{
    ArrayRef, BooleanBuilder, Date32Builder, Decimal128Builder, Float64Builder, Int64Builder, StringViewBuilder,
    TimestampMicrosecondBuilder,
};
use arrow::compute::kernels::cast_utils::parse_decimal;
use arrow::datatypes::{DataType, Date32Type, Decimal128Type};
use datafusion::error::Result;

use super::dates::{self, Order};
use super::guess::{Spelling, is_missing, parse_boolean};
use super::numbers::{Mark, canonical};

/// The survey saw every value, so one that does not fit now was not there then.
pub(super) const CHANGED: &str = "the file changed while it was being read";

pub(super) enum ColumnBuilder {
    Text(StringViewBuilder),
    Boolean(BooleanBuilder),
    Integer(Int64Builder, Mark),
    Double(Float64Builder, Mark),
    Decimal(Decimal128Builder, Mark, u8, i8),
    Date(Date32Builder, Order),
    Timestamp(TimestampMicrosecondBuilder, Order, Tz),
}

impl ColumnBuilder {
    pub fn new(data_type: &DataType, spelling: &Spelling, zone: &Arc<str>) -> Result<Self> {
        let mark = if matches!(spelling, Spelling::DecimalComma) { Mark::Comma } else { Mark::Point };
        let order = if matches!(spelling, Spelling::MonthFirst) { Order::MonthFirst } else { Order::DayFirst };
        Ok(match *data_type {
            DataType::Boolean => Self::Boolean(BooleanBuilder::new()),
            DataType::Int64 => Self::Integer(Int64Builder::new(), mark),
            DataType::Float64 => Self::Double(Float64Builder::new(), mark),
            DataType::Decimal128(precision, scale) => {
                Self::Decimal(Decimal128Builder::new().with_data_type(data_type.clone()), mark, precision, scale)
            }
            DataType::Date32 => Self::Date(Date32Builder::new(), order),
            DataType::Timestamp(..) => Self::Timestamp(
                TimestampMicrosecondBuilder::new().with_timezone(Arc::clone(zone)),
                order,
                zone.parse()?,
            ),
            _ => Self::Text(StringViewBuilder::new()),
        })
    }

    /// Returns `None` if the text is not of the column's type.
    #[inline]
    pub fn push(&mut self, text: Option<&str>) -> Option<()> {
        match self {
            Self::Text(values) => values.append_option(text),
            Self::Boolean(values) => values.append_option(parsed(text, parse_boolean)?),
            Self::Integer(values, mark) => {
                values.append_option(parsed(text, |text| canonical(text, *mark).parse().ok())?)
            }
            Self::Double(values, mark) => {
                values.append_option(parsed(text, |text| canonical(text, *mark).parse().ok())?)
            }
            Self::Decimal(values, mark, precision, scale) => values.append_option(parsed(text, |text| {
                parse_decimal::<Decimal128Type>(&canonical(text, *mark), *precision, *scale).ok()
            })?),
            Self::Date(values, order) => {
                values.append_option(parsed(text, |text| {
                    dates::scan(text)?.date(*order).map(Date32Type::from_naive_date)
                })?);
            }
            Self::Timestamp(values, order, zone) => {
                values.append_option(parsed(text, |text| dates::scan(text)?.instant(*order, zone))?);
            }
        }
        Some(())
    }

    pub fn finish(self) -> ArrayRef {
        match self {
            Self::Text(mut values) => Arc::new(values.finish()),
            Self::Boolean(mut values) => Arc::new(values.finish()),
            Self::Integer(mut values, _) => Arc::new(values.finish()),
            Self::Double(mut values, _) => Arc::new(values.finish()),
            Self::Decimal(mut values, ..) => Arc::new(values.finish()),
            Self::Date(mut values, _) => Arc::new(values.finish()),
            Self::Timestamp(mut values, ..) => Arc::new(values.finish()),
        }
    }
}

/// The outer `None` is a failure, and the inner one NULL.
fn parsed<T>(text: Option<&str>, parse: impl FnOnce(&str) -> Option<T>) -> Option<Option<T>> {
    match text.map(str::trim).filter(|text| !is_missing(text)) {
        Some(text) => parse(text).map(Some),
        None => Some(None),
    }
}
