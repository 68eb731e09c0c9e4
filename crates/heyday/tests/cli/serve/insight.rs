use super::trends::{only_hashtags, steady};
use super::*;

fn row<'a>(rows: &'a Value, name: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|row| row["name"] == name).expect(name)
}

#[test]
fn terms_of_one_event_are_a_story_and_two_storms_are_not() {
    let (mut server, (mut posts, now)) = (Server::start("--clock event"), steady(3));
    for (how_many, subject) in [
        (3_000, "#Final"),
        (60, "#Final #Messi"),
        (15, "#Messi"),
        (200, "#Storm #Irma"),
        (150, "#Storm #Maria"),
        (40, "#Election"),
    ] {
        posts.spread(now - 10 * MINUTE, 10 * MINUTE, how_many, subject);
    }
    server.send(&only_hashtags(posts));
    for _ in 0..2 {
        let all =
            server.trends("", &["#Final", "#Storm", "#Irma", "#Maria", "#Messi", "#Election"])["trends"]
                .take();
        // 3,075 posts have either tag.
        let story = json!({"name": "#Final", "related": ["#Messi"], "lower": 3_060, "upper": 3_135});
        assert_eq!((&all[0]["story"], &all[4]["story"]["related"]), (&story, &json!(["#Final"])));
        assert!(
            all[2]["story"].is_null() != all[3]["story"].is_null() && all[5].get("story").is_none(),
            "{all}"
        );
        assert_eq!(server.get("/v1/items/%23final?stream=posts").json()["story"], story);
        server.restart();
    }
    let folded = server.get("/v1/trending?stream=posts&by=rising&stories=true").json()["items"].take();
    assert_eq!(
        (each(&folded, "rank"), &folded[3]["name"]),
        ((1..=4).map(Value::from).collect(), &json!("#Election"))
    );
    server.get("/v1/trending?stream=posts&stories=true").refuses(400, "`by=rising`");

    server.moderate("block", json!({"term": "#Messi"}));
    assert!(!server.get("/v1/trends").text.contains("Messi"));
    // Every post with #Irma has #Storm too.
    server.moderate("alias", json!({"term": "#Irma", "to": "#Storm"}));
    assert_eq!(row(&server.get("/v1/trends").json()["trends"], "#Storm")["tweet_volume"], 350);
}

#[test]
fn a_trend_emerges_peaks_and_fades_and_its_history_keeps_that() {
    let (server, (mut posts, start)) = (Server::start("--clock event"), steady(3));
    let (mut now, mut lives) = (start, Vec::new());
    for counts in [&[20, 60, 180][..], &[400, 390], &[150, 40], &[0; 24]] {
        for &count in counts {
            posts.spread(now, 5 * MINUTE, count, "#Goal");
            posts.spread(now, 5 * MINUTE, 5, "#tea");
            now += 5 * MINUTE;
        }
        posts.post(now - 1, now, "#tea");
        posts.rows.iter_mut().for_each(|row| row["user_id"] = json!(format!("{now} {}", row["user_id"])));
        server.send(&only_hashtags(posts.take()));
        server.settle();
        lives.push(server.get("/v1/items/%23goal?stream=posts").json()["life_cycle"].take());
    }
    let at = |minutes: i64| jiff::Timestamp::from_second(start + minutes * MINUTE).unwrap().to_string();
    assert_eq!(
        each(&json!(lives), "phase"),
        [json!("emerging"), json!("peak"), json!("fading"), Value::Null]
    );
    assert_eq!((&lives[0]["started_at"], &lives[0]["peak_volume"]), (&json!(at(0)), &json!(180)));
    assert_eq!(lives[0]["time_to_peak_s"], Value::Null);
    let fading = json!({
        "phase": "fading", "started_at": at(0), "peak_at": at(20), "peak_volume": 400, "step_s": 300,
        "time_to_peak_s": null, "time_to_peak_range_s": null,
    });
    assert_eq!(lives[2], fading);
    assert_eq!(server.get(&format!("/v1/trends?at={}", at(35))).json()["trends"][0]["life_cycle"], fading);
    let over = json!({
        "phase": "over", "started_at": at(0), "peak_at": at(20), "peak_volume": 400, "step_s": 300, "ended_at": at(35), "volume": 1_240,
    });
    assert_eq!(server.get("/v1/trends/%23goal/history").json()["episodes"], json!([over]));
    assert_eq!(server.get("/v1/trends/%23tea/history").json()["episodes"], json!([]));
}

#[test]
fn an_origin_is_the_bursts_own_and_names_accounts_only_to_an_administrator() {
    let (server, (mut posts, now)) = (Server::start("--clock event --admin-token boss"), steady(6));
    posts.spread(now - 6 * HOUR, 6 * HOUR, 36, "#Quake");
    let first = posts.rows.len();
    for n in 0..150 {
        let time = now - 23 * MINUTE + (240.0 * (1.0 + n as f64).ln()) as i64;
        let text = format!("#Quake shaking {} downtown", posts.filler());
        posts.post(time, format!("witness{n}"), &text)["woeid"] = json!(if n < 20 { "JP" } else { "US" });
    }
    server.send(&posts);
    let admin = [("authorization", "Bearer boss")];
    let command = |method: &str, path: &str, body: &str| {
        assert_eq!(server.call(method, path, &admin, body).status, 204)
    };
    command("POST", "/v1/admin/checkpoint", "");
    let origin = |headers: &[(&str, &str)]| server.call("GET", "/v1/trends/%23quake/origin", headers, "");
    let (public, full) = (origin(&[]), origin(&admin).json());
    assert_eq!(
        (&full["posts"][0]["id"], &full["posts"][0]["user_id"]),
        (&json!(first.to_string()), &json!("witness0"))
    );
    let listed = server.get("/v1/items/%23quake?stream=posts").json()["life_cycle"].take();
    assert_eq!(
        (&full["burst"]["started_at"], &full["accounts"][1]),
        (&listed["started_at"], &json!("witness1"))
    );
    assert_eq!(full["first_place"]["name"], "Japan");
    assert!(full["evidence"].as_str().unwrap().contains(full["evidence_from"].as_str().unwrap()));
    assert_eq!(each(&public.json()["posts"], "id"), each(&full["posts"], "id"));
    assert!(!public.text.contains("witness") && public.header("cache-control") == "no-store");

    command("DELETE", &format!("/v1/posts/{first}"), "");
    assert_eq!(origin(&admin).json()["posts"][0]["user_id"], "witness1");
    command("POST", "/v1/moderation/ban", r#"{"user_id": "witness1"}"#);
    assert!(!origin(&admin).text.contains("\"witness1\""));
    command("POST", "/v1/moderation/unban", r#"{"user_id": "witness1"}"#);
    assert!(origin(&admin).text.contains("\"witness1\""));
    command("POST", "/v1/moderation/block", r##"{"term": "#quake"}"##);
    origin(&admin).refuses(404, "blocked");
    server.get("/v1/trends/%23tea/origin").refuses(404, "no burst");
}

#[test]
fn a_burst_that_starts_within_a_step_has_all_of_its_volume() {
    let (server, (mut posts, now)) = (Server::start("--clock event"), steady(6));
    posts.spread(now + 2 * MINUTE, MINUTE, 90, "#Quake");
    server.send(&posts);
    assert_eq!(server.get("/v1/trends/%23quake/origin").json()["burst"]["volume"], 90);
    assert!(!server.get("/v1/trends/%23quake/history").text.contains("-0.0"));
}

#[test]
fn warnings_are_of_what_is_near_to_rising_and_only_for_moderators() {
    let (server, (mut posts, now)) = (Server::start("--clock event"), steady(8));
    for (how_many, subject) in [(60, "#Risen"), (6, "#Near"), (2, "#Far"), (6, "#Banned")] {
        posts.spread(now - 2 * MINUTE, 2 * MINUTE, how_many, subject);
    }
    server.send(&only_hashtags(posts));
    server.moderate("block", json!({"term": "#banned"}));
    server.settle();
    let reply = server.get("/v1/moderation/warnings").json();
    let mut warnings = reply["warnings"].as_array().unwrap().clone();
    warnings.retain(|warning| warning["name"] != "#tea");
    assert_eq!(each(&json!(warnings), "name"), ["#Near", "#Far"]);
    assert!(warnings[0]["probability"].is_null() && reply["learning"] == true && reply["horizon_s"] == 900);
    server.get("/v1/moderation/warnings?stream=events").refuses(404, "early_warning = true");
    Server::start("--admin-token boss").get("/v1/moderation/warnings").refuses(401, "admin token");
}

#[test]
fn shadow_lists_show_where_scores_differ() {
    let (server, (mut posts, now)) = (Server::start("--clock event"), steady(26));
    posts.spread(now - 26 * HOUR, 26 * HOUR, 26 * 600, "#Big");
    posts.spread(now - HOUR, HOUR, 450, "#Big");
    posts.spread(now - 26 * HOUR, 26 * HOUR, 26 * 3_000, "#Rest");
    posts.spread(now - HOUR, HOUR, 22, "#Small");
    server.send(&only_hashtags(posts));
    server.trends("", &["#Big", "#Small"]);
    let scores = server.get("/v1/experiments/shadow").json()["scores"].take();
    assert_eq!(each(&scores, "score"), ["hot", "surprise", "ratio", "velocity", "log-velocity", "burst"]);
    assert_eq!(
        (each(&scores[4]["items"], "live_rank"), &scores[4]["mean_rank_change"]),
        (vec![json!(2), json!(1)], &json!(1.0))
    );
    // Less than twice the usual is no burst, however sure.
    assert_eq!((&scores[5]["missing"], &scores[5]["overlap"]), (&json!(["#big"]), &json!(0.5)));
}
