//! A server that reads events itself, and `heyday send`.

use heyday_connect::clients::rdkafka::message::{Headers, Message, OwnedMessage};
use heyday_services::kafka::{BROKERS, SECURE_BROKERS, certificate};

use super::topic::records;
use super::*;

pub fn header(record: &OwnedMessage, name: &str) -> String {
    let header = record.headers().unwrap().iter().find(|header| header.key == name);
    String::from_utf8(header.unwrap().value.unwrap().into()).unwrap()
}

#[test]
fn offsets_are_stored_with_the_counts_so_that_kills_lose_and_repeat_nothing() {
    let (_turn, topic, mut truth) = (need(&[Service::Kafka]), Topic::new(3), Truth::default());
    let mut server = Server::start(&format!("{} --checkpoint-every 1s", topic.direct("events")));
    for round in 0..8 {
        topic.send_keyed(&truth.events(10_000), "none");
        std::thread::sleep(Duration::from_millis(150 * round));
        server.restart();
    }
    truth.is_in(&server);
    server.post("", events("a", 1)).refuses(409, "fed by Kafka");
    assert_eq!(server.post("stream=other", events("a", 1)).status, 200);
    eventually(|| server.get("/readyz").status == 200 && server.sum("kafka_lag") == 0.0);

    // A ban reaches back, since this server has the events.
    server.moderate("ban?stream=events", json!({"user_ids": Vec::from_iter(0..1_000)}));
    server.list("window=7d", 0);
    server.flags = Topic::new(1).direct("events");
    server.restart();
    assert!(server.last_words().contains(&format!("was counted from the topic `{}`", topic.name)));
}

#[test]
fn links_are_counted_once_through_kills_and_follow_edits() {
    let (_turn, topic) = (need(&[Service::Kafka]), Topic::new(2));
    let post = |id: u32, link: &str| json!({"post_id": id, "user_id": id, "text": format!("see {link}?utm_id={id}")});
    let mut server = Server::start(&topic.direct("posts"));
    for round in 0..3 {
        let posts = (0..1_000).map(|id| post(1_000 * round + id, "https://a.example/"));
        topic.send_keyed(&Vec::from_iter(posts), "user_id");
        std::thread::sleep(Duration::from_millis(300 * u64::from(round)));
        server.restart();
    }
    topic.send_keyed(&[post(7, "https://b.example/")], "user_id");
    server.once("/v1/trending?stream=posts&kind=links", |list| {
        list["items"].is_array() && counts(list) == [("https://a.example/", 2_999), ("https://b.example/", 1)]
    });
}

#[test]
fn an_idle_or_new_partition_stalls_nobody_and_a_record_gives_its_time() {
    let (_turn, topic, hour_ago) = (need(&[Service::Kafka]), Topic::new(2), (now() - HOUR - MINUTE) * 1_000);
    let tea = || topic.record(br#"{"item_id": "tea"}"#);
    topic.send([
        tea().partition(0).timestamp(hour_ago - 9 * DAY * 1_000),
        tea().partition(0).timestamp(hour_ago),
        tea().partition(0),
    ]);
    let server = Server::start(&topic.direct("events"));
    server.list("window=2h", 2);
    server.list("window=1h", 1);
    assert_eq!(server.sum("kafka_records_total"), 2.0, "the first is older than any window");

    topic.grow(3);
    let grown = Topic::with_name(&topic.name);
    grown.send([grown.record(br#"{"item_id": "new"}"#).partition(2)]);
    assert_eq!(counts(&server.list("window=1h", 2)), [("new", 1), ("tea", 1)]);
    eventually(|| {
        topic.send([tea().partition(0)]);
        server.sum("kafka_partition_skew") == 3.0
    });
    assert!(server.sum("freshness_seconds_count") > 0.0);
    let (text, manual) = (server.get("/metrics").text, include_str!("../../../../../../docs/operations.md"));
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE heyday_")?.split(' ').next()) {
        assert!(
            manual.contains(&format!("`{name}`")) || manual.contains(&format!("`{name}_total`")),
            "{name}"
        );
    }
}

#[test]
fn a_bad_record_becomes_a_dead_letter_with_its_cause_and_a_tombstone_does_not() {
    let _turn = need(&[Service::Kafka]);
    for has_worker in [false, true] {
        let topic = Topic::new(1);
        let long = format!(r#"{{"item_id": "{}"}}"#, "x".repeat(990_000));
        let values: [&[u8]; 6] = [
            br#"{"item_id": "a"}"#,
            b"\xff",
            br#"{"ts": 1}"#,
            b"",
            long.as_bytes(),
            br#"[{"item_id": "a"}, 5]"#,
        ];
        topic.send(values.map(|value| topic.record(value).key(&b"key"[..])));
        topic.send([topic.tombstone(), topic.record(br#"{"item_id": "a"}"#)]);
        let _worker = has_worker.then(|| topic.worker("events", ""));
        let server =
            Server::start(&if has_worker { topic.summaries("events") } else { topic.direct("events") });
        server.list("", 3);
        let letters = records(&format!("{}.dead", topic.name), 5);
        let causes = ["JSON object", "`item_id`", "no value", "--max-key", "at index 1"];
        for ((letter, cause), offset) in letters.iter().zip(causes).zip(1..) {
            assert!(header(letter, "heyday-error").contains(cause), "{}", header(letter, "heyday-error"));
            assert_eq!(
                (header(letter, "heyday-offset"), header(letter, "heyday-topic")),
                (offset.to_string(), topic.name.clone())
            );
            assert!(
                values[offset].starts_with(letter.payload().unwrap_or_default())
                    && letter.key() == Some(b"key")
            );
        }
    }
}

#[test]
fn an_offset_that_has_left_retention_is_a_loud_error_that_names_the_gap() {
    let (_turn, topic) = (need(&[Service::Kafka]), Topic::new(1));
    let send = |how_many| topic.send_keyed(&vec![json!({"item_id": "a"}); how_many], "none");
    send(10);
    let mut readers = [Server::start(&topic.direct("events")), topic.worker("events", "")];
    let behind_worker = Server::start(&topic.summaries("events"));
    [&readers[0], &behind_worker].into_iter().for_each(|server| _ = server.list("", 10));
    for reader in &mut readers {
        reader.signal(Signal::TERM);
        assert!(reader.child.wait().unwrap().success());
    }
    send(20);
    topic.delete_before(0, 25);
    for reader in &mut readers {
        reader.restart();
        let said = reader.last_words();
        assert!(
            said.contains("offsets 10 to 24 of partition 0 left Kafka's retention")
                && said.contains(&topic.name),
            "{said}"
        );
        reader.flags += " --kafka-skip-gaps";
        reader.restart();
    }
    [&readers[0], &behind_worker].into_iter().for_each(|server| _ = server.list("", 15));
}

#[test]
fn a_topic_that_was_made_anew_is_a_loud_error_although_it_is_longer() {
    let (_turn, topic) = (need(&[Service::Kafka]), Topic::new(1));
    topic.send_keyed(&vec![json!({"item_id": "old"}); 10], "none");
    let mut server = Server::start(&topic.direct("events"));
    server.list("", 10);
    server.signal(Signal::KILL);
    topic.made_anew(1).send_keyed(&vec![json!({"item_id": "new"}); 15], "none");
    server.restart();
    assert!(server.last_words().contains("offset 9 of partition 0 is not the record that was read"));
    server.flags += " --kafka-skip-gaps";
    for _ in 0..2 {
        server.restart();
        eventually(|| server.get("/readyz").status == 200);
        assert_eq!(counts(&server.list("", 25)), [("new", 15), ("old", 10)]);
    }
}

#[test]
fn tls_and_sasl_come_from_librdkafkas_own_settings() {
    let (_turn, topic) = (need(&[Service::Kafka]), Topic::new(1));
    let settings = |password: &str| {
        let login = format!("sasl.mechanism=PLAIN\r\nsasl.username = heyday\nsasl.password={password}");
        crate::file(
            "",
            format!(
                "# TLS\nsecurity.protocol=SASL_SSL\nssl.ca.location={}\n\n{login}",
                certificate().display()
            ),
        )
    };
    let flags = |file: &tempfile::NamedTempFile| {
        format!(
            "--kafka-brokers {SECURE_BROKERS} --kafka-topic {} --kafka-settings {}",
            topic.name,
            file.path().display()
        )
    };
    let (right, wrong) = (settings("loopback"), settings("hunter2"));
    assert!(run(&format!("send {}", flags(&right)), "a\nb\n").succeeded);
    Server::start(&format!("{} --kafka-group g", flags(&right))).list("", 2);
    let said = run(&format!("send {}", flags(&wrong)), "a\n").stderr;
    assert!(said.contains("Authentication failed") && !said.contains("hunter2"), "{said}");

    for (text, cause) in [
        ("isolation.level=read_uncommitted", "sets `isolation.level` itself"),
        ("\nsasl.pasword=hunter2", "line 2"),
    ] {
        let file = crate::file("", text);
        let said = refusal(&format!("{} --kafka-group g", flags(&file)));
        assert!(said.contains(cause) && !said.contains("hunter2"), "{said}");
    }
    assert!(refusal(&flags(&right)).contains("--kafka-group"));
}

#[test]
fn send_keys_its_records_and_can_combine_a_seconds_repeats() {
    let (_turn, second) = (need(&[Service::Kafka]), now() - 10);
    let viral = |n: i64| json!({"item_id": "viral", "ts": (second + n % 2) * 1_000 + n % 1_000, "region": "IN", "weight": 2});
    let others = [
        json!({"item_id": "viral", "user_id": 7}),
        json!({"item_id": 5, "event_id": "e"}),
        json!({"item_id": "viral", "region": "US"}),
    ];
    let input = String::from_iter((0..1_000).map(viral).chain(others).map(|event| format!("{event}\n")));
    for (flags, keys) in [
        ("", [("5", 1), ("viral", 1_002)]),
        ("--combine", [("5", 1), ("viral", 4)]),
        ("--kafka-key user", [("", 1_002), ("7", 1)]),
    ] {
        let (topic, mut found) = (Topic::new(4), BTreeMap::<String, Vec<i32>>::new());
        let ran =
            run(&format!("send --kafka-brokers {BROKERS} --kafka-topic {} {flags}", topic.name), &input);
        assert!(ran.succeeded && ran.stderr.contains("1,003 accepted"), "{}", ran.stderr);
        for record in records(&topic.name, keys.iter().map(|(_, len)| len).sum()) {
            found
                .entry(String::from_utf8_lossy(record.key().unwrap_or_default()).into())
                .or_default()
                .push(record.partition());
        }
        assert_eq!(Vec::from_iter(found.iter().map(|(key, partitions)| (&**key, partitions.len()))), keys);
        assert!(
            found
                .iter()
                .all(|(key, partitions)| key.is_empty() || partitions.iter().all(|it| *it == partitions[0]))
        );
        let server = Server::start(&topic.direct("events"));
        assert_eq!(counts(&server.list("", 2_003)), [("viral", 2_002), ("5", 1)]);
        server.list("region=IN", 2_000);
    }
}

#[test]
fn send_combines_no_events_with_a_field_that_may_be_their_weight() {
    let (_turn, topic) = (need(&[Service::Kafka]), Topic::new(1));
    let input = format!("{}\n", json!({"item_id": "a", "amount": 5})).repeat(3);
    assert!(
        run(&format!("send --kafka-brokers {BROKERS} --kafka-topic {} --combine", topic.name), &input)
            .succeeded
    );
    let configure = "printf '[streams.events.fields]\\nweight = \"amount\"\\n' >heyday.toml";
    Server::start_after(configure, &format!("--config heyday.toml {}", topic.direct("events"))).list("", 15);
}

#[test]
fn send_delivers_what_it_holds_when_a_signal_stops_it() {
    let (_turn, topic) = (need(&[Service::Kafka]), Topic::new(1));
    let server = Server::start(&topic.direct("events"));
    let mut sender =
        crate::start(&format!("send --kafka-brokers {BROKERS} --kafka-topic {} --combine", topic.name));
    let mut input = sender.stdin.take().unwrap();
    input.write_all(events("a", 1).as_bytes()).unwrap();
    server.list("", 1);
    input.write_all(events("a", 500).as_bytes()).unwrap();
    signal(sender.id(), Signal::TERM).unwrap();
    let ended = sender.wait_with_output().unwrap();
    let said = String::from_utf8(ended.stderr).unwrap();
    assert!(!ended.status.success() && said.contains("501 accepted") && said.contains("signal"), "{said}");
    server.list("", 501);
}
