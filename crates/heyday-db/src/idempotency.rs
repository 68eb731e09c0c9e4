//! Replies, and the idempotency keys that they are remembered by.

use std::collections::VecDeque;

use hashbrown::HashTable;
use heyday_core::wire::{Put, Take, is_time};
use heyday_core::{MICROS_PER_SECOND, hash};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

const VERSION: u8 = 2;
/// An hour, and a margin for the time between a request's arrival and its reply.
pub(crate) const KEEP_MICROS: i64 = 3_900 * MICROS_PER_SECOND;

/// An idempotency key with its stream, and the body that it came with, as hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub(crate) name: [u64; 2],
    pub(crate) body: u64,
}

impl Key {
    pub fn new(stream: &str, key: &[u8], body: &[u8]) -> Self {
        let name = xxh3_128_with_seed(key, xxh3_64(stream.as_bytes()));
        Self { name: [name as u64, (name >> 64) as u64], body: xxh3_64(body) }
    }

    /// Where it lies in a table.
    fn place(self) -> u64 {
        hash::of_number(hash::of_number(self.name[0]) ^ self.name[1])
    }

    /// The same for the same body from the same sender.
    pub fn of_body(stream: &str, sender: &[u8], body: &[u8]) -> Self {
        let name = xxh3_128_with_seed(body, Self::new(stream, sender, &[]).name[0]);
        Self { name: [name as u64, (name >> 64) as u64], body: xxh3_64(body) }
    }

    pub(crate) fn write(self, out: &mut Vec<u8>) {
        out.extend([self.name[0], self.name[1], self.body].into_iter().flat_map(u64::to_le_bytes));
    }

    pub(crate) fn read(from: &mut Take<'_>) -> Option<Self> {
        let mut word = || from.array().map(u64::from_le_bytes);
        Some(Self { name: [word()?, word()?], body: word()? })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rejection {
    pub index: u32,
    pub error: String,
}

impl Rejection {
    /// The most that a reply describes.
    pub const SHOWN: usize = 100;

    pub(crate) fn write_all(errors: &[Self], out: &mut Vec<u8>) {
        out.list(errors, |out, Self { index, error }| {
            out.number((*index).into());
            out.text(error);
        });
    }

    pub(crate) fn read_all(from: &mut Take<'_>) -> Option<Vec<Self>> {
        from.many(|from| Some(Self { index: from.small()?, error: from.text()?.into() }))
    }
}

/// Each event of a request is accepted, rejected, late or filtered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reply {
    pub accepted: u32,
    pub rejected: u32,
    pub late: u32,
    /// How many of the late ones were too old to be stored.
    #[serde(default)]
    pub expired: u32,
    pub filtered: u32,
    /// How many of those that counted were left out of a scope, because the stream has too many.
    pub unscoped: u32,
    pub errors: Vec<Rejection>,
}

/// A reply without its errors, which most do not have.
struct CachedReply {
    key: Key,
    seconds: u32,
    figures: [u32; 6],
}

/// The replies of the last hour.
#[derive(Default)]
pub struct IdempotencyCache {
    /// Oldest first. Each is known by its number, counted from the first ever, with wrapping.
    replies: VecDeque<CachedReply>,
    first_number: u32,
    index: HashTable<u32>,
    errors: VecDeque<(u32, Box<[u8]>)>,
    error_bytes: usize,
    max_keys: usize,
    max_error_bytes: usize,
    /// How many were forgotten within their hour.
    pub(crate) forgotten: u64,
    /// How many of the newest are in no checkpoint yet.
    unsaved: usize,
}

/// What a cached reply's errors take beside their bytes.
const ERRORS_OVERHEAD_BYTES: usize = 48;

impl IdempotencyCache {
    pub fn new(max_keys: usize, max_error_bytes: usize) -> Self {
        Self { max_keys, max_error_bytes, ..Self::default() }
    }

    pub(crate) fn len(&self) -> usize {
        self.replies.len()
    }

    fn place(&self, number: u32) -> usize {
        number.wrapping_sub(self.first_number) as usize
    }

    fn reply_at(&self, place: usize) -> Reply {
        let [accepted, rejected, late, filtered, unscoped, expired] = self.replies[place].figures;
        let found = self.errors.binary_search_by_key(&place, |&(number, _)| self.place(number)).ok();
        let errors =
            found.and_then(|at| Rejection::read_all(&mut Take(&self.errors[at].1))).unwrap_or_default();
        Reply { accepted, rejected, late, expired, filtered, unscoped, errors }
    }

    /// The key as it first came, and its reply.
    pub(crate) fn get(&self, key: Key) -> Option<(Key, Reply)> {
        let number = self.index.find(key.place(), |&n| self.replies[self.place(n)].key.name == key.name)?;
        Some((self.replies[self.place(*number)].key, self.reply_at(self.place(*number))))
    }

    pub(crate) fn insert(&mut self, key: Key, time: i64, reply: &Reply) {
        // A replay may meet a key again that had been forgotten under a lower limit.
        if self.get(key).is_some() {
            return;
        }
        if self.len() >= self.max_keys {
            self.forgotten += 1;
            self.drop_oldest();
        }
        let number = self.first_number.wrapping_add(self.len() as u32);
        let figures =
            [reply.accepted, reply.rejected, reply.late, reply.filtered, reply.unscoped, reply.expired];
        if self.len() == self.replies.capacity() {
            self.replies.reserve_exact((self.len() + 16).min(self.max_keys - self.len()));
        }
        self.replies.push_back(CachedReply { key, seconds: (time / MICROS_PER_SECOND) as u32, figures });
        let hash = |&n: &u32| self.replies[n.wrapping_sub(self.first_number) as usize].key.place();
        self.index.insert_unique(key.place(), number, hash);
        self.unsaved += 1;

        if !reply.errors.is_empty() {
            let mut bytes = Vec::new();
            Rejection::write_all(&reply.errors, &mut bytes);
            self.error_bytes += bytes.len() + ERRORS_OVERHEAD_BYTES;
            self.errors.push_back((number, bytes.into()));
        }
        // Without its errors a reply still has its figures, and its key still counts nothing twice.
        while self.error_bytes > self.max_error_bytes {
            self.drop_oldest_errors();
        }
    }

    pub(crate) fn expire(&mut self, now: i64) {
        let is_old = |it: &CachedReply| i64::from(it.seconds) * MICROS_PER_SECOND < now - KEEP_MICROS;
        while self.replies.front().is_some_and(is_old) {
            self.drop_oldest();
        }
    }

    fn drop_oldest_errors(&mut self) {
        self.error_bytes -=
            self.errors.pop_front().map_or(0, |(_, bytes)| bytes.len() + ERRORS_OVERHEAD_BYTES);
    }

    fn drop_oldest(&mut self) {
        let Some(oldest) = self.replies.pop_front() else { return };
        let number = self.first_number;
        self.index.find_entry(oldest.key.place(), |&n| n == number).expect("replies are indexed").remove();
        if self.errors.front().is_some_and(|&(of, _)| of == number) {
            self.drop_oldest_errors();
        }
        self.first_number = number.wrapping_add(1);
        self.unsaved = self.unsaved.min(self.len());
    }

    /// How many cached replies are new since the last call, and their bytes.
    pub(crate) fn save(&mut self) -> (usize, Vec<u8>) {
        let unsaved = std::mem::take(&mut self.unsaved);
        let mut out = vec![VERSION];
        for place in self.len() - unsaved..self.len() {
            let CachedReply { key, seconds, figures } = self.replies[place];
            key.write(&mut out);
            for number in [seconds].into_iter().chain(figures) {
                out.number(number.into());
            }
            Rejection::write_all(&self.reply_at(place).errors, &mut out);
        }
        (unsaved, out)
    }

    /// Takes in what `save` gave, unless it is damaged.
    pub fn load(&mut self, bytes: &[u8]) -> Option<()> {
        let mut from = Take(bytes);
        let [version @ 1..=VERSION] = from.array()? else { return None };
        while !from.0.is_empty() {
            let key = Key::read(&mut from)?;
            let time = i64::from(from.small()?) * MICROS_PER_SECOND;
            let reply = Reply {
                accepted: from.small()?,
                rejected: from.small()?,
                late: from.small()?,
                filtered: from.small()?,
                unscoped: from.small()?,
                expired: if version > 1 { from.small()? } else { 0 },
                errors: Rejection::read_all(&mut from)?,
            };
            self.insert(key, is_time(time).then_some(time)?, &reply);
        }
        self.unsaved = 0;
        self.forgotten = 0;
        Some(())
    }
}
