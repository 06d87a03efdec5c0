//! The file in which a stored shuffle keeps the runs that memory cannot hold. Any run can be read by itself.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::{exec_datafusion_err, internal_datafusion_err};
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::spill_file::{SpillFile, SpillWriter};
use parking_lot::Mutex;

/// Makes its file at the first write, and removes it when no run is left.
pub(super) struct SpillArea {
    runtime: Arc<RuntimeEnv>,
    file: Mutex<Option<OpenFile>>,
}

struct OpenFile {
    writer: Box<dyn SpillWriter>,
    reader: File,
    length: u64,
    _removed_on_drop: Arc<dyn SpillFile>,
}

/// One batch, as an Arrow stream somewhere in the file.
pub(super) struct Spilled {
    area: Arc<SpillArea>,
    start: u64,
    length: usize,
}

impl SpillArea {
    pub(super) fn new(runtime: Arc<RuntimeEnv>) -> Arc<Self> {
        Arc::new(Self { runtime, file: Mutex::new(None) })
    }

    pub(super) fn is_available(&self) -> bool {
        self.runtime.disk_manager.tmp_files_enabled()
    }

    pub(super) fn write(self: &Arc<Self>, batch: &RecordBatch) -> Result<Spilled> {
        let mut encoder = StreamWriter::try_new(Vec::new(), batch.schema_ref())?;
        encoder.write(batch)?;
        let bytes = encoder.into_inner()?;

        let mut file = self.file.lock();
        let file = match &mut *file {
            Some(file) => file,
            unopened => unopened.insert(self.open()?),
        };
        file.writer.write_all(&bytes)?;
        file.writer.flush()?;
        let start = file.length;
        file.length += bytes.len() as u64;
        Ok(Spilled { area: Arc::clone(self), start, length: bytes.len() })
    }

    fn open(&self) -> Result<OpenFile> {
        let file = self.runtime.disk_manager.create_tmp_file("storing a shuffle")?;
        let path = file.path().ok_or_else(|| exec_datafusion_err!("a stored shuffle can spill only to local files"))?;
        Ok(OpenFile { writer: file.open_writer()?, reader: File::open(path)?, length: 0, _removed_on_drop: file })
    }
}

impl Spilled {
    pub(super) fn read(&self) -> Result<RecordBatch> {
        let lost = || internal_datafusion_err!("a spilled run is missing");
        let mut bytes = vec![0; self.length];
        {
            let mut file = self.area.file.lock();
            let reader = &mut file.as_mut().ok_or_else(lost)?.reader;
            reader.seek(SeekFrom::Start(self.start))?;
            reader.read_exact(&mut bytes)?;
        }
        Ok(StreamReader::try_new(bytes.as_slice(), None)?.next().ok_or_else(lost)??)
    }
}

impl std::fmt::Debug for Spilled {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes at {}", self.length, self.start)
    }
}
