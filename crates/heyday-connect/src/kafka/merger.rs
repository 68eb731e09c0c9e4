//! One member of the second stage's consumer group. It adds up its partitions of the summaries for a few seconds, and
//! writes the cut sums and its offsets in one transaction. Like a [worker](super::worker), it trusts only committed
//! offsets.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use heyday_db::aggregate::{MergeProgress, Merger};
use heyday_db::wall_clock;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::Producer;

use super::{
    Assignment, BackgroundTask, ConsumerStatus, GroupMember, KafkaConsumer, KafkaProducer, KafkaRecord,
    LastRecord, LastRecords, MERGED, Metrics, Offsets, REQUEST_TIMEOUT, SUMMARIES_SETTINGS, Source,
    add_watermark, check_readable, offsets, retry_until_stopped, run_with_tasks,
};

/// The longer it is, the fewer cuts a bucket gets, and the older lists are.
const BATCH: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(50);
/// Everything goes to one, so that servers get a merger's progress after its sums.
const PARTITION: i32 = 0;

pub struct MergeWorker {
    /// Its topic is that of the summaries.
    source: Arc<Source>,
    output: String,
    budget_rows: usize,
    status: Arc<ConsumerStatus>,
}

struct MergedBatch {
    merger: Merger,
    records: usize,
    last_records: LastRecords,
    watermarks: Offsets,
}

impl MergeWorker {
    pub fn new(source: Source, budget_rows: usize, metrics: &Metrics) -> Self {
        let output = format!("{}{MERGED}", source.topic);
        Self { status: metrics.add(&source), source: Arc::new(source), output, budget_rows }
    }

    /// Works until `is_over`.
    pub fn run(&self, is_over: &AtomicBool) -> Result<()> {
        let source = &*self.source;
        let id = self.source.new_transactional_id();
        let tasks: [BackgroundTask<'_>; 2] =
            [&|is_done| self.status.watch(source, is_done), &|is_done| source.watch_topic(is_done)];
        run_with_tasks(is_over, &tasks, |is_over| {
            source.check_topic(is_over)?;
            if !is_over.load(Ordering::SeqCst) {
                retry_until_stopped(&format!("merge `{}`", source.topic), is_over, || {
                    self.work(&id, is_over)
                })?;
            }
            Ok(())
        })
    }

    fn work(&self, id: &str, is_over: &AtomicBool) -> Result<()> {
        let source = &*self.source;
        self.status.set_stored(&Offsets::new());
        let (member, consumer, partitions) = GroupMember::connect(&self.source)?;
        source.cluster.make_topic(&self.output, Some(1), &SUMMARIES_SETTINGS)?;
        if source.is_new_group(&consumer, &partitions, &self.output)? {
            let nothing_yet =
                MergeProgress { partitions: partitions.len() as u32, ..MergeProgress::default() };
            let producer = KafkaProducer::new(&source.cluster, REQUEST_TIMEOUT)?;
            producer.send_to(&self.output, PARTITION, None, &nothing_yet.to_bytes())?;
            producer.flush()?;
        }
        let producer = source.transactional_producer(id)?;
        consumer.subscribe(&[&source.topic])?;

        let mut assignment: Option<Assignment> = None;
        while !is_over.load(Ordering::SeqCst) {
            if member.has_changed.swap(false, Ordering::Relaxed) {
                assignment = member.new_assignment.lock().take().transpose()?;
                self.status.set_stored(&assignment.as_ref().map(|it| it.next.clone()).unwrap_or_default());
            }
            let has_changed = || member.has_changed.load(Ordering::Relaxed);
            let mut batch =
                self.read_batch(&consumer, || has_changed() || is_over.load(Ordering::Relaxed))?;
            let Some(assignment) = assignment.as_mut().filter(|_| !has_changed()) else { continue };
            assignment.next.extend(offsets::of_list(&consumer.position()?)?);
            assignment.last_records.append(&mut batch.last_records);
            if assignment.next != assignment.committed && !consumer.assignment_lost() {
                let partitions = partitions.len().max(self.status.partitions().len());
                self.commit(batch, assignment, partitions, &producer)?;
            } else {
                ensure!(batch.records == 0, "the group has given its partitions to others");
            }
        }
        Ok(())
    }

    fn read_batch(&self, consumer: &KafkaConsumer, is_cut_short: impl Fn() -> bool) -> Result<MergedBatch> {
        let source = &*self.source;
        let started = Instant::now();
        let merger = Merger::new(self.budget_rows, source.memory_bytes / 2);
        let mut batch =
            MergedBatch { merger, records: 0, last_records: LastRecords::new(), watermarks: Offsets::new() };
        while started.elapsed() < BATCH && !batch.merger.is_full() && !is_cut_short() {
            match consumer.poll(POLL) {
                None => {}
                Some(Ok(message)) => {
                    let record = KafkaRecord::of(&message, false);
                    batch.records += 1;
                    batch.last_records.insert(record.partition, LastRecord::of(&record));
                    // The Flink job does not fold.
                    let add =
                        |value| batch.merger.add(value, wall_clock(), |sums| source.schema.fold_sums(sums));
                    if let Some(time) = record.value.and_then(add) {
                        add_watermark(&mut batch.watermarks, record.partition, time);
                    }
                }
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => {
                    bail!("an offset is no longer in its partition")
                }
                Some(Err(error @ KafkaError::MessageConsumptionFatal(_))) => bail!(error),
                Some(Err(error)) => check_readable(&error, &source.topic)?,
            }
        }
        Ok(batch)
    }

    fn commit(
        &self,
        MergedBatch { merger, records, watermarks, .. }: MergedBatch,
        assignment: &mut Assignment,
        partitions: usize,
        producer: &Arc<KafkaProducer>,
    ) -> Result<()> {
        let sent = merger.sent();
        let mut messages = merger.finish(assignment.next.len() as f64 / partitions as f64);
        let progress =
            MergeProgress { partitions: partitions as u32, offsets: assignment.next.clone(), watermarks };
        messages.push(progress.to_bytes());
        producer.0.begin_transaction()?;
        for message in &messages {
            producer.send_to(&self.output, PARTITION, None, message)?;
        }
        assignment.commit(&self.source, producer)?;
        self.status.set_stored(&assignment.next);
        self.status.observe(records, 0, sent);
        Ok(())
    }
}
