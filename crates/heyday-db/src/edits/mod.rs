//! Edits and deletions of posts, worked out before their frame is logged.
//!
//! A post that comes again under its id is looked up in the log. If it says the same, it is `Repeated` and changes
//! nothing. Otherwise it is an *edit*, and the frame gets a *retraction*: a copy of the earlier row. A deletion, and a
//! post that is no longer public, give only the retraction. The next checkpoint then [corrects](crate::correction) the
//! counts, and a replay needs no look-up.

mod lookup;
mod retractions;
mod version;

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use heyday_core::{Batch, Resolution, Verdict};

pub(crate) use self::lookup::deleted_ids;
use self::lookup::{Found, Posts, read_posts};
pub(crate) use self::retractions::Retractions;
use self::retractions::RetractionsBuilder;
use self::version::Version;
use crate::post_index::{PostIndex, post_hasher};
use crate::state::State;
use crate::{Disk, Form, LoggedBatch, Record, Recounts, Result};

/// A frame's posts are looked up so many at a time, since each takes about a kilobyte meanwhile.
const GROUP_POSTS: usize = 8_192;

/// What one stream's posts in a frame do to earlier ones.
struct Edits<'a> {
    stream: &'a str,
    /// The hashes of the ids that are being worked out, and what the log has of those.
    group: HashSet<u64>,
    posts: Posts,
    /// The hashes of the ids that come more than once in the frame, with how often each is still to come.
    repeats: HashMap<u64, usize>,
    recounts: Recounts,
    retractions: RetractionsBuilder,
}

/// The hashes of those of a frame's ids that the log may have already, or that come twice.
#[derive(Default)]
pub(crate) struct KnownIds(HashSet<u64>);

impl KnownIds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, stream: &str, id: &[u8]) -> bool {
        !self.is_empty() && !id.is_empty() && self.0.contains(&post_hasher(stream)(id))
    }
}

fn streams_with_ids(records: &[Record]) -> BTreeSet<String> {
    let mut streams = BTreeSet::new();
    for record in records {
        match record {
            Record::Batch(LoggedBatch { stream, events, .. })
                if events.are_posts() && !events.ids.is_empty() || !events.withdrawals.is_empty() =>
            {
                streams.insert(stream.clone());
            }
            Record::Command(logged) if deleted_ids(record, &logged.stream).next().is_some() => {
                streams.insert(logged.stream.clone());
            }
            _ => {}
        }
    }
    streams
}

/// The hashes of the ids that a frame sends or withdraws, and of those that it deletes.
fn hashes_of_ids(records: &[Record], stream: &str) -> (Vec<u64>, Vec<u64>) {
    let hash_of = post_hasher(stream);
    let mut sent = Vec::new();
    for LoggedBatch { events, .. } in
        records.iter().filter_map(Record::batch).filter(|it| it.stream == stream)
    {
        let ids = (0..events.rows()).map(|row| events.post_id(row)).filter(|id| !id.is_empty());
        sent.extend(ids.chain(events.withdrawals.iter().map(|it| &*it.id)).map(&hash_of));
    }
    (sent, records.iter().flat_map(|it| deleted_ids(it, stream)).map(&hash_of).collect())
}

/// Marks the repeats and edits of a frame that is to be logged at this position, and gives its retractions. Most frames
/// have only new ids, and give none. `streams` says whose rows are meant.
pub(crate) fn mark_edits(
    disk: &dyn Disk,
    index: &PostIndex,
    state: &State,
    records: &mut [Record],
    position: u64,
    now: i64,
    streams: impl Fn(&str) -> bool,
) -> Result<(Vec<Retractions>, KnownIds)> {
    let mut all = Vec::new();
    let mut known = KnownIds::default();
    for stream in streams_with_ids(records).iter().filter(|stream| streams(stream)) {
        let (sent, deleted) = hashes_of_ids(records, stream);
        let mut seen = HashSet::with_capacity(sent.len());
        let mut repeats = HashMap::new();
        for &hash in sent.iter().filter(|&&hash| !seen.insert(hash)) {
            *repeats.entry(hash).or_insert(1) += 1;
        }
        let found = Found::new([index.find(&sent, false)?, index.find(&deleted, true)?].concat());
        let twice = repeats.keys().chain(deleted.iter().filter(|&hash| seen.contains(hash)));
        let wanted = found.by_latest_frame(twice.copied());
        if wanted.is_empty() {
            continue;
        }
        known.0.extend(&wanted);
        let reach = state.catalog.lock().ban_reach;
        let mut edits = Edits {
            stream,
            group: HashSet::new(),
            posts: Posts::new(),
            repeats,
            recounts: state.stream(stream).lock().manifest.recounts.clone(),
            retractions: RetractionsBuilder::default(),
        };
        for group in wanted.chunks(GROUP_POSTS) {
            edits.group = group.iter().copied().collect();
            edits.posts = read_posts(disk, stream, found.frames_of(group), reach)?;
            edits.mark_group(records, position);
        }
        let is_replayed = records.iter().filter_map(Record::batch).any(|batch| batch.is_replayed);
        all.extend(edits.retractions.finish(stream, now, is_replayed));
    }
    for record in records {
        if let Record::Batch(batch) = record {
            // Those that are left have found nothing to replace.
            for row in std::mem::take(&mut batch.events.edit_rows) {
                leave_out(&mut batch.events, row);
            }
            batch.edits.sort_unstable();
        }
    }
    Ok((all, known))
}

/// Neither the post nor its links count.
fn leave_out(events: &mut Batch, row: usize) {
    events.set_verdict(row, Verdict::Repeated);
    events.links.retain(|&(of, _)| of != row);
}

impl Edits<'_> {
    fn is_in_group(&self, id: &[u8]) -> bool {
        !id.is_empty() && self.group.contains(&post_hasher(self.stream)(id))
    }

    fn mark_group(&mut self, records: &mut [Record], position: u64) {
        let mut number = position;
        for (place, record) in records.iter_mut().enumerate() {
            for id in deleted_ids(record, self.stream) {
                if self.is_in_group(id) {
                    self.posts.entry_ref(id).or_default().is_deleted = true;
                    self.retract(id, None);
                }
            }
            let Record::Batch(batch) = record else { continue };
            if batch.stream == self.stream {
                self.mark_batch(batch, place, number);
            }
            number += batch.events.rows() as u64;
        }
    }

    fn mark_batch(&mut self, batch: &mut LoggedBatch, place: usize, first_number: u64) {
        let all_withdrawals = std::mem::take(&mut batch.events.withdrawals);
        let mut withdrawals = all_withdrawals.iter().peekable();
        for row in 0..=batch.events.rows() {
            while let Some(withdrawal) = withdrawals.next_if(|it| it.rows_before <= row) {
                if self.is_in_group(&withdrawal.id) && self.is_last_in_frame(&withdrawal.id) {
                    self.retract(&withdrawal.id, None);
                }
            }
            if row == batch.events.rows() || !self.is_in_group(batch.events.post_id(row)) {
                continue;
            }
            if batch.form == Form::Events {
                self.mark_post(batch, place, row);
            } else {
                self.mark_sample(batch, place, row, first_number + row as u64);
            }
        }
        batch.events.withdrawals = all_withdrawals;
    }

    /// Call it once for each time that the id comes.
    fn is_last_in_frame(&mut self, id: &[u8]) -> bool {
        self.repeats.get_mut(&post_hasher(self.stream)(id)).is_none_or(|left| {
            *left -= 1;
            *left == 0
        })
    }

    fn retract(&mut self, id: &[u8], successor: Option<(usize, usize)>) {
        for version in self.posts.get_mut(id).into_iter().flat_map(|post| post.versions.drain(..)) {
            self.retractions.push(&version, successor);
        }
    }

    /// Gives a row that can only be an edit the time of what it replaces, if there is such a post here or in the log.
    fn settle_time(&mut self, batch: &mut LoggedBatch, row: usize, id: &[u8]) {
        let events = &mut batch.events;
        let post = self.posts.entry_ref(id).or_default();
        let Ok(place) = events.edit_rows.binary_search(&row) else {
            post.time = Some(events.time(row, batch.arrival));
            return;
        };
        if let Some(time) = post.time.or(post.versions.first().map(Version::time)) {
            events.edit_rows.remove(place);
            events.times.resize(events.rows(), batch.arrival);
            events.times[row] = time;
        }
    }

    fn mark_post(&mut self, batch: &mut LoggedBatch, place: usize, row: usize) {
        let id = &batch.events.post_id(row).to_vec()[..];
        self.settle_time(batch, row, id);
        if !self.is_last_in_frame(id) {
            return batch.events.set_verdict(row, Verdict::Repeated);
        }
        let Some(post) = self.posts.get_mut(id) else { return };
        if post.is_deleted {
            return leave_out(&mut batch.events, row);
        }
        post.versions.retain(|it| !self.recounts.was_replayed_after(it.hour(), it.source.number));
        if batch.is_replayed {
            // A replay of an hour replaces only what it has itself brought.
            post.versions.retain(|it| it.is_replayed && it.hour() == hour_of(batch, row));
        }
        if matches!(&post.versions[..], [only] if only.is_repeated_by(batch, row)) {
            return batch.events.set_verdict(row, Verdict::Repeated);
        }
        if post.versions.is_empty() {
            return;
        }
        self.retract(id, Some((place, row)));
        batch.edits.push(row as u32);
    }

    /// A worker has counted the post already, so nothing can be held back, and only its sampled terms can be retracted.
    fn mark_sample(&mut self, batch: &mut LoggedBatch, place: usize, row: usize, number: u64) {
        let id = batch.events.post_id(row);
        if self.is_last_in_frame(id) && !self.posts.contains_key(id) {
            return;
        }
        let new = Version::of(batch, row, number);
        let post = self.posts.entry_ref(id).or_default();
        if post.is_deleted || post.versions.iter().any(|known| new.is_older_than(known)) {
            return self.retractions.push(&new, None);
        }
        for mut version in post.versions.extract_if(.., |version| version.is_replaced_by(&new)) {
            // The worker's cap took the edit for one more post, so the earlier count stands for it.
            for (term, _) in
                new.post.items.iter().zip(&new.post.verdicts).filter(|(_, it)| **it == Verdict::Capped)
            {
                if let Some(at) = version.place_of(term) {
                    version.post.verdicts[at] = Verdict::Capped;
                }
            }
            self.retractions.push(&version, Some((place, row)));
        }
        post.add(new);
    }
}

fn hour_of(batch: &LoggedBatch, row: usize) -> i64 {
    Resolution::Hour.bucket_of(batch.events.time(row, batch.arrival)).number
}
