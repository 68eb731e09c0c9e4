//! Wikimedia's recent changes, as Server-Sent Events. Each event's id has a position in each of Wikimedia's topics.

use heyday_db::FeedCursor;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::message::{BadFrame, Change, Message, language, micros_of};

/// A position is a time in milliseconds or an offset. No offset is this high, and no time this low.
const LEAST_TIME: i64 = 1_000_000_000_000;
/// So that no event of the same moment as the last is missed.
const REWIND_MILLIS: i64 = 1_000;
const ARTICLES: i64 = 0;

#[derive(Deserialize, Serialize)]
struct Position {
    topic: String,
    partition: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<i64>,
}

/// The schema promises only `meta`.
#[derive(Deserialize)]
struct RecentChange {
    meta: Meta,
    #[serde(default)]
    r#type: Value,
    namespace: Option<i64>,
    title: Option<String>,
    user: Option<String>,
    bot: Option<bool>,
    wiki: Option<String>,
}

#[derive(Deserialize)]
struct Meta {
    id: Option<String>,
    dt: String,
    domain: Option<String>,
}

/// The header `Last-Event-ID`, unless nothing has been read yet.
pub(crate) fn last_event_id(cursor: &FeedCursor) -> Option<String> {
    let mut positions = Vec::new();
    for (topic, partitions) in &cursor.topics {
        for (&partition, &position) in partitions {
            let timestamp = (position >= LEAST_TIME).then(|| position - REWIND_MILLIS);
            let offset = timestamp.is_none().then_some(position);
            positions.push(Position { topic: topic.clone(), partition, timestamp, offset });
        }
    }
    serde_json::to_string(&positions).ok().filter(|_| !positions.is_empty())
}

/// A topic that has had no event yet has the offset -1, for its end. By the next connection that would be another end, as
/// when Wikimedia has switched data centres, so it goes on from this event's time.
fn positions(id: &str, time: i64) -> Vec<(String, i32, i64)> {
    let all: Vec<Position> = serde_json::from_str(id).unwrap_or_default();
    let position = |Position { topic, partition, timestamp, offset }| {
        (topic, partition, timestamp.or(offset).filter(|&position| position >= 0).unwrap_or(time / 1_000))
    };
    all.into_iter().filter(|it| it.topic.bytes().all(|byte| byte.is_ascii_graphic())).map(position).collect()
}

pub(crate) fn read(event: &str, data: &str, id: &str, now: i64) -> Result<Message, BadFrame> {
    if event != "message" {
        return Ok(Message::default());
    }
    let RecentChange { meta, r#type, namespace, title, user, bot, wiki } = serde_json::from_str(data)?;
    let time = micros_of(&meta.dt).ok_or(BadFrame("its time is none".into()))?;
    let domain = meta.domain.as_deref().unwrap_or_default();
    // Canaries are made up, to show that an idle topic works. They must not move the position of one that is behind.
    if domain == "canary" {
        return Ok(Message::default());
    }
    let is_edit = (r#type == "edit" || r#type == "new") && namespace == Some(ARTICLES);
    let change = match (domain.strip_suffix(".wikipedia.org"), title) {
        (Some(edition), Some(title)) if is_edit => {
            let row = json!({
                "item_id": title,
                "user_id": user,
                "ts": time.min(now),
                "lang": language(edition).filter(|language| language == edition),
                "bot_score": (bot == Some(true)).then_some(1),
                "dimensions": {"wiki": wiki.as_deref().unwrap_or(domain)},
            });
            Change::new(meta.id.as_deref().unwrap_or(data), &row)?
        }
        _ => Change::None,
    };
    Ok(Message { time: Some(time), positions: positions(id, time), change })
}
