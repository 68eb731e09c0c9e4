//! Prometheus metrics. No label holds an item or a scope, so the number of series is fixed by the streams.

mod archive;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use heyday_core::Verdict;
use heyday_db::{BotShare, ListName, Part, Written, wall_clock};
use heyday_trend::{Omission, Signal};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::time::timeout_at;

use crate::app::{App, Local, Store};
use crate::moderation;
use crate::publish::WINDOWS;
use crate::read::{Content, Query, Subject};

/// A scrape leaves out the lists that are not made by then. They are made in the background for the next.
const SCRAPE_PATIENCE: Duration = Duration::from_secs(3);

type Labels<const N: usize, T = String> = [(&'static str, T); N];
type Gauges<const N: usize> = Family<Labels<N>, Gauge<f64, AtomicU64>>;

fn seconds_histogram() -> Histogram {
    Histogram::new([0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 90.0, 180.0])
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, prometheus_client::encoding::EncodeLabelSet)]
struct RequestLabels {
    route: &'static str,
    status: u16,
}

pub(crate) struct Metrics {
    pub alerts: crate::alerts::Metrics,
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
    list_sources: Family<Labels<1, &'static str>, Counter>,
    /// For each stream, what its last overall list in Redis was fresh at.
    published: Mutex<BTreeMap<String, i64>>,
    snapshot_lag_seconds: Gauges<1>,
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

    fn register(&self, registry: &mut Registry) {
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

pub(crate) fn respond(registry: &Registry) -> Response {
    let (mut text, kind) = (String::new(), "application/openmetrics-text; version=1.0.0; charset=utf-8");
    prometheus_client::encoding::text::encode(&mut text, registry).expect("a string has room");
    ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "no-store")], text).into_response()
}

/// With the metrics that every process has.
pub(crate) fn registry(memory_bytes: usize) -> Registry {
    let mut registry = Registry::with_prefix("heyday");
    let resident = crate::memory::resident_bytes();
    registry.register("memory_bytes", "Resident memory", ConstGauge::new(resident as f64));
    registry.register("memory_limit_bytes", "What --memory allows", ConstGauge::new(memory_bytes as f64));
    registry
}

pub(crate) async fn scrape(app: &App) -> Registry {
    let mut registry = registry(app.config.memory_bytes);
    app.metrics.register(&mut registry);
    let help = "Memory for writes that are under way";
    registry.register("backlog_bytes", help, ConstGauge::new(app.backlog.bytes() as f64));
    register_stores(app, &mut registry);
    if let Ok(local) = app.local() {
        register_disk(local, &mut registry);
        app.metrics.alerts.register(&mut registry);
        local.counting.metrics.iter().for_each(|register| register(&mut registry));
    }
    if let Ok(store) = app.store() {
        register_stats(store, &mut registry);
        register_streams(store, &mut registry).await;
        register_rules(store, &mut registry);
        archive::register(&store.pipeline.counts, &mut registry);
    }
    registry
}

fn register_stores(app: &App, registry: &mut Registry) {
    let (metrics, [open, lags]) = (&app.metrics, [(); 2].map(|()| Gauges::<1>::default()));
    for breaker in &app.breakers {
        open.get_or_create(&[("store", breaker.name.into())]).set(u8::from(breaker.is_open()).into());
    }
    for (stream, fresh_at) in metrics.published.lock().iter() {
        lags.get_or_create(&[("stream", stream.clone())]).set((wall_clock() - fresh_at) as f64 / 1e6);
    }
    registry.register("breaker_open", "1 while a store is taken to be down", open);
    registry.register("publish_lag_seconds", "The age of the last overall list that reached Redis", lags);
    let help = "How long the oldest missing snapshot has been due";
    registry.register("snapshot_lag_seconds", help, metrics.snapshot_lag_seconds.clone());
    registry.register(
        "list_fetches",
        "Lists fetched by `heyday api`, by where from",
        metrics.list_sources.clone(),
    );
}

fn register_disk(local: &Local, registry: &mut Registry) {
    let settings = &local.counting.settings;
    let (used, limits) = (Gauges::<1>::default(), Gauges::<1>::default());
    let files = local.disk.list().unwrap_or_default();
    for (part, mark, limit) in
        [("log", ".log", settings.log_bytes), ("history", "history.sqlite", settings.history_bytes)]
    {
        let bytes: u64 = files.iter().filter(|(name, _)| name.contains(mark)).map(|(_, len)| len).sum();
        used.get_or_create(&[("part", part.into())]).set(bytes as f64);
        limits.get_or_create(&[("part", part.into())]).set(limit as f64);
    }
    registry.register("disk_bytes", "The size of the data folder's files", used);
    registry.register("disk_limit_bytes", "What --log-size and --history-size allow", limits);
    if let Ok(disk) = fs4::statvfs(&local.counting.data) {
        registry.register(
            "disk_free_bytes",
            "Room on the data folder's disk",
            ConstGauge::new(disk.available_space() as f64),
        );
        registry.register(
            "disk_size_bytes",
            "The size of that disk",
            ConstGauge::new(disk.total_space() as f64),
        );
    }
}

fn register_stats(store: &Store, registry: &mut Registry) {
    let stats = store.pipeline.stats();
    let (lag, is_writable) = (
        stats.uncounted_since.map(|since| since.elapsed()),
        stats.log_fault.or(stats.checkpoint_fault).is_none(),
    );
    for (name, help, value) in [
        (
            "counting_lag_seconds",
            "The age of the oldest acknowledged event not yet counted",
            lag.unwrap_or_default().as_secs_f64(),
        ),
        ("writable", "0 while the log or checkpoints cannot be written", u8::from(is_writable).into()),
        ("open_counts_bytes", "Memory for counts since the last checkpoint", stats.memtable_bytes as f64),
        ("last_checkpoint_seconds", "How long the last checkpoint took", stats.last_checkpoint.as_secs_f64()),
        (
            "lists_under_way",
            "Answers that are being made, or wait for their turn",
            store.results.under_way() as f64,
        ),
        ("idempotency_keys", "Idempotency keys held", stats.idempotency_keys as f64),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    for (name, help, value) in [
        ("log_syncs", "Groups of writes synced to the log", stats.fsyncs),
        ("checkpoints", "Checkpoints written", stats.checkpoints),
        ("checkpoint_failures", "Attempts at a checkpoint that failed", stats.checkpoint_failures),
        (
            "forgotten_idempotency_keys",
            "Keys forgotten early, because of --max-idempotency-keys",
            stats.forgotten_keys,
        ),
    ] {
        registry.register(name, help, ConstCounter::new(value));
    }
    let trimmed = Family::<Labels<1, &str>, Counter>::default();
    for (name, part) in [("log", Part::Log), ("history", Part::History)] {
        trimmed.get_or_create(&[("part", name)]).inc_by(store.pipeline.counts.trimmed_early(part));
    }
    registry.register(
        "trimmed_early_bytes",
        "What was dropped before its time, to fit --log-size or --history-size",
        trimmed,
    );
}

fn register_rules(store: &Store, registry: &mut Registry) {
    let (held_back, counts) = (store.pipeline.stats().held_back, &store.pipeline.counts);
    let [items, holds] = [(); 2].map(|()| Family::<Labels<2>, Counter>::default());
    let totals = store.results.maker.queue.totals();
    let [scored, bots] = [(); 2].map(|()| Family::<Labels<1>, Counter>::default());
    for (stream, share) in &held_back.bots {
        scored.get_or_create(&[("stream", stream.clone())]).inc_by(share.scored);
        bots.get_or_create(&[("stream", stream.clone())]).inc_by(share.bots);
    }
    let [(scored_name, scored_help), (bots_name, bots_help)] = BotShare::METRICS;
    registry.register(scored_name, scored_help, scored);
    registry.register(bots_name, bots_help, bots);
    for (stream, _) in counts.streams() {
        for (rule, verdict) in [("bot", Verdict::Bot), ("ban", Verdict::Banned), ("cap", Verdict::Capped)] {
            let total = held_back.items.get(&stream).map_or(0, |items| items[verdict as usize]);
            items.get_or_create(&[("stream", stream.clone()), ("rule", rule.into())]).inc_by(total);
        }
        for signal in Signal::ALL {
            let total = totals.get(&stream).map_or(0, |totals| totals[signal as usize]);
            holds
                .get_or_create(&[("stream", stream.clone()), ("signal", signal.name().into())])
                .inc_by(total);
        }
    }
    registry.register("held_back", "Events, or terms of posts, that a rule kept from counting", items);
    registry.register("holds", "Terms held for review", holds);
    let help = "About how many pairs of a user and an item the cap forgot within their hour";
    registry.register("cap_forgotten_pairs", help, ConstCounter::new(held_back.cap.forgotten_pairs));
    let help = "Hours with too many such pairs for an exact cap, in which up to twice the cap passes";
    registry.register("cap_sketched_hours", help, ConstCounter::new(held_back.cap.sketched_hours));
    let help = "Memory for spellings, samples and signs of abuse";
    registry.register("evidence_bytes", help, ConstGauge::new(counts.sample_store.memory_bytes() as f64));
}

async fn register_streams(store: &Store, registry: &mut Registry) {
    let (scopes, proven, totals) = (Gauges::<1>::default(), Gauges::<2>::default(), Gauges::<2>::default());
    let rising = Gauges::<2>::default();
    let deadline = tokio::time::Instant::now() + SCRAPE_PATIENCE;
    for (stream, len) in store.pipeline.counts.streams() {
        scopes.get_or_create(&[("stream", stream.clone())]).set(len as f64);
        for (window, micros) in WINDOWS {
            let query = Query::overall(&stream, micros, Subject::ByCount { k: 10 });
            if let Ok(Ok(answer)) = timeout_at(deadline, store.results.get_detached(query)).await
                && let Content::ByCount(_, share, total) = answer.content
            {
                let labels = [("stream", stream.clone()), ("window", window.into())];
                proven.get_or_create(&labels).set(share);
                totals.get_or_create(&labels).set(total as f64);
            }
        }
        if store.pipeline.counts.sample_store.has_samples(&stream)
            && let Ok(Ok(answer)) =
                timeout_at(deadline, store.results.get_detached(moderation::overall(&stream))).await
            && let Some((_, trend_list)) = answer.trend_list()
        {
            let omitted =
                |is_it: fn(&Omission) -> bool| trend_list.omitted.values().filter(|why| is_it(why)).count();
            for (state, len) in [
                ("listed", trend_list.rising.len()),
                ("held", trend_list.held.len()),
                ("blocked", omitted(|why| *why == Omission::Blocked)),
                ("few_users", omitted(|why| matches!(why, Omission::FewUsers(_)))),
            ] {
                rising.get_or_create(&[("stream", stream.clone()), ("state", state.into())]).set(len as f64);
            }
        }
    }
    registry.register("rising_items", "What became of the overall hour's rising items", rising);
    registry.register("scopes", "Scopes with events in the last week", scopes);
    registry.register("list_proven_ratio", "How much of the overall top 10 is proven", proven);
    registry.register("list_weight", "The overall total of the window", totals);
}
