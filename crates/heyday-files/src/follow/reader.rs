//! The threads that read a followed run's sources. Each sends its blocks to the one thread that counts.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread;

use anyhow::{Context, Result};
use heyday_input::{Block, Blocks, Error, LastLayout, Origin, Pace, Spec, decode_as};

use super::log_file::LogFile;
use crate::{Pass, Run};

/// The channel closes once every source has ended, which a regular file never does.
pub fn start_readers(run: &Run) -> Result<Receiver<Result<Block, Error>>> {
    let (sender, receiver) = mpsc::sync_channel(1);
    for source in &run.sources {
        let reader = SourceReader {
            origin: source.origin.clone(),
            spec: run.spec.clone(),
            last_layout: LastLayout::default(),
            zstd_window_bytes: run.budget.zstd_window_bytes,
            sender: sender.clone(),
        };
        let name = source.origin.name.clone();
        match source.regular_file() {
            Some(path) => reader.start_log(File::open(path).context(name)?, path.into()),
            None => reader.start(source.open(Pass::First)),
        }
    }
    Ok(receiver)
}

#[derive(Clone)]
struct SourceReader {
    origin: Origin,
    spec: Arc<Spec>,
    last_layout: LastLayout,
    zstd_window_bytes: usize,
    sender: SyncSender<Result<Block, Error>>,
}

impl SourceReader {
    /// Each file of a rotated log gets a thread of its own, since the old one may still be written to.
    fn start_log(self, file: File, path: PathBuf) {
        let next_reader = self.clone();
        self.start(LogFile::new(file, path.clone(), move |next_file| next_reader.start_log(next_file, path)));
    }

    fn start(self, raw: io::Result<impl Read + Send + 'static>) {
        thread::spawn(move || {
            if let Err(error) = self.send_all(raw) {
                // If nobody is listening, the run is ending anyway.
                let _ = self.sender.send(Err(error));
            }
        });
    }

    fn send_all(&self, raw: io::Result<impl Read + Send + 'static>) -> Result<(), Error> {
        let text = raw.and_then(|raw| decode_as(raw, self.zstd_window_bytes, self.spec.encoding));
        let text = text.map_err(|cause| Error::Read { file: self.origin.name.clone(), cause })?;
        let mut blocks = Blocks::new(text, self.origin.clone(), self.spec.clone(), Pace::Prompt)
            .with_last_layout(self.last_layout.clone());
        loop {
            let mut block = Block::default();
            if !blocks.next(&mut block)? || self.sender.send(Ok(block)).is_err() {
                return Ok(());
            }
        }
    }
}
