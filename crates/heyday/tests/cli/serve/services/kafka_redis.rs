//! Replicas.

use heyday_services::redis::{URL, ask};

use super::*;

#[test]
fn lists_keep_coming_when_a_replica_is_killed_and_an_empty_one_catches_up_in_silence() {
    let (_turn, topic, mut truth) =
        (need(&[Service::Kafka, Service::Redis]), Topic::new(3), Truth::default());
    ask(URL, &["FLUSHALL"]).unwrap();
    let replica = || Server::start(&format!("{} --redis {URL} --memory 128MB", topic.direct("events")));
    let (api, mut replicas, mut seen) =
        (Server::start(&format!("api --redis {URL}")), vec![replica(), replica()], 0);
    // Straight from Redis, since the API would hide a step back.
    let mut reaches = |truth: &Truth| {
        let total: u64 = truth.of("").values().sum();
        eventually(|| {
            let json = ask(URL, &["HGET", "{topk:1d:global}:list", "json"]).unwrap();
            let now =
                serde_json::from_str(&json).map_or(0, |list: Value| list["list"]["total"].as_u64().unwrap());
            assert!(now >= std::mem::replace(&mut seen, now), "a list went back to {now}");
            now > total * 98 / 100
        });
    };
    (0..4).for_each(|_| topic.send_keyed(&truth.events(50_000), "none"));
    replicas.iter().for_each(|replica| truth.is_in(replica));
    std::thread::sleep(Duration::from_secs(2));
    reaches(&truth);

    replicas.pop();
    topic.send_keyed(&truth.events(20_000), "none");
    reaches(&truth);
    truth.is_in(&replicas[0]);
    let total = replicas[0].get("/v1/trending?window=1d").json()["total"].take();
    api.once("/v1/trending?window=1d", |list| list["total"] == total && list.get("age_s").is_none());

    replicas.clear();
    ask(URL, &["FLUSHALL"]).unwrap();
    let new = replica();
    let mut first = String::new();
    eventually(|| {
        first = ask(URL, &["HGET", "{topk:1d:global}:list", "json"]).unwrap();
        !first.is_empty()
    });
    assert_eq!(serde_json::from_str::<Value>(&first).unwrap()["list"]["total"], total);
    truth.is_in(&new);
}
