//! The metrics that the shipped alerts and Grafana's dashboard name. It needs Redis and PostgreSQL too.

use std::collections::BTreeSet;

use heyday_services::redis;
use heyday_services::stand_in::{Protocol, Script, StandIn};

use super::super::exact::QUICKLY;
use super::redis_postgres_cassandra::{database, in_postgres};
use super::*;

fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with("heyday_"))
}

#[test]
fn every_metric_that_is_named_has_a_value_somewhere() {
    let (_turn, topic) = (need(&[Service::Kafka, Service::Redis, Service::Postgres]), Topic::new(2));
    let (stores, mut truth) =
        (format!("--redis {} {}", redis::URL, in_postgres(&database())), Truth::default());
    let server = Server::start(&format!("{} {stores} --archive archive {QUICKLY}", topic.direct("events")));
    let (api, worker) = (Server::start(&format!("api {stores}")), topic.worker("events", ""));
    let bluesky = StandIn::start(Protocol::Jetstream, std::sync::Arc::new(Script::default())).unwrap();
    let fed = Server::start(&format!("--from bluesky={}", bluesky.url));
    topic.send_keyed(&truth.events(1_700), "none");
    let files = [
        include_str!("../../../../../../deploy/prometheus/alerts.yml"),
        include_str!("../../../../../../deploy/grafana/heyday.json"),
    ];
    let (mut missing, started) = (BTreeSet::from_iter(files.into_iter().flat_map(names)), Instant::now());
    assert!(missing.len() > 20);
    server.post("stream=posts", json!({"item_id": "#a", "user_id": 1}).to_string());
    while !missing.is_empty() {
        assert!(started.elapsed() < Duration::from_secs(150), "{missing:?}");
        api.get("/v1/trending");
        for text in [&server, &api, &fed].map(|process| process.get("/metrics").text) {
            text.lines()
                .filter(|line| !line.starts_with('#'))
                .flat_map(names)
                .for_each(|name| _ = missing.remove(name));
        }
        std::thread::sleep(Duration::from_millis(500));
    }
    for process in [&server, &worker] {
        eventually(|| {
            [process.sum("scored_events_total"), process.sum("bot_events_total")] == [1_700.0, 100.0]
        });
    }
}
