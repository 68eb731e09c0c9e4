//! What a read asks for, in one spelling, so that it can be a key of the cache.

use axum::http::request::Parts;
use heyday_core::{MICROS_PER_SECOND, Resolution, WORLD};
use heyday_db::{Ask, wall_clock};
use heyday_input::{Schema, TimeFormat};
use heyday_trend::Formula;
use utoipa::IntoParams;

use crate::parameters::{EVENTS, Parameters};
use crate::problem::Problem;
use crate::{Config, access};

const MAX_K: usize = 1_000;
pub(crate) const HOUR_MICROS: i64 = Resolution::Hour.micros();
const MAX_HALF_LIFE_MICROS: i64 = 366 * 24 * HOUR_MICROS;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what `Question` reads")]
pub(crate) struct WindowParameters {
    /// By default `events`.
    stream: Option<String>,
    /// From `5s` to `7d`, rounded up to whole buckets; by default `1h`.
    window: Option<String>,
    /// A country code, a WOEID or any label.
    region: Option<String>,
    category: Option<String>,
    lang: Option<String>,
    /// `FIELD=VALUE` for any kind of scope that the stream has, or a region. Give one scope at most.
    scope: Option<String>,
    /// A past time. The window is the first that ends at or after it.
    at: Option<String>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what `Question` reads")]
pub(crate) struct ListParameters {
    /// The list's length; by default 10.
    #[param(minimum = 1, maximum = 1000)]
    k: Option<u32>,
    /// `count`, the default, `decayed` or `rising`.
    by: Option<String>,
    /// With `by=decayed`; by default a quarter of the window.
    half_life: Option<String>,
    /// With `by=rising`: `surprise`, the default, `ratio`, `velocity`, `log-velocity` or `burst`.
    score: Option<String>,
    /// With `by=rising`: list only the first row of each story.
    stories: Option<bool>,
}

const LIST_PARAMETERS: [&str; 12] = [
    "stream",
    "window",
    "region",
    "category",
    "lang",
    "scope",
    "at",
    "k",
    "by",
    "half_life",
    "score",
    "stories",
];
const WINDOW_PARAMETERS: &[&str] = LIST_PARAMETERS.split_at(7).0;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    ByCount {
        k: usize,
    },
    Decayed {
        k: usize,
        half_life_micros: i64,
    },
    /// For alerts: those of the leading `k` that surely have this count.
    AtLeast {
        least: u64,
        k: usize,
    },
    Outlook,
    Item(String),
    Places(String),
    /// Lists of any length are cut from one trend list.
    TrendList(Formula),
    Series {
        term: String,
        micros: i64,
        step_micros: i64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Query {
    pub stream: String,
    pub scope: String,
    pub window_micros: i64,
    pub at: Option<i64>,
    pub subject: Subject,
    /// That of the moderators' rules, so that no answer outlives a block.
    pub revision: u64,
    /// Whether the answer may have only what anybody may see. A trend list is the same for all, and marks its rows instead.
    pub is_public: bool,
}

/// Which rows of an answer are shown.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Cut {
    pub k: usize,
    pub is_public: bool,
    /// Whether a story has only its first row.
    pub is_folded: bool,
}

pub(crate) fn scope_of(schema: &Schema, field: &str, value: &str) -> Result<String, Problem> {
    schema.scope(field, value).map(|scope| scope.to_string()).ok_or_else(|| {
        let known = Vec::from_iter(schema.scope_fields()).join(", ");
        Problem::bad_request(format!(
            "this stream has no scope `{field}`, only {known}; declare it in the stream's `scopes`"
        ))
    })
}

pub(crate) fn micros(text: &str, most: i64) -> Option<i64> {
    let seconds = i64::try_from(heyday_input::seconds(text).ok()?).ok()?;
    seconds.checked_mul(MICROS_PER_SECOND).filter(|&micros| micros <= most)
}

fn past_time(text: &str) -> Option<i64> {
    // In a query string, the plus of an offset stands for a space unless it was escaped.
    let with_plus =
        text.rsplit_once(' ').filter(|_| text.contains('T')).map(|(time, offset)| format!("{time}+{offset}"));
    let time = [with_plus.as_deref(), Some(text)]
        .into_iter()
        .flatten()
        .find_map(|text| TimeFormat::default().parse(text));
    time.filter(|&time| time <= wall_clock() + 60 * MICROS_PER_SECOND)
}

pub(crate) fn formula(parameters: &Parameters<'_>) -> Result<Option<Formula>, Problem> {
    parameters.read("score", "`surprise`, `ratio`, `velocity`, `log-velocity` or `burst`", Formula::named)
}

/// The one scope that the parameters name, however they do.
pub(crate) fn scope_in(
    parameters: &Parameters<'_>,
    config: &Config,
    stream: &str,
) -> Result<String, Problem> {
    let named = parameters.get("scope").map(|scope| scope.split_once('=').unwrap_or(("region", scope)));
    let short =
        ["region", "category", "lang"].into_iter().filter_map(|field| Some((field, parameters.get(field)?)));
    let mut scopes = short.chain(named).chain(parameters.get("woeid").map(|woeid| ("region", woeid)));
    Ok(match (scopes.next(), scopes.next()) {
        (None, _) => WORLD.into(),
        (Some((field, "")), None) => {
            return Err(Problem::bad_request(format!("`scope={field}=` lacks a value")));
        }
        (Some((field, value)), None) => scope_of(config.schema(stream), field, value)?,
        _ => return Err(Problem::bad_request("give one scope at most: each is counted by itself")),
    })
}

impl Query {
    pub fn of_list(head: &Parts, config: &Config) -> Result<(Self, Cut), Problem> {
        let parameters = Parameters::of(&head.uri, &LIST_PARAMETERS)?;
        let k = parameters.read("k", "a whole number from 1 to 1,000", |k| {
            k.parse().ok().filter(|k| (1..=MAX_K).contains(k))
        })?;
        let half_life = parameters
            .read("half_life", "from 1s to 366d, such as 10m", |text| micros(text, MAX_HALF_LIFE_MICROS))?;
        let k = k.unwrap_or(10);
        let mut query = Self::new(&parameters, config, EVENTS, Subject::ByCount { k })?;
        match (parameters.get("by"), half_life, formula(&parameters)?) {
            (None | Some("count"), None, None) => {}
            (None | Some("decayed"), _, None) => {
                let half_life_micros = half_life.unwrap_or(query.window_micros / 4);
                query.subject = Subject::Decayed { k, half_life_micros };
            }
            (None | Some("rising"), None, formula) => {
                query.subject = Subject::TrendList(formula.unwrap_or_default())
            }
            (None | Some("count" | "decayed" | "rising"), ..) => {
                return Err(Problem::bad_request(
                    "`half_life` goes with `by=decayed`, and `score` with `by=rising`",
                ));
            }
            _ => return Err(Problem::bad_request("`by` must be `count`, `decayed` or `rising`")),
        }
        let is_folded = parameters.flag("stories")?;
        if is_folded && !matches!(query.subject, Subject::TrendList(_)) {
            return Err(Problem::bad_request("`stories` goes with `by=rising`"));
        }
        let is_public = access::sees_public_view(config, &head.headers, &query.stream);
        query.is_public = is_public && !matches!(query.subject, Subject::TrendList(_));
        Ok((query, Cut { k, is_public, is_folded }))
    }

    pub fn of_item(head: &Parts, config: &Config, item: String) -> Result<Self, Problem> {
        let query =
            Self::new(&Parameters::of(&head.uri, WINDOW_PARAMETERS)?, config, EVENTS, Subject::Item(item))?;
        Ok(Self { is_public: access::sees_public_view(config, &head.headers, &query.stream), ..query })
    }

    /// The list by rising of the same window and scope.
    pub fn trend_list(&self) -> Self {
        Self { subject: Subject::TrendList(Formula::default()), is_public: false, ..self.clone() }
    }

    /// About the whole of a stream, now.
    pub fn overall(stream: &str, window_micros: i64, subject: Subject) -> Self {
        Self {
            stream: stream.into(),
            scope: WORLD.into(),
            window_micros,
            at: None,
            subject,
            revision: 0,
            is_public: false,
        }
    }

    pub fn new(
        parameters: &Parameters<'_>,
        config: &Config,
        stream: &'static str,
        subject: Subject,
    ) -> Result<Self, Problem> {
        let stream = parameters.stream(stream)?;
        let longest = Resolution::Hour.longest_window_micros();
        let window = parameters.read("window", "from 5s to 7d, such as 15m", |text| micros(text, longest))?;
        let at = parameters.read(
            "at",
            "a time that is not in the future, such as 2026-03-01T14:00:00Z",
            past_time,
        )?;

        let scope = scope_in(parameters, config, stream)?;
        Ok(Self {
            stream: stream.into(),
            scope,
            window_micros: window.unwrap_or(HOUR_MICROS),
            at,
            subject,
            revision: 0,
            is_public: false,
        })
    }

    pub fn ask(&self) -> Ask<'_> {
        Ask { stream: &self.stream, scope: &self.scope, window_micros: self.window_micros, at: self.at }
    }
}
