//! `heyday replay`.

use super::*;

#[track_caller]
fn replay(server: &Server, flags: &str) -> crate::Ran {
    let ran = run(&format!("replay --archive {} {flags}", server.archive()), "");
    assert!(ran.succeeded, "{}", ran.stderr);
    ran
}

#[test]
fn a_day_in_an_empty_folder_has_the_same_totals_and_proven_leaders() {
    let (mut model, server) =
        (Model::default(), Server::start(&format!("--archive archive {ONLY_ARCHIVING}")));
    server.take(model.add(30_000, 26));
    model.ban(&server, 9);
    let mut posts = Posts::default();
    posts.spread(day(), DAY, 300, "#Tea time");
    (0..9).for_each(|n| _ = posts.post(day() + n, "eve", "#Spam and the"));
    server.post("stream=posts", json!({"item_id": "#plain", "ts": day()}).to_string());
    server.send(&posts);
    eventually(|| !files_in(format!("{}/bans", server.archive())).is_empty());
    server.wait_until_archived();

    let folder = tempfile::tempdir().unwrap();
    let data = format!("--data {}", folder.path().display());
    replay(&server, &format!("{data} --day {}", date(day())));
    let mut copy = Server::start(&data);
    for query in ["k=50", "region=US", "region=2459115", "category=music", "stream=posts&k=1000"] {
        let [original, replayed] = [&server, &copy]
            .map(|it| it.get(&format!("/v1/trending?window=1d&at={}&{query}", day() + DAY)).json());
        assert!(original["proven"].as_u64() >= Some(10));
        ["total", "proven", "others_at_most"]
            .into_iter()
            .for_each(|field| assert_eq!(original[field], replayed[field], "{query}"));
        assert_eq!(counts(&original), counts(&replayed));
    }
    assert_eq!(copy.get("/v1/trending?window=7d&stream=posts").json()["items"][0]["name"], "#Tea");
    assert_eq!(copy.get("/v1/moderation/rules?stream=events").json()["banned"], json!(["9"]));

    // The rest is filled in, a ban takes back once what was replayed twice, and nothing is archived again.
    copy.kill();
    assert!(replay(&server, &data).stderr.contains("passed over 24 hours"));
    replay(&server, &format!("{data} --day {} --replace", date(day())));
    copy.restart();
    model.ban(&copy, 10);
    copy.has(&model.live(), false);
    copy.flags = format!("{data} --archive {} {QUICKLY}", server.archive());
    copy.restart();
    copy.has(&model.by_hours(), true);
    assert_eq!(
        (recount_day(&server.archive()), copy.sum("audit_broken_bounds_total")),
        (model.of_day(), 0.0)
    );
}

#[test]
fn a_trial_takes_other_rules_and_another_score() {
    let (server, mut posts) =
        (Server::start(&format!("--clock event --archive archive {ONLY_ARCHIVING}")), Posts::default());
    posts.spread(SATURDAY - DAY, DAY + HOUR, 1_000, "#steady");
    posts.spread(SATURDAY + 30 * MINUTE, 20 * MINUTE, 60, "#Burst");
    (0..9).for_each(|n| _ = posts.post(SATURDAY + n, "eve", "#capped"));
    posts.post(SATURDAY, "bot", "#capped")["bot_score"] = json!(0.8);
    server.send(&posts);
    server.wait_until_archived();
    let list = |flags: &str| -> Value {
        serde_json::from_str(
            &replay(&server, &format!("--stream posts --window 1h --output json {flags}")).stdout,
        )
        .unwrap()
    };
    assert_eq!(counts(&list("-k 3")), [("#burst", 60), ("#steady", 40), ("#capped", 3)]);
    assert_eq!(list("")["window_end"], "2026-02-07T01:00:00Z");
    let config = crate::file(".toml", "[streams.posts]\nper_user = 5\nmax_bot_score = 0.9");
    assert_eq!(counts(&list(&format!("--rejudge --config {}", config.path().display())))[2], ("#capped", 6));
    let [surprise, ratio] =
        ["surprise", "ratio"].map(|score| list(&format!("--score {score}"))["items"][0].take());
    assert!(surprise["name"] == "#Burst" && ratio["name"] == "#Burst" && surprise["score"] != ratio["score"]);
    let ran = run(&format!("replay --archive {} --data {}", server.archive(), server.data().display()), "");
    assert!(!ran.succeeded && ran.stderr.contains("in use"));
}
