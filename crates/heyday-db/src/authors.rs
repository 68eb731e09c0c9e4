//! What only the log can say of the authors of posts: which posts are theirs, and how many have used a term.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use hashbrown::{HashMap, HashSet};
use heyday_core::{Batch, Verdict, Withdrawal, hash};
use heyday_query::Columns;
use memchr::memmem::Finder;

use crate::search::Stretch;
use crate::wal::{Found, WalFile, scan};
use crate::{Db, Form, LoggedBatch, Record, RequestError, Result};

const WITHDRAWALS_AT_ONCE: usize = 4_096;
/// Of a term, a period and a user.
const MAX_PAIRS: usize = 1_000_000;

/// A term's posts in one period, as far as they were read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Authorship {
    pub posts: u64,
    /// A post without one is taken to have its own.
    pub users: u64,
}

/// The ids of these users' posts in one frame, up to each user's time.
fn ids_in(payload: &[u8], stream: &str, users: &HashMap<&[u8], i64>) -> Vec<Box<[u8]>> {
    let ids = |records: Vec<Record>, has_times: bool| {
        let mut ids = Vec::new();
        for LoggedBatch { events, arrival, .. } in records
            .iter()
            .filter_map(Record::batch)
            .filter(|it| it.stream == stream && it.retracted().is_empty())
        {
            let rows = (0..events.users.len()).filter(|&row| {
                let until = users.get(events.user(row));
                until.is_some_and(|&until| !has_times || events.time(row, *arrival) <= until)
            });
            ids.extend(rows.map(|row| Box::from(events.post_id(row))));
        }
        ids
    };
    // Most frames have none, which their users alone show.
    let only_users = Columns { users: true, ..Columns::default() };
    if ids(Record::read_columns(payload, Some(&only_users)).unwrap_or_default(), false).is_empty() {
        return Vec::new();
    }
    ids(Record::read_all(payload).unwrap_or_default(), true)
}

impl Db {
    /// Withdraws each post with an id that the log has of these users, up to each one's time. It reads the whole log.
    pub fn withdraw_posts_of(&self, stream: &str, users: &BTreeMap<String, i64>) -> Result<(), RequestError> {
        let users = users.iter().filter(|(user, _)| !user.is_empty());
        let users = HashMap::from_iter(users.map(|(user, &until)| (user.as_bytes(), until)));
        for file in WalFile::all(&*self.disk)? {
            let bytes = match self.disk.read(&file.name()) {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                read => read.map_err(self.disk.blame(&file.name()))?,
            };
            let mut ids = Vec::new();
            for found in scan(&bytes, file.start) {
                if let Found::Frame(_, payload) = found {
                    ids.extend(ids_in(payload, stream, &users).into_iter().filter(|id| !id.is_empty()));
                }
            }
            for ids in ids.chunks(WITHDRAWALS_AT_ONCE) {
                let withdrawals =
                    ids.iter().map(|id| Withdrawal { rows_before: 0, id: id.clone() }).collect();
                let events = Batch { withdrawals, ..Batch::default() };
                let batch = LoggedBatch {
                    stream: stream.into(),
                    arrival: self.time.now(),
                    events,
                    ..LoggedBatch::default()
                };
                self.write_records(vec![Record::Batch(batch)])?;
            }
        }
        Ok(())
    }

    /// For each term, that of each period from `start` on. It reads only the newest part of a long log.
    pub fn authorship(
        &self,
        stream: &str,
        terms: &[&[u8]],
        start: i64,
        period_micros: i64,
        periods: usize,
    ) -> Result<Vec<Vec<Authorship>>> {
        let moderation = self.state.moderation(stream).unwrap_or_default();
        let members = |(&term, place): (_, usize)| moderation.rules.members(term).map(move |it| (it, place));
        let places = HashMap::<&[u8], usize>::from_iter(terms.iter().zip(0..).flat_map(members));
        let mut all = vec![vec![Authorship::default(); periods]; terms.len()];
        let mut seen = HashSet::new();
        let stretch = Stretch::of(WalFile::all(&*self.disk)?, start, self.time.now());
        self.search_log(&stretch, stream, &[Finder::new(stream)], |_, record| {
            let events = &record.events;
            for row in (0..events.rows()).filter(|_| record.form == Form::Events) {
                let period = (events.time(row, record.arrival) - start).div_euclid(period_micros) as usize;
                let user = events.user(row);
                if period >= periods || seen.len() >= MAX_PAIRS || moderation.is_banned(user) {
                    continue;
                }
                let counted = events.items.row(row).filter(|&item| events.verdict(item) == Verdict::Counted);
                for &place in counted.filter_map(|item| places.get(events.items.get(item))) {
                    let is_new = user.is_empty()
                        || seen.insert(hash::of_key(user) ^ (place * periods + period) as u64);
                    all[place][period].posts += 1;
                    all[place][period].users += u64::from(is_new);
                }
            }
        })?;
        Ok(all)
    }
}
