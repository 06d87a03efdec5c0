//! What `run` and `explain` share: the query, its tables and its options.

use std::{fs, io};

use unskew::{Catalog, Options, Query, SplitLimits};

use crate::args::QueryArgs;
use crate::failure::Failure;
use crate::process::LastingSession;

impl QueryArgs {
    /// Reads and parses the query for `work`, whose failures then point into the SQL.
    pub async fn with_query<T>(&self, work: impl AsyncFnOnce(&Query) -> Result<T, Failure>) -> Result<T, Failure> {
        let (origin, sql) = self.read_sql().await?;
        let sql = sql.trim_start_matches('\u{feff}');
        let outcome = async { work(&Query::parse(sql, &self.vars.iter().cloned().collect())?).await };
        outcome.await.map_err(|failure| failure.pointing_into(&origin, sql))
    }

    pub fn options(&self) -> Options {
        Options {
            threads: self.machine.threads,
            memory_limit: self.memory_limit,
            timezone: self.timezone.clone(),
            partitions: self.partitions,
            strategy: self.strategy,
            broadcast_limit: self.broadcast_limit.map(|size| size.as_u64()),
            target_rows: self.target_rows,
            split: SplitLimits {
                factor: self.split_factor,
                floor_bytes: self.split_threshold.map(|size| size.as_u64()),
                advisory_bytes: self.advisory_size.map_or(SplitLimits::default().advisory_bytes, |bytes| bytes as u64),
            },
        }
    }

    /// A session on the tables that the flags name.
    pub fn session(&self, options: Options) -> Result<LastingSession, Failure> {
        let mut catalog = Catalog::default();
        self.data.iter().try_for_each(|folder| catalog.add_folder(folder))?;
        self.tables.iter().try_for_each(|(name, path)| catalog.add_table(name, path))?;
        LastingSession::new(options, catalog)
    }

    /// Where the query comes from, and its text.
    async fn read_sql(&self) -> Result<(String, String), Failure> {
        let Some(path) = self.query.clone() else {
            return Ok(("-c".to_owned(), self.command.clone().unwrap_or_default()));
        };
        let (origin, sql) = if path.as_os_str() == "-" {
            // Off this thread, so that Ctrl-C ends the wait for input.
            let sql = tokio::task::spawn_blocking(|| io::read_to_string(io::stdin())).await;
            ("standard input".to_owned(), sql.map_err(io::Error::from).flatten())
        } else {
            (path.display().to_string(), fs::read_to_string(path))
        };
        let sql = sql.map_err(|error| Failure::cannot("read the query from", &origin, error))?;
        Ok((origin, sql))
    }
}
