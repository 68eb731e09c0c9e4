//! How far all workers together have archived a topic.
//!
//! The topic's ends are noted with the time. Once the group has committed those, their events are in the topic of
//! chunks, whose ends are noted in turn. Once the archive has those, it has everything that was sent before that
//! time.

use anyhow::Result;
use heyday_db::wall_clock;
use rdkafka::consumer::Consumer;

use crate::kafka::{ChunkTopic, KafkaConsumer, Offsets, REQUEST_TIMEOUT, Source, drain_events, offsets};

struct Target {
    time: i64,
    event_ends: Offsets,
    chunk_ends: Option<Offsets>,
}

pub(super) struct ArchiveWatermark<'a> {
    source: &'a Source,
    chunks: &'a ChunkTopic,
    consumer: KafkaConsumer,
    target: Option<Target>,
}

pub(super) fn has_reached(offsets: &Offsets, ends: &Offsets) -> bool {
    ends.iter().all(|(partition, &end)| offsets.get(partition).copied().unwrap_or(0) >= end)
}

impl<'a> ArchiveWatermark<'a> {
    pub fn new(source: &'a Source, chunks: &'a ChunkTopic) -> Result<Self> {
        Ok(Self { source, chunks, consumer: source.uncommitted_consumer()?, target: None })
    }

    fn ends(&self, topic: &str) -> Result<Offsets> {
        drain_events(&self.consumer);
        offsets::topic_ends(&self.consumer, topic)
    }

    /// Comes before the chunks are drained, so that one round can be enough.
    pub fn note_ends(&mut self) -> Result<()> {
        let topic = &self.source.topic;
        let mut target = match self.target.take() {
            Some(target) => target,
            None => Target { time: wall_clock(), event_ends: self.ends(topic)?, chunk_ends: None },
        };
        if target.chunk_ends.is_none() {
            let wanted = offsets::to_list(topic, &target.event_ends);
            let committed = offsets::of_list(&self.consumer.committed_offsets(wanted, REQUEST_TIMEOUT)?)?;
            if has_reached(&committed, &target.event_ends) {
                target.chunk_ends = Some(self.ends(&self.chunks.topic)?);
            }
        }
        self.target = Some(target);
        Ok(())
    }

    /// Records the target's time if the archive has reached it, and takes the next.
    pub fn advance(&mut self) -> Result<()> {
        let Some(Target { time, chunk_ends: Some(ends), .. }) = &self.target else { return Ok(()) };
        let ChunkTopic { archive, name, .. } = self.chunks;
        if has_reached(&archive.offsets(&self.source.stream, name)?, ends) {
            archive.set_archived_until(&self.source.stream, *time)?;
            self.target = None;
            self.note_ends()?;
        }
        Ok(())
    }
}
