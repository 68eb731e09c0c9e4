use super::*;

#[test]
fn a_body_may_be_16_megabytes_unpacked() {
    let server = Server::start("");
    let body = |len: usize| events("a", 1) + &" ".repeat(len - events("a", 1).len());
    assert_eq!(server.post("", body(16_000_000)).status, 200);
    server.post("", body(16_000_001)).refuses(413, "--max-body");
    server
        .call("POST", "/v1/events", &[("transfer-encoding", "chunked")], body(16_000_001))
        .refuses(413, "--max-body");
    let bomb = zstd::encode_all(body(100_000_000).as_bytes(), 1).unwrap();
    server.call("POST", "/v1/events", &[("content-encoding", "zstd")], bomb).refuses(413, "--max-body");
    server.list("", 1);
    assert_eq!(server.metric("backlog_bytes"), 0.0);
}

#[test]
fn keys_and_nesting_past_their_limits_reject_only_their_events() {
    let server = Server::start("--max-key 4 --max-json-depth 2");
    let reply = server.post(
        "",
        json!([{"item_id": "12345"}, {"item_id": "1234", "x": [1]}, {"item_id": "a", "x": [[1]]}])
            .to_string(),
    );
    assert!(
        reply.status == 200
            && reply.text.contains("4 bytes (--max-key)")
            && reply.text.contains("2 (--max-json-depth)")
    );
    server.post("", "[".repeat(100_000)).refuses(400, "every event was rejected");
    assert_eq!(counts(&server.list("", 1)), [("1234", 1)]);
}

#[test]
fn the_2001st_scope_counts_only_in_the_world_and_is_reported() {
    let server = Server::start("");
    let body = Value::from_iter((0..2_001).map(|n| json!({"item_id": "a", "category": n})));
    assert_eq!(server.post("", body.to_string()).json()["unscoped"], 1);
    server.list("", 2_001);
    server.list("category=1999", 1);
    server.get("/v1/trending?category=2000").refuses(404, "--max-scopes");
    assert_eq!(server.metric(r#"unscoped_events_total{stream="events"}"#), 1.0);
    server.list("region=2459115", 0);
    assert_eq!(server.post("", r#"{"item_id": "a", "woeid": 2459115}"#).json().get("unscoped"), None);
    server.list("region=2459115", 1);
}

#[test]
fn the_names_of_all_streams_scopes_share_a_budget() {
    let server = Server::start("--memory 128MB");
    let body =
        Value::from_iter((0..2_000).map(|n| json!({"item_id": "a", "category": format!("{n:0>1000}")})));
    let unscoped = ["a", "b"]
        .map(|name| server.post(&format!("stream={name}"), body.to_string()).json()["unscoped"].take());
    assert!(unscoped[0].is_null() && unscoped[1].as_u64() > Some(1_000), "{unscoped:?}");
    server.list("stream=b", 2_000);
}

#[test]
fn subscribers_leave_room_for_writers() {
    let server = Server::start("--max-connections 4");
    let subscribe = || BufReader::new(server.connect("GET /v1/trending/live HTTP/1.0\r\n\r\n"));
    let mut subscribers = [(); 3].map(|()| subscribe());
    assert!(subscribers.iter_mut().all(|it| it.lines().next().unwrap().unwrap().contains("200")));
    assert!(rest_of(subscribe()).contains("too many subscribers"));
    eventually(|| server.post("", events("a", 1)).status == 200);
}

#[test]
fn the_65th_stream_is_refused() {
    let server = Server::start("");
    assert!((2..64).all(|n| server.post(&format!("stream=s{n}"), events("a", 1)).status == 200));
    server.post("stream=s64", events("a", 1)).refuses(400, "--max-streams");
    assert_eq!(server.post("stream=s2", events("a", 1)).status, 200);
}

#[test]
fn a_key_repeats_its_reply_until_it_is_pushed_out_which_is_reported() {
    let mut server = Server::start("--max-idempotency-keys 2");
    let post = |key: &str, body: &str| server.call("POST", "/v1/events", &[("idempotency-key", key)], body);
    let body = events("a", 2) + "{}";
    assert_eq!(post("1", &body).text, post("1", &body).text);
    post("1", "{}").refuses(422, "another body");
    post(&"k".repeat(1_025), &body).refuses(400, "1,024 bytes");
    assert!(["2", "3", "1"].iter().all(|key| post(key, &body).status == 200));
    server.list("", 8);
    assert_eq!(server.metric("forgotten_idempotency_keys_total"), 2.0);
    assert!(server.messages.by_ref().lines().next().unwrap().unwrap().contains("--max-idempotency-keys"));
}

#[test]
fn a_full_backlog_says_when_to_try_again() {
    let server = Server::start("--memory 128MB");
    let unfinished =
        format!("POST /v1/events HTTP/1.1\r\ncontent-length: 8000000\r\n\r\n{}", " ".repeat(7_999_000));
    let hogs = [server.connect(&unfinished), server.connect(&unfinished)];
    eventually(|| server.metric("backlog_bytes") == 15_998_000.0);
    let reply = server.post("", events("a", 1_000));
    reply.refuses(429, "--memory");
    assert_eq!(reply.header("retry-after"), "1");
    drop(hogs);
    eventually(|| server.post("", events("a", 1_000)).status == 200);
    server.list("", 1_000);
}

#[test]
fn a_connection_too_many_is_turned_away() {
    let server = Server::start("--max-connections 1");
    let first = server.connect("");
    assert!(rest_of(server.connect("")).contains("--max-connections"));
    drop(first);
    eventually(|| rest_of(server.connect("GET /healthz HTTP/1.0\r\n\r\n")).contains("200 OK"));
}

#[test]
#[cfg(target_os = "linux")]
fn distinct_keys_scattered_over_a_month_stay_within_the_memory_cap() {
    let (server, now) = (Server::start("--memory 128MB"), now());
    for round in 0..8 {
        let event = |n: i64| json!({"item_id": format!("{round}-{n:0>30}"), "category": n % 300, "ts": now - n * 7_919 % 2_592_000 * (round % 2)});
        assert_eq!(
            server.post("", String::from_iter((0..40_000).map(|n| format!("{}\n", event(n))))).status,
            200
        );
        assert_eq!(server.get("/v1/trending?window=7d&k=1000").status, 200);
    }
    assert_within_128_megabytes(&server);
}

#[test]
#[cfg(target_os = "linux")]
fn an_idle_connection_keeps_nothing_of_a_long_list() {
    let server = Server::start("--memory 128MB");
    server.post("", String::from_iter((0..1_000).map(|n| events(&format!("{n:0>1000}"), 1))));
    server.list("", 1_000);
    let read_and_stay = |_| {
        let mut stream =
            BufReader::new(server.connect("GET /v1/trending?k=1000 HTTP/1.1\r\nhost: localhost\r\n\r\n"));
        let head =
            Vec::from_iter((&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
        let length =
            head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
        assert!(length > 1_000_000);
        stream.read_exact(&mut vec![0; length]).unwrap();
        stream
    };
    let _idle = Vec::from_iter((0..200).map(read_and_stay));
    assert_within_128_megabytes(&server);
}

#[cfg(target_os = "linux")]
fn assert_within_128_megabytes(server: &Server) {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let kibibytes: u64 =
        status.split_whitespace().skip_while(|&word| word != "VmHWM:").nth(1).unwrap().parse().unwrap();
    assert!(kibibytes * 1_024 < 128_000_000, "{kibibytes} KiB");
}

#[test]
fn reads_that_were_abandoned_leave_the_queue_unmade() {
    let (server, start) = (Server::start(""), now() - 2 * HOUR);
    let event = |n: i64| format!("{}\n", json!({"item_id": n, "ts": start + n % (2 * HOUR)}));
    server.post("", String::from_iter((0..90_000).map(event)));
    server.checkpoint();
    // Each needs a sum of its own, and together they would take minutes.
    let ask = |n: i64| format!("GET /v1/trending?window=2h&by=decayed&half_life={n}s HTTP/1.1\r\n\r\n");
    let readers = Vec::from_iter((1..=600).map(|n| server.connect(&ask(n))));
    eventually(|| server.metric("lists_under_way") > 100.0);
    drop(readers);
    eventually(|| server.metric("connections") < 10.0);
    assert!(server.metric("lists_under_way") < 20.0);
}
