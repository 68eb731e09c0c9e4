//! How a worker's events reach the archive. The worker encodes them as chunks, which are small Parquet files,
//! and writes these to a topic in the same transaction as their partial aggregates. Chunks wait there until
//! they are archived, so an outage of the archive neither loses events nor holds up the counts.

mod watermark;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use heyday_db::{Archive, LoggedBatch, Progress};
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::Consumer;
use rdkafka::{Message, Offset};

use self::watermark::{ArchiveWatermark, has_reached};
use super::{
    Callbacks, ConsumerStatus, KafkaConsumer, KafkaProducer, Offsets, REQUEST_TIMEOUT, Source, offsets, rest,
    retry_until_stopped,
};

/// Records are deleted once they are archived, and never before.
const SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
const POLL: Duration = Duration::from_millis(100);

pub struct ChunkTopic {
    archive: Arc<dyn Archive>,
    every: Duration,
    summaries: String,
    topic: String,
    /// What the archive calls the topic.
    name: String,
    assignment: Mutex<EventPartitions>,
    /// The furthest that the archive has been seen to have the topic.
    archived: Mutex<Offsets>,
}

#[derive(Clone, Default)]
struct EventPartitions {
    /// This worker's.
    own: Vec<i32>,
    total: usize,
}

/// The partitions of the two topics that one transaction writes.
pub(super) struct OutputPartitions {
    summaries: Vec<i32>,
    chunks: Vec<i32>,
}

impl ChunkTopic {
    pub fn new(archive: Arc<dyn Archive>, every: Duration, summaries: &str) -> Self {
        Self {
            archive,
            every,
            summaries: summaries.into(),
            topic: format!("{summaries}.archive"),
            name: format!("chunks:{summaries}.archive"),
            assignment: Mutex::default(),
            archived: Mutex::default(),
        }
    }

    pub(super) fn prepare(&self, source: &Source, partitions: usize) -> Result<OutputPartitions> {
        source.cluster.make_topic(&self.topic, Some(partitions as i32), &SETTINGS)?;
        let consumer = source.consumer()?;
        let summaries = offsets::partitions(&consumer, &self.summaries)?;
        let chunks = offsets::partitions(&consumer, &self.topic)?;
        ensure!(!summaries.is_empty() && !chunks.is_empty(), "a new topic has no partitions yet");
        Ok(OutputPartitions { summaries, chunks })
    }

    pub(super) fn set_assignment(&self, own: Vec<i32>, total: usize) {
        *self.assignment.lock() = EventPartitions { own, total };
    }

    /// The summaries all go to one partition, and each row is given the offset of the last. A server that has read that
    /// far has counted the row.
    pub(super) fn send(
        &self,
        stream: &str,
        records: &[LoggedBatch],
        aggregates: &[Vec<u8>],
        outputs: &OutputPartitions,
        producer: &KafkaProducer,
    ) -> Result<()> {
        let own = self.assignment.lock().own.first().copied().unwrap_or(0) as usize;
        let of_summaries = outputs.summaries[own % outputs.summaries.len()];
        let of_chunks = outputs.chunks[own % outputs.chunks.len()];
        producer.take_last_offset();
        for aggregate in aggregates {
            producer.send_to(&self.summaries, of_summaries, None, aggregate)?;
        }
        producer.flush()?;
        let source = format!("kafka:{stream}:{}", self.summaries);
        let offset = producer.take_last_offset();
        ensure!(aggregates.is_empty() || offset >= 0, "the broker gave no offset for a summary");
        for (hour, chunk) in self.archive.chunks(records, &source, of_summaries, offset)? {
            producer.send_to(&self.topic, of_chunks, Some(hour.to_string().as_bytes()), &chunk)?;
        }
        Ok(())
    }

    /// Moves chunks to the archive until `is_over`, and then once more.
    pub(super) fn drain(&self, source: &Source, status: &ConsumerStatus, is_over: &AtomicBool) -> Result<()> {
        let consumer = source.consumer()?;
        let admin = source.cluster.client(&[], Callbacks::default())?;
        let mut watermark = ArchiveWatermark::new(source, self)?;
        loop {
            let goes_on = rest(self.every, is_over);
            let mut round = || {
                // One worker is enough to keep the watermark.
                let keeps_watermark = self.assignment.lock().own.contains(&0);
                let noted = if keeps_watermark { watermark.note_ends() } else { Ok(()) };
                while self.drain_some(source, &consumer, &admin)? {}
                noted?;
                if keeps_watermark { watermark.advance() } else { Ok(()) }
            };
            retry_until_stopped("write the archive", is_over, || {
                round().inspect_err(|_| _ = status.metrics.archive_failures.inc())
            })?;
            if !goes_on {
                return Ok(());
            }
        }
    }

    /// A folder that is not mounted looks like a new archive.
    fn stored(&self, stream: &str) -> Result<Offsets> {
        let stored = self.archive.offsets(stream, &self.name)?;
        let mut archived = self.archived.lock();
        ensure!(
            has_reached(&stored, &archived),
            "the archive had more of `{}` than it has now; bring it back, or restart with a new --archive",
            self.topic
        );
        archived.clone_from(&stored);
        Ok(stored)
    }

    /// Says whether there is more.
    fn drain_some(
        &self,
        source: &Source,
        consumer: &KafkaConsumer,
        admin: &AdminClient<Callbacks>,
    ) -> Result<bool> {
        let EventPartitions { own, total } = self.assignment.lock().clone();
        let topic = &*self.topic;
        if own.is_empty() {
            return Ok(false);
        }
        let mut partitions = offsets::partitions(consumer, topic)?;
        partitions.retain(|&partition| own.contains(&(partition % total as i32)));
        let firsts = offsets::look_up(consumer, topic, &partitions, Offset::Beginning)?;
        let stored = self.stored(&source.stream)?;
        let ends = offsets::look_up(consumer, topic, &partitions, Offset::End)?;
        let mut next = Offsets::new();
        for (&partition, &first) in &firsts {
            let start = stored.get(&partition).copied().unwrap_or(first);
            ensure!(
                (first..=ends.get(&partition).copied().unwrap_or(0)).contains(&start),
                "`{topic}` does not go on where the archive ends: it was trimmed or made anew, or the \
                 archive is an older copy"
            );
            next.insert(partition, start);
        }
        next.retain(|partition, _| stored.get(partition).copied().unwrap_or(0) < ends[partition]);

        consumer.assign(&offsets::to_list(topic, &next))?;
        let mut chunks = Vec::new();
        let mut room = source.memory_bytes / 24;
        let mut last_read_at = Instant::now();
        while room > 0 && next.iter().any(|(partition, next)| *next < ends[partition]) {
            ensure!(last_read_at.elapsed() < 3 * REQUEST_TIMEOUT, "`{topic}` cannot be read");
            let Some(message) = consumer.poll(POLL).transpose()? else {
                // This passes the markers that end transactions.
                for (partition, position) in offsets::of_list(&consumer.position()?)? {
                    next.entry(partition).and_modify(|next| *next = position.max(*next));
                }
                continue;
            };
            let hour = message.key().and_then(|key| str::from_utf8(key).ok()?.parse().ok());
            let hour = hour
                .with_context(|| format!("offset {} of `{topic}` is not from a worker", message.offset()))?;
            room = room.saturating_sub(message.payload_len());
            last_read_at = Instant::now();
            chunks.push((hour, message.payload().unwrap_or_default().to_vec()));
            next.insert(message.partition(), message.offset() + 1);
        }
        consumer.unassign()?;
        // Even without chunks, as after an aborted transaction, or the watermark would wait for those offsets.
        if !next.is_empty() {
            let [from, to] = [stored, next].map(|offsets| Progress { source: self.name.clone(), offsets });
            self.archive.store(&source.stream, chunks, &from, &to)?;
            self.archived.lock().extend(&to.offsets);
            let options = AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT));
            let archived = offsets::to_list(topic, &to.offsets);
            let deleted = futures_executor::block_on(admin.delete_records(&archived, &options));
            offsets::of_list(&deleted?).context("archived records cannot be deleted")?;
        }
        Ok(room == 0)
    }
}
