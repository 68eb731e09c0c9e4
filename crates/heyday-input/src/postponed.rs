//! Rows whose date could be day-first or month-first, kept until some other row settles which.

use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::sync::Arc;

use heyday_core::temporary;
use serde::{Deserialize, Serialize};
use tempfile::SpooledTempFile;

use crate::Error;
use crate::layout::Layout;

const IN_MEMORY_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
struct StoredRow<'a> {
    line: u64,
    #[serde(with = "serde_bytes")]
    record: &'a [u8],
}

pub(crate) struct Postponed {
    /// Each layout with its number of rows.
    layouts: Vec<(Arc<Layout>, u64)>,
    rows: BufWriter<SpooledTempFile>,
    /// For one encoded row at a time, so it has room for the longest.
    buffer: Vec<u8>,
}

impl Postponed {
    pub fn new() -> Self {
        let rows = BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES));
        Self { layouts: Vec::new(), rows, buffer: Vec::new() }
    }

    pub fn push(&mut self, layout: &Arc<Layout>, line: u64, record: &[u8]) -> Result<(), Error> {
        match self.layouts.last_mut() {
            Some((last, rows)) if Arc::ptr_eq(last, layout) => *rows += 1,
            _ => self.layouts.push((layout.clone(), 1)),
        }
        self.buffer.clear();
        self.buffer = temporary::append(&StoredRow { line, record }, std::mem::take(&mut self.buffer));
        self.rows.write_all(&self.buffer).map_err(Error::Temporary)
    }

    /// Visits each row's layout, line and text.
    pub fn for_each<E: From<Error>>(
        mut self,
        mut visit: impl FnMut(&Arc<Layout>, u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        self.rows.rewind().map_err(Error::Temporary)?;
        let mut file = BufReader::new(self.rows.get_mut());
        self.buffer.resize(self.buffer.capacity(), 0);
        for (layout, rows) in &self.layouts {
            for _ in 0..*rows {
                let read = postcard::from_io((&mut file, &mut self.buffer));
                let (StoredRow { line, record }, _) =
                    read.map_err(|cause| Error::Temporary(io::Error::other(cause)))?;
                visit(layout, line, record)?;
            }
        }
        Ok(())
    }
}
