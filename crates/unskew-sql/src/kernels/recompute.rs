//! A window aggregate that starts afresh whenever rows leave its frame, as Spark's do.
//!
//! DataFusion subtracts those rows, and may turn a growing frame into a shrinking one to save a sort. With floating
//! point that is not the same: one NaN, infinity or huge value spoils every later frame.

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
    pub fn over_moving_frame(self) -> AggregateUDF {
        let signature = Signature::exact(vec![DataType::Float64], Volatility::Immutable);
        AggregateUDF::new_from_impl(Recomputed { statistic: self, name: format!("moving {self:?}"), signature })
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Moments {
    count: f64,
    sum: f64,
    mean: f64,
    squares: f64,
}

impl Moments {
    fn with(self, value: f64) -> Self {
        let (count, distance) = (self.count + 1.0, value - self.mean);
        let squares = self.squares + distance * (distance - distance / count);
        Self { count, sum: self.sum + value, mean: self.mean + distance / count, squares }
    }

    fn get(self, statistic: Statistic) -> Option<f64> {
        match statistic {
            _ if self.count == 0.0 => None,
            Statistic::Sum => Some(self.sum),
            Statistic::Average => Some(self.sum / self.count),
            Statistic::Variance { of_sample: true } => (self.count > 1.0).then(|| self.squares / (self.count - 1.0)),
            Statistic::Variance { of_sample: false } => Some(self.squares / self.count),
            Statistic::Deviation { of_sample } => self.get(Statistic::Variance { of_sample }).map(f64::sqrt),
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
        Ok(Box::new(Frame { statistic: self.statistic, moments: Moments::default(), values: None }))
    }

    fn create_sliding_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Frame { statistic: self.statistic, moments: Moments::default(), values: Some(VecDeque::new()) }))
    }
}

#[derive(Debug)]
struct Frame {
    statistic: Statistic,
    moments: Moments,
    /// Kept only if rows can leave the frame.
    values: Option<VecDeque<Option<f64>>>,
}

impl Accumulator for Frame {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let entering = values[0].as_primitive::<Float64Type>();
        self.moments = entering.iter().flatten().fold(self.moments, Moments::with);
        if let Some(kept) = &mut self.values {
            kept.extend(entering);
        }
        Ok(())
    }

    fn retract_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        let Some(kept) = &mut self.values else { return internal_err!("rows left a frame that only grows") };
        kept.drain(..values[0].len().min(kept.len()));
        self.moments = kept.iter().flatten().copied().fold(Moments::default(), Moments::with);
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        self.values.is_some()
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(ScalarValue::Float64(self.moments.get(self.statistic)))
    }

    fn size(&self) -> usize {
        size_of_val(self) + self.values.as_ref().map_or(0, VecDeque::capacity) * size_of::<Option<f64>>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window frame has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window frame has no partial state")
    }
}
