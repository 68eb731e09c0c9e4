//! The JSON of lists, and their CSV.

use std::borrow::Cow;

use heyday_core::{Amount, Scope};
use heyday_input::text::csv_cell;
use heyday_query::{Coverage, DecayedItem, DecayedList, Query, TopList};
use heyday_trend::{POPULAR, Trend, TrendList, label, rounded, tell};
use serde::Serialize;
use utoipa::ToSchema;

use crate::json::{Count, timestamp};
use crate::replies::insight::InsightReply;

const CSV_HEADER: &str = "window_start,window_end,scope,by,total,others_at_most,rank,item_id,name,count,lower,upper,\
    proven,score,baseline,velocity,label,users\n";

fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// Only with an archive, once some of the window has been recounted.
#[derive(Default, Serialize, ToSchema)]
pub(crate) struct Recounted {
    /// Before this time, the counts are from recounts, without repeats.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(format = DateTime)]
    reconciled_until: Option<String>,
    /// Present if a late event or a ban has come since, which another recount will settle.
    #[serde(skip_serializing_if = "Option::is_none")]
    recount_pending: Option<bool>,
}

impl Recounted {
    pub fn of(Coverage { reconciled, .. }: &Coverage) -> Self {
        let recount_pending = reconciled.and_then(|it| it.is_pending.then_some(true));
        Self { reconciled_until: timestamp(reconciled.map(|it| it.until)), recount_pending }
    }
}

/// Which rows of an answer are shown.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct ListView {
    /// The last rank, and how many of the first are left out.
    pub k: usize,
    pub offset: usize,
    pub is_public: bool,
    /// Whether a story has only its first row.
    pub is_folded: bool,
}

/// What every answer starts with.
#[derive(Default, Serialize, ToSchema)]
pub(crate) struct Setting<'a> {
    /// The clock when the answer was made. Null while a stream on the event clock has no events, or a new server
    /// has yet to catch up with Kafka.
    #[schema(format = DateTime, required)]
    as_of: Option<String>,
    /// Only from `heyday api`, if it has fallen back on a snapshot: how many seconds old that is.
    #[serde(skip_serializing_if = "Option::is_none")]
    age_s: Option<u64>,
    /// The counts cover exactly this half-open interval.
    #[schema(format = DateTime, required)]
    window_start: Option<String>,
    #[schema(format = DateTime, required)]
    window_end: Option<String>,
    #[serde(flatten)]
    recounted: Recounted,
    /// `field=value`, or null for everything.
    #[schema(required)]
    scope: Option<&'a str>,
}

impl<'a> Setting<'a> {
    pub fn new(coverage: &Coverage, scope: &'a Scope) -> Self {
        let (start, end) = coverage.times.as_ref().map(|times| (times.start, times.end)).unzip();
        Self {
            as_of: timestamp(coverage.as_of),
            age_s: coverage.age_seconds,
            window_start: timestamp(start),
            window_end: timestamp(end),
            recounted: Recounted::of(coverage),
            scope: (!scope.is_world()).then_some(scope),
        }
    }
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = List)]
pub(crate) struct ListReply<'a> {
    #[serde(flatten)]
    setting: Setting<'a>,
    /// `count`, `users`, `decayed` or `rising`.
    by: &'static str,
    /// The exact net sum of the weights in this window and scope. By users it is the number of events, and by decayed count
    /// or rising the sum of the positive weights.
    #[schema(value_type = f64)]
    total: Count,
    /// No item missing from the list has a true count above this. Only by count.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<f64>)]
    others_at_most: Option<Count>,
    /// How many items surely belong in the list. Only by count.
    #[serde(skip_serializing_if = "Option::is_none")]
    proven: Option<usize>,
    /// Whether these are surely the leading items, with their true counts. Only by count.
    #[serde(skip_serializing_if = "Option::is_none")]
    exact: Option<bool>,
    /// Whether baselines have less than a week to go on. Only by rising.
    #[serde(skip_serializing_if = "Option::is_none")]
    learning: Option<bool>,
    /// Why nothing is rising.
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
    items: Vec<ListedRow<'a>>,
    /// The most frequent items, if a new or tiny site has nothing rising.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    popular: Vec<ListedRow<'a>>,
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = Listed)]
struct ListedRow<'a> {
    rank: usize,
    item_id: Cow<'a, str>,
    /// The item's latest `name`, or else the most common spelling of a term or a folded key.
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    /// The best estimate.
    #[schema(value_type = f64)]
    count: Count,
    /// The true count is always from `lower` to `upper`.
    #[schema(value_type = f64)]
    lower: Count,
    #[schema(value_type = f64)]
    upper: Count,
    /// Whether it surely belongs in the list, though not surely at this rank. Only by count.
    #[serde(skip_serializing_if = "Option::is_none")]
    proven: Option<bool>,
    /// What the list is ordered by, unless that is the count.
    #[serde(skip_serializing_if = "Option::is_none")]
    score: Option<f64>,
    /// The usual count in this window at this hour of the week. Only by rising, like the next two.
    #[serde(skip_serializing_if = "Option::is_none")]
    baseline: Option<f64>,
    /// The count over the baseline, or over 1 if that is more.
    #[serde(skip_serializing_if = "Option::is_none")]
    velocity: Option<f64>,
    /// `rising`, `trending` above a velocity of 3, or `viral` above 10; `popular` for what is not rising.
    #[serde(skip_serializing_if = "Option::is_none")]
    label: Option<&'static str>,
    /// How many different people are behind it, if that is known. Only by rising, and as for a trend.
    #[serde(skip_serializing_if = "Option::is_none")]
    users: Option<u64>,
    #[serde(flatten)]
    insight: InsightReply<'a>,
}

impl<'a> ListedRow<'a> {
    fn new(rank: usize, key: &'a [u8], lower: Amount, upper: Amount) -> Self {
        let [lower, upper] = [lower, upper].map(Count);
        Self { rank, item_id: String::from_utf8_lossy(key), count: lower, lower, upper, ..Self::default() }
    }

    fn of_trend(rank: usize, Trend { figures, name, users, .. }: &'a Trend, is_rising: bool) -> Self {
        Self {
            name: name.as_deref(),
            users: *users,
            score: is_rising.then_some(figures.score),
            baseline: Some(rounded(figures.baseline)),
            velocity: Some(rounded(figures.velocity)),
            label: Some(if is_rising { label(figures.velocity) } else { POPULAR }),
            ..Self::new(rank, &figures.key, figures.lower.into(), figures.upper.into())
        }
    }
}

impl<'a> ListReply<'a> {
    pub fn by_count(
        setting: Setting<'a>,
        query: &Query,
        TopList { list, names, .. }: &'a TopList,
        k: usize,
    ) -> Self {
        let items = list.items.iter().zip(1..).map(|(item, rank)| ListedRow {
            proven: Some(list.proves(item)),
            ..ListedRow::new(rank, &item.key, list.unit.amount(item.lower), list.unit.amount(item.upper))
        });
        Self {
            others_at_most: Some(list.unit.amount(list.others_at_most).into()),
            proven: Some(list.proven()),
            exact: Some(list.is_exact(k)),
            ..Self::new(
                setting,
                if query.selection.by_users { "users" } else { "count" },
                list.net_total(),
                items.collect(),
            )
            .named(names)
        }
    }

    pub fn decayed(setting: Setting<'a>, list: &'a DecayedList) -> Self {
        let items = list.items.iter().zip(1..).map(|(DecayedItem { key, bounds, score }, rank)| ListedRow {
            score: Some(*score),
            ..ListedRow::new(rank, key, list.unit.amount(bounds.lower), list.unit.amount(bounds.upper))
        });
        Self::new(setting, "decayed", list.unit.amount(list.total), items.collect()).named(&list.names)
    }

    pub fn rising(
        setting: Setting<'a>,
        list: &'a TrendList,
        ListView { k, is_public, is_folded, .. }: ListView,
    ) -> Self {
        let listed = |trends: &'a [Trend], is_rising| {
            let listed = |((trend, story), rank)| ListedRow {
                insight: InsightReply::new(trend, story),
                ..ListedRow::of_trend(rank, trend, is_rising)
            };
            let shown = Vec::from_iter(trends.iter().filter(|trend| !(is_public && trend.is_private)));
            tell(&shown, is_folded).zip(1..=k).map(listed).collect()
        };
        Self {
            learning: Some(list.is_learning),
            note: list.note(),
            popular: listed(&list.popular, false),
            ..Self::new(setting, "rising", list.total.into(), listed(&list.rising, true))
        }
    }

    /// `others_at_most` and `exact` are still about the list from its first row on.
    pub fn without_first(mut self, rows: usize) -> Self {
        self.items.retain(|row| row.rank > rows);
        self.popular.retain(|row| row.rank > rows);
        self.proven = self.proven.map(|_| self.items.iter().filter(|row| row.proven == Some(true)).count());
        self
    }

    /// Every kind of list has the same columns, which are empty where they do not apply.
    pub fn to_csv(&self) -> String {
        let text = |text: Option<&str>| csv_cell(text.unwrap_or_default().as_bytes(), false);
        let Setting { window_start, window_end, scope, .. } = &self.setting;
        let [start, end, scope] = [window_start.as_deref(), window_end.as_deref(), *scope].map(text);
        let of_list = format!(
            "{start},{end},{scope},{},{},{}",
            self.by,
            self.total.0,
            cell(self.others_at_most.map(|it| it.0))
        );
        let mut csv = String::from(CSV_HEADER);
        for row in self.items.iter().chain(&self.popular) {
            let ListedRow { rank, count: Count(count), lower: Count(lower), upper: Count(upper), .. } = row;
            let [item, name, label] = [Some(&*row.item_id), row.name, row.label].map(text);
            let [score, baseline, velocity] = [row.score, row.baseline, row.velocity].map(cell);
            csv += &format!("{of_list},{rank},{item},{name},{count},{lower},{upper},{},", cell(row.proven));
            csv += &format!("{score},{baseline},{velocity},{label},{}\n", cell(row.users));
        }
        csv
    }

    fn new(setting: Setting<'a>, by: &'static str, total: Amount, items: Vec<ListedRow<'a>>) -> Self {
        Self { setting, by, total: total.into(), items, ..Self::default() }
    }

    fn named(mut self, names: &'a [Option<String>]) -> Self {
        for (item, name) in self.items.iter_mut().zip(names) {
            item.name = name.as_deref();
        }
        self
    }
}
