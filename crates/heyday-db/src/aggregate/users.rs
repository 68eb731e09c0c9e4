//! What a merger passes on of the users of the items that it keeps, so that `min_users` still holds behind it. These go
//! as sums of no weight. An item with more users in a minute than a server remembers needs only one, of anybody.

use hashbrown::{HashMap, HashSet};
use heyday_core::{Batch, Resolution, hash};
use heyday_trend::{MAX_QUICK_USERS, UserEntry};

use super::encode::{ScopeTable, Writer};
use super::sums::{ANYBODY, Context, write_rows};
use super::{HAS_USERS, VERSION};

/// In the place of an item's bits.
const MANY: u32 = u32::MAX;

/// The rows of some sums that said something new.
struct Rows {
    events: Batch,
    users: Vec<[u32; 2]>,
}

#[derive(Default)]
pub(super) struct UserNotes {
    /// For each item and minute, a bit for each user. There are at least as many users as bits.
    seen: HashMap<u64, u32>,
    rows: Vec<Rows>,
    row_bytes: usize,
}

#[inline]
fn item_and_minute(events: &Batch, row: usize) -> u64 {
    let minute = Resolution::Minute.bucket_of(events.times[row]).number;
    hash::of_key(events.items.get(row)).wrapping_add((minute as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15))
}

impl UserNotes {
    pub fn memory_bytes(&self) -> usize {
        self.seen.allocation_size() + self.row_bytes
    }

    pub fn add(&mut self, sums: &Batch, users: &[[u32; 2]]) {
        let scope_columns = vec![Vec::new(); sums.scope_columns.len()];
        let mut new = Rows { events: Batch { scope_columns, ..Batch::default() }, users: Vec::new() };
        let are_counts = sums.weights.contains(&1);
        for (row, &few) in users.iter().enumerate() {
            let bits = self.seen.entry(item_and_minute(sums, row)).or_default();
            if *bits == MANY {
                continue;
            }
            for user in few.into_iter().filter(|&user| user != UserEntry::ANYBODY) {
                *bits |= 1 << (user % u32::BITS);
            }
            if few == ANYBODY || bits.count_ones() as usize > MAX_QUICK_USERS {
                *bits = MANY;
            }
            let few = if *bits == MANY { ANYBODY } else { few };
            // Without its weight, a server could not tell a burst from one event.
            let repeats = if are_counts { UserEntry::repeats(few, sums.weight(row)) } else { 1 };
            for _ in 0..repeats {
                new.users.push(few);
                new.events.items.push(sums.items.get(row));
                new.events.times.push(sums.times[row]);
                for (column, from) in new.events.scope_columns.iter_mut().zip(&sums.scope_columns) {
                    column.push(from[row]);
                }
            }
        }
        if !new.users.is_empty() {
            new.events.scopes.clone_from(&sums.scopes);
            let scope_bytes: usize = sums.scopes.iter().map(|(name, _)| name.len() + 48).sum();
            let row_bytes = 24 + 4 * sums.scope_columns.len();
            // Its vectors may have doubled just now.
            self.row_bytes += scope_bytes + 2 * (new.events.items.bytes.len() + new.users.len() * row_bytes);
            self.rows.push(new);
        }
    }

    pub fn encode(&self, kept: &HashSet<&[u8]>, sent: i64) -> Vec<Vec<u8>> {
        let mut all_scopes = ScopeTable::default();
        let pieces = Vec::from_iter(self.rows.iter().map(|rows| all_scopes.add_piece(&rows.events)));
        let mut writer = Writer::new(VERSION, HAS_USERS, sent, &all_scopes);
        for (piece, Rows { events, users }) in pieces.iter().zip(&self.rows) {
            let is_needed = |&row: &usize| {
                kept.contains(events.items.get(row))
                    && (users[row] == ANYBODY || self.seen[&item_and_minute(events, row)] != MANY)
            };
            let needed = Vec::from_iter((0..events.rows()).filter(is_needed));
            // Within one of a worker's sums the keys rise, and so differ.
            let are_of_one_sum = |&a: &usize, &b: &usize| {
                events.times[a] == events.times[b]
                    && piece.scopes(a).eq(piece.scopes(b))
                    && events.items.get(a) < events.items.get(b)
            };
            for run in needed.chunk_by(are_of_one_sum) {
                let rows = Vec::from_iter(run.iter().map(|&row| (events.items.get(row), 0, users[row])));
                let scopes = Vec::from_iter(piece.scopes(run[0]));
                let context =
                    Context { time: events.times[run[0]], scopes: &scopes, kind: None, has_users: true };
                write_rows(&rows, &context, &mut writer);
            }
        }
        writer.finish()
    }
}
