//! Rows whose date could be day-first or month-first, kept until some other row settles which.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::sync::Arc;

use tempfile::SpooledTempFile;

use crate::layout::Layout;

const IN_MEMORY_BYTES: usize = 64 << 10;

pub(crate) struct PostponedRow {
    pub layout: Arc<Layout>,
    pub line: u64,
    pub record: Vec<u8>,
}

pub(crate) struct Postponed {
    /// Each layout with its number of rows.
    layouts: Vec<(Arc<Layout>, u64)>,
    rows: BufWriter<SpooledTempFile>,
}

impl Postponed {
    pub fn new() -> Self {
        Self { layouts: Vec::new(), rows: BufWriter::new(SpooledTempFile::new(IN_MEMORY_BYTES)) }
    }

    pub fn push(&mut self, layout: &Arc<Layout>, line: u64, record: &[u8]) -> io::Result<()> {
        match self.layouts.last_mut() {
            Some((last, rows)) if Arc::ptr_eq(last, layout) => *rows += 1,
            _ => self.layouts.push((layout.clone(), 1)),
        }
        self.rows.write_all(&line.to_le_bytes())?;
        self.rows.write_all(&(record.len() as u64).to_le_bytes())?;
        self.rows.write_all(record)
    }

    pub fn into_rows(self) -> io::Result<impl Iterator<Item = io::Result<PostponedRow>>> {
        let mut file = self.rows.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind()?;
        let mut file = BufReader::new(file);
        let layouts =
            self.layouts.into_iter().flat_map(|(layout, rows)| std::iter::repeat_n(layout, rows as usize));
        Ok(layouts.map(move |layout| {
            let mut words = [[0; 8]; 2];
            file.read_exact(words.as_flattened_mut())?;
            let [line, len] = words.map(u64::from_le_bytes);
            let mut record = vec![0; len as usize];
            file.read_exact(&mut record)?;
            Ok(PostponedRow { layout, line, record })
        }))
    }
}
