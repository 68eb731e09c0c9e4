//! The body that each kind of receiver takes.
//!
//! Chat services get only their own fields. Google Chat refuses any other, Mattermost reads `type` as the type of its
//! post, and Discord wants `content`.

use anyhow::{Result, bail};
use axum::http::Uri;
use serde_json::json;

use crate::alerts::message::{Alert, for_markdown, for_slack};

/// The flag of a Discord message whose links get no preview.
const SUPPRESS_EMBEDS: u32 = 1 << 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    /// The whole alert, signed as Standard Webhooks are.
    Standard,
    Slack,
    Mattermost,
    GoogleChat,
    Discord,
}

impl Format {
    pub fn named(name: &str) -> Result<Self> {
        Ok(match name {
            "standard" => Self::Standard,
            "slack" => Self::Slack,
            "mattermost" => Self::Mattermost,
            "google-chat" => Self::GoogleChat,
            "discord" => Self::Discord,
            _ => bail!("`format` must be standard, slack, mattermost, google-chat or discord"),
        })
    }

    /// It goes by the path, since Mattermost has no host of its own, and the others may be behind a relay.
    pub fn of(url: &Uri) -> Self {
        let is_discord_id = |id: &str| id.len() >= 17 && id.bytes().all(|byte| byte.is_ascii_digit());
        let is_mattermost_id =
            |id: &str| id.len() == 26 && id.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
        match Vec::from_iter(url.path().trim_matches('/').split('/'))[..] {
            ["services", team, bot, _] if team.starts_with(['T', 'E']) && bot.starts_with('B') => Self::Slack,
            ["v1", "spaces", _, "messages"] => Self::GoogleChat,
            ["api", "webhooks", id, _, ..] | ["api", _, "webhooks", id, _, ..] if is_discord_id(id) => {
                Self::Discord
            }
            [.., "hooks", id] if is_mattermost_id(id) => Self::Mattermost,
            _ => Self::Standard,
        }
    }

    /// Where to send to.
    pub fn endpoint(self, url: Uri) -> Result<Uri> {
        if self != Self::Discord {
            return Ok(url);
        }
        // Its endpoint for Slack's format cannot turn mentions off, and without `wait` it says 204 even of a message
        // that it does not store.
        let path = url.path().trim_end_matches('/').trim_end_matches("/slack");
        let mut pairs = Vec::from_iter(url.query().unwrap_or_default().split('&'));
        pairs.retain(|pair| !pair.is_empty() && !pair.starts_with("wait="));
        pairs.push("wait=true");
        let path_and_query = format!("{path}?{}", pairs.join("&")).parse()?;
        let mut parts = url.into_parts();
        parts.path_and_query = Some(path_and_query);
        Ok(Uri::from_parts(parts)?)
    }

    pub fn body(self, alert: &Alert) -> String {
        let text = |escape| alert.chat_text(escape);
        let body = match self {
            Self::Standard => return alert.to_json(),
            Self::Slack => json!({"text": text(for_slack), "unfurl_links": false, "unfurl_media": false}),
            Self::Mattermost | Self::GoogleChat => json!({"text": text(for_markdown)}),
            Self::Discord => json!({
                "content": text(for_markdown), "allowed_mentions": {"parse": []}, "flags": SUPPRESS_EMBEDS,
            }),
        };
        body.to_string()
    }
}
