//! `heyday serve --demo`: a server in a temporary folder, which is sent generated traffic over HTTP as by any client.

mod cast;
mod dice;
mod traffic;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use heyday_core::MICROS_PER_SECOND;
use heyday_db::{Clock, rest, wall_clock};
use ureq::Agent;

use self::traffic::{HOUR, MINUTE, Traffic};
use crate::http;
use crate::serve::{self, ConfigFile, ServeFlags};

const CONFIG: &str = "[experiments.calmer]\nvariants = { control = 'surprise', trial = 'log-velocity' }";
const EXPERIMENT: &str = "/v1/experiments/calmer/events";
/// The first is sent before anything live, and the rest of the second bit by bit.
const RECENT: i64 = 26 * HOUR;
const PAST: i64 = 8 * 24 * HOUR;
const BY_MINUTE: i64 = 3 * HOUR;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Whatever is configured, it reaches no data folder, archive, broker, store or webhook.
pub fn run(mut flags: ServeFlags) -> Result<()> {
    let folder =
        tempfile::TempDir::with_prefix("heyday-demo-").context("the demo needs a temporary folder")?;
    flags.folder.data = folder.path().into();
    (flags.kafka, flags.stores, flags.archive.archiving.place.archive, flags.process.places) =
        Default::default();
    (flags.archive.archive_retention, flags.max_body, flags.events.clock) = (None, None, Clock::Wall);
    (flags.storage.log_size, flags.storage.history_size) = (ByteSize::mb(400), ByteSize::mb(400));
    let token = flags.http.write_token.clone().unwrap_or_default();
    let feed = move |address, is_over: &AtomicBool| feed(&Client::new(address, token.trim(), is_over)?);
    serve::run(flags, &ConfigFile::parse(CONFIG)?, Some(Box::new(feed)))
}

struct Client<'a> {
    agent: Agent,
    url: String,
    token: &'a str,
    is_over: &'a AtomicBool,
}

impl<'a> Client<'a> {
    fn new(mut address: SocketAddr, token: &'a str, is_over: &'a AtomicBool) -> Result<Self> {
        if address.ip().is_unspecified() {
            address.set_ip(if address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let url = format!("http://{address}");
        Ok(Self { agent: http::agent(&url.parse()?, TIMEOUT, TIMEOUT), url, token, is_over })
    }

    /// What a busy server turns away is only left out.
    fn post(&self, path: &str, body: String) -> Result<()> {
        if body.is_empty() || self.is_over.load(Ordering::SeqCst) {
            return Ok(());
        }
        let request = self
            .agent
            .post(format!("{}{path}", self.url))
            .header("authorization", format!("Bearer {}", self.token));
        let Ok(mut reply) = request.send(body) else { return Ok(()) };
        let (status, said) = (reply.status(), reply.body_mut().read_to_string().unwrap_or_default());
        ensure!(
            !status.is_client_error() || [408, 429].contains(&status.as_u16()),
            "the demo's traffic was refused: {said}"
        );
        Ok(())
    }

    /// Each item's events are added up for each `step`.
    fn send(&self, traffic: &mut Traffic, from: i64, to: i64, step: i64) -> Result<()> {
        let steps = || (from..to).step_by(step as usize).map(|start| start..to.min(start + step));
        self.post("/v1/posts", steps().map(|times| traffic.posts(times)).collect())?;
        self.post("/v1/events", steps().map(|times| traffic.events(times)).collect())
    }
}

fn feed(client: &Client<'_>) -> Result<()> {
    let now = || wall_clock() / MICROS_PER_SECOND;
    let (mut sent, mut traffic) = (now(), Traffic::new(now()));
    tracing::info!(
        dashboard = client.url,
        "this is a demo: its events are generated, and nothing that it is sent is kept"
    );
    for start in (sent - RECENT..sent).step_by(HOUR as usize) {
        client.send(
            &mut traffic,
            start,
            start + HOUR,
            if sent - start > BY_MINUTE { HOUR } else { MINUTE },
        )?;
    }
    client.post(EXPERIMENT, traffic.visits(900))?;
    let mut earlier = (sent - PAST..sent - RECENT).step_by(HOUR as usize).collect::<Vec<_>>();
    while !client.is_over.load(Ordering::SeqCst) {
        // After a laptop's sleep, what is long past is left out.
        let (from, to) = (sent.max(now() - HOUR), now());
        if to > from {
            client.send(&mut traffic, from, to, MINUTE)?;
            client.post(EXPERIMENT, traffic.visits(1))?;
            sent = to;
        }
        match earlier.pop() {
            Some(start) => client.send(&mut traffic, start, start + HOUR, HOUR)?,
            None => _ = rest(Duration::from_millis(250), client.is_over),
        }
    }
    Ok(())
}
