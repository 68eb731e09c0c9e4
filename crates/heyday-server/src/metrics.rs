//! Prometheus metrics. No label holds an item or a scope, so the number of series is fixed by the streams.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use heyday_db::Written;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::alerts::rule::AlertMetrics;
use crate::memory::resident_bytes;
use crate::stores::listing::ListName;

pub(crate) type Labels<const N: usize, T = String> = [(&'static str, T); N];
pub(crate) type Gauges<const N: usize> = Family<Labels<N>, Gauge<f64, AtomicU64>>;

fn seconds_histogram() -> Histogram {
    Histogram::new([0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 90.0, 180.0])
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, prometheus_client::encoding::EncodeLabelSet)]
struct RequestLabels {
    route: &'static str,
    status: u16,
}

pub(crate) struct Metrics {
    pub alerts: AlertMetrics,
    pub connections: Gauge,
    pub refused_connections: Counter,
    pub task_restarts: Counter,
    requests: Family<RequestLabels, Counter>,
    request_seconds: Family<Labels<1, &'static str>, Histogram>,
    answer_age_seconds: Histogram,
    events: Family<Labels<2>, Counter>,
    unscoped_events: Family<Labels<1>, Counter>,
    expired_events: Family<Labels<1>, Counter>,
    repeats: Counter,
    pub list_sources: Family<Labels<1, &'static str>, Counter>,
    /// For each stream, what its last overall list in Redis was fresh at.
    pub published: Mutex<BTreeMap<String, i64>>,
    pub snapshot_lag_seconds: Gauges<1>,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            alerts: Default::default(),
            connections: Gauge::default(),
            refused_connections: Counter::default(),
            task_restarts: Counter::default(),
            requests: Family::default(),
            request_seconds: Family::new_with_constructor(seconds_histogram),
            answer_age_seconds: seconds_histogram(),
            events: Family::default(),
            unscoped_events: Family::default(),
            expired_events: Family::default(),
            repeats: Counter::default(),
            list_sources: Family::default(),
            published: Mutex::default(),
            snapshot_lag_seconds: Family::default(),
        }
    }
}

impl Metrics {
    pub fn observe_request(&self, route: &'static str, status: StatusCode, took: Duration) {
        self.requests.get_or_create(&RequestLabels { route, status: status.as_u16() }).inc();
        self.request_seconds.get_or_create(&[("route", route)]).observe(took.as_secs_f64());
    }

    pub fn observe_age(&self, age: Duration) {
        self.answer_age_seconds.observe(age.as_secs_f64());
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
        self.snapshot_lag_seconds.get_or_create(&[("stream", stream.into())]).set(lag_micros as f64 / 1e6);
    }

    /// `stream` is `None` if no such stream was made.
    pub fn observe_write(&self, stream: Option<&str>, Written { reply, is_repeat }: &Written) {
        if *is_repeat {
            self.repeats.inc();
            return;
        }
        let stream = || ("stream", stream.unwrap_or_default().to_owned());
        let outcomes = [
            ("accepted", reply.accepted),
            ("rejected", reply.rejected),
            ("late", reply.late),
            ("filtered", reply.filtered),
        ];
        for (outcome, events) in outcomes {
            self.events.get_or_create(&[stream(), ("outcome", outcome.into())]).inc_by(events.into());
        }
        self.unscoped_events.get_or_create(&[stream()]).inc_by(reply.unscoped.into());
        self.expired_events.get_or_create(&[stream()]).inc_by(reply.expired.into());
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("events", "Events received, by what became of them", self.events.clone());
        let help = "Events counted only in wider scopes, because of --max-scopes";
        registry.register("unscoped_events", help, self.unscoped_events.clone());
        registry.register(
            "expired_events",
            "Late events that were too old to be stored",
            self.expired_events.clone(),
        );
        registry.register("repeated_writes", "Writes whose idempotency key was known", self.repeats.clone());
        registry.register("requests", "Requests answered", self.requests.clone());
        registry.register("request_seconds", "The time to the head of a reply", self.request_seconds.clone());
        registry.register(
            "answer_age_seconds",
            "How far lists and items were behind the events when served",
            self.answer_age_seconds.clone(),
        );
        registry.register("connections", "Open connections", self.connections.clone());
        let help = "Connections turned away, because of --max-connections";
        registry.register("refused_connections", help, self.refused_connections.clone());
        registry.register(
            "task_restarts",
            "Background tasks that failed and were started again",
            self.task_restarts.clone(),
        );
    }
}

pub(crate) fn metrics_reply(registry: &Registry) -> Response {
    let (mut text, kind) = (String::new(), "application/openmetrics-text; version=1.0.0; charset=utf-8");
    prometheus_client::encoding::text::encode(&mut text, registry).expect("a string has room");
    ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-store")], text).into_response()
}

/// With the metrics that every process has.
pub(crate) fn process_registry(memory_bytes: usize) -> Registry {
    let mut registry = Registry::with_prefix("heyday");
    let resident = resident_bytes();
    registry.register("memory_bytes", "Resident memory", ConstGauge::new(resident as f64));
    registry.register("memory_limit_bytes", "What --memory allows", ConstGauge::new(memory_bytes as f64));
    registry
}
