//! How far behind a consumer is, and its metrics.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::Result;
use heyday_db::{BotShare, wall_clock};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use rdkafka::Offset;

use super::offsets::{self, Offsets};
use super::watermarks::NOTHING_YET;
use super::{Source, rest};

const POLL: Duration = Duration::from_millis(250);
/// In rounds.
const SKEW_EVERY: usize = 40;
const MAX_PENDING_ENDS: usize = 64;
/// A consumer has first caught up when it is no further behind than this.
const CAUGHT_UP_MICROS: i64 = 10_000_000;

type Labels<const N: usize> = [(&'static str, String); N];

/// A topic's ends at some times, which a reader has yet to reach.
#[derive(Default)]
pub(super) struct PendingEnds(VecDeque<(i64, Offsets)>);

impl PendingEnds {
    pub fn add(&mut self, time: i64, ends: Offsets) {
        if self.0.len() >= MAX_PENDING_ENDS {
            self.0.remove(1);
        }
        self.0.push_back((time, ends));
    }

    /// Drops those that these offsets have reached, and returns the time of the last.
    pub fn pass(&mut self, next: &Offsets) -> Option<i64> {
        let is_reached = |(_, ends): &mut (i64, Offsets)| {
            ends.iter().all(|(partition, end)| next.get(partition) >= Some(end))
        };
        let mut passed = None;
        while let Some((time, _)) = self.0.pop_front_if(is_reached) {
            passed = Some(time);
        }
        passed
    }
}

#[derive(Default)]
struct State {
    partitions: Vec<i32>,
    /// Of the partitions that are its own, up to where they are stored.
    stored: Offsets,
    ends: Offsets,
    pending_ends: PendingEnds,
    caught_up_at: Option<i64>,
    /// That of the workers or the Flink job, if a server is behind them.
    watermark: Option<i64>,
    skew: f64,
}

impl State {
    fn update_caught_up(&mut self) {
        if let Some(time) = self.pending_ends.pass(&self.stored)
            && (self.caught_up_at.is_some() || wall_clock() - time < CAUGHT_UP_MICROS)
        {
            self.caught_up_at = Some(time);
        }
    }
}

pub(super) struct ConsumerStatus {
    state: Mutex<State>,
    records: Counter,
    dead_letters: Counter,
    pub archive_failures: Counter,
    /// A worker's. A server's store has its own.
    pub bots: Mutex<BotShare>,
    freshness: Histogram,
}

/// The busiest partition's new records, over the mean.
fn skew(before: &Offsets, after: &Offsets) -> f64 {
    let growths =
        || after.iter().map(|(partition, end)| (end - before.get(partition).unwrap_or(end)).max(0) as f64);
    let mean = growths().sum::<f64>() / after.len() as f64;
    if mean > 0.0 { growths().fold(0.0, f64::max) / mean } else { 1.0 }
}

impl ConsumerStatus {
    pub fn partitions(&self) -> Vec<i32> {
        self.state.lock().partitions.clone()
    }

    pub fn caught_up_at(&self) -> Option<i64> {
        let state = self.state.lock();
        match state.watermark {
            None => state.caught_up_at,
            Some(NOTHING_YET) => None,
            Some(watermark) => state.caught_up_at.map(|own| own.min(watermark)),
        }
    }

    pub fn set_watermark(&self, watermark: Option<i64>) {
        self.state.lock().watermark = watermark;
    }

    pub fn has_partition(&self, partition: i32) -> bool {
        self.state.lock().stored.contains_key(&partition)
    }

    pub fn set_stored(&self, offsets: &Offsets) {
        let mut state = self.state.lock();
        state.stored.clone_from(offsets);
        state.update_caught_up();
    }

    /// Of a batch that is now stored. `sent` is when its first event was.
    pub fn observe(&self, records: usize, dead_letters: usize, sent: Option<i64>) {
        self.records.inc_by(records as u64);
        self.dead_letters.inc_by(dead_letters as u64);
        sent.into_iter().for_each(|sent| self.freshness.observe((wall_clock() - sent).max(0) as f64 / 1e6));
    }

    /// Follows the topic's ends until `is_over`, with a client of its own that no fetch holds up.
    pub fn watch(&self, source: &Source, is_over: &AtomicBool) -> Result<()> {
        let (consumer, mut earlier) = (source.consumer()?, Offsets::new());
        for round in (0..).take_while(|&round| round == 0 || rest(POLL, is_over)) {
            while consumer.poll(Duration::ZERO).is_some() {}
            // The time comes first, so that it passes no partition that was just added.
            let time = wall_clock();
            let Ok(partitions) = offsets::partitions(&consumer, &source.topic) else { continue };
            self.state.lock().partitions.clone_from(&partitions);
            let ends = offsets::look_up(&consumer, &source.topic, &partitions, Offset::End);
            let Some(ends) = ends.ok().filter(|ends| !ends.is_empty() && ends.len() == partitions.len())
            else {
                continue;
            };
            let mut state = self.state.lock();
            if round % SKEW_EVERY == 0 || earlier.is_empty() {
                state.skew = skew(&std::mem::replace(&mut earlier, ends.clone()), &ends);
            }
            state.pending_ends.add(time, ends.clone());
            state.ends = ends;
            state.update_caught_up();
        }
        Ok(())
    }
}

/// Those of all of a process's topics.
pub struct Metrics {
    statuses: Mutex<Vec<(Labels<1>, Arc<ConsumerStatus>)>>,
    records: Family<Labels<1>, Counter>,
    dead_letters: Family<Labels<1>, Counter>,
    archive_failures: Family<Labels<1>, Counter>,
    freshness: Family<Labels<1>, Histogram>,
}

impl Default for Metrics {
    fn default() -> Self {
        let seconds =
            || Histogram::new([0.25, 0.5, 1.0, 1.5, 2.0, 3.0, 5.0, 10.0, 30.0, 60.0, 90.0, 180.0, 600.0]);
        let (statuses, records, dead_letters, archive_failures) = Default::default();
        Self {
            statuses,
            records,
            dead_letters,
            archive_failures,
            freshness: Family::new_with_constructor(seconds),
        }
    }
}

impl Metrics {
    pub(super) fn add(&self, stream: &str) -> Arc<ConsumerStatus> {
        let labels = [("stream", stream.to_owned())];
        let status = Arc::new(ConsumerStatus {
            state: Mutex::default(),
            bots: Mutex::default(),
            records: self.records.get_or_create_owned(&labels),
            archive_failures: self.archive_failures.get_or_create_owned(&labels),
            dead_letters: self.dead_letters.get_or_create_owned(&labels),
            freshness: self.freshness.get_or_create_owned(&labels),
        });
        self.statuses.lock().push((labels, status.clone()));
        status
    }

    pub fn register_bots(&self, registry: &mut Registry) {
        for (at, (name, help)) in BotShare::METRICS.into_iter().enumerate() {
            let events = Family::<Labels<1>, Counter>::default();
            for (labels, status) in self.statuses.lock().iter() {
                let BotShare { scored, bots } = *status.bots.lock();
                events.get_or_create(labels).inc_by([scored, bots][at]);
            }
            registry.register(name, help, events);
        }
    }

    pub fn register(&self, registry: &mut Registry) {
        let (lags, skews) =
            (Family::<Labels<2>, Gauge>::default(), Family::<Labels<1>, Gauge<f64, AtomicU64>>::default());
        for (labels @ [stream], status) in self.statuses.lock().iter() {
            let state = status.state.lock();
            skews.get_or_create(labels).set(state.skew);
            for (partition, stored) in &state.stored {
                let lag = state.ends.get(partition).map_or(0, |end| (end - stored).max(0));
                lags.get_or_create(&[stream.clone(), ("partition", partition.to_string())]).set(lag);
            }
        }
        registry.register("kafka_lag", "Records of its own partitions that are not counted yet", lags);
        registry.register(
            "kafka_partition_skew",
            "The busiest partition's recent records, over the mean",
            skews,
        );
        registry.register("kafka_records", "Records read and stored", self.records.clone());
        registry.register(
            "kafka_dead_letters",
            "Bad records sent to the dead-letter topic",
            self.dead_letters.clone(),
        );
        let help = "Attempts of a worker at archiving that failed";
        registry.register("kafka_archive_failures", help, self.archive_failures.clone());
        let help = "For each batch, the time from when its first event was sent until it was stored";
        registry.register("freshness_seconds", help, self.freshness.clone());
    }
}
