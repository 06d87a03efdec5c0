//! `unskew run`

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::time::Instant;

use futures::TryStreamExt;
use unskew::{Job, Output, Query, Session, TableName, WriteMode};
use unskew_report::{quantity, seconds};

use crate::args::RunArgs;
use crate::compare::compare;
use crate::failure::Failure;
use crate::print::{note, print_result};
use crate::progress::Progress;
use crate::report_file::ReportFile;

pub async fn run(args: RunArgs) -> Result<(), Failure> {
    let comparison_format = args.comparison_format();
    let run = async |query: &Query| {
        let report_file =
            args.report.as_ref().map(|path| ReportFile::prepare(path, &paths_in_use(&args, query))).transpose()?;
        match comparison_format {
            Some(format) => compare(&args.query, query, format, report_file).await,
            None => run_once(&args, query, report_file).await,
        }
    };
    args.query.with_query(run).await
}

async fn run_once(args: &RunArgs, query: &Query, report_file: Option<ReportFile>) -> Result<(), Failure> {
    let started = Instant::now();
    let session = args.query.session(args.query.options())?;
    let mode = args.mode.map_or(WriteMode::Refuse, WriteMode::from);
    let output =
        args.output.as_ref().map(|path| Output::prepare(path, mode).map(|output| (path, output))).transpose()?;

    let (job, mut progress) = watch_job(&session, query).await?;
    job.notices().iter().for_each(|notice| note(&format!("note: {notice}")));
    // Its hash tables are left for the exit to free.
    let job = ManuallyDrop::new(job);
    if let Some((path, output)) = output {
        let rows = output.write(job.plan(), job.context()).await?;
        progress.clear();
        let time = seconds(started.elapsed().as_secs_f64());
        note(&format!("Wrote {} to {} in {time}", quantity(rows, "row"), path.display()));
    } else {
        let mut batches = job.stream()?;
        print_result(&mut batches, args.format, &args.query.timezone, &mut progress).await?;
        // A reader may leave early, but the report is of the whole query.
        while report_file.is_some() && batches.try_next().await?.is_some() {}
    }
    report_file.map_or(Ok(()), |file| file.write(&job.report()))
}

/// Plans the query, and starts to watch the job.
pub async fn watch_job(session: &Session, query: &Query) -> Result<(Job, Progress), Failure> {
    let started = Instant::now();
    let planning = Progress::since(started, || (0, None));
    let job = session.prepare(query).await?;
    drop(planning);
    let watched = job.clone();
    Ok((job, Progress::since(started, move || watched.progress())))
}

/// The files and folders that the run reads or writes.
fn paths_in_use(args: &RunArgs, query: &Query) -> Vec<PathBuf> {
    let mut paths: Vec<PathBuf> = args.query.query.iter().chain(&args.output).cloned().collect();
    paths.extend(args.query.tables.iter().map(|(_, path)| path.into()));
    for table in query.tables() {
        match table {
            TableName::Path(path) => paths.push(path.into()),
            TableName::Name(name) => {
                paths.extend(
                    args.query.data.iter().flat_map(|data| [data.join(&name), data.join(format!("{name}.json"))]),
                );
            }
        }
    }
    paths
}
