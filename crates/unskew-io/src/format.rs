//! What a file's name says about its contents.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Parquet,
    Csv,
    Json,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Parquet => "Parquet",
            Self::Csv => "CSV",
            Self::Json => "JSON Lines",
        })
    }
}

/// A file's name, taken apart: `sales.tsv.gz` has the stem `sales` and the extension `tsv`.
pub(crate) struct FileName {
    pub stem: String,
    pub extension: String,
    pub compression: FileCompressionType,
}

impl FileName {
    /// All parts are in lower case.
    pub fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        let (name, compression) = match name.rsplit_once('.') {
            Some((rest, "gz" | "gzip")) => (rest, FileCompressionType::GZIP),
            Some((rest, "zst" | "zstd")) => (rest, FileCompressionType::ZSTD),
            _ => (name.as_str(), FileCompressionType::UNCOMPRESSED),
        };
        let (stem, extension) = name.rsplit_once('.').unwrap_or((name, ""));
        Self { stem: stem.to_owned(), extension: extension.to_owned(), compression }
    }

    pub fn format(&self) -> Option<Format> {
        match self.extension.as_str() {
            "parquet" | "parq" | "pq" => Some(Format::Parquet),
            "csv" | "tsv" | "psv" | "txt" => Some(Format::Csv),
            "json" | "jsonl" | "ndjson" => Some(Format::Json),
            _ => None,
        }
    }

    /// The separator that the extension promises.
    pub fn separator(&self) -> u8 {
        match self.extension.as_str() {
            "tsv" => b'\t',
            "psv" => b'|',
            _ => b',',
        }
    }
}

/// The format of an existing file. Hive gives its Parquet files no extension, so those are known by their first bytes.
pub(crate) fn format_of(path: &Path) -> Option<Format> {
    FileName::of(path).format().or_else(|| {
        let mut magic = [0; 4];
        File::open(path).ok()?.read_exact(&mut magic).ok()?;
        (&magic == b"PAR1").then_some(Format::Parquet)
    })
}
