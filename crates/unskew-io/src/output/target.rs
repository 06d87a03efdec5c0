//! Where a result goes, and whether it may.

use std::fs::{self, Metadata};
use std::io;
use std::path::{Path, PathBuf};

use datafusion::error::{DataFusionError, Result};

use super::WriteMode;
use crate::error::{InFile, file_error};
use crate::format::{FileName, Format, format_of};
use crate::listing::{is_hidden, list, local_path, or_current, refuse_logged_table};
use crate::parquet_files::Footer;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Parquet,
    /// With this separator.
    Csv(u8),
    Json,
}

impl Kind {
    pub fn format(self) -> Format {
        match self {
            Self::Parquet => Format::Parquet,
            Self::Csv(_) => Format::Csv,
            Self::Json => Format::Json,
        }
    }
}

#[derive(Debug)]
pub(super) struct Target {
    /// As the user wrote it.
    pub shown: PathBuf,
    /// Absolute and with links followed, so that a link keeps pointing at the result.
    pub path: PathBuf,
    pub kind: Kind,
    pub is_folder: bool,
    pub mode: WriteMode,
}

impl Target {
    pub fn new(shown: &Path, mode: WriteMode) -> Result<Self> {
        let shown = local_path(shown)?;
        let name = FileName::of(shown);
        let is_plain = !name.compression.is_compressed();
        // The dot in `rate=0.5` starts no extension.
        let names_folder = (name.extension.is_empty() && is_plain)
            || (name.stem.contains('=') && name.extension.bytes().all(|byte| byte.is_ascii_digit()) && is_plain)
            || shown.to_string_lossy().ends_with(std::path::is_separator);
        let kind = match name.extension.as_str() {
            _ if names_folder => Kind::Parquet,
            "parquet" if is_plain => Kind::Parquet,
            "csv" | "tsv" if is_plain => Kind::Csv(name.separator()),
            "json" | "jsonl" | "ndjson" if is_plain => Kind::Json,
            _ => {
                let known = ".parquet, .csv, .tsv, .json or .jsonl, or none for a folder of Parquet files";
                return Err(file_error(shown, format!("unknown output format. The extension must be {known}")));
            }
        };
        let path = resolve(shown).in_file(shown)?;
        // Spark's `x.parquet` is a folder, and stays one.
        let is_folder = names_folder || (kind == Kind::Parquet && path.is_dir());
        Ok(Self { shown: shown.to_owned(), path, kind, is_folder, mode })
    }

    /// Fails unless the mode allows writing here now. Returns what is here.
    pub fn check(&self) -> Result<Option<Metadata>> {
        self.path.ancestors().try_for_each(|folder| refuse_logged_table(folder, &self.shown))?;
        let existing = match fs::symlink_metadata(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            found => found.in_file(&self.shown)?,
        };
        if self.mode == WriteMode::Refuse {
            return Err(self.exists());
        }
        match (self.is_folder, existing.is_dir(), existing.is_file()) {
            (true, true, _) if self.mode == WriteMode::Overwrite => self.check_holds_one_table()?,
            (true, true, _) | (false, _, true) => {}
            (true, ..) => {
                return Err(file_error(&self.shown, "is not a folder, but a path without an extension must be"));
            }
            (false, ..) => return Err(file_error(&self.shown, "is not a regular file, so it is left as it is")),
        }
        Ok(Some(existing))
    }

    pub fn exists(&self) -> DataFusionError {
        file_error(&self.shown, "already exists. Use --mode overwrite to replace it, or --mode append to add to it")
    }

    /// Overwriting deletes the folder, so a slip such as `-o data` must not cost the user's other files.
    fn check_holds_one_table(&self) -> Result<()> {
        let refuse = |stranger: &Path| {
            let stranger = stranger.strip_prefix(&self.path).unwrap_or(stranger).display();
            file_error(&self.shown, format!("is not overwritten, since it holds something besides a table: {stranger}"))
        };
        let mut only_parts = true;
        if let Some(stranger) = find_stranger(&self.path, &mut only_parts).in_file(&self.shown)? {
            return Err(refuse(&stranger));
        }
        if only_parts {
            return Ok(());
        }
        // Files that no engine named may be a table each. In one table, columns are only ever added.
        let mut tables = Vec::new();
        for file in list(&self.path)?.files {
            let schema = Footer::read(&file, &"UTC".into()).map_err(|_| refuse(&file.path))?.schema;
            let names: Vec<_> = schema.fields().iter().map(|field| field.name().to_lowercase()).collect();
            tables.push((names, file.path));
        }
        let widest = tables.iter().map(|(names, _)| names).max_by_key(|names| names.len());
        let fits = |names: &[String]| widest.is_some_and(|widest| names.iter().all(|name| widest.contains(name)));
        tables.iter().find(|(names, _)| !fits(names)).map_or(Ok(()), |(_, path)| Err(refuse(path)))
    }
}

/// The first thing in `folder` that is not a table's data, partition or marker.
fn find_stranger(folder: &Path, only_parts: &mut bool) -> io::Result<Option<PathBuf>> {
    const MARKERS: [&str; 6] = ["_SUCCESS", "_metadata", "_common_metadata", "_started_", "_committed_", ".DS_Store"];
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let (path, name) = (entry.path(), entry.file_name());
        let name = name.to_string_lossy();
        let stranger = if entry.file_type()?.is_dir() {
            match name.as_ref() {
                "_temporary" => None,
                _ if name.contains('=') => find_stranger(&path, only_parts)?,
                _ => Some(path),
            }
        } else if name.ends_with(".crc") || MARKERS.iter().any(|marker| name.starts_with(marker)) {
            None
        } else {
            let is_part = name.starts_with("part-");
            *only_parts &= is_part;
            let is_data = format_of(&path).is_some_and(|format| is_part || format == Format::Parquet);
            (!is_data || is_hidden(&entry.file_name())).then_some(path)
        };
        if stranger.is_some() {
            return Ok(stranger);
        }
    }
    Ok(None)
}

/// Like `canonicalize`, for a path whose last parts need not exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    match (fs::canonicalize(or_current(path)), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, ..) => resolved,
    }
}
