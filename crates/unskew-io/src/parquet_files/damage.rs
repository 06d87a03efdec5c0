//! Finds the file behind a Parquet error in mid-scan. DataFusion's reader does not say which it was.

use std::collections::BTreeSet;
use std::error::Error;
use std::fs::File;
use std::panic::catch_unwind;
use std::path::{Path, PathBuf};

use arrow::error::ArrowError;
use datafusion::datasource::physical_plan::ParquetSource;
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::DataFusionError;
use datafusion::physical_plan::ExecutionPlan;
use object_store::local::LocalFileSystem;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::errors::ParquetError;

use crate::error::file_error;
use crate::parallel;

/// Turns a decoding error from running `plan` into one that names the damaged file, which it finds by decoding the
/// plan's Parquet files again. Any other error is returned as it is.
pub async fn name_damaged_file(plan: &dyn ExecutionPlan, error: DataFusionError) -> DataFusionError {
    if is_from_parquet(&error) { find_damage(plan).await.unwrap_or(error) } else { error }
}

pub(crate) async fn find_damage(plan: &dyn ExecutionPlan) -> Option<DataFusionError> {
    let mut files = BTreeSet::new();
    add_files(plan, &mut files);
    let check = |path: PathBuf| match catch_unwind(|| decode(&path)) {
        Ok(decoded) => decoded.map_err(|cause| file_error(&path, format!("is damaged ({cause})"))),
        Err(_) => Err(file_error(&path, "is damaged")),
    };
    parallel::blocking(move || parallel::map(files.into_iter(), parallel::threads(), check)).await.err()
}

fn is_from_parquet(error: &DataFusionError) -> bool {
    std::iter::successors(Some(error as &dyn Error), |&cause| cause.source())
        .any(|cause| cause.is::<ParquetError>() || matches!(cause.downcast_ref(), Some(ArrowError::ParquetError(_))))
}

fn add_files(plan: &dyn ExecutionPlan, files: &mut BTreeSet<PathBuf>) {
    let scan = plan.downcast_ref::<DataSourceExec>().and_then(|scan| scan.downcast_to_file_source::<ParquetSource>());
    if let Some((config, _)) = scan {
        let store = LocalFileSystem::new();
        let scanned = config.file_groups.iter().flat_map(|group| group.iter());
        files.extend(scanned.filter_map(|file| store.path_to_filesystem(file.path()).ok()));
    }
    for child in plan.children() {
        add_files(child.as_ref(), files);
    }
}

fn decode(path: &Path) -> Result<(), ParquetError> {
    for batch in ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?.build()? {
        batch?;
    }
    Ok(())
}
