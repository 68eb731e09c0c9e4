//! A worker's way to the archive. Its judged events go to a topic in the same transaction as their summaries, and wait
//! there until they are archived, so an outage of the archive neither loses them nor holds up the counts.

mod watermark;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use heyday_db::{Archive, Progress, Record};
use parking_lot::Mutex;
use rdkafka::admin::{AdminClient, AdminOptions};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::BaseRecord;
use rdkafka::{Message, Offset};

use self::watermark::{ArchiveWatermark, has_reached};
use super::client::LogContext;
use super::offsets::{self, Offsets};
use super::status::ConsumerStatus;
use super::{KafkaProducer, REQUEST_TIMEOUT, Source, rest, retry_until_stopped};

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
    /// This worker's partitions of the events, and how many there are.
    assignment: Mutex<(Vec<i32>, usize)>,
    /// The furthest that the archive has been seen to have the topic.
    archived: Mutex<Offsets>,
}

/// The partitions of the summaries and of the chunks that one transaction writes.
pub(super) type OutputPartitions = [Vec<i32>; 2];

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
        let outputs =
            [offsets::partitions(&consumer, &self.summaries)?, offsets::partitions(&consumer, &self.topic)?];
        ensure!(outputs.iter().all(|lane| !lane.is_empty()), "a new topic has no partitions yet");
        Ok(outputs)
    }

    pub(super) fn set_assignment(&self, own: Vec<i32>, partitions: usize) {
        *self.assignment.lock() = (own, partitions);
    }

    /// The summaries all go to one partition, and each row is given the offset of the last. A server that has read that
    /// far has counted the row.
    pub(super) fn send(
        &self,
        stream: &str,
        (records, aggregates): (&[Record], &[Vec<u8>]),
        outputs: &OutputPartitions,
        producer: &KafkaProducer,
    ) -> Result<()> {
        let own = self.assignment.lock().0.first().copied().unwrap_or(0) as usize;
        let [of_summaries, of_chunks] = outputs.each_ref().map(|lane| lane[own % lane.len()]);
        producer.take_last_offset();
        for aggregate in aggregates {
            producer.send_record(
                BaseRecord::to(&self.summaries).partition(of_summaries).payload(&aggregate[..]),
            )?;
        }
        producer.flush()?;
        let (source, offset) = (format!("kafka:{stream}:{}", self.summaries), producer.take_last_offset());
        ensure!(aggregates.is_empty() || offset >= 0, "the broker gave no offset for a summary");
        for (hour, chunk) in self.archive.chunks(records, &source, of_summaries, offset)? {
            let key = hour.to_string();
            producer.send_record(
                BaseRecord::to(&self.topic).partition(of_chunks).key(key.as_bytes()).payload(&chunk[..]),
            )?;
        }
        Ok(())
    }

    /// Works until `is_over`, and then once more.
    pub(super) fn drain(&self, source: &Source, status: &ConsumerStatus, is_over: &AtomicBool) -> Result<()> {
        let (consumer, admin) = (source.consumer()?, source.cluster.client(&[], LogContext::default())?);
        let mut watermark = ArchiveWatermark::new(source, &*self.archive, &self.topic, &self.name)?;
        loop {
            let goes_on = rest(self.every, is_over);
            let mut round = || {
                // One worker is enough for that.
                let keeps_watermark = self.assignment.lock().0.contains(&0);
                let noted = if keeps_watermark { watermark.note_ends() } else { Ok(()) };
                while self.drain_some(source, &consumer, &admin)? {}
                noted?;
                if keeps_watermark { watermark.advance() } else { Ok(()) }
            };
            retry_until_stopped("write the archive", is_over, || {
                round().inspect_err(|_| _ = status.archive_failures.inc())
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
        consumer: &BaseConsumer<LogContext>,
        admin: &AdminClient<LogContext>,
    ) -> Result<bool> {
        let ((own, all), topic) = (self.assignment.lock().clone(), &*self.topic);
        if own.is_empty() {
            return Ok(false);
        }
        let mut partitions = offsets::partitions(consumer, topic)?;
        partitions.retain(|&partition| own.contains(&(partition % all as i32)));
        let firsts = offsets::look_up(consumer, topic, &partitions, Offset::Beginning)?;
        let stored = self.stored(&source.stream)?;
        let ends = offsets::look_up(consumer, topic, &partitions, Offset::End)?;
        let start = |(&partition, &first): (&i32, &i64)| {
            (partition, stored.get(&partition).copied().unwrap_or(first))
        };
        let mut next = Offsets::from_iter(firsts.iter().map(start));
        ensure!(
            next.iter()
                .all(|(partition, next)| (firsts[partition]..=ends.get(partition).copied().unwrap_or(0))
                    .contains(next)),
            "`{topic}` does not go on where the archive ends: it was trimmed or made anew, or the archive is an older copy"
        );
        next.retain(|partition, _| stored.get(partition).copied().unwrap_or(0) < ends[partition]);

        consumer.assign(&offsets::to_list(topic, &next))?;
        let (mut chunks, mut room, mut started) = (Vec::new(), source.memory_bytes / 24, Instant::now());
        while room > 0 && next.iter().any(|(partition, next)| *next < ends[partition]) {
            ensure!(started.elapsed() < 3 * REQUEST_TIMEOUT, "`{topic}` cannot be read");
            let Some(message) = consumer.poll(POLL).transpose()? else {
                // This passes the marks that end transactions.
                for (partition, position) in offsets::of_list(&consumer.position()?)? {
                    next.entry(partition).and_modify(|next| *next = position.max(*next));
                }
                continue;
            };
            let hour = message.key().and_then(|key| str::from_utf8(key).ok()?.parse().ok());
            let hour = hour
                .with_context(|| format!("offset {} of `{topic}` is not from a worker", message.offset()))?;
            (room, started) = (room.saturating_sub(message.payload_len()), Instant::now());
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
            let deleted = futures_executor::block_on(
                admin.delete_records(&offsets::to_list(topic, &to.offsets), &options),
            );
            offsets::of_list(&deleted?).context("archived records cannot be deleted")?;
        }
        Ok(room == 0)
    }
}
