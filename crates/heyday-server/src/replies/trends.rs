//! The JSON of trends.

use std::borrow::Cow;

use heyday_core::NetBounds;
use heyday_input::Place;
use heyday_query::{Coverage, Point, Series};
use heyday_text::link;
use heyday_trend::{POPULAR, Story, Trend, TrendList, label, rounded};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use utoipa::ToSchema;

use crate::config::Config;
use crate::json::{Count, timestamp};
use crate::replies::insight::{EpisodeReply, InsightReply};
use crate::replies::list::Recounted;
use crate::stores::Listed;

const SAMPLES: usize = 3;
const TTL_SECONDS: u64 = 5;
pub(crate) const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

#[derive(Default, Serialize, ToSchema)]
pub(crate) struct Location<'a> {
    /// Null for a country that is known only by its code.
    #[schema(required)]
    woeid: Option<u64>,
    name: &'a str,
}

impl<'a> Location<'a> {
    pub fn new(place: &'a Place) -> Self {
        Self { woeid: place.woeid, name: &place.name }
    }
}

#[derive(Serialize, ToSchema)]
pub(crate) struct Available<'a> {
    #[serde(flatten)]
    location: Location<'a>,
    /// `Supername`, `Country` or `Town`.
    r#type: &'static str,
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = Trends)]
pub(crate) struct TrendsReply<'a> {
    #[schema(format = DateTime, required)]
    pub as_of: Option<String>,
    /// Only from `heyday api`, if it has fallen back on a snapshot: how many seconds old that is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub age_s: Option<u64>,
    #[serde(flatten)]
    pub recounted: Recounted,
    /// For how many seconds the list is good.
    pub ttl_s: u64,
    pub location: Location<'a>,
    /// `field=value`, or null for everything.
    #[schema(required)]
    pub scope: Option<String>,
    pub personalized: bool,
    /// Present for a past time if there is no record of what was shown then, so that the list was worked out afterwards.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub recomputed: bool,
    /// Only with `experiment`: the user's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub variant: Option<&'a str>,
    /// Whether baselines have less than a week to go on.
    pub learning: bool,
    /// Why nothing is rising.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<&'static str>,
    pub trends: Vec<TrendReply<'a>>,
}

impl TrendsReply<'_> {
    /// For a list that the server has made itself.
    pub fn describe(&mut self, coverage: &Coverage, list: &TrendList) {
        self.as_of = timestamp(coverage.as_of);
        self.age_s = coverage.age_seconds;
        self.recounted = Recounted::of(coverage);
        self.ttl_s = TTL_SECONDS;
        self.learning = list.is_learning;
        self.note = list.note();
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Trend)]
pub(crate) struct TrendReply<'a> {
    rank: usize,
    /// The most common spelling.
    name: Cow<'a, str>,
    /// The name, percent-encoded.
    query: String,
    /// Only with `kind=links`: the link, which is always `http` or `https`.
    #[serde(skip_serializing_if = "Option::is_none")]
    url: Option<String>,
    /// The count in the window. The true count is never less.
    tweet_volume: u64,
    /// The count in the last 24 clock hours, the open one included. The true count is never less.
    volume_24h: u64,
    /// The count over the usual count at this hour of the week, or over 1 if that is more.
    velocity: f64,
    /// `rising`, `trending` above a velocity of 3, or `viral` above 10; `popular` for what is not rising.
    label: &'static str,
    /// A few words that several users wrote about it, if there are any.
    #[schema(required)]
    pub headline: Option<&'a str>,
    /// How many different people are behind it: exact below 48, and else with a standard error of 15%, or up to 30% in a
    /// place. Null if it is not known.
    #[schema(required)]
    users: Option<u64>,
    /// When the rise began. Null for what is not rising.
    #[schema(format = DateTime, required)]
    trending_since: Option<String>,
    /// The ids of up to three posts, each from another user.
    sample_tweets: Vec<&'a str>,
    #[serde(flatten)]
    insight: InsightReply<'a>,
}

impl<'a> TrendReply<'a> {
    /// A moderator may have made a link the alias of a term.
    pub fn set_url(&mut self) {
        self.url = link::key(&self.name);
    }

    pub fn new(
        rank: usize,
        (trend, story): (&'a Trend, Option<Story<'a>>),
        is_rising: bool,
        is_deleted: impl Fn(&str) -> bool,
    ) -> Self {
        let figures = &trend.figures;
        let name = trend.name.as_deref().map_or_else(|| String::from_utf8_lossy(&figures.key), Cow::from);
        let samples = trend.samples.iter().map(String::as_str).filter(|id| !is_deleted(id));
        Self {
            rank,
            query: utf8_percent_encode(&name, ESCAPED).to_string(),
            url: None,
            name,
            headline: trend.headline.as_deref(),
            users: trend.users,
            tweet_volume: figures.lower,
            volume_24h: trend.day_count,
            velocity: rounded(figures.velocity),
            label: if is_rising { label(figures.velocity) } else { POPULAR },
            trending_since: timestamp(trend.since),
            sample_tweets: samples.take(SAMPLES).collect(),
            insight: InsightReply::new(trend, story),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = History)]
pub(crate) struct HistoryReply<'a> {
    /// As it was asked for.
    term: &'a str,
    /// Its folded form, or for an alias, what it counts as.
    item_id: Cow<'a, str>,
    /// The most common spelling.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<String>,
    /// Only from `heyday api`: each point is then a snapshot that listed the term, and counts the `1h` before `ts`.
    #[serde(skip_serializing_if = "Option::is_none")]
    window: Option<&'static str>,
    data_points: Vec<DataPoint>,
    /// The rises among these points, oldest first. Null from `heyday api`, which cannot tell; its lists with `at` have life cycles.
    #[schema(required)]
    episodes: Option<Vec<EpisodeReply>>,
}

#[derive(Serialize, ToSchema)]
struct DataPoint {
    /// The start of the step.
    #[schema(format = DateTime, value_type = String)]
    ts: Option<String>,
    /// The best estimate.
    #[schema(value_type = f64)]
    volume: Count,
    /// The true count is always from `lower` to `upper`.
    #[schema(value_type = f64)]
    lower: Count,
    #[schema(value_type = f64)]
    upper: Count,
    /// The usual volume of such a step at this hour of the week.
    baseline: f64,
    /// The volume over that, or over 1 if that is more.
    velocity: f64,
}

impl DataPoint {
    fn new(time: i64, NetBounds { lower, upper }: NetBounds, baseline: f64, velocity: f64) -> Self {
        let [lower, upper] = [lower, upper].map(Count);
        let [baseline, velocity] = [baseline, velocity].map(rounded);
        Self { ts: timestamp(time), volume: lower, lower, upper, baseline, velocity }
    }
}

impl<'a> HistoryReply<'a> {
    pub fn new(term: &'a str, Series { key, name, points, episodes }: &'a Series) -> Self {
        let point = |&Point { start, net, added, baseline }: &Point| {
            DataPoint::new(start, net, baseline, added / baseline.max(1.0))
        };
        Self {
            term,
            item_id: String::from_utf8_lossy(key),
            name: name.clone(),
            window: None,
            episodes: Some(episodes.iter().map(EpisodeReply::new).collect()),
            data_points: points.iter().map(point).collect(),
        }
    }

    pub fn of_snapshots(term: &'a str, key: &'a str, points: &[(i64, Listed)]) -> Self {
        let point = |(end, it): &(i64, Listed)| {
            DataPoint::new(
                *end,
                NetBounds { lower: it.lower.into(), upper: it.upper.into() },
                it.baseline,
                it.velocity,
            )
        };
        let name = points.last().and_then(|(_, listed)| listed.name.clone());
        let data_points = points.iter().map(point).collect();
        Self { term, item_id: key.into(), name, window: Some("1h"), episodes: None, data_points }
    }
}

pub(crate) fn available_places(config: &Config) -> impl Serialize {
    Vec::from_iter(config.places.iter().map(|it| Available { location: Location::new(it), r#type: it.kind }))
}
