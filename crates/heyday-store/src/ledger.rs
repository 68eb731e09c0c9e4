//! What each stream has decided so far. It changes only by logged records, so a replay decides the same.

use std::collections::BTreeMap;

use heyday_engine::live::{Admitted, Events, Grain, Verdict};
use serde::{Deserialize, Serialize};

use crate::scopes::Scopes;
use crate::{Clock, Error, Moderation, Offsets, POSTS, Record, Rejection, Reply, Settings};
use heyday_engine::wire::is_time;

/// A week of hours this heavy still fits 64 bits, beside any number of light events that could ever be sent.
const MAX_HEAVY_PER_HOUR: u64 = 1 << 56;
const MAX_LIGHT_WEIGHT: u64 = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub streams: BTreeMap<String, Account>,
    /// The reply so far, while only some of a request's records have been admitted.
    pub reply: Reply,
    /// A ban takes back nothing from before this position, since a repair lost some of those counts.
    #[serde(default)]
    pub ban_reach: u64,
    #[serde(default)]
    was_on_event_clock: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub offsets: Offsets,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub latest_arrival: Option<i64>,
    pub newest_event: Option<i64>,
    /// Older events count nowhere, even if the stream's clock has since been set back.
    #[serde(default)]
    kept_from: Option<i64>,
    #[serde(flatten)]
    pub scopes: Scopes,
    /// For each hour, the sum of the weights that are not light.
    heavy: BTreeMap<i64, u64>,
    #[serde(default)]
    has_posts: bool,
    #[serde(default, skip_serializing_if = "Moderation::is_empty")]
    pub moderation: Moderation,
}

impl Account {
    /// It never goes back, even if the wall clock does.
    pub fn now(&self, clock: Clock) -> Option<i64> {
        if clock == Clock::Wall { self.latest_arrival } else { self.newest_event }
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
    pub fn tidy(&mut self, now: i64, settings: &Settings) {
        self.scopes.forget_before(Grain::Hour.longest_window(now).times().start);
        let oldest_hour = settings.retention.horizon(now).0[Grain::Hour as usize];
        self.heavy = self.heavy.split_off(&oldest_hour);
        self.kept_from = self.kept_from.max(Some(oldest_hour * Grain::Hour.micros()));
    }
}

/// Adds the heavy weights to their hours' sums, and gives those that have no room their verdict.
fn weigh(heavy: &mut BTreeMap<i64, u64>, events: &mut Events, arrival: i64) {
    for row in 0..events.weights.len() {
        if events.weights[row] <= MAX_LIGHT_WEIGHT || events.is_filtered(row) {
            continue;
        }
        let sum = heavy.entry(Grain::Hour.bucket_of(events.time(row, arrival)).number).or_default();
        if *sum + events.weights[row] <= MAX_HEAVY_PER_HOUR {
            *sum += events.weights[row];
        } else {
            events.verdicts.resize(events.items.len(), Verdict::Counted);
            events.verdicts[events.items.row(row)].fill(Verdict::TooHeavy);
        }
    }
}

impl Ledger {
    /// Takes up the clock of this start, unless that would drop all that a stream has counted.
    pub fn set_clock(&mut self, settings: &Settings, now: i64) -> Result<(), Error> {
        let (horizon, is_event_clock) = (settings.retention.horizon(now), settings.clock == Clock::Event);
        let is_past =
            |account: &Account| account.newest_event.is_some_and(|time| horizon.bucket_of(time).is_none());
        match self.streams.iter().find(|(_, account)| is_past(account)) {
            Some((stream, _)) if self.was_on_event_clock && !is_event_clock => {
                Err(Error::OtherClock(stream.clone()))
            }
            _ => {
                self.was_on_event_clock = is_event_clock;
                Ok(())
            }
        }
    }

    /// Foresees which weights [`admit`](Self::admit) will reject, so that the log can say so.
    pub fn foresee(&self, records: &mut [Record]) {
        let mut sums = BTreeMap::new();
        for Record { stream, arrival, events, .. } in records {
            if events.weights.iter().any(|&weight| weight > MAX_LIGHT_WEIGHT) {
                let so_far =
                    || self.streams.get(stream).map(|account| account.heavy.clone()).unwrap_or_default();
                weigh(sums.entry(stream.clone()).or_insert_with(so_far), events, *arrival);
            }
        }
    }

    /// Decides what counts where, and adds that to the reply. There must be at least one event.
    pub fn admit(
        &mut self,
        stream: &str,
        mut events: Events,
        is_text: bool,
        arrival: i64,
        settings: &Settings,
    ) -> Admitted {
        if !self.streams.contains_key(stream) {
            self.streams.insert(stream.into(), Account::default());
        }
        let scope_bytes: usize =
            self.streams.values_mut().map(|account| account.scopes.bytes(settings)).sum();
        let (account, reply) = (self.streams.get_mut(stream).expect("it was just made"), &mut self.reply);
        weigh(&mut account.heavy, &mut events, arrival);
        let is_too_heavy =
            |&row: &usize| events.items.row(row).any(|item| events.verdict(item) == Verdict::TooHeavy);
        let time_of = |row: usize| events.time(row, arrival);
        account.has_posts |= is_text;
        let newest = events.times.iter().copied().max().unwrap_or(arrival);
        account.latest_arrival = account.latest_arrival.max(Some(arrival));
        account.newest_event = account.newest_event.max(Some(newest));
        let now = account.now(settings.clock).expect("both clocks were just set");

        let oldest_live =
            Grain::Hour.longest_window(now).times().start.max(account.kept_from.unwrap_or(i64::MIN));
        let (too_heavy, filtered): (Vec<usize>, Vec<usize>) = (0..events.rows())
            .take_while(|_| !events.verdicts.is_empty())
            .filter(|&row| events.is_filtered(row))
            .partition(is_too_heavy);
        let late = events.times.iter().filter(|&&time| time < oldest_live).count()
            - too_heavy
                .iter()
                .chain(&filtered)
                .filter(|&&row| !events.times.is_empty() && time_of(row) < oldest_live)
                .count();
        let add = |figure: &mut u32, rows: usize| *figure = figure.saturating_add(rows as u32);
        add(&mut reply.accepted, events.rows() - late - too_heavy.len() - filtered.len());
        add(&mut reply.filtered, filtered.len());
        add(&mut reply.late, late);
        add(&mut reply.rejected, too_heavy.len());
        let error = "the weights of that hour would pass the limit of 2^56";
        let errors = too_heavy.iter().map(|&row| Rejection {
            index: events.indexes.get(row).copied().unwrap_or(0),
            error: error.into(),
        });
        reply.errors.extend(errors.take(Rejection::SHOWN.saturating_sub(reply.errors.len())));

        let room = settings.scope_bytes().saturating_sub(scope_bytes);
        let refused = account.scopes.place(&events, newest, room, settings);
        add(&mut reply.unscoped, account.scopes.note_refusals(&events, arrival, &refused));
        Admitted { events, arrival, horizon: settings.retention.horizon(now), refused }
    }

    /// Whether this could have been written.
    pub fn is_sound(&self) -> bool {
        self.streams.values().all(|account| {
            account.latest_arrival.into_iter().chain(account.newest_event).all(is_time)
                && account.heavy.values().all(|&sum| sum <= MAX_HEAVY_PER_HOUR)
        })
    }
}
