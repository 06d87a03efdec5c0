//! Messages that start with the file that they are about.

use std::fmt::Display;
use std::path::Path;

use datafusion::error::{DataFusionError, Result};

pub(crate) fn file_error(path: &Path, problem: impl Display) -> DataFusionError {
    DataFusionError::Execution(format!("{}: {problem}", path.display()))
}

pub(crate) trait InFile<T> {
    fn in_file(self, path: &Path) -> Result<T>;
}

impl<T, E: Display> InFile<T> for Result<T, E> {
    fn in_file(self, path: &Path) -> Result<T> {
        self.map_err(|problem| file_error(path, problem))
    }
}
