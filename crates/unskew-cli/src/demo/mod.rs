//! `unskew demo`: one skewed join, without the fix and with it.

mod data;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, io};

use serde::Serialize;
use tempfile::TempDir;
use unskew::profile::ProfileOptions;
use unskew::{Catalog, Options, Query, Strategy};
use unskew_core::Report;
use unskew_report::{fixes_line, hot_keys_table, indented, quantity, seconds, task_comparison};

use self::data::{MERCHANT_COUNT, MERCHANTS, TRANSACTIONS};
use crate::args::DemoArgs;
use crate::compare::Referee;
use crate::failure::Failure;
use crate::print::{note, print};
use crate::process::LastingSession;
use crate::profile::profile_with_progress;
use crate::report_file::ReportFile;
use crate::run::watch_job;

const PARTITIONS: usize = 200;

const QUERY: &str = "   SELECT m.category, t.event_date, count(*) AS txns, sum(t.amount) AS total
   FROM transactions t JOIN merchants m ON t.merchant_id = m.merchant_id
   GROUP BY m.category, t.event_date ORDER BY m.category, t.event_date";

/// The report of the fixed run, as `unskew run` writes it, with the other run's inside.
#[derive(Serialize)]
struct DemoReport {
    #[serde(flatten)]
    with_fix: Report,
    without_fix: Report,
}

pub async fn demo(args: DemoArgs) -> Result<(), Failure> {
    let kept: Vec<PathBuf> =
        args.keep.iter().flat_map(|keep| [keep.join(TRANSACTIONS), keep.join(MERCHANTS)]).collect();
    if let Some(table) = kept.iter().find(|table| table.exists()) {
        return Err(Failure::cannot("keep the data in", table.display(), "it already exists"));
    }
    let scratch = scratch_folder(args.keep.as_deref())?;
    let report_file = args.report.map(|path| ReportFile::prepare(&path, &kept)).transpose()?;
    let (folder, threads) = (scratch.path(), args.machine.threads);

    let started = Instant::now();
    data::write_tables(folder, args.rows).await?;
    let (transactions, merchants) = (quantity(args.rows, "transaction"), quantity(MERCHANT_COUNT.into(), "merchant"));
    print(format!("1. Made {transactions} and {merchants} in {}.\n\n", seconds(started.elapsed().as_secs_f64())))
        .await?;

    let key = ProfileOptions { key: vec!["merchant_id".to_owned()], partitions: PARTITIONS, ..Default::default() };
    let local = || Options { threads, ..Options::default() };
    let profile = profile_with_progress(&folder.join(TRANSACTIONS).to_string_lossy(), &key, local()).await?.summary;
    let hot_keys = quantity(profile.hot_keys.len() as u64, "hot key");
    print(format!("2. The profile finds {hot_keys}:\n\n{}\n", indented(&hot_keys_table(&profile)))).await?;

    print(format!("3. The join, rehearsed at {PARTITIONS} partitions:\n\n{QUERY}\n\n")).await?;
    let rehearsal = |strategy| Options { partitions: Some(PARTITIONS), strategy, ..local() };
    let mut referee = Referee::new(None)?;
    let without_fix = run_join(&mut referee, folder, rehearsal(Strategy::Off)).await?;
    let with_fix = run_join(&mut referee, folder, rehearsal(Strategy::Auto)).await?;
    print(format!(
        "{}\n   The fix: {}.\n   The answers are equal: {}, compared value by value.\n\n",
        indented(&task_comparison(&[("without the fix", &without_fix), ("with the fix", &with_fix)])),
        fixes_line(&with_fix),
        quantity(referee.rows(), "row"),
    ))
    .await?;

    let plain = run_join(&mut referee, folder, local()).await?;
    print(format!("4. On this machine alone, `unskew run` gives that answer in {}.\n", seconds(plain.wall_seconds)))
        .await?;

    if let Some(keep) = &args.keep {
        let moved =
            [TRANSACTIONS, MERCHANTS].iter().try_for_each(|table| fs::rename(folder.join(table), keep.join(table)));
        moved.map_err(|error| Failure::cannot("keep the data in", keep.display(), error))?;
        note(&format!("The tables are in {}", keep.display()));
    }
    let report = DemoReport { with_fix, without_fix };
    report_file.map_or(Ok(()), |file| file.write(&report))
}

/// Inside the folder to keep, if there is one, so that whole tables can be moved into place.
fn scratch_folder(keep: Option<&Path>) -> Result<TempDir, Failure> {
    let parent = keep.map_or_else(std::env::temp_dir, Path::to_owned);
    let create = || -> io::Result<TempDir> {
        fs::create_dir_all(&parent)?;
        TempDir::with_prefix_in(".unskew-demo-", &parent)
    };
    create().map_err(|error| Failure::cannot("make the demo's data in", parent.display(), error))
}

async fn run_join(referee: &mut Referee, folder: &Path, options: Options) -> Result<Report, Failure> {
    let mut catalog = Catalog::default();
    catalog.add_folder(folder)?;
    let strategy = options.strategy;
    let session = LastingSession::new(options, catalog)?;
    let (job, _progress) = watch_job(&session, &Query::parse(QUERY, &BTreeMap::new())?).await?;
    referee.run(strategy.name(), job).await
}
