//! Runs one query with and without our operators.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;
use datafusion::physical_plan::{ExecutionPlan, collect, displayable};
use datafusion::prelude::{ParquetReadOptions, SessionConfig, SessionContext};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use unskew_operators::{add_operators, pipeline_loads};

use crate::tables::{Storage, Table, write_parquet};

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, max_shrink_iters: 64, ..Config::default() }
}

pub struct Engines {
    pub folder: TempDir,
    runtime: Runtime,
    stock: SessionContext,
    ours: SessionContext,
}

/// The plan that ran with our operators.
pub struct Ran(Arc<dyn ExecutionPlan>);

impl Ran {
    pub fn has(&self, operator: &str) -> bool {
        self.0.exists(|node| Ok(node.name() == operator)).unwrap()
    }

    /// The rows that our operators read from files themselves.
    pub fn rows_read_directly(&self) -> u64 {
        let loads = pipeline_loads(self.0.as_ref()).into_iter().filter(|load| load.reads_files);
        let below = self.0.children().into_iter().map(|child| Self(Arc::clone(child)).rows_read_directly());
        loads.flat_map(|load| load.workers).map(|worker| worker.input_rows).chain(below).sum()
    }
}

impl Engines {
    pub fn new(threads: usize, memory_limit: Option<usize>) -> Self {
        let session = |rules, threads, memory_limit: Option<usize>| {
            let runtime =
                memory_limit.iter().fold(RuntimeEnvBuilder::new(), |b, &bytes| b.with_memory_limit(bytes, 1.0));
            let state = SessionStateBuilder::new_with_default_features()
                .with_config(SessionConfig::new().with_target_partitions(threads))
                .with_runtime_env(runtime.build_arc().unwrap())
                .with_physical_optimizer_rules(rules);
            SessionContext::new_with_state(state.build())
        };
        let mut rules = PhysicalOptimizer::new().rules;
        let stock = session(rules.clone(), 2, None);
        add_operators(&mut rules);
        let ours = session(rules, threads, memory_limit);
        Self { folder: TempDir::new().unwrap(), runtime: Runtime::new().unwrap(), stock, ours }
    }

    pub fn with(tables: &[(&str, &Table)], threads: usize) -> Self {
        let engines = Self::new(threads, None);
        tables.iter().for_each(|(name, table)| engines.add(name, &table.batch(), &table.storage));
        engines
    }

    /// The stock session reads the rows from memory, so it shares no mistake with a Parquet reader.
    pub fn add(&self, name: &str, batch: &RecordBatch, storage: &Storage) {
        self.stock.register_batch(name, batch.clone()).unwrap();
        if matches!(storage, Storage::Memory) {
            self.ours.register_batch(name, batch.clone()).unwrap();
        } else {
            write_parquet(&self.folder.path().join(name).join("part.parquet"), batch, storage);
            self.register(&self.ours, name, ParquetReadOptions::default());
        }
    }

    /// Both sessions read the folder of this name.
    pub fn add_folder(&self, name: &str, options: ParquetReadOptions) {
        self.register(&self.stock, name, options.clone());
        self.register(&self.ours, name, options);
    }

    fn register(&self, session: &SessionContext, name: &str, options: ParquetReadOptions) {
        let path = self.folder.path().join(name);
        self.runtime.block_on(session.register_parquet(name, path.to_str().unwrap(), options)).unwrap();
    }

    fn run(&self, session: &SessionContext, sql: &str) -> Result<(Ran, Vec<String>)> {
        self.runtime.block_on(async {
            let plan = session.sql(sql).await?.create_physical_plan().await?;
            let batches = collect(Arc::clone(&plan), session.task_ctx()).await?;
            assert!(batches.iter().all(|batch| batch.schema().fields() == plan.schema().fields()));
            let mut rows: Vec<String> = batches.iter().flat_map(lines).collect();
            rows.sort();
            Ok((Ran(plan), rows))
        })
    }

    /// The folder for spill files is made when the first is written.
    pub fn has_spilled(&self) -> bool {
        !self.ours.runtime_env().disk_manager.temp_dir_paths().is_empty()
    }

    pub fn error(&self, sql: &str) -> String {
        self.run(&self.ours, sql).err().expect("the query should fail").to_string()
    }

    #[track_caller]
    pub fn check(&self, sql: &str) -> Ran {
        let (_, expected) = self.run(&self.stock, sql).unwrap_or_else(|error| panic!("{sql}\nstock: {error}"));
        let (ran, rows) = self.run(&self.ours, sql).unwrap_or_else(|error| panic!("{sql}\n{error}"));
        let difference = rows.iter().zip(&expected).find(|(row, expected)| row != expected);
        let plan = displayable(ran.0.as_ref()).indent(false).to_string();
        assert_eq!((rows.len(), difference), (expected.len(), None), "{sql}\n{plan}");
        ran
    }
}

fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> = batch.columns().iter().map(|c| ArrayFormatter::try_new(c, &options).unwrap()).collect();
    let line = |row| columns.iter().map(|column| format!("{}|", column.value(row))).collect();
    (0..batch.num_rows()).map(line).collect()
}
