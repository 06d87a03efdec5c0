//! A sliding window aggregate that starts afresh for every frame, as Spark's do.
//!
//! DataFusion subtracts the rows that leave a frame. With floating point that is not the same: one NaN, infinity or
//! huge value spoils every later frame.

use std::collections::VecDeque;

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{ScalarValue, internal_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::AccumulatorArgs;
use datafusion::logical_expr::{Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Statistic {
    Sum,
    Average,
    Variance { of_sample: bool },
    Deviation { of_sample: bool },
}

impl Statistic {
    pub fn over_sliding_frame(self) -> AggregateUDF {
        let signature = Signature::exact(vec![DataType::Float64], Volatility::Immutable);
        AggregateUDF::new_from_impl(Recomputed { statistic: self, name: format!("sliding {self:?}"), signature })
    }

    fn of(self, values: impl Iterator<Item = f64>) -> Option<f64> {
        match self {
            Self::Sum | Self::Average => {
                let (count, sum) = values.fold((0.0, 0.0), |(count, sum), value| (count + 1.0, sum + value));
                (count > 0.0).then(|| if self == Self::Sum { sum } else { sum / count })
            }
            Self::Variance { of_sample } => {
                let (mut count, mut mean, mut squares) = (0.0, 0.0, 0.0);
                for value in values {
                    count += 1.0;
                    let distance = value - mean;
                    mean += distance / count;
                    squares += distance * (distance - distance / count);
                }
                let freedom = count - f64::from(of_sample);
                (freedom > 0.0).then(|| squares / freedom)
            }
            Self::Deviation { of_sample } => Self::Variance { of_sample }.of(values).map(f64::sqrt),
        }
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Recomputed {
    statistic: Statistic,
    name: String,
    signature: Signature,
}

impl AggregateUDFImpl for Recomputed {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Frame { statistic: self.statistic, values: VecDeque::new() }))
    }
}

#[derive(Debug)]
struct Frame {
    statistic: Statistic,
    values: VecDeque<Option<f64>>,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.extend(values[0].as_primitive::<Float64Type>());
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.values.drain(..values[0].len().min(self.values.len()));
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64(self.statistic.of(self.values.iter().flatten().copied())))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.capacity() * size_of::<Option<f64>>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window frame has no partial state")
    }
}
