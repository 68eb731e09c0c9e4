//! Work for a child process. Its input and its output are each a file of summaries with JSON at the end.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hashbrown::HashSet;
use heyday_core::wire::{Put, Take};
use heyday_core::{Bucket, Resolution};
use heyday_sketch::Summary;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::archive::{has_values, schema};
use crate::hour::{HourRecount, LiveSummary};
use crate::recount::{columns, retry_if_merged, texts};
use crate::{Archive, Count, Period, Requirements, Resources};

/// The program may have been replaced since the server started.
const MAGIC: &[u8; 4] = b"HDJ\x01";

#[derive(Serialize, Deserialize)]
pub(crate) struct ChildJob {
    pub server: u32,
    pub archive: String,
    pub memory_bytes: usize,
    pub scratch: PathBuf,
    pub task: ChildTask,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum ChildTask {
    /// It comes with each live summary, followed by what bans took out of it. It gives an [`HourOutcome`](crate::hour::Outcome).
    Hour(HourRecount),
    /// It gives the revision, if that is new.
    Day {
        stream: String,
        day: i64,
        count: Count,
        least_counted: u64,
    },
    /// It gives those of the hours in which any of the users has an event.
    Users {
        stream: String,
        users: Vec<String>,
        hours: Vec<i64>,
    },
    Compaction {
        stream: String,
        kept_from: Option<i64>,
        open_from: i64,
        rest: Duration,
    },
}

pub(crate) struct Writer<W: Write>(BufWriter<W>);

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Self {
        Self(BufWriter::new(out))
    }

    pub fn add(&mut self, bucket: Bucket, scope: &str, summary: &Summary) -> io::Result<()> {
        let mut bytes = vec![bucket.resolution as u8];
        bytes.signed(bucket.number);
        bytes.text(scope);
        bytes.extend(summary.to_bytes());
        self.0.write_all(&(bytes.len() as u64).to_le_bytes()).and_then(|()| self.0.write_all(&bytes))
    }

    pub fn finish(mut self, json: &impl Serialize) -> Result<()> {
        let json = serde_json::to_vec(json)?;
        self.0.write_all(&[&json[..], &(json.len() as u64).to_le_bytes(), MAGIC].concat())?;
        Ok(self.0.flush()?)
    }
}

pub(crate) type ScopeSummary = (Bucket, String, Summary);

pub(crate) fn read<T: DeserializeOwned>(
    mut file: File,
) -> Result<(T, impl Iterator<Item = Result<ScopeSummary>>)> {
    let (mut len, mut magic) = ([0; 8], [0; 4]);
    let end = file.seek(SeekFrom::End(-12))?;
    file.read_exact(&mut len).and_then(|()| file.read_exact(&mut magic))?;
    ensure!(&magic == MAGIC, "the server and its child are different versions of heyday; restart the server");
    let start = file.seek(SeekFrom::Start(end.saturating_sub(u64::from_le_bytes(len))))?;
    let json = serde_json::from_reader(BufReader::new((&file).take(end - start)))?;
    file.rewind()?;
    let mut parts = BufReader::new(file.take(start));
    let mut next = move || -> Result<Option<ScopeSummary>> {
        if parts.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut bytes = Vec::new();
        parts.read_exact(&mut len)?;
        parts.by_ref().take(u64::from_le_bytes(len)).read_to_end(&mut bytes)?;
        let mut from = Take(&bytes);
        let mut head = || {
            Some((
                Bucket { resolution: *Resolution::ALL.get(from.small()? as usize)?, number: from.signed()? },
                from.text()?,
            ))
        };
        let (bucket, scope) = head().context("a temporary file is not what was written")?;
        Ok(Some((bucket, scope.into(), Summary::from_bytes(from.0)?)))
    };
    Ok((json, std::iter::from_fn(move || next().transpose())))
}

fn hours_of_users(
    archive: &Archive,
    stream: &str,
    users: &[String],
    hours: &[i64],
    resources: &Resources<'_>,
) -> Result<BTreeSet<i64>> {
    let (users, wanted) =
        (HashSet::<&str>::from_iter(users.iter().map(String::as_str)), columns(&schema(), &["user_id"]));
    let (Some(&first), Some(&last)) = (hours.first(), hours.last()) else { return Ok(BTreeSet::new()) };
    let mut files = archive.files(stream, &Period(first..last + 1))?;
    files.retain(|file| hours.binary_search(&file.hour).is_ok());
    let found = resources.in_parallel(("Searching", files.len()), |parts| {
        let mut found = BTreeSet::new();
        for file in parts.map(|part| &files[part]) {
            for slice in archive.slices(&file.meta, |group| has_values(group, "user_id"))? {
                if found.contains(&file.hour) {
                    break;
                }
                archive.scan(&slice, &wanted, |batch| {
                    found.extend(
                        texts(&batch, "user_id")
                            .iter()
                            .flatten()
                            .any(|user| users.contains(user))
                            .then_some(file.hour),
                    );
                    Ok(())
                })?;
            }
        }
        Ok(found)
    })?;
    Ok(found.into_iter().flatten().collect())
}

/// Does the job in `input`. `begin` gets its cap on memory and the server's process id, before any thread is started.
pub fn run_child_job(input: File, output: impl Write, begin: impl FnOnce(usize, u32)) -> Result<()> {
    let (ChildJob { server, archive, memory_bytes, scratch, task }, parts) = read(input)?;
    begin(memory_bytes, server);
    // Half of the cores are left to the server.
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    let (archive, mut out) = (Archive::open(&archive, false)?, Writer::new(output));
    let resources = Resources { memory_bytes, threads, scratch, progress: &|_, _, _| {} };
    match task {
        ChildTask::Hour(hour) => {
            let mut parts = parts.peekable();
            let live = |bucket: Bucket| {
                let mut scopes = std::collections::BTreeMap::new();
                while let Some(part) =
                    parts.next_if(|part| part.as_ref().map_or(true, |(its, ..)| *its <= bucket))
                {
                    let ((its, scope, published), (.., retracted)) =
                        (part?, parts.next().context("a summary is missing")??);
                    scopes.extend((its == bucket).then_some((scope, LiveSummary { published, retracted })));
                }
                Ok(scopes)
            };
            let outcome = hour.recount(&archive, &resources, live, |bucket, scope, summary| {
                Ok(out.add(bucket, scope, &summary)?)
            })?;
            out.finish(&outcome)
        }
        ChildTask::Day { stream, day, count, least_counted } => {
            let requirements = Requirements { least_counted, allows_partial: false };
            let published = archive.recount(&stream, count, &Period::day(day), requirements, &resources)?;
            out.finish(&published.is_new.then_some(published.table.number))
        }
        ChildTask::Users { stream, users, hours } => {
            out.finish(&retry_if_merged(|| hours_of_users(&archive, &stream, &users, &hours, &resources))?)
        }
        ChildTask::Compaction { stream, kept_from, open_from, rest } => {
            out.finish(&archive.compact(&stream, kept_from, open_from, rest)?)
        }
    }
}
