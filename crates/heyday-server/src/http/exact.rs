//! Exact daily counts, from the tables that recounts have published. Nothing here is an estimate.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use heyday_core::Scope;
use heyday_db::{ExactFacts, ExactTable};
use heyday_input::text::json_string;
use heyday_query::ReadError;
use heyday_text::fold;
use heyday_trend::Rules;
use jiff::civil::Date;
use serde::Serialize;
use tokio::sync::{Semaphore, SemaphorePermit, mpsc};
use tokio::task::spawn_blocking;
use utoipa::ToSchema;

use crate::app::App;
use crate::config::EVENTS;
use crate::http::parameters::Parameters;
use crate::http::query::scope_in;
use crate::json::timestamp;
use crate::payout_csv::payout_cell;
use crate::problem::Problem;
use crate::replies::page::Page;

const PARAMETERS: [&str; 11] = [
    "day", "item_id", "stream", "revision", "count", "format", "region", "category", "lang", "scope", "woeid",
];
/// So many look-ups, and so many files, are read at once. Each holds a row group.
static LOOK_UPS: Semaphore = Semaphore::const_new(2);
static FILES: Semaphore = Semaphore::const_new(2);
const PATIENCE: Duration = Duration::from_secs(10);
const PART_BYTES: usize = 64 << 10;

/// A format that has every item.
#[derive(Clone, Copy, PartialEq, Eq)]
enum FileFormat {
    Csv,
    JsonLines,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Exact)]
struct Reply<'a> {
    #[schema(format = Date)]
    day: String,
    /// From 1. A day gets a new one whenever any of its counts changes.
    revision: u32,
    latest_revision: u32,
    #[schema(format = DateTime, value_type = String)]
    recounted_at: Option<String>,
    /// The revision has every event that was received before this time. Null if the archive did not say.
    #[schema(format = DateTime, required)]
    archived_until: Option<String>,
    /// `field=value`, or null for everything.
    #[schema(required)]
    scope: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    item_id: Option<&'a str>,
    /// Only with an item.
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
    /// The sum of all items' counts. Only without an item, like the next two.
    #[serde(skip_serializing_if = "Option::is_none")]
    total: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<u64>,
    /// The folder of its Parquet files, within the archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    table: Option<String>,
}

fn unavailable(error: impl std::fmt::Display) -> Problem {
    tracing::warn!(error = format!("{error:#}"), "an exact table cannot be read");
    Problem::unavailable("the archive cannot be read; the server's messages say why")
}

async fn turn(turns: &'static Semaphore) -> Result<SemaphorePermit<'static>, Problem> {
    let turn = tokio::time::timeout(PATIENCE, turns.acquire()).await.ok().and_then(Result::ok);
    turn.ok_or_else(|| {
        Problem::new(StatusCode::TOO_MANY_REQUESTS, "others are reading exact counts; try again")
    })
}

/// Give a day's exact counts
///
/// Repeats and banned users are left out. It needs `--archive`, and gives 404 until all of the day has been archived and
/// recounted.
#[utoipa::path(
    get, path = "/v1/exact", tag = "read",
    params(
        ("day" = String, Query, format = Date, description = "In UTC.", example = "2026-03-01"),
        ("item_id" = Option<String>, Query, description = "Without it, the reply describes the day's table."),
        ("stream" = Option<String>, Query, description = "By default `events`."),
        ("revision" = Option<u32>, Query, minimum = 1, description = "By default the latest."),
        ("count" = Option<String>, Query, description = "`events`, the default, or `users` for each user once."),
        ("format" = Option<String>, Query, description = "`json`, the default; for every item, `jsonl` for programs or `csv` for spreadsheets."),
        ("region" = Option<String>, Query, description = "As for a list, like `category`, `lang` and `scope`."),
        ("category" = Option<String>, Query), ("lang" = Option<String>, Query), ("scope" = Option<String>, Query),
    ),
    responses(
        (status = 200, description = "The counts", content((Reply = "application/json"), (String = "application/x-ndjson"), (String = "text/csv"))),
        (status = 304, description = "The answer still has the tag given in `If-None-Match`"),
        (status = 404, description = "That day has no such revision", body = Problem),
        (status = "default", description = "There is no answer", body = Problem),
    ),
)]
pub(crate) async fn exact(State(app): State<Arc<App>>, head: Parts) -> Result<Response, Problem> {
    let parameters = Parameters::of(&head.uri, &PARAMETERS)?;
    let by_users =
        parameters.read("count", "`events` or `users`", |text| match &*text.to_ascii_lowercase() {
            "events" => Some(false),
            "users" => Some(true),
            _ => None,
        })?;
    let by_users = by_users.unwrap_or(false);
    let file_format =
        parameters.read("format", "`json`, `jsonl` or `csv`", |text| match &*text.to_ascii_lowercase() {
            "json" => Some(None),
            "jsonl" => Some(Some(FileFormat::JsonLines)),
            "csv" => Some(Some(FileFormat::Csv)),
            _ => None,
        })?;
    let file_format = file_format.flatten();
    let day =
        parameters.read("day", "a date such as 2026-03-01", |text| Date::strptime("%Y-%m-%d", text).ok())?;
    let day = day.ok_or_else(|| Problem::bad_request("give a `day`, such as 2026-03-01"))?;
    let revision = parameters
        .read("revision", "a whole number from 1", |text| text.parse().ok().filter(|&it| it > 0))?;
    let stream = parameters.stream(EVENTS)?.to_owned();
    let item = parameters.get("item_id");
    let scope = scope_in(&parameters, &app.config, &stream)?;
    match (file_format.is_some(), item) {
        (true, Some(_)) => {
            return Err(Problem::bad_request("that `format` has every item, so give no `item_id`"));
        }
        (false, None) if !scope.is_world() => {
            return Err(Problem::bad_request("with a scope, give `item_id`, `format=jsonl` or `format=csv`"));
        }
        _ => {}
    }

    let tables = app.stores.exact.clone().ok_or_else(|| Problem::not_found("exact counts need --archive"))?;

    // Another server may have archived a stream that this one has never seen.
    let (rules, is_text) = match app.backend.rules(&stream) {
        Err(problem) if problem.is_not_found() => Default::default(),
        found => found?,
    };
    let turn = turn(if file_format.is_some() { &FILES } else { &LOOK_UPS }).await?;
    let number = (day - Date::constant(1970, 1, 1)).get_days();
    let found = spawn_blocking(move || (tables.day(&stream, number.into(), by_users, revision), turn)).await;
    let (table, turn) = found.map_err(unavailable)?;
    let table = table.map_err(unavailable)?.ok_or_else(|| match (revision, by_users) {
        (Some(revision), _) => {
            Problem::not_found(format!("{day} has no revision {revision} with all of its events"))
        }
        (None, true) => Problem::not_found(format!(
            "{day} has not been recounted by users; set the stream's `once_per_user`"
        )),
        (None, false) => Problem::not_found(format!("{day} has not been recounted whole yet")),
    })?;
    let ExactFacts {
        revision,
        latest_revision,
        recounted_at,
        archived_until,
        total,
        items,
        folder,
        has_terms,
    } = table.facts();
    let is_text = has_terms || is_text && app.local().is_ok();
    let archived_until = timestamp(archived_until);
    if let Some(format) = file_format {
        let (extension, content_type) = match format {
            FileFormat::Csv => ("csv", "text/csv; charset=utf-8"),
            FileFormat::JsonLines => ("jsonl", "application/x-ndjson"),
        };
        let name = format!("attachment; filename=\"heyday-{day}-revision-{revision}.{extension}\"");
        let headers =
            [("content-type", content_type), ("cache-control", "no-store"), ("content-disposition", &name)];
        let watermark = archived_until.map(|time| [("heyday-archived-until", time)]);
        return Ok((headers, watermark, file(table, format, scope, (rules, is_text), turn)).into_response());
    }

    let item = item.map(|item| if is_text { fold(item) } else { item.into() });
    let mut count = None;
    if let Some(item) = item.clone() {
        if rules.is_blocked(item.as_bytes(), is_text) {
            return Err(ReadError::Blocked.into());
        }
        let (scope, look_up) = (scope.clone(), move |scope: Scope| (table.count(&item, &scope), turn).0);
        count = Some(spawn_blocking(|| look_up(scope)).await.map_err(unavailable)?.map_err(unavailable)?);
    }
    let reply = Reply {
        day: day.to_string(),
        revision,
        latest_revision,
        recounted_at: timestamp(Some(recounted_at)),
        archived_until,
        scope: (!scope.is_world()).then_some(&*scope),
        item_id: item.as_deref(),
        count,
        total: count.is_none().then_some(total),
        items: count.is_none().then_some(items),
        table: count.is_none().then_some(folder),
    };
    Ok(Page::new(&reply).respond(&app.config, &head.headers))
}

/// A failure breaks the connection off, so that part of a file cannot pass for all of it.
fn file(
    table: Box<dyn ExactTable>,
    format: FileFormat,
    scope: Scope,
    (rules, is_text): (Arc<Rules>, bool),
    turn: SemaphorePermit<'static>,
) -> Body {
    let (sender, mut parts) = mpsc::channel::<io::Result<Bytes>>(1);
    spawn_blocking(move || {
        let _turn = turn;
        let mut text = if format == FileFormat::Csv { b"item_id,count\n".to_vec() } else { Vec::new() };
        let read = table.each(&scope, &mut |item, count| {
            if rules.is_blocked(item.as_bytes(), is_text) {
                return Ok(());
            }
            match format {
                FileFormat::Csv => writeln!(text, "{},{count}", payout_cell(item))?,
                FileFormat::JsonLines => {
                    writeln!(text, r#"{{"item_id":{},"count":{count}}}"#, json_string(item.as_bytes()))?
                }
            }
            if text.len() >= PART_BYTES {
                sender.blocking_send(Ok(std::mem::take(&mut text).into()))?;
            }
            Ok(())
        });
        if !sender.is_closed() {
            let failure = |error| io::Error::other(format!("{:?}", unavailable(error)));
            sender.blocking_send(read.map(|()| text.into()).map_err(failure)).ok();
        }
    });
    Body::from_stream(futures_util::stream::poll_fn(move |context| parts.poll_recv(context)))
}
