//! Bluesky's Jetstream: a WebSocket with a JSON object for each change to any account's records.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::connection::MAX_FRAME_BYTES;
use crate::message::{BadFrame, Change, Message, Post, language};

const POSTS: &str = "app.bsky.feed.post";
/// Jetstream advises going back a few seconds, so that nothing is missed.
pub(crate) const REWIND_MICROS: i64 = 5_000_000;
/// Bluesky allows 64 graphemes, and a letter with its marks is one.
const MAX_TAG_CHARS: usize = 128;
/// With one of these, the author has said that the post is for adults, or only for those who are signed in.
const HIDING_LABELS: [&str; 6] = ["porn", "sexual", "nudity", "graphic-media", "gore", "!no-unauthenticated"];

#[derive(Deserialize)]
struct Event<'a> {
    #[serde(borrow)]
    did: Cow<'a, str>,
    time_us: i64,
    commit: Option<Commit>,
    account: Option<Account>,
}

#[derive(Deserialize)]
struct Commit {
    operation: String,
    collection: String,
    rkey: String,
    /// Its author's own software wrote it, so any part may have any form.
    #[serde(default)]
    record: Value,
}

#[derive(Deserialize)]
struct Account {
    active: bool,
    status: Option<String>,
}

/// `from` is the time from which events are wanted, or 0 for new ones.
pub(crate) fn address(url: &Url, from: i64) -> Url {
    let own = Vec::from_iter(
        url.query_pairs().filter(|(name, _)| !matches!(&**name, "wantedCollections" | "compress")),
    );
    let mut address = url.clone();
    let mut query = address.query_pairs_mut();
    // A cursor in the address says where to begin the first time.
    query.clear().extend_pairs(own.iter().filter(|(name, _)| from == 0 || name != "cursor"));
    query
        .append_pair("wantedCollections", POSTS)
        .append_pair("maxMessageSizeBytes", &MAX_FRAME_BYTES.to_string());
    if from > 0 {
        query.append_pair("cursor", &(from - REWIND_MICROS).max(1).to_string());
    }
    drop(query);
    address
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn is_tag(tag: &str) -> bool {
    tag.chars().count() <= MAX_TAG_CHARS && !tag.contains(|c: char| c.is_whitespace() || "/<".contains(c))
}

/// Its time is when Jetstream saw it. `createdAt` is whatever the author likes.
fn post(id: &str, user: &str, time: i64, commit: &Commit) -> Result<Change, BadFrame> {
    let record = &commit.record;
    let mut labels = each(&record["labels"]["values"]).filter_map(|label| label["val"].as_str());
    if commit.operation == "delete" || labels.any(|label| HIDING_LABELS.contains(&label)) {
        return Change::withdrawal(id);
    }
    let mut text = record["text"].as_str().ok_or(BadFrame("its post has no text".into()))?.to_owned();
    let features = || each(&record["facets"]).flat_map(|facet| each(&facet["features"]));
    let tags = features().map(|feature| &feature["tag"]).chain(each(&record["tags"]));
    // An author can give any text as a tag, so it is read as one in the text would be.
    for tag in tags.filter_map(Value::as_str).filter(|tag| is_tag(tag)) {
        text.extend(["\n#", tag.trim_start_matches('#')]);
    }
    // The app's picker of GIFs attaches each as a card.
    let is_gif = |link: &&str| link.split('?').next().is_some_and(|path| path.ends_with(".gif"));
    let cards = [&record["embed"], &record["embed"]["media"]].map(|embed| embed["external"]["uri"].as_str());
    let links = features().filter_map(|feature| feature["uri"].as_str());
    let links = Vec::from_iter(links.chain(cards.into_iter().flatten().filter(|link| !is_gif(link))));
    Change::of_post(&Post {
        post_id: id,
        user_id: user,
        ts: time,
        text: &text,
        lang: record["langs"][0].as_str().and_then(language),
        // Without facets, they are taken from the text.
        links: Some(links).filter(|links| !links.is_empty()),
        bot_score: None,
        is_edit: commit.operation == "update",
    })
}

pub(crate) fn read(frame: &[u8], now: i64) -> Result<Message, BadFrame> {
    let Event { did, time_us, commit, account } = serde_json::from_slice(frame)?;
    let change = match (commit, account) {
        (Some(commit), _) if commit.collection == POSTS => {
            post(&format!("at://{did}/{POSTS}/{}", commit.rkey), &did, time_us.min(now), &commit)?
        }
        // These two say only that the relay is behind with the account.
        (_, Some(Account { active: false, status }))
            if !matches!(status.as_deref(), Some("throttled" | "desynchronized")) =>
        {
            Change::Closed(did.into(), time_us.min(now))
        }
        _ => Change::None,
    };
    Ok(Message { time: Some(time_us), positions: Vec::new(), change })
}
