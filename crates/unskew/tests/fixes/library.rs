//! What `with_unskew` leaves alone, and what it reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_planner::{DefaultPhysicalPlanner, PhysicalPlanner};
use datafusion::prelude::SessionContext;
use unskew::Strategy::{Auto, Off};
use unskew::UnskewExt;

use crate::support::{Claiming, batches, builder, fixed, generate, local, partitioned, plan_text, sorted_rows};

const TOTAL: &str = "SELECT count(*) FROM large JOIN small ON large.k = small.k";

#[derive(Debug, Default)]
struct Counting(AtomicUsize);

#[async_trait]
impl QueryPlanner for Counting {
    async fn create_physical_plan(&self, plan: &LogicalPlan, state: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        DefaultPhysicalPlanner::default().create_physical_plan(plan, state).await
    }
}

impl PhysicalOptimizerRule for Counting {
    fn optimize(&self, plan: Arc<dyn ExecutionPlan>, _: &ConfigOptions) -> Result<Arc<dyn ExecutionPlan>> {
        self.0.fetch_add(1, Ordering::Relaxed);
        Ok(plan)
    }

    fn name(&self) -> &str {
        "counting"
    }

    fn schema_check(&self) -> bool {
        true
    }
}

/// Registers `large`, with 8,000 rows of 10 keys, and `small`, with 2,000 rows of `small_keys` keys.
async fn register(
    context: &SessionContext,
    small_keys: usize,
    has_statistics: bool,
    failing_reads: usize,
) -> [Arc<Claiming>; 2] {
    let table = async |name: &str, rows, keys: usize, failing_reads| {
        let batch = generate(&format!("i % {keys} AS k"), 0, rows).await.remove(0);
        let source = Claiming::new(batch, has_statistics.then_some(rows), failing_reads);
        context.register_table(name, source.table()).unwrap();
        source
    };
    [table("large", 8000, 10, 0).await, table("small", 2000, small_keys, failing_reads).await]
}

#[tokio::test]
async fn the_session_keeps_its_own_planner_and_rules() {
    let (planner, rule) = (Arc::new(Counting::default()), Arc::new(Counting::default()));
    let builder = builder().with_query_planner(planner.clone()).with_physical_optimizer_rule(rule.clone());
    let context = SessionContext::new_with_state(builder.with_unskew(partitioned(Auto, 1 << 20)).build());
    register(&context, 2000, true, 0).await;
    let plan = plan_text(&context, TOTAL).await;
    assert!(plan.contains("CollectLeft") && !plan.contains("FilterExec"), "{plan}");
    assert_eq!((planner.0.load(Ordering::Relaxed), rule.0.load(Ordering::Relaxed)), (1, 1));
}

#[tokio::test]
async fn only_the_local_plan_with_fixes_has_our_operators() {
    for (options, is_ours) in [(local(Auto), true), (local(Off), false), (partitioned(Auto, 0), false)] {
        let context = fixed(options);
        register(&context, 2000, true, 0).await;
        let plan = plan_text(&context, TOTAL).await;
        assert_eq!((plan.contains("Shared"), plan.contains("mode=Partitioned")), (is_ours, !is_ours), "{plan}");
    }
}

#[tokio::test]
async fn the_large_side_is_sampled_only_if_the_small_side_repeats_keys() {
    for (sql, small_keys, reads) in [
        (TOTAL, 2000, [0, 1]),
        (TOTAL, 10, [1, 1]),
        ("SELECT * FROM large JOIN small ON large.k = small.k", 10, [0, 0]),
    ] {
        let context = fixed(local(Auto));
        let tables = register(&context, small_keys, true, 0).await;
        plan_text(&context, sql).await;
        assert_eq!(tables.map(|table| table.reads()), reads, "{sql} with {small_keys} keys");
    }
}

#[tokio::test]
async fn a_table_without_statistics_may_be_a_stream_and_is_not_sampled() {
    let context = fixed(partitioned(Auto, 1 << 20));
    let tables = register(&context, 10, false, 0).await;
    plan_text(&context, TOTAL).await;
    assert_eq!(tables.map(|table| table.reads()), [0, 0]);
}

#[tokio::test]
async fn a_failed_sample_does_not_fail_the_query() {
    let context = fixed(local(Auto));
    let [_, small] = register(&context, 1000, true, 1).await;
    assert_eq!(sorted_rows(&batches(&context, TOTAL).await), ["16000"]);
    assert_eq!(small.reads(), 2);
}

#[tokio::test]
async fn explain_shows_the_fixed_plan() {
    let context = fixed(local(Auto));
    register(&context, 10, true, 0).await;
    assert!(sorted_rows(&batches(&context, &format!("EXPLAIN {TOTAL}")).await).concat().contains("__unskew"));
}
