//! A Mastodon server's public timeline, as Server-Sent Events. It has no cursor.

use std::fmt::Write;

use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::message::{BadFrame, Change, Message, Post, language, micros_of};

#[derive(Deserialize)]
struct Status {
    id: String,
    created_at: Option<String>,
    account: Account,
    visibility: String,
    content: Option<String>,
    language: Option<String>,
    sensitive: Option<bool>,
    spoiler_text: Option<String>,
    reblog: Option<IgnoredAny>,
    tags: Option<Vec<Tag>>,
    emojis: Option<Vec<Emoji>>,
}

#[derive(Deserialize)]
struct Account {
    id: String,
    acct: Option<String>,
    bot: Option<bool>,
}

#[derive(Deserialize)]
struct Tag {
    name: String,
}

#[derive(Deserialize)]
struct Emoji {
    shortcode: String,
}

impl Status {
    /// Other software's posts need not begin with a block tag, nor have their hashtags in their text.
    fn html(&self) -> String {
        let mut html = format!("<div>{}</div>", self.content.as_deref().unwrap_or_default());
        for Emoji { shortcode } in self.emojis.iter().flatten().take(100) {
            html = html.replace(&format!(":{shortcode}:"), "\u{fffc}");
        }
        for Tag { name } in self.tags.iter().flatten().filter(|tag| !tag.name.contains(['<', '&'])) {
            write!(html, "<p>#{name}</p>").expect("a string has room");
        }
        html
    }

    fn change(&self, is_edit: bool, now: i64) -> Result<Change, BadFrame> {
        // A boost is somebody else's post, which has come by itself.
        if self.reblog.is_some() {
            return Ok(Change::None);
        }
        let has_warning =
            self.sensitive == Some(true) || self.spoiler_text.as_ref().is_some_and(|text| !text.is_empty());
        if has_warning || self.visibility != "public" {
            return Change::withdrawal(&self.id);
        }
        Change::of_post(&Post {
            post_id: &self.id,
            user_id: self.account.acct.as_ref().unwrap_or(&self.account.id),
            ts: self
                .created_at
                .as_deref()
                .and_then(micros_of)
                .filter(|&time| time > 0)
                .unwrap_or(now)
                .min(now),
            text: &self.html(),
            lang: self.language.as_deref().and_then(language),
            links: None,
            bot_score: (self.account.bot == Some(true)).then_some(1),
            is_edit,
        })
    }
}

pub(crate) fn read(event: &str, data: &str, now: i64) -> Result<Message, BadFrame> {
    let change = match event {
        "update" | "status.update" => serde_json::from_str::<Status>(data)?.change(event != "update", now)?,
        "delete" => Change::withdrawal(data.trim().trim_matches('"'))?,
        _ => Change::None,
    };
    Ok(Message { time: Some(now), positions: Vec::new(), change })
}
