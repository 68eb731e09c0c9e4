//! The write-ahead log. It is a run of log files, each of which holds frames of records. A position counts bytes from
//! the first that was ever logged, and the oldest files are trimmed by age and size.

mod current;
mod follow;
mod frame;
mod frames;
mod walk;
mod writer;

pub(crate) use self::current::{RetractedRows, each_current_batch};
pub(crate) use self::follow::{each_frame, read_frame};
pub use self::frame::{Found, scan};
pub(crate) use self::frame::{HEADER_BYTES, Header};
pub(crate) use self::frames::Frames;
pub(crate) use self::walk::{Damage, End, Visited, each_batch, each_record, walk};
pub(crate) use self::writer::Log;

use heyday_core::{HOUR, MICROS_PER_SECOND};

use crate::{Disk, Error, Result, Settings};

pub(crate) const INDEX_SUFFIX: &str = ".ids";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WalFile {
    /// The position of its first byte.
    pub start: u64,
    /// When it was begun, which is after the last write to the one before.
    pub begun_seconds: u64,
    pub len: u64,
}

impl WalFile {
    pub fn new(start: u64, now: i64) -> Self {
        Self { start, begun_seconds: (now / MICROS_PER_SECOND).max(0) as u64, len: 0 }
    }

    pub fn name(&self) -> String {
        format!("{:020}-{}.log", self.start, self.begun_seconds)
    }

    /// That of the file with the ids of its posts.
    pub fn index_name(&self) -> String {
        format!("{:020}{INDEX_SUFFIX}", self.start)
    }

    pub fn damaged(&self, disk: &dyn Disk, position: u64) -> Error {
        let cause = format!("the frame at byte {} is not what was written", position - self.start);
        Error::Damaged { file: disk.path(&self.name()), cause }
    }

    pub fn age_micros(&self, now: i64) -> i64 {
        now - self.begun_seconds as i64 * MICROS_PER_SECOND
    }

    /// Oldest first.
    pub fn all(disk: &dyn Disk) -> Result<Vec<Self>> {
        let of_file = |(name, len): (String, u64)| {
            let (start, begun) = name.strip_suffix(".log")?.split_once('-')?;
            let file = Self { start: start.parse().ok()?, begun_seconds: begun.parse().ok()?, len };
            (file.name() == name && file.start < 1 << 62 && file.begun_seconds < 1 << 40).then_some(file)
        };
        let mut files = Vec::from_iter(disk.files()?.into_iter().filter_map(of_file));
        files.sort();
        Ok(files)
    }
}

/// Removes the log files that are past the log's age or size, unless they end after `needed_from`. Returns the bytes of
/// those that went for its size alone.
pub(crate) fn trim(disk: &dyn Disk, settings: &Settings, needed_from: u64, now: i64) -> Result<u64> {
    let files = WalFile::all(disk)?;
    let mut bytes = files.iter().map(|file| file.len).sum::<u64>();
    let mut early_bytes = 0;
    // The rest of the cap is for what is logged before the next trim.
    let max_bytes = settings.log_bytes / 2;
    // A log file that was named by a wrong clock must neither hold up those after it nor age those before it.
    let is_past = |file: &WalFile| file.age_micros(now) >= settings.log_micros;
    let first_recent = files.iter().position(|file| !is_past(file) && file.age_micros(now) >= -HOUR);
    let last_past = files[..first_recent.unwrap_or(files.len())].iter().rfind(|file| is_past(file));
    for [oldest, next] in files.array_windows() {
        let is_old = last_past.is_some_and(|last| oldest.start < last.start);
        if next.start > needed_from || (bytes <= max_bytes && !is_old) {
            break;
        }
        disk.remove(&oldest.name()).and_then(|()| disk.sync()).map_err(disk.blame(&oldest.name()))?;
        // If this fails, the next start removes it.
        disk.remove(&oldest.index_name()).ok();
        bytes -= oldest.len;
        early_bytes += if is_old { 0 } else { oldest.len };
    }
    Ok(early_bytes)
}
