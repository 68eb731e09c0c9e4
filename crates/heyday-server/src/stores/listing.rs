//! A list as it is published for other processes. `docs/storage.md` has its fields.

use std::fmt;

use anyhow::{Result, ensure};
use heyday_core::{HOUR, Resolution, Scope, Unit};
use heyday_db::POSTS;
use heyday_input::Places;
use heyday_query::{Coverage, Reconciled};
use heyday_trend::{Candidate, Life, Trend, TrendList};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;
/// That of a list with negative or decimal weights, which an earlier release would misread.
const NET_VERSION: u32 = 2;
/// The windows that lists by count are published for.
pub(crate) const WINDOWS: [(&str, i64); 3] =
    [("1m", Resolution::Minute.micros()), ("1h", HOUR), ("1d", 24 * HOUR)];
/// How many rows of a trend list are published, and ordered for a user.
pub(crate) const CANDIDATES: usize = 500;

/// Its `Display` is the list's key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ListName {
    /// The place is its WOEID, or else its code or label.
    Trends { stream: String, place: String },
    /// The scope is `field=value`, or `global`.
    Top { stream: String, window: &'static str, scope: String },
}

impl ListName {
    pub fn stream(&self) -> &str {
        let (Self::Trends { stream, .. } | Self::Top { stream, .. }) = self;
        stream
    }

    /// What the keys of a stream's trends start with.
    pub fn trends_prefix(stream: &str) -> String {
        if stream == POSTS { String::new() } else { format!("{stream}:") }
    }

    /// What the keys of all of a stream's lists start with, and no other's.
    pub fn prefixes(stream: &str) -> Vec<String> {
        let top =
            WINDOWS.map(|(window, _)| Self::Top { stream: stream.into(), window, scope: String::new() });
        let trends = Self::Trends { stream: stream.into(), place: String::new() };
        top.iter().chain([&trends]).map(Self::to_string).collect()
    }

    /// Redis Cluster would take braces for a hash tag, and PostgreSQL has no NUL.
    pub fn escape(text: &str) -> String {
        text.replace('%', "%25").replace('{', "%7B").replace('}', "%7D").replace('\0', "%00")
    }
}

impl fmt::Display for ListName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Trends { stream, place } => {
                write!(f, "{}trends:woeid:{}", Self::trends_prefix(stream), Self::escape(place))
            }
            Self::Top { stream, window, scope } if stream == "events" => {
                write!(f, "topk:{window}:{}", Self::escape(scope))
            }
            Self::Top { stream, window, scope } => {
                write!(f, "{stream}:topk:{window}:{}", Self::escape(scope))
            }
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Listed {
    pub item: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub lower: u64,
    pub upper: u64,
    /// Whether it needs a token, even in a public stream.
    #[serde(skip_serializing_if = "is_default")]
    pub is_private: bool,
    /// Only trends have the rest.
    #[serde(skip_serializing_if = "is_default")]
    pub score: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub baseline: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub velocity: f64,
    #[serde(skip_serializing_if = "is_default")]
    pub day_count: u64,
    /// Absent if it is only popular.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<i64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub samples: Vec<String>,
    #[serde(flatten)]
    pub insight: Insight,
}

/// As in a [`Trend`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Insight {
    #[serde(skip_serializing_if = "is_default")]
    story: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    life: Option<Life>,
    #[serde(skip_serializing_if = "Option::is_none")]
    users: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) headline: Option<String>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// By the wall clock, it has all that was sent before this. Of two lists, the one with the later is the newer.
    pub fresh_at: i64,
    pub as_of: Option<i64>,
    pub window: Option<(i64, i64)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reconciled: Option<Reconciled>,
    pub is_text: bool,
    pub is_learning: bool,
    /// As in a [`List`](heyday_core::List). Only lists by count have the next two.
    pub total: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub subtracted: u64,
    #[serde(default, rename = "decimals", skip_serializing_if = "is_default")]
    pub unit: Unit,
    pub others_at_most: u64,
    pub items: Vec<Listed>,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    list: T,
}

impl Listed {
    pub fn of_trend(trend: &Trend) -> Self {
        let Candidate { ref key, lower, upper, score, baseline, velocity, life, .. } = trend.figures;
        Self {
            item: String::from_utf8_lossy(key).into(),
            name: trend.name.clone(),
            lower,
            upper,
            score,
            baseline,
            velocity,
            day_count: trend.day_count,
            since: trend.since,
            samples: trend.samples.clone(),
            insight: Insight {
                story: trend.story,
                life,
                users: trend.users,
                headline: trend.headline.clone(),
            },
            is_private: trend.is_private,
        }
    }

    fn to_trend(&self) -> Trend {
        let Self { lower, upper, score, baseline, velocity, .. } = *self;
        let Self { item, name, samples, is_private, since, day_count, insight, .. } = self.clone();
        let Insight { story, life, users, headline } = insight;
        let key = item.into_bytes().into();
        let figures =
            Candidate { key, lower, upper, score, baseline, velocity, life, ..Candidate::default() };
        Trend {
            figures,
            name,
            users,
            headline,
            samples,
            story,
            is_private,
            since,
            day_count,
            ..Trend::default()
        }
    }
}

impl Listing {
    pub fn to_json(&self) -> String {
        let version = if self.subtracted == 0 && self.unit == Unit::WHOLE { VERSION } else { NET_VERSION };
        serde_json::to_string(&Versioned { version, list: self }).expect("it is plain data")
    }

    pub fn from_json(json: &str) -> Result<Self> {
        let Versioned::<serde::de::IgnoredAny> { version, .. } = serde_json::from_str(json)?;
        ensure!(
            (VERSION..=NET_VERSION).contains(&version),
            "a list was published by a newer heyday, in format version {version}"
        );
        Ok(serde_json::from_str::<Versioned<Self>>(json)?.list)
    }

    pub fn coverage(&self, age_seconds: Option<u64>) -> Coverage {
        let times = self.window.map(|(start, end)| start..end);
        Coverage { as_of: self.as_of, times, age_seconds, reconciled: self.reconciled }
    }

    pub fn trend_list(&self, is_shown: impl Fn(&Listed) -> bool) -> TrendList {
        let trends = self.items.iter().filter(|listed| is_shown(listed)).map(Listed::to_trend);
        let (rising, popular) = trends.partition(|trend| trend.since.is_some());
        let Self { total, is_learning, .. } = *self;
        TrendList { total, is_learning, rising, popular, ..TrendList::default() }
    }

    pub fn memory_bytes(&self) -> usize {
        let texts = |it: &Listed| {
            it.samples
                .iter()
                .chain(&it.name)
                .chain(&it.insight.headline)
                .map(|text| 48 + text.len())
                .sum::<usize>()
        };
        self.items.iter().map(|listed| size_of::<Listed>() + 16 + listed.item.len() + texts(listed)).sum()
    }
}

pub(crate) fn top_name(stream: &str, window: &'static str, scope: &Scope) -> ListName {
    let scope = if scope.is_world() { "global" } else { scope.as_str() };
    ListName::Top { stream: stream.into(), window, scope: scope.into() }
}

pub(crate) fn trends_name(places: &Places, stream: &str, scope: &Scope) -> ListName {
    let region = scope.region().unwrap_or("1");
    let woeid = places.find(region).and_then(|place| place.woeid);
    ListName::Trends { stream: stream.into(), place: woeid.map_or(region.into(), |woeid| woeid.to_string()) }
}
