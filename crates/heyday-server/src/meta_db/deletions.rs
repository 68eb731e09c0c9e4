//! A copy of the deletions of posts that replicas share, from which a database that has lost them gets them back.
//! Everything else in the folder keeps only hashes of their ids.

use heyday_db::{Action, LoggedCommand, ModerationCommand, Result};

use crate::meta_db::MetaDb;

const KEPT: i64 = 1_000_000;
const PAGE: i64 = 1_000;

impl MetaDb {
    /// Keeps the deletions among these commands.
    pub fn note_deletions(&self, commands: &[LoggedCommand]) -> Result<()> {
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
            let insert = "INSERT OR IGNORE INTO deletions (stream, post, at) VALUES (?, ?, ?)";
            for deletion in deletions {
                db.prepare_cached(insert)?.execute(deletion)?;
            }
            let trim = "DELETE FROM deletions WHERE number <= (SELECT max(number) FROM deletions) - ?";
            db.execute(trim, [KEPT]).map(drop)
        })
    }

    /// The next few after a number, each with its own. The first is after 0.
    pub fn deletions_after(&self, number: i64) -> Result<Vec<(i64, LoggedCommand)>> {
        let sql = "SELECT number, stream, post, at FROM deletions WHERE number > ? ORDER BY number LIMIT ?";
        self.with(|db| {
            let mut select = db.prepare(sql)?;
            let rows = select.query_map([number, PAGE], |row| {
                let actions = vec![Action::DeletePost { id: row.get(2)? }];
                let command = ModerationCommand { actions, ..ModerationCommand::default() };
                Ok((row.get(0)?, LoggedCommand { stream: row.get(1)?, time: row.get(3)?, command }))
            })?;
            rows.collect()
        })
    }
}
