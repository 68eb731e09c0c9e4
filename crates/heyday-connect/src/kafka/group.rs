//! A worker's membership of its consumer group. At each rebalance the member reads the committed offsets of
//! its new partitions, checks them for truncation and gaps, and leaves the result for the worker's loop to
//! pick up.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use heyday_db::aggregate;
use parking_lot::Mutex;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::producer::Producer;
use rdkafka::types::RDKafkaRespErr;

use super::{
    Fatal, KafkaConsumer, KafkaProducer, LastRecords, Offsets, REQUEST_TIMEOUT, Source, drain_events,
    offsets, truncation,
};

/// The partitions that are this member's in one generation of the group.
pub(super) struct Assignment {
    /// As it was when they were given. Later the client may blank it, and a broker checks no blank one.
    pub membership: Arc<ConsumerGroupMetadata>,
    pub committed: Offsets,
    pub next: Offsets,
    pub last_records: LastRecords,
}

impl Assignment {
    /// Ends the producer's transaction, with the next offsets in it.
    pub fn commit(&mut self, source: &Source, producer: &Arc<KafkaProducer>) -> Result<()> {
        self.send_offsets(source, producer.clone())?;
        producer.flush()?;
        producer.0.commit_transaction(REQUEST_TIMEOUT)?;
        self.committed.clone_from(&self.next);
        Ok(())
    }

    /// When a broker has died, librdkafka may wait for the group's coordinator for ever, whatever the timeout. Such a
    /// call is left behind with its producer, which the next one fences.
    fn send_offsets(&self, source: &Source, producer: Arc<KafkaProducer>) -> Result<()> {
        let offsets = truncation::to_commit(&source.topic, &self.next, &self.last_records)?;
        let membership = self.membership.clone();
        let (sender, outcome) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            sender.send(producer.0.send_offsets_to_transaction(&offsets, &membership, REQUEST_TIMEOUT)).ok();
        })?;
        let outcome = outcome.recv_timeout(REQUEST_TIMEOUT + Duration::from_secs(1));
        Ok(outcome.context("the group's coordinator did not take the offsets")??)
    }
}

impl Source {
    /// A name for this process's transactions. Each new producer with it ends whatever the one before left open.
    pub(super) fn new_transactional_id(&self) -> String {
        format!("{}-{}", self.group, uuid::Uuid::new_v4())
    }

    pub(super) fn transactional_producer(&self, id: &str) -> Result<Arc<KafkaProducer>> {
        let producer = KafkaProducer::with(&self.cluster, &[("transactional.id", id)])?;
        producer.0.init_transactions(3 * REQUEST_TIMEOUT)?;
        Ok(Arc::new(producer))
    }

    /// Whether the group has no offsets. It then starts days back, so it must be the first to write to its `output`, and
    /// must tell servers that it is behind.
    pub(super) fn is_new_group(
        &self,
        consumer: &KafkaConsumer,
        partitions: &[i32],
        output: &str,
    ) -> Result<bool> {
        let Self { topic, group, .. } = self;
        let is_new =
            || anyhow::Ok(offsets::committed(consumer, topic, partitions, 6 * REQUEST_TIMEOUT)?.is_empty());
        if !is_new()? {
            return Ok(false);
        }
        let all =
            offsets::partitions(consumer, output)?.into_iter().map(|partition| (partition, 0)).collect();
        let mut has_summaries = false;
        let is_summary =
            |value: &[u8]| !aggregate::decode(value, "", 0).is_ok_and(|it| it.records.is_empty());
        self.first_records(output, &all, is_summary, |_| has_summaries = true)?;
        // Another member may have written them just now.
        if has_summaries && is_new()? {
            bail!(Fatal(format!(
                "`{output}` has summaries, but the group `{group}` has no offsets in `{topic}`, so it would \
                 count events twice. Give the group that wrote them, set this one's offsets with \
                 kafka-consumer-groups, or give another --kafka-summaries"
            )));
        }
        Ok(true)
    }
}

pub(super) struct GroupMember {
    source: Arc<Source>,
    pub has_changed: AtomicBool,
    pub new_assignment: Mutex<Option<Result<Assignment>>>,
}

impl GroupMember {
    /// A member, its consumer, which has yet to subscribe, and all of the topic's partitions.
    pub fn connect(source: &Arc<Source>) -> Result<(Arc<Self>, KafkaConsumer, Vec<i32>)> {
        let member = Arc::new(Self::new(source.clone()));
        let own = member.clone();
        let consumer =
            source.member(Box::new(move |consumer, event, given| own.rebalance(consumer, event, given)))?;
        let partitions = offsets::partitions(&consumer, &source.topic);
        drain_events(&consumer);
        Ok((member, consumer, partitions?))
    }

    fn new(source: Arc<Source>) -> Self {
        Self { source, has_changed: false.into(), new_assignment: None.into() }
    }

    fn accept_assignment(&self, consumer: &KafkaConsumer, given: &TopicPartitionList) -> Result<Assignment> {
        let membership = Arc::new(consumer.group_metadata().context("the consumer has no group")?);
        let partitions = Vec::from_iter(given.elements().iter().map(|element| element.partition()));
        let mut list = given.clone();
        if !partitions.is_empty() {
            // This waits for a transaction that the last owner left open.
            list = consumer.committed_offsets(list, 6 * REQUEST_TIMEOUT)?;
        }
        let committed = offsets::of_list(&list)?;
        let last_records = truncation::of_committed(&list);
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

    pub fn rebalance(&self, consumer: &KafkaConsumer, event: RDKafkaRespErr, given: &TopicPartitionList) {
        let is_assigned = event == RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS;
        let assignment = is_assigned.then(|| self.accept_assignment(consumer, given));
        if !matches!(assignment, Some(Ok(_))) {
            consumer.unassign().ok();
        }
        *self.new_assignment.lock() = assignment;
        self.has_changed.store(true, Ordering::Relaxed);
    }
}
