//! `unskew profile`

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use unskew::profile::{ProfileOptions, profile_path};
use unskew::{Catalog, Options};
use unskew_core::ProfileReport;
use unskew_report::profile_view;

use crate::args::{ProfileArgs, ViewFormat};
use crate::failure::Failure;
use crate::print::{print, print_json};
use crate::process::LastingSession;
use crate::progress::Progress;

pub async fn profile(args: ProfileArgs) -> Result<(), Failure> {
    let ProfileArgs { path, key, filter, sample, partitions, target_rows, format, timezone, machine } = args;
    let session_options = Options { threads: machine.threads, timezone, ..Options::default() };
    let options = ProfileOptions { key, filter, sample, partitions, target_rows };
    let report = profile_with_progress(&path, &options, session_options).await?;
    match format {
        ViewFormat::Table => print(profile_view(&report)).await.map(drop),
        ViewFormat::Json => print_json(&report).await,
    }
}

pub async fn profile_with_progress(
    path: &str,
    options: &ProfileOptions,
    session_options: Options,
) -> Result<ProfileReport, Failure> {
    let session = LastingSession::new(session_options, Catalog::default())?;
    let rows_read = Arc::new(AtomicU64::new(0));
    let watched = rows_read.clone();
    let _progress = Progress::start(move || (watched.load(Ordering::Relaxed), None));
    profile_path(path, options, session.state(), &rows_read)
        .await
        .map_err(|error| Failure::from(error).pointing_into("--where", options.filter.as_deref().unwrap_or_default()))
}
