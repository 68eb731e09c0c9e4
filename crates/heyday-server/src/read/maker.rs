//! Working out the answer to a query.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use heyday_core::List;
use heyday_db::{
    Ask, Clock, Counts, Coverage, Decayed, History, ItemCount, Pipeline, PlaceCounts, ReadError, Reader,
    RequestError, wall_clock,
};
use heyday_trend::{Formula, Outlook, TrendList, join_by_meaning};

use super::page::Page;
use super::query::{Query, Subject};
use super::replies::{ListReply, Setting};
use crate::Counting;
use crate::insight::ModelState;
use crate::moderation::Queue;
use crate::trends::HistoryReply;

/// An answer serves for this long. One that takes long to make serves for some times that, up to the second.
const LIFETIME: Duration = Duration::from_millis(450);
const LONGEST_LIFETIME: Duration = Duration::from_millis(2_000);
const LIFETIME_PER_COST: u32 = 20;
const FEW: usize = 10;
/// A public list is chosen from at most so many leaders.
const MOST_VETTED: usize = 4_000;
/// Counting is always a moment behind. Only a longer delay shows in `as_of`.
const NOTABLE_LAG_MICROS: i64 = 200_000;

pub(crate) enum Content {
    Page(Page),
    /// With the share of its items that are proven, and its total.
    ByCount(Page, f64, u64),
    Item(Coverage, ItemCount),
    TrendList(Coverage, TrendList),
    Leaders(List),
    Places(PlaceCounts),
    Outlook(Coverage, Outlook),
}

impl Content {
    pub fn by_count(coverage: &Coverage, scope: &str, list: &List, k: usize, names: &[String]) -> Self {
        let reply = ListReply::by_count(Setting::new(coverage, scope), list, k).named(names);
        let proven = if list.is_proven(k) { 1.0 } else { list.proven() as f64 / k as f64 };
        Self::ByCount(Page::new(&reply), proven, list.total)
    }
}

pub(crate) struct Answer {
    pub content: Content,
    pub started: Instant,
    pub lifetime: Duration,
    /// How far its counts were behind the events by then.
    pub behind: Duration,
}

impl Answer {
    pub fn memory_bytes(&self) -> usize {
        match &self.content {
            Content::Page(page) | Content::ByCount(page, ..) => page.json.len(),
            // The item is in the query too.
            Content::Item(_, item_count) => 2 * item_count.figures.key.len(),
            Content::TrendList(_, trend_list) => trend_list.memory_bytes(),
            Content::Leaders(list) => list.items.iter().map(|item| 96 + item.key.len()).sum(),
            Content::Places(places) => places.iter().map(|(scope, _)| 64 + scope.len()).sum(),
            Content::Outlook(_, outlook) => outlook.memory_bytes(),
        }
    }

    pub fn trend_list(&self) -> Option<(&Coverage, &TrendList)> {
        if let Content::TrendList(coverage, trend_list) = &self.content {
            Some((coverage, trend_list))
        } else {
            None
        }
    }
}

pub(crate) struct Maker {
    pipeline: Arc<Pipeline>,
    pub reader: Reader,
    counting: Arc<Counting>,
    /// What trend lists have held.
    pub queue: Queue,
    pub model_state: ModelState,
}

impl Maker {
    pub fn new(pipeline: Arc<Pipeline>, counting: Arc<Counting>) -> Self {
        Self {
            reader: Reader::new(pipeline.counts.clone()),
            pipeline,
            counting,
            queue: Queue::default(),
            model_state: ModelState::default(),
        }
    }

    pub fn counts(&self) -> &Counts {
        &self.pipeline.counts
    }

    /// For a stream of text, each key's most common spelling.
    pub fn names<'a>(&self, stream: &str, keys: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
        let is_text = self.counts().nature(stream).is_ok_and(|(is_text, _)| is_text);
        if is_text { self.counts().sample_store.names(stream, keys) } else { Vec::new() }
    }

    /// By the wall clock, the time before which all that was sent to a stream is counted.
    pub fn fresh_at(&self, stream: &str, now: i64) -> i64 {
        let logged_until = self.counting.feed(stream).map_or(now, |feed| feed.caught_up_at().unwrap_or(0));
        logged_until - self.pipeline.uncounted_since().map_or(0, |since| since.elapsed().as_micros() as i64)
    }

    /// While a feed is catching up for the first time, nobody can say what its counts are as of.
    pub fn dated(&self, mut coverage: Coverage, now: i64, fresh_at: i64) -> Coverage {
        if self.counting.settings.clock == Clock::Wall {
            let as_of = if now - fresh_at > NOTABLE_LAG_MICROS { fresh_at } else { now };
            coverage.as_of = (as_of > 0).then_some(as_of / 1_000 * 1_000);
        }
        coverage
    }

    /// With all that is known of its trends.
    pub fn trend_list(
        &self,
        history: &History,
        ask: Ask<'_>,
        formula: Formula,
        earlier: Option<&TrendList>,
    ) -> Result<(Coverage, TrendList), ReadError> {
        let (coverage, mut trend_list) =
            self.reader.trend_list(history, ask, formula, earlier, wall_clock())?;
        self.model_state.with(ask.stream, |learnt| {
            learnt.precedents.estimate(coverage.moment().unwrap_or(0), &mut trend_list.rising)
        });
        self.counting
            .embedder
            .iter()
            .for_each(|embedder| join_by_meaning(&mut trend_list.rising, &**embedder));
        Ok((coverage, trend_list))
    }

    /// For each of the list's items, whether it needs a token.
    pub fn are_private(&self, ask: Ask<'_>, coverage: &Coverage, list: &List) -> Vec<bool> {
        let terms = list.items.iter().map(|item| (&*item.key, item.lower));
        self.reader.are_private(ask, coverage.times.clone().unwrap_or_default(), terms)
    }

    fn public_list(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        k: usize,
        now: i64,
    ) -> Result<(Coverage, List), ReadError> {
        let mut depth = 2 * k + FEW;
        loop {
            let (coverage, mut list) = self.reader.list(history, ask, depth, now)?;
            let (has_more, mut are_private) =
                (list.items.len() == depth, self.are_private(ask, &coverage, &list).into_iter());
            list.items.retain(|_| are_private.next() == Some(false));
            if list.items.len() >= k || !has_more || depth == MOST_VETTED {
                list.truncate(k);
                return Ok((coverage, list));
            }
            depth = MOST_VETTED.min(8 * depth);
        }
    }

    fn public_decayed(
        &self,
        history: Option<&History>,
        ask: Ask<'_>,
        (k, half_life_micros): (usize, i64),
        now: i64,
    ) -> Result<(Coverage, Decayed), ReadError> {
        let (coverage, mut list) =
            self.reader.decayed(history, ask, (MOST_VETTED.min(4 * k + 200), half_life_micros), now)?;
        let terms = list.items.iter().map(|(key, bounds, _)| (&**key, bounds.lower));
        let mut are_private =
            self.reader.are_private(ask, coverage.times.clone().unwrap_or_default(), terms).into_iter();
        list.items.retain(|_| are_private.next() == Some(false));
        list.items.truncate(k);
        Ok((coverage, list))
    }

    /// A term that nobody has used gets the same refusal as one that a single person has.
    fn check_public(
        &self,
        query: &Query,
        times: Range<i64>,
        term: &[u8],
        count: u64,
    ) -> Result<(), ReadError> {
        match query.is_public && self.reader.are_private(query.ask(), times, [(term, count)].into_iter())[0] {
            true => Err(ReadError::Refused(RequestError::NotPublic)),
            false => Ok(()),
        }
    }

    /// `last` is the answer that this one replaces.
    pub fn make(
        &self,
        history: Option<&History>,
        query: &Query,
        last: Option<&Answer>,
    ) -> Result<Answer, ReadError> {
        let (started, now, ask) = (Instant::now(), wall_clock(), query.ask());
        let fresh_at = self.fresh_at(ask.stream, now);
        let dated = |coverage: Coverage| self.dated(coverage, now, fresh_at);
        let content = match &query.subject {
            &Subject::ByCount { k } => {
                let (coverage, list) = match query.is_public {
                    true => self.public_list(history, ask, k, now),
                    false => self.reader.list(history, ask, k, now),
                }?;
                let names = self.names(ask.stream, list.items.iter().map(|item| &*item.key));
                Content::by_count(&dated(coverage), ask.scope, &list, k, &names)
            }
            &Subject::Decayed { k, half_life_micros } => {
                let (coverage, list) = match query.is_public {
                    true => self.public_decayed(history, ask, (k, half_life_micros), now),
                    false => self.reader.decayed(history, ask, (k, half_life_micros), now),
                }?;
                let names = self.names(ask.stream, list.items.iter().map(|(key, ..)| &**key));
                Content::Page(Page::new(
                    &ListReply::decayed(Setting::new(&dated(coverage), ask.scope), &list).named(&names),
                ))
            }
            &Subject::AtLeast { least, k } => {
                // Most of the time few have that count, and a short list is cheaper.
                let leaders = |k: usize| self.reader.list(history, ask, k, now).map(|(_, list)| list);
                let mut list = leaders(FEW)?;
                if list.items.get(FEW - 1).is_some_and(|last| last.lower >= least) {
                    list = leaders(k)?;
                }
                list.items.retain(|item| item.lower >= least);
                Content::Leaders(list)
            }
            Subject::Outlook => {
                let (coverage, outlook) =
                    self.reader.outlook(history.ok_or(ReadError::NeedsHistory)?, ask, now)?;
                Content::Outlook(dated(coverage), outlook)
            }
            Subject::Item(item) => {
                let (coverage, item_count) = self.reader.item(history, ask, item.as_bytes(), now)?;
                let times = coverage.times.clone().unwrap_or_default();
                self.check_public(query, times, &item_count.figures.key, item_count.figures.lower)?;
                Content::Item(dated(coverage), item_count)
            }
            Subject::Places(item) => Content::Places(self.reader.places(
                history.ok_or(ReadError::NeedsHistory)?,
                ask,
                item.as_bytes(),
                now,
            )?),
            &Subject::TrendList(formula) => {
                let earlier = last.and_then(Answer::trend_list).map(|(_, trend_list)| trend_list);
                let (coverage, trend_list) =
                    self.trend_list(history.ok_or(ReadError::NeedsHistory)?, ask, formula, earlier)?;
                if ask.at.is_none() {
                    self.queue.note(ask.stream, ask.scope, &trend_list.held, query.revision);
                }
                Content::TrendList(dated(coverage), trend_list)
            }
            &Subject::Series { ref term, micros, step_micros } => {
                let history = history.ok_or(ReadError::NeedsHistory)?;
                let series = self.reader.series(history, ask, term.as_bytes(), (micros, step_micros), now)?;
                let start = series.points.first().map_or(0, |point| point.start);
                let count = series.points.iter().map(|point| point.bounds.lower).fold(0, u64::saturating_add);
                self.check_public(
                    query,
                    start..start + series.points.len() as i64 * step_micros,
                    &series.key,
                    count,
                )?;
                let name = self.names(ask.stream, [&series.key[..]].into_iter()).pop();
                Content::Page(Page::new(&HistoryReply::new(term, name, &series)))
            }
        };
        let lifetime = match query.subject {
            Subject::TrendList(_) | Subject::Places(_) | Subject::Series { .. } => {
                (started.elapsed() * LIFETIME_PER_COST).clamp(LIFETIME, LONGEST_LIFETIME)
            }
            // It looks a quarter of an hour ahead.
            Subject::Outlook => {
                (5 * started.elapsed() * LIFETIME_PER_COST).clamp(LIFETIME, 5 * LONGEST_LIFETIME)
            }
            _ => LIFETIME,
        };
        let behind = if query.at.is_none() && fresh_at > 0 { (now - fresh_at).max(0) } else { 0 };
        Ok(Answer { content, started, lifetime, behind: Duration::from_micros(behind as u64) })
    }
}
