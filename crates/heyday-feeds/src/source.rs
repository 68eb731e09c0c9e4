//! Which feed to read, and how.

use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, ensure};
use heyday_input::Kind;
use url::Url;

/// The variable with the token.
pub const MASTODON_TOKEN: &str = "HEYDAY_MASTODON_TOKEN";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    Bluesky,
    Mastodon,
    Wikipedia,
}

impl Service {
    /// As it is typed, and as its stream is called.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bluesky => "bluesky",
            Self::Mastodon => "mastodon",
            Self::Wikipedia => "wikipedia",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Bluesky => "Bluesky",
            Self::Mastodon => "Mastodon",
            Self::Wikipedia => "Wikipedia",
        }
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Bluesky | Self::Mastodon => Kind::Posts,
            Self::Wikipedia => Kind::Events,
        }
    }

    /// The kind of scope that its events have, beside those of every stream.
    pub fn scope(self) -> Option<&'static str> {
        match self {
            Self::Bluesky | Self::Mastodon => None,
            Self::Wikipedia => Some("wiki"),
        }
    }

    /// Whether it can send again what a reader has missed.
    pub(crate) fn replays(self) -> bool {
        match self {
            Self::Bluesky | Self::Wikipedia => true,
            Self::Mastodon => false,
        }
    }
}

/// Its address is `http` or `https`, also for a WebSocket.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub service: Service,
    pub(crate) url: Url,
}

impl FromStr for Source {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, address) = text.trim().split_once('=').unwrap_or((text.trim(), ""));
        let (service, usual_host, usual_path) = match &*name.to_ascii_lowercase() {
            "bluesky" => (Service::Bluesky, "jetstream2.us-east.bsky.network", "/subscribe"),
            "wikipedia" => (Service::Wikipedia, "stream.wikimedia.org", "/v2/stream/recentchange"),
            "mastodon" if address.is_empty() => {
                return Err("name the server, as in mastodon=https://example.social");
            }
            "mastodon" => (Service::Mastodon, "", "/api/v1/streaming/public"),
            _ => return Err("give bluesky, wikipedia or mastodon=URL"),
        };
        let address = if address.is_empty() { usual_host } else { address };
        let (scheme, rest) = address.split_once("://").unwrap_or(("https", address));
        let scheme = match &*scheme.to_ascii_lowercase() {
            "http" | "ws" => "http",
            "https" | "wss" => "https",
            _ => return Err("the URL must be http, https, ws or wss"),
        };
        let mut url = Url::parse(&format!("{scheme}://{rest}")).map_err(|_| "that is no URL")?;
        if usual_path.starts_with(url.path()) {
            url.set_path(usual_path);
        }
        Ok(Self { service, url })
    }
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    url.host_str().is_some_and(heyday_client::http::is_loopback)
}

impl Source {
    /// What its cursor is stored under. Bluesky's and Wikipedia's cursors hold on any of their hosts.
    pub(crate) fn cursor_name(&self) -> String {
        match self.service {
            Service::Mastodon => format!("mastodon:{}", self.url.host_str().unwrap_or_default()),
            service => service.name().into(),
        }
    }

    /// The address of the service's page for a hashtag, without the tag.
    pub fn hashtag_page(&self) -> Option<String> {
        match self.service {
            Service::Bluesky => Some("https://bsky.app/hashtag/".into()),
            Service::Mastodon => Some(format!("{}/tags/", self.url.origin().ascii_serialization())),
            Service::Wikipedia => None,
        }
    }
}

#[derive(Clone)]
pub struct Settings {
    pub source: Source,
    pub stream: String,
    pub(crate) user_agent: String,
    pub(crate) token: Option<String>,
    /// A connection that has been silent for so long is given up. Each service sends something at least every 30 s.
    pub silence: Duration,
}

impl Settings {
    /// `contact` says how the service can reach whoever runs this. Only Mastodon gets the token.
    pub fn new(source: Source, stream: &str, contact: Option<&str>, token: Option<&str>) -> Result<Self> {
        let is_text = |text: &str| text.len() <= 500 && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
        let token =
            token.map(str::trim).filter(|token| !token.is_empty() && source.service == Service::Mastodon);
        ensure!(contact.is_none_or(is_text), "--contact must be up to 500 ASCII characters");
        ensure!(token.is_none_or(is_text), "{MASTODON_TOKEN} must be up to 500 ASCII characters");
        let is_private = source.url.scheme() == "https" || is_loopback(&source.url);
        ensure!(token.is_none() || is_private, "{MASTODON_TOKEN} is sent only over https");
        let about = contact.unwrap_or("a bot that counts what is trending");
        Ok(Self {
            source,
            stream: stream.into(),
            user_agent: format!("heyday/{} ({about}) reqwest", env!("CARGO_PKG_VERSION")),
            token: token.map(String::from),
            silence: Duration::from_secs(45),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_may_be_typed_in_any_usual_way() {
        for (typed, url) in [
            ("Bluesky", "https://jetstream2.us-east.bsky.network/subscribe"),
            ("bluesky=ws://127.0.0.1:6008", "http://127.0.0.1:6008/subscribe"),
            ("wikipedia", "https://stream.wikimedia.org/v2/stream/recentchange"),
            ("mastodon=example.social", "https://example.social/api/v1/streaming/public"),
            (
                "mastodon=wss://example.social/api/v1/streaming",
                "https://example.social/api/v1/streaming/public",
            ),
            (
                "mastodon=https://a.example/api/v1/streaming/public/local",
                "https://a.example/api/v1/streaming/public/local",
            ),
        ] {
            assert_eq!(typed.parse::<Source>().unwrap().url.as_str(), url);
        }
        assert!(
            ["mastodon", "twitter", "bluesky=ftp://a"].iter().all(|typed| typed.parse::<Source>().is_err())
        );
    }

    #[test]
    fn the_token_goes_only_to_mastodon_and_never_in_the_clear() {
        let token = |typed: &str| {
            Settings::new(typed.parse().unwrap(), "s", None, Some("secret\n")).map(|it| it.token)
        };
        assert_eq!(token("mastodon=example.social").unwrap().as_deref(), Some("secret"));
        assert_eq!(token("bluesky").unwrap(), None);
        assert!(token("mastodon=http://example.social").is_err());
    }
}
