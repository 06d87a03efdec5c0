//! Finds the rows that pass a condition.

use std::sync::Arc;

use arrow::buffer::BooleanBuffer;
use arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};

use super::Expression;
use crate::kernels::{gather, set_rows};
use crate::vector::Chunk;

/// Below one passing row in this many, copying the survivors is cheaper than testing the rest again.
const SPARSE: usize = 8;

/// The terms of an AND, tested in order. A term raises no error for a row that an earlier one rejected.
pub struct Filter {
    terms: Vec<Expression>,
}

impl Filter {
    pub fn new(condition: &Arc<dyn PhysicalExpr>, schema: &SchemaRef) -> Result<Self> {
        let terms = split_conjunction(condition).into_iter().map(|term| Expression::new(term, schema));
        Ok(Self { terms: terms.collect::<Result<_>>()? })
    }

    /// `None` if every row passes.
    pub fn passing_rows(&mut self, chunk: &Chunk) -> Result<Option<Vec<u32>>> {
        passing_rows(&mut self.terms, chunk)
    }
}

fn passing_rows(terms: &mut [Expression], chunk: &Chunk) -> Result<Option<Vec<u32>>> {
    let mut passing = BooleanBuffer::new_set(chunk.rows);
    let mut count = chunk.rows;
    for next in 0..terms.len() {
        if count == 0 {
            break;
        }
        let holds = (count * SPARSE >= chunk.rows).then(|| terms[next].evaluate(chunk));
        match holds {
            Some(Ok(holds)) => passing = &passing & &holds.is_true()?,
            Some(Err(error)) if count == chunk.rows => return Err(error),
            _ => {
                let rows = set_rows(&passing);
                let rest = passing_rows(&mut terms[next..], &chunk.take(&rows)?)?;
                return Ok(Some(rest.map(|rest| gather(&rows, &rest)).unwrap_or(rows)));
            }
        }
        count = passing.count_set_bits();
    }
    Ok((count < chunk.rows).then(|| set_rows(&passing)))
}
