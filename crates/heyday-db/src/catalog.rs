//! The catalog: what the database has decided about each stream, such as its kind, its scopes and its moderators'
//! rules. It changes only by logged records, so a replay decides the same, and every checkpoint stores a copy.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use heyday_core::wire::is_time;
use heyday_core::{Admitted, Batch, Resolution, Verdict, WeightStats, link_stream};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use crate::log_index::LogIndex;
use crate::purge::{Purge, Subject};
use crate::retention_clock::RetentionClock;
use crate::scopes::Scopes;
use crate::{
    Action, Clock, EVERY_STREAM, Error, LoggedBatch, Moderation, ModerationCommand, Offsets, POSTS, Record,
    Rejection, Reply, Result, Settings, feed_cursor,
};

/// A week of hours this heavy still fits 64 bits, beside any number of light events that could ever be sent.
const MAX_HEAVY_PER_HOUR: u64 = 1 << 56;
const MAX_LIGHT_WEIGHT: u64 = 1 << 16;
/// In millionths. A reader takes a coarser unit before a longer window could overflow.
const MAX_DECIMAL_PER_HOUR: u64 = 1 << 62;
/// So many of a stream's dimensions get summaries. Only a scan finds any further ones.
pub(crate) const MAX_DIMENSIONS: usize = 64;

/// What a stream's items are. Its name or its first write settles that for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    /// Keys that are compared byte for byte.
    Events,
    /// Terms of posts, which are folded and have names.
    Text,
}

/// One stream's entry, under a lock of its own. A clone is the same entry.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "StreamMeta", into = "StreamMeta")]
pub(crate) struct SharedMeta(Arc<Mutex<StreamMeta>>);

impl SharedMeta {
    /// The catalog must not be locked while this is held, unless it was before.
    pub fn lock(&self) -> MutexGuard<'_, StreamMeta> {
        self.0.lock()
    }
}

impl From<StreamMeta> for SharedMeta {
    fn from(meta: StreamMeta) -> Self {
        Self(Arc::new(Mutex::new(meta)))
    }
}

impl From<SharedMeta> for StreamMeta {
    fn from(meta: SharedMeta) -> Self {
        meta.lock().clone()
    }
}

impl PartialEq for SharedMeta {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || *self.lock() == *other.lock()
    }
}

impl Eq for SharedMeta {}

/// A clone shares the streams' entries, until it is [`detached`](Self::detached).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Catalog {
    pub streams: BTreeMap<String, SharedMeta>,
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
    /// Those whose counts are gone, but which the log may still have.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub purges: Vec<Purge>,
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
    /// Whether any event has.
    #[serde(default)]
    has_weights: bool,
    /// Whether workers have sent sums, none of which was 1. Nothing else shows that their events have weights.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    has_only_heavy_sums: Option<bool>,
    #[serde(flatten)]
    pub scopes: Scopes,
    /// For each hour, the sum of the magnitudes that are not light: of whole weights, and of decimal ones.
    heavy: BTreeMap<i64, u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    heavy_decimal: BTreeMap<i64, u64>,
    #[serde(default)]
    pub weights: WeightStats,
    /// Each has had a summary since its first event.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub dimensions: Arc<BTreeSet<String>>,
    #[serde(default, skip_serializing_if = "LogIndex::is_empty")]
    pub log_index: LogIndex,
    #[serde(default, rename = "has_posts")]
    is_text: bool,
    #[serde(default, skip_serializing_if = "Moderation::is_empty")]
    pub moderation: Moderation,
}

pub(crate) struct Arrival {
    time: i64,
    /// By the wall clock.
    retention_time: i64,
    free_scope_bytes: usize,
}

impl StreamMeta {
    /// Decides what counts where, and adds that to the reply. There must be at least one event.
    pub fn admit(
        &mut self,
        mut events: Batch,
        kind: StreamKind,
        arrival: Arrival,
        settings: &Settings,
        reply: &mut Reply,
    ) -> Admitted {
        weigh([&mut self.heavy, &mut self.heavy_decimal], &mut events, arrival.time);
        self.weights.add(&events);
        events
            .dimensions
            .retain(|dimension| self.admit_dimension(dimension.name()) && settings.has_dimension_summaries);
        self.is_text |= kind == StreamKind::Text;
        if !self.has_weighted_users && !events.users.is_empty() {
            let is_weighted = |(row, &weight): (usize, &u64)| weight > 1 && !events.user(row).is_empty();
            self.has_weighted_users = events.weights.iter().enumerate().any(is_weighted);
        }
        self.latest_arrival = self.latest_arrival.max(Some(arrival.time));
        if settings.clock == Clock::Event {
            self.follow_events(&events.times, arrival.time);
        }
        let newest = events.times.iter().copied().max().unwrap_or(arrival.time);
        let newest_of_all = self.newest_event.map_or(newest, |time| time.max(newest));
        self.newest_event = Some(newest_of_all);

        let (now, horizon) = match settings.clock {
            Clock::Wall => (arrival.time, settings.retention.horizon(arrival.retention_time)),
            Clock::Event => (newest_of_all, settings.retention.horizon(self.clock.now())),
        };
        let oldest_hour = horizon.0[Resolution::Hour as usize] * Resolution::Hour.micros();
        let oldest_kept = oldest_hour.max(self.kept_from.unwrap_or(i64::MIN));
        let oldest_live = Resolution::Hour.longest_window(now).times().start.max(oldest_kept);
        add_to_reply(reply, &events, arrival.time, oldest_kept..oldest_live);

        let refused = self.scopes.place(&events, newest, arrival.free_scope_bytes, settings);
        let unscoped = self.scopes.note_refusals(&events, arrival.time, &refused);
        reply.unscoped = reply.unscoped.saturating_add(unscoped as u32);
        Admitted { refused, newest: newest_of_all, ..Admitted::new(events, arrival.time, horizon) }
    }

    /// Says whether it has a summary.
    fn admit_dimension(&mut self, name: &str) -> bool {
        if !self.dimensions.contains(name) && self.dimensions.len() < MAX_DIMENSIONS {
            Arc::make_mut(&mut self.dimensions).insert(name.into());
        }
        self.dimensions.contains(name)
    }

    /// Whether workers have sent any, in the place of events.
    pub fn has_sums(&self) -> bool {
        self.has_only_heavy_sums.is_some()
    }

    pub fn note_sums(&mut self, has_ones: bool) {
        self.has_only_heavy_sums = Some(self.has_only_heavy_sums != Some(false) && !has_ones);
    }

    pub fn note_weights(&mut self, weights: &[u64]) {
        self.has_weights = self.has_weights || weights.iter().any(|&weight| weight > 1);
    }

    /// Whether events may weigh other than 1.
    pub fn is_weighted(&self) -> bool {
        self.has_weights || self.weights.has_decimals || self.has_only_heavy_sums == Some(true)
    }

    fn start_event_clock(&mut self) {
        self.newest_timed = self.newest_event;
        self.clock = RetentionClock::default();
        if let Some(time) = self.newest_event {
            self.clock.start(time);
        }
    }

    /// An event without a time has that of its arrival. It moves the window, but only until the next event that has
    /// one.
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
        for &time in times {
            self.clock.observe(time);
        }
        if let Some(newest) = timed().max().filter(|&newest| Some(newest) >= self.newest_timed) {
            self.newest_timed = Some(newest);
            if self.newest_event > Some(newest + 24 * Resolution::Hour.micros()) {
                self.newest_event = Some(newest);
            }
        }
    }

    pub fn is_text(&self) -> bool {
        self.is_text
    }

    /// `None` until it is settled.
    pub fn kind(&self) -> Option<StreamKind> {
        if self.is_text { Some(StreamKind::Text) } else { self.latest_arrival.map(|_| StreamKind::Events) }
    }

    fn is_sound(&self) -> bool {
        [self.latest_arrival, self.newest_event, self.newest_timed].into_iter().flatten().all(is_time)
            && self.clock.is_sound()
            && self.heavy.values().all(|&sum| sum <= MAX_HEAVY_PER_HOUR)
            && self.heavy_decimal.values().all(|&sum| sum <= MAX_DECIMAL_PER_HOUR)
    }

    /// Frees the places of scopes that no live window holds, and forgets hours that are no longer kept.
    fn tidy(&mut self, now: i64, settings: &Settings) {
        self.scopes.forget_before(Resolution::Hour.longest_window(now).times().start);
        let oldest_hour = settings.retention.horizon(now).0[Resolution::Hour as usize];
        self.heavy = self.heavy.split_off(&oldest_hour);
        self.heavy_decimal = self.heavy_decimal.split_off(&oldest_hour);
        self.kept_from = self.kept_from.max(Some(oldest_hour * Resolution::Hour.micros()));
    }
}

/// Says what became of each row. `history_only` are the times that are kept, but lie before every live window.
fn add_to_reply(reply: &mut Reply, events: &Batch, arrival: i64, history_only: std::ops::Range<i64>) {
    let is_too_heavy =
        |&row: &usize| events.items.row(row).any(|item| events.verdict(item) == Verdict::TooHeavy);
    let judged_rows = if events.verdicts.is_empty() { 0 } else { events.rows() };
    let (too_heavy, filtered): (Vec<usize>, Vec<usize>) =
        (0..judged_rows).filter(|&row| events.is_filtered(row)).partition(is_too_heavy);
    let counted_before = |end: i64| {
        let all = (0..events.rows()).filter(|&row| events.time(row, arrival) < end).count();
        all - too_heavy.iter().chain(&filtered).filter(|&&row| events.time(row, arrival) < end).count()
    };
    let late = counted_before(history_only.end);
    let expired = if late > 0 { counted_before(history_only.start) } else { 0 };
    let add = |figure: &mut u32, rows: usize| *figure = figure.saturating_add(rows as u32);
    add(&mut reply.accepted, events.rows() - late - too_heavy.len() - filtered.len());
    add(&mut reply.filtered, filtered.len());
    add(&mut reply.late, late);
    add(&mut reply.expired, expired);
    add(&mut reply.rejected, too_heavy.len());
    for &row in too_heavy.iter().take(Rejection::SHOWN.saturating_sub(reply.errors.len())) {
        let error =
            "the weights of that hour would pass the limit of 2^56, or 4 × 10^12 for decimal ones".into();
        reply.errors.push(Rejection { index: events.indexes.get(row).copied().unwrap_or(0), error });
    }
}

/// Adds the heavy weights to their hours' sums, and gives those that have no room their verdict.
fn weigh(heavy: [&mut BTreeMap<i64, u64>; 2], events: &mut Batch, arrival: i64) {
    for row in 0..events.weights.len() {
        if events.weights[row] <= MAX_LIGHT_WEIGHT || events.is_filtered(row) {
            continue;
        }
        let kind = usize::from(events.weight_kind(row).is_decimal());
        let sum =
            heavy[kind].entry(Resolution::Hour.bucket_of(events.time(row, arrival)).number).or_default();
        if *sum + events.weights[row] <= [MAX_HEAVY_PER_HOUR, MAX_DECIMAL_PER_HOUR][kind] {
            *sum += events.weights[row];
        } else {
            events.set_verdict(row, Verdict::TooHeavy);
        }
    }
}

impl Catalog {
    /// Brings a catalog of the first release up to date. It is of this position in the log, and `last_segment` is the
    /// last id that its history gave.
    pub fn upgrade(&mut self, last_segment: i64, position: u64) {
        if let Some(posts) = self.streams.get(POSTS) {
            posts.lock().is_text = true;
        }
        if self.last_old_segment.is_some() {
            return;
        }
        self.last_old_segment = Some(last_segment);
        for meta in self.streams.values() {
            let mut meta = meta.lock();
            meta.start_event_clock();
            if let Some(newest) = meta.newest_event {
                meta.log_index = LogIndex::of_unknown(position, newest);
            }
            meta.weights.sum = meta.heavy.values().fold(0, |sum, &hour| hour.saturating_add(sum));
            meta.moderation.upgrade_bans();
            if meta.is_text {
                meta.moderation.upgrade(position);
            }
        }
    }

    /// Takes in the wall clock's time, and returns whether that has come back from being ahead.
    pub fn read_clock(&mut self, now: i64) -> bool {
        let has_come_back = self.clock.read(now);
        if has_come_back {
            for meta in self.streams.values() {
                let mut meta = meta.lock();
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
                self.streams.get(stream).map_or(RetentionClock::default().now(), |it| it.lock().clock.now())
            }
        }
    }

    /// A copy that later records do not change.
    pub fn detached(mut self) -> Self {
        for meta in self.streams.values_mut() {
            *meta = StreamMeta::from(meta.clone()).into();
        }
        self
    }

    pub fn newest_event(&self, stream: &str) -> Option<i64> {
        self.streams.get(stream)?.lock().newest_event
    }

    /// What "now" is for a stream's windows. On the event clock it has none at first.
    pub fn now_of(&self, stream: &str, clock: Clock, wall_clock: i64) -> Option<i64> {
        if clock == Clock::Wall { Some(wall_clock) } else { self.newest_event(stream) }
    }

    pub fn tidy(&self, settings: &Settings) {
        for meta in self.streams.values() {
            let mut meta = meta.lock();
            let clock = if settings.clock == Clock::Wall { &self.clock } else { &meta.clock };
            if clock.is_started() {
                let now = clock.now();
                meta.tidy(now, settings);
            }
        }
    }

    /// It makes the stream if need be.
    pub fn meta(&mut self, stream: &str) -> SharedMeta {
        if let Some(meta) = self.streams.get(stream) {
            return meta.clone();
        }
        let new = self.empty_link_stream(stream).unwrap_or_else(|| {
            let is_text = stream == POSTS || link_stream::is(stream);
            StreamMeta { moderation: self.everywhere.clone(), is_text, ..StreamMeta::default() }
        });
        self.streams.entry(stream.into()).or_insert(new.into()).clone()
    }

    /// What a link stream is before its first link, if it has an owner that may be of text.
    pub fn empty_link_stream(&self, stream: &str) -> Option<StreamMeta> {
        let owner = self.streams.get(link_stream::owner(stream)).filter(|_| link_stream::is(stream))?.lock();
        let mut moderation = owner.moderation.clone();
        // It has no past to change.
        moderation.take_ban_changes();
        moderation.new_groups = Arc::default();
        (owner.kind() != Some(StreamKind::Events)).then(|| StreamMeta {
            moderation,
            is_text: true,
            ..StreamMeta::default()
        })
    }

    /// Carries out the command at this position of the log.
    pub fn apply_command(&mut self, stream: &str, command: &ModerationCommand, time: i64, position: u64) {
        if stream != EVERY_STREAM {
            if let Some(links) = self.streams.get(&link_stream::of(stream)) {
                links.lock().moderation.apply(command, time, position);
            }
            return self.meta(stream).lock().moderation.apply(command, time, position);
        }
        for meta in self.streams.values() {
            meta.lock().moderation.apply(command, time, position);
        }
        self.everywhere.apply(command, time, position);
        // A stream that is made later has nothing to take back.
        self.everywhere.take_ban_changes();
        for action in &command.actions {
            if let Action::Erase(erasure) = action {
                for meta in self.streams.values() {
                    meta.lock().scopes.forget_user(&erasure.user);
                }
                self.purges.push(Purge { subject: Subject::User(erasure.clone()), until: position });
            }
        }
    }

    pub fn delete_stream(&mut self, name: &str, purge: Purge, settings: &Settings) {
        self.streams.remove(name);
        self.offsets.remove(&format!("replay:{name}"));
        self.offsets.retain(|source, _| !feed_cursor::is_of_stream(source, name));
        self.purges.push(purge);
        if settings.streams.iter().any(|configured| configured == name) {
            self.meta(name);
        }
    }

    /// How many there are, without link streams.
    pub fn own_streams(&self) -> usize {
        self.streams.keys().filter(|name| !link_stream::is(name)).count()
    }

    pub fn is_being_deleted(&self, stream: &str) -> bool {
        self.purges.iter().any(|purge| matches!(&purge.subject, Subject::Stream(name) if name == stream))
    }

    /// Takes up the clock of this start, unless that would drop all that a stream has counted.
    pub fn set_clock(&mut self, settings: &Settings, now: i64) -> Result<()> {
        let horizon = settings.retention.horizon(now);
        let is_event_clock = settings.clock == Clock::Event;
        let is_past = |time| horizon.bucket_of(time).is_none();
        for (stream, meta) in &self.streams {
            let mut meta = meta.lock();
            if is_event_clock && !self.was_on_event_clock {
                meta.start_event_clock();
            } else if self.was_on_event_clock && !is_event_clock && meta.newest_event.is_some_and(is_past) {
                return Err(Error::OtherClock(stream.clone()));
            }
        }
        self.was_on_event_clock = is_event_clock;
        if let Some(latest) = self.streams.values().filter_map(|meta| meta.lock().latest_arrival).max() {
            self.clock.start(latest.min(now));
        }
        Ok(())
    }

    /// Foresees which weights [`StreamMeta::admit`] will reject, so that the log can say so.
    pub fn foresee(&self, records: &mut [Record]) {
        let mut sums = BTreeMap::new();
        for record in records {
            if let Record::Batch(LoggedBatch { stream, arrival, events, .. }) = record
                && events.weights.iter().any(|&weight| weight > MAX_LIGHT_WEIGHT)
            {
                let of = |meta: &StreamMeta| [meta.heavy.clone(), meta.heavy_decimal.clone()];
                let so_far = || self.streams.get(stream).map(|meta| of(&meta.lock())).unwrap_or_default();
                weigh(sums.entry(stream.clone()).or_insert_with(so_far).each_mut(), events, *arrival);
            }
        }
    }

    /// Takes in the arrival of a batch, and gives what [`StreamMeta::admit`] needs to know of the whole catalog.
    pub fn arrive(&mut self, time: i64, settings: &Settings) -> Arrival {
        self.clock.start(time);
        self.clock.observe(time);
        let scope_bytes: usize = self.streams.values().map(|meta| meta.lock().scopes.bytes(settings)).sum();
        let free_scope_bytes = settings.scope_bytes().saturating_sub(scope_bytes);
        Arrival { time, retention_time: self.clock.now().min(time), free_scope_bytes }
    }

    /// Whether this could have been written.
    pub fn is_sound(&self) -> bool {
        self.clock.is_sound() && self.streams.values().all(|meta| meta.lock().is_sound())
    }
}
