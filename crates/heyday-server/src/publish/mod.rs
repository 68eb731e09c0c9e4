//! Publishing lists for `heyday api`, and for whatever else reads Redis.

mod snapshots;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use heyday_core::{Resolution, WORLD};
use heyday_db::{Coverage, History, ListName, Listed, Listing, Lists, ReadError, RequestError, wall_clock};
use heyday_input::Places;
use heyday_trend::{Candidate, Trend, TrendList};
use tokio::runtime::Handle;

use crate::app::{App, Local};
use crate::breaker::{Guarded, PATIENTLY};
use crate::problem::to_json;
use crate::read::{HOUR_MICROS, Maker, Query, Subject, yield_to_others};
use crate::supervisor;
use crate::trends::{self, CANDIDATES};

pub(crate) const WINDOWS: [(&str, i64); 3] =
    [("1m", Resolution::Minute.micros()), ("1h", HOUR_MICROS), ("1d", 24 * HOUR_MICROS)];
const TOP: usize = 1_000;
/// A round that was slow is followed by as long a rest, but the next must end well before its lists expire.
const LONGEST_REST: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(50);
const RETRY: Duration = Duration::from_secs(5);

pub(crate) fn top_name(stream: &str, window: &'static str, scope: &str) -> ListName {
    ListName::Top {
        stream: stream.into(),
        window,
        scope: if scope == WORLD { "global" } else { scope }.into(),
    }
}

pub(crate) fn trends_name(places: &Places, stream: &str, scope: &str) -> ListName {
    let region = scope.strip_prefix("region=").unwrap_or("1");
    let woeid = places.find(region).and_then(|place| place.woeid);
    ListName::Trends { stream: stream.into(), place: woeid.map_or(region.into(), |woeid| woeid.to_string()) }
}

/// Which lists a thread publishes. Those of whole streams do not wait for the hundreds of scopes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Overall,
    Scopes,
}

/// Each store has threads of its own, so that one which is frozen holds up no other.
#[derive(Clone, Copy)]
enum Target {
    Redis(Part),
    Postgres(Part),
    Snapshots,
}

struct Publisher<'a> {
    app: &'a App,
    local: &'a Local,
    maker: &'a Maker,
    runtime: &'a Handle,
    target: Target,
    history: History,
    /// For each stream and scope, when the rises of its last trend list began.
    onsets: BTreeMap<(String, String), TrendList>,
}

/// Starts a thread for each job that the stores call for. They end with the process.
pub(crate) fn start(app: &Arc<App>) -> anyhow::Result<()> {
    let parts = [Part::Overall, Part::Scopes];
    let targets = (app.redis.iter().flat_map(|_| parts.map(Target::Redis)))
        .chain(app.kept_lists.iter().flat_map(|_| parts.map(Target::Postgres)))
        .chain(app.snapshots.iter().map(|_| Target::Snapshots));
    for target in targets {
        let (Ok(local), Ok(store)) = (app.local(), app.store()) else { break };
        let (history, results) = (History::open(&*local.disk)?, store.results.clone());
        let (app, runtime) = (app.clone(), Handle::current());
        std::thread::Builder::new().name("publish".into()).spawn(move || {
            let (local, maker, onsets) = (app.local().expect("it counts"), &results.maker, BTreeMap::new());
            let mut publisher =
                Publisher { app: &app, local, maker, runtime: &runtime, target, history, onsets };
            supervisor::run("publishing", &app.metrics.task_restarts, || publisher.run());
        })?;
    }
    Ok(())
}

impl Publisher<'_> {
    fn is_over(&self) -> bool {
        *self.app.is_stopping.borrow()
    }

    /// Those that have had events, or have caught up with their feed. There are none before the blocks are known.
    fn streams(&self) -> Vec<String> {
        if !self.app.following.is_loaded() {
            return Vec::new();
        }
        let counts = self.maker.counts();
        let is_ready = |stream: &String| match self.local.counting.feed(stream) {
            Some(feed) => feed.caught_up_at().is_some(),
            None => counts.nature(stream).is_ok_and(|(_, written)| written.is_some()),
        };
        counts.streams().into_iter().map(|(stream, _)| stream).filter(is_ready).collect()
    }

    /// Each place that has a WOEID, with its scope.
    fn places(&self) -> impl Iterator<Item = (u64, String)> + use<> {
        let scope = |woeid: u64| {
            Some((woeid, self.app.config.default_schema.scope("region", &woeid.to_string())?.to_string()))
        };
        Vec::from_iter(self.app.config.places.iter().filter_map(|place| scope(place.woeid?))).into_iter()
    }

    fn run(&mut self) {
        let (store, part, [overall, scopes]) = match self.target {
            Target::Redis(part) => (&self.app.redis, part, [1, 5]),
            Target::Postgres(part) => (&self.app.kept_lists, part, [10, 60]),
            Target::Snapshots => return snapshots::run(self),
        };
        let store = store.as_ref().expect("the job needs it");
        let pace = Duration::from_secs(if part == Part::Overall { overall } else { scopes });
        let mut due = BTreeMap::<String, Instant>::new();
        (part == Part::Scopes).then(|| yield_to_others(5));
        while !self.is_over() {
            let started = Instant::now();
            for stream in self.streams() {
                if due.get(&stream).is_none_or(|&time| time <= started) {
                    let is_whole = self.publish(store, &stream, part);
                    due.insert(stream, started + if is_whole { pace } else { pace.min(RETRY) });
                }
            }
            std::thread::sleep(started.elapsed().clamp(POLL, LONGEST_REST));
        }
    }

    /// Returns whether all of it has reached the store.
    fn publish(&mut self, store: &Guarded<dyn Lists>, stream: &str, part: Part) -> bool {
        let (mut scopes, mut is_whole) = (BTreeSet::from([WORLD.to_owned()]), true);
        if part == Part::Scopes {
            scopes.extend(
                self.maker.counts().scopes(stream).into_iter().chain(self.places().map(|(_, scope)| scope)),
            );
            scopes.remove(WORLD);
            self.onsets.retain(|(of, scope), _| of != stream || scopes.contains(scope));
            let json = to_json(&trends::places(&self.app.config));
            let put = store.call(PATIENTLY, |store| store.put_places(stream, json.trim_ascii_end()));
            is_whole = matches!(self.target, Target::Postgres(_)) || self.runtime.block_on(put).is_ok();
        }
        for scope in scopes {
            if scope == WORLD || scope.starts_with("region=") {
                let (name, list) =
                    (trends_name(&self.app.config.places, stream, &scope), self.trends(stream, &scope, None));
                is_whole &= self.put(store, &name, list);
            }
            for (window, micros) in WINDOWS {
                is_whole &=
                    self.put(store, &top_name(stream, window, &scope), self.top(stream, &scope, micros));
            }
        }
        is_whole
    }

    fn put(&self, store: &Guarded<dyn Lists>, name: &ListName, list: Result<Listing, ReadError>) -> bool {
        let list = match list.map_err(RequestError::from) {
            Ok(list) if !self.is_over() => list,
            Err(error @ RequestError::Unavailable(_)) => {
                tracing::warn!(list = %name, %error, "a list cannot be made");
                return false;
            }
            _ => return true,
        };
        let is_there = self.runtime.block_on(store.call(PATIENTLY, |store| store.put(name, &list))).is_ok();
        if is_there && matches!(self.target, Target::Redis(_)) {
            self.app.metrics.observe_published(name, list.fresh_at);
        }
        is_there
    }

    fn listing(&self, stream: &str, fresh_at: i64, coverage: Coverage) -> Listing {
        let is_text = self.maker.counts().nature(stream).is_ok_and(|(is_text, _)| is_text);
        let Coverage { as_of, times, reconciled, .. } = self.maker.dated(coverage, wall_clock(), fresh_at);
        Listing {
            fresh_at,
            as_of,
            reconciled,
            window: times.map(|times| (times.start, times.end)),
            is_text,
            ..Listing::default()
        }
    }

    fn top(&self, stream: &str, scope: &str, window_micros: i64) -> Result<Listing, ReadError> {
        let query = Query {
            scope: scope.into(),
            ..Query::overall(stream, window_micros, Subject::ByCount { k: TOP })
        };
        let fresh_at = self.maker.fresh_at(stream, wall_clock());
        let (coverage, list) = self.maker.reader.list(Some(&self.history), query.ask(), TOP, wall_clock())?;
        let mut names = self.maker.names(stream, list.items.iter().map(|item| &*item.key)).into_iter();
        let are_private = self.maker.are_private(query.ask(), &coverage, &list);
        let items = list.items.iter().zip(are_private).map(|(item, is_private)| {
            let (name, lower, upper) = (names.next(), item.lower, item.upper);
            Listed {
                item: String::from_utf8_lossy(&item.key).into(),
                name,
                lower,
                upper,
                is_private,
                ..Listed::default()
            }
        });
        let (total, others_at_most) = (list.total, list.others_at_most);
        Ok(Listing {
            total,
            others_at_most,
            items: items.collect(),
            ..self.listing(stream, fresh_at, coverage)
        })
    }

    /// What `/v1/trends` would choose from.
    fn trends(&mut self, stream: &str, scope: &str, at: Option<i64>) -> Result<Listing, ReadError> {
        let (subject, fresh_at) =
            (Subject::TrendList(Default::default()), self.maker.fresh_at(stream, wall_clock()));
        let query = Query { scope: scope.into(), at, ..Query::overall(stream, HOUR_MICROS, subject) };
        let earlier = self.onsets.entry((stream.into(), scope.into())).or_default();
        let (coverage, trend_list) =
            self.maker.trend_list(&self.history, query.ask(), Default::default(), Some(earlier))?;
        let onset = |trend: &Trend| {
            let figures = Candidate { key: trend.figures.key.clone(), ..Candidate::default() };
            Trend { figures, since: trend.since, ..Trend::default() }
        };
        earlier.rising = trend_list.rising.iter().take(CANDIDATES).map(onset).collect();

        let (given, mut listing) = (
            self.app.published.get(stream, scope).filter(|_| at.is_none()),
            self.listing(stream, fresh_at, coverage),
        );
        let trends = match &given {
            Some(given) => &given.trends,
            None if trend_list.rising.is_empty() => &trend_list.popular,
            None => &trend_list.rising,
        };
        listing.as_of = given.as_ref().map(|given| given.window_end).or(listing.as_of);
        let rules = self.maker.counts().moderation(stream).map_err(ReadError::Refused)?.rules;
        // Whatever reads these keys shows them to anybody.
        let shown = trends
            .iter()
            .filter(|trend| !trend.is_private && !rules.is_blocked(&trend.figures.key, listing.is_text));
        let mut items = Vec::from_iter(shown.take(CANDIDATES).map(Listed::of_trend));
        items.iter_mut().for_each(|listed| listed.samples.retain(|id| !self.app.is_deleted(stream, id)));
        Ok(Listing { total: trend_list.total, is_learning: trend_list.is_learning, items, ..listing })
    }
}
