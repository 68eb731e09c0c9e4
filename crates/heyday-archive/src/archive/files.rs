//! Where an hour's files are, and which of them count.
//!
//! A file is named after the last commit whose rows it has, and how many commits before that it spans. One that lies
//! within another's span has been merged into it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result, bail};
use object_store::ObjectMeta;

use super::Archive;
use crate::Period;
use crate::period::{read_hour, write_hour};

const DAY_FOLDER: &str = "day=%Y-%m-%d";
const HOUR_FOLDER: &str = "day=%Y-%m-%d/hour=%H";
/// A longer period is found in a listing of the whole stream.
const MAX_DAYS_LISTED: i64 = 100;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct File {
    pub hour: i64,
    pub commits: RangeInclusive<u64>,
    pub meta: ObjectMeta,
}

pub(super) fn stream_folder(stream: &str) -> String {
    format!("events/stream={stream}")
}

pub(super) fn hour_folder(stream: &str, hour: i64) -> String {
    format!("{}/{}", stream_folder(stream), write_hour(hour, HOUR_FOLDER))
}

pub(super) fn path(stream: &str, hour: i64, commits: &RangeInclusive<u64>) -> String {
    let span = commits.end() - commits.start();
    format!("{}/{:010}-{span:010}.parquet", hour_folder(stream, hour), commits.end())
}

/// One hour's files: those that count, oldest first, and those that were merged into them.
#[derive(Default, PartialEq, Eq)]
pub(super) struct HourFiles {
    pub files: Vec<File>,
    pub merged: Vec<File>,
}

impl Archive {
    pub(super) fn hours_in(&self, stream: &str, folder: &str) -> Result<BTreeMap<i64, HourFiles>> {
        let mut hours = BTreeMap::<i64, HourFiles>::new();
        let skipped = stream_folder(stream).len() + 1;
        // In this order a file comes before all that lie within it.
        for meta in self.objects.list(folder)?.into_iter().rev() {
            let Some(name) = meta.location.as_ref()[skipped..].strip_suffix(".parquet") else { continue };
            let read = || {
                let (folder, name) = name.rsplit_once('/')?;
                let (last, span) = name.split_once('-').filter(|_| name.len() == 21)?;
                let last: u64 = last.parse().ok()?;
                Some((read_hour(folder, HOUR_FOLDER)?, last.checked_sub(span.parse().ok()?)?..=last))
            };
            let (hour, commits) = read().with_context(|| {
                format!("{} was not written by heyday; move it away", self.address_of(meta.location.as_ref()))
            })?;
            let HourFiles { files, merged } = hours.entry(hour).or_default();
            let is_merged = files.last().is_some_and(|later| later.commits.contains(commits.end()));
            if is_merged { merged } else { files }.push(File { hour, commits, meta });
        }
        for hour in hours.values_mut() {
            hour.files.reverse();
        }
        Ok(hours)
    }

    /// In order. A listing may miss both sides of a merge, so it is believed only if the next has all its files.
    pub(crate) fn files(&self, stream: &str, period: &Period) -> Result<Vec<File>> {
        let hours = &period.0;
        let root = stream_folder(stream);
        let days = hours.start.div_euclid(24)..(hours.end - 1).div_euclid(24) + 1;
        let folders: Vec<String> = match (hours.end - hours.start, days.end - days.start) {
            (..=2, _) => hours.clone().map(|hour| hour_folder(stream, hour)).collect(),
            (_, ..=MAX_DAYS_LISTED) => {
                days.map(|day| format!("{root}/{}", write_hour(24 * day, DAY_FOLDER))).collect()
            }
            _ => vec![root],
        };
        let list = || {
            let mut files = Vec::new();
            for folder in &folders {
                let found =
                    self.hours_in(stream, folder)?.into_iter().filter(|(hour, _)| hours.contains(hour));
                files.extend(found.flat_map(|(_, hour)| hour.files));
            }
            anyhow::Ok(files)
        };
        let mut earlier = list()?;
        for _ in 0..8 {
            let later = list()?;
            let has = |all: &[File], file: &File| {
                all.binary_search_by(|it| it.meta.location.cmp(&file.meta.location)).is_ok()
            };
            let is_new_merge =
                |file: &File| file.commits.start() < file.commits.end() && !has(&earlier, file);
            if earlier.iter().all(|file| has(&later, file)) && !later.iter().any(is_new_merge) {
                return Ok(later);
            }
            earlier = later;
        }
        bail!("the files of {period} keep changing; try again")
    }
}
