//! The episodes that alerts have been raised for, and the alerts that wait to be delivered.

use heyday_core::Resolution;
use heyday_db::{Result, wall_clock};
use rusqlite::OptionalExtension;

use crate::alerts::AlertRule;
use crate::meta_db::MetaDb;

pub struct OutboxEntry {
    number: i64,
    pub id: String,
    pub body: String,
    pub tries: u32,
}

impl MetaDb {
    /// A name that no other data folder has, except its backups.
    pub fn folder(&self) -> Result<String> {
        self.with(|db| db.query_row("SELECT name FROM folder", (), |row| row.get(0)))
    }

    /// The hashes of the items that a condition has an episode of. Those that were last noted before `oldest` are over.
    pub fn episodes(&self, condition: &str, oldest: i64) -> Result<Vec<u64>> {
        self.with(|db| {
            let statement = "DELETE FROM episodes WHERE (rule = ?1 AND seen < ?2) OR seen < ?2 - ?3";
            db.execute(statement, (condition, oldest, Resolution::Hour.longest_window_micros()))?;
            let mut items = db.prepare("SELECT item FROM episodes WHERE rule = ?")?;
            items.query_map([condition], |row| row.get(0).map(i64::cast_unsigned))?.collect()
        })
    }

    /// All of it or none: these episodes go on, those are over, and some alerts are to be sent.
    pub fn note_look(&self, rule: &AlertRule, seen: &[u64], over: &[u64], bodies: &[String]) -> Result<()> {
        let condition = &rule.condition();
        let now = wall_clock();
        self.with(|db| {
            let mut end = db.prepare_cached("DELETE FROM episodes WHERE (rule, item) = (?, ?)")?;
            for item in over {
                end.execute((condition, item.cast_signed()))?;
            }
            let mut renew = db.prepare_cached("REPLACE INTO episodes VALUES (?, ?, ?)")?;
            for item in seen {
                renew.execute((condition, item.cast_signed(), now))?;
            }
            let mut post = db.prepare_cached("INSERT INTO outbox (rule, body) VALUES (?, ?)")?;
            for body in bodies {
                post.execute((&rule.name, body))?;
            }
            Ok(())
        })
    }

    pub fn waiting(&self, rule: &str) -> Result<u32> {
        self.with(|db| db.query_row("SELECT count(*) FROM outbox WHERE rule = ?", [rule], |row| row.get(0)))
    }

    /// The oldest, but one that the receiver has refused lets the others go first.
    pub fn next_entry(&self, rule: &str) -> Result<Option<OutboxEntry>> {
        let sql = "SELECT number, id, body, tries FROM outbox WHERE rule = ? ORDER BY tries, number LIMIT 1";
        let found =
            self.with(|db| db.prepare_cached(sql)?.query_row([rule], |row| row.try_into()).optional())?;
        Ok(found.map(|(number, id, body, tries)| OutboxEntry { number, id, body, tries }))
    }

    pub fn note_refusal(&self, entry: &OutboxEntry) -> Result<()> {
        self.execute("UPDATE outbox SET tries = tries + 1 WHERE number = ?", [entry.number])
    }

    pub fn remove_entry(&self, entry: &OutboxEntry) -> Result<()> {
        self.execute("DELETE FROM outbox WHERE number = ?", [entry.number])
    }
}
