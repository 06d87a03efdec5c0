//! Finds the files of a table. This is the only code that turns a table's path into files.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use datafusion::common::plan_err;
use datafusion::error::Result;
use object_store::ObjectMeta;

use crate::error::{InFile, file_error};
use crate::format::{Format, format_of};

/// Folders whose presence means that a log, not the listing, says which files belong to a table.
const TABLE_LOGS: [(&str, &str); 2] = [("_delta_log", "Delta Lake"), (".hoodie", "Hudi")];

#[derive(Debug)]
pub(crate) struct DataFile {
    /// As the user would write it.
    pub path: PathBuf,
    pub object: ObjectMeta,
}

pub(crate) struct Listing {
    /// The folder below which `key=value` folders are columns.
    pub base: PathBuf,
    pub format: Format,
    /// In path order, and never empty.
    pub files: Vec<DataFile>,
}

/// Lists a file, a folder or a glob.
pub(crate) fn list(location: &Path) -> Result<Listing> {
    let path = local_path(location)?;
    let mut walk = Walk::default();
    // A name that exists is taken literally, whatever brackets or stars it holds.
    let base = path.ancestors().find(|ancestor| or_current(ancestor).exists()).unwrap_or(path);
    let pattern = path.strip_prefix(base).unwrap_or(path).to_string_lossy();
    if pattern.contains(['*', '?', '[']) {
        walk.add_matches(base, &pattern)?;
    } else {
        walk.add(path)?;
    }
    let mut files = walk.files;
    files.sort_by(|a, b| a.path.cmp(&b.path));
    files.dedup_by(|a, b| a.path == b.path);
    Ok(Listing { base: base.to_owned(), format: common_format(path, &files)?, files })
}

/// Refuses URLs, which would otherwise pass for odd relative paths.
pub(crate) fn local_path(location: &Path) -> Result<&Path> {
    match location.to_str().and_then(|text| text.split_once("://")) {
        Some(("file", path)) => Ok(Path::new(path)),
        // Only the scheme is shown, since the rest of a URL may hold a password.
        Some((scheme, _)) if scheme.chars().all(|c| c.is_ascii_alphanumeric()) => {
            plan_err!("{scheme}:// URLs are not supported: tables and results must be local files")
        }
        _ if location.as_os_str().is_empty() => plan_err!("the path is empty"),
        _ => Ok(location),
    }
}

/// The empty path, which is the parent of a bare file name, stands for the current folder.
pub(crate) fn or_current(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}

/// Spark's rule for markers, checksums and work in progress.
pub(crate) fn is_hidden(name: &OsStr) -> bool {
    let name = name.to_string_lossy();
    name.starts_with('.')
        || (name.starts_with('_') && !name.contains('='))
        || [".crc", "._COPYING_", "_$folder$"].iter().any(|suffix| name.ends_with(suffix))
}

/// Fails if `folder` is a table with a transaction log. The message is about `shown`.
pub(crate) fn refuse_logged_table(folder: &Path, shown: &Path) -> Result<()> {
    let Some((log, kind)) = TABLE_LOGS.iter().find(|(log, _)| folder.join(log).exists()) else { return Ok(()) };
    let log = folder.join(log);
    let problem = format!(
        "belongs to a {kind} table (see {}), which unskew cannot read or write yet. \
         As plain Parquet its files would give wrong rows",
        log.display()
    );
    Err(file_error(shown, problem))
}

#[derive(Default)]
struct Walk {
    files: Vec<DataFile>,
    plain_folders: HashSet<PathBuf>,
}

impl Walk {
    fn add_matches(&mut self, base: &Path, pattern: &str) -> Result<()> {
        let shown = base.join(pattern);
        let escaped = Path::new(&glob::Pattern::escape(&base.to_string_lossy())).join(pattern);
        // The glob crate drops a leading `./` from its matches, so paths are rebuilt from what lies below the base.
        let depth = base.iter().filter(|name| *name != ".").count();
        for found in glob::glob(&escaped.to_string_lossy()).in_file(&shown)? {
            let found = found.in_file(&shown)?;
            let below: PathBuf = found.iter().filter(|name| *name != ".").skip(depth).collect();
            if !below.iter().any(is_hidden) {
                self.add(&base.join(below))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &Path) -> Result<()> {
        let real = fs::canonicalize(path).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => file_error(path, "no such file or folder"),
            _ => file_error(path, error),
        })?;
        for folder in real.ancestors().skip(1) {
            if !self.plain_folders.insert(folder.to_owned()) {
                break;
            }
            refuse_logged_table(folder, path)?;
        }
        self.add_resolved(path, &real, &fs::metadata(&real).in_file(path)?)
    }

    fn add_resolved(&mut self, path: &Path, real: &Path, metadata: &Metadata) -> Result<()> {
        if metadata.is_dir() {
            return self.add_folder(path, real);
        }
        if !metadata.is_file() {
            return Err(file_error(path, "is not a regular file. Save a pipe's contents to a file first"));
        }
        let object = ObjectMeta {
            location: object_store::path::Path::from_absolute_path(real).in_file(path)?,
            last_modified: metadata.modified().in_file(path)?.into(),
            size: metadata.len(),
            e_tag: None,
            version: None,
        };
        self.files.push(DataFile { path: path.to_owned(), object });
        Ok(())
    }

    fn add_folder(&mut self, path: &Path, real: &Path) -> Result<()> {
        refuse_logged_table(real, path)?;
        for entry in fs::read_dir(real).in_file(path)? {
            let entry = entry.in_file(path)?;
            let name = entry.file_name();
            if is_hidden(&name) {
                continue;
            }
            let path = path.join(&name);
            let metadata = entry.metadata().in_file(&path)?;
            if metadata.is_symlink() {
                self.add(&path)?;
            } else {
                self.add_resolved(&path, &entry.path(), &metadata)?;
            }
        }
        Ok(())
    }
}

/// A file of another format is an error: leaving it out could drop rows unnoticed.
fn common_format(table: &Path, files: &[DataFile]) -> Result<Format> {
    let advice = if files.len() > 1 { ". Choose the table's files with a glob, such as *.parquet" } else { "" };
    let format = |file: &DataFile| {
        let known = ".parquet, .csv, .tsv, .json or .jsonl, and text may end in .gz or .zst";
        format_of(&file.path)
            .ok_or_else(|| file_error(&file.path, format!("unknown file type. Tables are {known}{advice}")))
    };
    let first = files.first().ok_or_else(|| file_error(table, "no data files found"))?;
    let expected = format(first)?;
    for file in files {
        let found = format(file)?;
        if found != expected {
            return Err(file_error(
                &file.path,
                format!("is {found}, but {} is {expected}{advice}", first.path.display()),
            ));
        }
    }
    Ok(expected)
}
