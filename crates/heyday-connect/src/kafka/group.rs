//! A worker's membership of its consumer group. At each rebalance the member reads the committed offsets of
//! its new partitions, checks them for truncation and gaps, and leaves the result for the worker's loop to
//! pick up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientContext, TopicPartitionList};

use super::client::LogContext;
use super::offsets::{self, Offsets};
use super::truncation::{self, LastRecords};
use super::{REQUEST_TIMEOUT, Source};

/// The partitions that are this member's in one generation of the group.
pub(super) struct Assignment {
    /// As it was when they were given. Later the client may blank it, and a broker checks no blank one.
    pub membership: Arc<ConsumerGroupMetadata>,
    pub committed: Offsets,
    pub next: Offsets,
    pub last_records: LastRecords,
}

pub(super) struct GroupMember {
    log: LogContext,
    source: Arc<Source>,
    pub has_changed: AtomicBool,
    pub new_assignment: Mutex<Option<Result<Assignment>>>,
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
    pub fn new(source: Arc<Source>) -> Self {
        Self { log: LogContext::default(), source, has_changed: false.into(), new_assignment: None.into() }
    }

    fn accept_assignment(
        &self,
        consumer: &BaseConsumer<Self>,
        given: &TopicPartitionList,
    ) -> Result<Assignment> {
        let membership = Arc::new(consumer.group_metadata().context("the consumer has no group")?);
        let partitions = Vec::from_iter(given.elements().iter().map(|element| element.partition()));
        let mut committed = Offsets::new();
        let mut last_records = LastRecords::new();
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
        let assignment = match event {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => {
                Some(self.accept_assignment(consumer, given))
            }
            _ => None,
        };
        if !matches!(assignment, Some(Ok(_))) {
            consumer.unassign().ok();
        }
        *self.new_assignment.lock() = assignment;
        self.has_changed.store(true, Ordering::Relaxed);
    }
}
