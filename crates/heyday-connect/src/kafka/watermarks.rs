//! Watermarks, by which workers tell servers how far they are.
//!
//! A watermark says that all that was in the topic of events at its time has been summarised. One worker notes the
//! topic's ends, waits until the group's offsets have passed them in every partition, and then writes that time to
//! each partition of the summaries, where it follows all that it covers. An idle partition's offset is at its end, so
//! it holds nothing back.

use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::Result;
use heyday_db::{aggregate, wall_clock};
use rdkafka::consumer::Consumer;

use super::{
    ConsumerStatus, KafkaConsumer, KafkaProducer, Offsets, PendingEnds, REQUEST_TIMEOUT, Source,
    drain_events, offsets, rest, retry_until_stopped,
};

/// The watermark of a new group, which has yet to catch up.
pub(super) const NOTHING_YET: i64 = 0;
const POLL: Duration = Duration::from_millis(250);
const WRITE_EVERY: Duration = Duration::from_millis(900);

/// The last watermark holds, and not the highest, so that a clock that was ahead for a while does no lasting harm.
pub(super) fn add_watermark(by_partition: &mut Offsets, partition: i32, time: i64) {
    // A second member of a new group may be slow to say that it is new.
    if time != NOTHING_YET || !by_partition.contains_key(&partition) {
        by_partition.insert(partition, time);
    }
}

pub(super) struct WatermarkWriter<'a> {
    source: &'a Source,
    summaries: &'a str,
    consumer: KafkaConsumer,
    producer: KafkaProducer,
}

impl<'a> WatermarkWriter<'a> {
    pub fn new(source: &'a Source, summaries: &'a str) -> Result<Self> {
        let consumer = source.consumer()?;
        let producer = KafkaProducer::new(&source.cluster, REQUEST_TIMEOUT)?;
        Ok(Self { source, summaries, consumer, producer })
    }

    pub fn write(&self, time: i64) -> Result<()> {
        let watermark = aggregate::watermark(time);
        for partition in offsets::partitions(&self.consumer, self.summaries)? {
            self.producer.send_to(self.summaries, partition, None, &watermark)?;
        }
        self.producer.flush()
    }

    fn follow_group(&self, is_writer: impl Fn() -> bool, is_over: &AtomicBool) -> Result<()> {
        let topic = &self.source.topic;
        let observer = self.source.uncommitted_consumer()?;
        let mut pending_ends = PendingEnds::default();
        let mut unwritten = None;
        let mut due = Instant::now();
        while rest(POLL, is_over) && is_writer() {
            drain_events(&self.consumer);
            drain_events(&observer);
            let time = wall_clock();
            let ends = offsets::topic_ends(&self.consumer, topic)?;
            let mut committed = Offsets::from_iter(ends.keys().map(|&partition| (partition, 0)));
            pending_ends.add(time, ends);

            let found = observer.committed_offsets(offsets::to_list(topic, &committed), REQUEST_TIMEOUT)?;
            committed.extend(offsets::of_list(&found)?);
            unwritten = pending_ends.pass(&committed).or(unwritten);
            if let Some(time) = unwritten.take_if(|_| Instant::now() >= due) {
                due = Instant::now() + WRITE_EVERY;
                self.write(time)?;
            }
        }
        Ok(())
    }
}

/// Writes watermarks until `is_over`, whenever this worker has the first partition.
pub(super) fn publish(
    source: &Source,
    summaries: &str,
    status: &ConsumerStatus,
    is_over: &AtomicBool,
) -> Result<()> {
    let is_writer = || status.has_partition(0);
    while rest(POLL, is_over) {
        if is_writer() {
            retry_until_stopped("write watermarks", is_over, || {
                WatermarkWriter::new(source, summaries)?.follow_group(is_writer, is_over)
            })?;
        }
    }
    Ok(())
}
