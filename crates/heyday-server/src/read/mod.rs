//! Lists, live lists and items.

mod item;
pub(crate) mod live;
mod maker;
mod page;
mod query;
mod replies;
mod results;

use std::sync::Arc;

use axum::http::request::Parts;
use axum::response::Response;

use self::item::ItemReply;
pub(crate) use self::maker::{Answer, Content, Maker};
pub(crate) use self::page::{Page, etag_of, has_etag};
use self::query::{Cut, ListParameters, WindowParameters};
pub(crate) use self::query::{HOUR_MICROS, Query, Subject, formula, micros, scope_in, scope_of};
use self::replies::ListReply;
pub(crate) use self::replies::{Recounted, Setting, timestamp};
pub(crate) use self::results::{ByBytes, ResultCache, yield_to_others};
use crate::app::{App, Role};
use crate::parameters::path_part;
use crate::problem::Problem;

pub(crate) const ITEMS: &str = "/v1/items/";

/// The answer for somebody who asked.
pub(crate) async fn answer(app: &App, query: &mut Query) -> Result<Arc<Answer>, Problem> {
    let answer = match &app.role {
        Role::Serve(_) => {
            let results = &app.store()?.results;
            // Making the trend list is what puts a term on hold.
            if query.is_public && app.rules(&query.stream)?.1 {
                results.get(&mut query.trend_list()).await?;
            }
            results.get(query).await?
        }
        Role::Api(remote) => remote.answer(app, query).await?,
    };
    app.metrics.observe_age(answer.behind + answer.started.elapsed());
    Ok(answer)
}

fn page_of(answer: &Answer, query: &Query, cut: Cut) -> Page {
    match &answer.content {
        Content::Page(page) | Content::ByCount(page, ..) => page.clone(),
        Content::TrendList(coverage, trend_list) => {
            Page::new(&ListReply::rising(Setting::new(coverage, &query.scope), trend_list, cut))
        }
        _ => unreachable!("a list was asked for"),
    }
}

/// List the leading items
///
/// Also served at `/trending`. An acknowledged event shows within a second.
#[utoipa::path(
    get, path = "/v1/trending", tag = "read",
    params(WindowParameters, ListParameters),
    responses(
        (status = 200, description = "The list", body = ListReply),
        (status = 304, description = "The list still has the tag given in `If-None-Match`"),
        (status = 404, description = "There is no such stream, or no counts are kept of that window", body = Problem),
        (status = "default", description = "There is no list", body = Problem),
    ),
)]
pub(crate) async fn trending(app: &App, head: &Parts) -> Result<Response, Problem> {
    let (mut query, cut) = Query::of_list(head, &app.config)?;
    let answer = answer(app, &mut query).await?;
    Ok(page_of(&answer, &query, cut).respond(&app.config, &head.headers))
}

/// Look up any item, and say why it is or is not trending
#[utoipa::path(
    get, path = "/v1/items/{item}", tag = "read",
    params(("item" = String, Path, description = "Percent-encoded"), WindowParameters),
    responses(
        (status = 200, description = "The bounds on its count", body = ItemReply),
        (status = 304, description = "The answer still has the tag given in `If-None-Match`"),
        (status = "default", description = "There is no answer", body = Problem),
    ),
)]
pub(crate) async fn item(app: &App, head: &Parts) -> Result<Response, Problem> {
    let mut query = Query::of_item(head, &app.config, path_part(&head.uri, ITEMS, "")?)?;
    let mut for_trends = query.trend_list();
    let results = &app.store()?.results;
    let (trend_list, answer) = tokio::join!(results.get(&mut for_trends), answer(app, &mut query));
    let (answer, trend_list) = (answer?, trend_list?);
    let (Content::Item(coverage, item_count), Some((_, trend_list))) =
        (&answer.content, trend_list.trend_list())
    else {
        unreachable!("these were asked for")
    };
    let name = results.maker.names(&query.stream, [&*item_count.figures.key].into_iter()).pop();
    let reply =
        ItemReply::new(Setting::new(coverage, &query.scope), item_count, name, trend_list, query.is_public);
    Ok(Page::new(&reply).respond(&app.config, &head.headers))
}
