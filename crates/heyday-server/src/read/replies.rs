//! The JSON of lists and items.

use std::borrow::Cow;

use heyday_engine::List;
use heyday_engine::live::WORLD;
use heyday_store::{Decayed, Frame};
use jiff::Timestamp;
use serde::Serialize;
use utoipa::ToSchema;

/// What every answer starts with.
#[derive(Serialize, ToSchema)]
pub(super) struct Setting<'a> {
    /// The clock when the answer was made. Null while a stream on the event clock has no events.
    #[schema(format = DateTime, required)]
    as_of: Option<String>,
    /// The counts cover exactly this half-open interval.
    #[schema(format = DateTime, required)]
    window_start: Option<String>,
    #[schema(format = DateTime, required)]
    window_end: Option<String>,
    /// `field=value`, or null for everything.
    #[schema(required)]
    scope: Option<&'a str>,
}

impl<'a> Setting<'a> {
    pub fn new(frame: Frame, scope: &'a str) -> Self {
        let text = |micros: Option<i64>| Some(Timestamp::from_microsecond(micros?).ok()?.to_string());
        let (start, end) = frame.times.map(|times| (times.start, times.end)).unzip();
        Self {
            as_of: text(frame.as_of),
            window_start: text(start),
            window_end: text(end),
            scope: (scope != WORLD).then_some(scope),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = List)]
pub(super) struct ListReply<'a> {
    #[serde(flatten)]
    setting: Setting<'a>,
    /// `count` or `decayed`.
    by: &'static str,
    /// The exact sum of the weights in this window and scope.
    total: u64,
    /// No item missing from the list has a true count above this. Only by count.
    #[serde(skip_serializing_if = "Option::is_none")]
    others_at_most: Option<u64>,
    /// How many items surely belong in the list. Only by count.
    #[serde(skip_serializing_if = "Option::is_none")]
    proven: Option<usize>,
    /// Whether these are surely the leading items, with their true counts. Only by count.
    #[serde(skip_serializing_if = "Option::is_none")]
    exact: Option<bool>,
    items: Vec<Listed<'a>>,
}

#[derive(Serialize, ToSchema)]
struct Listed<'a> {
    rank: usize,
    item_id: Cow<'a, str>,
    /// The best estimate.
    count: u64,
    /// The true count is always from `lower` to `upper`.
    lower: u64,
    upper: u64,
    /// Whether it surely belongs in the list, though not surely at this rank. Only by count.
    #[serde(skip_serializing_if = "Option::is_none")]
    proven: Option<bool>,
    /// The decayed count. Only with `by=decayed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f64>,
}

impl<'a> Listed<'a> {
    fn new(rank: usize, key: &'a [u8], lower: u64, upper: u64) -> Self {
        Self {
            rank,
            item_id: String::from_utf8_lossy(key),
            count: lower,
            lower,
            upper,
            proven: None,
            score: None,
        }
    }
}

impl<'a> ListReply<'a> {
    pub fn by_count(setting: Setting<'a>, list: &'a List, k: usize) -> Self {
        let items = list.items.iter().zip(1..).map(|(item, rank)| Listed {
            proven: Some(list.proves(item)),
            ..Listed::new(rank, &item.key, item.lower, item.upper)
        });
        let (others_at_most, proven, exact) =
            (Some(list.others_at_most), Some(list.proven()), Some(list.is_exact(k)));
        Self {
            setting,
            by: "count",
            total: list.total,
            others_at_most,
            proven,
            exact,
            items: items.collect(),
        }
    }

    pub fn decayed(setting: Setting<'a>, list: &'a Decayed) -> Self {
        let items = list.items.iter().zip(1..).map(|((key, bounds, score), rank)| Listed {
            score: Some(*score),
            ..Listed::new(rank, key, bounds.lower, bounds.upper)
        });
        let items = items.collect();
        Self {
            setting,
            by: "decayed",
            total: list.total,
            others_at_most: None,
            proven: None,
            exact: None,
            items,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Item)]
pub(super) struct ItemReply<'a> {
    #[serde(flatten)]
    pub setting: Setting<'a>,
    /// The exact sum of all weights in this window and scope, to judge the item's share by.
    pub total: u64,
    pub item_id: &'a str,
    /// The best estimate.
    pub count: u64,
    /// The true count is always from `lower` to `upper`.
    pub lower: u64,
    pub upper: u64,
}
