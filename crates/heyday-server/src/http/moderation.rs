//! Moderators' routes, and deleting a post. Every change goes through the log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::State;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use heyday_db::{Action, EVERY_STREAM, ModerationCommand, POSTS, StreamInfo};
use heyday_text::fold;
use heyday_trend::Rule;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;
use utoipa::{IntoParams, ToSchema};

use crate::app::App;
use crate::backend::local::review_queue::{Held, hourly_trends};
use crate::http::body::JsonBody;
use crate::http::parameters::{Parameters, PathPart};
use crate::json::{Id, timestamp, uncached};
use crate::problem::Problem;
use crate::tasks::shared_commands::share_command;

const MAX_TEXT_BYTES: usize = 1_024;
const MAX_NOTE_BYTES: usize = 200;
const MAX_SUBJECTS: usize = 10_000;

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what the routes read")]
struct Stream {
    /// By default `posts`; for `ban` and `unban`, every stream.
    stream: Option<String>,
}

fn stream(head: &Parts) -> Result<String, Problem> {
    Ok(Parameters::of(&head.uri, &["stream"])?.stream(POSTS)?.into())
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

impl ModerationRequest {
    /// `keys` gives what a term is counted under.
    fn command(
        self,
        action: &str,
        keys: impl Fn(String) -> Vec<String>,
    ) -> Result<ModerationCommand, Problem> {
        let all = |one: Option<Id>, many: Option<Vec<Id>>| {
            Vec::from_iter(one.into_iter().chain(many.into_iter().flatten()).map(String::from))
        };
        let terms = all(self.term, self.terms);
        let users = all(self.user_id, self.user_ids);
        let to = self.to.map(String::from);
        let is_of_users = matches!(action, "ban" | "unban");
        let (subjects, others) = if is_of_users { (users, terms) } else { (terms, users) };
        let make: &dyn Fn(String) -> Action = match action {
            "block" => &|term| Action::Block { term },
            "approve" => &|term| Action::Approve { term },
            "alias" => &|term| Action::Alias { term, to: keys(to.clone().unwrap_or_default()).remove(0) },
            "clear" => &|term| Action::Clear { term },
            "ban" => &|user_id| Action::Ban { user_id },
            "unban" => &|user_id| Action::Unban { user_id },
            _ => {
                return Err(Problem::not_found(
                    "the actions are block, approve, alias, clear, ban and unban",
                ));
            }
        };
        let is_sound = |text: &String| !text.trim().is_empty() && text.len() <= MAX_TEXT_BYTES;
        let why = match (subjects.len(), action == "alias", &to) {
            _ if !others.is_empty() || subjects.is_empty() => match is_of_users {
                true => "give `user_id` or `user_ids`, and no term",
                false => "give `term` or `terms`, and no user",
            },
            (_, true, None) | (_, false, Some(_)) => "`to` goes with an alias, which needs it",
            (len, ..) if len > MAX_SUBJECTS => "there may be up to 10,000 terms or users at a time",
            _ if !subjects.iter().chain(&to).all(is_sound) => {
                "a term or a user's id must be 1 to 1,024 bytes long"
            }
            _ if self.moderator.iter().chain(&self.reason).any(|note| note.len() > MAX_NOTE_BYTES) => {
                "`moderator` and `reason` may be up to 200 bytes long"
            }
            (.., Some(to)) if subjects.iter().any(|term| keys(term.clone())[0] == keys(to.clone())[0]) => {
                "a term cannot be an alias of itself, in any spelling"
            }
            _ => {
                let subjects = subjects
                    .into_iter()
                    .flat_map(|subject| if is_of_users { vec![subject] } else { keys(subject) });
                return Ok(ModerationCommand {
                    actions: subjects.map(make).collect(),
                    moderator: self.moderator,
                    reason: self.reason,
                });
            }
        };
        Err(Problem::bad_request(why))
    }
}

/// For a ban or an alias, returns its position in the log.
async fn log(app: &App, stream: &str, command: ModerationCommand) -> Result<u64, Problem> {
    if let Some(commands) = &app.stores.commands {
        share_command(app, commands, stream, &command).await?;
        return Ok(app.db()?.moderation(stream)?.last_retroactive_position());
    }
    let (sender, outcome) = oneshot::channel();
    app.db()?.moderate(stream, command, |outcome| drop(sender.send(outcome)));
    Ok(outcome.await.map_err(|_| Problem::stopping())??)
}

/// Block, approve or alias terms, or ban users
///
/// It acts on the next read of every route. `clear` takes a term's rule away. A ban also takes back what the
/// log still has of those users, which `unban` does not restore. Without `stream`, both hold for every stream,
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
    State(app): State<Arc<App>>,
    PathPart(action): PathPart,
    head: Parts,
    JsonBody(request): JsonBody<ModerationRequest>,
) -> Result<Response, Problem> {
    let stream = stream(&head)?;
    let results = app.results()?;
    let db = results.db();
    let info = db.stream(&stream)?;
    let is_text = info.is_text();
    let is_settled = info.kind.is_some();
    // A stream that is still empty may yet turn out to be of text.
    let keys = |term: String| match fold(&term) {
        folded if is_text => vec![folded],
        folded if !is_settled && folded != term && action != "alias" => vec![term, folded],
        _ => vec![term],
    };
    let command = request.command(&action, keys)?;
    let is_everywhere = matches!(&*action, "ban" | "unban")
        && Parameters::of(&head.uri, &["stream"])?.get("stream").is_none();
    let stream = if is_everywhere { EVERY_STREAM.into() } else { stream };
    let (subjects, moderator) = (command.actions.len(), command.moderator.clone());
    let position = log(&app, &stream, command).await?;
    tracing::info!(stream, action, subjects, moderator, "moderated");
    while matches!(&*action, "ban" | "alias") && !db.has_rewritten_past(position) {
        if let Some(fault) = db.stats().checkpoint_fault {
            return Err(fault.into());
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    if action == "ban" {
        for StreamInfo { name, .. } in db.streams().iter().filter(|it| is_everywhere || it.name == stream) {
            results.evaluator.review_queue.forget(name, db.revision());
        }
    }
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// Stop showing a post as a sample
///
/// Its terms still count. It needs the write token.
#[utoipa::path(
    delete, path = "/v1/posts/{id}", tag = "write", params(("id" = String, Path, description = "Percent-encoded"), Stream),
    responses(
        (status = 204, description = "It is not shown any more, if it ever was"),
        (status = "default", description = "It may still be", body = Problem),
    ),
)]
pub(crate) async fn delete_post(
    State(app): State<Arc<App>>,
    PathPart(id): PathPart,
    head: Parts,
) -> Result<Response, Problem> {
    let actions = vec![Action::DeletePost { id }];
    log(&app, &stream(&head)?, ModerationCommand { actions, ..ModerationCommand::default() }).await?;
    Ok(StatusCode::NO_CONTENT.into_response())
}

/// List the terms that are held for review
///
/// Those of the overall list, and of any other that was read in the last ten minutes, by falling count.
#[utoipa::path(
    get, path = "/v1/moderation/queue", tag = "moderation", params(Stream),
    responses((status = 200, description = "The terms", body = Vec<Held>), (status = "default", description = "There is no answer", body = Problem)),
)]
pub(crate) async fn queue(State(app): State<Arc<App>>, head: Parts) -> Result<Response, Problem> {
    let stream = stream(&head)?;
    let results = app.results()?;
    results.get(&hourly_trends(&stream)).await?;
    let (rules, is_text) = app.backend.rules(&stream)?;
    let mut held = results.evaluator.review_queue.held(&stream);
    held.retain(|held| {
        rules.get(held.term.as_bytes()).is_none() && !rules.is_blocked(held.term.as_bytes(), is_text)
    });
    held.iter_mut().for_each(|held| held.sample_ids.retain(|id| !app.backend.is_deleted(&stream, id)));
    held.sort_by_key(|held| std::cmp::Reverse(held.count));
    Ok(uncached(StatusCode::OK, &held))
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
pub(crate) async fn rules(State(app): State<Arc<App>>, head: Parts) -> Result<Response, Problem> {
    let moderation = app.db()?.moderation(&stream(&head)?)?;
    let mut reply = RulesReply { banned: moderation.banned().collect(), ..RulesReply::default() };
    for (term, rule) in moderation.rules.iter() {
        match rule {
            Rule::Block => reply.blocked.push(term),
            Rule::Approve => reply.approved.push(term),
            Rule::Alias(to) => drop(reply.aliases.insert(term, to)),
        }
    }
    Ok(uncached(StatusCode::OK, &reply))
}

/// It also has `action`, and `term`, `to` or `user_id` as in the request.
#[derive(Serialize, ToSchema)]
struct Decision<'a> {
    #[schema(format = DateTime, value_type = String)]
    at: Option<String>,
    #[serde(flatten)]
    #[schema(value_type = Object)]
    action: &'a Action,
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
pub(crate) async fn audit(State(app): State<Arc<App>>, head: Parts) -> Result<Response, Problem> {
    let trail = app.db()?.moderation(&stream(&head)?)?.trail;
    let decisions = trail.iter().rev().map(|decision| Decision {
        at: timestamp(Some(decision.time)),
        action: &decision.action,
        moderator: decision.moderator.as_deref(),
        reason: decision.reason.as_deref(),
    });
    Ok(uncached(StatusCode::OK, &Vec::from_iter(decisions)))
}
