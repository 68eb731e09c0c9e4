//! What each stream has decided so far. It changes only by logged records, so a replay decides the same.

use std::collections::BTreeMap;

use heyday_core::{Admitted, Batch, Resolution, Verdict};
use serde::{Deserialize, Serialize};

use crate::retention_clock::RetentionClock;
use crate::scopes::Scopes;
use crate::{
    Clock, EVERY_STREAM, Error, Moderation, ModerationCommand, Offsets, POSTS, Record, Rejection, Reply,
    Settings,
};
use heyday_core::wire::is_time;

/// A week of hours this heavy still fits 64 bits, beside any number of light events that could ever be sent.
const MAX_HEAVY_PER_HOUR: u64 = 1 << 56;
const MAX_LIGHT_WEIGHT: u64 = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub streams: BTreeMap<String, StreamMeta>,
    /// The reply so far, while only some of a request's records have been admitted.
    pub reply: Reply,
    /// A ban takes back nothing from before this position, since a repair lost some of those counts.
    #[serde(default)]
    pub ban_reach: u64,
    #[serde(default)]
    was_on_event_clock: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub offsets: Offsets,
    /// By the wall clock.
    #[serde(default)]
    pub clock: RetentionClock,
    /// The bans that a new stream starts with.
    #[serde(default, skip_serializing_if = "Moderation::is_empty")]
    pub everywhere: Moderation,
    /// The id of the last segment that the first release wrote. `None` in a checkpoint of that release.
    #[serde(default, rename = "last_old_pack")]
    pub last_old_segment: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StreamMeta {
    pub latest_arrival: Option<i64>,
    pub newest_event: Option<i64>,
    /// On the event clock: the newest event that had a time of its own, and the time by which counts are dropped.
    #[serde(default)]
    newest_timed: Option<i64>,
    #[serde(default)]
    clock: RetentionClock,
    /// Older events count nowhere, even if the stream's clock has since been set back.
    #[serde(default)]
    pub kept_from: Option<i64>,
    /// Whether a user's event has weighed more than 1. A high count then shows nothing about the number of users.
    #[serde(default)]
    pub has_weighted_users: bool,
    #[serde(flatten)]
    pub scopes: Scopes,
    /// For each hour, the sum of the weights that are not light.
    heavy: BTreeMap<i64, u64>,
    #[serde(default)]
    has_posts: bool,
    #[serde(default, skip_serializing_if = "Moderation::is_empty")]
    pub moderation: Moderation,
}

impl StreamMeta {
    fn start_event_clock(&mut self) {
        (self.newest_timed, self.clock) = (self.newest_event, RetentionClock::default());
        if let Some(time) = self.newest_event {
            self.clock.start(time);
        }
    }

    /// An event without a time has that of its arrival. It moves the window, but only until the next event that has one.
    fn follow_events(&mut self, times: &[i64], arrival: i64) {
        let timed = || times.iter().copied().filter(|&time| time != arrival);
        if !self.clock.is_started() && timed().next().is_some() {
            let mut times = Vec::from_iter(timed());
            let middle = (times.len() - 1) / 2;
            self.clock.start(*times.select_nth_unstable(middle).1);
        }
        if times.is_empty() {
            self.clock.observe(arrival);
        }
        times.iter().for_each(|&time| self.clock.observe(time));
        if let Some(newest) = timed().max().filter(|&newest| Some(newest) >= self.newest_timed) {
            self.newest_timed = Some(newest);
            if self.newest_event > Some(newest + 24 * Resolution::Hour.micros()) {
                self.newest_event = Some(newest);
            }
        }
    }

    /// Whether its items are terms, which are folded and have names.
    pub fn is_text(&self, name: &str) -> bool {
        self.has_posts || name == POSTS
    }

    /// The same, once its name or its first write has settled it.
    pub fn settled_as_text(&self, name: &str) -> Option<bool> {
        Some(self.is_text(name)).filter(|&is_text| is_text || self.latest_arrival.is_some())
    }

    /// Frees the places of scopes that no live window holds, and forgets hours that are no longer kept.
    fn tidy(&mut self, now: i64, settings: &Settings) {
        self.scopes.forget_before(Resolution::Hour.longest_window(now).times().start);
        let oldest_hour = settings.retention.horizon(now).0[Resolution::Hour as usize];
        self.heavy = self.heavy.split_off(&oldest_hour);
        self.kept_from = self.kept_from.max(Some(oldest_hour * Resolution::Hour.micros()));
    }
}

/// Adds the heavy weights to their hours' sums, and gives those that have no room their verdict.
fn weigh(heavy: &mut BTreeMap<i64, u64>, events: &mut Batch, arrival: i64) {
    for row in 0..events.weights.len() {
        if events.weights[row] <= MAX_LIGHT_WEIGHT || events.is_filtered(row) {
            continue;
        }
        let sum = heavy.entry(Resolution::Hour.bucket_of(events.time(row, arrival)).number).or_default();
        if *sum + events.weights[row] <= MAX_HEAVY_PER_HOUR {
            *sum += events.weights[row];
        } else {
            events.verdicts.resize(events.items.len(), Verdict::Counted);
            events.verdicts[events.items.row(row)].fill(Verdict::TooHeavy);
        }
    }
}

impl Catalog {
    /// Brings a catalog of the first release up to date. It is of this position in the log, and `last_pack` is the last id that
    /// its history gave.
    pub fn upgrade(&mut self, last_segment: i64, position: u64) {
        if self.last_old_segment.is_some() {
            return;
        }
        self.last_old_segment = Some(last_segment);
        for (name, meta) in &mut self.streams {
            meta.start_event_clock();
            if meta.is_text(name) {
                meta.moderation.upgrade(position);
            }
        }
    }

    /// Takes in the wall clock's time, and returns whether that has come back from being ahead.
    pub fn read_clock(&mut self, now: i64) -> bool {
        let has_come_back = self.clock.read(now);
        if has_come_back {
            for meta in self.streams.values_mut() {
                meta.latest_arrival = meta.latest_arrival.min(Some(now));
                meta.kept_from = meta.kept_from.min(Some(Resolution::Hour.bucket_of(now).times().start));
            }
        }
        has_come_back
    }

    /// The time by which a stream's counts are dropped.
    pub fn retention_time(&self, stream: &str, clock: Clock) -> i64 {
        match clock {
            Clock::Wall => self.clock.now(),
            Clock::Event => {
                self.streams.get(stream).map_or(RetentionClock::default().now(), |it| it.clock.now())
            }
        }
    }

    pub fn tidy(&mut self, settings: &Settings) {
        for meta in self.streams.values_mut() {
            let clock = if settings.clock == Clock::Wall { &self.clock } else { &meta.clock };
            if clock.is_started() {
                meta.tidy(clock.now(), settings);
            }
        }
    }

    /// It makes the stream if need be.
    pub fn meta(&mut self, stream: &str) -> &mut StreamMeta {
        if !self.streams.contains_key(stream) {
            self.streams.insert(
                stream.into(),
                StreamMeta { moderation: self.everywhere.clone(), ..StreamMeta::default() },
            );
        }
        self.streams.get_mut(stream).expect("it was just made")
    }

    /// Carries out the command at this position of the log.
    pub fn apply_command(&mut self, stream: &str, command: &ModerationCommand, time: i64, position: u64) {
        if stream != EVERY_STREAM {
            return self.meta(stream).moderation.apply(command, time, position);
        }
        for meta in self.streams.values_mut() {
            meta.moderation.apply(command, time, position);
        }
        self.everywhere.apply(command, time, position);
        // A stream that is made later has nothing to take back.
        self.everywhere.collect_retractions(0);
    }

    /// Takes up the clock of this start, unless that would drop all that a stream has counted.
    pub fn set_clock(&mut self, settings: &Settings, now: i64) -> Result<(), Error> {
        let (horizon, is_event_clock) = (settings.retention.horizon(now), settings.clock == Clock::Event);
        let is_past =
            |meta: &StreamMeta| meta.newest_event.is_some_and(|time| horizon.bucket_of(time).is_none());
        match self.streams.iter().find(|(_, meta)| is_past(meta)) {
            Some((stream, _)) if self.was_on_event_clock && !is_event_clock => {
                Err(Error::OtherClock(stream.clone()))
            }
            _ => {
                if is_event_clock && !self.was_on_event_clock {
                    self.streams.values_mut().for_each(StreamMeta::start_event_clock);
                }
                self.was_on_event_clock = is_event_clock;
                if let Some(latest) = self.streams.values().filter_map(|meta| meta.latest_arrival).max() {
                    self.clock.start(latest.min(now));
                }
                Ok(())
            }
        }
    }

    /// Foresees which weights [`admit`](Self::admit) will reject, so that the log can say so.
    pub fn foresee(&self, records: &mut [Record]) {
        let mut sums = BTreeMap::new();
        for Record { stream, arrival, events, .. } in records {
            if events.weights.iter().any(|&weight| weight > MAX_LIGHT_WEIGHT) {
                let so_far = || self.streams.get(stream).map(|meta| meta.heavy.clone()).unwrap_or_default();
                weigh(sums.entry(stream.clone()).or_insert_with(so_far), events, *arrival);
            }
        }
    }

    /// Decides what counts where, and adds that to the reply. There must be at least one event.
    pub fn admit(
        &mut self,
        stream: &str,
        mut events: Batch,
        is_text: bool,
        arrival: i64,
        settings: &Settings,
    ) -> Admitted {
        self.meta(stream);
        self.clock.start(arrival);
        self.clock.observe(arrival);
        let scope_bytes: usize = self.streams.values_mut().map(|meta| meta.scopes.bytes(settings)).sum();
        let (meta, reply) = (self.streams.get_mut(stream).expect("it was just made"), &mut self.reply);
        weigh(&mut meta.heavy, &mut events, arrival);
        let is_too_heavy =
            |&row: &usize| events.items.row(row).any(|item| events.verdict(item) == Verdict::TooHeavy);
        let time_of = |row: usize| events.time(row, arrival);
        meta.has_posts |= is_text;
        let is_weighted = |(row, &weight): (usize, &u64)| weight > 1 && !events.user(row).is_empty();
        if !meta.has_weighted_users && !events.users.is_empty() {
            meta.has_weighted_users = events.weights.iter().enumerate().any(is_weighted);
        }
        let newest = events.times.iter().copied().max().unwrap_or(arrival);
        meta.latest_arrival = meta.latest_arrival.max(Some(arrival));
        if settings.clock == Clock::Event {
            meta.follow_events(&events.times, arrival);
        }
        let newest_of_all = meta.newest_event.map_or(newest, |time| time.max(newest));
        meta.newest_event = Some(newest_of_all);
        let (now, horizon) = match settings.clock {
            Clock::Wall => (arrival, settings.retention.horizon(self.clock.now().min(arrival))),
            Clock::Event => (newest_of_all, settings.retention.horizon(meta.clock.now())),
        };

        let oldest_hour = horizon.0[Resolution::Hour as usize] * Resolution::Hour.micros();
        let oldest_kept = oldest_hour.max(meta.kept_from.unwrap_or(i64::MIN));
        let oldest_live = Resolution::Hour.longest_window(now).times().start.max(oldest_kept);
        let (too_heavy, filtered): (Vec<usize>, Vec<usize>) = (0..events.rows())
            .take_while(|_| !events.verdicts.is_empty())
            .filter(|&row| events.is_filtered(row))
            .partition(is_too_heavy);
        let counted_before = |end: i64| {
            let all = (0..events.rows()).filter(|&row| time_of(row) < end).count();
            all - too_heavy.iter().chain(&filtered).filter(|&&row| time_of(row) < end).count()
        };
        let late = counted_before(oldest_live);
        let expired = if late > 0 { counted_before(oldest_kept) } else { 0 };
        let add = |figure: &mut u32, rows: usize| *figure = figure.saturating_add(rows as u32);
        add(&mut reply.accepted, events.rows() - late - too_heavy.len() - filtered.len());
        add(&mut reply.filtered, filtered.len());
        add(&mut reply.late, late);
        add(&mut reply.expired, expired);
        add(&mut reply.rejected, too_heavy.len());
        let error = "the weights of that hour would pass the limit of 2^56";
        let errors = too_heavy.iter().map(|&row| Rejection {
            index: events.indexes.get(row).copied().unwrap_or(0),
            error: error.into(),
        });
        reply.errors.extend(errors.take(Rejection::SHOWN.saturating_sub(reply.errors.len())));

        let room = settings.scope_bytes().saturating_sub(scope_bytes);
        let refused = meta.scopes.place(&events, newest, room, settings);
        add(&mut reply.unscoped, meta.scopes.note_refusals(&events, arrival, &refused));
        Admitted { refused, newest: newest_of_all, ..Admitted::new(events, arrival, horizon) }
    }

    /// Whether this could have been written.
    pub fn is_sound(&self) -> bool {
        self.clock.is_sound()
            && self.streams.values().all(|meta| {
                [meta.latest_arrival, meta.newest_event, meta.newest_timed].into_iter().flatten().all(is_time)
                    && meta.clock.is_sound()
                    && meta.heavy.values().all(|&sum| sum <= MAX_HEAVY_PER_HOUR)
            })
    }
}
