//! What a process does when the shared log is not the one that it has followed. A server puts back the commands that
//! the log has lost. Then every process takes those that it has missed, and keeps the rest of its rules.
//!
//! The cursor moves last, so a recovery that is cut short begins again. No step does harm when it is repeated.

use heyday_db::{EVERY_STREAM, Moderation};
use tokio::task::spawn_blocking;

use crate::app::App;
use crate::backend::local::Local;
use crate::problem::{Problem, Result};
use crate::stores::{CommandCursor, CommandPage, PATIENTLY, SharedLog};
use crate::tasks::shared_commands::merge::{ByStream, Latest, lost_commands};

const COMMANDS_AT_ONCE: usize = 100;

fn changed_meanwhile() -> Problem {
    Problem::unavailable("the shared commands changed during their recovery")
}

async fn page_after(log: &SharedLog, cursor: CommandCursor) -> Result<CommandPage> {
    log.call(PATIENTLY, |log| log.after(cursor)).await?.ok_or_else(changed_meanwhile)
}

pub(crate) async fn recover(app: &App, log: &SharedLog) -> Result<()> {
    let own = app.backend.all_moderation()?;
    let (mut shared, end) = read_decisions(log, &Vec::from_iter(own.keys().cloned())).await?;
    let mut restored = 0;
    if let Ok(local) = app.local() {
        restored = restore_decisions(log, &own, &shared, end).await?;
        restore_deletions(local, log).await?;
    }
    let mut known = ByStream::new();
    for (stream, moderation) in own {
        let mut latest = Latest::of(&moderation);
        latest.note_forgotten_clears(&shared.remove(&stream).unwrap_or_default(), &moderation);
        known.insert(stream, latest);
    }
    catch_up(app, log, &known).await?;
    let message =
        "the commands here and in PostgreSQL may have differed, as after a restore; all were compared";
    tracing::warn!(restored, "{message}");
    Ok(())
}

/// With the log's end. A command for every stream is noted for each of `streams` too.
async fn read_decisions(log: &SharedLog, streams: &[String]) -> Result<(ByStream<Latest>, CommandCursor)> {
    let mut shared = ByStream::<Latest>::new();
    let mut cursor = CommandCursor::default();
    loop {
        let page = page_after(log, cursor).await?;
        for it in page.commands {
            let others = streams.iter().filter(|_| it.stream == EVERY_STREAM);
            for stream in others.chain([&it.stream]) {
                let latest = shared.entry(stream.clone()).or_default();
                for action in &it.command.actions {
                    latest.note(it.time, action);
                }
            }
        }
        if page.is_last {
            return Ok((shared, page.end));
        }
        cursor = page.end;
    }
}

/// Returns how many commands it has put back.
async fn restore_decisions(
    log: &SharedLog,
    own: &ByStream<Moderation>,
    shared: &ByStream<Latest>,
    mut end: CommandCursor,
) -> Result<usize> {
    let lost = lost_commands(own, shared);
    for commands in lost.chunks(COMMANDS_AT_ONCE) {
        end = log.call(PATIENTLY, |log| log.restore(end, commands)).await?.ok_or_else(changed_meanwhile)?;
    }
    Ok(lost.len())
}

async fn restore_deletions(local: &Local, log: &SharedLog) -> Result<()> {
    let mut last = 0;
    loop {
        let meta_db = local.meta_db.clone();
        let read = spawn_blocking(move || meta_db.deletions_after(last)).await?;
        // Blocks must not wait for a metadata database that is damaged.
        let page = read.unwrap_or_else(|error| {
            tracing::error!(%error, "this server cannot put back deletions of posts");
            Vec::new()
        });
        let Some(&(number, _)) = page.last() else { return Ok(()) };
        last = number;
        let deletions = Vec::from_iter(page.into_iter().map(|(_, deletion)| deletion));
        log.call(PATIENTLY, |log| log.restore_deletions(&deletions)).await?;
    }
}

/// Carries out whatever in the log is later than what was known here.
async fn catch_up(app: &App, log: &SharedLog, known: &ByStream<Latest>) -> Result<()> {
    let mut cursor = CommandCursor::default();
    loop {
        let CommandPage { mut commands, end, is_last } = page_after(log, cursor).await?;
        for it in &mut commands {
            if let Some(known) = known.get(&it.stream) {
                it.command.actions.retain(|action| known.is_news(it.time, action));
            }
        }
        commands.retain(|it| !it.command.actions.is_empty());
        app.backend.apply(commands, is_last.then_some(end)).await?;
        if is_last {
            return Ok(());
        }
        cursor = end;
    }
}
