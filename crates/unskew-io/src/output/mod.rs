//! Writes a query's result. It appears whole or not at all, and what was there stays until then.

mod append;
mod batches;
mod parquet_writer;
mod staging;
mod target;
mod text_writer;

use std::fs::File;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use futures::FutureExt;

use self::batches::Rows;
use self::staging::Staging;
use self::target::{Kind, Target};
pub use self::text_writer::push_csv_field;
use crate::error::InFile;
use crate::parquet_files::{find_damage, name_damaged_file};
use crate::types::{repeated_name, session_zone, spark_type, sql_name};

/// What to do if the output exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WriteMode {
    #[default]
    Refuse,
    Overwrite,
    Append,
}

/// A place for a result: a file in the format of its extension, or without one a folder of Parquet files.
#[derive(Debug)]
pub struct Output {
    target: Target,
}

impl Output {
    /// Checks that a result may go to `path`, before any work is spent on it. Nothing is created yet.
    pub fn prepare(path: &Path, mode: WriteMode) -> Result<Self> {
        let target = Target::new(path, mode)?;
        target.check()?;
        Ok(Self { target })
    }

    /// Runs `plan` and returns the number of rows written. Dropping the future leaves nothing behind.
    pub async fn write(self, plan: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> Result<u64> {
        match AssertUnwindSafe(self.write_rows(Arc::clone(&plan), context)).catch_unwind().await {
            Ok(Ok(written)) => Ok(written),
            Ok(Err(error)) => Err(name_damaged_file(plan.as_ref(), error).await),
            // The Parquet reader panics on some kinds of damage.
            Err(panic) => Err(find_damage(plan.as_ref()).await.unwrap_or_else(|| resume_unwind(panic))),
        }
    }

    async fn write_rows(&self, plan: Arc<dyn ExecutionPlan>, context: Arc<TaskContext>) -> Result<u64> {
        let target = &self.target;
        let zone = session_zone(context.session_config().options());
        let mut schema = stored_schema(&plan.schema(), target.kind, &zone)?;
        let mut columns = (0..schema.fields().len()).collect();
        let before = target.check()?;
        let is_appending = target.mode == WriteMode::Append && before.is_some();
        if is_appending {
            (schema, columns) = append::fit(target, &schema, &zone).await?;
        }

        let staging = Staging::new(target, before)?;
        let file = File::create_new(staging.file()).in_file(&target.shown)?;
        let rows = Rows::new(execute_stream(plan, context)?, schema, columns);
        let earlier = is_appending && !target.is_folder;
        let written = match target.kind {
            Kind::Parquet => parquet_writer::write(rows, file, target, earlier).await?,
            Kind::Csv(separator) => text_writer::write(rows, Some(separator), file, target, earlier).await?,
            Kind::Json => text_writer::write(rows, None, file, target, earlier).await?,
        };
        staging.commit()?;
        Ok(written)
    }
}

/// The result's columns as they will be stored, if `kind` can store them.
fn stored_schema(result: &Schema, kind: Kind, zone: &Arc<str>) -> Result<SchemaRef> {
    if let Some(name) = repeated_name(result.fields().iter().map(|field| field.name())) {
        return plan_err!("the result has two columns named `{name}`, which a file cannot hold. Rename one with AS");
    }
    if result.fields().is_empty() {
        return plan_err!("the result has no columns to write");
    }
    let stored = |field: &FieldRef| {
        let data_type = spark_type(field.data_type(), zone);
        if !can_store(kind, &data_type) {
            let (name, format, data_type) = (field.name(), kind.format(), sql_name(&data_type));
            return plan_err!("column `{name}` is {data_type}, which {format} cannot hold. Cast it to a string");
        }
        Ok(Field::new(field.name(), data_type, true))
    };
    Ok(Arc::new(Schema::new(result.fields().iter().map(stored).collect::<Result<Vec<_>>>()?)))
}

fn can_store(kind: Kind, data_type: &DataType) -> bool {
    let nests = !matches!(kind, Kind::Csv(_));
    match data_type {
        DataType::Interval(_) | DataType::Duration(_) => false,
        DataType::Binary => kind == Kind::Parquet,
        DataType::List(inner) | DataType::Map(inner, _) => nests && can_store(kind, inner.data_type()),
        DataType::Struct(fields) => nests && fields.iter().all(|field| can_store(kind, field.data_type())),
        other => !other.is_nested(),
    }
}
