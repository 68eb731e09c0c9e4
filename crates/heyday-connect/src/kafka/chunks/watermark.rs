//! How far all workers together have archived a topic.
//!
//! The topic's ends are noted with the time. Once the group has committed those, their events are in the topic of chunks,
//! whose ends are noted in turn. Once the archive has those, it has everything that was sent before that time.

use anyhow::Result;
use heyday_db::{Archive, wall_clock};
use rdkafka::consumer::{BaseConsumer, Consumer};

use crate::kafka::client::{LogContext, drain_events};
use crate::kafka::offsets::{self, Offsets};
use crate::kafka::{REQUEST_TIMEOUT, Source};

struct Target {
    time: i64,
    event_ends: Offsets,
    chunk_ends: Option<Offsets>,
}

pub(super) struct ArchiveWatermark<'a> {
    source: &'a Source,
    archive: &'a dyn Archive,
    /// The topic of chunks, and what the archive calls it.
    chunk_topic: &'a str,
    chunk_source: &'a str,
    consumer: BaseConsumer<LogContext>,
    target: Option<Target>,
}

pub(super) fn has_reached(offsets: &Offsets, ends: &Offsets) -> bool {
    ends.iter().all(|(partition, &end)| offsets.get(partition).copied().unwrap_or(0) >= end)
}

impl<'a> ArchiveWatermark<'a> {
    pub fn new(
        source: &'a Source,
        archive: &'a dyn Archive,
        chunk_topic: &'a str,
        chunk_source: &'a str,
    ) -> Result<Self> {
        let consumer = source.uncommitted_consumer()?;
        Ok(Self { source, archive, chunk_topic, chunk_source, consumer, target: None })
    }

    fn ends(&self, topic: &str) -> Result<Offsets> {
        drain_events(&self.consumer);
        offsets::topic_ends(&self.consumer, topic)
    }

    /// Comes before the chunks are drained, so that one round can be enough.
    pub fn note_ends(&mut self) -> Result<()> {
        let mut target = match self.target.take() {
            Some(target) => target,
            None => {
                Target { time: wall_clock(), event_ends: self.ends(&self.source.topic)?, chunk_ends: None }
            }
        };
        if target.chunk_ends.is_none() {
            let wanted = offsets::to_list(&self.source.topic, &target.event_ends);
            let committed = offsets::of_list(&self.consumer.committed_offsets(wanted, REQUEST_TIMEOUT)?)?;
            if has_reached(&committed, &target.event_ends) {
                target.chunk_ends = Some(self.ends(self.chunk_topic)?);
            }
        }
        self.target = Some(target);
        Ok(())
    }

    /// Records the target's time if the archive has reached it, and takes the next.
    pub fn advance(&mut self) -> Result<()> {
        let Some(Target { time, chunk_ends: Some(ends), .. }) = &self.target else { return Ok(()) };
        if has_reached(&self.archive.offsets(&self.source.stream, self.chunk_source)?, ends) {
            self.archive.set_archived_until(&self.source.stream, *time)?;
            self.target = None;
            self.note_ends()?;
        }
        Ok(())
    }
}
