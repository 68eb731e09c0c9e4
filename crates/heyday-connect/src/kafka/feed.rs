//! A topic of events or summaries into a server. Every replica reads all partitions, and keeps its offsets in its
//! own log, with its counts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use heyday_db::{Feed, Pipeline, Progress, Record, RequestError, Written, wall_clock};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};

use super::client::Messages;
use super::gather::{Batch, Gatherer};
use super::marks::Marks;
use super::offsets::{self, Offsets};
use super::status::Status;
use super::watermarks::add_watermark;
use super::{BackgroundTask, Fatal, Metrics, Outlet, PATIENCE, Source, bans, persist, run_with_tasks};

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
    marks: Marks,
    /// By partition. There are none unless the topic has summaries.
    watermarks: Offsets,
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
        let (source, counts) = (&self.source, &pipeline.counts);
        let marks = source.marks_in(&all);
        let watermarks = all.remove(&watermarks_name(source)).unwrap_or_default();
        self.status.set_watermark(watermarks.values().copied().min());
        let consumer = source.consumer()?;
        let tasks: [BackgroundTask<'_>; 3] = [
            &|is_done| self.status.watch(source, is_done),
            &|is_done| source.watch_topic(is_done),
            &|is_done| bans::publish(source, counts, is_done),
        ];
        run_with_tasks(is_over, &tasks, |is_over| {
            source.check_topic(is_over)?;
            let reading = Reading {
                source,
                pipeline,
                observe,
                is_over,
                name,
                stored,
                marks,
                watermarks,
                dead_letters: None,
            };
            self.read(&consumer, reading)
        })
    }
}

/// What the log calls them.
fn watermarks_name(source: &Source) -> String {
    format!("kafka-watermarks:{}", source.stream)
}

impl KafkaFeed {
    pub fn new(source: Source, metrics: &Metrics) -> Self {
        Self { status: metrics.add(&source.stream), source }
    }

    fn read(&self, consumer: &BaseConsumer<Messages>, mut reading: Reading<'_>) -> Result<()> {
        let (source, is_over, mut committed) = (&self.source, reading.is_over, Instant::now());
        let starts = || {
            while consumer.poll(Duration::ZERO).is_some() {}
            let partitions = offsets::partitions(consumer, &source.topic)?;
            if reading.stored.is_empty() {
                return source.starts(consumer, &partitions);
            }
            if let Some(gone) = reading.stored.keys().find(|partition| !partitions.contains(partition)) {
                bail!(Fatal(format!(
                    "the topic `{}` has no partition {gone} any more, so it is not the one that was counted; give another --data",
                    source.topic
                )));
            }
            let mut next = reading.stored.clone();
            source.mind_truncation(consumer, &mut next, &reading.marks)?;
            Ok(next)
        };
        let mut next = persist("find where to start reading", is_over, starts)?.unwrap_or_default();
        let gatherer = Gatherer {
            source,
            is_for_server: true,
            inbox: None,
            until: None,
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
            self.status.set_watermark(reading.watermarks.values().copied().min());
            if batch.is_out_of_range {
                persist("look for a gap", is_over, || {
                    source.mind_truncation(consumer, &mut next, &reading.marks)?;
                    source.mind_gaps(consumer, &mut next)
                })?;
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
        let mut watermarks = self.watermarks.clone();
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
        let mut all = Vec::from(source.to_progress(&batch.marks));
        if watermarks != self.watermarks {
            all.push(Progress { source: watermarks_name(source), offsets: watermarks.clone() });
        }
        // The archive takes the last one for the source of the frame's events.
        all.push(progress);
        let last = Vec::from_iter(all.into_iter().map(|it| Record {
            arrival: wall_clock(),
            progress: Some(it),
            ..Record::default()
        }));
        let log = || match self.pipeline.feed(batch.records.iter().chain(&last).cloned().collect()) {
            Err(refusal @ RequestError::Unavailable(_)) => Err(refusal.into()),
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
        self.marks.extend(&batch.marks);
        self.watermarks = watermarks;
        Ok(true)
    }
}
