//! Adding files exactly once, whoever else is writing and wherever a process dies.
//!
//! Files are first *staged* out of readers' sight. A *commit* then names them, with how far each source is now
//! archived. Commits are numbered and written only if their number is free, so one writer wins each. Whoever reads
//! the last commit moves its files into place, if its writer has not.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use heyday_db::{Offsets, offset_in};
use object_store::ObjectMeta;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::parquet::FileMerger;
use super::{Archive, Chunk, files};

const VERSION: u64 = 1;
/// Older commits are deleted. A writer that slept through so many finds its number free again, and has to notice.
const KEPT_COMMITS: u64 = 16;
const UPLOADS_AT_ONCE: usize = 8;
const MAX_TRIES: usize = 200;
/// Each start of a server is a source.
const MAX_LOG_SOURCES: usize = 1_000;
/// What was staged and never committed goes after this. A writer commits within a tenth of it, or not at all.
pub(super) const STAGED_AGE: Duration = Duration::from_secs(24 * 3_600);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LatestCommit {
    version: u64,
    /// 0 if there is no commit yet.
    pub number: u64,
    pub offsets: Offsets,
    /// The sources that are logs, the one that was written last at the end.
    logs: Vec<String>,
    /// Up to two of the data folders that have archived events from Kafka.
    pub replicas: BTreeSet<String>,
    /// Earlier hours are past their retention.
    pub kept_from: Option<i64>,
    /// The folder of this commit's files, which are named after their hours.
    pub(super) staged: String,
    /// For a merge: the hour, and the commits that its one file spans.
    pub(super) merges: Option<(i64, RangeInclusive<u64>)>,
}

pub(super) struct StagingFolder {
    folder: String,
    begun: SystemTime,
}

impl StagingFolder {
    pub fn new(stream: &str) -> Self {
        let folder = format!("_staged/{stream}/{}", uuid::Uuid::new_v4().simple());
        Self { folder, begun: SystemTime::now() }
    }

    pub fn path(&self, hour: i64) -> String {
        format!("{}/{hour}", self.folder)
    }
}

/// The number in the file name of a commit or a revision.
pub(crate) fn number_of<T: FromStr>(file: &ObjectMeta) -> Option<T> {
    file.location.filename()?.strip_suffix(".json")?.parse().ok()
}

/// Reads JSON of the archive's, unless it has a later version.
fn read_versioned<T: DeserializeOwned>(bytes: &[u8], version: u64) -> Result<T> {
    let json: serde_json::Value = serde_json::from_slice(bytes)?;
    let found = json["version"].as_u64().context("it has no version")?;
    ensure!(found <= version, "it was written by a newer heyday, in format version {found}");
    Ok(serde_json::from_value(json)?)
}

impl Archive {
    /// `None` if there is no such file.
    pub(crate) fn read_json<T: DeserializeOwned>(&self, path: &str, version: u64) -> Result<Option<T>> {
        let Some(bytes) = self.objects.get(path)? else { return Ok(None) };
        read_versioned(&bytes, version).map(Some).with_context(|| self.address_of(path))
    }

    pub(crate) fn commits(&self, stream: &str) -> Result<Vec<(u64, ObjectMeta)>> {
        let all = self.objects.list(&format!("_commits/{stream}"))?;
        Ok(all.into_iter().filter_map(|file| Some((number_of(&file)?, file))).collect())
    }

    /// The last commit, once all its files are in place.
    pub(crate) fn latest_commit(&self, stream: &str) -> Result<LatestCommit> {
        for _ in 0..MAX_TRIES {
            let Some((_, file)) = self.commits(stream)?.pop() else { return Ok(LatestCommit::default()) };
            let Some(commit) = self.read_json(file.location.as_ref(), VERSION)? else { continue };
            self.move_into_place(stream, &commit)?;
            return Ok(commit);
        }
        bail!("the archive's commits keep changing")
    }

    fn move_into_place(&self, stream: &str, commit: &LatestCommit) -> Result<()> {
        let commits =
            commit.merges.as_ref().map_or(commit.number..=commit.number, |(_, commits)| commits.clone());
        let to_move = |file: ObjectMeta| {
            let path = files::path(stream, file.location.filename()?.parse().ok()?, &commits);
            Some((file.location, path))
        };
        self.objects.rename(self.objects.list(&commit.staged)?.into_iter().filter_map(to_move).collect())?;
        if let Some((hour, _)) = commit.merges {
            let hours = self.hours_in(stream, &files::hour_folder(stream, hour))?;
            self.objects.delete(hours.values().flat_map(|hour| &hour.merged).map(|file| &file.meta))?;
        }
        Ok(())
    }

    /// `change` makes the next commit of the last, or says that there is to be none. After an error it is unknown
    /// whether there was one.
    pub(super) fn commit(
        &self,
        stream: &str,
        staging: StagingFolder,
        change: impl Fn(&mut LatestCommit) -> Result<bool>,
    ) -> Result<bool> {
        for _ in 0..MAX_TRIES {
            let last = self.latest_commit(stream)?;
            let staged = staging.folder.clone();
            let mut commit =
                LatestCommit { version: VERSION, number: last.number + 1, staged, merges: None, ..last };
            if !change(&mut commit)? || staging.begun.elapsed().is_ok_and(|age| age > STAGED_AGE / 10) {
                break;
            }
            let path = format!("_commits/{stream}/{:010}.json", commit.number);
            if !self.objects.create(&path, serde_json::to_vec(&commit)?)? {
                continue;
            }
            let commits = self.commits(stream)?;
            let newest = commits.last().map_or(0, |&(number, _)| number);
            if newest >= commit.number + KEPT_COMMITS {
                break;
            }
            self.move_into_place(stream, &commit)?;
            let old = commits.iter().filter(|(number, _)| number + KEPT_COMMITS <= newest);
            self.objects.delete(old.map(|(_, file)| file))?;
            return Ok(true);
        }
        self.objects.delete(&self.objects.list(&staging.folder)?)?;
        Ok(false)
    }

    /// Stores the chunks and moves their sources on to `to`, unless these no longer stand at `from`.
    pub(crate) fn append(
        &self,
        stream: &str,
        chunks: Vec<Chunk>,
        from: &Offsets,
        to: &Offsets,
        replica: Option<&str>,
    ) -> Result<bool> {
        let staging = StagingFolder::new(stream);
        let mut hours = BTreeMap::<i64, Vec<Vec<u8>>>::new();
        for (hour, bytes) in chunks {
            hours.entry(hour).or_default().push(bytes);
        }
        // An import has a small file for each of many hours.
        let threads = (hours.len() / 8).min(UPLOADS_AT_ONCE);
        let hours = Mutex::new(hours);
        let upload = || {
            while let Some((hour, chunks)) = { hours.lock().pop_first() } {
                let mut file = FileMerger::new(self.objects.upload(staging.path(hour)))?;
                for chunk in chunks {
                    file.add(chunk.into())?;
                }
                file.finish()?;
            }
            anyhow::Ok(())
        };
        std::thread::scope(|scope| {
            let threads = Vec::from_iter((0..threads).map(|_| scope.spawn(upload)));
            let mut outcome = upload();
            for thread in threads {
                outcome = outcome.and(thread.join().expect("it does not panic"));
            }
            outcome
        })?;
        self.commit(stream, staging, |commit| {
            for (source, offsets) in to {
                let has_moved =
                    |&at: &i32| offset_in(&commit.offsets, source, at) != offset_in(from, source, at);
                if offsets.keys().any(has_moved) {
                    return Ok(false);
                }
                commit.offsets.entry(source.clone()).or_default().extend(offsets);
                if source.starts_with("log:") {
                    commit.logs.retain(|log| log != source);
                    commit.logs.push(source.clone());
                }
            }
            for old in commit.logs.drain(..commit.logs.len().saturating_sub(MAX_LOG_SOURCES)) {
                commit.offsets.remove(&old);
            }
            if let Some(replica) = replica
                && commit.replicas.len() < 2
            {
                commit.replicas.insert(replica.into());
            }
            Ok(true)
        })
    }
}
