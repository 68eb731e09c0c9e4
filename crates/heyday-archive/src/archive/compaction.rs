//! Compaction of the archive. Each commit adds a small file to an hour, so runs of small files are merged
//! into one, by a commit of its own. Hours that are past their retention are dropped.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};

use super::commits::{STAGED_AGE, StagingFolder};
use super::parquet::FileMerger;
use super::{Archive, File, LatestCommit, files};

const SMALL_BYTES: u64 = 32 << 20;
const MERGED_BYTES: u64 = 256 << 20;
/// Fewer are merged only once they are at rest, so that a trickle of late events does not rewrite an hour each time.
const MANY_FILES: usize = 10;

/// Runs of small files that follow each other.
fn runs(files: &[File]) -> Vec<&[File]> {
    let mut runs = Vec::new();
    for small in files.split(|file| file.meta.size >= SMALL_BYTES) {
        let mut start = 0;
        let mut bytes = 0;
        for (at, file) in small.iter().enumerate() {
            if bytes + file.meta.size > MERGED_BYTES {
                runs.push(&small[start..at]);
                start = at;
                bytes = 0;
            }
            bytes += file.meta.size;
        }
        runs.push(&small[start..]);
    }
    runs
}

impl Archive {
    /// Merges the files of the hours before `open_from`, and drops those before `kept_from`.
    pub(crate) fn compact(
        &self,
        stream: &str,
        kept_from: Option<i64>,
        open_from: i64,
        rest: Duration,
    ) -> Result<()> {
        let commit = self.latest_commit(stream)?;
        self.objects.sweep(&format!("_staged/{stream}"), STAGED_AGE, |folder| folder == commit.staged)?;
        let mut hours = self.hours_in(stream, &files::stream_folder(stream))?;
        // The hour before stays, to tell which of the first hour's events are repeats.
        let kept = hours.split_off(&kept_from.max(commit.kept_from).map_or(i64::MIN, |first| first - 1));
        // The retention is committed first, so that nobody takes what is left of an hour for all of it.
        let set_kept_from = |commit: &mut LatestCommit| {
            commit.kept_from = commit.kept_from.max(kept_from);
            Ok(true)
        };
        if !hours.is_empty()
            && (kept_from <= commit.kept_from
                || self.commit(stream, StagingFolder::new(stream), set_kept_from)?)
        {
            let all = hours.values().flat_map(|hour| hour.merged.iter().chain(&hour.files));
            self.objects.delete(all.map(|file| &file.meta))?;
        }
        for hour in kept.range(..open_from).map(|(_, hour)| hour) {
            self.objects.delete(hour.merged.iter().map(|file| &file.meta))?;
            let age = |file: &File| SystemTime::from(file.meta.last_modified).elapsed();
            let is_old = |file: &File| age(file).is_ok_and(|age| age >= rest);
            for run in runs(&hour.files) {
                if run.len() >= MANY_FILES || (run.len() > 1 && run.iter().all(is_old)) {
                    self.merge(stream, run)?;
                }
            }
        }
        Ok(())
    }

    /// Somebody else may get there first, and then nothing changes.
    fn merge(&self, stream: &str, run: &[File]) -> Result<()> {
        let hour = run[0].hour;
        let staging = StagingFolder::new(stream);
        let mut merged = FileMerger::new(self.objects.upload(staging.path(hour)))?;
        for File { meta, .. } in run {
            let Some(bytes) = self.objects.get(meta.location.as_ref())? else { return Ok(()) };
            merged.add(bytes).with_context(|| self.address_of(meta.location.as_ref()))?;
        }
        merged.finish()?;
        let commits = *run[0].commits.start()..=*run[run.len() - 1].commits.end();
        let change = |commit: &mut LatestCommit| {
            commit.merges = Some((hour, commits.clone()));
            let now =
                self.hours_in(stream, &files::hour_folder(stream, hour))?.remove(&hour).unwrap_or_default();
            let within = now.files.iter().filter(|file| commits.contains(file.commits.end()));
            Ok(within.map(|file| &file.commits).eq(run.iter().map(|file| &file.commits)))
        };
        self.commit(stream, staging, change).map(drop)
    }
}
