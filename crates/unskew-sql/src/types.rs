//! Spark's types, their Arrow forms, and the ANSI rules for mixing them.

use std::fmt;

use datafusion::arrow::datatypes::{DataType, IntervalUnit, TimeUnit};
use datafusion::error::Result;

use crate::error::{mistake, refusal};
use crate::time::Zone;
use crate::time::interval::Units;

pub const MAX_PRECISION: i32 = 38;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    /// Precision and scale.
    Decimal(i32, i32),
    Text,
    Binary,
    Date,
    Timestamp,
    TimestampNtz,
    Interval(Units),
    /// An array, map or struct: it can be selected and taken apart, but not compared or cast.
    Nested,
}

use Type::*;

impl Type {
    pub fn of(arrow: &DataType) -> Self {
        match arrow {
            DataType::Null => Null,
            DataType::Boolean => Boolean,
            DataType::Int8 => Byte,
            DataType::Int16 | DataType::UInt8 => Short,
            DataType::Int32 | DataType::UInt16 => Int,
            DataType::Int64 | DataType::UInt32 => Long,
            DataType::UInt64 => Decimal(20, 0),
            DataType::Float16 | DataType::Float32 => Float,
            DataType::Float64 => Double,
            DataType::Decimal32(precision, scale @ 0..)
            | DataType::Decimal64(precision, scale @ 0..)
            | DataType::Decimal128(precision, scale @ 0..) => Decimal((*precision).into(), (*scale).into()),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => Text,
            DataType::Binary | DataType::LargeBinary | DataType::BinaryView | DataType::FixedSizeBinary(_) => Binary,
            DataType::Date32 | DataType::Date64 => Date,
            DataType::Timestamp(_, Some(_)) => Timestamp,
            DataType::Timestamp(_, None) => TimestampNtz,
            DataType::Duration(_) => Interval(Units::TIME),
            DataType::Interval(IntervalUnit::YearMonth) => Interval(Units::MONTHS),
            DataType::Dictionary(_, values) => Self::of(values),
            _ => Nested,
        }
    }

    /// The one Arrow type that stands for this type in a plan. `Nested` has none of its own.
    pub fn arrow(self, zone: Zone) -> DataType {
        match self {
            Null | Nested => DataType::Null,
            Boolean => DataType::Boolean,
            Byte => DataType::Int8,
            Short => DataType::Int16,
            Int => DataType::Int32,
            Long => DataType::Int64,
            Float => DataType::Float32,
            Double => DataType::Float64,
            Decimal(precision, scale) => DataType::Decimal128(precision as u8, scale as i8),
            Text => DataType::Utf8View,
            Binary => DataType::BinaryView,
            Date => DataType::Date32,
            Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some(zone.name().into())),
            TimestampNtz => DataType::Timestamp(TimeUnit::Microsecond, None),
            Interval(units) if units.counts_months() => DataType::Interval(IntervalUnit::YearMonth),
            Interval(_) => DataType::Duration(TimeUnit::Microsecond),
        }
    }

    pub fn parse(name: &str) -> Result<Self> {
        let name = name.to_uppercase();
        let mut parts = name.split(['(', ',', ')']).map(str::trim).filter(|part| !part.is_empty());
        let word = parts.next().unwrap_or_default();
        let sizes: Vec<i32> = parts.map(|size| size.parse().unwrap_or(-1)).collect();
        let decimal =
            |precision, scale| match (1..=MAX_PRECISION).contains(&precision) && (0..=precision).contains(&scale) {
                true => Ok(Decimal(precision, scale)),
                false => {
                    Err(mistake(format!("{name} needs a precision from 1 to 38, and a scale from 0 to the precision")))
                }
            };
        Ok(match (word, sizes.as_slice()) {
            ("BOOLEAN", []) => Boolean,
            ("TINYINT" | "BYTE", []) => Byte,
            ("SMALLINT" | "SHORT", []) => Short,
            ("INT" | "INTEGER", []) => Int,
            ("BIGINT" | "LONG", []) => Long,
            ("FLOAT" | "REAL", []) => Float,
            ("DOUBLE", []) => Double,
            ("DECIMAL" | "DEC" | "NUMERIC", []) => Decimal(10, 0),
            ("DECIMAL" | "DEC" | "NUMERIC", &[precision]) => decimal(precision, 0)?,
            ("DECIMAL" | "DEC" | "NUMERIC", &[precision, scale]) => decimal(precision, scale)?,
            ("STRING", []) | ("VARCHAR" | "CHAR", [0..=i32::MAX]) => Text,
            ("BINARY", []) => Binary,
            ("DATE", []) => Date,
            ("TIMESTAMP" | "TIMESTAMP_LTZ", []) => Timestamp,
            ("TIMESTAMP_NTZ", []) => TimestampNtz,
            _ => return Err(refusal(format!("the type {name}"))),
        })
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Byte | Short | Int | Long)
    }

    pub fn is_float(self) -> bool {
        matches!(self, Float | Double)
    }

    pub fn is_decimal(self) -> bool {
        matches!(self, Decimal(..))
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || self.is_float() || self.is_decimal()
    }

    pub fn is_datetime(self) -> bool {
        matches!(self, Date | Timestamp | TimestampNtz)
    }

    /// The precision and scale of the decimal that Spark uses for an exact number.
    pub fn digits(self) -> Option<(i32, i32)> {
        match self {
            Byte => Some((3, 0)),
            Short => Some((5, 0)),
            Int => Some((10, 0)),
            Long => Some((20, 0)),
            Decimal(precision, scale) => Some((precision, scale)),
            _ => None,
        }
    }

    pub fn bounded_decimal(precision: i32, scale: i32) -> Self {
        Decimal(precision.min(MAX_PRECISION), scale.min(MAX_PRECISION))
    }

    /// The type of an arithmetic result: past 38 digits it gives up fraction digits, but keeps six.
    pub fn adjusted_decimal(precision: i32, scale: i32) -> Self {
        let excess = (precision - MAX_PRECISION).max(0);
        Decimal(precision - excess, (scale - excess).max(scale.min(6)))
    }

    /// The type that values of both types become in a comparison, CASE, IN or UNION.
    pub fn wider(self, other: Self) -> Option<Self> {
        Some(match (self, other) {
            (Nested, _) | (_, Nested) => return None,
            _ if self == other => self,
            (Null, only) | (only, Null) => only,
            (Interval(left), Interval(right)) => Interval(left.merge(right)?),
            (Interval(_), _) | (_, Interval(_)) => return None,
            (Text, typed) | (typed, Text) if typed.is_integer() => Long,
            (Text, typed) | (typed, Text) if typed.is_number() => Double,
            (Text, typed) | (typed, Text) => typed,
            (Timestamp, time) | (time, Timestamp) if time.is_datetime() => Timestamp,
            (TimestampNtz, Date) | (Date, TimestampNtz) => TimestampNtz,
            (Float | Double, number) | (number, Float | Double) if number.is_number() => Double,
            _ if self.is_integer() && other.is_integer() => std::cmp::max_by_key(self, other, |ty| ty.digits()),
            _ => {
                let ((p1, s1), (p2, s2)) = (self.digits()?, other.digits()?);
                let whole = (p1 - s1).max(p2 - s2);
                let scale = s1.max(s2).min(MAX_PRECISION - whole);
                Decimal(whole + scale, scale)
            }
        })
    }

    pub fn widest(types: impl IntoIterator<Item = Self>, place: &str) -> Result<Self> {
        types.into_iter().try_fold(Null, |wide, next| {
            wide.wider(next).ok_or_else(|| match (wide, next) {
                (Nested, _) | (_, Nested) => refusal(format!("an array, map or struct in {place}")),
                _ => mistake(format!("{place} cannot mix {wide} and {next}")),
            })
        })
    }

    /// Whether every value of this type is a value of the other, so that Arrow's cast is Spark's.
    pub fn widens_to(self, target: Self) -> bool {
        match (self, target, self.digits(), target.digits()) {
            (Null, ..) | (Byte | Short | Int | Float, Double, ..) => true,
            (Decimal(..), ..) if target.is_integer() => false,
            (.., Some((p1, s1)), Some((p2, s2))) => s1 <= s2 && p1 - s1 <= p2 - s2,
            _ => false,
        }
    }

    /// Whether a function that wants `target` takes this type without a written cast.
    pub fn coerces_to(self, target: Self) -> bool {
        match (self, target) {
            (Nested, _) => false,
            (Null | Text, _) | (_, Text) => true,
            _ => {
                self == target
                    || (self.is_number() && target.is_number())
                    || (self.is_datetime() && target.is_datetime())
            }
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Null => "VOID",
            Boolean => "BOOLEAN",
            Byte => "TINYINT",
            Short => "SMALLINT",
            Int => "INT",
            Long => "BIGINT",
            Float => "FLOAT",
            Double => "DOUBLE",
            Decimal(precision, scale) => return write!(f, "DECIMAL({precision},{scale})"),
            Text => "STRING",
            Binary => "BINARY",
            Date => "DATE",
            Timestamp => "TIMESTAMP",
            TimestampNtz => "TIMESTAMP_NTZ",
            Interval(units) => return write!(f, "INTERVAL {}", units.name()),
            Nested => "an array, map or struct",
        })
    }
}
