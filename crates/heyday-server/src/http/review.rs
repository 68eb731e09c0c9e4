//! The queue of what is held for review, and the accounts behind a campaign.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::request::Parts;
use heyday_core::link_stream;
use heyday_db::CampaignPosts;
use heyday_text::link;
use heyday_trend::Suspects;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use utoipa::ToSchema;

use crate::app::App;
use crate::backend::local::{Held, hourly_trends, one_row_for_each_campaign};
use crate::http::moderation::{MAX_SUBJECTS, Stream, stream};
use crate::http::{AppState, Handled, PathPart};
use crate::json::uncached;
use crate::problem::{Problem, Result};

const SHOWN_POSTS: usize = 20;
const PATIENCE: Duration = Duration::from_secs(10);
/// A search reads much of the log.
static SEARCHES: Semaphore = Semaphore::const_new(1);

/// By falling count.
async fn rows(app: &App, stream: &str) -> Result<Vec<Held>> {
    let results = app.results()?;
    results.get(&hourly_trends(stream)).await?;
    let (rules, is_text) = app.backend.rules(stream)?;
    let mut held = results.evaluator.review_queue.held(stream);
    let is_undecided = |term: &[u8]| rules.get(term).is_none() && !rules.is_blocked(term, is_text);
    held.retain(|held| is_undecided(held.term.as_bytes()));
    held.sort_by_key(|held| Reverse(held.count));
    Ok(one_row_for_each_campaign(held))
}

/// List what is held for review
///
/// That of the overall list, and of any other that was read in the last ten minutes, by falling count. A campaign has
/// one row, however many terms it pushes.
#[utoipa::path(
    get, path = "/v1/moderation/queue", tag = "moderation", params(Stream),
    responses((status = 200, description = "The rows", body = Vec<Held>), (status = "default", description = "There is no answer", body = Problem)),
)]
pub(crate) async fn queue(app: AppState, head: Parts) -> Handled {
    let stream = stream(&head)?;
    let mut held = rows(&app, &stream).await?;
    if app.db()?.has_stream(&link_stream::of(&stream)) {
        held.extend(rows(&app, &link_stream::of(&stream)).await?);
        held.sort_by_key(|held| Reverse(held.count));
    }
    for held in &mut held {
        held.sample_ids.retain(|id| !app.backend.is_deleted(&stream, id));
    }
    Ok(uncached(&held))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Campaign)]
struct CampaignReply<'a> {
    terms: &'a [String],
    /// Up to 10,000, those with most suspect posts first.
    accounts: Vec<Account<'a>>,
    /// The ids of the latest 20 suspect posts.
    post_ids: Vec<&'a str>,
    /// False if there may be more accounts, since a limit was reached or workers sent only samples.
    complete: bool,
}

#[derive(Serialize, ToSchema)]
struct Account<'a> {
    user_id: &'a str,
    /// How many suspect posts it wrote.
    posts: u32,
}

impl<'a> CampaignReply<'a> {
    fn new(terms: &'a [String], suspects: &Suspects, found: &'a CampaignPosts) -> Self {
        let posts = suspects.posts_among(&found.posts, |user| found.all_posts_of(user));
        let mut by_user = BTreeMap::<&str, u32>::new();
        for post in &posts {
            *by_user.entry(&post.user).or_default() += 1;
        }
        let mut accounts =
            Vec::from_iter(by_user.into_iter().map(|(user_id, posts)| Account { user_id, posts }));
        let complete = found.is_whole && accounts.len() <= MAX_SUBJECTS;
        accounts.sort_by_key(|account| Reverse(account.posts));
        accounts.truncate(MAX_SUBJECTS);
        let ids = posts.iter().rev().map(|post| &*post.id).filter(|id| !id.is_empty());
        Self { terms, accounts, post_ids: ids.take(SHOWN_POSTS).collect(), complete }
    }
}

/// List a campaign's suspect accounts and posts
///
/// They are those that fit its signal, in most of their posts. People who merely used one of its terms are left out.
#[utoipa::path(
    get, path = "/v1/moderation/queue/{term}", tag = "moderation",
    params(("term" = String, Path, description = "Any of the campaign's terms, percent-encoded"), Stream),
    responses(
        (status = 200, description = "The campaign", body = CampaignReply),
        (status = 404, description = "The term is not held as a campaign", body = Problem),
        (status = "default", description = "There is no answer", body = Problem),
    ),
)]
pub(crate) async fn campaign(app: AppState, PathPart(term): PathPart, head: Parts) -> Handled {
    let mut stream = stream(&head)?;
    if link::is_link(&term) && app.db()?.has_stream(&link_stream::of(&stream)) {
        stream = link_stream::of(&stream);
    }
    let (rules, is_text) = app.backend.rules(&stream)?;
    let key = app.config.key_of(&stream, is_text, &term);
    let has_it = |held: &Held| held.terms.iter().any(|term| term.as_bytes() == rules.target(key.as_bytes()));
    let row = rows(&app, &stream).await?.into_iter().find(has_it);
    let Some(Held { terms, suspects: Some(suspects), window_start, .. }) = row else {
        return Err(Problem::not_found("that term is not held as a campaign"));
    };
    let turn = timeout(PATIENCE, SEARCHES.acquire()).await;
    let turn = turn.map_err(|_| Problem::too_many("other campaigns are being searched for; try again"))?;
    let db = app.db()?.clone();
    let search = move || {
        let _turn = turn;
        let keys = Vec::from_iter(terms.iter().map(String::as_bytes));
        let found = db.campaign_posts(&stream, &keys, window_start)?;
        Ok(uncached(&CampaignReply::new(&terms, &suspects, &found)))
    };
    tokio::task::spawn_blocking(search).await?
}
