//! Publishing lists for `heyday api`, and for whatever else reads Redis.

mod snapshots;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use heyday_engine::live::{Grain, WORLD};
use heyday_input::Places;
use heyday_store::{Frame, Halt, History, ListName, Listed, Listing, Refusal, wall_clock};
use heyday_trend::{Board, Candidate, Trend};
use tokio::runtime::Handle;

use crate::app::{App, Local};
use crate::breaker::PATIENTLY;
use crate::problem::to_json;
use crate::read::{HOUR_MICROS, Maker, Question, Subject, yield_to_others};
use crate::trends::{self, CANDIDATES};

pub(crate) const WINDOWS: [(&str, i64); 3] =
    [("1m", Grain::Minute.micros()), ("1h", HOUR_MICROS), ("1d", 24 * HOUR_MICROS)];
const TOP: usize = 1_000;
/// A round that was slow is followed by as long a rest, but the next must end well before its lists expire.
const LONGEST_REST: Duration = Duration::from_secs(20);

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

impl Part {
    /// How often they go to Redis, and to PostgreSQL.
    fn pace(self) -> [Duration; 2] {
        if self == Self::Overall { [1, 10] } else { [5, 60] }.map(Duration::from_secs)
    }
}

struct Publisher<'a> {
    app: &'a App,
    local: &'a Local,
    maker: &'a Maker,
    runtime: &'a Handle,
    history: History,
    /// For each stream and scope, when the rises of its last board began.
    onsets: BTreeMap<(String, String), Board>,
}

/// Starts a thread for each job that the stores call for. They end with the process.
pub(crate) fn start(app: &Arc<App>) -> anyhow::Result<()> {
    let has_lists = app.redis.is_some() || app.kept_lists.is_some();
    let jobs: [(bool, fn(&mut Publisher<'_>)); 3] = [
        (has_lists, |publisher| publisher.run(Part::Overall)),
        (has_lists, |publisher| publisher.run(Part::Scopes)),
        (app.snapshots.is_some(), snapshots::run),
    ];
    for (_, job) in jobs.into_iter().filter(|&(is_wanted, _)| is_wanted) {
        let (Ok(local), Ok(store)) = (app.local(), app.store()) else { break };
        let (history, answers) = (History::open(&*local.disk)?, store.answers.clone());
        let (app, runtime) = (app.clone(), Handle::current());
        std::thread::Builder::new().name("publish".into()).spawn(move || {
            let (local, maker, onsets) = (app.local().expect("it counts"), &answers.maker, BTreeMap::new());
            job(&mut Publisher { app: &app, local, maker, runtime: &runtime, history, onsets });
        })?;
    }
    Ok(())
}

impl Publisher<'_> {
    fn is_over(&self) -> bool {
        *self.app.is_stopping.borrow()
    }

    /// Those that have had events, or have caught up with their feed.
    fn streams(&self) -> Vec<String> {
        let counts = self.maker.counts();
        let is_ready = |stream: &String| match self.local.counting.feed(stream) {
            Some(feed) => feed.caught_up_at().is_some(),
            None => counts.nature(stream).is_ok_and(|(_, written)| written.is_some()),
        };
        counts.streams().into_iter().map(|(stream, _)| stream).filter(is_ready).collect()
    }

    /// Each place that has a WOEID, with its scope.
    fn places(&self) -> impl Iterator<Item = (u64, String)> + use<> {
        let scope =
            |woeid: u64| Some((woeid, self.app.config.default_schema.scope("region", &woeid.to_string())?));
        Vec::from_iter(self.app.config.places.iter().filter_map(|place| scope(place.woeid?))).into_iter()
    }

    fn run(&mut self, part: Part) {
        let ([pace, keeping_pace], mut kept) = (part.pace(), BTreeMap::<String, Instant>::new());
        (part == Part::Scopes).then(yield_to_others);
        while !self.is_over() {
            let (started, streams) = (Instant::now(), self.streams());
            for stream in &streams {
                let keeps = kept.get(stream).is_none_or(|time| time.elapsed() >= keeping_pace);
                if (keeps || self.app.redis.is_some()) && self.publish(stream, part, keeps) && keeps {
                    kept.insert(stream.clone(), started);
                }
            }
            let (took, pace) = (started.elapsed(), if streams.is_empty() { pace / 20 } else { pace });
            std::thread::sleep(pace.saturating_sub(took).max(took.min(LONGEST_REST)));
        }
    }

    /// Returns whether all that it `keeps` has reached PostgreSQL.
    fn publish(&mut self, stream: &str, part: Part, keeps: bool) -> bool {
        let mut scopes = BTreeSet::from([WORLD.to_owned()]);
        if part == Part::Scopes {
            scopes.extend(
                self.maker.counts().scopes(stream).into_iter().chain(self.places().map(|(_, scope)| scope)),
            );
            scopes.remove(WORLD);
            self.onsets.retain(|(of, scope), _| of != stream || scopes.contains(scope));
            if let Some(redis) = &self.app.redis {
                let json = to_json(&trends::places(&self.app.config));
                self.runtime
                    .block_on(redis.call(PATIENTLY, |redis| redis.put_places(stream, json.trim_ascii_end())))
                    .ok();
            }
        }
        let mut is_kept = true;
        for scope in scopes {
            if scope == WORLD || scope.starts_with("region=") {
                let (name, list) =
                    (trends_name(&self.app.config.places, stream, &scope), self.trends(stream, &scope, None));
                is_kept &= self.put(&name, list, keeps);
            }
            for (window, micros) in WINDOWS {
                is_kept &=
                    self.put(&top_name(stream, window, &scope), self.top(stream, &scope, micros), keeps);
            }
        }
        is_kept
    }

    fn put(&self, name: &ListName, list: Result<Listing, Halt>, keeps: bool) -> bool {
        let list = match list.map_err(Refusal::from) {
            Ok(list) if !self.is_over() => list,
            Err(error @ Refusal::Unavailable(_)) => {
                tracing::warn!(list = %name, %error, "a list cannot be made");
                return false;
            }
            _ => return true,
        };
        let put = |store: &crate::breaker::Guarded<dyn heyday_store::Lists>| {
            self.runtime.block_on(store.call(PATIENTLY, |store| store.put(name, &list))).is_ok()
        };
        if self.app.redis.as_ref().is_some_and(put) {
            self.app.metrics.observe_published(name, list.fresh_at);
        }
        self.app.kept_lists.as_ref().filter(|_| keeps).is_none_or(put)
    }

    fn listing(&self, stream: &str, fresh_at: i64, frame: Frame) -> Listing {
        let is_text = self.maker.counts().nature(stream).is_ok_and(|(is_text, _)| is_text);
        let Frame { as_of, times, .. } = self.maker.dated(frame, wall_clock(), fresh_at);
        Listing {
            fresh_at,
            as_of,
            window: times.map(|times| (times.start, times.end)),
            is_text,
            ..Listing::default()
        }
    }

    fn top(&self, stream: &str, scope: &str, window_micros: i64) -> Result<Listing, Halt> {
        let question = Question {
            scope: scope.into(),
            ..Question::overall(stream, window_micros, Subject::ByCount { k: TOP })
        };
        let fresh_at = self.maker.fresh_at(stream, wall_clock());
        let (frame, list) = self.maker.reader.list(Some(&self.history), question.ask(), TOP, wall_clock())?;
        let mut names = self.maker.names(stream, list.items.iter().map(|item| &*item.key)).into_iter();
        let items = list.items.iter().map(|item| {
            let (name, lower, upper) = (names.next(), item.lower, item.upper);
            Listed {
                item: String::from_utf8_lossy(&item.key).into(),
                name,
                lower,
                upper,
                ..Listed::default()
            }
        });
        let (total, others_at_most) = (list.total, list.others_at_most);
        Ok(Listing { total, others_at_most, items: items.collect(), ..self.listing(stream, fresh_at, frame) })
    }

    /// What `/v1/trends` would choose from.
    fn trends(&mut self, stream: &str, scope: &str, at: Option<i64>) -> Result<Listing, Halt> {
        let (subject, fresh_at) =
            (Subject::Board(Default::default()), self.maker.fresh_at(stream, wall_clock()));
        let question =
            Question { scope: scope.into(), at, ..Question::overall(stream, HOUR_MICROS, subject) };
        let earlier = self.onsets.entry((stream.into(), scope.into())).or_default();
        let (frame, board) = self.maker.reader.board(
            &self.history,
            question.ask(),
            Default::default(),
            Some(earlier),
            wall_clock(),
        )?;
        let onset = |trend: &Trend| {
            let figures = Candidate { key: trend.figures.key.clone(), ..Candidate::default() };
            Trend { figures, since: trend.since, ..Trend::default() }
        };
        earlier.rising = board.rising.iter().take(CANDIDATES).map(onset).collect();

        let (given, mut listing) = (
            self.app.published.get(stream, scope).filter(|_| at.is_none()),
            self.listing(stream, fresh_at, frame),
        );
        let trends = match &given {
            Some(given) => &given.trends,
            None if board.rising.is_empty() => &board.popular,
            None => &board.rising,
        };
        listing.as_of = given.as_ref().map(|given| given.window_end).or(listing.as_of);
        let rules = self.maker.counts().moderation(stream).map_err(Halt::Refused)?.rules;
        let shown = trends.iter().filter(|trend| !rules.is_blocked(&trend.figures.key, listing.is_text));
        let mut items = Vec::from_iter(shown.take(CANDIDATES).map(Listed::of_trend));
        items.iter_mut().for_each(|listed| listed.samples.retain(|id| !self.app.is_deleted(stream, id)));
        Ok(Listing { total: board.total, is_learning: board.is_learning, items, ..listing })
    }
}
