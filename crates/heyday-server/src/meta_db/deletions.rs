//! A copy of the deletions of posts that replicas share, from which a database that has lost them gets them back.
//! Everything else in the folder keeps only hashes of their ids.

use heyday_db::{Action, Error, LoggedCommand, ModerationCommand};

use crate::meta_db::MetaDb;

const KEPT: i64 = 1_000_000;
const PAGE: i64 = 1_000;

impl MetaDb {
    /// Keeps the deletions among these commands.
    pub fn note_deletions(&self, commands: &[LoggedCommand]) -> Result<(), Error> {
        let mut deletions = Vec::new();
        for LoggedCommand { stream, time, command } in commands {
            if let [Action::DeletePost { id }] = &command.actions[..] {
                deletions.push((stream, id, time));
            }
        }
        if deletions.is_empty() {
            return Ok(());
        }
        self.with(|db| {
            let mut insert =
                db.prepare_cached("INSERT OR IGNORE INTO deletions (stream, post, at) VALUES (?, ?, ?)")?;
            for deletion in deletions {
                insert.execute(deletion)?;
            }
            db.execute(
                "DELETE FROM deletions WHERE number <= (SELECT max(number) FROM deletions) - ?",
                [KEPT],
            )?;
            Ok(())
        })
    }

    /// The next few after a number, each with its own. The first is after 0.
    pub fn deletions_after(&self, number: i64) -> Result<Vec<(i64, LoggedCommand)>, Error> {
        let statement =
            "SELECT number, stream, post, at FROM deletions WHERE number > ? ORDER BY number LIMIT ?";
        self.with(|db| {
            let mut select = db.prepare(statement)?;
            let rows = select.query_map([number, PAGE], |row| {
                let command = ModerationCommand {
                    actions: vec![Action::DeletePost { id: row.get(2)? }],
                    ..ModerationCommand::default()
                };
                Ok((row.get(0)?, LoggedCommand { stream: row.get(1)?, time: row.get(3)?, command }))
            })?;
            rows.collect()
        })
    }
}
