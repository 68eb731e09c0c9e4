//! Running archived hours through a store.

mod feeder;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use hashbrown::HashSet;
use heyday_core::Verdict;
use heyday_db::{Pipeline, Policy, Progress, Record, wall_clock};

use self::feeder::{COLUMNS, Feeder};
use crate::archive::{VERDICTS, schema};
use crate::recount::{columns, numbers, retry_if_merged, texts};
use crate::{Archive, Period};

/// In the catalog, the hour that is being replayed.
const NO_HOUR: i64 = i64::MIN;

pub struct Replay<'a> {
    pub stream: &'a str,
    pub period: Period,
    /// With this, the bot filter and the cap decide anew.
    pub policy: Option<&'a Policy>,
    /// Otherwise an hour that has counts is passed over.
    pub replaces: bool,
    pub memory_bytes: usize,
    pub progress: &'a dyn Fn(usize, usize),
}

#[derive(Default)]
pub struct Replayed {
    pub rows: u64,
    /// Of the period's hours that have events.
    pub last_hour: i64,
    /// How many were replayed, had counts, had more than the archive, and are older than the history.
    pub hours: usize,
    pub kept_hours: usize,
    pub short_hours: usize,
    pub old_hours: usize,
}

impl Replay<'_> {
    fn source(&self) -> String {
        format!("replay:{}", self.stream)
    }

    fn mark(&self, hour: i64) -> Record {
        let progress = Some(Progress { source: self.source(), offsets: BTreeMap::from([(0, hour)]) });
        Record { arrival: wall_clock(), progress, ..Record::default() }
    }

    /// Whether the folder has counted more of an hour than the archive has.
    fn is_short(&self, archive: &Archive, pipeline: &Pipeline, hour: i64) -> Result<bool> {
        let (counted, was_replayed) = pipeline.with_checkpointer(|checkpointer, counts| {
            let pin = checkpointer
                .pin(counts, self.stream, hour, wall_clock())
                .context("the history is not settled")?;
            checkpointer.unpin();
            anyhow::Ok((
                pin.counted(checkpointer.history())?,
                pin.earlier.is_some_and(|it| it.replayed_at > 0),
            ))
        })??;
        let (wanted, mut archived) = (columns(&schema(), &["verdict", "weight"]), 0u64);
        retry_if_merged(|| {
            archived = 0;
            self.scan_hour(archive, hour, &wanted, |batch| {
                // Another replay may have had other rules.
                let counts = |verdict: Option<&str>| {
                    was_replayed || verdict == Some(VERDICTS[Verdict::Counted as usize])
                };
                let rows = texts(&batch, "verdict").iter().zip(numbers(&batch, "weight").values());
                archived = rows
                    .filter(|&(verdict, _)| counts(verdict))
                    .fold(archived, |sum, (_, &weight)| sum.saturating_add(weight as u64));
                Ok(())
            })
        })?;
        Ok(archived < counted)
    }

    fn scan_hour(
        &self,
        archive: &Archive,
        hour: i64,
        wanted: &SchemaRef,
        mut visit: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        for file in archive.files(self.stream, &Period::hour(hour))? {
            archive
                .slices(&file.meta, |_| true)?
                .iter()
                .try_for_each(|slice| archive.scan(slice, wanted, &mut visit))?;
        }
        Ok(())
    }

    /// Each hour is replayed whole or, after a crash, again. `None` if the period has no events.
    pub fn run(&self, archive: &Archive, pipeline: &Pipeline) -> Result<Option<Replayed>> {
        let stream = self.stream;
        let kept_from = archive.latest_commit(stream)?.kept_from.unwrap_or(i64::MIN);
        let mut hours = Vec::from_iter(
            archive
                .files(stream, &self.period)?
                .iter()
                .map(|file| file.hour)
                .filter(|&hour| hour >= kept_from),
        );
        hours.dedup();
        let Some(&last_hour) = hours.last() else { return Ok(None) };
        let (mut done, mut chosen) = (Replayed { last_hour, ..Replayed::default() }, Vec::new());
        archive.import_bans(stream, pipeline)?;
        let moderation = pipeline.counts.moderation(stream)?;
        let banned = HashSet::from_iter(moderation.banned());
        pipeline.settle()?;
        let standing =
            pipeline.with_checkpointer(|checkpointer, _| checkpointer.standing(stream, wall_clock()))?;
        let unfinished = pipeline
            .counts
            .offsets()
            .get(&self.source())
            .and_then(|it| it.get(&0).copied())
            .filter(|&hour| hour != NO_HOUR);
        if let Some(hour) = unfinished.filter(|hour| !hours.contains(hour)) {
            hours.insert(0, hour);
        }
        let has_counts = |hour| {
            standing.live_hours.contains(&hour)
                || standing.recounts.hours.get(&hour).is_some_and(|it| it.at.is_some())
        };
        for hour in hours {
            match hour {
                _ if hour < standing.oldest_hour => done.old_hours += 1,
                _ if has_counts(hour) && !self.replaces && Some(hour) != unfinished => done.kept_hours += 1,
                _ if has_counts(hour) && self.is_short(archive, pipeline, hour)? => done.short_hours += 1,
                _ => chosen.push(hour),
            }
        }

        let wanted = columns(&schema(), &COLUMNS);
        for (number, &hour) in chosen.iter().enumerate() {
            (self.progress)(number, chosen.len());
            let mut is_empty = !has_counts(hour);
            done.rows += retry_if_merged(|| {
                pipeline.feed(vec![self.mark(hour)])?;
                if !std::mem::take(&mut is_empty) {
                    pipeline.settle()?;
                }
                pipeline
                    .with_checkpointer(|checkpointer, counts| checkpointer.clear(counts, stream, hour))??;
                let mut feeder = Feeder::new(self, pipeline, &banned);
                self.scan_hour(archive, hour, &wanted, |batch| feeder.add(&batch))?;
                feeder.finish(self.mark(NO_HOUR))
            })?;
        }
        pipeline.settle()?;
        Ok(Some(Replayed { hours: chosen.len(), ..done }))
    }
}
