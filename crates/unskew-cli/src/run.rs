//! `unskew run`

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::time::Instant;
use std::{fs, io};

use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;
use unskew::{Catalog, Job, Options, Output, Query, Session, SplitLimits, TableName, WriteMode};
use unskew_io::name_damaged_file;
use unskew_report::{quantity, seconds};

use crate::args::RunArgs;
use crate::failure::Failure;
use crate::print::{note, print_result};
use crate::process::LastingSession;
use crate::progress::Progress;
use crate::report_file::ReportFile;

pub async fn run(args: RunArgs) -> Result<(), Failure> {
    let (origin, sql) = read_sql(&args).await?;
    let sql = sql.trim_start_matches('\u{feff}');
    run_sql(&args, sql).await.map_err(|failure| failure.pointing_into(&origin, sql))
}

/// Where the query comes from, and its text.
async fn read_sql(args: &RunArgs) -> Result<(String, String), Failure> {
    let Some(path) = args.query.clone() else {
        return Ok(("-c".to_owned(), args.command.clone().unwrap_or_default()));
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

async fn run_sql(args: &RunArgs, sql: &str) -> Result<(), Failure> {
    let started = Instant::now();
    let query = Query::parse(sql, &args.vars.iter().cloned().collect())?;
    let session = LastingSession::new(options(args), catalog(args)?)?;
    let report_file =
        args.report.as_ref().map(|path| ReportFile::prepare(path, &paths_in_use(args, &query))).transpose()?;
    let mode = args.mode.map_or(WriteMode::Refuse, WriteMode::from);
    let output =
        args.output.as_ref().map(|path| Output::prepare(path, mode).map(|output| (path, output))).transpose()?;

    let (job, mut progress) = start_job(&session, &query).await?;
    // Its hash tables are left for the exit to free.
    let job = ManuallyDrop::new(job);
    if let Some((path, output)) = output {
        let rows = output.write(job.plan(), job.context()).await?;
        progress.clear();
        let time = seconds(started.elapsed().as_secs_f64());
        note(&format!("Wrote {} to {} in {time}", quantity(rows, "row"), path.display()));
    } else {
        let mut batches = result_stream(&job)?;
        print_result(&mut batches, args.format, &args.timezone, &mut progress).await?;
        // A reader may leave early, but the report is of the whole query.
        while report_file.is_some() && batches.try_next().await?.is_some() {}
    }
    report_file.map_or(Ok(()), |file| file.write(&job.report()))
}

/// Plans the query, passes on the planner's notices, and starts to watch the job.
pub async fn start_job(session: &Session, query: &Query) -> Result<(Job, Progress), Failure> {
    let started = Instant::now();
    let planning = Progress::since(started, || (0, None));
    let job = session.prepare(query).await?;
    drop(planning);
    job.notices().iter().for_each(|notice| note(&format!("note: {notice}")));
    let watched = job.clone();
    Ok((job, Progress::since(started, move || watched.progress())))
}

/// The job's rows. A decoding error names its file, as it does with `-o`.
fn result_stream(job: &Job) -> Result<SendableRecordBatchStream, Failure> {
    let plan = job.plan();
    let batches = job.stream()?.or_else(move |error| {
        let plan = plan.clone();
        async move { Err(name_damaged_file(plan.as_ref(), error).await) }
    });
    Ok(Box::pin(RecordBatchStreamAdapter::new(job.plan().schema(), batches)))
}

fn options(args: &RunArgs) -> Options {
    Options {
        threads: args.machine.threads,
        memory_limit: args.memory_limit,
        timezone: args.timezone.clone(),
        partitions: args.partitions,
        strategy: args.strategy,
        broadcast_limit: args.broadcast_limit.map(|size| size.as_u64()),
        target_rows: args.target_rows,
        split: SplitLimits {
            factor: args.split_factor,
            floor_bytes: args.split_threshold.map(|size| size.as_u64()),
            advisory_bytes: args.advisory_size.map_or(SplitLimits::default().advisory_bytes, |bytes| bytes as u64),
        },
    }
}

fn catalog(args: &RunArgs) -> Result<Catalog, Failure> {
    let mut catalog = Catalog::default();
    args.data.iter().try_for_each(|folder| catalog.add_folder(folder))?;
    args.tables.iter().try_for_each(|(name, path)| catalog.add_table(name, path))?;
    Ok(catalog)
}

/// The files and folders that the run reads or writes.
fn paths_in_use(args: &RunArgs, query: &Query) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = args.query.iter().chain(&args.output).cloned().collect();
    paths.extend(args.tables.iter().map(|(_, path)| path.into()));
    for table in query.tables() {
        match table {
            TableName::Path(path) => paths.push(path.into()),
            TableName::Name(name) => {
                paths.extend(args.data.iter().flat_map(|data| [data.join(&name), data.join(format!("{name}.json"))]));
            }
        }
    }
    paths
}
