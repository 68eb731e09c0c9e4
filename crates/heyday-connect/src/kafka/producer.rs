//! A Kafka producer that reports failed deliveries. Sending only queues a record, so a caller learns of a
//! failure from a later send or from a flush.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message};

use super::{Callbacks, Cluster, REQUEST_TIMEOUT};

#[derive(Default)]
pub(super) struct DeliveryContext {
    log: Callbacks,
    last_error: Mutex<String>,
    failure: Mutex<Option<anyhow::Error>>,
    last_offset: Mutex<Option<i64>>,
}

impl ClientContext for DeliveryContext {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, said: &str) {
        self.log.log(level, facility, said);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.last_error.lock() = format!(" ({reason})");
        }
        self.log.error(error, reason);
    }
}

impl ProducerContext for DeliveryContext {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(record) => *self.last_offset.lock() = Some(record.offset()),
            Err((error, record)) => {
                let failure = || anyhow!("a record did not reach `{}`: {error}", record.topic());
                self.failure.lock().get_or_insert_with(failure);
            }
        }
    }
}

/// Idempotent, so its own retries repeat nothing.
pub struct KafkaProducer(pub(super) BaseProducer<DeliveryContext>);

impl KafkaProducer {
    /// The producer gives up on a record after `timeout`.
    pub fn new(cluster: &Cluster, timeout: Duration) -> Result<Self> {
        Self::with(cluster, &[("message.timeout.ms", &timeout.as_millis().to_string()), ("linger.ms", "20")])
    }

    pub(super) fn with(cluster: &Cluster, settings: &[(&str, &str)]) -> Result<Self> {
        cluster.client(settings, DeliveryContext::default()).map(Self)
    }

    /// Fails soon if the brokers cannot be reached, or will not have the topic.
    pub fn check(&self, topic: &str) -> Result<()> {
        let metadata = self.0.client().fetch_metadata(Some(topic), REQUEST_TIMEOUT);
        self.0.poll(Duration::from_millis(1));
        let metadata =
            metadata.with_context(|| format!("cannot reach Kafka{}", self.0.context().last_error.lock()))?;
        // A topic that the brokers are just making has no leader yet.
        match metadata.topics().first().and_then(|topic| topic.error()).map(RDKafkaErrorCode::from) {
            None | Some(RDKafkaErrorCode::LeaderNotAvailable) => Ok(()),
            Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                bail!("there is no topic `{topic}`; check --kafka-topic, or make it")
            }
            Some(code) => bail!("the topic `{topic}`: {code}"),
        }
    }

    pub fn send(&self, topic: &str, key: Option<&[u8]>, value: &[u8]) -> Result<()> {
        self.send_record(BaseRecord { key, ..BaseRecord::to(topic).payload(value) })
    }

    pub fn send_to(&self, topic: &str, partition: i32, key: Option<&[u8]>, value: &[u8]) -> Result<()> {
        self.send_record(BaseRecord { key, ..BaseRecord::to(topic).partition(partition).payload(value) })
    }

    /// Waits while the queue is full.
    pub(super) fn send_record(&self, mut record: BaseRecord<'_, [u8], [u8]>) -> Result<()> {
        loop {
            match self.0.send(record) {
                Ok(()) => return Ok(()),
                Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), back)) => record = back,
                Err((error, record)) => {
                    return Err(error).with_context(|| format!("cannot produce to `{}`", record.topic));
                }
            }
            self.0.poll(Duration::from_millis(10));
            self.failure()?;
        }
    }

    /// The offset of the last record that has arrived since the last call, or -1.
    pub(super) fn take_last_offset(&self) -> i64 {
        self.0.context().last_offset.lock().take().unwrap_or(-1)
    }

    /// The first failed delivery since the last call.
    pub fn failure(&self) -> Result<()> {
        self.0.poll(Duration::ZERO);
        self.0.context().failure.lock().take().map_or(Ok(()), Err)
    }

    /// Waits until each record has arrived, or has been given up on.
    pub fn flush(&self) -> Result<()> {
        // The library's own flush sleeps for a tenth of a second at a time.
        while self.0.in_flight_count() > 0 && self.0.flush(Duration::from_millis(5)).is_err() {}
        self.failure()
    }
}
