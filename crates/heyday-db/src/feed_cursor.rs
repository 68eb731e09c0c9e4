//! How far a live feed, such as Bluesky's, has been read into a stream. It is logged as offsets, in one frame with the
//! counts.

use std::collections::BTreeMap;

use heyday_core::Batch;
use serde::{Deserialize, Serialize};

use crate::{Db, LoggedBatch, Offsets, Outcome, Progress, Record, RequestError, Written};

/// With the version of this form.
const PREFIX: &str = "feed1";
/// How many feeds one stream may have had, and how many topics or partitions one of them.
const MAX_PARTS: usize = 32;
const MAX_NAME_BYTES: usize = 300;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FeedCursor {
    /// How many writes there have been. It tells a repeated write, and a second reader of the same feed.
    pub writes: i64,
    /// By the service's clock, all that came before this is counted. It is 0 at first.
    pub time: i64,
    /// The time of the oldest closing of an account whose posts may still count, or 0.
    pub closed_since: i64,
    /// How long the times were in all that the service could not replay.
    pub gap_micros: i64,
    /// The service's own positions, by topic and partition.
    pub topics: BTreeMap<String, BTreeMap<i32, i64>>,
    /// A ring of the hashes of the latest events, by their places. A write needs only those that have changed.
    pub seen: BTreeMap<i32, i64>,
}

pub(crate) fn is_of_stream(source: &str, stream: &str) -> bool {
    source.starts_with(&format!("{PREFIX} {stream} "))
}

/// Each stream and feed that has a cursor.
fn feeds(offsets: &Offsets) -> impl Iterator<Item = (&str, &str)> {
    offsets.keys().filter_map(|source| match Vec::from_iter(source.split(' '))[..] {
        [PREFIX, stream, feed] => Some((stream, feed)),
        _ => None,
    })
}

impl FeedCursor {
    /// The places of the ring.
    pub const SEEN: usize = 4_096;

    fn read(offsets: &Offsets, stream: &str, feed: &str) -> Self {
        let name = format!("{PREFIX} {stream} {feed}");
        let number =
            |key: i32| offsets.get(&name).and_then(|numbers| numbers.get(&key)).copied().unwrap_or(0);
        let [writes, time, closed_since, gap_micros] = [0, 1, 2, 3].map(number);
        let of_topic = format!("{name} topic ");
        let topics = offsets
            .iter()
            .filter_map(|(source, it)| Some((source.strip_prefix(&of_topic)?.into(), it.clone())));
        let seen = offsets.get(&format!("{name} seen")).cloned().unwrap_or_default();
        Self { writes, time, closed_since, gap_micros, topics: topics.collect(), seen }
    }

    fn records(&self, stream: &str, feed: &str) -> Vec<Record> {
        let name = format!("{PREFIX} {stream} {feed}");
        let numbers = (0..).zip([self.writes, self.time, self.closed_since, self.gap_micros]).collect();
        let topics = self.topics.iter().map(|(topic, it)| (format!("{name} topic {topic}"), it.clone()));
        let all = topics.chain([(format!("{name} seen"), self.seen.clone()), (name.clone(), numbers)]);
        let all = all.filter(|(_, offsets)| !offsets.is_empty());
        all.map(|(source, offsets)| Record::Offsets(Progress { source, offsets })).collect()
    }

    /// Whether it stays within its limits if it has this position too.
    pub fn has_room_for(&self, topic: &str, partition: i32) -> bool {
        let is_known = self.topics.get(topic).is_some_and(|it| it.contains_key(&partition));
        is_known
            || topic.len() <= MAX_NAME_BYTES
                && self.topics.values().map(BTreeMap::len).sum::<usize>() < MAX_PARTS
    }

    fn can_follow(&self, stored: &Self) -> bool {
        let mut all = stored.clone();
        for (topic, partitions) in &self.topics {
            for (&partition, &position) in partitions {
                if !all.has_room_for(topic, partition) {
                    return false;
                }
                all.topics.entry(topic.clone()).or_default().insert(partition, position);
            }
        }
        self.seen.keys().all(|&place| (place as usize) < Self::SEEN)
    }
}

impl Db {
    pub fn feed_cursor(&self, stream: &str, feed: &str) -> FeedCursor {
        FeedCursor::read(&self.state.catalog.lock().offsets, stream, feed)
    }

    /// Each with its stream and its feed.
    pub fn feed_cursors(&self) -> Vec<(String, String, FeedCursor)> {
        let offsets = &self.state.catalog.lock().offsets;
        feeds(offsets)
            .map(|(stream, feed)| (stream.into(), feed.into(), FeedCursor::read(offsets, stream, feed)))
            .collect()
    }

    /// Returns once the events and the cursor are on disk, both or neither. A repeat of the last write changes nothing.
    pub fn write_feed(
        &self,
        stream: &str,
        feed: &str,
        arrival: i64,
        pieces: Vec<Batch>,
        cursor: &FeedCursor,
    ) -> Outcome {
        let _turn = self.feed_turn.lock();
        let stored = self.feed_cursor(stream, feed);
        let is_same = |it: &FeedCursor| {
            (it.writes, it.time, it.topics.clone()) == (stored.writes, stored.time, stored.topics.clone())
        };
        if is_same(cursor) {
            return Ok(Written { reply: Default::default(), is_repeat: true });
        }
        if cursor.writes != stored.writes + 1 {
            return Err(RequestError::FeedMoved(stream.into()));
        }
        let catalog = self.state.catalog.lock();
        let has_room =
            stored.writes > 0 || feeds(&catalog.offsets).filter(|it| it.0 == stream).count() < MAX_PARTS;
        let has_stream =
            catalog.streams.contains_key(stream) || catalog.own_streams() < self.settings().max_streams;
        let is_being_deleted = catalog.is_being_deleted(stream);
        drop(catalog);
        if !has_room
            || feed.is_empty()
            || feed.len() > MAX_NAME_BYTES
            || feed.contains(' ')
            || !cursor.can_follow(&stored)
        {
            return Err(RequestError::FeedTooLarge(MAX_PARTS));
        }
        if !has_stream {
            return Err(RequestError::TooManyStreams(self.settings().max_streams));
        }
        if is_being_deleted {
            return Err(RequestError::Unavailable(format!("the stream `{stream}` is being deleted")));
        }
        let batch = |events| {
            Record::Batch(LoggedBatch { stream: stream.into(), arrival, events, ..LoggedBatch::default() })
        };
        self.write_records(pieces.into_iter().map(batch).chain(cursor.records(stream, feed)).collect())
    }
}
