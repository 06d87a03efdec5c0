//! A hidden folder beside the target, in which the result is built before one rename shows it.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use datafusion::error::Result;
use tempfile::TempDir;

use super::WriteMode;
use super::target::Target;
use crate::error::{InFile, file_error};

const PREFIX: &str = ".unskew-";
const RANDOM_LETTERS: usize = 12;

/// Dropping it removes all that was written, or after a commit all that was replaced.
pub(super) struct Staging<'a> {
    target: &'a Target,
    /// What was at the target when the query started.
    before: Option<Metadata>,
    folder: TempDir,
    /// The file or folder that becomes the target.
    result: PathBuf,
    file: PathBuf,
}

impl<'a> Staging<'a> {
    pub fn new(target: &'a Target, before: Option<Metadata>) -> Result<Self> {
        let adds_file = target.is_folder && target.mode == WriteMode::Append;
        let create = || {
            // Missing parents are made only by the commit.
            let mut parents = target.path.ancestors().skip(usize::from(!adds_file));
            let parent = parents.find(|parent| parent.exists()).ok_or(io::ErrorKind::NotFound)?;
            let folder = tempfile::Builder::new().prefix(PREFIX).rand_bytes(RANDOM_LETTERS).tempdir_in(parent)?;
            let result = folder.path().join("result");
            let mut file = result.clone();
            if target.is_folder {
                fs::create_dir(&result)?;
                // Appended files sort after the earlier ones, and the random part keeps simultaneous writers apart.
                let earlier = fs::read_dir(&target.path).ok().filter(|_| adds_file).into_iter().flatten().flatten();
                let number = earlier.filter(|entry| entry.file_name().to_string_lossy().starts_with("part-")).count();
                let name = folder.path().file_name().unwrap_or_default().to_string_lossy();
                file.push(format!("part-{number:05}-{}.parquet", name.trim_start_matches(PREFIX)));
            }
            Ok(Self { target, before, folder, result, file })
        };
        create().map_err(|error: io::Error| file_error(&target.shown, format!("cannot be written ({})", error.kind())))
    }

    /// The one file to write.
    pub fn file(&self) -> &Path {
        &self.file
    }

    pub fn commit(self) -> Result<()> {
        let Target { shown, path, mode, is_folder, .. } = self.target;
        let Some(now) = self.target.check()? else {
            path.parent().map_or(Ok(()), fs::create_dir_all).in_file(shown)?;
            return rename_to_new(&self.result, path).map_err(|error| match error.kind() {
                io::ErrorKind::AlreadyExists | io::ErrorKind::DirectoryNotEmpty => self.target.exists(),
                _ => file_error(shown, error),
            });
        };
        if *mode == WriteMode::Append {
            let stamp = |metadata: &Metadata| (metadata.len(), metadata.modified().ok());
            if !self.before.as_ref().is_some_and(|before| *is_folder || stamp(before) == stamp(&now)) {
                return Err(file_error(
                    shown,
                    "was changed by another program while the query ran, so nothing was added",
                ));
            }
            if *is_folder {
                return rename_to_new(&self.file, &path.join(self.file.file_name().unwrap_or_default())).in_file(shown);
            }
        }
        // A result that replaces a private one is private too.
        fs::set_permissions(&self.result, now.permissions()).in_file(shown)?;
        if *is_folder { self.replace_folder() } else { fs::rename(&self.result, path).in_file(shown) }
    }

    fn replace_folder(self) -> Result<()> {
        let Target { shown, path, .. } = self.target;
        if rename_at_once(&self.result, path, true).is_ok() {
            return Ok(());
        }
        let old = self.folder.path().join("old");
        fs::rename(path, &old).in_file(shown)?;
        fs::rename(&self.result, path).map_err(|error| match fs::rename(&old, path) {
            Ok(()) => file_error(shown, error),
            Err(_) => {
                file_error(shown, format!("{error}. The old table is in {}", self.folder.keep().join("old").display()))
            }
        })
    }
}

/// Renames without replacing. Where the file system cannot promise that, the check just before must do.
fn rename_to_new(from: &Path, to: &Path) -> io::Result<()> {
    match rename_at_once(from, to, false) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => fs::rename(from, to),
        done => done,
    }
}

/// In one step, either swaps two paths or moves one to a name that is free.
#[cfg(any(target_os = "linux", target_os = "macos"))]
fn rename_at_once(from: &Path, to: &Path, swap: bool) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    Ok(renameat_with(CWD, from, CWD, to, if swap { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE })?)
}

#[cfg(not(any(target_os = "linux", target_os = "macos")))]
fn rename_at_once(_from: &Path, _to: &Path, _swap: bool) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
