//! Reading a log as it grows, until it is rotated.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use same_file::Handle;

const POLL: Duration = Duration::from_millis(50);
/// A writer goes on using a renamed log until it is told to reopen it.
const QUIET_AFTER_RENAME: Duration = Duration::from_secs(30);
const MARK_BYTES: usize = 256;

/// One file of a log. It waits at the end for more, and ends only once another file has taken its place.
pub struct Tail<F> {
    handle: Handle,
    path: PathBuf,
    position: u64,
    /// The last bytes read. If they change, the file was emptied, even if it has grown again since.
    mark: Vec<u8>,
    last_news: Instant,
    /// Given the next file, once.
    on_rotation: Option<F>,
}

impl<F: FnOnce(File)> Tail<F> {
    pub fn new(file: File, path: PathBuf, on_rotation: F) -> io::Result<Self> {
        let handle = Handle::from_file(file)?;
        Ok(Self {
            handle,
            path,
            position: 0,
            mark: Vec::new(),
            last_news: Instant::now(),
            on_rotation: Some(on_rotation),
        })
    }

    fn was_emptied(&self) -> io::Result<bool> {
        let (mut file, mut found) = (self.handle.as_file(), Vec::new());
        file.seek(SeekFrom::Start(self.position - self.mark.len() as u64))?;
        file.take(self.mark.len() as u64).read_to_end(&mut found)?;
        Ok(found != self.mark)
    }

    /// Hands over to whatever file has the log's name now. During a rotation there may be none.
    fn hand_over(&mut self, even_if_same: bool) {
        if self.on_rotation.is_some()
            && let Ok(file) = File::open(&self.path)
            && (even_if_same
                || file.try_clone().and_then(Handle::from_file).is_ok_and(|new| new != self.handle))
            && let Some(on_rotation) = self.on_rotation.take()
        {
            self.last_news = Instant::now();
            on_rotation(file);
        }
    }
}

impl<F: FnOnce(File)> Read for Tail<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if self.was_emptied()? {
                self.hand_over(true);
                if self.on_rotation.is_none() {
                    return Ok(0);
                }
            } else if let read @ 1.. = self.handle.as_file().read(buffer)? {
                self.position += read as u64;
                self.mark.extend_from_slice(&buffer[read.saturating_sub(MARK_BYTES)..read]);
                self.mark.drain(..self.mark.len().saturating_sub(MARK_BYTES));
                self.last_news = Instant::now();
                self.hand_over(false);
                return Ok(read);
            } else if self.on_rotation.is_none() && self.last_news.elapsed() > QUIET_AFTER_RENAME {
                return Ok(0);
            }
            self.hand_over(false);
            std::thread::sleep(POLL);
        }
    }
}
