//! What is remembered of recent posts beside their counts: each stream's evidence, and which were deleted.

mod file;

use std::collections::BTreeMap;

use hashbrown::HashSet;
use heyday_core::Verdict;
use heyday_text::MinHash;
use heyday_trend::{Post, SampleAccess, ScopeMask, StreamSamples, UserEntry, each_word};
use parking_lot::{Mutex, MutexGuard, RwLock};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

pub(crate) use self::file::FILE;
use crate::{Action, EVERY_STREAM, Form, Record};

/// After so many deletions the evidence is cleared of them, and those before can be forgotten.
const DELETIONS: usize = 50_000;

pub struct SampleStore {
    /// Only streams that have had posts or users have any.
    stream_samples: Mutex<BTreeMap<String, StreamSamples>>,
    /// The younger and the older generation. Lists that are already made are checked against these.
    deleted: RwLock<[HashSet<u64>; 2]>,
    max_bytes: usize,
}

/// One stream's evidence, which is locked only while it is lent.
pub(crate) struct LockedSamples<'a> {
    pub sample_store: &'a SampleStore,
    pub stream: &'a str,
}

impl SampleAccess for LockedSamples<'_> {
    fn with_samples<T>(&mut self, step: impl FnOnce(&mut StreamSamples) -> T) -> T {
        step(
            self.sample_store
                .stream_samples
                .lock()
                .get_mut(self.stream)
                .unwrap_or(&mut StreamSamples::live()),
        )
    }
}

fn post_hash(stream: &str, id: &str) -> u64 {
    xxh3_64_with_seed(id.as_bytes(), xxh3_64(stream.as_bytes()))
}

impl SampleStore {
    pub fn new(max_bytes: usize) -> Self {
        Self { stream_samples: Mutex::default(), deleted: RwLock::default(), max_bytes }
    }

    pub fn memory_bytes(&self) -> usize {
        self.stream_samples.lock().values().map(StreamSamples::memory_bytes).sum()
    }

    pub fn has_samples(&self, stream: &str) -> bool {
        self.stream_samples.lock().contains_key(stream)
    }

    pub fn is_deleted(&self, stream: &str, id: &str) -> bool {
        self.deleted.read().iter().any(|ids| !ids.is_empty() && ids.contains(&post_hash(stream, id)))
    }

    /// The most common spelling of each term.
    pub fn names<'a>(&self, stream: &str, terms: impl Iterator<Item = &'a [u8]>) -> Vec<String> {
        let stream_samples = self.stream_samples.lock();
        terms.map(|term| StreamSamples::name(stream_samples.get(stream), term)).collect()
    }

    /// Takes in a record that is in the log. With `only_users`, nothing else is kept of it.
    pub(crate) fn add(&self, record: &Record, only_users: bool) {
        let Record { stream, arrival, events, command, form, .. } = record;
        match command {
            Some(command) if stream == EVERY_STREAM => {
                let streams = Vec::from_iter(self.stream_samples.lock().keys().cloned());
                streams.iter().for_each(|stream| self.apply_command(stream, &command.actions));
            }
            Some(command) => self.apply_command(stream, &command.actions),
            None => {}
        }
        let mut all = self.stream_samples.lock();
        let has_samples = match form {
            Form::Sums { users, .. } if users.is_empty() || !only_users => return,
            Form::Events => events.are_posts() || !events.users.is_empty(),
            _ => true,
        };
        if has_samples && !all.contains_key(stream) {
            all.insert(stream.clone(), StreamSamples::live());
        }
        let Some(stream_samples) = all.get_mut(stream).filter(|_| events.rows() > 0) else { return };
        let mut masks = Vec::<ScopeMask>::with_capacity(events.scopes.len());
        for (name, parent) in &events.scopes {
            masks.push(masks.get(*parent as usize).copied().unwrap_or_default().with(name.as_bytes()));
        }
        let post = |row: usize| {
            let scopes = events.scope_columns.iter().filter_map(|column| masks.get(column[row] as usize));
            Post {
                time: events.time(row, *arrival),
                user: events.user(row),
                id: if events.are_posts() && !events.ids.is_empty() { events.ids.get(row) } else { &[] },
                minhash: MinHash(events.minhashes.get(row).copied().unwrap_or(0)),
                scopes: ScopeMask(scopes.fold(0, |bits, mask| bits | mask.0)),
                words: &[],
            }
        };
        let head = |row: usize, user: u32| {
            let Post { time, scopes, .. } = post(row);
            (events.items.get(row), UserEntry::new(user, time, scopes))
        };
        if let Form::Sums { users, .. } = form {
            let of_row = |(row, &[first, second]): (usize, &[u32; 2])| {
                std::iter::once(head(row, first))
                    .chain((second != UserEntry::ANYBODY).then(|| head(row, second)))
            };
            stream_samples.add_users(users.iter().enumerate().flat_map(of_row));
        } else if only_users {
            let counted = (0..events.items.len().min(events.rows()))
                .filter(|&row| events.verdict(row) == Verdict::Counted);
            stream_samples.add_users(counted.map(|row| head(row, UserEntry::hash(events.user(row)))));
        } else {
            let spelling =
                |item| if events.spellings.is_empty() { &[][..] } else { events.spellings.get(item) };
            let posts = |item: usize| match form {
                Form::Samples { stand_for } => stand_for[item],
                _ => u32::from(events.verdict(item) == Verdict::Counted),
            };
            let term = |item| (events.items.get(item), spelling(item), posts(item));
            let mut words = Vec::new();
            for (row, items) in (0..events.rows()).map(|row| (row, events.items.row(row))) {
                if !items.is_empty() && !matches!(events.verdict(items.start), Verdict::Bot | Verdict::Banned)
                {
                    words.clear();
                    items.clone().for_each(|item| each_word(events.items.get(item), |word| words.push(word)));
                    stream_samples.add(&Post { words: &words, ..post(row) }, items.map(term));
                }
            }
        }
        self.make_room(&mut all);
        MutexGuard::unlock_fair(all);
    }

    fn make_room(&self, all: &mut BTreeMap<String, StreamSamples>) {
        while all.values().map(StreamSamples::memory_bytes).sum::<usize>() > self.max_bytes
            && all
                .values_mut()
                .max_by_key(|stream_samples| stream_samples.memory_bytes())
                .is_some_and(StreamSamples::shrink)
        {}
    }

    pub(crate) fn forget_after(&self, time: i64) {
        self.stream_samples.lock().values_mut().for_each(|stream_samples| stream_samples.forget_after(time));
    }

    /// Forgets the users who are banned, and notes the posts that are deleted.
    pub fn apply_command(&self, stream: &str, actions: &[Action]) {
        let mut banned = Vec::new();
        for action in actions {
            match action {
                Action::Ban { user_id } => banned.push(user_id.as_bytes()),
                Action::DeletePost { id } => _ = self.deleted.write()[0].insert(post_hash(stream, id)),
                _ => {}
            }
        }
        let mut all = self.stream_samples.lock();
        if let Some(stream_samples) = all.get_mut(stream).filter(|_| !banned.is_empty()) {
            stream_samples.forget_users(banned.into_iter());
        }
        if self.deleted.read()[0].len() >= DELETIONS {
            all.iter_mut().for_each(|(stream, stream_samples)| {
                stream_samples.forget_ids(|id| self.is_deleted(stream, id))
            });
            let mut deleted = self.deleted.write();
            deleted[1] = std::mem::take(&mut deleted[0]);
        }
    }
}
