//! Evaluates an expression of one coded column once for each dictionary entry.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef};

use super::node::Node;
use crate::vector::{Chunk, Vector};

/// A dictionary is evaluated once the rows that used it number this fraction of its entries. A join's whole
/// table can be the dictionary of the few rows that matched.
const ENTRIES_PER_ROW_SEEN: usize = 4;

pub struct PerEntry {
    column: usize,
    /// Reads the column as the only one of its chunk.
    inner: Node,
    dictionary: Option<ArrayRef>,
    results: Results,
}

enum Results {
    Waiting {
        rows_seen: usize,
    },
    /// One result for each entry.
    Ready(ArrayRef),
    /// Some entry fails, but a filter may have dropped the rows that hold it.
    Failed,
}

impl PerEntry {
    pub fn new(column: usize, inner: Node) -> Self {
        Self { column, inner, dictionary: None, results: Results::Failed }
    }

    pub fn evaluate(&mut self, chunk: &Chunk) -> Option<Vector> {
        let input = chunk.columns.get(self.column)?;
        if let Some(codes) = input.codes()
            && let Some(results) = self.results_for(input.values(), chunk.rows)
        {
            return Some(Vector::coded(results, codes.clone()));
        }
        self.inner.evaluate(&Chunk { columns: vec![input.clone()], rows: chunk.rows })
    }

    fn results_for(&mut self, dictionary: &ArrayRef, rows: usize) -> Option<ArrayRef> {
        if !self.dictionary.as_ref().is_some_and(|known| Arc::ptr_eq(known, dictionary)) {
            self.dictionary = Some(Arc::clone(dictionary));
            self.results = Results::Waiting { rows_seen: 0 };
        }
        if let Results::Waiting { rows_seen } = &mut self.results {
            *rows_seen += rows;
            if *rows_seen * ENTRIES_PER_ROW_SEEN >= dictionary.len() {
                self.results = self.evaluate_entries(dictionary).map_or(Results::Failed, Results::Ready);
            }
        }
        match &self.results {
            Results::Ready(results) => Some(Arc::clone(results)),
            _ => None,
        }
    }

    fn evaluate_entries(&mut self, dictionary: &ArrayRef) -> Option<ArrayRef> {
        let chunk = Chunk { rows: dictionary.len(), columns: vec![Vector::flat(Arc::clone(dictionary))] };
        self.inner.evaluate(&chunk)?.decode().ok()
    }
}
