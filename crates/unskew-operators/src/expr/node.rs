//! The compiled form of an expression.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray, Int64Array};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;

use super::per_entry::PerEntry;
use super::stock::StockExpression;
use crate::kernels::{blend, map, pack_bits, zip_flagged};
use crate::vector::{Chunk, Vector};

pub enum Node {
    Column(usize),
    /// A literal, and a vector of it that is sliced for each chunk.
    Constant(ScalarValue, Option<Vector>),
    /// Arithmetic on, or a comparison of, two integer-like values of one scale.
    Integers(Box<Node>, Operator, Box<Node>),
    /// Integers that order as DataFusion orders doubles: by IEEE 754's total order, but with one zero.
    DoubleRank(Box<Node>),
    IsNull(Box<Node>, bool),
    /// `CASE WHEN condition THEN chosen ELSE otherwise END` with results that are held as `Int64`.
    Choice {
        condition: Box<Node>,
        chosen: Box<Node>,
        otherwise: Box<Node>,
    },
    PerEntry(Box<PerEntry>),
    /// One stock function or operator over compiled arguments.
    Call(StockExpression, Vec<Node>),
    Stock(StockExpression),
}

impl Node {
    /// `None` means that this chunk needs DataFusion's evaluator.
    pub fn evaluate(&mut self, chunk: &Chunk) -> Option<Vector> {
        match self {
            Self::Column(index) => chunk.columns.get(*index).cloned(),
            Self::Constant(value, repeated) => {
                if repeated.as_ref().is_none_or(|vector| vector.len() < chunk.rows) {
                    *repeated = Vector::from_arrow(value.to_array_of_size(chunk.rows).ok()?).ok();
                }
                Some(repeated.as_ref()?.slice(0, chunk.rows))
            }
            Self::Integers(left, operator, right) => {
                combine(&left.integers(chunk)?, *operator, &right.integers(chunk)?).map(Vector::flat)
            }
            Self::DoubleRank(input) => {
                let bits = input.integers(chunk)?;
                let rank = |bits: i64| if bits < 0 { i64::MIN.wrapping_sub(bits) } else { bits };
                Some(Vector::integers(map(bits.values(), rank), bits.nulls().cloned()))
            }
            Self::IsNull(input, wanted) => {
                let valid = validity(input.evaluate(chunk)?.nulls().as_ref(), chunk.rows);
                Some(Vector::flat(Arc::new(BooleanArray::new(if *wanted { !&valid } else { valid }, None))))
            }
            Self::Choice { condition, chosen, otherwise } => {
                let holds = condition.evaluate(chunk)?.is_true().ok()?;
                match holds.count_set_bits() {
                    0 => otherwise.evaluate(chunk),
                    rows if rows == chunk.rows => chosen.evaluate(chunk),
                    _ => Some(choose(&holds, &chosen.integers(chunk)?, &otherwise.integers(chunk)?)),
                }
            }
            Self::PerEntry(per_entry) => per_entry.evaluate(chunk),
            Self::Call(call, arguments) => {
                let columns = arguments.iter_mut().map(|argument| argument.evaluate(chunk)).collect::<Option<_>>()?;
                call.evaluate(&Chunk { columns, rows: chunk.rows }).ok()
            }
            Self::Stock(stock) => stock.evaluate(chunk).ok(),
        }
    }

    fn integers(&mut self, chunk: &Chunk) -> Option<Int64Array> {
        self.evaluate(chunk)?.as_integers()
    }
}

fn validity(nulls: Option<&NullBuffer>, rows: usize) -> BooleanBuffer {
    nulls.map_or_else(|| BooleanBuffer::new_set(rows), |nulls| nulls.inner().clone())
}

fn choose(holds: &BooleanBuffer, chosen: &Int64Array, otherwise: &Int64Array) -> Vector {
    let nulls = (chosen.null_count() + otherwise.null_count() > 0).then(|| {
        let valid = |array: &Int64Array| validity(array.nulls(), array.len());
        NullBuffer::new(&(holds & &valid(chosen)) | &(&!holds & &valid(otherwise)))
    });
    Vector::integers(blend(holds, chosen.values(), otherwise.values()), nulls)
}

/// `None` if a result does not fit 64 bits.
fn combine(left: &Int64Array, operator: Operator, right: &Int64Array) -> Option<ArrayRef> {
    let nulls = NullBuffer::union(left.nulls(), right.nulls());
    let (left, right) = (&left.values()[..], &right.values()[..]);
    let holds = match operator {
        Operator::Eq => pack_bits(left, right, |a, b| a == b),
        Operator::NotEq => pack_bits(left, right, |a, b| a != b),
        Operator::Lt => pack_bits(left, right, |a, b| a < b),
        Operator::LtEq => pack_bits(left, right, |a, b| a <= b),
        Operator::Gt => pack_bits(left, right, |a, b| a > b),
        Operator::GtEq => pack_bits(left, right, |a, b| a >= b),
        _ => return Some(Arc::new(Int64Array::new(calculate(left, operator, right)?.into(), nulls))),
    };
    Some(Arc::new(BooleanArray::new(holds, nulls)))
}

fn calculate(left: &[i64], operator: Operator, right: &[i64]) -> Option<Vec<i64>> {
    // Each step flags an overflow in its sign bit, which keeps the loop free of branches.
    let (values, flags) = match operator {
        Operator::Plus => zip_flagged(left, right, |a, b| {
            let sum = a.wrapping_add(b);
            (sum, (a ^ sum) & (b ^ sum))
        }),
        Operator::Minus => zip_flagged(left, right, |a, b| {
            let difference = a.wrapping_sub(b);
            (difference, (a ^ b) & (a ^ difference))
        }),
        Operator::Multiply => zip_flagged(left, right, |a, b| {
            let (product, overflowed) = a.overflowing_mul(b);
            (product, -i64::from(overflowed))
        }),
        _ => return None,
    };
    (flags >= 0).then_some(values)
}
