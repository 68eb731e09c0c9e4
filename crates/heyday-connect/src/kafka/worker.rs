//! One member of a consumer group, which turns its partitions' events into summaries.
//!
//! Only committed offsets are believed. After a rebalance or any failure it drops what it holds and reads on from
//! them, so it needs to know nothing of how a transaction ended.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use heyday_db::{Policy, aggregate, wall_clock};
use heyday_input::Kind;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::error::KafkaError;
use rdkafka::producer::Producer;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::bans::BanList;
use super::chunks::{ChunkTopic, OutputPartitions};
use super::client::LogContext;
use super::fetch_queue::FetchQueue;
use super::offsets::{self, Offsets};
use super::reader::{BatchReader, PolledBatch};
use super::status::ConsumerStatus;
use super::truncation::{self, LastRecords};
use super::watermarks::{self, NOTHING_YET, WatermarkWriter};
use super::worker_cap::WorkerCap;
use super::{
    BackgroundTask, Fatal, KafkaProducer, Metrics, REQUEST_TIMEOUT, Source, retry_until_stopped,
    run_with_tasks,
};

const BATCH: Duration = Duration::from_secs(1);
/// A new server starts a week back.
const SUMMARIES: [(&str, &str); 1] = [("retention.ms", "691200000")];

pub struct Worker {
    source: Arc<Source>,
    summaries: String,
    policy: Policy,
    chunks: Option<ChunkTopic>,
    status: Arc<ConsumerStatus>,
}

/// The partitions that are this member's in one generation of the group.
struct Assignment {
    /// As it was when they were given. Later the client may blank it, and a broker checks no blank one.
    membership: Arc<ConsumerGroupMetadata>,
    committed: Offsets,
    next: Offsets,
    last_records: LastRecords,
}

struct GroupMember {
    log: LogContext,
    source: Arc<Source>,
    has_changed: AtomicBool,
    new_assignment: Mutex<Option<Result<Assignment>>>,
}

impl ClientContext for GroupMember {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, said: &str) {
        self.log.log(level, facility, said);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.log.error(error, reason);
    }
}

impl GroupMember {
    fn accept_assignment(
        &self,
        consumer: &BaseConsumer<Self>,
        given: &TopicPartitionList,
    ) -> Result<Assignment> {
        let membership = Arc::new(consumer.group_metadata().context("the consumer has no group")?);
        let partitions = Vec::from_iter(given.elements().iter().map(|element| element.partition()));
        let (mut committed, mut last_records) = (Offsets::new(), LastRecords::new());
        if !partitions.is_empty() {
            // This waits for a transaction that the last owner left open.
            let list = consumer.committed_offsets(given.clone(), 6 * REQUEST_TIMEOUT)?;
            committed = offsets::of_list(&list)?;
            last_records = truncation::of_committed(&list);
        }
        let mut next = committed.clone();
        self.source.check_truncation(consumer, &mut next, &last_records)?;
        self.source.check_gaps(consumer, &mut next)?;
        let new =
            Vec::from_iter(partitions.into_iter().filter(|partition| !committed.contains_key(partition)));
        next.extend(self.source.starts(consumer, &new)?);
        ensure!(next.len() == given.count(), "the brokers gave no offset for some partition");
        consumer.assign(&offsets::to_list(&self.source.topic, &next))?;
        tracing::info!(topic = self.source.topic, offsets = ?next, "partitions assigned");
        Ok(Assignment { membership, committed, next, last_records })
    }
}

impl ConsumerContext for GroupMember {
    fn rebalance(
        &self,
        consumer: &BaseConsumer<Self>,
        event: RDKafkaRespErr,
        given: &mut TopicPartitionList,
    ) {
        let assignment = (event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS)
            .then(|| self.accept_assignment(consumer, given));
        if !matches!(assignment, Some(Ok(_))) {
            consumer.unassign().ok();
        }
        *self.new_assignment.lock() = assignment;
        self.has_changed.store(true, Ordering::Relaxed);
    }
}

impl Worker {
    pub fn new(
        source: Source,
        summaries: String,
        policy: Policy,
        chunks: Option<ChunkTopic>,
        metrics: &Metrics,
    ) -> Self {
        Self { status: metrics.add(&source.stream), source: Arc::new(source), summaries, policy, chunks }
    }

    /// Works until `is_over`.
    pub fn run(&self, is_over: &AtomicBool) -> Result<()> {
        // Each new producer with this id ends whatever the one before it left open.
        let (source, id) = (&*self.source, format!("{}-{}", self.source.group, uuid::Uuid::new_v4()));
        let tasks: [BackgroundTask<'_>; 3] = [
            &|is_done| self.status.watch(source, is_done),
            &|is_done| source.watch_topic(is_done),
            &|is_done| watermarks::publish(source, &self.summaries, &self.status, is_done),
        ];
        let mut tasks = Vec::from(tasks);
        let drain = self
            .chunks
            .as_ref()
            .map(|chunks| |is_done: &AtomicBool| chunks.drain(source, &self.status, is_done));
        if let Some(drain) = &drain {
            tasks.push(drain);
        }
        run_with_tasks(is_over, &tasks, |is_over| {
            source.check_topic(is_over)?;
            let mut cap = WorkerCap::new(source, &self.policy);
            if !is_over.load(Ordering::SeqCst) {
                retry_until_stopped(&format!("work on `{}`", source.topic), is_over, || {
                    self.work(&id, &mut cap, is_over)
                })?;
            }
            Ok(())
        })
    }

    /// A group without offsets starts days back, so it must be the first to write these summaries, and servers must
    /// know that it is behind.
    fn check_new_group(&self, consumer: &BaseConsumer<GroupMember>, partitions: &[i32]) -> Result<()> {
        let (Source { topic, group, .. }, summaries) = (&*self.source, &self.summaries);
        let from_start =
            |partitions: &[i32]| Offsets::from_iter(partitions.iter().map(|&partition| (partition, 0)));
        let is_new = || {
            let committed = consumer
                .committed_offsets(offsets::to_list(topic, &from_start(partitions)), 6 * REQUEST_TIMEOUT)?;
            offsets::of_list(&committed).map(|offsets| offsets.is_empty())
        };
        if !is_new()? {
            return Ok(());
        }
        let (all, mut has_summaries) = (from_start(&offsets::partitions(consumer, summaries)?), false);
        let is_summary = |value: &[u8]| !aggregate::decode(value, "", 0).is_ok_and(|it| it.is_watermark());
        self.source.first_records_where(summaries, &all, is_summary, |_| has_summaries = true)?;
        // Another member may have written them just now.
        if has_summaries && is_new()? {
            bail!(Fatal(format!(
                "`{summaries}` has summaries, but the group `{group}` has no offsets in `{topic}`, so it would count events \
                 twice. Give the group that wrote them, set this one's offsets with kafka-consumer-groups, or give another \
                 --kafka-summaries"
            )));
        }
        WatermarkWriter::new(&self.source, summaries)?.write(NOTHING_YET)
    }

    fn work(&self, id: &str, cap: &mut WorkerCap<'_>, is_over: &AtomicBool) -> Result<()> {
        let source = &*self.source;
        self.status.set_stored(&Offsets::new());
        let (log, has_changed, new_assignment) = Default::default();
        let member = GroupMember { log, source: self.source.clone(), has_changed, new_assignment };
        let consumer: BaseConsumer<GroupMember> =
            source.cluster.client(&[("group.id", &source.group)], member)?;
        let found = offsets::partitions(&consumer, &source.topic);
        while consumer.poll(Duration::ZERO).is_some() {}
        let partitions = found?;
        source.cluster.make_topic(&self.summaries, None, &SUMMARIES)?;
        self.check_new_group(&consumer, &partitions)?;
        source.cluster.make_topic(&source.dead_letters, None, &[])?;
        let outputs =
            self.chunks.as_ref().map(|chunks| chunks.prepare(source, partitions.len())).transpose()?;
        let (mut bans, producer) = (
            BanList::follow(source, &self.summaries)?,
            Arc::new(KafkaProducer::with(&source.cluster, &[("transactional.id", id)])?),
        );
        producer.0.init_transactions(3 * REQUEST_TIMEOUT)?;
        // Posts and Avro take far longer to read than to fetch, and can grow too much to be taken many at a time.
        let is_light = source.kind == Kind::Events && source.avro.is_none();
        let fetch_queue =
            is_light.then(|| FetchQueue::new(&consumer, &source.topic, &partitions)).transpose()?;
        consumer.subscribe(&[&source.topic])?;

        let reader = BatchReader {
            source,
            is_for_server: false,
            fetch_queue: fetch_queue.as_ref(),
            until: None,
            len: BATCH,
            max_bytes: source.memory_bytes / 6,
            is_over,
        };
        let (member, mut assignment) = (consumer.context(), None);
        while !is_over.load(Ordering::SeqCst) {
            if member.has_changed.swap(false, Ordering::Relaxed) {
                assignment = member.new_assignment.lock().take().transpose()?;
                let next = assignment
                    .as_ref()
                    .map(|assignment: &Assignment| assignment.next.clone())
                    .unwrap_or_default();
                self.status.set_stored(&next);
                self.chunks.iter().for_each(|chunks| {
                    chunks.set_assignment(next.keys().copied().collect(), partitions.len())
                });
                if let Some(Assignment { committed, last_records, .. }) = &assignment {
                    let mut resumed = next;
                    resumed.retain(|partition, _| committed.contains_key(partition));
                    cap.resume(&resumed, last_records, &bans, is_over)?;
                }
                fetch_queue.iter().for_each(FetchQueue::attach);
            }
            let batch = reader.read_batch(&consumer, || member.has_changed.load(Ordering::Relaxed))?;
            let (Some(mut batch), Some(assignment)) = (batch, &mut assignment) else { continue };
            ensure!(!batch.is_out_of_range, "an offset is no longer in its partition");
            assignment.next.extend(offsets::of_list(&consumer.position()?)?);
            assignment.last_records.append(&mut batch.last_records);
            bans.read(Duration::ZERO)?;
            if assignment.next != assignment.committed && !consumer.assignment_lost() {
                cap.judge(&mut batch.records, &assignment.next, &bans);
                batch.records.iter().for_each(|record| self.status.bots.lock().add(record, &self.policy));
                self.commit(batch, assignment, outputs.as_ref(), &producer)?;
            } else {
                ensure!(batch.len == 0, "the group has given its partitions to others");
            }
        }
        Ok(())
    }

    fn commit(
        &self,
        mut batch: PolledBatch,
        assignment: &mut Assignment,
        outputs: Option<&OutputPartitions>,
        producer: &Arc<KafkaProducer>,
    ) -> Result<()> {
        let (source, mut records) = (&*self.source, std::mem::take(&mut batch.records));
        let events = Vec::from_iter(records.iter_mut().map(|record| std::mem::take(&mut record.events)));
        let aggregates = aggregate::encode(
            &events,
            &self.policy,
            source.kind == Kind::Posts,
            batch.sent.unwrap_or(0).min(wall_clock()),
        );
        producer.0.begin_transaction()?;
        if let Some((chunks, outputs)) = self.chunks.as_ref().zip(outputs) {
            records.iter_mut().zip(events).for_each(|(record, events)| record.events = events);
            chunks.send(&source.stream, (&records, &aggregates), outputs, producer)?;
        } else {
            drop(events);
            aggregates.iter().try_for_each(|aggregate| producer.send(&self.summaries, None, aggregate))?;
        }
        batch.send_dead_letters(source, producer)?;
        self.send_offsets(assignment, producer.clone())?;
        producer.flush()?;
        producer.0.commit_transaction(REQUEST_TIMEOUT)?;
        assignment.committed.clone_from(&assignment.next);
        self.status.set_stored(&assignment.next);
        self.status.observe(batch.len, batch.dead_letters.len(), batch.sent);
        Ok(())
    }

    /// When a broker has died, librdkafka may wait for the group's coordinator for ever, whatever the timeout. Such a
    /// call is left behind with its producer, which the next one fences.
    fn send_offsets(&self, assignment: &Assignment, producer: Arc<KafkaProducer>) -> Result<()> {
        let (offsets, membership) = (
            truncation::to_commit(&self.source.topic, &assignment.next, &assignment.last_records)?,
            assignment.membership.clone(),
        );
        let (sender, outcome) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            sender.send(producer.0.send_offsets_to_transaction(&offsets, &membership, REQUEST_TIMEOUT)).ok();
        })?;
        Ok(outcome
            .recv_timeout(REQUEST_TIMEOUT + BATCH)
            .context("the group's coordinator did not take the offsets")??)
    }
}
