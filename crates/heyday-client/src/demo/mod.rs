//! The demo's traffic: generated posts, views of videos and clicks, which are posted to a server.
//!
//! The last day goes first, so that the dashboard has lists at once. Then the present is sent each second, and in
//! between the rest of the last eight days, newest first, to give the baselines a past.

mod random;
mod traffic;
mod vocabulary;

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};

use self::traffic::{HOUR, MINUTE, Traffic};
use crate::api_client::ApiClient;

/// The experiment that the clicks are of.
pub const SERVER_CONFIG: &str =
    "[experiments.calmer]\nvariants = { control = 'surprise', trial = 'log-velocity' }";
const EXPERIMENT: &str = "/v1/experiments/calmer/events";
/// How far back it starts before anything live, and how far back it goes in the end.
const RECENT: i64 = 26 * HOUR;
const PAST: i64 = 8 * 24 * HOUR;
/// Older views are added up by the hour.
const BY_MINUTE: i64 = 3 * HOUR;
const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(50);

struct Client<'a> {
    api: ApiClient,
    is_over: &'a AtomicBool,
}

impl<'a> Client<'a> {
    fn new(mut address: SocketAddr, token: &str, is_over: &'a AtomicBool) -> Result<Self> {
        if address.ip().is_unspecified() {
            let ip = if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() };
            address.set_ip(ip);
        }
        Ok(Self { api: ApiClient::new(Some(&address.to_string()), Some(token), TIMEOUT)?, is_over })
    }

    /// What a busy server turns away is only left out.
    fn post(&self, path: &str, body: String) -> Result<()> {
        if body.is_empty() || self.is_over.load(Ordering::SeqCst) {
            return Ok(());
        }
        if let Ok(reply) = self.api.post(path, &[], None, body.as_bytes()) {
            ensure!(reply.status < 400, "the demo's traffic was refused: {}", reply.cause());
        }
        Ok(())
    }

    /// Each item's events are added up for each `step`.
    fn send(&self, traffic: &mut Traffic, times: Range<i64>, step: i64) -> Result<()> {
        let steps = || times.clone().step_by(step as usize).map(|start| start..times.end.min(start + step));
        self.post("/v1/posts", steps().map(|times| traffic.posts(times)).collect())?;
        self.post("/v1/events", steps().map(|times| traffic.events(times)).collect())
    }
}

/// Goes on until `is_over`.
pub fn send_traffic(address: SocketAddr, token: &str, is_over: &AtomicBool) -> Result<()> {
    let client = Client::new(address, token, is_over)?;
    tracing::info!(
        dashboard = client.api.url(),
        "this is a demo: its events are generated, and nothing that it is sent is kept"
    );
    let started = jiff::Timestamp::now().as_second();
    let mut traffic = Traffic::new(started);
    for start in (started - RECENT..started).step_by(HOUR as usize) {
        let step = if started - start > BY_MINUTE { HOUR } else { MINUTE };
        client.send(&mut traffic, start..start + HOUR, step)?;
    }
    client.post(EXPERIMENT, traffic.visits(900))?;

    let mut earlier_hours = Vec::from_iter((started - PAST..started - RECENT).step_by(HOUR as usize));
    let mut sent_until = started;
    while !is_over.load(Ordering::SeqCst) {
        let now = jiff::Timestamp::now().as_second();
        if now > sent_until {
            // After a laptop's sleep, what is long past is left out.
            client.send(&mut traffic, sent_until.max(now - HOUR)..now, MINUTE)?;
            client.post(EXPERIMENT, traffic.visits(1))?;
            sent_until = now;
        }
        match earlier_hours.pop() {
            Some(start) => client.send(&mut traffic, start..start + HOUR, HOUR)?,
            None => std::thread::sleep(POLL),
        }
    }
    Ok(())
}
