//! What each stream has decided so far. It changes only by logged records, so a replay decides the same.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use heyday_engine::live::{Admitted, Events, Grain, WORLD, Window};
use serde::{Deserialize, Serialize};

use crate::wire::is_time;
use crate::{Clock, Rejection, Reply, Settings};

/// A week of hours this heavy still fits 64 bits, beside any number of light events that could ever be sent.
const MAX_HEAVY_PER_HOUR: u64 = 1 << 56;
const MAX_LIGHT_WEIGHT: u64 = 1 << 16;

/// The first and last of some times.
type Period = (i64, i64);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub streams: BTreeMap<String, Account>,
    /// The reply so far, while only some of a request's records have been admitted.
    pub reply: Reply,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub latest_arrival: Option<i64>,
    pub newest_event: Option<i64>,
    scopes: HashMap<String, ScopeEntry>,
    /// How many of the scopes count towards the limit.
    #[serde(skip)]
    limited_scopes: Option<usize>,
    /// When events were left out of some scope.
    refusals: Option<Period>,
    /// For each hour, the sum of the weights that are not light.
    heavy: BTreeMap<i64, u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct ScopeEntry {
    last_seen: i64,
    /// The stream's refusals from before this scope got its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    may_have_missed: Option<Period>,
}

/// Countries are outside the limit, so that a flood of other scopes cannot shut them out.
fn is_country(scope: &str) -> bool {
    matches!(scope.strip_prefix("region=").map(str::as_bytes), Some([b'A'..=b'Z', b'A'..=b'Z']))
}

impl Account {
    /// It never goes back, even if the wall clock does.
    pub fn now(&self, clock: Clock) -> Option<i64> {
        if clock == Clock::Wall { self.latest_arrival } else { self.newest_event }
    }

    pub fn scopes(&self) -> usize {
        self.scopes.len()
    }

    /// Whether every event of the scope within the window was counted in it.
    pub fn has_all_of(&self, scope: &str, window: Option<Window>) -> bool {
        let doubt = self.scopes.get(scope).map_or(self.refusals, |entry| entry.may_have_missed);
        let is_outside = |(first, last)| {
            window.is_none_or(|window| last < window.times().start || first >= window.times().end)
        };
        scope == WORLD || is_country(scope) || doubt.is_none_or(is_outside)
    }

    /// Frees the places of scopes that no live window holds, and forgets hours that are no longer kept.
    pub fn tidy(&mut self, now: i64, settings: &Settings) {
        let oldest_live = Grain::Hour.longest_window(now).times().start;
        self.scopes.retain(|_, entry| entry.last_seen >= oldest_live);
        self.limited_scopes = None;
        self.heavy = self.heavy.split_off(&settings.retention.horizon(now).0[Grain::Hour as usize]);
    }

    /// Takes the weight from each row that its hour has no room for, and returns those rows.
    fn limit_weights(&mut self, events: &mut Events, arrival: i64) -> Vec<usize> {
        let mut too_heavy = Vec::new();
        for (row, weight) in
            events.weights.iter_mut().enumerate().filter(|(_, weight)| **weight > MAX_LIGHT_WEIGHT)
        {
            let hour = Grain::Hour.bucket_of(events.times.get(row).copied().unwrap_or(arrival));
            let sum = self.heavy.entry(hour.number).or_default();
            if *sum + *weight <= MAX_HEAVY_PER_HOUR {
                *sum += *weight;
            } else {
                *weight = 0;
                too_heavy.push(row);
            }
        }
        too_heavy
    }

    /// Gives each new scope a place while there are any, and returns the others.
    fn place_scopes(&mut self, events: &Events, newest: i64, max_scopes: usize) -> Vec<usize> {
        let scopes = &mut self.scopes;
        let limited =
            self.limited_scopes.get_or_insert_with(|| scopes.keys().filter(|name| !is_country(name)).count());
        let mut refused = Vec::new();
        for (scope, (name, _)) in events.scopes.iter().enumerate() {
            if let Some(entry) = scopes.get_mut(name) {
                entry.last_seen = entry.last_seen.max(newest);
            } else if *limited < max_scopes || is_country(name) {
                *limited += usize::from(!is_country(name));
                scopes.insert(name.clone(), ScopeEntry { last_seen: newest, may_have_missed: self.refusals });
            } else {
                refused.push(scope);
            }
        }
        refused
    }
}

impl Ledger {
    /// Decides what counts where, and adds that to the reply. There must be at least one event.
    pub fn admit(&mut self, stream: &str, mut events: Events, arrival: i64, settings: &Settings) -> Admitted {
        if !self.streams.contains_key(stream) {
            self.streams.insert(stream.into(), Account::default());
        }
        let (account, reply) = (self.streams.get_mut(stream).expect("it was just made"), &mut self.reply);
        let too_heavy = account.limit_weights(&mut events, arrival);
        let time_of = |row: usize| events.times.get(row).copied().unwrap_or(arrival);
        let newest = events.times.iter().copied().max().unwrap_or(arrival);
        account.latest_arrival = account.latest_arrival.max(Some(arrival));
        account.newest_event = account.newest_event.max(Some(newest));
        let now = account.now(settings.clock).expect("both clocks were just set");

        let oldest_live = Grain::Hour.longest_window(now).times().start;
        let late = events.times.iter().filter(|&&time| time < oldest_live).count()
            - too_heavy.iter().filter(|&&row| !events.times.is_empty() && time_of(row) < oldest_live).count();
        let add = |figure: &mut u32, rows: usize| *figure = figure.saturating_add(rows as u32);
        add(&mut reply.accepted, events.rows() - late - too_heavy.len());
        add(&mut reply.late, late);
        add(&mut reply.rejected, too_heavy.len());
        let error = "the weights of that hour would pass the limit of 2^56";
        let errors =
            too_heavy.iter().map(|&row| Rejection { index: events.indexes[row], error: error.into() });
        reply.errors.extend(errors.take(Rejection::SHOWN.saturating_sub(reply.errors.len())));

        let refused = account.place_scopes(&events, newest, settings.max_scopes);
        for row in (0..events.rows()).take_while(|_| !refused.is_empty()) {
            let mut is_left_out = false;
            events.each_scope(row, |scope| is_left_out |= refused.binary_search(&scope).is_ok());
            if is_left_out {
                let (first, last) = account.refusals.unwrap_or((time_of(row), time_of(row)));
                account.refusals = Some((first.min(time_of(row)), last.max(time_of(row))));
                add(&mut reply.unscoped, 1);
            }
        }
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
