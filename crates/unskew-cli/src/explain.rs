//! `unskew explain`

use std::time::Instant;

use unskew::{Options, Query};
use unskew_core::explain::Explanation;
use unskew_report::explanation_view;

use crate::args::{DEFAULT_PARTITIONS, ExplainArgs, QueryArgs, ViewFormat};
use crate::failure::Failure;
use crate::print::{note, print, print_json};
use crate::progress::Progress;

pub async fn explain(args: ExplainArgs) -> Result<(), Failure> {
    let ExplainArgs { query: args, format } = args;
    let explanation = args
        .with_query(async |query| {
            let partitions = args.partitions.or(Some(DEFAULT_PARTITIONS));
            let mut explanation = plan(&args, query, Options { partitions, ..args.options() }).await?;
            if args.partitions.is_none() {
                explanation.this_machine = Some(Box::new(plan(&args, query, args.options()).await?));
            }
            Ok(explanation)
        })
        .await?;
    explanation.notices.iter().for_each(|notice| note(&format!("note: {notice}")));
    match format {
        ViewFormat::Table => print(explanation_view(&explanation)).await.map(drop),
        ViewFormat::Json => print_json(&explanation).await,
    }
}

async fn plan(args: &QueryArgs, query: &Query, options: Options) -> Result<Explanation, Failure> {
    let _progress = Progress::since(Instant::now(), || (0, None));
    Ok(args.session(options)?.explain(query).await?)
}
