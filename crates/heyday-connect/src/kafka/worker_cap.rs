//! A worker's per-user cap. Workers store nothing, so one that takes over a partition learns its users' counts by
//! reading the last hour of it again.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use heyday_core::Resolution;
use heyday_db::{LoggedBatch, judge, wall_clock};
use heyday_input::Kind;
use heyday_trend::{Cap, Policy};
use rdkafka::consumer::Consumer;

use super::{BanList, BatchReader, KafkaConsumer, LastRecords, Offsets, REQUEST_TIMEOUT, Source, offsets};

/// No new record is counted while old ones are read again.
const MAX_REREAD_RECORDS: i64 = 1_000_000;
const REREAD_BATCH: Duration = Duration::from_millis(100);

pub(super) struct WorkerCap<'a> {
    source: &'a Source,
    policy: &'a Policy,
    is_over: &'a AtomicBool,
    cap: Cap,
    /// The cap has seen the records before these offsets.
    seen: Offsets,
}

impl<'a> WorkerCap<'a> {
    pub fn new(source: &'a Source, policy: &'a Policy, is_over: &'a AtomicBool) -> Self {
        let cap = Cap::with_random_seed(source.memory_bytes / 4);
        Self { source, policy, is_over, cap, seen: Offsets::new() }
    }

    /// Gives verdicts to the records of a batch that ends before `next`.
    pub fn judge(&mut self, records: &mut [LoggedBatch], next: &Offsets, bans: &BanList) {
        for record in records {
            judge(record, self.policy, &mut self.cap, bans.is_banned());
        }
        self.seen.extend(next);
    }

    /// Makes the cap what it was when these offsets were committed.
    pub fn resume(&mut self, at: &Offsets, last_records: &LastRecords, bans: &BanList) -> Result<()> {
        if self.policy.cap(self.source.kind == Kind::Posts).is_none() {
            return Ok(());
        }
        // The cap has admitted events of a transaction that failed, and they will come again.
        if at.iter().any(|(partition, next)| self.seen.get(partition) > Some(next)) {
            self.cap.clear();
            self.seen.clear();
        }
        let mut until = at.clone();
        until.retain(|partition, next| *next > self.seen.get(partition).copied().unwrap_or(0));
        if until.is_empty() {
            return Ok(());
        }
        self.reread(&until, last_records, bans)
    }

    fn starts(&self, consumer: &KafkaConsumer, until: &Offsets, read: &LastRecords) -> Result<Offsets> {
        let topic = &self.source.topic;
        let hour_before = |&partition: &i32| {
            let last = read.get(&partition).map_or(wall_clock() / 1_000, |last| last.millis);
            (partition, last.saturating_sub(Resolution::Hour.micros() / 1_000).max(0))
        };
        let mut from = offsets::at_times(consumer, topic, &until.keys().map(hour_before).collect())?;
        let most_each = MAX_REREAD_RECORDS / until.len() as i64;
        for (partition, first) in &mut from {
            let unseen = self.seen.get(partition).copied().unwrap_or(0).max(*first);
            *first = unseen.max(until[partition] - most_each);
            if *first > unseen {
                let unread = *first - unseen;
                tracing::warn!(topic, partition, unread, "the cap is restored from less than an hour");
            }
        }
        Ok(from)
    }

    fn reread(&mut self, until: &Offsets, last_records: &LastRecords, bans: &BanList) -> Result<()> {
        let Self { source, is_over, .. } = *self;
        let consumer = &source.consumer()?;
        let mut left = self.starts(consumer, until, last_records)?;
        left.retain(|partition, next| *next < until[partition]);
        consumer.assign(&offsets::to_list(&source.topic, &left))?;
        let reader = BatchReader { until: Some(until), ..BatchReader::new(source, REREAD_BATCH, is_over) };
        let mut moved_at = Instant::now();
        while !left.is_empty() && !is_over.load(Ordering::SeqCst) {
            let Some(mut batch) = reader.read_batch(consumer, || false)? else { break };
            for (partition, position) in offsets::of_list(&consumer.position()?)? {
                if let Some(next) = left.get_mut(&partition).filter(|next| position > **next) {
                    *next = position.min(until[&partition]);
                    moved_at = Instant::now();
                }
            }
            self.judge(&mut batch.records, &left, bans);
            let goes_on = !batch.is_out_of_range && moved_at.elapsed() < 3 * REQUEST_TIMEOUT;
            ensure!(goes_on, "the last hour of `{}` could not be read again", source.topic);
            let done = Offsets::from_iter(left.extract_if(.., |partition, next| *next == until[partition]));
            consumer.pause(&offsets::to_list(&source.topic, &done))?;
        }
        Ok(())
    }
}
