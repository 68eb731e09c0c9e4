//! One member of a consumer group, which turns its partitions' events into partial aggregates. Each batch's
//! aggregates, dead letters and offsets go out in one transaction.
//!
//! A worker trusts only committed offsets. After a rebalance or any failure it drops what it holds and reads
//! on from them, so it needs to know nothing of how a transaction ended.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use heyday_db::{aggregate, wall_clock};
use heyday_input::Kind;
use heyday_trend::Policy;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::Producer;

use super::bans::BanList;
use super::chunks::{ChunkTopic, OutputPartitions};
use super::client::drain_events;
use super::fetch_queue::FetchQueue;
use super::group::{Assignment, GroupMember};
use super::offsets::{self, Offsets};
use super::reader::{BatchReader, PolledBatch};
use super::status::ConsumerStatus;
use super::watermarks::{self, NOTHING_YET, WatermarkWriter};
use super::worker_cap::WorkerCap;
use super::{
    BackgroundTask, Fatal, KafkaProducer, Metrics, REQUEST_TIMEOUT, Source, retry_until_stopped,
    run_with_tasks, truncation,
};

const BATCH: Duration = Duration::from_secs(1);
/// Eight days, since a new server starts a week back.
const SUMMARIES: [(&str, &str); 1] = [("retention.ms", "691200000")];

pub struct Worker {
    source: Arc<Source>,
    summaries: String,
    policy: Policy,
    chunks: Option<ChunkTopic>,
    status: Arc<ConsumerStatus>,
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
        let id = format!("{}-{}", self.source.group, uuid::Uuid::new_v4());
        let source = &*self.source;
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
        let Source { topic, group, .. } = &*self.source;
        let summaries = &self.summaries;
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
        let all = from_start(&offsets::partitions(consumer, summaries)?);
        let mut has_summaries = false;
        let is_summary = |value: &[u8]| !aggregate::decode(value, "", 0).is_ok_and(|it| it.is_watermark());
        self.source.first_records(summaries, &all, is_summary, |_| has_summaries = true)?;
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
        let member = GroupMember::new(self.source.clone());
        let consumer: BaseConsumer<GroupMember> =
            source.cluster.client(&[("group.id", &source.group)], member)?;
        let found = offsets::partitions(&consumer, &source.topic);
        drain_events(&consumer);
        let partitions = found?;
        source.cluster.make_topic(&self.summaries, None, &SUMMARIES)?;
        self.check_new_group(&consumer, &partitions)?;
        source.cluster.make_topic(&source.dead_letters, None, &[])?;
        let outputs =
            self.chunks.as_ref().map(|chunks| chunks.prepare(source, partitions.len())).transpose()?;
        let mut bans = BanList::follow(source, &self.summaries)?;
        let producer = Arc::new(KafkaProducer::with(&source.cluster, &[("transactional.id", id)])?);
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
        let member = consumer.context();
        let mut assignment = None;
        while !is_over.load(Ordering::SeqCst) {
            if member.has_changed.swap(false, Ordering::Relaxed) {
                assignment = member.new_assignment.lock().take().transpose()?;
                let next = assignment
                    .as_ref()
                    .map(|assignment: &Assignment| assignment.next.clone())
                    .unwrap_or_default();
                self.status.set_stored(&next);
                if let Some(chunks) = &self.chunks {
                    chunks.set_assignment(next.keys().copied().collect(), partitions.len());
                }
                if let Some(Assignment { committed, last_records, .. }) = &assignment {
                    let mut resumed = next;
                    resumed.retain(|partition, _| committed.contains_key(partition));
                    cap.resume(&resumed, last_records, &bans, is_over)?;
                }
                if let Some(queue) = &fetch_queue {
                    queue.attach();
                }
            }
            let batch = reader.read_batch(&consumer, || member.has_changed.load(Ordering::Relaxed))?;
            let (Some(mut batch), Some(assignment)) = (batch, &mut assignment) else { continue };
            ensure!(!batch.is_out_of_range, "an offset is no longer in its partition");
            assignment.next.extend(offsets::of_list(&consumer.position()?)?);
            assignment.last_records.append(&mut batch.last_records);
            bans.read(Duration::ZERO)?;
            if assignment.next != assignment.committed && !consumer.assignment_lost() {
                cap.judge(&mut batch.records, &assignment.next, &bans);
                for record in &batch.records {
                    self.status.bots.lock().add(record, &self.policy);
                }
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
        let source = &*self.source;
        let mut records = std::mem::take(&mut batch.records);
        let events = Vec::from_iter(records.iter_mut().map(|record| std::mem::take(&mut record.events)));
        let aggregates = aggregate::encode(
            &events,
            &self.policy,
            source.kind == Kind::Posts,
            batch.sent.unwrap_or(0).min(wall_clock()),
        );
        producer.0.begin_transaction()?;
        if let Some((chunks, outputs)) = self.chunks.as_ref().zip(outputs) {
            for (record, events) in records.iter_mut().zip(events) {
                record.events = events;
            }
            chunks.send(&source.stream, &records, &aggregates, outputs, producer)?;
        } else {
            drop(events);
            for aggregate in &aggregates {
                producer.send(&self.summaries, None, aggregate)?;
            }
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
        let offsets = truncation::to_commit(&self.source.topic, &assignment.next, &assignment.last_records)?;
        let membership = assignment.membership.clone();
        let (sender, outcome) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            sender.send(producer.0.send_offsets_to_transaction(&offsets, &membership, REQUEST_TIMEOUT)).ok();
        })?;
        Ok(outcome
            .recv_timeout(REQUEST_TIMEOUT + BATCH)
            .context("the group's coordinator did not take the offsets")??)
    }
}
