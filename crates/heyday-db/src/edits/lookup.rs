//! Reading what the log has of some posts.

use std::collections::BTreeMap;

use hashbrown::{HashMap, HashSet};
use heyday_core::Verdict;

use super::version::Version;
use crate::post_index::{MAX_FRAMES, post_hasher};
use crate::wal::{self, RetractedRows, WalFile};
use crate::{Action, Disk, Form, Record, Result};

/// What the log has under one id.
#[derive(Default)]
pub(super) struct Post {
    /// Its rows that are not retracted. As a rule there is one.
    pub versions: Vec<Version>,
    pub is_deleted: bool,
    /// That of its latest row, if that is no version: it has no terms, or is in the frame that is being worked out.
    pub time: Option<i64>,
}

impl Post {
    pub fn add(&mut self, version: Version) {
        self.versions.reserve_exact(1);
        self.versions.push(version);
    }
}

/// By id.
pub(super) type Posts = HashMap<Vec<u8>, Post>;

pub(crate) fn deleted_ids<'a>(record: &'a Record, stream: &str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let actions = match record {
        Record::Command(logged) if logged.stream == stream => &logged.command.actions[..],
        _ => &[],
    };
    actions.iter().filter_map(|action| match action {
        Action::DeletePost { id } => Some(id.as_bytes()),
        _ => None,
    })
}

/// By their positions, some frames with the hashes that are wanted from each.
type Frames = BTreeMap<u64, HashSet<u64>>;

/// What the index gave for a stream's ids: hashes with the positions of their frames, in order.
pub(super) struct Found(Vec<(u64, u64)>);

impl Found {
    pub fn new(mut found: Vec<(u64, u64)>) -> Self {
        found.sort_unstable();
        found.dedup();
        Self(found)
    }

    fn positions_of(&self, hash: u64) -> impl DoubleEndedIterator<Item = u64> {
        let start = self.0.partition_point(|found| found.0 < hash);
        let end = self.0.partition_point(|found| found.0 <= hash);
        self.0[start..end].iter().map(|found| found.1)
    }

    /// Its hashes and some more, once each. Those of one frame are neighbours, so a group of them takes few reads.
    pub fn by_latest_frame(&self, more: impl Iterator<Item = u64>) -> Vec<u64> {
        let mut hashes = Vec::from_iter(self.0.iter().map(|found| found.0).chain(more));
        hashes.sort_by_cached_key(|&hash| (self.positions_of(hash).next_back(), hash));
        hashes.dedup();
        hashes
    }

    /// The latest frames of each of these.
    pub fn frames_of(&self, hashes: &[u64]) -> Frames {
        let mut frames = Frames::new();
        for &hash in hashes {
            for position in self.positions_of(hash).rev().take(MAX_FRAMES) {
                frames.entry(position).or_default().insert(hash);
            }
        }
        frames
    }
}

/// Each frame is read once, newest first. Rows from before position `reach` can no longer be retracted.
pub(super) fn read_posts(disk: &dyn Disk, stream: &str, frames: Frames, reach: u64) -> Result<Posts> {
    let mut posts = Posts::new();
    let files = if frames.is_empty() { Vec::new() } else { WalFile::all(disk)? };
    let hash_of = post_hasher(stream);
    let mut retracted = RetractedRows::default();
    // A whole post or a deletion has replaced all that came before it.
    let mut settled = HashSet::new();
    for (position, mut hashes) in frames.into_iter().rev() {
        hashes.retain(|hash| !settled.contains(hash));
        if hashes.is_empty() {
            continue;
        }
        let mut records = wal::read_frame(disk, &files, position)?;
        for id in records.iter().flat_map(|record| deleted_ids(record, stream)) {
            if hashes.contains(&hash_of(id)) {
                posts.entry_ref(id).or_default().is_deleted = true;
                settled.insert(hash_of(id));
            }
        }
        for (first, batch) in retracted.apply(position, &mut records) {
            let events = &batch.events;
            if batch.stream != stream || !events.are_posts() {
                continue;
            }
            for row in (0..events.rows()).filter(|&row| hashes.contains(&hash_of(events.post_id(row)))) {
                // What was sent during a ban can never count, so a post that follows it is no edit.
                let is_void = |item| match events.verdict(item) {
                    Verdict::Banned => batch.form == Form::Events,
                    verdict => verdict == Verdict::Repeated,
                };
                let number = first + row as u64;
                if number >= reach && !events.items.row(row).all(is_void) {
                    posts.entry_ref(events.post_id(row)).or_default().add(Version::of(batch, row, number));
                }
                // Without terms it has no verdict to show whether it came after a deletion.
                if events.items.row(row).is_empty() {
                    let post = posts.entry_ref(events.post_id(row)).or_default();
                    post.time.get_or_insert(events.time(row, batch.arrival));
                } else if batch.form == Form::Events && !events.is_repeated(row) {
                    settled.insert(hash_of(events.post_id(row)));
                }
            }
        }
    }
    Ok(posts)
}
