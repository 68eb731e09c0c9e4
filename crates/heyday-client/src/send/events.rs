//! Writes a batch's rows as the JSON Lines that a server takes: events, or posts.

use std::io::Write;

use anyhow::{Result, ensure};
use heyday_core::{Batch, Withdrawal};
use heyday_input::text::json_string;
use heyday_text::{Kinds, Terms};
use jiff::Timestamp;

/// Below this, a number of microseconds would be taken for a coarser unit.
const LEAST_EVIDENT_MICROS: i64 = 100_000_000_000_000;

/// What kind of JSON a row becomes.
pub struct Shape {
    /// For posts, the terms that are wanted.
    pub kinds: Option<Kinds>,
    pub scope_name: String,
}

/// The server takes from the text whatever kind of term a post does not give.
fn write_text(out: &mut Vec<u8>, text: &[u8], kinds: Kinds) -> Result<()> {
    let hashtags = if kinds.hashtags { "" } else { r#","hashtags":[]"# };
    let links = if kinds.links { "" } else { r#","links":[]"# };
    write!(out, r#"{{"text":{}{hashtags}{links}"#, json_string(text))?;
    if !(kinds.words && kinds.phrases) {
        let mut terms = Terms::default();
        terms.add_text(str::from_utf8(text)?, Kinds { hashtags: false, links: false, ..kinds }, None);
        let spelled = terms.iter().map(|(key, spelling)| if spelling.is_empty() { key } else { spelling });
        let spelled = spelled.map(|term| json_string(term).to_string());
        write!(out, r#","phrases":[{}]"#, Vec::from_iter(spelled).join(","))?;
    }
    Ok(())
}

fn write_dimensions(out: &mut Vec<u8>, batch: &Batch, row: usize) -> Result<()> {
    let mut is_first = true;
    for dimension in &batch.dimensions {
        let Some(value) = dimension.value(row) else { continue };
        let lead = if std::mem::take(&mut is_first) { r#","dimensions":{"# } else { "," };
        write!(out, "{lead}{}:{}", json_string(dimension.name().as_bytes()), json_string(value))?;
    }
    out.extend((!is_first).then_some(b'}'));
    Ok(())
}

/// Some events, each on a line of its own.
#[derive(Default)]
pub struct Lines {
    pub bytes: Vec<u8>,
    pub ends: Vec<usize>,
}

impl Lines {
    fn end_event(&mut self) {
        self.bytes.push(b'\n');
        self.ends.push(self.bytes.len());
    }

    pub fn append(&mut self, other: &Self) {
        self.ends.extend(other.ends.iter().map(|end| self.bytes.len() + end));
        self.bytes.extend_from_slice(&other.bytes);
    }

    /// The bytes of some of the events.
    pub fn slice(&self, events: std::ops::Range<usize>) -> &[u8] {
        let start = events.start.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.bytes[start..self.ends[events.end - 1]]
    }

    /// If `are_events`, an item that is a JSON object goes as it is.
    pub fn add(&mut self, batch: &Batch, shape: &Shape, are_events: bool) -> Result<()> {
        let Shape { kinds, scope_name } = shape;
        let id_name = if kinds.is_some() { "tweet_id" } else { "event_id" };
        let mut withdrawals = batch.withdrawals.iter().peekable();
        for row in 0..batch.rows() {
            while let Some(withdrawal) = withdrawals.next_if(|it| it.rows_before <= row) {
                self.withdraw(withdrawal)?;
            }
            let scopes = batch.scope_values(row);
            ensure!(scopes.len() <= 1, "a row has several values of --scope, and an event can have one");
            for item in batch.items.row(row).map(|item| batch.items.get(item)) {
                let out = &mut self.bytes;
                if are_events && item.starts_with(b"{") {
                    out.extend_from_slice(item);
                    self.end_event();
                    continue;
                }
                match kinds {
                    Some(kinds) => write_text(out, item, *kinds)?,
                    None => write!(out, r#"{{"item_id":{}"#, json_string(item))?,
                }
                for (name, column) in [("user_id", &batch.users), (id_name, &batch.ids)] {
                    if !column.is_empty() && !column.get(row).is_empty() {
                        write!(out, r#","{name}":{}"#, json_string(column.get(row)))?;
                    }
                }
                match batch.times.get(row) {
                    None | Some(&Batch::NO_TIME) => {}
                    Some(time @ LEAST_EVIDENT_MICROS..) => write!(out, r#","ts":{time}"#)?,
                    Some(&time) => write!(out, r#","ts":"{}""#, Timestamp::from_microsecond(time)?)?,
                }
                if let Some(weight) = batch.given_weight(row) {
                    write!(out, r#","weight":{weight}"#)?;
                }
                if let Some(scope) = scopes.first() {
                    write!(out, ",{}:{}", json_string(scope_name.as_bytes()), json_string(scope))?;
                }
                write_dimensions(out, batch, row)?;
                out.push(b'}');
                self.end_event();
            }
        }
        withdrawals.try_for_each(|withdrawal| self.withdraw(withdrawal))
    }

    /// Only the id of a post that is not public leaves the machine.
    fn withdraw(&mut self, withdrawal: &Withdrawal) -> Result<()> {
        write!(self.bytes, r#"{{"tweet_id":{},"visibility":"private"}}"#, json_string(&withdrawal.id))?;
        self.end_event();
        Ok(())
    }
}
