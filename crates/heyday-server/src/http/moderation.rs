//! Moderators' routes, and deleting a post. Every change goes through the log.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use axum::http::StatusCode;
use axum::http::request::Parts;
use heyday_core::link_stream;
use heyday_db::{Action, Db, EVERY_STREAM, ModerationCommand, POSTS, StreamInfo};
use heyday_text::{fold, link};
use heyday_trend::Rule;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use utoipa::{IntoParams, ToSchema};

use crate::app::App;
use crate::http::{AppState, Handled, JsonBody, Parameters, PathPart};
use crate::json::{Id, timestamp, uncached};
use crate::problem::{Problem, Result, require};
use crate::tasks::share_command;

const ACTIONS: &str = "the actions are block, approve, alias, clear, ban and unban";
const MAX_TEXT_BYTES: usize = 1_024;
const MAX_NOTE_BYTES: usize = 200;
pub(crate) const MAX_SUBJECTS: usize = 10_000;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
pub(crate) struct Stream {
    /// By default `posts`; for `ban` and `unban`, every stream.
    stream: Option<String>,
}

pub(crate) fn stream(head: &Parts) -> Result<String> {
    // A stream's rules are its links' too.
    Ok(link_stream::owner(&Parameters::of(&head.uri, &["stream"])?.listed_stream(POSTS)?).into())
}

/// Give `term` or `terms`, or for a ban `user_id` or `user_ids`; up to 10,000.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Moderation)]
pub(crate) struct ModerationRequest {
    term: Option<Id>,
    terms: Option<Vec<Id>>,
    /// For an alias, the term that they count as.
    to: Option<Id>,
    user_id: Option<Id>,
    user_ids: Option<Vec<Id>>,
    /// For the audit trail, like the reason; up to 200 bytes.
    moderator: Option<String>,
    reason: Option<String>,
}

fn is_of_users(action: &str) -> bool {
    matches!(action, "ban" | "unban")
}

impl ModerationRequest {
    /// Takes out the terms or the users that the action is about.
    fn subjects(&mut self, action: &str) -> Result<Vec<String>> {
        let all = |one: Option<Id>, many: Option<Vec<Id>>| {
            Vec::from_iter(one.into_iter().chain(many.unwrap_or_default()).map(String::from))
        };
        let terms = all(self.term.take(), self.terms.take());
        let users = all(self.user_id.take(), self.user_ids.take());
        if is_of_users(action) {
            require(terms.is_empty() && !users.is_empty(), "give `user_id` or `user_ids`, and no term")?;
            return Ok(users);
        }
        require(users.is_empty() && !terms.is_empty(), "give `term` or `terms`, and no user")?;
        Ok(terms)
    }

    /// `keys` gives what a term is counted under.
    fn command(mut self, action: &str, keys: impl Fn(&str) -> Vec<String>) -> Result<ModerationCommand> {
        let to = self.to.take().map(String::from);
        let target = to.as_ref().map(|to| keys(to).remove(0));
        let make: &dyn Fn(String) -> Action = match action {
            "block" => &|term| Action::Block { term },
            "approve" => &|term| Action::Approve { term },
            "alias" => &|term| Action::Alias { term, to: target.clone().unwrap_or_default() },
            "clear" => &|term| Action::Clear { term },
            "ban" => &|user_id| Action::Ban { user_id },
            "unban" => &|user_id| Action::Unban { user_id },
            _ => return Err(Problem::not_found(ACTIONS)),
        };
        let mut subjects = self.subjects(action)?;
        let Self { moderator, reason, .. } = self;
        require(to.is_some() == (action == "alias"), "`to` goes with an alias, which needs it")?;
        require(subjects.len() <= MAX_SUBJECTS, "there may be up to 10,000 terms or users at a time")?;
        let are_sound =
            subjects.iter().chain(&to).all(|it| !it.trim().is_empty() && it.len() <= MAX_TEXT_BYTES);
        require(are_sound, "a term or a user's id must be 1 to 1,024 bytes long")?;
        let are_short = moderator.iter().chain(&reason).all(|note| note.len() <= MAX_NOTE_BYTES);
        require(are_short, "`moderator` and `reason` may be up to 200 bytes long")?;
        if !is_of_users(action) {
            subjects = subjects.iter().flat_map(|term| keys(term)).collect();
        }
        let is_circular = target.as_ref().is_some_and(|target| subjects.contains(target));
        require(!is_circular, "a term cannot be an alias of itself, in any spelling")?;
        Ok(ModerationCommand { actions: subjects.into_iter().map(make).collect(), moderator, reason })
    }
}

/// For a command that changes past counts, returns its position in the log.
async fn log(app: &App, stream: &str, command: ModerationCommand) -> Result<u64> {
    if app.stores.commands.is_some() {
        share_command(app, stream, &command).await?;
        return Ok(app.db()?.moderation(stream)?.last_retroactive_position());
    }
    let (sender, outcome) = oneshot::channel();
    app.db()?.moderate(stream, command, |outcome| drop(sender.send(outcome)));
    Ok(outcome.await.map_err(|_| Problem::stopping())??)
}

/// Where a live feed is the only source, a rule for the empty default stream would hide nothing.
fn check_no_feed(db: &Db) -> Result<()> {
    match db.feed_cursors().first() {
        Some((fed, ..)) => Err(Problem::bad_request(format!(
            "`{POSTS}` has had no posts, so name the stream, as in ?stream={fed}"
        ))),
        None => Ok(()),
    }
}

/// Block, approve or alias terms, or ban users
///
/// It acts on the next read of every route. `clear` takes a term's rule away. A ban also takes back what the
/// log still has of those users, and `unban` restores that. Without `stream`, both hold for every stream,
/// also those that are made later.
#[utoipa::path(
    post, path = "/v1/moderation/{action}", tag = "moderation",
    params(("action" = String, Path, description = "`block`, `approve`, `alias`, `clear`, `ban` or `unban`", example = "block"), Stream),
    request_body = ModerationRequest,
    responses(
        (status = 204, description = "It is on disk, and in force"),
        (status = "default", description = "It may not be", body = Problem),
    ),
)]
pub(crate) async fn act(
    app: AppState,
    PathPart(action): PathPart,
    head: Parts,
    JsonBody(request): JsonBody<ModerationRequest>,
) -> Result<StatusCode> {
    let stream = stream(&head)?;
    let results = app.results()?;
    let db = results.db();
    let info = db.stream(&stream)?;
    let names_stream = Parameters::any(&head.uri)?.get("stream").is_some();
    if !names_stream && !is_of_users(&action) && info.last_write.is_none() {
        check_no_feed(db)?;
    }

    let schema = app.config.schema(&stream);
    // A stream that is still empty may yet turn out to be of text.
    let keys = |term: &str| match fold(term) {
        folded if info.is_text() => {
            let page = link::key_of_address(term).filter(|_| action != "alias");
            Vec::from_iter([link::key(term).unwrap_or(folded)].into_iter().chain(page))
        }
        _ if schema.folds() => vec![schema.key_of(term)],
        folded if info.kind.is_none() && folded != term && action != "alias" => {
            let mut keys = BTreeSet::from([term.into(), link::key(term).unwrap_or(folded)]);
            keys.extend(link::key_of_address(term));
            Vec::from_iter(keys)
        }
        _ => vec![term.into()],
    };
    let command = request.command(&action, keys)?;
    let is_everywhere = is_of_users(&action) && !names_stream;
    let stream = if is_everywhere { EVERY_STREAM.into() } else { stream };
    let subjects = command.actions.len();
    let moderator = command.moderator.clone();
    let position = log(&app, &stream, command).await?;
    tracing::info!(stream, action, subjects, moderator, "moderated");
    if !matches!(&*action, "ban" | "unban" | "alias") {
        return Ok(StatusCode::NO_CONTENT);
    }
    while !db.has_rewritten_past(position) {
        if let Some(fault) = db.stats().checkpoint_fault {
            return Err(fault.into());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    for StreamInfo { name, .. } in
        db.streams().iter().filter(|it| is_everywhere || link_stream::owner(&it.name) == stream)
    {
        results.evaluator.review_queue.forget(name, db.revision());
    }
    Ok(StatusCode::NO_CONTENT)
}

/// Delete a post
///
/// It is no sample any more, and the next checkpoint takes back its counts, as far as the log has it. A later post
/// with its id is filtered. It needs the write token.
#[utoipa::path(
    delete, path = "/v1/posts/{id}", tag = "write", params(("id" = String, Path, description = "Percent-encoded"), Stream),
    responses(
        (status = 204, description = "The deletion is on disk, whether or not there was such a post"),
        (status = "default", description = "It may not be", body = Problem),
    ),
)]
pub(crate) async fn delete_post(app: AppState, PathPart(id): PathPart, head: Parts) -> Result<StatusCode> {
    let actions = vec![Action::DeletePost { id }];
    log(&app, &stream(&head)?, ModerationCommand { actions, ..ModerationCommand::default() }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = Rules)]
struct RulesReply<'a> {
    blocked: Vec<&'a str>,
    approved: Vec<&'a str>,
    /// Each term with the one that it counts as.
    aliases: BTreeMap<&'a str, &'a str>,
    banned: Vec<&'a str>,
}

/// List the rules in force
#[utoipa::path(
    get, path = "/v1/moderation/rules", tag = "moderation", params(Stream),
    responses((status = 200, description = "The rules", body = RulesReply), (status = "default", description = "There is no answer", body = Problem)),
)]
pub(crate) async fn rules(app: AppState, head: Parts) -> Handled {
    let moderation = app.db()?.moderation(&stream(&head)?)?;
    let mut reply = RulesReply { banned: moderation.banned().collect(), ..RulesReply::default() };
    for (term, rule) in moderation.rules.iter() {
        match rule {
            Rule::Block => reply.blocked.push(term),
            Rule::Approve => reply.approved.push(term),
            Rule::Alias(to) => drop(reply.aliases.insert(term, to)),
        }
    }
    Ok(uncached(&reply))
}

/// It also has `action`, and `term`, `to` or `user_id` as in the request. An `erase` names nobody.
#[derive(Serialize, ToSchema)]
struct Decision<'a> {
    #[schema(format = DateTime, value_type = String)]
    at: Option<String>,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    action: serde_json::Value,
    #[schema(required)]
    moderator: Option<&'a str>,
    #[schema(required)]
    reason: Option<&'a str>,
}

/// Give the audit trail
#[utoipa::path(
    get, path = "/v1/moderation/audit", tag = "moderation", params(Stream),
    responses(
        (status = 200, description = "The latest 10,000 decisions, newest first", body = Vec<Decision>),
        (status = "default", description = "There is no answer", body = Problem),
    ),
)]
pub(crate) async fn audit(app: AppState, head: Parts) -> Handled {
    let trail = app.db()?.moderation(&stream(&head)?)?.trail;
    let decisions = trail.iter().rev().map(|decision| Decision {
        at: timestamp(decision.time),
        action: match &decision.action {
            // Its pseudonym has the key.
            Action::Erase(_) => serde_json::json!({"action": "erase"}),
            action => serde_json::json!(action),
        },
        moderator: decision.moderator.as_deref(),
        reason: decision.reason.as_deref(),
    });
    Ok(uncached(&Vec::from_iter(decisions)))
}
