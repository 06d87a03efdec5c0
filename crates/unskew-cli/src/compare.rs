//! `unskew run --compare`: one query under each strategy, and the check that all give the same answer.

use serde::Serialize;
use unskew::{Answer, Catalog, Job, Options, Query, SortedAnswer, Strategy};
use unskew_core::Report;
use unskew_core::compare::{COMPARISON_VERSION, Comparison, Skipped, Trial};
use unskew_report::comparison_view;

use crate::args::{DEFAULT_PARTITIONS, QueryArgs, ViewFormat};
use crate::failure::Failure;
use crate::print::{note, print, print_json};
use crate::process::LastingSession;
use crate::report_file::ReportFile;
use crate::run::watch_job;

/// For sorting an answer, where the user names no limit. More would only be quicker.
const CHECK_MEMORY_BYTES: usize = 512 << 20;

/// Runs jobs, and fails unless each gives the answer of the first.
pub struct Referee {
    session: LastingSession,
    first: Option<(String, SortedAnswer)>,
}

impl Referee {
    pub fn new(memory_limit: Option<usize>) -> Result<Self, Failure> {
        let options = Options { memory_limit: memory_limit.or(Some(CHECK_MEMORY_BYTES)), ..Options::default() };
        Ok(Self { session: LastingSession::new(options, Catalog::default())?, first: None })
    }

    /// The report's time leaves the check out.
    pub async fn run(&mut self, name: &str, job: Job) -> Result<Report, Failure> {
        let context = self.session.state().task_ctx();
        let answer = Answer::store(job.stream()?, &context).await?;
        let report = job.report();
        drop(job);
        let answer = answer.sorted(&context).await?;
        match &self.first {
            None => self.first = Some((name.to_owned(), answer)),
            Some((first_name, first)) => {
                if let Some(difference) = first.difference(&answer).await? {
                    let failure = Failure::new(format!("the answers of {first_name} and {name} differ: {difference}"));
                    return Err(failure.with_line(
                        "A query has no single answer if it uses rand(), the current time, collect_list, or LIMIT, \
                         first or a window over ties. Otherwise this is a bug in unskew.",
                    ));
                }
            }
        }
        Ok(report)
    }

    /// Of the answer.
    pub fn rows(&self) -> u64 {
        self.first.as_ref().map_or(0, |(_, answer)| answer.rows())
    }
}

/// The report of `auto`, as a plain run writes it, with the comparison inside.
#[derive(Serialize)]
struct ComparedReport<'a> {
    #[serde(flatten)]
    report: Report,
    comparison: &'a Comparison,
}

pub async fn compare(
    args: &QueryArgs,
    query: &Query,
    format: ViewFormat,
    file: Option<ReportFile>,
) -> Result<(), Failure> {
    let partitions = args.partitions.unwrap_or(DEFAULT_PARTITIONS);
    let forced = Strategy::ALL.into_iter().filter(|strategy| !matches!(strategy, Strategy::Off | Strategy::Auto));
    let rehearsed = [Strategy::Off].into_iter().chain(forced).chain([Strategy::Auto]);
    let local = args.partitions.is_none().then_some((Strategy::Auto, None));

    let mut referee = Referee::new(args.memory_limit)?;
    let (mut strategies, mut skipped, mut chosen) = (Vec::new(), Vec::new(), None);
    for (strategy, partitions) in rehearsed.map(|strategy| (strategy, Some(partitions))).chain(local) {
        let session = args.session(Options { strategy, partitions, ..args.options() })?;
        let (job, progress) = watch_job(&session, query).await?;
        if !job.uses_forced_fix() {
            skipped.push(Skipped { strategy: strategy.name(), why: "the query has no place for it".to_owned() });
            continue;
        }
        let (is_chosen, notices) = (strategy == Strategy::Auto && partitions.is_some(), job.notices());
        let outcome = referee.run(strategy.name(), job).await;
        drop(progress);
        let report = match outcome {
            // That a plan does not fit is a result too.
            Err(failure) if failure.is_out_of_memory() && !is_chosen => {
                let plan = if partitions.is_some() { "it" } else { "the plan for this machine" };
                let why = format!("{plan} needs more memory than --memory-limit allows");
                skipped.push(Skipped { strategy: strategy.name(), why });
                continue;
            }
            outcome => outcome?,
        };
        strategies.push(Trial::new(strategy, &report));
        if is_chosen {
            notices.iter().for_each(|notice| note(&format!("note: {notice}")));
            chosen = Some(report);
        }
    }

    let comparison = Comparison { version: COMPARISON_VERSION, partitions, rows: referee.rows(), strategies, skipped };
    match format {
        ViewFormat::Table => print(comparison_view(&comparison)).await.map(drop),
        ViewFormat::Json => print_json(&comparison).await,
    }?;
    file.zip(chosen).map_or(Ok(()), |(file, report)| file.write(&ComparedReport { report, comparison: &comparison }))
}
