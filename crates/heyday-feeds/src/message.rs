//! What a frame of any service comes to.

use std::borrow::Cow;

use heyday_db::FeedCursor;
use serde::Serialize;

/// A post has at most 64 KB of text.
const MAX_ROW_BYTES: usize = 128 << 10;

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Message {
    /// By the service's clock, if the frame moves the cursor.
    pub time: Option<i64>,
    /// The service's own cursor, as topics, partitions and the positions in them.
    pub positions: Vec<(String, i32, i64)>,
    pub change: Change,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) enum Change {
    #[default]
    None,
    /// A new event or post as JSON, with a hash that tells it when it comes again.
    New(i64, Vec<u8>),
    /// An edit or a withdrawal as JSON. To repeat one does no harm, and after a post that is repeated it is needed.
    Amendment(Vec<u8>),
    /// An account, and the time up to which its posts are withdrawn.
    Closed(String, i64),
}

/// As `/v1/posts` takes it.
#[derive(Serialize)]
pub(crate) struct Post<'a> {
    pub post_id: &'a str,
    pub user_id: &'a str,
    pub ts: i64,
    pub text: &'a str,
    pub lang: Option<String>,
    pub links: Option<Vec<&'a str>>,
    pub bot_score: Option<u8>,
    pub is_edit: bool,
}

/// A frame that cannot be read.
#[derive(Debug, PartialEq)]
pub(crate) struct BadFrame(pub Cow<'static, str>);

impl From<serde_json::Error> for BadFrame {
    /// The library's own message may quote a post.
    fn from(error: serde_json::Error) -> Self {
        Self(
            if error.is_data() { "it lacks a field, or has one of another type" } else { "it is not JSON" }
                .into(),
        )
    }
}

fn to_json(row: &impl Serialize) -> Result<Vec<u8>, BadFrame> {
    let json = serde_json::to_vec(row)?;
    if json.len() > MAX_ROW_BYTES {
        Err(BadFrame("its event is larger than 128 KB".into()))
    } else {
        Ok(json)
    }
}

impl Change {
    pub fn new(id: &str, row: &impl Serialize) -> Result<Self, BadFrame> {
        Ok(Self::New(xxhash_rust::xxh3::xxh3_64(id.as_bytes()) as i64, to_json(row)?))
    }

    pub fn of_post(post: &Post<'_>) -> Result<Self, BadFrame> {
        if post.is_edit { Ok(Self::Amendment(to_json(post)?)) } else { Self::new(post.post_id, post) }
    }

    /// For a post that is deleted, or is not for everybody. Only its id goes on.
    pub fn withdrawal(id: &str) -> Result<Self, BadFrame> {
        Ok(Self::Amendment(to_json(&serde_json::json!({"post_id": id, "visibility": "withdrawn"}))?))
    }
}

impl Message {
    pub fn advance(&self, cursor: &mut FeedCursor) {
        cursor.time = self.time.unwrap_or(cursor.time);
        for (topic, partition, position) in &self.positions {
            if cursor.has_room_for(topic, *partition) {
                cursor.topics.entry(topic.clone()).or_default().insert(*partition, *position);
            }
        }
    }
}

/// Authors write their own tags, and each different one would be a scope. `pt-BR` is `pt`.
pub(crate) fn language(tag: &str) -> Option<String> {
    let first = tag.split(['-', '_']).next()?;
    ((2..=3).contains(&first.len()) && first.bytes().all(|byte| byte.is_ascii_alphabetic()))
        .then(|| first.to_ascii_lowercase())
}

pub(crate) fn micros_of(time: &str) -> Option<i64> {
    Some(time.parse::<jiff::Timestamp>().ok()?.as_microsecond())
}
