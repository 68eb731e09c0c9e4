//! A tape is a sequence of bytes that is written once and read from the start.
//!
//! Its pages stay in memory up to an allowance, so a small run never touches the disk. The rest share one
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
    /// The offsets of free small extents, and of free large ones.
    free: [Vec<u64>; 2],
}

/// A stretch of a tape: one page in memory, or pages that lie together in the file.
enum Extent {
    InMemory(Arc<Vec<u8>>),
    OnDisk { offset: u64, len: usize, is_large: bool },
}

/// An extent, and an offset in it.
type Position = (usize, usize);

/// A long tape takes the file in large extents, or the list of them would itself outgrow the budget.
const SMALL_EXTENTS: usize = 16;
const PAGES_PER_LARGE_EXTENT: usize = 256;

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
        let state = Mutex::new(State { spare_memory_bytes: memory_bytes, ..State::default() });
        Arc::new(Self { page_bytes, state })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    fn extent_bytes(&self, is_large: bool) -> usize {
        self.page_bytes * if is_large { PAGES_PER_LARGE_EXTENT } else { 1 }
    }
}

struct Tape {
    scratch: Arc<Scratch>,
    extents: Vec<Extent>,
}

impl Tape {
    fn push_page(&mut self, page: &[u8]) -> io::Result<()> {
        let mut state = self.scratch.state();
        let is_large = self.extents.len() >= SMALL_EXTENTS;
        let at = if let Some(Extent::OnDisk { offset, len, is_large }) = self.extents.last_mut()
            && *len + page.len() <= self.scratch.extent_bytes(*is_large)
        {
            *offset + std::mem::replace(len, *len + page.len()) as u64
        } else if let Some(left) = state.spare_memory_bytes.checked_sub(page.len()) {
            state.spare_memory_bytes = left;
            self.extents.push(Extent::InMemory(Arc::new(page.to_vec())));
            return Ok(());
        } else {
            let offset = state.free[usize::from(is_large)].pop().unwrap_or(state.file_bytes);
            state.file_bytes = state.file_bytes.max(offset + self.scratch.extent_bytes(is_large) as u64);
            self.extents.push(Extent::OnDisk { offset, len: page.len(), is_large });
            offset
        };
        state.file_at(at).and_then(|file| file.write_all(page)).map_err(explained)
    }

    /// The page at a position, and the position after it.
    fn page(&self, (extent, start): Position) -> io::Result<(Arc<Vec<u8>>, Position)> {
        match self.extents[extent] {
            Extent::InMemory(ref page) => Ok((page.clone(), (extent + 1, 0))),
            Extent::OnDisk { offset, len, .. } => {
                let end = len.min(start + self.scratch.page_bytes);
                let mut page = vec![0; end - start];
                let mut state = self.scratch.state();
                let file = state.file_at(offset + start as u64);
                file.and_then(|file| file.read_exact(&mut page)).map_err(explained)?;
                Ok((Arc::new(page), if end == len { (extent + 1, 0) } else { (extent, end) }))
            }
        }
    }
}

impl Drop for Tape {
    fn drop(&mut self) {
        let mut state = self.scratch.state();
        for extent in self.extents.drain(..) {
            match extent {
                Extent::InMemory(page) => state.spare_memory_bytes += page.len(),
                Extent::OnDisk { offset, is_large, .. } => state.free[usize::from(is_large)].push(offset),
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
        Self { tape: Tape { scratch: scratch.clone(), extents: Vec::new() }, page: Vec::new() }
    }

    pub fn finish(mut self) -> io::Result<TapeReader> {
        self.flush()?;
        Ok(TapeReader { tape: Arc::new(self.tape), next: (0, 0), page: Arc::default(), at: 0 })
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
            self.tape.push_page(&self.page)?;
            self.page.clear();
        }
        Ok(())
    }
}

/// A clone reads on from the same place. The tape is freed with its last reader.
#[derive(Clone)]
pub struct TapeReader {
    tape: Arc<Tape>,
    next: Position,
    page: Arc<Vec<u8>>,
    at: usize,
}

impl TapeReader {
    pub fn is_at_end(&self) -> bool {
        self.at == self.page.len() && self.next.0 == self.tape.extents.len()
    }
}

impl Read for TapeReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.at == self.page.len() && !self.is_at_end() {
            (self.page, self.next) = self.tape.page(self.next)?;
            self.at = 0;
        }
        let read = (&self.page[self.at..]).read(buffer)?;
        self.at += read;
        Ok(read)
    }
}
