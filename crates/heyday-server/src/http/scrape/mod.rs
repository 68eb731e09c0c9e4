//! A scrape's figures that are not counted as they happen, but read off the database, the disk and the stores.

mod archive;

use std::sync::Arc;
use std::time::Duration;

use heyday_core::Verdict;
use heyday_db::{BotShare, Storage, StreamInfo, wall_clock};
use heyday_query::{Answer, Query, Subject, TopList};
use heyday_trend::{Omission, Signal};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use tokio::time::timeout_at;

use crate::app::App;
use crate::backend::local::Local;
use crate::backend::local::result_cache::ResultCache;
use crate::backend::local::review_queue::hourly_trends;
use crate::metrics::{Gauges, Labels, process_registry};
use crate::stores::listing::WINDOWS;

/// A scrape leaves out the lists that are not made by then. They are made in the background for the next.
const SCRAPE_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) async fn scrape(app: &App) -> Registry {
    let mut registry = process_registry(app.config.memory_bytes);
    app.metrics.register(&mut registry);
    let help = "Memory for writes that are under way";
    registry.register("backlog_bytes", help, ConstGauge::new(app.backlog.bytes() as f64));
    register_stores(app, &mut registry);
    if let Ok(local) = app.local() {
        register_disk(local, &mut registry);
        app.metrics.alerts.register(&mut registry);
        local.counting.metrics.iter().for_each(|register| register(&mut registry));
    }
    if let Ok(results) = app.results() {
        register_stats(results, &mut registry);
        register_streams(results, &mut registry).await;
        register_rules(results, &mut registry);
        archive::register(results.db(), &mut registry);
    }
    registry
}

fn register_stores(app: &App, registry: &mut Registry) {
    let metrics = &app.metrics;
    let [open, lags] = [(); 2].map(|()| Gauges::<1>::default());
    for breaker in &app.stores.breakers {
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

fn register_stats(results: &Arc<ResultCache>, registry: &mut Registry) {
    let stats = results.db().stats();
    let lag = stats.uncounted_since.map(|since| since.elapsed());
    let is_writable = stats.log_fault.or(stats.checkpoint_fault).is_none();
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
            results.under_way() as f64,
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
    for (name, part) in [("log", Storage::Log), ("history", Storage::History)] {
        trimmed.get_or_create(&[("part", name)]).inc_by(results.db().trimmed_early(part));
    }
    registry.register(
        "trimmed_early_bytes",
        "What was dropped before its time, to fit --log-size or --history-size",
        trimmed,
    );
}

fn register_rules(results: &Arc<ResultCache>, registry: &mut Registry) {
    let held_back = results.db().stats().held_back;
    let db = results.db();
    let [items, holds] = [(); 2].map(|()| Family::<Labels<2>, Counter>::default());
    let totals = results.evaluator.review_queue.totals();
    let [scored, bots] = [(); 2].map(|()| Family::<Labels<1>, Counter>::default());
    for (stream, share) in &held_back.bots {
        scored.get_or_create(&[("stream", stream.clone())]).inc_by(share.scored);
        bots.get_or_create(&[("stream", stream.clone())]).inc_by(share.bots);
    }
    let [(scored_name, scored_help), (bots_name, bots_help)] = BotShare::METRICS;
    registry.register(scored_name, scored_help, scored);
    registry.register(bots_name, bots_help, bots);
    for StreamInfo { name: stream, .. } in db.streams() {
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
    registry.register("evidence_bytes", help, ConstGauge::new(db.sample_bytes() as f64));
}

async fn register_streams(results: &Arc<ResultCache>, registry: &mut Registry) {
    let (scopes, proven, totals) = (Gauges::<1>::default(), Gauges::<2>::default(), Gauges::<2>::default());
    let rising = Gauges::<2>::default();
    let deadline = tokio::time::Instant::now() + SCRAPE_PATIENCE;
    for StreamInfo { name: stream, scopes: len, .. } in results.db().streams() {
        scopes.get_or_create(&[("stream", stream.clone())]).set(len as f64);
        for (window, micros) in WINDOWS {
            let query = Query::overall(&stream, micros, Subject::Top { k: 10 });
            if let Ok(Ok(answer)) = timeout_at(deadline, results.get_detached(query)).await
                && let Answer::Top(TopList { list, .. }) = &answer.answer
            {
                let share = if list.is_proven(10) { 1.0 } else { list.proven() as f64 / 10.0 };
                let labels = [("stream", stream.clone()), ("window", window.into())];
                proven.get_or_create(&labels).set(share);
                totals.get_or_create(&labels).set(list.total as f64);
            }
        }
        if results.db().has_samples(&stream)
            && let Ok(Ok(answer)) = timeout_at(deadline, results.get_detached(hourly_trends(&stream))).await
        {
            let trend_list = answer.trend_list();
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
