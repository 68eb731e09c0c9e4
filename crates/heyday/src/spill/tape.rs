//! Byte sequences that are written once and read from the start.
//!
//! Their pages stay in memory up to an allowance, so a small job never touches the disk. The rest share one
//! unnamed temporary file, which the system removes however the process ends.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, MutexGuard};

pub struct Scratch {
    page_bytes: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    spare_memory_bytes: usize,
    file: Option<File>,
    file_bytes: u64,
    free_offsets: Vec<u64>,
}

enum Page {
    InMemory(Arc<Vec<u8>>),
    OnDisk { offset: u64, len: u32 },
}

fn explained(error: io::Error) -> io::Error {
    io::Error::other(format!("cannot use a temporary file (TMPDIR says where they go): {error}"))
}

impl State {
    fn file_at(&mut self, offset: u64) -> io::Result<&mut File> {
        let file = match self.file.take() {
            Some(file) => file,
            None => tempfile::tempfile()?,
        };
        let file = self.file.insert(file);
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }
}

impl Scratch {
    pub fn new(memory_bytes: usize, page_bytes: usize) -> Arc<Self> {
        Arc::new(Self {
            page_bytes,
            state: Mutex::new(State { spare_memory_bytes: memory_bytes, ..State::default() }),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn store(&self, bytes: &[u8]) -> io::Result<Page> {
        let mut state = self.state();
        if let Some(left) = state.spare_memory_bytes.checked_sub(bytes.len()) {
            state.spare_memory_bytes = left;
            return Ok(Page::InMemory(Arc::new(bytes.to_vec())));
        }
        let offset = state.free_offsets.pop().unwrap_or(state.file_bytes);
        state.file_bytes = state.file_bytes.max(offset + self.page_bytes as u64);
        state.file_at(offset).and_then(|file| file.write_all(bytes)).map_err(explained)?;
        Ok(Page::OnDisk { offset, len: bytes.len() as u32 })
    }

    fn load(&self, page: &Page) -> io::Result<Arc<Vec<u8>>> {
        match *page {
            Page::InMemory(ref bytes) => Ok(bytes.clone()),
            Page::OnDisk { offset, len } => {
                let mut bytes = vec![0; len as usize];
                self.state()
                    .file_at(offset)
                    .and_then(|file| file.read_exact(&mut bytes))
                    .map_err(explained)?;
                Ok(Arc::new(bytes))
            }
        }
    }
}

struct Tape {
    scratch: Arc<Scratch>,
    pages: Vec<Page>,
}

impl Drop for Tape {
    fn drop(&mut self) {
        let mut state = self.scratch.state();
        for page in self.pages.drain(..) {
            match page {
                Page::InMemory(bytes) => state.spare_memory_bytes += bytes.len(),
                Page::OnDisk { offset, .. } => state.free_offsets.push(offset),
            }
        }
    }
}

pub struct TapeWriter {
    tape: Tape,
    page: Vec<u8>,
}

impl TapeWriter {
    pub fn new(scratch: &Arc<Scratch>) -> Self {
        Self { tape: Tape { scratch: scratch.clone(), pages: Vec::new() }, page: Vec::new() }
    }

    pub fn finish(mut self) -> io::Result<TapeReader> {
        self.flush()?;
        Ok(TapeReader { tape: Arc::new(self.tape), next_page: 0, page: Arc::default(), at: 0 })
    }
}

impl Write for TapeWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let page_bytes = self.tape.scratch.page_bytes;
        if self.page.len() == page_bytes {
            self.flush()?;
        }
        let len = bytes.len().min(page_bytes - self.page.len());
        self.page.extend_from_slice(&bytes[..len]);
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        if !self.page.is_empty() {
            self.tape.pages.push(self.tape.scratch.store(&self.page)?);
            self.page.clear();
        }
        Ok(())
    }
}

/// A clone reads on from the same place. The tape is freed with its last reader.
#[derive(Clone)]
pub struct TapeReader {
    tape: Arc<Tape>,
    next_page: usize,
    page: Arc<Vec<u8>>,
    at: usize,
}

impl TapeReader {
    pub fn is_at_end(&self) -> bool {
        self.at == self.page.len() && self.next_page == self.tape.pages.len()
    }
}

impl Read for TapeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.at == self.page.len()
            && let Some(page) = self.tape.pages.get(self.next_page)
        {
            (self.page, self.at, self.next_page) = (self.tape.scratch.load(page)?, 0, self.next_page + 1);
        }
        let read = (&self.page[self.at..]).read(buffer)?;
        self.at += read;
        Ok(read)
    }
}
