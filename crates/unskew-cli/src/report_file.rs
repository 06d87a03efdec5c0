//! The file of `--report`: checked before the run, and in place whole after it.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;
use tempfile::NamedTempFile;
use unskew_core::Report;

use crate::failure::Failure;

pub struct ReportFile {
    path: PathBuf,
    draft: NamedTempFile,
}

impl ReportFile {
    /// Refuses a path that is, or lies in, one of `in_use`: the run's inputs and its result.
    /// Of existing files, only an earlier report is replaced.
    pub fn prepare(path: &Path, in_use: &[PathBuf]) -> Result<Self, Failure> {
        let refuse = |why: &dyn std::fmt::Display| Failure::cannot("write the report", path.display(), why);
        let place = resolved(path);
        if let Some(used) = in_use.iter().find(|used| place.starts_with(resolved(used))) {
            return Err(refuse(&format_args!("this run uses {} for an input or its result", used.display())));
        }
        if !is_replaceable(&place).map_err(|error| refuse(&error))? {
            return Err(refuse(&"the file exists and is not an earlier report"));
        }
        // Missing folders are made only when there is a report to put in them.
        let folder = place.ancestors().find(|folder| folder.is_dir()).unwrap_or(&place);
        // Made as any other file is, since a temporary one would be for its owner alone.
        let draft = tempfile::Builder::new().prefix(".unskew-").make_in(folder, |draft| fs::File::create_new(draft));
        Ok(Self { draft: draft.map_err(|error| refuse(&error))?, path: place })
    }

    pub fn write(mut self, report: &impl Serialize) -> Result<(), Failure> {
        let write = || -> io::Result<()> {
            writeln!(self.draft, "{}", serde_json::to_string_pretty(report)?)?;
            self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
            self.draft.persist(&self.path)?;
            Ok(())
        };
        write().map_err(|error| Failure::cannot("write the report", self.path.display(), error))
    }
}

fn is_replaceable(path: &Path) -> io::Result<bool> {
    match fs::File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
        Err(error) => Err(error),
        Ok(file) => {
            Ok(file.metadata()?.len() == 0 || serde_json::from_reader::<_, Report>(io::BufReader::new(file)).is_ok())
        }
    }
}

/// The path without links or `..`, as far as it exists.
fn resolved(path: &Path) -> PathBuf {
    let path = Path::new(".").join(path);
    let resolve = |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
    // Collecting drops the slash that joining an empty rest leaves.
    path.ancestors().find_map(resolve).map_or_else(|| path.clone(), |place| place.components().collect())
}
