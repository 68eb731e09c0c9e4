//! Has each stream's closed hours and days recounted by a child process. An hour's exact counts then replace its live
//! segments, and a day's are published as a table.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use heyday_core::{Resolution, hour_of};
use heyday_db::{
    Audit, Clock, Db, Offsets, Pin, Recounted, Recounts, StreamInfo, StreamStatus, rest, rest_until,
    wall_clock,
};
use parking_lot::MutexGuard;

use super::child::ChildRun;
use super::retention::RetentionClock;
use super::schedule::{Outlook, Schedule, Work};
use super::{ArchiveService, cursor_of};
use crate::hour::{HourOutcome, HourRecount};
use crate::job::{ChildTask, ScopeSummary};
use crate::{Count, Period, Totals};

const ARCHIVE_PATIENCE: Duration = Duration::from_secs(120);
/// Workers archive by their own clocks, so an hour that is short is tried again with the same pin.
const TRIES_BEHIND_WORKERS: u32 = 3;
/// An hour whose recount a ban has overtaken is recounted again at once, so many times in all.
const TRIES_BESIDE_BANS: u32 = 3;
const ERASURE_DISORDER_MICROS: i64 = Resolution::Minute.micros();

#[derive(PartialEq, Eq)]
enum Attempt {
    Done,
    PutOff,
    OvertakenByBan,
}

/// The first hour of the first day that is kept.
fn first_kept(now: i64, retention_micros: i64) -> i64 {
    hour_of(now - retention_micros).div_euclid(24) * 24
}

struct Reconciler<'a> {
    service: &'a ArchiveService,
    db: &'a Db,
    is_over: &'a AtomicBool,
    stream: String,
    schedule: Schedule,
    short_hours: BTreeSet<i64>,
    has_begun: bool,
    retention_clock: Option<RetentionClock>,
}

pub(super) fn run(service: &ArchiveService, db: &Db, is_over: &AtomicBool) {
    let mut all = BTreeMap::new();
    let mut failures = 0u32;
    let tick = (service.config.delay / 10).min(Duration::from_secs(2));
    loop {
        let mut pause = tick;
        for StreamInfo { name: stream, .. } in db.streams() {
            let mut deleted = service.deleted_streams.lock();
            all.retain(|stream, _| !deleted.contains(stream));
            deleted.clear();
            if !db.has_stream(&stream) {
                continue;
            }
            let new = Reconciler {
                service,
                db,
                is_over,
                stream: stream.clone(),
                schedule: Schedule::default(),
                short_hours: BTreeSet::new(),
                has_begun: false,
                retention_clock: None,
            };
            match all.entry(stream.clone()).or_insert(new).step() {
                _ if is_over.load(Ordering::SeqCst) => return,
                Ok(false) => {}
                Ok(true) => {
                    pause = Duration::ZERO;
                    failures = 0;
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    tracing::error!(stream, error, "the archive's work failed, and is tried again later");
                    service.metrics.recount_failures.inc();
                    pause = tick * (1 << failures.min(5));
                    failures += 1;
                }
            }
            MutexGuard::unlock_fair(deleted);
        }
        if !rest(pause, is_over) {
            return;
        }
    }
}

impl Reconciler<'_> {
    /// Does one piece of work, and says whether there was any.
    fn step(&mut self) -> Result<bool> {
        let ArchiveService { config, metrics, .. } = self.service;
        let stream = self.stream.clone();
        if !self.has_begun {
            // Days go by the archive's bans, so a new folder's hours must too.
            self.service.archive.import_bans(&stream, self.db)?;
            self.has_begun = true;
        }
        let status = self.db.status(&stream)?;
        let Some(mut now) = status.now else { return Ok(false) };
        if let Some(feed) = self.service.feed_of(&stream) {
            let Some(caught_up_at) = feed.caught_up_at() else { return Ok(false) };
            now = if status.clock == Clock::Wall { now.min(caught_up_at) } else { now };
        }
        let kept_from = config.retention_micros.map(|micros| first_kept(now, micros));
        let outlook = Outlook {
            hours: kept_from.unwrap_or(i64::MIN)..hour_of(now - config.delay.as_micros() as i64),
            by_minute_until: hour_of(now - 2 * Resolution::FiveSeconds.longest_window_micros()),
            status: &status,
            recounts: config.recounts,
            delay: config.delay,
        };
        self.short_hours.retain(|&short| outlook.waiting().any(|hour| hour == short));
        let labels = [("stream", stream)];
        metrics.waiting_hours.get_or_create(&labels).set(outlook.waiting().count() as i64);
        metrics.short_hours.get_or_create(&labels).set(self.short_hours.len() as i64);

        let started = Instant::now();
        let Some(work) = self.schedule.next(&outlook, started) else { return Ok(false) };
        let is_done = match work {
            Work::Bans => self.mark_banned(&status, now).map(|()| true),
            Work::Erasure => self.erase(&status),
            Work::Hour(hour) => self.recount_hour(hour, None).with_context(|| Period::hour(hour)),
            Work::Table(hour, revision) => {
                self.recount_hour(hour, Some(revision)).with_context(|| Period::hour(hour))
            }
            Work::Day(day) => self.recount_day(day, &status).map(|()| true).with_context(|| Period::day(day)),
            Work::Compaction => self.compact(now, outlook.hours.end).map(|()| true),
        };
        match is_done {
            Ok(true) => self.schedule.done(work, started.elapsed(), config.delay, Instant::now()),
            Ok(false) => self.schedule.put_off(work, config.delay, Instant::now()),
            Err(_) => self.schedule.put_off(work, config.delay / 10, Instant::now()),
        }
        is_done.map(|_| true)
    }

    fn note(&self, note: impl FnOnce(&mut Recounts)) -> Result<()> {
        Ok(self.db.update_recounts(&self.stream, note)?)
    }

    fn count(&self, period: &str) {
        let labels = [("stream", self.stream.clone()), ("period", period.into())];
        self.service.metrics.recounts.get_or_create(&labels).inc();
    }

    fn compact(&mut self, now: i64, open_from: i64) -> Result<()> {
        let archive = &self.service.archive;
        let stream = self.stream.clone();
        let rest = 12 * self.service.config.delay;
        self.schedule.tables = archive.hours_by_minute(&stream)?;
        if self.service.latest_commit(&stream, cursor_of(self.db))?.number == 0 {
            return Ok(());
        }
        let kept_from = self.kept_from(now)?;
        self.service.delegate(ChildTask::Compaction { stream, kept_from, open_from, rest }, self.is_over)
    }

    /// The hours before it are to be removed.
    fn kept_from(&mut self, now: i64) -> Result<Option<i64>> {
        let Some(retention_micros) = self.service.config.retention_micros else { return Ok(None) };
        let clock = match &mut self.retention_clock {
            Some(clock) => clock,
            none => none.insert(RetentionClock::load(&self.service.archive, &self.stream)?),
        };
        let time = clock.follow(now, Instant::now());
        clock.save(&self.service.archive, &self.stream)?;
        Ok(Some(first_kept(time, retention_micros)))
    }

    /// Marks the recounted hours that have events of users whose bans have changed.
    fn mark_banned(&self, StreamStatus { recounts, moderation, .. }: &StreamStatus, now: i64) -> Result<()> {
        let users = moderation.changed_after(recounts.ban_changes).map(String::from).collect();
        let within = recounts.hours.range(hour_of(now - self.service.config.ban_reach_micros)..);
        let hours = Vec::from_iter(within.filter(|(_, it)| it.at.is_some()).map(|(&hour, _)| hour));
        let mut found = Vec::<i64>::new();
        if !hours.is_empty() {
            let task = ChildTask::Users { stream: self.stream.clone(), users, hours };
            found = self.service.delegate(task, self.is_over)?;
        }
        self.note(|recounts| {
            recounts.ban_changes = moderation.ban_changes;
            // The next hour may have had repeats of theirs.
            for &hour in &found {
                recounts.mark(hour);
                recounts.mark(hour + 1);
            }
        })
    }

    /// Has the erased users' events taken out of the archive's files, and their hours recounted. Says false if some may
    /// still come from Kafka.
    fn erase(&self, StreamStatus { recounts, moderation, .. }: &StreamStatus) -> Result<bool> {
        let (archive, stream) = (&self.service.archive, &self.stream);
        let latest = moderation.erasures.iter().map(|erasure| erasure.until).max().unwrap_or(0);
        self.service.archive_all(self.db, false, self.is_over)?;
        let has_all = self.service.feed_of(stream).is_none()
            || archive.watermark(stream)?.is_none_or(|watermark| watermark.time >= latest);
        self.service.delegate::<()>(ChildTask::Erasure { stream: stream.clone() }, self.is_over)?;
        // Another replica may have got there first, and erasures from several need not come in order.
        let since = recounts.erased.map_or(i64::MIN, |(_, until)| until - ERASURE_DISORDER_MICROS);
        let hours = archive.erased_hours(stream)?;
        self.note(|recounts| {
            for hour in hours.iter().filter(|&(_, &until)| until > since).map(|(&hour, _)| hour) {
                recounts.mark(hour);
                recounts.due_days.insert(hour.div_euclid(24));
            }
            if has_all {
                recounts.erased = Some((moderation.erasures.digest(), latest));
            }
        })?;
        tracing::info!(stream, "erased users' events were taken out of the archive");
        Ok(has_all)
    }

    fn recount_day(&self, day: i64, status: &StreamStatus) -> Result<()> {
        let stream = &self.stream;
        let period = Period::day(day);
        self.service.archive_all(self.db, false, self.is_over)?;
        let least_counted = status.recounts.hours.range(period.0.clone()).map(|(_, hour)| hour.counted).sum();
        let by_users = self.service.config.once_per_user.contains(stream).then_some(Count::Users);
        for count in [Count::Events].into_iter().chain(by_users) {
            let task = ChildTask::Day { stream: stream.clone(), day, count, least_counted };
            if let Some(revision) = self.service.delegate::<Option<u32>>(task, self.is_over)? {
                let once_per_user = count == Count::Users;
                tracing::info!(stream, day = %period, revision, once_per_user, "exact counts published");
            }
        }
        self.count("day");
        self.note(|recounts| _ = recounts.due_days.remove(&day))
    }

    /// Says false if it has to wait.
    fn recount_hour(&mut self, hour: i64, revision: Option<u32>) -> Result<bool> {
        for _ in 0..TRIES_BESIDE_BANS {
            let Some(pin) = self.pin(hour)? else { break };
            let outcome = self.recount_pinned(&pin, revision);
            self.db.unpin()?;
            let attempt = outcome?;
            if attempt != Attempt::OvertakenByBan {
                return Ok(attempt == Attempt::Done);
            }
        }
        Ok(false)
    }

    fn pin(&self, hour: i64) -> Result<Option<Pin>> {
        if let Some(pin) = self.db.pin(&self.stream, hour)? {
            return Ok(Some(pin));
        }
        self.db.flush()?;
        Ok(self.db.pin(&self.stream, hour)?)
    }

    /// A ban takes its counts back at the next checkpoint, and only from hours that are not recounted by then.
    fn flush_bans_since(&self, pin: &Pin) -> Result<()> {
        if self.db.moderation(&self.stream)?.banned().ne(&pin.banned) {
            self.db.flush()?;
        }
        Ok(())
    }

    fn recount_pinned(&mut self, pin: &Pin, revision: Option<u32>) -> Result<Attempt> {
        let service = self.service;
        let stream = &*pin.stream;
        let period = Period::hour(pin.hour);
        let cursor = cursor_of(self.db);
        let is_archived = || cursor.positions().start >= pin.position;
        service.is_hurried.fetch_or(!is_archived(), Ordering::SeqCst);
        let goes_on = rest_until(ARCHIVE_PATIENCE, self.is_over, is_archived);
        ensure!(goes_on && is_archived(), "the log is not archived yet");
        let commit = service.latest_commit(stream, cursor)?;
        let has_workers =
            revision.is_none() && commit.offsets.keys().any(|source| source.starts_with("chunks:"));
        let is_shared = commit.replicas.iter().any(|replica| *replica != cursor.folder());
        for tries in 1.. {
            let Some((outcome, parts)) = self.ask_child(pin, revision, is_shared)? else { break };
            match (outcome, revision) {
                (HourOutcome::Recounted { totals, audit, has_other_bans }, _) => {
                    self.report(&audit).and_then(|()| service.archive.set_short(stream, pin.hour, false))?;
                    let missed = audit.missed;
                    let note =
                        |recounts: &mut _| record(recounts, pin, totals, audit, revision, has_other_bans);
                    self.flush_bans_since(pin)?;
                    if !self.db.swap(pin, parts, note)? {
                        return Ok(Attempt::OvertakenByBan);
                    }
                    self.note_missed(pin, missed);
                    self.count("hour");
                    return Ok(Attempt::Done);
                }
                (HourOutcome::Ahead, _) => break,
                (_, Some(revision)) => {
                    let why = "that table lacks late events or bans, and is passed over";
                    tracing::warn!(stream, hour = %period, revision, "{why}");
                    self.note(|recounts| recounts.hours.entry(pin.hour).or_default().revision = revision)?;
                    return Ok(Attempt::Done);
                }
                _ if has_workers && tries < TRIES_BEHIND_WORKERS && !self.short_hours.contains(&pin.hour) => {
                    rest(service.config.archive_every, self.is_over);
                }
                (HourOutcome::Short(weight), None) if !self.short_hours.contains(&pin.hour) => {
                    let why = "the server has counted more of that hour than the archive has, so it is not recounted";
                    tracing::warn!(stream, hour = %period, weight, "{why}");
                    service.archive.set_short(stream, pin.hour, true)?;
                    self.short_hours.insert(pin.hour);
                    break;
                }
                _ => break,
            }
        }
        Ok(Attempt::PutOff)
    }

    /// `None` if the hour's live segments are no longer all there.
    fn ask_child(
        &self,
        pin: &Pin,
        revision: Option<u32>,
        is_shared: bool,
    ) -> Result<Option<(HourOutcome, impl Iterator<Item = Result<ScopeSummary>> + use<>)>> {
        let mut child = ChildRun::new(self.service)?;
        let counted = self.db.counted(pin)?;
        let is_whole = self.db.each_live(pin, |bucket, scope, published, retracted| {
            child.writer.add(bucket, scope, &published)?;
            child.writer.add(bucket, scope, &retracted)
        })?;
        let earlier = pin.earlier.clone().unwrap_or_default();
        let live_from = match (earlier.at, revision) {
            _ if !pin.has_live_segments() => None,
            (None, _) => (earlier.replayed_at == 0).then(Offsets::new),
            (Some(_), None) => earlier.reach,
            (Some(_), Some(_)) => None,
        };
        let task = ChildTask::Hour(HourRecount {
            stream: self.stream.clone(),
            hour: pin.hour,
            now: pin.now,
            horizon: pin.horizon.0,
            banned: pin.banned.clone(),
            cut: pin.cut.clone(),
            live_from,
            counted,
            is_shared,
            whole_scopes: pin.whole_scopes.clone(),
            // What a ban has retracted out must not come back.
            table: revision.map(|revision| (revision, pin.has_retractions() || earlier.at.is_some())),
        });
        if is_whole { child.run(task, self.is_over).map(Some) } else { Ok(None) }
    }

    /// An hour that this folder never counted, or had replayed, misses nothing.
    fn note_missed(&self, pin: &Pin, weight: u64) {
        let stream = &self.stream;
        let earlier = pin.earlier.clone().unwrap_or_default();
        if weight > 0 && (pin.has_live_segments() || earlier.at.is_some()) && earlier.replayed_at == 0 {
            let why = "the archive has events of that hour that the live counts lacked";
            tracing::warn!(stream, hour = %Period::hour(pin.hour), weight, "{why}");
            self.service.metrics.missed.get_or_create(&[("stream", stream.clone())]).inc_by(weight);
        }
    }

    fn report(&self, audit: &Audit) -> Result<()> {
        let &Audit { checked_bounds, broken_bounds, counted, missed, repeats, banned, .. } = audit;
        let stream = &self.stream;
        let hour = Period::hour(audit.hour).to_string();
        let [precision, rank_error] =
            [audit.precision_ppm, audit.rank_error_ppm].map(|ppm| f64::from(ppm) / 1e6);
        if checked_bounds == 0 {
            tracing::info!(stream, hour, counted, repeats, banned, "recounted");
            return Ok(());
        }
        tracing::info!(
            stream,
            hour,
            counted,
            repeats,
            banned,
            checked_bounds,
            precision,
            rank_error,
            "recounted"
        );
        if broken_bounds > 0 {
            tracing::error!(stream, hour, broken_bounds, "the live counts did not match the archive");
        }
        let report = serde_json::json!({
            "version": 1, "stream": stream, "hour": hour, "checked_bounds": checked_bounds,
            "broken_bounds": broken_bounds, "precision": precision, "rank_error": rank_error,
            "counted": counted, "missed": missed, "repeats": repeats, "banned": banned,
        });
        let path = format!("audits/{stream}/{hour}/{}.json", wall_clock());
        self.service.archive.objects.put(&path, report.to_string().into())
    }
}

fn record(all: &mut Recounts, pin: &Pin, totals: Totals, audit: Audit, revision: Option<u32>, is_due: bool) {
    let revision = revision.or(pin.earlier.as_ref().map(|earlier| earlier.revision)).unwrap_or(0);
    let at = Some(wall_clock());
    let reach = Some(totals.reach);
    let recounted = Recounted { at, counted: totals.counted, reach, is_due, revision, replayed_at: 0 };
    all.hours.insert(pin.hour, recounted);
    if totals.has_ids && pin.has_live_segments() {
        all.mark(pin.hour + 1);
    }
    all.due_days.insert(pin.hour.div_euclid(24));
    all.broken_bounds += audit.broken_bounds;
    // A later audit is only of the few events that came late.
    if audit.checked_bounds > 0 && pin.earlier.as_ref().is_none_or(|earlier| earlier.at.is_none()) {
        all.last_audit = Some(audit);
    }
}
