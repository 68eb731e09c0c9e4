//! A server with default settings on the stand-in for Bluesky: live, and with an hour's backlog.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use heyday_services::stand_in::{Frame, Frames, Protocol, StandIn};
use serde_json::json;

use super::{Server, agent, build, traffic};
use crate::random::{Random, scramble};

const PER_SECOND: usize = 2_000;
const STEP_MICROS: i64 = 1_000_000 / PER_SECOND as i64;
const LIVE_SECONDS: u64 = 300;
const TEXTS: u64 = 500_000;
const USERS: u64 = 2_000_000;
/// One frame in so many deletes a post, and one in so many closes an account.
const DELETE_EVERY: u64 = 25;
const CLOSE_EVERY: u64 = 2_000;

fn now() -> i64 {
    jiff::Timestamp::now().as_microsecond()
}

struct Firehose {
    start: i64,
    records: Vec<String>,
    /// Nothing is sent from this frame on.
    end: AtomicUsize,
}

/// A post of 3 to 32 words. One in eight has a hashtag, and one in six a link.
fn record(random: &mut Random) -> String {
    let len = 3 + random.below(30);
    let mut text = traffic::prose(random, len).join(" ");
    let mut features = Vec::new();
    if random.below(8) == 0 {
        let tag = format!("tag{}", random.zipf(50_000));
        text += &format!(" #{tag}");
        features.push(json!({"$type": "app.bsky.richtext.facet#tag", "tag": tag}));
    }
    if random.below(6) == 0 {
        let uri = format!(
            "https://site{}.example/story/{}?utm_source=bluesky",
            random.zipf(500),
            random.zipf(100_000)
        );
        features.push(json!({"$type": "app.bsky.richtext.facet#link", "uri": uri}));
    }
    let lang = ["en", "en", "en", "en", "ja", "pt", "de", "es"][random.below(8) as usize];
    let facets = json!([{"index": {"byteStart": 0, "byteEnd": 1}, "features": features}]);
    json!({"$type": "app.bsky.feed.post", "createdAt": "2026-01-01T00:00:00.000Z", "langs": [lang], "text": text, "facets": facets})
        .to_string()
}

impl Firehose {
    fn new(backlog_seconds: i64, end: usize) -> Arc<Self> {
        let mut random = Random(20);
        let records = (0..TEXTS).map(|_| record(&mut random)).collect();
        Arc::new(Self { start: now() - backlog_seconds * 1_000_000, records, end: end.into() })
    }
}

impl Frames for Firehose {
    fn get(&self, index: usize) -> Option<Frame> {
        let time = self.start + index as i64 * STEP_MICROS;
        if time > now() || index >= self.end.load(Ordering::SeqCst) {
            return None;
        }
        let mut random = Random(scramble(index as u64));
        let did = |index: u64| format!("did:plc:{:024}", scramble(!index) % USERS);
        let commit = |index: u64, rest: String| {
            let commit = format!(
                r#"{{"rev":"3l3qo2vutsw2b","collection":"app.bsky.feed.post","rkey":"{index:013}",{rest}}}"#
            );
            format!(r#"{{"did":"{}","time_us":{time},"kind":"commit","commit":{commit}}}"#, did(index))
        };
        // Half of the deleted posts are from the last second or so, and some are an hour old.
        let earlier = (index as u64).saturating_sub(random.zipf(3_600 * PER_SECOND as u64));
        let data = if random.below(CLOSE_EVERY) == 0 {
            format!(
                r#"{{"did":"{}","time_us":{time},"kind":"account","account":{{"active":false}}}}"#,
                did(earlier)
            )
        } else if random.below(DELETE_EVERY) == 0 {
            commit(earlier, r#""operation":"delete""#.into())
        } else {
            commit(
                index as u64,
                format!(r#""operation":"create","record":{}"#, self.records[random.below(TEXTS) as usize]),
            )
        };
        Some(Frame { time, event: "", data: data.into() })
    }

    fn first_from(&self, time: i64) -> usize {
        if time == i64::MAX { 0 } else { ((time - self.start).max(0) / STEP_MICROS) as usize }
    }
}

fn start(firehose: Arc<Firehose>) -> Result<(StandIn, Server)> {
    let stand_in = StandIn::start(Protocol::Jetstream, firehose)?;
    let server = Server::start_as("serve", &format!("--from bluesky={}", stand_in.url))?;
    Ok((stand_in, server))
}

pub fn feed() -> Result<()> {
    build("")?;
    let (_stand_in, server) = start(Firehose::new(0, usize::MAX))?;
    let (started, agent) = (Instant::now(), agent());
    let mut first_list = None;
    let mut most_rising = 0;
    while started.elapsed().as_secs() < LIVE_SECONDS {
        std::thread::sleep(Duration::from_secs(if first_list.is_some() { 10 } else { 1 }));
        let reply = server.json(&agent, "/v1/trends?stream=bluesky")?;
        let trends = reply["trends"].as_array().cloned().unwrap_or_default();
        first_list = first_list.or((!trends.is_empty()).then(|| started.elapsed().as_secs()));
        most_rising = most_rising.max(trends.iter().filter(|trend| trend["label"] != "popular").count());
    }
    let cores = server.processor_seconds()? / started.elapsed().as_secs_f64();
    println!(
        "{PER_SECOND} frames a second for {LIVE_SECONDS} s: {cores:.2} cores, {:.0} MB",
        server.peak_megabytes()?
    );
    println!("the first list after {first_list:?} s; at most {most_rising} rows were not `popular`");
    Ok(())
}

pub fn backlog() -> Result<()> {
    build("")?;
    let firehose = Firehose::new(3_600, 1_000);
    let (_stand_in, mut server) = start(firehose.clone())?;
    std::thread::sleep(Duration::from_secs(2));
    server.restart()?;
    firehose.end.store(usize::MAX, Ordering::SeqCst);
    let started = Instant::now();
    while server.metric(r#"feed_lag_seconds{stream="bluesky",feed="bluesky"}"#)? > 5.0 {
        ensure!(started.elapsed().as_secs() < 3_600, "it does not catch up");
        std::thread::sleep(Duration::from_secs(5));
    }
    let seconds = started.elapsed().as_secs_f64();
    let speed = (now() - firehose.start) as f64 / 1e6 / seconds;
    println!(
        "an hour's backlog: caught up in {seconds:.0} s, {speed:.1}× real time, {:.0} MB",
        server.peak_megabytes()?
    );
    Ok(())
}
