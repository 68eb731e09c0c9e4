//! What is remembered of recent posts beside their counts: each stream's samples, and which were deleted or withdrawn.
//! The labels of plain items are kept with them.

mod file;
mod labels;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hashbrown::HashSet;
use heyday_core::{Batch, Verdict, link_stream};
use heyday_text::MinHash;
use heyday_trend::{Post, ScopeMask, StreamSamples, UserEntry, each_word};
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::post_index::post_hasher;
use crate::{Action, EVERY_STREAM, Form, LoggedBatch};

pub(crate) use self::file::FILE;
use self::labels::LabelStore;

/// After so many deletions the samples are cleared of them, and those before can be forgotten.
const DELETIONS: usize = 50_000;

pub struct SampleStore {
    /// Only streams that have had posts or users have any.
    streams: RwLock<BTreeMap<String, Arc<LockedSamples>>>,
    /// The younger and the older generation. Lists that are already made are checked against these.
    deleted: RwLock<[HashSet<u64>; 2]>,
    /// They may take half of the memory.
    labels: RwLock<LabelStore>,
    max_bytes: usize,
}

/// One stream's samples, with their size as of their last use, which can be read without waiting for them.
struct LockedSamples {
    samples: Mutex<StreamSamples>,
    bytes: AtomicUsize,
}

impl LockedSamples {
    fn new(samples: StreamSamples) -> Arc<Self> {
        Arc::new(Self { bytes: samples.memory_bytes().into(), samples: Mutex::new(samples) })
    }

    fn with<T>(&self, step: impl FnOnce(&mut StreamSamples) -> T) -> T {
        let mut samples = self.samples.lock();
        let outcome = step(&mut samples);
        self.bytes.store(samples.memory_bytes(), Ordering::Relaxed);
        MutexGuard::unlock_fair(samples);
        outcome
    }

    fn memory_bytes(&self) -> usize {
        self.bytes.load(Ordering::Relaxed)
    }
}

fn post_hash(stream: &str, id: &str) -> u64 {
    post_hasher(stream)(id.as_bytes())
}

impl SampleStore {
    pub fn new(max_bytes: usize) -> Self {
        Self { streams: RwLock::default(), deleted: RwLock::default(), labels: RwLock::default(), max_bytes }
    }

    pub fn memory_bytes(&self) -> usize {
        let of_samples: usize = self.streams.read().values().map(|samples| samples.memory_bytes()).sum();
        of_samples + self.labels.read().memory_bytes()
    }

    /// Those of a stream's items, or of the values of one kind of scope.
    pub(crate) fn labels(
        &self,
        stream: &str,
        scope_field: Option<&str>,
        keys: &[&[u8]],
    ) -> Vec<Option<String>> {
        let all = self.labels.read();
        let label = |key: &&[u8]| match scope_field {
            None => all.0.get(stream)?.items.get(key),
            Some(field) => all.0.get(stream)?.scopes.get(&[field.as_bytes(), b"=", key].concat()),
        };
        keys.iter().map(|key| label(key).map(String::from)).collect()
    }

    pub fn has_samples(&self, stream: &str) -> bool {
        self.streams.read().contains_key(stream)
    }

    /// Gives `step` one stream's samples, which are locked meanwhile.
    pub(crate) fn with<T>(&self, stream: &str, step: impl FnOnce(&mut StreamSamples) -> T) -> T {
        let found = self.streams.read().get(stream).cloned();
        match found {
            Some(samples) => samples.with(step),
            None => step(&mut StreamSamples::default()),
        }
    }

    fn all(&self) -> BTreeMap<String, Arc<LockedSamples>> {
        self.streams.read().clone()
    }

    pub fn is_deleted(&self, stream: &str, id: &str) -> bool {
        self.deleted.read().iter().any(|ids| !ids.is_empty() && ids.contains(&post_hash(stream, id)))
    }

    /// Takes in a record that is in the log. With `only_users`, nothing else is kept of it.
    pub(crate) fn add(&self, record: &LoggedBatch, only_users: bool) {
        let LoggedBatch { stream, events, form, .. } = record;
        if LabelStore::has_any(record) {
            self.labels.write().add(record, self.max_bytes / 2);
            self.make_room();
        }
        let needs_samples = match form {
            Form::Sums { users, .. } if users.is_empty() || !only_users => return,
            Form::Events => events.are_posts() || !events.users.is_empty(),
            _ => true,
        };
        if needs_samples && !self.has_samples(stream) {
            self.streams.write().insert(stream.clone(), LockedSamples::new(StreamSamples::default()));
        }
        if events.rows() > 0 && self.has_samples(stream) {
            self.with(stream, |samples| add_rows(samples, record, only_users));
            self.make_room();
        }
        let gone = record.retracted().iter().enumerate().filter(|(_, post)| post.is_last);
        for (row, _) in gone {
            self.note_deleted(stream, events.post_id(row));
        }
        if *form == Form::Events && events.are_posts() {
            self.note_restored(stream, events);
        }
    }

    /// The stream that holds most gives some up.
    fn make_room(&self) {
        while self.memory_bytes() > self.max_bytes {
            let largest = self.streams.read().values().max_by_key(|samples| samples.memory_bytes()).cloned();
            if !largest.is_some_and(|samples| samples.with(StreamSamples::shrink)) {
                return;
            }
        }
    }

    pub(crate) fn forget_stream(&self, stream: &str) {
        self.streams.write().remove(stream);
        self.labels.write().0.remove(stream);
    }

    pub(crate) fn forget_after(&self, time: i64) {
        for samples in self.all().values() {
            samples.with(|samples| samples.forget_after(time));
        }
    }

    /// Forgets the users who are banned or erased, and notes the posts that are deleted.
    pub fn apply_command(&self, stream: &str, actions: &[Action]) {
        let mut banned = HashSet::new();
        let mut erased = Vec::new();
        for action in actions {
            match action {
                Action::Ban { user_id } => _ = banned.insert(UserEntry::hash(user_id.as_bytes())),
                Action::Erase(erasure) => erased.push(&erasure.user),
                Action::DeletePost { id } => self.note_deleted(stream, id.as_bytes()),
                _ => {}
            }
        }
        if banned.is_empty() && erased.is_empty() {
            return;
        }
        let is_meant = |name: &str| link_stream::owner(name) == stream || stream == EVERY_STREAM;
        let is_gone = |user: u32| banned.contains(&user) || erased.iter().any(|it| it.may_be_of(user));
        for (_, samples) in self.streams.read().iter().filter(|(name, _)| is_meant(name)) {
            samples.with(|samples| samples.forget_users(is_gone));
        }
        let has_erased_value = |scope: &[u8]| {
            let value = scope.splitn(2, |&byte| byte == b'=').last().unwrap_or(scope);
            erased.iter().any(|user| user.is_of(value))
        };
        for (_, labels) in self.labels.write().0.iter_mut().filter(|(name, _)| is_meant(name)) {
            labels.items.forget(is_gone, |_| false);
            labels.scopes.forget(is_gone, has_erased_value);
        }
    }

    /// A post that was withdrawn may be sent as public again.
    fn note_restored(&self, stream: &str, events: &Batch) {
        let hash_of = post_hasher(stream);
        for ids in self.deleted.write().iter_mut().filter(|ids| !ids.is_empty()) {
            for row in (0..events.rows()).filter(|&row| !events.is_filtered(row)) {
                ids.remove(&hash_of(events.post_id(row)));
            }
        }
    }

    fn note_deleted(&self, stream: &str, id: &[u8]) {
        self.deleted.write()[0].insert(post_hasher(stream)(id));
        if self.deleted.read()[0].len() >= DELETIONS {
            for (stream, samples) in self.all() {
                samples.with(|samples| samples.forget_ids(|id| self.is_deleted(&stream, id)));
            }
            let mut deleted = self.deleted.write();
            deleted[1] = std::mem::take(&mut deleted[0]);
        }
    }
}

fn add_rows(samples: &mut StreamSamples, record: &LoggedBatch, only_users: bool) {
    let LoggedBatch { arrival, events, form, .. } = record;
    let mut masks = Vec::<ScopeMask>::with_capacity(events.scopes.len());
    for (name, parent) in &events.scopes {
        masks.push(masks.get(*parent as usize).copied().unwrap_or_default().with(name.as_bytes()));
    }
    let scopes_of = |row: usize| {
        let scopes = events.scope_columns.iter().filter_map(|column| masks.get(column[row] as usize));
        ScopeMask(scopes.fold(0, |bits, mask| bits | mask.0))
    };
    let post = |row: usize| Post {
        time: events.time(row, *arrival),
        user: events.user(row),
        id: events.post_id(row),
        minhash: MinHash(events.minhashes.get(row).copied().unwrap_or(0)),
        scopes: scopes_of(row),
        words: &[],
    };
    let head = |row: usize, user: u32| {
        (events.items.get(row), UserEntry::new(user, events.time(row, *arrival), scopes_of(row)))
    };
    let spelling = |item| if events.spellings.is_empty() { &[][..] } else { events.spellings.get(item) };
    let is_dropped =
        |item| !matches!(events.verdict(item), Verdict::Counted | Verdict::Capped | Verdict::TooHeavy);
    if let Form::Sums { users, .. } = form {
        let are_counts = events.weights.contains(&1);
        let of_row = |(row, &few @ [first, second]): (usize, &[u32; 2])| {
            let repeats = if are_counts { UserEntry::repeats(few, events.weight(row)) } else { 1 };
            let second = (second != UserEntry::ANYBODY).then(|| head(row, second));
            std::iter::repeat_n(head(row, first), repeats).chain(second)
        };
        samples.add_users(users.iter().enumerate().flat_map(of_row), true);
    } else if let Form::Retractions(_) = form {
        for row in 0..events.rows() {
            let term =
                |item| (events.items.get(item), spelling(item), events.verdict(item) == Verdict::Counted);
            samples.retract(&post(row), events.items.row(row).filter(|&item| !is_dropped(item)).map(term));
        }
    } else if only_users {
        let counted =
            (0..events.items.len().min(events.rows())).filter(|&row| events.verdict(row) == Verdict::Counted);
        samples.add_users(counted.map(|row| head(row, UserEntry::hash(events.user(row)))), false);
    } else {
        let posts = |item: usize| match form {
            Form::Samples { stand_for, .. } => stand_for[item],
            _ => u32::from(events.verdict(item) == Verdict::Counted),
        };
        let term = |item| (events.items.get(item), spelling(item), posts(item));
        let mut words = Vec::new();
        for (row, items) in (0..events.rows()).map(|row| (row, events.items.row(row))) {
            if !items.is_empty() && !items.clone().all(is_dropped) {
                words.clear();
                items.clone().for_each(|item| each_word(events.items.get(item), |word| words.push(word)));
                samples.add(&Post { words: &words, ..post(row) }, items.map(term));
            }
        }
    }
}
