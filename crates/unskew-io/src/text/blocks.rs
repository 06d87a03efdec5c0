//! Reads a text file as blocks of whole records, and turns a place in it into a line number.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::PathBuf;

use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::error::DataFusionError;
use object_store::ObjectMeta;

use super::Syntax;
use crate::error::file_error;
use crate::format::FileName;
use crate::listing::DataFile;

/// Small enough to stay in the processor's cache while it is parsed.
const BLOCK_BYTES: usize = 512 << 10;
const LONGEST_RECORD: usize = 256 << 20;
pub(super) const BYTE_ORDER_MARK: char = '\u{feff}';
pub(super) const NOT_UTF8: &str = "the text is not UTF-8. Save the file as UTF-8, or convert it with iconv";

/// Something wrong with a file, and the offset in its text where that shows.
#[derive(Clone, Debug)]
pub(super) struct Problem {
    offset: Option<u64>,
    message: String,
}

impl Problem {
    pub fn new(message: impl Display) -> Self {
        Self { offset: None, message: message.to_string() }
    }

    pub fn at(offset: u64, message: impl Display) -> Self {
        Self { offset: Some(offset), message: message.to_string() }
    }
}

#[derive(Clone, Debug)]
pub(super) struct TextFile {
    pub path: PathBuf,
    pub object: ObjectMeta,
    pub compression: FileCompressionType,
}

impl TextFile {
    pub fn new(file: &DataFile) -> Self {
        Self { path: file.path.clone(), object: file.object.clone(), compression: FileName::of(&file.path).compression }
    }

    pub fn is_small(&self) -> bool {
        self.object.size < BLOCK_BYTES as u64 / 4
    }

    pub fn is_unchanged(&self) -> bool {
        let now = fs::metadata(&self.path).and_then(|now| Ok((now.len(), now.modified()?.into())));
        now.is_ok_and(|now| now == (self.object.size, self.object.last_modified))
    }

    /// The blocks in `range` of the uncompressed text. It must start and end between records.
    pub fn blocks(&self, syntax: Syntax, range: Range<u64>) -> Result<Blocks, Problem> {
        Ok(Blocks {
            reader: Some(self.reader(range.clone()).map_err(unreadable)?),
            syntax,
            offset: range.start,
            rest: Vec::new(),
        })
    }

    pub fn error(&self, problem: Problem) -> DataFusionError {
        match problem.offset.and_then(|offset| self.line_at(offset).ok()) {
            Some(line) => file_error(&self.path, format!("line {line}: {}", problem.message)),
            None => file_error(&self.path, problem.message),
        }
    }

    fn reader(&self, range: Range<u64>) -> io::Result<Box<dyn Read + Send>> {
        let mut file = File::open(&self.path)?;
        if !self.compression.is_compressed() {
            file.seek(SeekFrom::Start(range.start))?;
            return Ok(Box::new(file.take(range.end - range.start)));
        }
        let mut text = self.compression.convert_read(file)?;
        io::copy(&mut text.by_ref().take(range.start), &mut io::sink())?;
        Ok(Box::new(text.take(range.end - range.start)))
    }

    fn line_at(&self, offset: u64) -> io::Result<usize> {
        let (mut line, mut previous) = (1, 0);
        for byte in BufReader::new(self.reader(0..offset)?).bytes() {
            let byte = byte?;
            line += usize::from(byte == b'\r' || (byte == b'\n' && previous != b'\r'));
            previous = byte;
        }
        Ok(line)
    }
}

fn unreadable(error: io::Error) -> Problem {
    Problem::new(format!("cannot be read ({error})"))
}

pub(super) struct Block {
    pub offset: u64,
    bytes: Vec<u8>,
}

impl Block {
    pub fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    pub fn text(&self) -> Result<&str, Problem> {
        str::from_utf8(&self.bytes).map_err(|error| Problem::at(self.offset + error.valid_up_to() as u64, NOT_UTF8))
    }

    /// A problem with `part`, which is a slice of this block's text.
    pub fn problem(&self, part: &str, message: impl Display) -> Problem {
        Problem::at(self.offset_of(part), message)
    }

    pub fn offset_of(&self, part: &str) -> u64 {
        self.offset + (part.as_ptr().addr() - self.bytes.as_ptr().addr()) as u64
    }
}

pub(super) struct Blocks {
    /// `None` after the end, or an error.
    reader: Option<Box<dyn Read + Send>>,
    syntax: Syntax,
    offset: u64,
    /// The start of a record that the last block cut.
    rest: Vec<u8>,
}

impl Blocks {
    fn read(&mut self, mut reader: Box<dyn Read + Send>) -> Result<Option<Block>, Problem> {
        let mut bytes = std::mem::take(&mut self.rest);
        loop {
            let wanted = BLOCK_BYTES.max(bytes.len());
            bytes.reserve(wanted);
            if reader.by_ref().take(wanted as u64).read_to_end(&mut bytes).map_err(unreadable)? < wanted {
                break;
            }
            let last_line_end = match self.syntax {
                Syntax::Csv(dialect) => dialect.last_record_end(&bytes),
                Syntax::Json => memchr::memrchr2(b'\n', b'\r', &bytes),
            };
            if let Some(end) = last_line_end {
                self.rest = bytes.split_off(end + 1);
                self.reader = Some(reader);
                break;
            }
            if bytes.len() > LONGEST_RECORD {
                return Err(Problem::at(self.offset, "this row is over 256 MB long. Is a quote left open?"));
            }
        }
        let block = Block { offset: self.offset, bytes };
        self.offset = block.end();
        Ok((!block.bytes.is_empty()).then_some(block))
    }
}

impl Iterator for Blocks {
    type Item = Result<Block, Problem>;

    fn next(&mut self) -> Option<Self::Item> {
        let reader = self.reader.take()?;
        self.read(reader).transpose()
    }
}
