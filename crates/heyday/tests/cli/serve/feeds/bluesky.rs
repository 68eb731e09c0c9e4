use super::*;

pub fn commit(time: i64, user: &str, key: &str, operation: &str, record: Value) -> Value {
    let commit = json!({"rev": "3l", "operation": operation, "collection": "app.bsky.feed.post", "rkey": key, "record": record});
    json!({"did": format!("did:plc:{user}"), "time_us": time, "kind": "commit", "commit": commit})
}

pub fn post(time: i64, user: &str, key: &str, text: &str) -> Value {
    commit(time, user, key, "create", json!({"text": text, "createdAt": "2024-09-09T19:46:02.102Z"}))
}

pub fn account(time: i64, user: &str, status: &str) -> Value {
    let account = json!({"active": status == "active", "did": format!("did:plc:{user}"), "status": status});
    json!({"did": format!("did:plc:{user}"), "time_us": time, "kind": "account", "account": account})
}

#[test]
fn posts_count_with_their_language_tags_and_links_at_the_time_they_came() {
    let bluesky = Service::start(Protocol::Jetstream);
    let server = bluesky.server("");
    let features = json!([{"uri": "https://Example.com/tea?utm_source=bsky#top"}, {"tag": "Sencha"}, {"did": "did:plc:b"}]);
    for (user, created) in [("ann", "1970-01-01T00:00:00Z"), ("bob", "2999-01-01T00:00:00Z"), ("cy", "soon")]
    {
        let record = json!({
            "text": "example.com/te... #Sencha", "createdAt": created, "langs": ["pt-BR"], "tags": ["outside", "#Sencha!", "<b>x</b>", "https://a.example/b", "x".repeat(900)],
            "facets": [{"features": features}], "embed": {"external": {"uri": "https://example.com/tea"}},
        });
        bluesky.push(|time| commit(time, user, "1", "create", record));
    }
    let odd = json!({"text": "#odd", "langs": 7, "facets": {}, "embed": {"external": {"uri": "https://a.example/b.gif?w=1"}}});
    bluesky.push(|time| commit(time, "di", "1", "create", odd));
    bluesky.push(|time| json!({"did": "did:plc:ann", "time_us": time, "kind": "identity", "identity": {}}));
    server.await_counts("stream=bluesky", &[("#outside", 3), ("#sencha", 3), ("#odd", 1)]);
    server.await_counts("stream=bluesky&lang=pt", &[("#outside", 3), ("#sencha", 3)]);
    server.await_counts("stream=bluesky&kind=links", &[("https://example.com/tea", 3)]);
    let trends = server.once("/v1/trends?stream=bluesky", |reply| reply["trends"][0].is_object());
    assert_eq!(trends["trends"][0]["label"], "popular");
    assert!(trends["trends"][0]["sample_tweets"][0].as_str().unwrap().starts_with("at://did:plc:"));
    assert_eq!(server.feed()["state"], "live");
    server.call("POST", "/v1/moderation/block", &[], r##"{"term": "#odd"}"##).refuses(400, "?stream=bluesky");
    let request = &bluesky.stand_in.requests()[0];
    assert!(
        request.starts_with("GET /subscribe?wantedCollections=app.bsky.feed.post&")
            && !request.contains("cursor")
    );
}

#[test]
fn deletes_edits_adult_labels_and_closed_accounts_take_posts_back() {
    let bluesky = Service::start(Protocol::Jetstream);
    let server = bluesky.server("--stream sky");
    let hours_ago = micros() - 3 * HOUR * 1_000_000;
    bluesky.push_at(hours_ago, "", post(hours_ago, "old", "1", "#before").to_string());
    for user in ["deletes", "labels", "closes", "throttled", "stays"] {
        bluesky.push(|time| post(time, user, "1", &format!("#{user} https://example.com/{user}")));
    }
    server.list("stream=sky&window=1d", 6);

    let adult = json!({"text": "#adult", "labels": {"values": [{"val": "porn"}]}});
    bluesky.push(|time| commit(time, "deletes", "1", "delete", Value::Null));
    bluesky.push(|time| commit(time, "labels", "1", "update", adult.clone()));
    bluesky.push(|time| commit(time, "labels", "2", "create", adult.clone()));
    bluesky
        .push(|time| commit(time, "old", "1", "update", json!({"text": "#after https://example.com/after"})));
    bluesky.push(|time| {
        commit(time, "old", "unknown", "update", json!({"text": "#unknown https://example.com/unknown"}))
    });
    bluesky.push(|time| account(time, "closes", "takendown"));
    bluesky.push(|time| account(time, "throttled", "throttled"));
    bluesky.push(|time| account(time, "closes", "active"));
    bluesky.push(|time| post(time, "closes", "2", "#back"));
    server.await_counts("stream=sky", &[("#after", 1), ("#back", 1), ("#stays", 1), ("#throttled", 1)]);
    let links = ["after", "stays", "throttled"].map(|path| format!("https://example.com/{path}"));
    server.await_counts("stream=sky&kind=links", &links.each_ref().map(|link| (&**link, 1)));
    // The edit keeps its post's time.
    server.list("stream=sky&window=1h", 3);
    server.list("stream=sky&window=1h&kind=links", 2);
}

#[test]
fn an_account_that_closed_just_before_a_kill_still_loses_its_posts() {
    let bluesky = Service::start(Protocol::Jetstream);
    let mut server = bluesky.server("");
    let start = micros() - 600_000_000;
    for (seconds, make) in [
        (0, &(|time| post(time, "gone", "1", "#gone")) as &dyn Fn(i64) -> Value),
        (100, &|time| account(time, "gone", "deleted")),
        (200, &|time| post(time, "ann", "1", "#kept")),
    ] {
        let time = start + seconds * 1_000_000;
        bluesky.push_at(time, "", make(time).to_string());
    }
    eventually(|| server.feed()["read_until"].is_string());
    server.restart();
    server.await_counts("stream=bluesky", &[("#kept", 1)]);
}
