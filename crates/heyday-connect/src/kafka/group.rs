//! A worker's membership of its consumer group. At each rebalance the member reads the committed offsets of
//! its new partitions, checks them for truncation and gaps, and leaves the result for the worker's loop to
//! pick up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::types::RDKafkaRespErr;

use super::{KafkaConsumer, LastRecords, Offsets, REQUEST_TIMEOUT, Source, offsets, truncation};

/// The partitions that are this member's in one generation of the group.
pub(super) struct Assignment {
    /// As it was when they were given. Later the client may blank it, and a broker checks no blank one.
    pub membership: Arc<ConsumerGroupMetadata>,
    pub committed: Offsets,
    pub next: Offsets,
    pub last_records: LastRecords,
}

pub(super) struct GroupMember {
    source: Arc<Source>,
    pub has_changed: AtomicBool,
    pub new_assignment: Mutex<Option<Result<Assignment>>>,
}

impl GroupMember {
    pub fn new(source: Arc<Source>) -> Self {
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
