//! What anybody may read.

use super::trends::only_hashtags;
use super::*;

const PROXY: [(&str, &str); 2] = [("x-forwarded-for", "198.51.100.7"), ("host", "trends.example")];
const LISTS: [&str; 4] = ["/v1/trending", "/trending", "/v1/items/a", "/v1/trends/a/history"];
const OTHER_READS: [&str; 7] = [
    "/v1/exact",
    "/v1/trends/a/origin",
    "/metrics",
    "/dashboard/overview",
    "/dashboard/scopes",
    "/dashboard/places",
    "/dashboard/samples",
];

#[test]
fn through_a_proxy_only_the_lists_of_public_streams_need_no_token() {
    for (flags, refused) in [("--admin-token a", 403), ("--read-token a", 401)] {
        let server = Server::start(&format!("{flags} --public events"));
        for stream in ["events", "addresses"] {
            server.post(&format!("stream={stream}"), events("a", 1));
        }
        let status =
            |path: &str, query: &str| server.call("GET", &format!("{path}?{query}"), &PROXY, "").status;
        for path in LISTS.into_iter().chain(["/v1/trends"]) {
            assert_eq!(status(path, "stream=events"), 200, "{path}");
            for query in
                ["stream=addresses", "stream=unmade", "%73tream=addresses", "stream=addresses&stream=events"]
            {
                assert_eq!(status(path, query), refused, "{path}?{query}");
            }
            for query in ["stream=events&stream=addresses", "stream=&stream=addresses"] {
                assert!(status(path, query) >= 400, "{path}?{query}");
            }
        }
        assert!(OTHER_READS.iter().all(|path| status(path, "stream=events") == refused));
        assert_eq!(status("/v1/trending/live", "stream=addresses"), refused);
        assert!(
            ["/", "/dashboard/style.css", "/healthz", "/readyz", "/v1/trends/available"]
                .iter()
                .all(|it| status(it, "") == 200)
        );

        let with_token = [PROXY[0], PROXY[1], ("authorization", "Bearer a")];
        let reply = server.call("GET", "/v1/trending?stream=addresses", &with_token, "");
        assert_eq!((reply.status, reply.header("cache-control")), (200, "private, max-age=1"));
    }
}

#[test]
fn by_default_nothing_is_read_through_a_proxy_even_one_that_adds_no_header() {
    let server = Server::start("");
    for path in LISTS.into_iter().chain(OTHER_READS).chain(["/v1/trends", "/v1/trends/available"]) {
        server.call("GET", path, &PROXY, "").refuses(403, "--public");
    }
    for path in ["/v1/trending", "/v1/moderation/rules"] {
        let as_nginx_asks =
            format!("GET {path} HTTP/1.0\r\nHost: {}\r\nConnection: close\r\n\r\n", server.address);
        assert!(rest_of(server.connect(&as_nginx_asks)).starts_with("HTTP/1.0 403"));
    }
}

#[test]
fn any_page_may_read_a_public_stream_unless_origins_are_named() {
    for (flags, allowed) in [("", "*"), ("--cors-origins https://a.example", ""), ("--cors-origins none", "")]
    {
        let server = Server::start(&format!("--public events {flags}"));
        for method in ["GET", "OPTIONS"] {
            let origin = |path| {
                let reply = server.call(method, path, &[("origin", "https://b.example")], "");
                reply.header("access-control-allow-origin").to_owned()
            };
            assert_eq!(
                ["/v1/trending", "/v1/trending?stream=posts", "/v1/exact"].map(origin),
                [allowed, "", ""]
            );
        }
    }
}

#[test]
fn a_public_stream_of_text_shows_nothing_of_one_person_or_a_campaign_on_any_list() {
    let (server, mut posts) = (Server::start("--public posts --read-token r"), Posts::default());
    let text_of = |path: &str| server.call("GET", path, &PROXY, "").text;
    let lists = [
        "/v1/trends",
        "/v1/trends?personalized=true",
        "/v1/trending?stream=posts&k=1000",
        "/v1/trending?stream=posts&k=1000&window=7d",
        "/v1/trending?stream=posts&k=1000&by=decayed",
        "/v1/trending?stream=posts&k=1000&by=rising",
        &format!("/v1/trending?stream=posts&k=1000&at={}", now() + 30),
    ];
    for _ in 0..2 {
        posts.post(now(), "troll", "Jane Roe is a thief");
    }
    server.send(&posts.take());
    let trusted = |path: &str| server.call("GET", path, &[("authorization", "Bearer r")], "").text;
    eventually(|| trusted(lists[0]).contains("thief") && trusted(lists[2]).contains("thief"));
    assert!(lists.iter().all(|path| !text_of(path).contains("thief") && !text_of(path).contains("error")));

    posts.spread(now() - 20, 10, 3, "#Tea");
    let mut all = only_hashtags(posts.take());
    (0..60).for_each(|n| {
        _ = all.post(now() - 10, format!("bot{n}"), "buy cheap pills from our #scam shop today")
    });
    server.send(&all);
    eventually(|| trusted(lists[2]).contains("#scam") && text_of(lists[2]).contains("#tea"));
    eventually(|| lists.iter().all(|path| !text_of(path).contains("scam")));
    assert_eq!(
        counts(&server.call("GET", "/v1/trending?stream=posts&k=1", &PROXY, "").json()),
        [("#tea", 3)]
    );
    let live = server.connect("GET /v1/trending/live?stream=posts&k=1000 HTTP/1.0\r\n\r\n");
    let first =
        BufReader::new(live).lines().map(Result::unwrap).find(|line| line.starts_with("data: ")).unwrap();
    assert!(first.contains("#tea") && !first.contains("thief") && !first.contains("scam"));

    for (term, status) in [("%23tea", 200), ("thief", 404), ("%23scam", 404), ("unseen", 404)] {
        for path in [format!("/v1/items/{term}?stream=posts"), format!("/v1/trends/{term}/history")] {
            assert_eq!(server.call("GET", &path, &PROXY, "").status, status, "{path}");
        }
    }
}

#[test]
fn no_crowd_elsewhere_and_no_weight_makes_one_persons_term_public() {
    let (server, mut posts) = (Server::start("--public posts --read-token r"), Posts::default());
    posts.spread(now() - 5 * DAY, HOUR, 30, "#earlier");
    posts.spread(now() - 60, 30, 30, "#elsewhere");
    posts.post(now(), "lone", "#earlier #elsewhere")["woeid"] = json!(2459115);
    server.send(&only_hashtags(posts));
    let heavy = r##"{"item_id": "#heavy", "user_id": "lone", "weight": 500}"##;
    assert_eq!(server.call("POST", "/v1/events?stream=posts", &[], heavy).status, 200);
    let list = |query: &str, headers: &[(&str, &str)]| {
        server.call("GET", &format!("/v1/trending?stream=posts{query}"), headers, "").json()
    };
    eventually(|| counts(&list("", &[("authorization", "Bearer r")])).len() == 3);
    eventually(|| counts(&list("", &PROXY)) == [("#elsewhere", 31)]);
    assert_eq!(counts(&list("&region=2459115", &PROXY)), []);
}

#[test]
fn a_campaign_is_held_on_a_public_list_of_the_past_too() {
    let (server, mut posts) = (Server::start("--public posts --read-token r"), Posts::default());
    posts.spread(now() - 3 * HOUR, 10, 3, "#Tea");
    let mut all = only_hashtags(posts.take());
    for n in 0..200 {
        all.post(now() - 3 * HOUR, format!("bot{n}"), "buy cheap pills from our #scam shop today");
    }
    all.post(now(), "later", "#scam");
    server.send(&all);
    let path = format!("/v1/trending?stream=posts&k=100&at={}", now() - 3 * HOUR + 2 * MINUTE);
    eventually(|| server.call("GET", &path, &[("authorization", "Bearer r")], "").text.contains("#scam"));
    assert_eq!(counts(&server.call("GET", &path, &PROXY, "").json()), [("#tea", 3)]);
}

#[test]
fn a_campaigns_own_hour_stays_held_after_honest_posts_have_released_its_term() {
    let mut server = Server::start("--clock event --public posts");
    let (mut posts, now) = super::trends::steady(3);
    (0..80).for_each(|n| _ = posts.post(now - 1 - n, format!("bot{n}"), "Win a free phone today at #Prize"));
    server.send(&posts.take());
    server.once("/v1/moderation/queue", |rows| rows[0]["signal"] == "similar_texts");
    posts.spread(now, 2 * HOUR, 240, "#tea");
    posts.spread(now + 2 * HOUR - 60, 60, 60, "#Prize");
    server.send(&posts.take());
    server.once("/v1/trends", |list| list["trends"][0]["name"] == "#Prize");
    for _ in 0..2 {
        for route in ["trending?stream=posts&k=100", "trends?score=ratio"] {
            let reply = server.call("GET", &format!("/v1/{route}&at={now}"), &PROXY, "");
            assert!(reply.text.contains("#tea") && !reply.text.contains("#Prize"), "{}", reply.text);
        }
        assert!(Command::new("kill").arg(server.child.id().to_string()).status().unwrap().success());
        server.child.wait().unwrap();
        server.restart();
    }
}

#[test]
fn crude_and_denied_words_are_on_no_public_list_until_they_are_approved() {
    let server = Server::configured("public = ['posts']\n[streams.posts]\ndeny = ['*coin']");
    let mut posts = Posts::with_past(now());
    for (how_many, tag) in [(90, "#Wankers"), (60, "#SpamCoin"), (30, "#Tea")] {
        posts.spread(now() - 30, 20, how_many, tag);
    }
    server.send(&only_hashtags(posts));
    let names = |path: &str, rows: &str| each(&server.call("GET", path, &PROXY, "").json()[rows], "name");
    eventually(|| names("/v1/trends", "trends") == ["#Tea"]);
    assert_eq!(names("/v1/trending?stream=posts", "items"), ["#Tea"]);
    assert_eq!(server.call("GET", "/v1/items/%23wankers?stream=posts", &PROXY, "").status, 404);
    assert_eq!(each(&server.get("/v1/moderation/queue").json(), "signal"), ["crude", "denied"]);

    server.moderate("approve", json!({"term": "#spamcoin"}));
    assert_eq!(names("/v1/trends", "trends"), ["#SpamCoin", "#Tea"]);
}

#[test]
fn a_mistyped_public_stream_is_named_at_the_start() {
    let mut server = Server::start("--public posts,blusky");
    let message = server.messages.by_ref().lines().next().unwrap().unwrap();
    assert!(message.contains("does not exist yet") && message.contains("blusky"), "{message}");
}
