//! Prometheus metrics: those that are counted as things happen, and the `Scrape` that gathers them for a reply. No
//! label holds an item or a scope, so the number of series is fixed by the streams.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use heyday_db::{Reply, Written};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

use crate::alerts::AlertRule;
use crate::memory::resident_bytes;
use crate::stores::ListName;

type Labels<const N: usize, T = String> = [(&'static str, T); N];
type Gauges<const N: usize> = Family<Labels<N>, Gauge<f64, AtomicU64>>;
type Counters<const N: usize> = Family<Labels<N>, Counter>;

fn seconds_histogram() -> Histogram {
    Histogram::new([0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 90.0, 180.0])
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, prometheus_client::encoding::EncodeLabelSet)]
struct RequestLabels {
    route: &'static str,
    status: u16,
}

struct Timings {
    requests: Family<Labels<1, &'static str>, Histogram>,
    answer_ages: Histogram,
}

impl Default for Timings {
    fn default() -> Self {
        Self { requests: Family::new_with_constructor(seconds_histogram), answer_ages: seconds_histogram() }
    }
}

#[derive(Default)]
pub(crate) struct Metrics {
    pub connections: Gauge,
    pub refused_connections: Counter,
    pub task_restarts: Counter,
    requests: Family<RequestLabels, Counter>,
    timings: Timings,
    events: Counters<2>,
    unscoped_events: Counters<1>,
    expired_events: Counters<1>,
    repeats: Counter,
    alerts_waiting: Family<Labels<1>, Gauge>,
    alerts: Counters<2>,
    list_sources: Family<Labels<1, &'static str>, Counter>,
    /// For each stream, what its last overall list in Redis was fresh at.
    pub published: Mutex<BTreeMap<String, i64>>,
    snapshot_lags: Gauges<1>,
}

impl Metrics {
    pub fn observe_request(&self, route: &'static str, status: StatusCode, took: Duration) {
        self.requests.get_or_create(&RequestLabels { route, status: status.as_u16() }).inc();
        self.timings.requests.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
    }

    pub fn observe_age(&self, age: Duration) {
        self.timings.answer_ages.observe(age.as_secs_f64());
    }

    pub fn observe_source(&self, source: &'static str) {
        self.list_sources.get_or_create(&[("source", source)]).inc();
    }

    pub fn observe_published(&self, name: &ListName, fresh_at: i64) {
        if matches!(name, ListName::Top { scope, .. } if scope == "global") {
            self.published.lock().insert(name.stream().into(), fresh_at);
        }
    }

    pub fn observe_snapshots(&self, stream: &str, lag_micros: i64) {
        self.snapshot_lags.get_or_create(&[("stream", stream.into())]).set(lag_micros as f64 / 1e6);
    }

    /// `stream` is `None` if no such stream was made.
    pub fn observe_write(&self, stream: Option<&str>, Written { reply, is_repeat }: &Written) {
        if *is_repeat {
            self.repeats.inc();
            return;
        }
        let stream = || ("stream", stream.unwrap_or_default().to_owned());
        let Reply { accepted, rejected, late, filtered, .. } = *reply;
        let outcomes =
            [("accepted", accepted), ("rejected", rejected), ("late", late), ("filtered", filtered)];
        for (outcome, events) in outcomes {
            self.events.get_or_create(&[stream(), ("outcome", outcome.into())]).inc_by(events.into());
        }
        self.unscoped_events.get_or_create(&[stream()]).inc_by(reply.unscoped.into());
        self.expired_events.get_or_create(&[stream()]).inc_by(reply.expired.into());
    }

    pub fn alerts_waiting(&self, rule: &AlertRule) -> Gauge {
        self.alerts_waiting.get_or_create(&[("rule", rule.name.clone())]).clone()
    }

    pub fn count_alerts(&self, rule: &AlertRule, outcome: &str, alerts: usize) {
        let labels = [("rule", rule.name.clone()), ("outcome", outcome.into())];
        self.alerts.get_or_create(&labels).inc_by(alerts as u64);
    }

    pub fn register(&self, scrape: &mut Scrape) {
        scrape.add("events", "Events received, by what became of them", &self.events);
        let help = "Events counted only in wider scopes, because of --max-scopes";
        scrape.add("unscoped_events", help, &self.unscoped_events);
        scrape.add("expired_events", "Late events that were too old to be stored", &self.expired_events);
        scrape.add("repeated_writes", "Writes whose idempotency key was known", &self.repeats);
        scrape.add("requests", "Requests answered", &self.requests);
        scrape.add("request_seconds", "The time to the head of a reply", &self.timings.requests);
        let help = "How far lists and items were behind the events when served";
        scrape.add("answer_age_seconds", help, &self.timings.answer_ages);
        scrape.add("connections", "Open connections", &self.connections);
        let help = "Connections turned away, because of --max-connections";
        scrape.add("refused_connections", help, &self.refused_connections);
        let help = "Background tasks that failed and were started again";
        scrape.add("task_restarts", help, &self.task_restarts);
        let help = "How long the oldest missing snapshot has been due";
        scrape.add("snapshot_lag_seconds", help, &self.snapshot_lags);
        scrape.add("list_fetches", "Lists fetched by `heyday api`, by where from", &self.list_sources);
    }

    pub fn register_alerts(&self, scrape: &mut Scrape) {
        scrape.add("alerts_waiting", "Alerts that are not delivered yet", &self.alerts_waiting);
        scrape.add("alerts", "Alerts raised, and what became of each try", &self.alerts);
    }
}

/// The figures for one reply to Prometheus.
pub(crate) struct Scrape(pub Registry);

impl Scrape {
    /// With the metrics that every process has.
    pub fn new(memory_bytes: usize) -> Self {
        let mut scrape = Self(Registry::with_prefix("heyday"));
        scrape.gauge("memory_bytes", "Resident memory", resident_bytes() as f64);
        scrape.gauge("memory_limit_bytes", "What --memory allows", memory_bytes as f64);
        scrape
    }

    fn add(&mut self, name: &str, help: &str, metric: &(impl Metric + Clone)) {
        self.0.register(name, help, metric.clone());
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: f64) {
        self.0.register(name, help, ConstGauge::new(value));
    }

    pub fn counter(&mut self, name: &str, help: &str, value: u64) {
        self.0.register(name, help, ConstCounter::new(value));
    }

    /// Gives a function that sets the gauge with some values of these labels.
    pub fn gauges<const N: usize>(&mut self, name: &str, labels: Names<N>, help: &str) -> Set<N, f64> {
        let family = Gauges::<N>::default();
        self.add(name, help, &family);
        Box::new(move |values, value| _ = family.get_or_create(&labelled(labels, values)).set(value))
    }

    /// The same for counters.
    pub fn counters<const N: usize>(&mut self, name: &str, labels: Names<N>, help: &str) -> Set<N, u64> {
        let family = Counters::<N>::default();
        self.add(name, help, &family);
        Box::new(move |values, value| _ = family.get_or_create(&labelled(labels, values)).inc_by(value))
    }
}

type Names<const N: usize> = [&'static str; N];
type Set<const N: usize, T> = Box<dyn Fn([&str; N], T) + Send + Sync>;

fn labelled<const N: usize>(names: Names<N>, values: [&str; N]) -> Labels<N> {
    std::array::from_fn(|at| (names[at], values[at].into()))
}

impl IntoResponse for Scrape {
    fn into_response(self) -> Response {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.0).expect("a string has room");
        let kind = "application/openmetrics-text; version=1.0.0; charset=utf-8";
        ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-store")], text).into_response()
    }
}
