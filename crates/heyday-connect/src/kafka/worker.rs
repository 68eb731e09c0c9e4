//! One member of a consumer group, which turns its partitions' events into partial aggregates. Each batch's
//! aggregates, dead letters and offsets go out in one transaction.
//!
//! A worker trusts only committed offsets. After a rebalance or any failure it drops what it holds and reads
//! on from them, so it needs to know nothing of how a transaction ended.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use heyday_db::aggregate::{self, Keying};
use heyday_db::wall_clock;
use heyday_input::Kind;
use heyday_trend::Policy;
use rdkafka::consumer::Consumer;
use rdkafka::producer::Producer;

use super::{
    Assignment, BackgroundTask, BanList, BatchReader, ChunkTopic, ConsumerStatus, FetchQueue, GroupMember,
    KafkaProducer, Metrics, NOTHING_YET, Offsets, OutputPartitions, PolledBatch, SUMMARIES_SETTINGS, Source,
    WatermarkWriter, WorkerCap, offsets, retry_until_stopped, run_with_tasks, watermarks,
};

const BATCH: Duration = Duration::from_secs(1);
/// How soon it writes to a partition that was added to the summaries.
const PARTITIONS_EVERY: Duration = Duration::from_secs(30);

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
        Self { status: metrics.add(&source), source: Arc::new(source), summaries, policy, chunks }
    }

    /// Works until `is_over`.
    pub fn run(&self, is_over: &AtomicBool) -> Result<()> {
        let id = self.source.new_transactional_id();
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

    fn work(&self, id: &str, cap: &mut WorkerCap<'_>, is_over: &AtomicBool) -> Result<()> {
        let source = &*self.source;
        self.status.set_stored(&Offsets::new());
        let (member, consumer, partitions) = GroupMember::connect(&self.source)?;
        source.cluster.make_topic(&self.summaries, None, &SUMMARIES_SETTINGS)?;
        if source.is_new_group(&consumer, &partitions, &self.summaries)? {
            WatermarkWriter::new(source, &self.summaries)?.write(NOTHING_YET)?;
        }
        let count_partitions = || offsets::partitions(&consumer, &self.summaries).map(|all| all.len().max(1));
        let mut summary_partitions = count_partitions()?;
        let mut counted_at = Instant::now();
        source.cluster.make_topic(&source.dead_letters, None, &[])?;
        let outputs =
            self.chunks.as_ref().map(|chunks| chunks.prepare(source, partitions.len())).transpose()?;
        let mut bans = BanList::follow(source, &self.summaries)?;
        let producer = source.transactional_producer(id)?;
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
                self.commit(batch, assignment, outputs.as_ref(), summary_partitions, &producer)?;
                if counted_at.elapsed() >= PARTITIONS_EVERY {
                    summary_partitions = count_partitions()?;
                    counted_at = Instant::now();
                }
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
        summary_partitions: usize,
        producer: &Arc<KafkaProducer>,
    ) -> Result<()> {
        let source = &*self.source;
        let mut records = std::mem::take(&mut batch.records);
        let events = Vec::from_iter(records.iter_mut().map(|record| std::mem::take(&mut record.events)));
        let sent = batch.sent.unwrap_or(0).min(wall_clock());
        let is_text = source.kind == Kind::Posts;
        if let Some((chunks, outputs)) = self.chunks.as_ref().zip(outputs) {
            let aggregates = aggregate::encode(&events, &self.policy, is_text, sent);
            for (record, events) in records.iter_mut().zip(events) {
                record.events = events;
            }
            producer.0.begin_transaction()?;
            chunks.send(&source.stream, &records, &aggregates, outputs, producer)?;
        } else {
            let own = assignment.next.keys().next().map_or(0, |&partition| partition as usize);
            let keying = Keying { partitions: summary_partitions, of_samples: own % summary_partitions };
            let keyed = aggregate::encode_keyed(&events, &self.policy, is_text, sent, keying);
            drop(events);
            producer.0.begin_transaction()?;
            for (aggregates, partition) in keyed.iter().zip(0..) {
                aggregates
                    .iter()
                    .try_for_each(|it| producer.send_to(&self.summaries, partition, None, it))?;
            }
        }
        batch.send_dead_letters(source, producer)?;
        assignment.commit(source, producer)?;
        self.status.set_stored(&assignment.next);
        self.status.observe(batch.len, batch.dead_letters.len(), batch.sent);
        Ok(())
    }
}
