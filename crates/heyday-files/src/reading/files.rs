//! The blocks of all sources, in an order that never depends on timing.
//!
//! Inflating is slower than parsing, and one gzip file cannot be shared among threads. So where the order of rows does
//! not matter, several are open at once, and give a block each in turn.

use std::collections::VecDeque;

use heyday_input::{Block, Blocks, Compression, Error, Pace};

use super::Input;
use super::ahead::ReadAhead;
use crate::{Pass, Source};

enum Reader {
    Plain(Box<Blocks>),
    Compressed(ReadAhead),
}

struct OpenFile<'a> {
    source: &'a Source,
    reader: Reader,
    is_gzip: bool,
}

pub struct Files<'a> {
    input: Input<'a>,
    pass: Pass,
    most_open: usize,
    /// The first gives the next block.
    open: VecDeque<OpenFile<'a>>,
    unopened: &'a [Source],
    done_bytes: u64,
}

impl<'a> Files<'a> {
    pub fn new(input: Input<'a>, pass: Pass, most_open: usize) -> Self {
        Self { input, pass, most_open, open: VecDeque::new(), unopened: input.sources, done_bytes: 0 }
    }

    /// How far all sources have been read, before decompression.
    pub fn read_bytes(&self) -> u64 {
        self.done_bytes + self.open.iter().map(|open| open.source.read_bytes()).sum::<u64>()
    }

    /// Fills `block` with the next rows, and says whether there were any.
    pub fn next(&mut self, block: &mut Block) -> Result<bool, Error> {
        self.open_more()?;
        while let Some(open) = self.open.front_mut() {
            let has_rows = match &mut open.reader {
                Reader::Plain(blocks) => blocks.next(block)?,
                Reader::Compressed(blocks) => blocks.next(block)?,
            };
            if has_rows {
                self.open.rotate_left(1);
                return Ok(true);
            }
            self.done_bytes += open.source.read_bytes();
            self.open.pop_front();
            self.open_more()?;
        }
        Ok(false)
    }

    fn open_more(&mut self) -> Result<(), Error> {
        let Input { spec, budget, .. } = self.input;
        while self.open.len() < self.most_open
            && self.open.iter().all(|open| open.is_gzip)
            && let Some(source) = self.unopened.split_off_first()
        {
            let blocks = source.blocks(spec, Pace::Full, self.pass, budget.zstd_window_bytes)?;
            let compression = source.compression();
            let reader = match compression {
                Some(_) if budget.threads > 1 => Reader::Compressed(ReadAhead::start(blocks)),
                _ => Reader::Plain(Box::new(blocks)),
            };
            self.open.push_back(OpenFile { source, reader, is_gzip: compression == Some(Compression::Gzip) });
        }
        Ok(())
    }
}
