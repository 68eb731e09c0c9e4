//! One connection to a service, as a WebSocket or as Server-Sent Events.

use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use heyday_db::{FeedCursor, wall_clock};
use reqwest::header::{
    ACCEPT, CONNECTION, CONTENT_TYPE, LOCATION, RETRY_AFTER, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY,
    SEC_WEBSOCKET_VERSION, UPGRADE,
};
use reqwest::{Client, RequestBuilder, Response, StatusCode, Upgraded};
use sha1::{Digest, Sha1};
use soketto::connection::{self, Builder, Mode, Receiver};
use sse_core::{MessageEvent, SseDecoder, SseEvent};
use tokio::io::BufReader;
use tokio_util::compat::{Compat, TokioAsyncReadCompatExt};
use url::Url;

use crate::message::{BadFrame, Message, micros_of};
use crate::service::{bluesky, mastodon, wikipedia};
use crate::source::{MASTODON_TOKEN, Service, Settings, is_loopback};

/// A larger one is passed over.
pub(crate) const MAX_FRAME_BYTES: usize = 8_000_000;
const MAX_REDIRECTS: usize = 3;
/// RFC 6455 has a server hash the client's key with this.
const WEBSOCKET_GUID: &str = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11";

/// Why a connection ended, or was never made.
#[derive(Debug, Default)]
pub(crate) struct Ending {
    pub cause: String,
    /// How long the service has asked to be left alone.
    pub retry_after: Option<Duration>,
    /// Whether trying again is unlikely to help, as with a wrong address or token.
    pub is_refusal: bool,
}

impl Ending {
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), ..Self::default() }
    }
}

impl From<reqwest::Error> for Ending {
    /// Without the address, which may hold a password.
    fn from(error: reqwest::Error) -> Self {
        Self::new(anyhow::Error::from(error.without_url()).root_cause().to_string())
    }
}

type ReadEvent = fn(&MessageEvent) -> Result<Message, BadFrame>;

pub(crate) enum Connection {
    WebSocket {
        receiver: Box<Receiver<Compat<BufReader<Upgraded>>>>,
        frame: Vec<u8>,
    },
    Events {
        read: ReadEvent,
        response: Box<Response>,
        decoder: Box<SseDecoder>,
        ready: VecDeque<Result<Message, BadFrame>>,
    },
}

pub(crate) fn client(settings: &Settings) -> reqwest::Result<Client> {
    heyday_client::http::install_cryptography();
    let mut builder = Client::builder()
        .user_agent(&settings.user_agent)
        .http1_only()
        .redirect(reqwest::redirect::Policy::none());
    if is_loopback(&settings.source.url) {
        builder = builder.no_proxy();
    }
    builder.build()
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// Mastodon names the time instead.
fn retry_after(response: &Response) -> Option<Duration> {
    let until = |time: i64| Duration::from_micros((time - wall_clock()).max(0) as u64);
    let Some(text) = header(response, RETRY_AFTER.as_str()) else {
        let reset = header(response, "x-ratelimit-reset")
            .filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS);
        return reset.and_then(micros_of).map(until);
    };
    let date = || jiff::fmt::rfc2822::parse(text).ok().map(|time| until(time.timestamp().as_microsecond()));
    text.trim().parse().ok().map(Duration::from_secs).or_else(date)
}

fn refusal(response: &Response, settings: &Settings) -> Ending {
    let status = response.status();
    let advice = match (status.as_u16(), settings.source.service) {
        (401 | 403, Service::Mastodon) if settings.token.is_none() => {
            format!("; put a user's token in {MASTODON_TOKEN}")
        }
        (401 | 403, Service::Mastodon) => {
            format!("; {MASTODON_TOKEN} must be a user's token with the scope read:statuses")
        }
        (403, Service::Wikipedia) => "; Wikimedia may want a --contact".into(),
        (200 | 404, _) => ", and that address has no such feed".into(),
        _ => String::new(),
    };
    let is_passing = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
    Ending {
        cause: format!("it answered {status}{advice}"),
        retry_after: retry_after(response),
        is_refusal: !is_passing,
    }
}

/// A Mastodon server redirects to its streaming host, which needs the token too. No redirect may leave TLS, or lead from
/// elsewhere to this machine or back.
async fn get(
    client: &Client,
    mut url: Url,
    prepare: impl Fn(RequestBuilder) -> RequestBuilder,
) -> Result<Response, Ending> {
    for _ in 0..=MAX_REDIRECTS {
        let response = prepare(client.get(url.clone())).send().await?;
        let Some(location) =
            header(&response, LOCATION.as_str()).filter(|_| response.status().is_redirection())
        else {
            return Ok(response);
        };
        let is_safe = |next: &Url| {
            ["https", url.scheme()].contains(&next.scheme()) && is_loopback(next) == is_loopback(&url)
        };
        let Some(next) = url.join(location).ok().filter(is_safe) else { break };
        url = next;
    }
    Err(Ending {
        is_refusal: true,
        ..Ending::new("it redirects too often, or to an address that is not safe")
    })
}

impl Connection {
    pub async fn open(client: &Client, settings: &Settings, cursor: &FeedCursor) -> Result<Self, Ending> {
        match settings.source.service {
            Service::Bluesky => {
                Self::open_websocket(client, settings, bluesky::address(&settings.source.url, cursor.time))
                    .await
            }
            Service::Mastodon => {
                let read: ReadEvent = |event| mastodon::read(&event.event, &event.data, wall_clock());
                Self::open_events(client, settings, None, read).await
            }
            Service::Wikipedia => {
                let read: ReadEvent = |event| {
                    let id = event.last_event_id.as_deref().unwrap_or_default();
                    wikipedia::read(&event.event, &event.data, id, wall_clock())
                };
                Self::open_events(client, settings, wikipedia::last_event_id(cursor), read).await
            }
        }
    }

    /// The HTTP client makes the handshake, and so a WebSocket has the same proxy and certificates as all else.
    async fn open_websocket(client: &Client, settings: &Settings, url: Url) -> Result<Self, Ending> {
        let key = BASE64_STANDARD.encode(uuid::Uuid::new_v4());
        let prepare = |request: RequestBuilder| {
            let request = request.header(CONNECTION, "Upgrade").header(UPGRADE, "websocket");
            request.header(SEC_WEBSOCKET_VERSION, "13").header(SEC_WEBSOCKET_KEY, &key)
        };
        let response = get(client, url, prepare).await?;
        let proof = BASE64_STANDARD.encode(Sha1::digest(format!("{key}{WEBSOCKET_GUID}")));
        if response.status() != StatusCode::SWITCHING_PROTOCOLS
            || header(&response, SEC_WEBSOCKET_ACCEPT.as_str()) != Some(&proof)
        {
            return Err(refusal(&response, settings));
        }
        let socket = BufReader::with_capacity(64 << 10, response.upgrade().await?);
        let mut builder = Builder::new(socket.compat(), Mode::Client);
        builder.set_max_message_size(MAX_FRAME_BYTES);
        builder.set_max_frame_size(usize::MAX);
        Ok(Self::WebSocket { receiver: Box::new(builder.finish().1), frame: Vec::new() })
    }

    async fn open_events(
        client: &Client,
        settings: &Settings,
        last_id: Option<String>,
        read: ReadEvent,
    ) -> Result<Self, Ending> {
        let prepare = |mut request: RequestBuilder| {
            if let Some(token) = &settings.token {
                request = request.bearer_auth(token);
            }
            if let Some(id) = &last_id {
                request = request.header("last-event-id", id);
            }
            request.header(ACCEPT, "text/event-stream")
        };
        let response = get(client, settings.source.url.clone(), prepare).await?;
        let is_events = header(&response, CONTENT_TYPE.as_str())
            .is_some_and(|kind| kind.starts_with("text/event-stream"));
        if response.status() != StatusCode::OK || !is_events {
            return Err(refusal(&response, settings));
        }
        let decoder = SseDecoder::with_limit(NonZeroUsize::new(MAX_FRAME_BYTES).expect("it is not 0")).into();
        Ok(Self::Events { read, response: response.into(), decoder, ready: VecDeque::new() })
    }

    /// A heartbeat gives a message without a change.
    pub async fn next(&mut self) -> Result<Result<Message, BadFrame>, Ending> {
        let too_large = || BadFrame(format!("it is larger than {} MB", MAX_FRAME_BYTES / 1_000_000).into());
        let hung_up = || Ending::new("it hung up");
        match self {
            Self::WebSocket { receiver, frame } => {
                frame.clear();
                match receiver.receive_data(frame).await {
                    Ok(_) => Ok(bluesky::read(frame, wall_clock())),
                    Err(connection::Error::MessageTooLarge { .. }) => Ok(Err(too_large())),
                    Err(connection::Error::Closed | connection::Error::Io(_)) => Err(hung_up()),
                    Err(error) => Err(Ending::new(error.to_string())),
                }
            }
            Self::Events { read, response, decoder, ready } => {
                if ready.is_empty() {
                    let mut chunk = response.chunk().await.ok().flatten().ok_or_else(hung_up)?;
                    while let Some(event) = decoder.next(&mut chunk) {
                        ready.push_back(match event {
                            Ok(SseEvent::Message(event)) => read(&event),
                            Ok(_) => Ok(Message::default()),
                            Err(_) => Err(too_large()),
                        });
                    }
                }
                Ok(ready.pop_front().unwrap_or(Ok(Message::default())))
            }
        }
    }
}
