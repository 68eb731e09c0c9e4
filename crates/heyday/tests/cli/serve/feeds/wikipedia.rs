use super::*;

pub fn edit(time: i64, title: &str, more: Value) -> Value {
    let dt = jiff::Timestamp::from_microsecond(time).unwrap().to_string();
    let mut change = json!({
        "meta": {"id": format!("event-{time}"), "dt": dt, "domain": more["server_name"].as_str().unwrap_or("en.wikipedia.org")},
        "type": "edit", "namespace": 0, "title": title, "user": format!("user {time}"), "bot": false, "wiki": "enwiki",
    });
    change.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    change
}

#[test]
fn peoples_edits_of_articles_count_by_title_and_wiki() {
    let wikipedia = Service::start(Protocol::Wikimedia);
    let server = wikipedia.server("--contact ops@example.com");
    for (title, more) in [
        ("Tea", Value::Null),
        ("Tea", json!({"type": "new", "wiki": "dewiki", "server_name": "de.wikipedia.org"})),
        ("Bot's", json!({"bot": true})),
        ("Canary", json!({"server_name": "canary"})),
        ("Talk:Tea", json!({"namespace": 1})),
        ("Logged", json!({"type": "log"})),
        ("Q42", json!({"wiki": "wikidatawiki", "server_name": "www.wikidata.org"})),
        ("緑茶", json!({"wiki": "jawiki", "server_name": "ja.wikipedia.org"})),
    ] {
        wikipedia.push(|time| edit(time, title, more));
    }
    server.await_counts("stream=wikipedia", &[("Tea", 2), ("緑茶", 1)]);
    server.await_counts("stream=wikipedia&scope=wiki=dewiki", &[("Tea", 1)]);
    server.await_counts("stream=wikipedia&lang=ja", &[("緑茶", 1)]);
    let request = &wikipedia.stand_in.requests()[0];
    assert!(
        request.starts_with("GET /v2/stream/recentchange ") && request.contains("(ops@example.com)"),
        "{request}"
    );

    // The idle data centre's topic goes on from a time too.
    wikipedia.stand_in.hang_up();
    wikipedia.await_requests(2);
    assert!(
        wikipedia.stand_in.requests()[1]
            .contains(r#"codfw.mediawiki.recentchange","partition":0,"timestamp":"#)
    );
}
