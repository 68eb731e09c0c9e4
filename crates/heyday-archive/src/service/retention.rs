//! The time that the archive's retention goes by.
//!
//! It follows the wall clock at no more than twice the real speed, and is kept in the archive between starts. So a
//! clock that is a year ahead for an hour removes events an hour early, and a day's downtime is made up for in a
//! day.

use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::Archive;
use crate::archive::write_time;

const VERSION: u64 = 1;
const TOP_SPEED: i64 = 2;
/// A wall clock that has stayed ahead for so long is right.
const LONGEST_DOUBT: Duration = Duration::from_secs(7 * 24 * 3_600);

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    time: String,
}

pub(super) struct RetentionClock {
    time: i64,
    read_at: Instant,
    behind_since: Option<Instant>,
}

fn path_of(stream: &str) -> String {
    format!("_retention/{stream}.json")
}

impl RetentionClock {
    /// Before its first save it stands where the oldest commit was written.
    pub fn load(archive: &Archive, stream: &str) -> Result<Self> {
        let path = path_of(stream);
        let time = if let Some(stored) = archive.read_json::<Stored>(&path, VERSION)? {
            stored.time.parse().with_context(|| archive.address_of(&path))?
        } else {
            let commits = archive.commits(stream)?;
            let oldest = commits.first().map(|(_, file)| SystemTime::from(file.last_modified));
            Timestamp::try_from(oldest.unwrap_or_else(SystemTime::now))?
        };
        Ok(Self { time: time.as_microsecond(), read_at: Instant::now(), behind_since: None })
    }

    pub fn save(&self, archive: &Archive, stream: &str) -> Result<()> {
        let stored = Stored { version: VERSION, time: write_time(self.time)? };
        archive.objects.put(&path_of(stream), serde_json::to_vec(&stored)?)
    }

    pub fn follow(&mut self, wall_clock: i64, now: Instant) -> i64 {
        let reach = self.time + TOP_SPEED * (now - self.read_at).as_micros() as i64;
        self.read_at = now;
        if wall_clock > reach && now - *self.behind_since.get_or_insert(now) < LONGEST_DOUBT {
            self.time = reach;
        } else {
            self.time = self.time.max(wall_clock);
            self.behind_since = None;
        }
        self.time.min(wall_clock)
    }
}

#[cfg(test)]
mod tests {
    use heyday_core::HOUR;

    use super::*;

    #[test]
    fn a_jump_is_followed_slowly_and_believed_after_a_week() {
        let start = Instant::now();
        let mut clock = RetentionClock { time: 0, read_at: start, behind_since: None };
        let mut read = |wall_hours: i64, real_hours: u64| {
            clock.follow(wall_hours * HOUR, start + Duration::from_secs(real_hours * 3_600)) / HOUR
        };
        assert_eq!([read(1, 1), read(9_000, 2), read(3, 3)], [1, 3, 3]);
        assert_eq!([read(-9_000, 4), read(5, 5)], [-9_000, 5]);
        assert_eq!([read(9_000, 6), read(9_100, 106), read(9_200, 206)], [7, 207, 9_200]);
    }
}
