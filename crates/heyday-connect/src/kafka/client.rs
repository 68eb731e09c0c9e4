//! Kafka clients with heyday's settings. Users may change most of librdkafka's settings, but not those that
//! exact counts depend on.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::types::RDKafkaRespErr;
use rdkafka::{ClientConfig, ClientContext, TopicPartitionList};

use super::{Fatal, Source, WarningThrottle};

/// Counts are exact only with these.
const FIXED: [(&str, &str); 9] = [
    // Stock brokers would make a mistyped topic, with one replica.
    ("allow.auto.create.topics", "false"),
    ("check.crcs", "true"),
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "range"),
    ("enable.idempotence", "true"),
];
/// The flags or the clients set these.
const RESERVED: [&str; 6] = [
    "bootstrap.servers",
    "metadata.broker.list",
    "group.id",
    "transactional.id",
    "acks",
    "request.required.acks",
];
/// A user may override these.
const DEFAULTS: [(&str, &str); 14] = [
    ("client.id", "heyday"),
    ("enable.metrics.push", "false"),
    ("compression.type", "lz4"),
    // So that workers soon read a new partition. The age is the library's own, which would follow the interval down.
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("metadata.max.age.ms", "900000"),
    // Keys go where Java's clients put them.
    ("partitioner", "murmur2_random"),
    ("queue.buffering.max.kbytes", "16384"),
    // A fetched record takes some hundred bytes beside its own, and fetches come compressed.
    ("queued.max.messages.kbytes", "8192"),
    ("queued.min.messages", "30000"),
    ("fetch.max.bytes", "1048576"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "100"),
    // How long a dead worker holds up its partitions, and its open transaction the servers.
    ("session.timeout.ms", "10000"),
    ("transaction.timeout.ms", "10000"),
];

#[derive(Clone)]
pub struct Cluster(ClientConfig);

pub(super) type KafkaConsumer = BaseConsumer<Callbacks>;
type OnRebalance = dyn Fn(&KafkaConsumer, RDKafkaRespErr, &TopicPartitionList) + Send + Sync;

/// Passes on librdkafka's messages, which repeat for as long as a broker is down, and its rebalances.
#[derive(Default)]
pub(super) struct Callbacks {
    warnings: Mutex<WarningThrottle>,
    /// Only for a consumer that joins its group.
    on_rebalance: Option<Box<OnRebalance>>,
}

impl ClientContext for Callbacks {
    fn log(&self, _: RDKafkaLogLevel, facility: &str, said: &str) {
        tracing::debug!(facility, said, "librdkafka");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let is_end = error.rdkafka_error_code() == Some(RDKafkaErrorCode::PartitionEOF);
        if !is_end && self.warnings.lock().allows() {
            tracing::warn!(reason, "trouble with Kafka");
        }
    }
}

impl ConsumerContext for Callbacks {
    fn rebalance(&self, consumer: &KafkaConsumer, event: RDKafkaRespErr, given: &mut TopicPartitionList) {
        if let Some(on_rebalance) = &self.on_rebalance {
            on_rebalance(consumer, event, given);
        }
    }
}

impl Cluster {
    /// `settings` are librdkafka's, one `key=value` on each line.
    pub fn new(brokers: &str, settings: &str) -> Result<Self> {
        let mut config = ClientConfig::new();
        config.extend(FIXED.into_iter().chain(DEFAULTS).map(|(key, value)| (key.into(), value.into())));
        let lines = settings.lines().map(str::trim).zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')) {
            let (key, value) =
                line.split_once('=').with_context(|| format!("line {number} is not `key=value`"))?;
            let (key, value) = (key.trim(), value.trim());
            let is_taken =
                RESERVED.contains(&key) || FIXED.iter().any(|&(fixed, its)| key == fixed && value != its);
            ensure!(!is_taken, "line {number}: heyday sets `{key}` itself");
            // The whole error would quote the value, which may be a password.
            let checked = ClientConfig::new().set(key, value).create_native_config();
            if let Err(KafkaError::ClientConfig(_, cause, ..)) = checked {
                bail!("line {number}: {cause}");
            }
            config.set(key, value);
        }
        config.set("bootstrap.servers", brokers);
        Ok(Self(config))
    }

    pub(super) fn client<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        more: &[(&str, &str)],
        context: C,
    ) -> Result<T> {
        let mut config = self.0.clone();
        for &(key, value) in more {
            config.set(key, value);
        }
        let client = config.create_with_context(context);
        Ok(client.map_err(|error| Fatal(format!("cannot make a client of Kafka: {error}")))?)
    }
}

/// Fails for records that cannot be read. The library would go on after them, and so lose them.
pub(super) fn check_readable(error: &KafkaError, topic: &str) -> Result<()> {
    use RDKafkaErrorCode::{BadCompression, BadMessage, InvalidMessage, NotImplemented};
    let KafkaError::MessageConsumption(code) = error else { return Ok(()) };
    let cause = match code {
        BadMessage | InvalidMessage => "are damaged: their checksum or their format is wrong",
        BadCompression => "cannot be decompressed",
        NotImplemented => "are in an unknown format",
        _ => return Ok(()),
    };
    bail!(Fatal(format!(
        "some records of `{topic}` {cause}. Make a sound replica the leader, or else delete them with \
         kafka-delete-records and give --kafka-skip-gaps"
    )))
}

/// A consumer that only makes requests must still be polled, or its errors and logs queue up.
pub(super) fn drain_events(consumer: &KafkaConsumer) {
    while consumer.poll(Duration::ZERO).is_some() {}
}

impl Source {
    /// A consumer that is assigned its partitions by hand, and never joins the group.
    pub(super) fn consumer(&self) -> Result<KafkaConsumer> {
        self.consumer_with(&[])
    }

    pub(super) fn consumer_with(&self, settings: &[(&str, &str)]) -> Result<KafkaConsumer> {
        self.cluster.client(&[&[("group.id", &*self.group)], settings].concat(), Callbacks::default())
    }

    /// A consumer that may join the group.
    pub(super) fn member(&self, on_rebalance: Box<OnRebalance>) -> Result<KafkaConsumer> {
        let callbacks = Callbacks { on_rebalance: Some(on_rebalance), ..Callbacks::default() };
        self.cluster.client(&[("group.id", &self.group)], callbacks)
    }

    /// Sees ends and committed offsets at once, even behind a transaction that is still open.
    pub(super) fn uncommitted_consumer(&self) -> Result<KafkaConsumer> {
        self.consumer_with(&[("isolation.level", "read_uncommitted")])
    }
}
