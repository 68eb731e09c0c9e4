//! Mastodon's trends API, so that its clients can read a stream. Every reader gets what the public may see.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::response::Response;
use heyday_core::{DAY, HOUR, MICROS_PER_SECOND, link_stream};
use heyday_db::{Authorship, Db};
use heyday_query::{Answer, Query, Starts, Subject};
use heyday_trend::Omission;
use percent_encoding::utf8_percent_encode;
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::app::App;
use crate::backend::local::hourly_trends;
use crate::http::{Handled, Parameters};
use crate::json::uncached;
use crate::problem::{Problem, Result};
use crate::replies::{DayReply, ESCAPED, LinkReply, Page, TagReply};

const DAYS: usize = 7;
const MAX_ROWS: usize = 60;
/// The hashtags that a rising row stands for are looked for among so many of the day's.
const VETTED: usize = 500;
const MAX_LIMIT: usize = 20;
/// A list reads a week of the history, and some of the log. It serves for so many times as long as that took.
const LIFETIME_PER_COST: u32 = 30;
const LIFETIME: Duration = Duration::from_secs(1);
const LONGEST_LIFETIME: Duration = Duration::from_secs(300);

struct Row {
    name: String,
    history: Vec<DayReply>,
}

struct List {
    rows: Arc<[Row]>,
    expires: Instant,
    /// That of the moderators' rules.
    revision: u64,
}

pub(crate) struct MastodonLists {
    app: Arc<App>,
    /// By stream.
    lists: Mutex<BTreeMap<String, List>>,
}

/// Each key with its name: what is rising, and then the last day's most used.
async fn choose(app: &App, stream: &str) -> Result<Vec<(Box<[u8]>, String)>> {
    let prefix = if link_stream::is(stream) { "http" } else { "#" };
    let subject = Subject::Completions { prefix: prefix.into(), k: VETTED };
    let day = app.answer(&Query { is_public: true, ..Query::overall(stream, DAY, subject) }).await?;
    let Answer::Top(day) = &day.answer else { unreachable!("it was asked for") };
    let popular = Vec::from_iter(day.list.items.iter().map(|item| &item.key).zip(&day.names));
    let hour = app.answer(&hourly_trends(stream)).await?;
    let hour = hour.trend_list();

    let mut candidates = Vec::new();
    for trend in hour.rising.iter().filter(|trend| !trend.is_private) {
        let row = Omission::ShownAs(trend.figures.key.clone());
        candidates.push((&trend.figures.key, &trend.name));
        candidates.extend(popular.iter().filter(|(key, _)| hour.omitted.get(*key) == Some(&row)));
    }
    let mut chosen = Vec::<(Box<[u8]>, String)>::new();
    for (key, name) in
        candidates.into_iter().chain(popular).filter(|(key, _)| key.starts_with(prefix.as_bytes()))
    {
        if chosen.len() < MAX_ROWS && chosen.iter().all(|(known, _)| known != key) {
            chosen.push((key.clone(), name.clone().unwrap_or_else(|| String::from_utf8_lossy(key).into())));
        }
    }
    Ok(chosen)
}

/// Exact if all of the day's posts were read. Otherwise its posts are taken to have as many users each as those that were.
fn accounts(uses: u64, of_day: Authorship, of_week: &[Authorship]) -> u64 {
    let [posts, users] = match of_day {
        Authorship { posts: 0, .. } => {
            of_week.iter().fold([0, 0], |[posts, users], day| [posts + day.posts, users + day.users])
        }
        Authorship { posts, users } => [posts, users],
    };
    if posts == 0 { uses } else { (uses as f64 * users as f64 / posts as f64).ceil() as u64 }
}

fn with_history(db: &Db, stream: &str, chosen: Vec<(Box<[u8]>, String)>) -> Result<Vec<Row>> {
    let subject = Subject::Days { keys: chosen.iter().map(|(key, _)| key.clone()).collect(), days: DAYS };
    let (_, Answer::Days(days)) = db.query(&Query::overall(stream, HOUR, subject), &Starts::default())?
    else {
        unreachable!("they were asked for")
    };
    let keys = Vec::from_iter(chosen.iter().map(|(key, _)| &**key));
    let start = days.last().map_or(0, |(start, _)| *start);
    let authorship = db.authorship(stream, &keys, start, DAY, days.len())?;
    let mut rows = Vec::new();
    for (place, ((_, name), of_week)) in chosen.into_iter().zip(authorship).enumerate() {
        let day = |((start, counts), &of_day): (&(i64, Vec<u64>), &Authorship)| {
            DayReply::new(start / MICROS_PER_SECOND, counts[place], accounts(counts[place], of_day, &of_week))
        };
        rows.push(Row { name, history: days.iter().zip(of_week.iter().rev()).map(day).collect() });
    }
    Ok(rows)
}

impl MastodonLists {
    pub fn new(app: &Arc<App>) -> Arc<Self> {
        Arc::new(Self { app: app.clone(), lists: Mutex::default() })
    }

    async fn rows(self: Arc<Self>, stream: String) -> Result<Arc<[Row]>> {
        let db = self.app.db()?.clone();
        let owner = db.stream(link_stream::owner(&stream))?;
        if !owner.is_text() && owner.kind.is_some() {
            return Err(Problem::not_found(
                "that stream holds plain events, and only posts have hashtags and links",
            ));
        }
        // A reader who hangs up must not leave the work to be done again.
        let make = async move {
            let mut lists = self.lists.lock().await;
            lists.retain(|_, list| list.revision == db.revision() && Instant::now() < list.expires);
            if let Some(list) = lists.get(&stream) {
                return Ok(list.rows.clone());
            }
            let (started, revision) = (Instant::now(), db.revision());
            let chosen = choose(&self.app, &stream).await?;
            let name = stream.clone();
            let rows = Arc::<[Row]>::from(spawn_blocking(move || with_history(&db, &name, chosen)).await??);
            let lifetime = (started.elapsed() * LIFETIME_PER_COST).clamp(LIFETIME, LONGEST_LIFETIME);
            lists.insert(stream, List { rows: rows.clone(), expires: Instant::now() + lifetime, revision });
            Ok(rows)
        };
        tokio::spawn(make).await?
    }
}

/// The stream, the offset and the limit. Clients send parameters of their own, and Mastodon takes any limit.
fn read_parameters(app: &App, head: &Parts) -> Result<(String, usize, usize)> {
    let given = Parameters::any(&head.uri)?;
    let number = |name| given.read(name, "a whole number", |text| text.parse::<usize>().ok());
    let limit = number("limit")?.unwrap_or(10).min(MAX_LIMIT);
    Ok((given.stream(&app.config.mastodon_stream)?.into(), number("offset")?.unwrap_or(0), limit))
}

/// List trending hashtags, as Mastodon does
///
/// Those that are rising come first, and then the last day's most used. There are up to 60.
#[utoipa::path(
    get, path = "/api/v1/trends/tags", tag = "trends",
    params(
        ("stream" = Option<String>, Query, description = "By default the first public stream of posts."),
        ("limit" = Option<u32>, Query, description = "By default 10, and at most 20."),
        ("offset" = Option<u32>, Query, description = "How many to pass over."),
    ),
    responses(
        (status = 200, description = "The hashtags", body = Vec<TagReply>),
        (status = 304, description = "The list still has the tag given in `If-None-Match`"),
        (status = "default", description = "There is no list", body = Problem),
    ),
)]
pub(crate) async fn tags(State(lists): State<Arc<MastodonLists>>, head: Parts) -> Handled {
    let app = lists.app.clone();
    let (stream, offset, limit) = read_parameters(&app, &head)?;
    let rows = lists.rows(stream.clone()).await?;
    let header = |name: &str| head.headers.get(name).and_then(|value| value.to_str().ok());
    let scheme = if header("x-forwarded-proto") == Some("https") { "https" } else { "http" };
    let own_page =
        format!("{scheme}://{}/?stream={stream}&item=%23", header(HOST.as_str()).unwrap_or("localhost"));
    let page = app.config.hashtag_pages.get(&stream).unwrap_or(&own_page);
    let tags = rows.iter().skip(offset).take(limit).map(|Row { name, history }| {
        let name = name.trim_start_matches('#');
        TagReply { name, url: format!("{page}{}", utf8_percent_encode(name, ESCAPED)), history }
    });
    Ok(Page::new(&Vec::from_iter(tags)).respond(&app.config, &head.headers))
}

/// List trending links, as Mastodon does
///
/// They are chosen as the hashtags are. heyday never fetches a link, so a card's title is the link without its scheme.
#[utoipa::path(
    get, path = "/api/v1/trends/links", tag = "trends",
    params(
        ("stream" = Option<String>, Query, description = "By default the first public stream of posts."),
        ("limit" = Option<u32>, Query, description = "By default 10, and at most 20."),
        ("offset" = Option<u32>, Query, description = "How many to pass over."),
    ),
    responses(
        (status = 200, description = "The links", body = Vec<LinkReply>),
        (status = 304, description = "The list still has the tag given in `If-None-Match`"),
        (status = "default", description = "There is no list", body = Problem),
    ),
)]
pub(crate) async fn links(State(lists): State<Arc<MastodonLists>>, head: Parts) -> Handled {
    let app = lists.app.clone();
    let (stream, offset, limit) = read_parameters(&app, &head)?;
    let rows = lists.rows(link_stream::of(&stream)).await?;
    let links =
        rows.iter().filter_map(|row| LinkReply::new(&row.name, &row.history)).skip(offset).take(limit);
    Ok(Page::new(&Vec::from_iter(links)).respond(&app.config, &head.headers))
}

/// Clients ask for the server's version first. 3.5.0 is the first Mastodon with both routes of trends.
pub(crate) async fn instance() -> Response {
    uncached(&serde_json::json!({"title": "heyday", "version": "3.5.0 (compatible; heyday)"}))
}
