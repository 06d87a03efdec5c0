use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionConfig;
use unskew::{Answer, Difference};

use crate::support::stock;

async fn difference_within(context: Arc<TaskContext>, queries: [&str; 2]) -> Option<Difference> {
    let mut answers = Vec::new();
    for sql in queries {
        let batches = stock().sql(sql).await.unwrap().execute_stream().await.unwrap();
        answers.push(Answer::store(batches, &context).await.unwrap().sorted(&context).await.unwrap());
    }
    answers[0].difference(&answers[1]).await.unwrap()
}

async fn difference(left: &str, right: &str) -> Option<Difference> {
    let [left, right] = [left, right].map(|rows| format!("SELECT * FROM (VALUES {rows}) t(a, b)"));
    difference_within(Arc::default(), [&left, &right]).await
}

fn in_column(name: &str) -> Option<Difference> {
    Some(Difference::Value(name.to_owned()))
}

#[tokio::test]
async fn order_does_not_count_but_every_value_and_repeat_does() {
    assert_eq!(difference("(1, 'x'), (NULL, 'y')", "(NULL, 'y'), (1, 'x')").await, None);
    assert_eq!(difference("(1, 'x'), (2, 'y')", "(1, 'y'), (2, 'x')").await, in_column("b"));
    assert_eq!(difference("(1, 0), (1, 0), (2, 0)", "(1, 0), (2, 0), (2, 0)").await, in_column("a"));
    assert_eq!(difference("(1, ''), (2, '')", "(1, ''), (2, NULL)").await, in_column("b"));
    assert_eq!(difference("(1, 0)", "(1, 0), (1, 0)").await, Some(Difference::Rows(1, 2)));
    assert_eq!(difference("(1, 0)", "(1, 'x')").await, Some(Difference::Columns));
    assert_eq!(difference("(1, [1, 2])", "(1, [1, 3])").await, in_column("b"));
    assert_eq!(difference_within(Arc::default(), ["SELECT 1 WHERE false"; 2]).await, None);
}

#[tokio::test]
async fn floating_point_values_agree_within_rounding() {
    assert_eq!(difference("(0.1 + 0.2, 1.0), (0.3, 2.0)", "(0.3, 1.0), (0.1 + 0.2, 2.0)").await, None);
    assert_eq!(difference("(-0.0, 'NaN'::double), (1e-17, 1.0)", "(0.0, 'NaN'::double), (0.0, 1.0)").await, None);
    assert_eq!(difference("(1000.0, 0)", "(1000.0001, 0)").await, in_column("a"));
    assert_eq!(difference("('inf'::double, 0)", "(1e308, 0)").await, in_column("a"));
    assert_eq!(difference("(0.0, 0), (1.0, 1)", "(NULL, 0), (1.0, 1)").await, in_column("a"));
}

#[tokio::test]
async fn answers_may_be_larger_than_memory() {
    let mut config = SessionConfig::new().with_batch_size(1000);
    config.options_mut().execution.sort_spill_reservation_bytes = 100_000;
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(600_000, 1.0).build_arc().unwrap();
    let context = Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime));
    let rows = |value: &str| format!("SELECT {value} AS a FROM range(100000) r(i)");
    let (plain, shuffled) = (rows("i"), rows("i * 7 % 100000"));
    assert_eq!(difference_within(Arc::clone(&context), [&plain, &shuffled]).await, None);
    assert_eq!(difference_within(context, [&plain, &rows("i + i / 99999")]).await, in_column("a"));
}
