//! A scrape's figures that are not counted as they happen, but read off the database, the disk and the stores.

mod archive;
mod feeds;

use std::sync::Arc;
use std::time::Duration;

use heyday_core::Verdict;
use heyday_db::{BotShare, Storage, StreamInfo, wall_clock};
use heyday_query::{Answer, Query, Subject, TopList};
use heyday_trend::{Hold, Omission};
use tokio::time::timeout_at;

use crate::app::App;
use crate::backend::local::{Local, ResultCache, hourly_trends};
use crate::metrics::Scrape;
use crate::stores::WINDOWS;

/// A scrape leaves out the lists that are not made by then. They are made in the background for the next.
const SCRAPE_PATIENCE: Duration = Duration::from_secs(3);

pub(crate) async fn scrape(app: &App) -> Scrape {
    let mut scrape = Scrape::new(app.config.memory_bytes);
    app.metrics.register(&mut scrape);
    scrape.gauge("backlog_bytes", "Memory for writes that are under way", app.backlog.bytes() as f64);
    register_stores(app, &mut scrape);
    if let Ok(local) = app.local() {
        register_disk(local, &mut scrape);
        app.metrics.register_alerts(&mut scrape);
        for register in &local.counting.metrics {
            register(&mut scrape.0);
        }
    }
    if let Ok(results) = app.results() {
        register_stats(results, &mut scrape);
        register_streams(results, &mut scrape).await;
        register_rules(results, &mut scrape);
        archive::register(results.db(), &mut scrape);
        feeds::register(results.db(), &results.evaluator.counting, &mut scrape);
    }
    scrape
}

fn register_stores(app: &App, scrape: &mut Scrape) {
    let open = scrape.gauges("breaker_open", ["store"], "1 while a store is taken to be down");
    for breaker in &app.stores.breakers {
        open([breaker.name], u8::from(breaker.is_open()).into());
    }
    let help = "The age of the last overall list that reached Redis";
    let lag = scrape.gauges("publish_lag_seconds", ["stream"], help);
    for (stream, fresh_at) in app.metrics.published.lock().iter() {
        lag([stream], (wall_clock() - fresh_at) as f64 / 1e6);
    }
}

fn register_disk(local: &Local, scrape: &mut Scrape) {
    let used = scrape.gauges("disk_bytes", ["part"], "The size of the data folder's files");
    let files = local.disk.list().unwrap_or_default();
    for (part, mark) in [("log", ".log"), ("history", "history.sqlite")] {
        let bytes: u64 = files.iter().filter(|(name, _)| name.contains(mark)).map(|(_, len)| len).sum();
        used([part], bytes as f64);
    }
    let limit = scrape.gauges("disk_limit_bytes", ["part"], "What --log-size and --history-size allow");
    limit(["log"], local.counting.settings.log_bytes as f64);
    limit(["history"], local.counting.settings.history_bytes as f64);
    if let Ok(disk) = fs4::statvfs(&local.counting.data) {
        scrape.gauge("disk_free_bytes", "Room on the data folder's disk", disk.available_space() as f64);
        scrape.gauge("disk_size_bytes", "The size of that disk", disk.total_space() as f64);
    }
}

fn register_stats(results: &ResultCache, scrape: &mut Scrape) {
    let stats = results.db().stats();
    let lag = stats.uncounted_since.map_or(0.0, |since| since.elapsed().as_secs_f64());
    scrape.gauge("counting_lag_seconds", "The age of the oldest acknowledged event not yet counted", lag);
    let is_writable = stats.log_fault.or(stats.checkpoint_fault).is_none();
    let help = "0 while the log or checkpoints cannot be written";
    scrape.gauge("writable", help, u8::from(is_writable).into());
    let help = "Memory for counts since the last checkpoint";
    scrape.gauge("open_counts_bytes", help, stats.memtable_bytes as f64);
    let help = "How long the last checkpoint took";
    scrape.gauge("last_checkpoint_seconds", help, stats.last_checkpoint.as_secs_f64());
    let help = "Answers that are being made, or wait for their turn";
    scrape.gauge("lists_under_way", help, results.under_way() as f64);
    scrape.gauge("idempotency_keys", "Idempotency keys held", stats.idempotency_keys as f64);
    scrape.counter("log_syncs", "Groups of writes synced to the log", stats.fsyncs);
    scrape.counter("checkpoints", "Checkpoints written", stats.checkpoints);
    scrape.counter("checkpoint_failures", "Attempts at a checkpoint that failed", stats.checkpoint_failures);
    let help = "Keys forgotten early, because of --max-idempotency-keys";
    scrape.counter("forgotten_idempotency_keys", help, stats.forgotten_keys);
    let help = "What was dropped before its time, to fit --log-size or --history-size";
    let trimmed = scrape.counters("trimmed_early_bytes", ["part"], help);
    trimmed(["log"], results.db().trimmed_early(Storage::Log));
    trimmed(["history"], results.db().trimmed_early(Storage::History));
}

fn register_rules(results: &ResultCache, scrape: &mut Scrape) {
    let db = results.db();
    let held_back = db.stats().held_back;
    let [scored, bots] = BotShare::METRICS.map(|(name, help)| scrape.counters(name, ["stream"], help));
    for (stream, share) in &held_back.bots {
        scored([stream], share.scored);
        bots([stream], share.bots);
    }
    let help = "Events, or terms of posts, that a rule kept from counting";
    let items = scrape.counters("held_back", ["stream", "rule"], help);
    let holds = scrape.counters("holds", ["stream", "signal"], "Terms held for review");
    let totals = results.evaluator.review_queue.totals();
    for StreamInfo { name: stream, .. } in &db.streams() {
        let rules = [
            ("bot", Verdict::Bot),
            ("ban", Verdict::Banned),
            ("cap", Verdict::Capped),
            ("repeat", Verdict::Repeated),
        ];
        for (rule, verdict) in rules {
            items([stream, rule], held_back.items.get(stream).map_or(0, |items| items[verdict as usize]));
        }
        for hold in Hold::all() {
            holds([stream, hold.name()], totals.get(&(stream.clone(), hold)).copied().unwrap_or(0));
        }
    }
    let help = "About how many pairs of a user and an item the cap forgot within their hour";
    scrape.counter("cap_forgotten_pairs", help, held_back.cap.forgotten_pairs);
    let help = "Hours with too many such pairs for an exact cap, in which up to twice the cap passes";
    scrape.counter("cap_sketched_hours", help, held_back.cap.sketched_hours);
    let help = "Memory for spellings, samples and signs of abuse";
    scrape.gauge("evidence_bytes", help, db.sample_bytes() as f64);
}

async fn register_streams(results: &Arc<ResultCache>, scrape: &mut Scrape) {
    let help = "What became of the overall hour's rising items";
    let rising = scrape.gauges("rising_items", ["stream", "state"], help);
    let scopes = scrape.gauges("scopes", ["stream"], "Scopes with events in the last week");
    let help = "How much of the overall top 10 is proven";
    let proven = scrape.gauges("list_proven_ratio", ["stream", "window"], help);
    let total = scrape.gauges("list_weight", ["stream", "window"], "The overall total of the window");
    let help = "The epoch second from which the log has all of the stream's events; 0 while it has lost none";
    let log_reach = scrape.gauges("log_reach_timestamp_seconds", ["stream"], help);
    let deadline = tokio::time::Instant::now() + SCRAPE_PATIENCE;
    for info in results.db().streams() {
        let stream = &*info.name;
        scopes([stream], info.scopes as f64);
        if let Ok(oldest) = results.db().log_reach(stream) {
            log_reach([stream], oldest.unwrap_or(0) as f64 / 1e6);
        }
        for (window, micros) in WINDOWS {
            let query = Query::overall(stream, micros, Subject::Top { k: 10 });
            if let Ok(Ok(answer)) = timeout_at(deadline, results.get_detached(query)).await
                && let Answer::Top(TopList { list, .. }) = &answer.answer
            {
                proven([stream, window], if list.is_proven(10) { 1.0 } else { list.proven() as f64 / 10.0 });
                total([stream, window], list.net_total().to_f64());
            }
        }
        if results.db().has_samples(stream)
            && let Ok(Ok(answer)) = timeout_at(deadline, results.get_detached(hourly_trends(stream))).await
        {
            let list = answer.trend_list();
            let omitted = |is_it: fn(&&Omission) -> bool| list.omitted.values().filter(is_it).count() as f64;
            rising([stream, "listed"], list.rising.len() as f64);
            rising([stream, "held"], list.held.len() as f64);
            rising([stream, "blocked"], omitted(|why| matches!(why, Omission::Blocked)));
            rising([stream, "few_users"], omitted(|why| matches!(why, Omission::FewUsers(_))));
        }
    }
}
