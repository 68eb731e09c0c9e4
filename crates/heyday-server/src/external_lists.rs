//! Trend lists that were computed elsewhere and posted to the server. Each takes the place of the server's own for
//! two minutes, in memory only.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use heyday_core::{HOUR, Scope};
use heyday_input::TimeFormat;
use heyday_text::fold;
use heyday_trend::{Candidate, Trend, TrendList};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::json::Id;
use crate::problem::{Problem, Result, require};
use crate::stores::CANDIDATES;

const LIFETIME: Duration = Duration::from_secs(120);
const SAMPLES: usize = 6;

#[derive(Deserialize, ToSchema)]
pub(crate) struct Refresh {
    woeid: Id,
    /// Epoch seconds or milliseconds, or RFC 3339.
    window_end: Value,
    /// Up to 500, best first.
    top_k: Vec<Entry>,
}

#[derive(Deserialize, ToSchema)]
struct Entry {
    term: String,
    count: u64,
    velocity: Option<f64>,
    sample_ids: Option<Vec<Id>>,
}

pub(crate) struct ExternalList {
    pub window_end: i64,
    pub trends: Vec<Trend>,
    bytes: usize,
    expires: Instant,
}

impl ExternalList {
    pub fn seconds_left(&self) -> u64 {
        self.expires.saturating_duration_since(Instant::now()).as_secs()
    }
}

impl Refresh {
    /// The place, and its list.
    pub fn check(self, is_text: bool, now: i64) -> Result<(String, ExternalList)> {
        let text = self.window_end.as_str().map_or_else(|| self.window_end.to_string(), str::to_owned);
        // One that was far ahead would shut out every later list.
        let latest = now + HOUR;
        let Some(window_end) = TimeFormat::default().parse(&text).filter(|&time| time <= latest) else {
            return Err(Problem::bad_request("`window_end` must be a time, at most an hour ahead"));
        };
        let is_sound =
            self.top_k.len() <= CANDIDATES && self.top_k.iter().all(|it| !it.term.trim().is_empty());
        require(is_sound, "`top_k` may have up to 500 terms, none of them empty")?;
        let mut list = TrendList::default();
        let mut score = f64::MAX;
        list.rising.reserve_exact(self.top_k.len());
        for Entry { term, count, velocity, sample_ids } in self.top_k {
            let key = if is_text { fold(&term) } else { term.clone() }.into_bytes().into();
            let velocity = velocity.unwrap_or(1.0);
            // For personal lists, which must start from the order given.
            score = score.min(count as f64 * velocity.max(1.0));
            let figures =
                Candidate { key, lower: count, upper: count, score, velocity, ..Candidate::default() };
            list.rising.push(Trend {
                figures,
                name: Some(term),
                samples: sample_ids.into_iter().flatten().take(SAMPLES).map(String::from).collect(),
                since: Some(window_end),
                day_count: count,
                ..Trend::default()
            });
        }
        let bytes = 256 + list.memory_bytes();
        let expires = Instant::now() + LIFETIME;
        Ok((self.woeid.into(), ExternalList { window_end, trends: list.rising, bytes, expires }))
    }
}

pub(crate) struct ExternalLists {
    /// By stream and scope.
    lists: Mutex<BTreeMap<(String, Scope), Arc<ExternalList>>>,
    max_bytes: usize,
}

impl ExternalLists {
    pub fn new(max_bytes: usize) -> Self {
        Self { lists: Mutex::default(), max_bytes }
    }

    pub fn get(&self, stream: &str, scope: &Scope) -> Option<Arc<ExternalList>> {
        self.get_at(stream, scope, Instant::now())
    }

    pub fn forget(&self, stream: &str) {
        self.lists.lock().retain(|(of, _), _| of != stream);
    }

    fn get_at(&self, stream: &str, scope: &Scope, now: Instant) -> Option<Arc<ExternalList>> {
        self.lists.lock().get(&(stream.into(), scope.clone())).filter(|list| list.expires > now).cloned()
    }

    /// The `trending_since` of a term stays for as long as each list has it.
    pub fn set(&self, stream: String, scope: Scope, mut list: ExternalList) -> Result<()> {
        let mut lists = self.lists.lock();
        let key = (stream, scope);
        let now = Instant::now();
        lists.retain(|_, list| list.expires > now);
        let last = lists.get(&key);
        if last.is_some_and(|last| last.window_end > list.window_end) {
            return Ok(());
        }
        let others = lists.values().map(|list| list.bytes).sum::<usize>() - last.map_or(0, |last| last.bytes);
        if others + list.bytes > self.max_bytes {
            let why = "the published lists take too much memory; publish shorter ones, or raise --memory";
            return Err(Problem::too_many(why));
        }
        if let Some(last) = last {
            let since = BTreeMap::from_iter(last.trends.iter().map(|it| (&it.figures.key, it.since)));
            for trend in &mut list.trends {
                trend.since = since.get(&trend.figures.key).copied().unwrap_or(trend.since);
            }
        }
        lists.insert(key, Arc::new(list));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_expires_after_two_minutes() {
        let refresh: Refresh = serde_json::from_str(r#"{"woeid": 1, "window_end": 0, "top_k": []}"#).unwrap();
        let (published, before) = (ExternalLists::new(1_000), Instant::now());
        published.set("posts".into(), "*".into(), refresh.check(true, 0).unwrap().1).unwrap();
        assert!(published.get_at("posts", &Scope::world(), before + Duration::from_secs(119)).is_some());
        assert!(
            published.get_at("posts", &Scope::world(), Instant::now() + Duration::from_secs(120)).is_none()
        );
    }
}
