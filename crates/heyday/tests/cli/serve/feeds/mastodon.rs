use super::*;

fn status(id: u32, content: &str, more: Value) -> String {
    let mut status = json!({
        "id": id.to_string(), "created_at": jiff::Timestamp::now().to_string(), "visibility": "public", "language": "de",
        "sensitive": false, "spoiler_text": "", "reblog": null, "content": content, "tags": [], "emojis": [],
        "account": {"id": id.to_string(), "acct": format!("user{id}@example.social"), "bot": false},
    });
    status.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    status.to_string()
}

#[test]
fn only_public_posts_of_people_without_a_warning_count() {
    let mastodon = Service::start(Protocol::Mastodon);
    let server = mastodon.server("");
    let html = r#"<p><span class="h-card"><a href="https://a.example/@ann" class="u-url mention">@<span>ann</span></a></span>
        <a href="https://a.example/bo" class="mention">Bobby</a> :blobcat: <a href="https://a.example/tags/Tee" class="mention hashtag" rel="tag">#<span>Tee</span></a>
        <a href="https://b.example/tee?fbclid=1"><span class="invisible">https://</span><span>b.example/tee</span></a></p>"#;
    let first = json!({"tags": [{"name": "tee"}, {"name": "extra"}], "emojis": [{"shortcode": "blobcat"}]});
    for (event, data) in [
        ("update", status(1, html, first)),
        ("update", status(2, "<b>Kanne</b>", json!({"created_at": "2999-01-01T00:00:00Z"}))),
        ("update", status(3, "<p>#unlisted</p>", json!({"visibility": "unlisted"}))),
        ("update", status(4, "<p>#warned</p>", json!({"spoiler_text": "politics"}))),
        ("update", status(5, "<p>#bot https://c.example/</p>", json!({"account": {"id": "5", "bot": true}}))),
        ("update", status(6, "<p>#boosted</p>", json!({"reblog": {"id": "1"}}))),
        ("update", status(7, "<p>#deleted</p>", Value::Null)),
        ("update", status(8, "<p>#typo</p>", Value::Null)),
        ("update", status(9, "<p>#hidden</p>", Value::Null)),
        ("filters_changed", "undefined".into()),
    ] {
        mastodon.push_at(0, event, data);
    }
    server.list("stream=mastodon", 6);
    mastodon.push_at(0, "delete", "7");
    mastodon.push_at(0, "status.update", status(8, "<p>#mended</p>", Value::Null));
    mastodon.push_at(0, "status.update", status(9, "<p>#hidden</p>", json!({"sensitive": true})));
    server
        .await_counts("stream=mastodon&lang=de", &[("#extra", 1), ("#mended", 1), ("#tee", 1), ("kanne", 1)]);
    server.await_counts("stream=mastodon&kind=links", &[("https://b.example/tee", 1)]);
}

#[test]
fn the_token_follows_a_redirect_to_the_streaming_host_and_a_refusal_says_what_to_do() {
    let [web, streaming] = [(); 2].map(|()| Service::start(Protocol::Mastodon));
    web.stand_in.plan([Fault::Answer(format!(
        "301 Moved\r\nLocation: {}/api/v1/streaming/public",
        streaming.stand_in.url
    ))]);
    let _server = Server::start_after("export HEYDAY_MASTODON_TOKEN=secret", &web.flag());
    streaming.await_requests(1);
    let request = &streaming.stand_in.requests()[0];
    assert!(
        request.starts_with("GET /api/v1/streaming/public ")
            && request.contains("authorization: Bearer secret")
    );

    web.stand_in.plan([Fault::Answer("401 Unauthorized".into())]);
    let mut refused = Server::start(&web.flag());
    assert!(!refused.child.wait().unwrap().success());
    assert!(
        rest_of(&mut refused.messages)
            .contains("401 Unauthorized; put a user's token in HEYDAY_MASTODON_TOKEN")
    );
}

#[test]
fn the_time_without_a_connection_is_a_gap() {
    let mastodon = Service::start(Protocol::Mastodon);
    let mut server = mastodon.server("");
    mastodon.push_at(0, "update", status(1, "<p>#before</p>", Value::Null));
    server.list("stream=mastodon", 1);
    mastodon.stand_in.plan([Fault::Answer("429 Too Many Requests\r\nRetry-After: 2".into())]);
    mastodon.stand_in.hang_up();
    assert!(server.message("there is a gap")["seconds"].as_f64().unwrap() >= 2.0);
    assert!(server.feed()["gap"]["since"].is_string());
    let gap = |server: &Server| {
        server.metric(r#"feed_gap_seconds_total{stream="mastodon",feed="mastodon:127.0.0.1"}"#)
    };
    eventually(|| gap(&server) >= 2.0);
    server.restart();
    server.message("there is a gap");
    assert!(gap(&server) >= 2.0);
}
