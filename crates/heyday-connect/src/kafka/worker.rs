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
use rdkafka::consumer::Consumer;
use rdkafka::producer::Producer;

use super::{
    Assignment, BackgroundTask, BanList, BatchReader, ChunkTopic, ConsumerStatus, Fatal, FetchQueue,
    GroupMember, KafkaConsumer, KafkaProducer, Metrics, NOTHING_YET, Offsets, OutputPartitions, PolledBatch,
    REQUEST_TIMEOUT, Source, WatermarkWriter, WorkerCap, drain_events, offsets, retry_until_stopped,
    run_with_tasks, truncation, watermarks,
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
        let drain;
        if let Some(chunks) = &self.chunks {
            drain = |is_done: &AtomicBool| chunks.drain(source, &self.status, is_done);
            tasks.push(&drain);
        }
        run_with_tasks(is_over, &tasks, |is_over| {
            source.check_topic(is_over)?;
            let mut cap = WorkerCap::new(source, &self.policy, is_over);
            if !is_over.load(Ordering::SeqCst) {
                let doing = format!("work on `{}`", source.topic);
                retry_until_stopped(&doing, is_over, || self.work(&id, &mut cap, is_over))?;
            }
            Ok(())
        })
    }

    /// A group without offsets starts days back, so it must be the first to write these summaries, and servers must
    /// know that it is behind.
    fn check_new_group(&self, consumer: &KafkaConsumer, partitions: &[i32]) -> Result<()> {
        let Source { topic, group, .. } = &*self.source;
        let summaries = &self.summaries;
        let is_new =
            || anyhow::Ok(offsets::committed(consumer, topic, partitions, 6 * REQUEST_TIMEOUT)?.is_empty());
        if !is_new()? {
            return Ok(());
        }
        let all =
            offsets::partitions(consumer, summaries)?.into_iter().map(|partition| (partition, 0)).collect();
        let mut has_summaries = false;
        let is_summary = |value: &[u8]| !aggregate::decode(value, "", 0).is_ok_and(|it| it.is_watermark());
        self.source.first_records(summaries, &all, is_summary, |_| has_summaries = true)?;
        // Another member may have written them just now.
        if has_summaries && is_new()? {
            bail!(Fatal(format!(
                "`{summaries}` has summaries, but the group `{group}` has no offsets in `{topic}`, so it would \
                 count events twice. Give the group that wrote them, set this one's offsets with \
                 kafka-consumer-groups, or give another --kafka-summaries"
            )));
        }
        WatermarkWriter::new(&self.source, summaries)?.write(NOTHING_YET)
    }

    fn work(&self, id: &str, cap: &mut WorkerCap<'_>, is_over: &AtomicBool) -> Result<()> {
        let source = &*self.source;
        self.status.set_stored(&Offsets::new());
        let member = Arc::new(GroupMember::new(self.source.clone()));
        let own = member.clone();
        let consumer =
            source.member(Box::new(move |consumer, event, given| own.rebalance(consumer, event, given)))?;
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

        let reader =
            BatchReader { fetch_queue: fetch_queue.as_ref(), ..BatchReader::new(source, BATCH, is_over) };
        let mut assignment: Option<Assignment> = None;
        while !is_over.load(Ordering::SeqCst) {
            if member.has_changed.swap(false, Ordering::Relaxed) {
                assignment = member.new_assignment.lock().take().transpose()?;
                let next = assignment.as_ref().map(|it| it.next.clone()).unwrap_or_default();
                self.status.set_stored(&next);
                if let Some(chunks) = &self.chunks {
                    chunks.set_assignment(next.keys().copied().collect(), partitions.len());
                }
                if let Some(Assignment { committed, last_records, .. }) = &assignment {
                    let mut resumed = next;
                    resumed.retain(|partition, _| committed.contains_key(partition));
                    cap.resume(&resumed, last_records, &bans)?;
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
        let sent = batch.sent.unwrap_or(0).min(wall_clock());
        let aggregates = aggregate::encode(&events, &self.policy, source.kind == Kind::Posts, sent);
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
        let outcome = outcome.recv_timeout(REQUEST_TIMEOUT + BATCH);
        Ok(outcome.context("the group's coordinator did not take the offsets")??)
    }
}
