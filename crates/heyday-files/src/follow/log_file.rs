//! Reads a log as it grows, until it is rotated. A rotation either renames the log, or copies it and then empties
//! it. Either way the rest of the old content is read, and the new file is handed to a callback.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use same_file::Handle;

const POLL: Duration = Duration::from_millis(50);
/// A writer goes on using a renamed log until it is told to reopen it.
const QUIET_AFTER_RENAME: Duration = Duration::from_secs(30);
const MARK_BYTES: usize = 256;
/// File systems round the times of files.
const TIME_SLACK: Duration = Duration::from_secs(2);

/// One file of a log. It waits at the end for more, and ends only once another file has taken its place.
pub struct LogFile<F> {
    handle: Handle,
    path: PathBuf,
    position: u64,
    /// The last bytes read. If they change, the file was emptied, even if it has grown again since.
    mark: Vec<u8>,
    last_change: Instant,
    /// Once the file is emptied, the rest of the copy that was made of it.
    copy: Option<File>,
    /// Given the next file, once.
    on_rotation: Option<F>,
}

impl<F: FnOnce(File)> LogFile<F> {
    pub fn new(file: File, path: PathBuf, on_rotation: F) -> io::Result<Self> {
        let handle = Handle::from_file(file)?;
        let on_rotation = Some(on_rotation);
        let last_change = Instant::now();
        Ok(Self { handle, path, position: 0, mark: Vec::new(), last_change, copy: None, on_rotation })
    }

    /// Whether a file has what was last read, at the same place. It leaves the file's position just after that.
    fn has_mark(&self, mut file: &File) -> io::Result<bool> {
        let mut found = Vec::new();
        file.seek(SeekFrom::Start(self.position - self.mark.len() as u64))?;
        file.take(self.mark.len() as u64).read_to_end(&mut found)?;
        Ok(found == self.mark)
    }

    /// A rotation that empties a log first copies it, to a name such as `app.log.1`. Only that copy has what was
    /// written since the last read.
    fn find_copy(&self) -> Option<File> {
        let stem = self.path.file_stem()?.as_encoded_bytes();
        let name = self.path.file_name()?;
        let folder = std::path::absolute(&self.path).ok()?.parent()?.read_dir().ok()?;
        let is_recent = |metadata: Metadata| {
            let age = metadata.modified().map(|time| time.elapsed().unwrap_or_default());
            metadata.is_file() && age.is_ok_and(|age| age <= self.last_change.elapsed() + TIME_SLACK)
        };
        for entry in folder.flatten() {
            if entry.file_name() != name
                && entry.file_name().as_encoded_bytes().starts_with(stem)
                && entry.metadata().is_ok_and(is_recent)
                && let Ok(file) = File::open(entry.path())
                && self.has_mark(&file).unwrap_or(false)
            {
                return Some(file);
            }
        }
        None
    }

    /// Hands over to whatever file has the log's name now. During a rotation there may be none.
    fn hand_over(&mut self, even_if_same: bool) {
        if self.on_rotation.is_some()
            && let Ok(file) = File::open(&self.path)
            && (even_if_same
                || file.try_clone().and_then(Handle::from_file).is_ok_and(|new| new != self.handle))
            && let Some(on_rotation) = self.on_rotation.take()
        {
            self.last_change = Instant::now();
            on_rotation(file);
        }
    }
}

impl<F: FnOnce(File)> Read for LogFile<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            if let Some(copy) = &mut self.copy {
                return copy.read(buffer);
            }
            if !self.has_mark(self.handle.as_file())? {
                let copy = self.find_copy();
                self.hand_over(true);
                if self.on_rotation.is_none() {
                    self.copy = copy;
                    return self.copy.as_mut().map_or(Ok(0), |copy| copy.read(buffer));
                }
            } else if let read @ 1.. = self.handle.as_file().read(buffer)? {
                self.position += read as u64;
                self.mark.extend_from_slice(&buffer[read.saturating_sub(MARK_BYTES)..read]);
                self.mark.drain(..self.mark.len().saturating_sub(MARK_BYTES));
                self.last_change = Instant::now();
                self.hand_over(false);
                return Ok(read);
            } else if self.on_rotation.is_none() && self.last_change.elapsed() > QUIET_AFTER_RENAME {
                return Ok(0);
            }
            self.hand_over(false);
            std::thread::sleep(POLL);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn what_came_just_before_a_log_was_emptied_is_read_from_its_copy() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("app.log");
        let mut is_rotated = false;
        fs::write(&path, "first\n").unwrap();
        let mut log = LogFile::new(File::open(&path).unwrap(), path.clone(), |_| is_rotated = true).unwrap();
        log.read_exact(&mut [0; 6]).unwrap();

        fs::write(folder.path().join("app.log.2"), "older\nlines\n").unwrap();
        fs::write(folder.path().join("app.log.1"), "first\nsecond\n").unwrap();
        fs::write(&path, "third\n").unwrap();
        assert_eq!(io::read_to_string(log).unwrap(), "second\n");
        assert!(is_rotated);
    }
}
