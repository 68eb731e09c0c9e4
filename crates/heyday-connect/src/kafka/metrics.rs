//! The Prometheus metrics of a process's Kafka consumers, labelled by stream.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use heyday_db::BotShare;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::{ConsumerStatus, Source};

type Labels<const N: usize> = [(&'static str, String); N];

pub(super) struct StreamMetrics {
    pub records: Counter,
    pub dead_letters: Counter,
    pub archive_failures: Counter,
    pub freshness: Histogram,
}

pub struct Metrics {
    /// With their streams and topics.
    statuses: Mutex<Vec<(Labels<1>, String, Arc<ConsumerStatus>)>>,
    records: Family<Labels<1>, Counter>,
    dead_letters: Family<Labels<1>, Counter>,
    archive_failures: Family<Labels<1>, Counter>,
    freshness: Family<Labels<1>, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let seconds =
            || Histogram::new([0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 60.0, 90.0, 180.0, 600.0]);
        Self {
            statuses: Mutex::default(),
            records: Family::default(),
            dead_letters: Family::default(),
            archive_failures: Family::default(),
            freshness: Family::new_with_constructor(seconds),
        }
    }
}

impl Metrics {
    pub(super) fn add(&self, source: &Source) -> Arc<ConsumerStatus> {
        let labels = [("stream", source.stream.clone())];
        let status = Arc::new(ConsumerStatus::new(StreamMetrics {
            records: self.records.get_or_create_owned(&labels),
            archive_failures: self.archive_failures.get_or_create_owned(&labels),
            dead_letters: self.dead_letters.get_or_create_owned(&labels),
            freshness: self.freshness.get_or_create_owned(&labels),
        }));
        self.statuses.lock().push((labels, source.topic.clone(), status.clone()));
        status
    }

    pub fn register_bots(&self, registry: &mut Registry) {
        for (at, (name, help)) in BotShare::METRICS.into_iter().enumerate() {
            let events = Family::<Labels<1>, Counter>::default();
            for (labels, _, status) in self.statuses.lock().iter() {
                let BotShare { scored, bots } = *status.bots.lock();
                events.get_or_create(labels).inc_by([scored, bots][at]);
            }
            registry.register(name, help, events);
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        let lags = Family::<Labels<3>, Gauge>::default();
        let skews = Family::<Labels<1>, Gauge<f64, AtomicU64>>::default();
        for (labels @ [stream], topic, status) in self.statuses.lock().iter() {
            skews.get_or_create(labels).set(status.skew());
            for (partition, lag) in status.lags() {
                let labels = [stream.clone(), ("partition", partition.to_string()), ("topic", topic.clone())];
                lags.get_or_create(&labels).set(lag);
            }
        }
        registry.register("kafka_lag", "Records of its own partitions that are not counted yet", lags);
        let help = "The busiest partition's recent records, over the mean";
        registry.register("kafka_partition_skew", help, skews);
        registry.register("kafka_records", "Records read and stored", self.records.clone());
        let help = "Bad records sent to the dead-letter topic";
        registry.register("kafka_dead_letters", help, self.dead_letters.clone());
        let help = "Attempts of a worker at archiving that failed";
        registry.register("kafka_archive_failures", help, self.archive_failures.clone());
        let help = "For each batch, the time from when its first event was sent until it was stored";
        registry.register("freshness_seconds", help, self.freshness.clone());
    }
}
