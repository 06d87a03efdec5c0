//! Spark SQL on DataFusion: a query that this crate accepts gives the answer, types and column names of Spark 4.
//!
//! DataFusion's SQL planner is not used. `syntax` parses with sqlparser, and `bind` turns the tree into a logical plan
//! in which every name is resolved and every cast is explicit. It knows only the constructs and `functions` that have
//! been checked against Spark, and refuses the rest. Stock expressions are used where they agree with Spark, and
//! `kernels` elsewhere. `guard` keeps an expression from failing on rows that Spark would have skipped, and `repairs`
//! steers DataFusion's optimiser round its known faults.

mod bind;
mod error;
mod functions;
mod guard;
mod kernels;
mod query;
mod repairs;
mod syntax;
mod time;
mod types;
mod value;

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;

pub use bind::{Hint, HintKind, Hints, ScanId};
pub use functions::function_names;
pub use kernels::can_fail;
pub use query::{Query, TableName};

use time::Zone;

/// Prepares a session for [`Query::plan`]. The builder needs no default features: plans carry their own functions.
pub fn with_spark_semantics(mut builder: SessionStateBuilder, timezone: &str) -> Result<SessionStateBuilder> {
    let zone = Zone::parse(timezone)?;
    builder.config().get_or_insert_default().options_mut().execution.time_zone = Some(zone.name());
    repairs::repair_rules(&mut builder);
    Ok(builder.with_optimizer_rule(Arc::new(guard::GuardFallible)))
}

/// A name as SQL text that reads back as exactly that name.
pub fn quote_identifier(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// A column as Spark's `CAST(column AS STRING)` gives it.
pub fn display_column(array: &ArrayRef, timezone: &str) -> Result<StringArray> {
    Ok(kernels::cast::column_text(array, Zone::parse(timezone)?)?.iter().collect())
}
