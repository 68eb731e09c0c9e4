//! Commands that replicas share. Each goes to the shared log first, and every process follows that.
//!
//! A process notices that the database was replaced or restored when the last command that it read is no longer there.
//! `recovery` then brings the two into agreement.

mod merge;
mod recovery;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use heyday_db::{
    Action, CommandCursor, CommandLog, Counts, EVERY_STREAM, ModerationCommand, Progress, Record,
    SharedCommand, wall_clock,
};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use crate::app::{App, Role};
use crate::breaker::{Guarded, PATIENTLY};
use crate::problem::Problem;

/// A server stores its cursor as the offsets of this source: the next number, and the time.
const SOURCE: &str = "orders";
const NEXT_NUMBER: i32 = 0;
const WRITTEN_AT: i32 = 1;
const POLL: Duration = Duration::from_millis(200);
const QUICK_POLL: Duration = Duration::from_millis(10);
/// For so long after the start, a request waits for the commands rather than being refused.
const START_PATIENCE: Duration = Duration::from_secs(5);

type Log = Guarded<dyn CommandLog>;

/// How a process stands with the shared log.
pub(crate) struct Following {
    started: Instant,
    is_loaded: AtomicBool,
    /// Numbers from before a recovery cannot be compared with those after it.
    recoveries: AtomicU64,
}

fn unavailable(why: &str) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, why)
}

impl Following {
    pub fn new(has_log: bool) -> Self {
        Self { started: Instant::now(), is_loaded: AtomicBool::new(!has_log), recoveries: AtomicU64::new(0) }
    }

    /// Whether every command from before the start is in force. Until then, any list could show a blocked term.
    pub fn is_loaded(&self) -> bool {
        self.is_loaded.load(Ordering::SeqCst)
    }

    pub fn check(&self) -> Result<(), Problem> {
        if self.is_loaded() {
            return Ok(());
        }
        Err(unavailable("moderators' orders have not been read from the store `postgres` yet"))
    }

    /// The same, but just after the start it waits for them.
    pub async fn wait(&self) -> Result<(), Problem> {
        while !self.is_loaded() && self.started.elapsed() < START_PATIENCE {
            sleep(QUICK_POLL).await;
        }
        self.check()
    }
}

/// The last command that was carried out, unless the folder has never shared any.
fn followed(counts: &Counts) -> Option<CommandCursor> {
    let offsets = counts.offsets().remove(SOURCE)?;
    Some(CommandCursor {
        number: offsets.get(&NEXT_NUMBER).map_or(0, |next| next - 1),
        written_at: offsets.get(&WRITTEN_AT).copied().unwrap_or(0),
    })
}

/// Returns once this server has carried the command out.
pub(super) async fn give(
    app: &App,
    log: &Log,
    stream: &str,
    command: &ModerationCommand,
) -> Result<(), Problem> {
    let counts = &app.store()?.pipeline.counts;
    app.following.wait().await?;
    counts.check(stream, command)?;
    let recoveries = app.following.recoveries.load(Ordering::SeqCst);
    let cursor = || followed(counts).unwrap_or_default();
    let replaced = || unavailable("the store `postgres` was just replaced or restored; send the order again");
    let number =
        log.call(PATIENTLY, |log| log.append(cursor(), stream, command)).await?.ok_or_else(replaced)?;
    let is_done = async {
        while cursor().number < number {
            sleep(QUICK_POLL).await;
        }
    };
    let waited = timeout(PATIENTLY, is_done).await;
    if app.following.recoveries.load(Ordering::SeqCst) != recoveries {
        return Err(replaced());
    }
    waited.map_err(|_| unavailable("the order is stored, but this server has not carried it out yet"))
}

/// Whether the folder has taken commands since it last followed the log, as when it ran without the database for a time.
fn has_unshared_commands(app: &App) -> bool {
    let Ok(store) = app.store() else { return false };
    let counts = &store.pipeline.counts;
    let Some(cursor) = followed(counts) else { return false };
    counts.streams().iter().any(|(stream, _)| {
        let trail = counts.moderation(stream).unwrap_or_default().trail;
        trail.back().is_some_and(|last| last.time > cursor.written_at)
    })
}

/// Runs for as long as the process does.
pub(crate) async fn follow(app: Arc<App>) {
    let Some(log) = &app.commands else { return };
    if has_unshared_commands(&app) {
        while recovery::recover(&app, log).await.is_err() {
            sleep(POLL).await;
        }
    }
    loop {
        let has_more = follow_page(&app, log).await.unwrap_or(false);
        if !has_more {
            sleep(POLL).await;
        }
    }
}

/// Returns whether there is more to read at once.
async fn follow_page(app: &App, log: &Log) -> Result<bool, Problem> {
    let cursor = match &app.role {
        Role::Serve(_) => followed(&app.store()?.pipeline.counts),
        Role::Api(remote) => Some(*remote.cursor.lock()),
    };
    let Some(cursor) = cursor else {
        join(app, log).await?;
        return Ok(true);
    };
    let Some(page) = log.call(PATIENTLY, |log| log.after(cursor)).await? else {
        app.following.recoveries.fetch_add(1, Ordering::SeqCst);
        recovery::recover(app, log).await?;
        return Ok(true);
    };
    if page.end != cursor {
        carry_out(app, page.commands, Some(page.end)).await?;
    }
    if page.is_last {
        app.following.is_loaded.store(true, Ordering::SeqCst);
    }
    Ok(!page.is_last)
}

/// Carries out some commands, and moves the cursor in the same step.
async fn carry_out(
    app: &App,
    commands: Vec<SharedCommand>,
    cursor: Option<CommandCursor>,
) -> Result<(), Problem> {
    if let Role::Api(remote) = &app.role {
        for command in commands {
            remote.apply_command(command);
        }
        if let Some(cursor) = cursor {
            *remote.cursor.lock() = cursor;
        }
        return Ok(());
    }
    let (pipeline, meta_db) = (app.store()?.pipeline.clone(), app.local()?.meta_db.clone());
    let write = move || {
        // A block must not wait for a metadata database that is full or damaged.
        if let Err(error) = meta_db.note_deletions(&commands) {
            tracing::error!(%error, "this server could not keep its copy of some deletions of posts");
        }
        let mut records = Vec::new();
        for SharedCommand { stream, time, command } in commands {
            records.push(Record { stream, arrival: time, command: Some(command), ..Record::default() });
        }
        if let Some(CommandCursor { number, written_at }) = cursor {
            let offsets = BTreeMap::from([(NEXT_NUMBER, number + 1), (WRITTEN_AT, written_at)]);
            let progress = Some(Progress { source: SOURCE.into(), offsets });
            records.push(Record { arrival: wall_clock(), progress, ..Record::default() });
        }
        pipeline.feed(records)
    };
    spawn_blocking(write).await.map_err(|_| Problem::stopping())??;
    Ok(())
}

/// Shares the rules that the folder had before, and begins to follow the log from its start.
async fn join(app: &App, log: &Log) -> Result<(), Problem> {
    let (counts, start) = (&app.store()?.pipeline.counts, CommandCursor::default());
    let all = counts.all_moderation();
    // The bans of every stream come first, so each stream then lifts those that it has lifted.
    for (stream, moderation) in &all {
        let (mut actions, banned) = (moderation.actions(), BTreeSet::from_iter(moderation.banned()));
        let lifted = all[EVERY_STREAM].banned().filter(|user| !banned.contains(user));
        actions.extend(lifted.map(|user| Action::Unban { user_id: user.into() }));
        let reason = Some("it was in force before the rules were shared".into());
        let command = ModerationCommand { actions, reason, moderator: None };
        if !command.actions.is_empty() {
            log.call(PATIENTLY, |log| log.append(start, stream, &command)).await?;
        }
    }
    carry_out(app, Vec::new(), Some(start)).await
}
