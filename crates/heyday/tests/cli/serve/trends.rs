use super::*;

/// Posts of hashtags only, with `#tea` steady for some hours up to the returned time.
pub fn steady(hours: i64) -> (Posts, i64) {
    let mut posts = Posts::default();
    posts.spread(SATURDAY, hours * HOUR, hours * 60, "#tea");
    (posts, SATURDAY + hours * HOUR)
}

pub fn only_hashtags(mut posts: Posts) -> Posts {
    posts.rows.iter_mut().for_each(|row| row["phrases"] = json!([]));
    posts
}

#[test]
fn a_trend_has_its_figures_in_its_place_and_above_and_after_a_kill() {
    let (mut server, (mut posts, now)) = (Server::start("--clock event"), steady(8 * 24));
    posts.spread(now - 5 * HOUR, HOUR, 2, "#worldcup");
    posts
        .spread(now - 20 * MINUTE, 20 * MINUTE, 200, "#WorldCup")
        .iter_mut()
        .for_each(|row| row["woeid"] = json!(2459115));
    let posts = only_hashtags(posts);
    server.send(&posts);
    for round in 0..3 {
        for (woeid, name) in [(2459115, "New York"), (23424977, "United States"), (1, "Worldwide")] {
            let mut reply = server.trends(&format!("woeid={woeid}"), &["#WorldCup"]);
            assert_eq!(
                (&reply["location"], &reply["learning"]),
                (&json!({"woeid": woeid, "name": name}), &json!(false))
            );
            let samples = reply["trends"][0].as_object_mut().unwrap().remove("sample_tweets").unwrap();
            let is_its_post =
                |id: &Value| posts.rows[id.as_str().unwrap().parse::<usize>().unwrap()]["woeid"] == 2459115;
            assert_eq!(samples.as_array().unwrap().iter().filter(|id| is_its_post(id)).count(), 3);
            let users = reply["trends"][0].as_object_mut().unwrap().remove("users").unwrap();
            assert!((140..=200).contains(&users.as_u64().unwrap()), "{users}");
            let expected = json!({
                "rank": 1, "name": "#WorldCup", "headline": null, "query": "%23WorldCup", "tweet_volume": 200, "velocity": 200.0, "label": "viral",
                "volume_24h": if woeid == 1 { 202 } else { 200 }, "trending_since": "2026-02-14T23:40:00Z",
                "life_cycle": {
                    "phase": "peak", "started_at": "2026-02-14T23:40:00Z", "peak_at": "2026-02-14T23:45:00Z", "peak_volume": 50,
                    "step_s": 300, "time_to_peak_s": null, "time_to_peak_range_s": null,
                },
            });
            assert_eq!(reply["trends"][0], expected);
        }
        (round == 1).then(|| server.checkpoint());
        server.restart();
    }
    server.get("/v1/trends?woeid=999").refuses(404, "/v1/trends/available");
    assert_eq!(server.get("/v1/trends?woeid=jp").json()["location"], json!({"woeid": null, "name": "Japan"}));
    assert_eq!(each(&server.get("/v1/trends/available").json(), "type"), ["Supername", "Country", "Town"]);

    let points = server.get("/v1/trends/%23TEA/history?hours=2&resolution=30m").json()["data_points"].take();
    assert_eq!(
        (each(&points, "volume"), each(&points, "velocity")),
        (vec![json!(30); 4], vec![json!(1.0); 4])
    );
    assert_eq!(points[3]["ts"], "2026-02-14T23:30:00Z");
    assert_eq!(
        each(&server.get("/v1/trends/%23tea/history?hours=48").json()["data_points"], "volume"),
        [60; 48]
    );
    server.get("/v1/trends/%23tea/history?hours=48&resolution=5m").refuses(404, "--minute-history");
    server.get("/v1/trends/%23tea/history?resolution=5s").refuses(400, "whole minutes");

    let [cup, tea] =
        ["%23WORLDCUP", "%23tea"].map(|term| server.get(&format!("/v1/items/{term}?stream=posts")).json());
    assert_eq!(
        json!([cup["trending"], cup["rank"], cup["name"], cup["count"]]),
        json!([true, 1, "#WorldCup", 200])
    );
    assert!(
        tea["trending"] == false
            && tea["reason"].as_str().unwrap().contains("a count of 60, where about 60 is usual")
    );
}

#[test]
fn an_import_teaches_the_weekly_habit() {
    for (fourth, expected) in [(500, vec![]), (5_000, vec![json!("#caturday")])] {
        let (server, mut posts) = (Server::start("--clock event"), Posts::default());
        for day in 0..22 {
            posts.spread(
                SATURDAY + day * DAY,
                10 * MINUTE,
                if day == 21 {
                    fourth
                } else if day % 7 == 0 {
                    500
                } else {
                    20
                },
                "#caturday",
            );
        }
        posts.rows.reverse();
        assert!(server.send(&only_hashtags(posts))["late"].as_u64() > Some(1_000));
        for window in ["5m", "1h", "1d"] {
            let total = if window == "5m" { fourth / 2 } else { fourth };
            let list = server.list(&format!("stream=posts&by=rising&window={window}"), total as u64);
            assert_eq!(each(&list["items"], "item_id"), expected, "{window}");
        }
    }
}

#[test]
fn a_small_language_has_its_own_list_and_a_tiny_site_its_most_popular() {
    let (server, (mut posts, now)) = (Server::start("--clock event"), steady(30));
    posts.spread(SATURDAY, 30 * HOUR, 3_000, "#tallinn");
    posts.spread(now - HOUR, HOUR, 20, "#tallinn").iter_mut().for_each(|row| row["lang"] = json!("et"));
    server.send(&only_hashtags(posts));
    assert_eq!(server.trends("lang=ET", &["#tallinn"])["trends"][0]["label"], "viral");
    let reply = server.trends("", &["#tallinn", "#tea"]);
    assert_eq!(each(&reply["trends"], "label"), ["popular"; 2]);
    assert!(reply["learning"] == true && reply["note"].as_str().unwrap().contains("nothing is rising"));
}

#[test]
fn plain_events_rise_too_but_not_from_one_user() {
    for rules in ["", "holds = ['same_group']"] {
        one_user_is_too_few(&Server::configured(&format!("clock = 'event'\n[streams.events]\n{rules}")));
    }
}

#[test]
fn one_large_order_is_no_trend_after_many_earlier_customers_or_beside_one_guest() {
    let mut events = Vec::new();
    let mut order = |second: i64, item: &str, user: &str, weight: i64| {
        events.push(json!({"item_id": item, "ts": SATURDAY + second, "user_id": user, "weight": weight}));
    };
    for second in (0..8 * HOUR).step_by(10) {
        order(second, &format!("usual{}", second % 7), &format!("u{second}"), 1 + second % 3);
    }
    (0..40).for_each(|user| order(user * MINUTE, "known", &format!("u{user}"), 1));
    let late = 8 * HOUR - 10 * MINUTE;
    for (item, users) in [("known", &["ann"][..]), ("pair", &["ann", ""]), ("wanted", &["ann", "", ""])] {
        users.iter().for_each(|user| order(late, item, user, 900));
    }
    let text = String::from_iter(events.iter().map(|event| format!("{event}\n")));
    let ran = run("rising --key item_id --time ts --user user_id --weight weight --output json", &text);
    assert_eq!(each(&serde_json::from_str::<Value>(&ran.stdout).unwrap()["items"], "item_id"), ["wanted"]);
    for rules in ["", "holds = ['same_group']"] {
        let server = Server::configured(&format!("clock = 'event'\n[streams.events]\n{rules}"));
        server.post("", &text);
        let list = server.once("/v1/trending?by=rising", |list| list["items"][0].is_object());
        assert_eq!(each(&list["items"], "item_id"), ["wanted"], "{rules}");
    }
}

fn one_user_is_too_few(server: &Server) {
    let event = |n: i64| match n {
        10_500.. if n % 3 == 0 => json!({"item_id": "New", "ts": SATURDAY + n, "user_id": n}),
        10_500.. if n % 3 == 1 => json!({"item_id": "own", "ts": SATURDAY + n, "user_id": "ann"}),
        _ => json!({"item_id": "old", "ts": SATURDAY + n}),
    };
    server.post("", Value::from_iter((0..10_800).map(event)).to_string());
    for score in ["surprise", "ratio", "velocity"] {
        assert_eq!(
            each(&server.list(&format!("by=rising&score={score}"), 3_600)["items"], "item_id"),
            ["New"]
        );
    }
    let users = server.list("by=rising", 3_600)["items"][0]["users"].as_u64();
    assert!(users.is_some_and(|users| users.abs_diff(100) <= 30), "{users:?}");
    assert!(server.get("/v1/items/own").text.contains("too few different users"));
    server.get("/v1/trending?by=count&score=ratio").refuses(400, "by=rising");
}

#[test]
fn terms_come_from_the_text_only_where_they_are_not_given() {
    let server = Server::start("");
    let body = json!([
        {"text": "red fox #One"},
        {"text": "blue #Two", "hashtags": ["Three", "#Four"], "lang": "en"},
        {"text": "green #Five", "phrases": ["The  Who"], "created_at": jiff::Timestamp::now().strftime("%a %b %d %H:%M:%S +0000 %Y").to_string()},
        {"text": "the"},
        {"user_id": 1},
        {"text": "x".repeat(64_001)},
    ]);
    let reply = server.call("POST", "/v1/posts", &[], body.to_string()).json();
    assert_eq!(json!([reply["accepted"], each(&reply["errors"], "index")]), json!([4, [4, 5]]));
    let terms = each(&server.list("stream=posts&k=20", 9)["items"], "item_id");
    assert_eq!(terms, ["#five", "#four", "#one", "#three", "blue", "fox", "red", "red fox", "the who"]);

    let wordy = json!({"text": String::from_iter((0..9_000).map(|n| format!("Z{n:x} ")))}).to_string();
    server.call("POST", "/v1/posts", &[], wordy.repeat(100)).refuses(413, "send fewer");
}

#[test]
fn bots_and_the_cap_are_settings_of_a_stream_and_outlast_a_restart() {
    let mut server =
        Server::configured("clock = 'event'\n[streams.views]\nper_user = 1\nmax_bot_score = 0.95");
    let mut posts = Posts::default();
    (0..2).for_each(|_| _ = posts.post(SATURDAY, "ann", "#tea"));
    [0.7, 0.71].into_iter().for_each(|score| posts.post(SATURDAY, "", "#tea")["bot_score"] = json!(score));
    assert_eq!(server.send(&posts)["filtered"], 1);
    server.restart();
    assert_eq!(server.send(posts.renumber())["filtered"], 2);
    server.checkpoint();
    server.restart();
    assert_eq!(server.send(posts.renumber())["filtered"], 3);
    server.list("stream=posts", 6);
    assert_eq!(
        ["cap", "bot"]
            .map(|rule| server.metric(&format!(r#"held_back_total{{stream="posts",rule="{rule}"}}"#))),
        [2.0, 1.0]
    );

    let views = json!({"item_id": "v", "user_id": 1, "bot_score": 0.9, "ts": SATURDAY}).to_string().repeat(5);
    assert_eq!(server.post("stream=views", &views).json()["accepted"], 1);
    assert_eq!(server.post("", views.replace("0.9", "0.1")).json()["accepted"], 5);
}

#[test]
fn a_published_list_takes_the_place_of_the_servers_own() {
    let server = Server::start("--admin-token secret");
    let publish = |token: &str, end: i64, term: &str| {
        let body = json!({"woeid": 23424977, "window_end": end, "top_k": [{"term": term, "count": 9, "velocity": 4.5, "sample_ids": [7, "8"]}]});
        server
            .call("POST", "/v1/internal/trends/refresh", &[("authorization", token)], body.to_string())
            .status
    };
    assert_eq!(
        [
            publish("", now(), "#Forged"),
            publish("Bearer secret", now(), "#New"),
            publish("Bearer secret", now() - 60, "#Old")
        ],
        [401, 204, 204]
    );
    assert_eq!(server.call("DELETE", "/v1/posts/7", &[], "").status, 204);
    let reply = server.trends("woeid=US", &["#New"]);
    assert!(reply["trends"][0]["label"] == "trending" && reply["trends"][0]["sample_tweets"] == json!(["8"]));
    server.trends("woeid=1", &[]);
    server.call(
        "POST",
        "/v1/moderation/block",
        &[("authorization", "Bearer secret")],
        r##"{"term": "#NEW"}"##,
    );
    assert_eq!(server.get("/v1/trends?woeid=US").json()["trends"], json!([]));
}

#[test]
fn send_turns_rows_with_a_text_into_posts() {
    let server = Server::start("");
    let table = format!(
        "id,who,text\n{}",
        String::from_iter((0..5).map(|n| format!("p{n},ann,Green tea #Sencha\n")))
    );
    for (stream, terms, total) in
        [("posts", "", 12), ("tags", "--terms hashtags", 3), ("pairs", "--terms phrases", 3)]
    {
        let ran = run(
            &format!("send --to {} --text text --user who --id id --stream {stream} {terms}", server.address),
            &table,
        );
        assert!(ran.stderr.contains("3 accepted, 2 filtered"), "{}", ran.stderr);
        server.list(&format!("stream={stream}"), total);
    }
    server.moderate("approve?stream=pairs", json!({"term": "green tea"}));
    assert_eq!(server.trends("stream=pairs", &["Green tea"])["trends"][0]["sample_tweets"], json!(["p2"]));
    assert!(
        run(&format!("send --to {} --stream posts", server.address), r##"{"hashtags": ["#a"]}"##).succeeded
    );
    server.list("stream=posts", 13);
}

#[test]
fn a_tiny_site_has_the_same_trends_at_every_hour_of_the_day() {
    for now in [0, 1, 3].map(|hours| SATURDAY + hours * HOUR + 15 * MINUTE) {
        let (server, mut posts) = (Server::start("--clock event"), Posts::with_past(now));
        posts.spread(now - 30, 20, 150, "#Large");
        posts.spread(now - 30, 20, 30, "#Small");
        server.send(&only_hashtags(posts));
        server.trends("", &["#Large", "#Small"]);
    }
}
