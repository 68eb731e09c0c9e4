//! The terms that lists have lately held for review.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use heyday_core::{HOUR, MICROS_PER_SECOND, round_down};
use heyday_db::wall_clock;
use heyday_query::{Query, Subject};
use heyday_trend::{Hold, Suspects, Trend, TrendList};
use parking_lot::Mutex;
use serde::Serialize;
use utoipa::ToSchema;

use crate::json::timestamp;

/// A term stays for so long after a list last held it, unless that list lets it go. Past the limit, no more join.
const LINGER: Duration = Duration::from_secs(600);
const MAX_TERMS: usize = 2_000;
/// Only so many of the queue's first rows take in others.
const MAX_JOINING: usize = 200;
const LEAST_STEADY_COUNT: u64 = 20;
/// How often a busy stream is looked at, whether or not anybody reads.
pub(crate) const WATCH: Duration = Duration::from_secs(5);

#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct Held {
    pub term: String,
    /// That term, and any others of the same campaign.
    pub terms: Vec<String>,
    /// The most common spelling.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// `few_accounts`, `similar_texts`, `same_group`, `crude`, `denied` or `review`.
    signal: &'static str,
    reason: &'static str,
    /// Where its count is highest among the lists that were asked for; null for everywhere.
    #[schema(required)]
    scope: Option<String>,
    pub count: u64,
    /// The ids of some of its posts, each from another user. Those of a campaign are suspect ones.
    pub sample_ids: Vec<String>,
    #[schema(format = DateTime, value_type = String)]
    held_since: Option<String>,
    #[serde(skip)]
    seen: Instant,
    #[serde(skip)]
    pub suspects: Option<Box<Suspects>>,
    /// Of the list that held it.
    #[serde(skip)]
    query: Query,
    #[serde(skip)]
    pub window_start: i64,
}

#[derive(Default)]
struct State {
    /// By stream and term.
    held: BTreeMap<(String, Box<[u8]>), Held>,
    /// For each stream, how many terms each kind of hold has put here.
    totals: BTreeMap<(String, Hold), u64>,
    /// Lists from before this revision of the rules are no longer believed.
    least_revision: u64,
}

#[derive(Default)]
pub(crate) struct ReviewQueue(Mutex<State>);

/// Far down a popular list, one account's favourite word passes for a campaign. It is not worth a moderator's time.
fn is_slight(trend: &Trend) -> bool {
    trend.suspects.is_some() && trend.figures.rise.is_none() && trend.figures.lower < LEAST_STEADY_COUNT
}

impl ReviewQueue {
    pub fn forget_stream(&self, stream: &str) {
        let mut state = self.0.lock();
        state.held.retain(|(of, _), _| of != stream);
        state.totals.retain(|(of, _), _| of != stream);
    }

    pub fn note(&self, query: &Query, list: &TrendList, window_start: i64, revision: u64) {
        let Query { stream, scope, .. } = query;
        let trends = &list.held;
        let state = &mut *self.0.lock();
        let seen = Instant::now();
        if revision < state.least_revision {
            return;
        }
        let is_held = |term: &[u8]| trends.iter().any(|trend| *trend.figures.key == *term);
        state
            .held
            .retain(|(_, term), held| seen - held.seen < LINGER && (held.query != *query || is_held(term)));
        for trend in trends {
            let Some(hold) = trend.hold.filter(|_| !is_slight(trend)) else { continue };
            let key = (stream.clone(), trend.figures.key.clone());
            let scope = (!scope.is_world()).then(|| scope.to_string());
            let is_higher_elsewhere = |known: &Held| {
                known.scope != scope && known.count >= trend.figures.lower && seen - known.seen < 2 * WATCH
            };
            let held_since = match state.held.get(&key) {
                Some(known) if is_higher_elsewhere(known) => continue,
                Some(known) => known.held_since.clone(),
                None if state.held.len() >= MAX_TERMS => continue,
                None => {
                    *state.totals.entry((stream.clone(), hold)).or_default() += 1;
                    timestamp(round_down(wall_clock(), MICROS_PER_SECOND))
                }
            };
            let term = String::from_utf8_lossy(&key.1).into_owned();
            let held = Held {
                terms: vec![term.clone()],
                term,
                name: trend.name.clone(),
                signal: hold.name(),
                reason: hold.meaning(),
                scope,
                count: trend.figures.lower,
                sample_ids: trend.samples.clone(),
                held_since,
                seen,
                suspects: trend.suspects.clone(),
                query: query.clone(),
                window_start,
            };
            state.held.insert(key, held);
        }
    }

    /// After a change to past counts, only the next lists can tell what is still held.
    pub(crate) fn forget(&self, stream: &str, revision: u64) {
        let mut state = self.0.lock();
        state.held.retain(|(of, _), _| of != stream);
        state.least_revision = revision;
    }

    pub(crate) fn held(&self, stream: &str) -> Vec<Held> {
        let state = self.0.lock();
        let held = state.held.iter().filter(|((of, _), held)| of == stream && held.seen.elapsed() < LINGER);
        held.map(|(_, held)| held.clone()).collect()
    }

    pub fn totals(&self) -> BTreeMap<(String, Hold), u64> {
        self.0.lock().totals.clone()
    }
}

/// Joins each row to the first before it that has the same suspects.
pub(crate) fn one_row_for_each_campaign(held: Vec<Held>) -> Vec<Held> {
    let mut rows = Vec::<Held>::new();
    for row in held {
        let is_same = |first: &&mut Held| {
            first.suspects.as_ref().zip(row.suspects.as_ref()).is_some_and(|(known, new)| known.include(new))
        };
        match (rows.iter_mut().take(MAX_JOINING).find(is_same), &row.suspects) {
            (Some(Held { suspects: Some(known), terms, window_start, .. }), Some(new)) => {
                known.join(new);
                *window_start = row.window_start.min(*window_start);
                terms.push(row.term);
            }
            _ => rows.push(row),
        }
    }
    rows
}

/// The query whose answer shows what is held overall.
pub(crate) fn hourly_trends(stream: &str) -> Query {
    Query::overall(stream, HOUR, Subject::Rising(Default::default()))
}
