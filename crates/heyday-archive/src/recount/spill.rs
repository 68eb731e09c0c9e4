//! Rows in many partitions of one temporary file, so that each partition can be worked on in memory.
//!
//! A partition is a chain of blocks, each of which points to the one before, so the file's size costs no
//! memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use heyday_core::wire::Take;
use parking_lot::Mutex;

/// A block ends with the start and the length of the one before.
const LINK_BYTES: usize = 16;
const READ_BYTES: usize = 128 << 10;

struct Blocks {
    file: File,
    len: u64,
    /// The start and the length of each partition's last block.
    lasts: Vec<[u64; 2]>,
}

pub(crate) struct SpillFile {
    blocks: Mutex<Blocks>,
    /// For messages.
    folder: String,
}

impl SpillFile {
    pub fn new(len: usize, folder: &Path) -> Result<Arc<Self>> {
        let file = tempfile::tempfile_in(folder);
        let folder = format!("a temporary file in {}", folder.display());
        let blocks = Blocks { file: file.with_context(|| folder.clone())?, len: 0, lasts: vec![[0; 2]; len] };
        Ok(Arc::new(Self { blocks: Mutex::new(blocks), folder }))
    }

    pub fn len(&self) -> usize {
        self.blocks.lock().lasts.len()
    }

    /// One thread's buffers, of about `bytes` in all.
    pub fn writer(&self, bytes: usize) -> SpillWriter<'_> {
        let len = self.len();
        let block_bytes = (bytes / len).clamp(2_048, 64 << 10);
        SpillWriter { spill: self, buffers: vec![Vec::new(); len], block_bytes }
    }

    fn add(&self, part: usize, block: &mut Vec<u8>) -> Result<()> {
        let Blocks { file, len, lasts } = &mut *self.blocks.lock();
        block.extend(lasts[part].iter().flat_map(|word| word.to_le_bytes()));
        let written = file.seek(SeekFrom::Start(*len)).and_then(|_| file.write_all(block));
        written.with_context(|| self.folder.clone())?;
        lasts[part] = [*len, block.len() as u64];
        *len += block.len() as u64;
        block.clear();
        Ok(())
    }

    /// Runs of whole rows, in no particular order.
    pub fn read(self: &Arc<Self>, part: usize) -> impl Iterator<Item = Result<Vec<u8>>> + Send + use<> {
        let spill = self.clone();
        let mut next = self.blocks.lock().lasts[part];
        let mut read = move || -> io::Result<Vec<u8>> {
            let mut rows = Vec::new();
            while next[1] > 0 && rows.len() < READ_BYTES {
                let [start, len] = std::mem::take(&mut next);
                let known = rows.len();
                let mut blocks = spill.blocks.lock();
                rows.resize(known + len as usize, 0);
                blocks.file.seek(SeekFrom::Start(start))?;
                blocks.file.read_exact(&mut rows[known..])?;
                let link = rows.split_off(rows.len() - LINK_BYTES);
                next = [0, 1].map(|word| u64::from_le_bytes(link.as_chunks().0[word]));
            }
            Ok(rows)
        };
        let reads = std::iter::repeat_with(move || read().context("a temporary file"));
        reads.take_while(|rows| !rows.as_ref().is_ok_and(Vec::is_empty))
    }
}

/// Has `read` take one row after another.
pub(crate) fn each_row<'a>(rows: &'a [u8], mut read: impl FnMut(&mut Take<'a>) -> Option<()>) -> Result<()> {
    let mut from = Take(rows);
    while !from.0.is_empty() {
        read(&mut from).context("a temporary file is not what was written")?;
    }
    Ok(())
}

pub(crate) struct SpillWriter<'a> {
    spill: &'a SpillFile,
    buffers: Vec<Vec<u8>>,
    block_bytes: usize,
}

impl SpillWriter<'_> {
    pub fn len(&self) -> usize {
        self.buffers.len()
    }

    /// `write` adds one row of about `bytes` at most.
    #[inline]
    pub fn write(&mut self, part: usize, bytes: usize, write: impl FnOnce(&mut Vec<u8>)) -> Result<()> {
        let buffer = &mut self.buffers[part];
        if buffer.capacity() - buffer.len() < bytes + LINK_BYTES {
            if !buffer.is_empty() {
                self.spill.add(part, buffer)?;
            }
            buffer.shrink_to(self.block_bytes);
            buffer.reserve_exact(self.block_bytes);
        }
        write(buffer);
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        for (part, mut buffer) in self.buffers.into_iter().enumerate() {
            if !buffer.is_empty() {
                self.spill.add(part, &mut buffer)?;
            }
        }
        Ok(())
    }
}
