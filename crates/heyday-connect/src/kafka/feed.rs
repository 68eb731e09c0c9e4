//! A topic of events or summaries into a server. Every replica reads all partitions, and keeps its offsets in its
//! own log, with its counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use heyday_store::{Feed, Pipeline, Progress, Record, Refusal, Written, wall_clock};
use rdkafka::Offset;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};

use super::client::Messages;
use super::gather::{Batch, Gatherer};
use super::offsets::{self, Offsets};
use super::status::Status;
use super::{Fatal, Metrics, Outlet, PATIENCE, Source, bans, persist};

const BATCH: Duration = Duration::from_millis(100);
/// The group's offsets are only for Kafka's own tools to show the lag by.
const COMMIT_EVERY: Duration = Duration::from_secs(5);

pub struct KafkaFeed {
    source: Source,
    status: Arc<Status>,
}

struct Reading<'a> {
    source: &'a Source,
    pipeline: &'a Pipeline,
    observe: &'a dyn Fn(&Written),
    is_over: &'a AtomicBool,
    /// What the log calls the topic, and the offsets that it has.
    name: String,
    stored: Offsets,
    dead_letters: Option<Outlet>,
}

impl Feed for KafkaFeed {
    fn stream(&self) -> &str {
        &self.source.stream
    }

    fn caught_up_at(&self) -> Option<i64> {
        self.status.caught_up_at()
    }

    fn run(&self, pipeline: &Pipeline, observe: &dyn Fn(&Written), is_over: &AtomicBool) -> Result<()> {
        let (Source { stream, topic, .. }, mut all) = (&self.source, pipeline.counts.offsets());
        let prefix = format!("kafka:{stream}:");
        let name = format!("{prefix}{topic}");
        let stored = all.remove(&name).unwrap_or_default();
        if let Some(other) = all.keys().find_map(|name| name.strip_prefix(&prefix)) {
            bail!(
                "the stream `{stream}` was counted from the topic `{other}`, and `{topic}` may have the same events; give another --data"
            );
        }
        let has_replays =
            pipeline.counts.recounts(stream, |it| it.hours.values().any(|hour| hour.replayed_at > 0));
        if has_replays && stored.is_empty() {
            bail!(
                "the stream `{stream}` was replayed from the archive, and `{topic}` may have the same events; start on Kafka \
                 with another --data, and replay into that afterwards"
            );
        }
        let reading =
            Reading { source: &self.source, pipeline, observe, is_over, name, stored, dead_letters: None };
        let (consumer, is_done) = (self.source.consumer()?, AtomicBool::new(false));
        std::thread::scope(|scope| {
            scope.spawn(|| self.status.watch(&self.source, &is_done));
            scope.spawn(|| bans::publish(&self.source, &pipeline.counts, &is_done));
            let outcome = self.read(&consumer, reading);
            is_done.store(true, Ordering::SeqCst);
            outcome
        })
    }
}

impl KafkaFeed {
    pub fn new(source: Source, metrics: &Metrics) -> Self {
        Self { status: metrics.add(&source.stream), source }
    }

    fn read(&self, consumer: &BaseConsumer<Messages>, mut reading: Reading<'_>) -> Result<()> {
        let (source, is_over, mut committed) = (&self.source, reading.is_over, Instant::now());
        let marks = source.marks_in(&reading.pipeline.counts.offsets());
        let starts = || {
            while consumer.poll(Duration::ZERO).is_some() {}
            let partitions = offsets::partitions(consumer, &source.topic)?;
            if reading.stored.is_empty() {
                source.starts(consumer, &partitions)
            } else if source.is_made_anew(&partitions, &reading.stored, &marks)? {
                offsets::look_up(consumer, &source.topic, &partitions, Offset::Beginning)
            } else {
                Ok(reading.stored.clone())
            }
        };
        let mut next = persist("find where to start reading", is_over, starts)?.unwrap_or_default();
        let gatherer = Gatherer {
            source,
            is_for_server: true,
            inbox: None,
            len: BATCH,
            max_bytes: source.memory_bytes / 32,
            is_over,
        };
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
            let Some(batch) = gatherer.gather(consumer, || false)? else { break };
            next.extend(offsets::of_list(&consumer.position()?)?);
            if !reading.store(&batch, &next)? {
                break;
            }
            self.status.observe(batch.len, batch.letters.len(), batch.sent);
            if batch.is_out_of_range {
                persist("look for a gap", is_over, || source.mind_gaps(consumer, &mut next))?;
                is_assigned = false;
            } else {
                self.status.set_stored(&next);
            }
            if committed.elapsed() >= COMMIT_EVERY {
                consumer.commit(&offsets::to_list(&source.topic, &reading.stored), CommitMode::Async).ok();
                committed = Instant::now();
            }
        }
        Ok(())
    }
}

impl Reading<'_> {
    /// Returns false if the process stopped first.
    fn store(&mut self, batch: &Batch, next: &Offsets) -> Result<bool> {
        let (source, is_over) = (self.source, self.is_over);
        let mut send_letters = || {
            if self.dead_letters.is_none() {
                source.cluster.make_topic(&source.dead_letters, None, &[])?;
                self.dead_letters = Some(Outlet::new(&source.cluster, PATIENCE)?);
                tracing::warn!(
                    topic = source.dead_letters,
                    "there are bad records; this topic has them, with their causes"
                );
            }
            self.dead_letters
                .iter()
                .try_for_each(|outlet| batch.send_letters(source, outlet).and(outlet.flush()))
        };
        // They go first: a crash may then repeat one, but loses none.
        if !batch.letters.is_empty() && persist("write dead letters", is_over, &mut send_letters)?.is_none() {
            return Ok(false);
        }
        let moved = next.iter().filter(|&(partition, offset)| self.stored.get(partition) != Some(offset));
        let progress = Progress {
            source: self.name.clone(),
            offsets: moved.map(|(&partition, &offset)| (partition, offset)).collect(),
        };
        if progress.offsets.is_empty() && batch.records.is_empty() {
            return Ok(true);
        }
        let all = source.to_progress(&batch.marks).into_iter().chain([progress]);
        let last = Vec::from_iter(all.map(|it| Record {
            arrival: wall_clock(),
            progress: Some(it),
            ..Record::default()
        }));
        let log = || match self.pipeline.feed(batch.records.iter().chain(&last).cloned().collect()) {
            Err(refusal @ Refusal::Unavailable(_)) => Err(refusal.into()),
            outcome => {
                Ok(outcome.map_err(|refusal| Fatal(format!("the topic `{}`: {refusal}", source.topic)))?)
            }
        };
        let Some(mut written) = persist("log what was read from Kafka", is_over, log)? else {
            return Ok(false);
        };
        if let Some(rejection) = written.reply.errors.first() {
            tracing::error!(stream = source.stream, rejection.error, "events from Kafka were not counted");
        }
        written.reply.rejected += batch.letters.len() as u32;
        (self.observe)(&written);
        self.stored.clone_from(next);
        Ok(true)
    }
}
