//! A topic of events or summaries into a server. Every replica reads all partitions, and keeps its offsets in its
//! own log, with its counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use heyday_db::{Db, Feed, Progress, Record, RequestError, Written};
use rdkafka::consumer::{CommitMode, Consumer};

use super::{
    BackgroundTask, BatchReader, ConsumerStatus, Fatal, KafkaConsumer, KafkaProducer, LastRecords, Metrics,
    NOTHING_YET, Offsets, PolledBatch, REQUEST_TIMEOUT, Source, add_watermark, bans, drain_events, offsets,
    retry_until_stopped, run_with_tasks,
};

const BATCH: Duration = Duration::from_millis(100);
/// The group's offsets are only for Kafka's own tools to show the lag by.
const COMMIT_EVERY: Duration = Duration::from_secs(5);

pub struct KafkaFeed {
    source: Source,
    status: Arc<ConsumerStatus>,
}

struct FeedWriter<'a> {
    source: &'a Source,
    db: &'a Db,
    observe: &'a dyn Fn(&Written),
    is_over: &'a AtomicBool,
    /// What the log calls the topic, and the offsets that it has.
    name: String,
    stored: Offsets,
    last_records: LastRecords,
    /// By partition. There are none unless the topic has summaries.
    watermarks: Offsets,
    dead_letters: Option<KafkaProducer>,
}

impl Feed for KafkaFeed {
    fn stream(&self) -> &str {
        &self.source.stream
    }

    fn caught_up_at(&self) -> Option<i64> {
        self.status.caught_up_at()
    }

    fn run(&self, db: &Db, observe: &(dyn Fn(&Written) + Sync), is_over: &AtomicBool) -> Result<()> {
        let source @ Source { stream, topic, .. } = &self.source;
        let mut all = db.offsets();
        let prefix = offsets_name(source, "");
        let name = offsets_name(source, topic);
        let stored = all.remove(&name).unwrap_or_default();
        if !stored.is_empty() {
            all.remove(&offsets_name(source, source.unmerged_topic()));
        }
        if let Some(other) = all.keys().find_map(|name| name.strip_prefix(&prefix)) {
            bail!(
                "the stream `{stream}` was counted from the topic `{other}`, and `{topic}` may have the same \
                 events; give another --data"
            );
        }
        let has_replays = db.recounts(stream).hours.values().any(|hour| hour.replayed_at > 0);
        if has_replays && stored.is_empty() {
            bail!(
                "the stream `{stream}` was replayed from the archive, and `{topic}` may have the same events; \
                 start on Kafka with another --data, and replay into that afterwards"
            );
        }
        let last_records = source.last_records_in(&all);
        let watermarks = all.remove(&watermarks_name(source)).unwrap_or_default();
        self.status.set_watermark(watermarks.values().copied().min());
        let consumer = source.consumer()?;
        let tasks: [BackgroundTask<'_>; 3] = [
            &|is_done| self.status.watch(source, is_done),
            &|is_done| source.watch_topic(is_done),
            &|is_done| bans::publish(source, db, is_done),
        ];
        run_with_tasks(is_over, &tasks, |is_over| {
            source.check_topic(is_over)?;
            let writer = FeedWriter {
                source,
                db,
                observe,
                is_over,
                name,
                stored,
                last_records,
                watermarks,
                dead_letters: None,
            };
            self.read(&consumer, writer)
        })
    }
}

/// What the log calls a topic's offsets.
fn offsets_name(source: &Source, topic: &str) -> String {
    format!("kafka:{}:{topic}", source.stream)
}

/// What the log calls them.
fn watermarks_name(source: &Source) -> String {
    format!("kafka-watermarks:{}", source.stream)
}

impl KafkaFeed {
    pub fn new(source: Source, metrics: &Metrics) -> Self {
        Self { status: metrics.add(&source), source }
    }

    fn read(&self, consumer: &KafkaConsumer, mut writer: FeedWriter<'_>) -> Result<()> {
        let source = &self.source;
        let is_over = writer.is_over;
        let mut committed = Instant::now();
        let starts = || {
            drain_events(consumer);
            let partitions = offsets::partitions(consumer, &source.topic)?;
            if writer.stored.is_empty() {
                return source.starts(consumer, &partitions);
            }
            if let Some(gone) = writer.stored.keys().find(|partition| !partitions.contains(partition)) {
                bail!(Fatal(format!(
                    "the topic `{}` has no partition {gone} any more, so it is not the one that was counted; \
                     give another --data",
                    source.topic
                )));
            }
            let mut next = writer.stored.clone();
            source.check_truncation(consumer, &mut next, &writer.last_records)?;
            Ok(next)
        };
        let mut next =
            retry_until_stopped("find where to start reading", is_over, starts)?.unwrap_or_default();
        let max_bytes = source.memory_bytes / 32;
        let reader =
            BatchReader { is_for_server: true, max_bytes, ..BatchReader::new(source, BATCH, is_over) };
        let mut is_assigned = false;
        while !is_over.load(Ordering::SeqCst) {
            // A partition that was added later is read whole.
            for partition in self.status.partitions() {
                is_assigned &= next.contains_key(&partition);
                next.entry(partition).or_insert(0);
            }
            if !std::mem::replace(&mut is_assigned, true) {
                consumer.assign(&offsets::to_list(&source.topic, &next))?;
            }
            let Some(batch) = reader.read_batch(consumer, || false)? else { break };
            next.extend(offsets::of_list(&consumer.position()?)?);
            if !writer.store(&batch, &next)? {
                break;
            }
            self.status.observe(batch.len, batch.dead_letters.len(), batch.sent);
            self.status.set_watermark(writer.watermarks.values().copied().min());
            if batch.is_out_of_range {
                retry_until_stopped("look for a gap", is_over, || {
                    source.check_truncation(consumer, &mut next, &writer.last_records)?;
                    source.check_gaps(consumer, &mut next)
                })?;
                is_assigned = false;
            } else {
                self.status.set_stored(&next);
            }
            if committed.elapsed() >= COMMIT_EVERY {
                consumer.commit(&offsets::to_list(&source.topic, &writer.stored), CommitMode::Async).ok();
                committed = Instant::now();
            }
        }
        Ok(())
    }
}

impl FeedWriter<'_> {
    fn send_dead_letters(&mut self, batch: &PolledBatch) -> Result<()> {
        let Source { cluster, dead_letters: topic, .. } = self.source;
        if self.dead_letters.is_none() {
            cluster.make_topic(topic, None, &[])?;
            self.dead_letters = Some(KafkaProducer::new(cluster, REQUEST_TIMEOUT)?);
            tracing::warn!(topic, "there are bad records; this topic has them, with their causes");
        }
        let producer = self.dead_letters.as_ref().expect("it was just made");
        batch.send_dead_letters(self.source, producer).and(producer.flush())
    }

    /// Returns false if the process stopped first.
    fn store(&mut self, batch: &PolledBatch, next: &Offsets) -> Result<bool> {
        let Self { source, is_over, .. } = *self;
        let mut watermarks = self.watermarks.clone();
        // Each merger reports only its own partitions. One that was just added has nothing older than the others.
        let so_far = watermarks.values().copied().min().unwrap_or(NOTHING_YET);
        for partition in 0..batch.merged_partitions as i32 {
            watermarks.entry(partition).or_insert(so_far);
        }
        for (&partition, &time) in &batch.watermarks {
            add_watermark(&mut watermarks, partition, time);
        }
        // On a topic of events, such a record is only a bad one.
        if let Some(cause) = &batch.damaged_summary
            && !watermarks.is_empty()
            && !source.skips_gaps
        {
            bail!(Fatal(format!(
                "{cause}. The counts would be wrong without it; to go on all the same, give --kafka-skip-gaps"
            )));
        }
        let send_dead_letters = || self.send_dead_letters(batch);
        // They go first: a crash may then repeat one, but loses none.
        if !batch.dead_letters.is_empty()
            && retry_until_stopped("write dead letters", is_over, send_dead_letters)?.is_none()
        {
            return Ok(false);
        }
        let moved = next.iter().filter(|&(partition, offset)| self.stored.get(partition) != Some(offset));
        let offsets = moved.map(|(&partition, &offset)| (partition, offset)).collect();
        let progress = Progress { source: self.name.clone(), offsets };
        if progress.offsets.is_empty() && batch.records.is_empty() {
            return Ok(true);
        }
        let mut all = Vec::from(source.to_progress(&batch.last_records));
        if watermarks != self.watermarks {
            all.push(Progress { source: watermarks_name(source), offsets: watermarks.clone() });
        }
        if !batch.merged_offsets.is_empty() && source.unmerged_topic() != source.topic {
            // Workers file their events in the archive under these.
            let name = offsets_name(source, source.unmerged_topic());
            all.push(Progress { source: name, offsets: batch.merged_offsets.clone() });
        }
        // The archive takes the last one for the source of the frame's events.
        all.push(progress);
        let batches = batch.records.iter().cloned().map(Record::Batch);
        let records = batches.chain(all.iter().cloned().map(Record::Offsets));
        let log = || match self.db.write_records(records.clone().collect()) {
            Ok(written) => Ok(written),
            Err(error @ RequestError::Unavailable(_)) => Err(error.into()),
            Err(error) => bail!(Fatal(format!("the topic `{}`: {error}", source.topic))),
        };
        let Some(mut written) = retry_until_stopped("log what was read from Kafka", is_over, log)? else {
            return Ok(false);
        };
        if let Some(rejection) = written.reply.errors.first() {
            tracing::error!(stream = source.stream, rejection.error, "events from Kafka were not counted");
        }
        written.reply.rejected += batch.dead_letters.len() as u32;
        written.reply.filtered += batch.private_posts;
        (self.observe)(&written);
        self.stored.clone_from(next);
        self.last_records.extend(&batch.last_records);
        self.watermarks = watermarks;
        Ok(true)
    }
}
