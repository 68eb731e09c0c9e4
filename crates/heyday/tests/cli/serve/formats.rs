//! Data folders that earlier formats wrote. Every later release must open them, so they are never made again.

use super::alerts::Receiver;
use super::people::signed;
use super::*;

fn unpacking(name: &str) -> String {
    format!(
        "cp -R '{}/tests/cli/serve/{name}' heyday-data && gunzip heyday-data/*.gz",
        env!("CARGO_MANIFEST_DIR")
    )
}

/// It got `#Tea` from ann, bob, cy and dan, four times from eve and once from a bot, then `#chai` and `#junk`. Then
/// came a block, an alias, dan's ban, the deletion of eve's post 7, ann's profile, plain events for `solo` from ann and for `trio` from three users, and a clean stop. After the next
/// start came hal's post 12, an approval and a kill.
#[test]
fn version_1_keeps_its_posts_rules_caps_and_profiles() {
    let server = Server::start_after(
        &unpacking("version-1"),
        "--clock event --jwt-secret a-secret-that-is-shared-with-the-issuer",
    );
    server.checkpoint();
    assert_eq!(counts(&server.list("stream=posts&region=US", 9)), [("#tea", 8)]);
    assert_eq!(server.trends("", &["#Tea"])["trends"][0]["sample_tweets"], json!(["12", "3", "2"]));
    assert_eq!(
        server.get("/v1/moderation/rules").json(),
        json!({"blocked": ["#junk"], "approved": ["#fine"], "aliases": {"#chai": "#tea"}, "banned": ["dan"]})
    );
    assert_eq!(server.get("/v1/moderation/audit").json()[3]["reason"], "scam");
    server.trends("stream=events", &["trio"]);

    let mut posts = Posts::default();
    posts.first_id = 1_000;
    ["eve", "dan", "ann"].into_iter().for_each(|user| _ = posts.post(1_772_373_700, user, "#tea"));
    assert_eq!(server.send(&posts)["filtered"], 2);
    let token = signed(JWT_SECRET, json!({"sub": "ann", "exp": now() + 600}));
    let profile = server.call("GET", "/v1/users/me/interests", &[("authorization", &token)], "").json();
    assert_eq!(profile, json!({"topic_weights": {"#tea": 2.0}, "exclude_topics": ["golf"]}));
}

/// It got 40 posts of `#Final #Messi` over four minutes, whose alert found no receiver, and ten users' impressions and
/// three clicks. Then came a clean stop.
#[test]
fn the_first_meta_db_and_the_second_sample_store_keep_alerts_clicks_forecasts_and_stories() {
    let receiver = Receiver::start(200);
    let toml = receiver.rule("news", "on = 'trending'")
        + "[experiments.calm]\nvariants = { a = 'surprise', b = 'burst' }";
    let prelude = format!("{}; cat >heyday.toml <<'END'\n{toml}\nEND", unpacking("version-2"));
    let mut server = Server::start_after(&prelude, "--clock event --config heyday.toml");
    assert_eq!(receiver.taken(1)[0]["timestamp"], "2026-12-29T01:22:29.353095Z");
    let newest: jiff::Timestamp = server.list("stream=posts", 80)["as_of"].as_str().unwrap().parse().unwrap();
    let mut past = Posts::with_past(newest.as_second());
    past.rows[0]["tweet_id"] = json!(1_000);
    server.send(&past);
    eventually(|| server.trends("", &["#Final", "#Messi"])["trends"][0]["story"]["lower"] == 40);
    let variants = server.get("/v1/experiments").json()[0]["variants"].take();
    assert_eq!(
        ["users", "clicks"].map(|field| each(&variants, field).iter().flat_map(Value::as_u64).sum::<u64>()),
        [10, 3]
    );
    server.kill();
    assert!(!rest_of(&mut server.messages).contains("WARN"));
}

/// Every file of a data folder, from the first release. It got `#Final` from 40 users and four times from eve, `#Ελλάδα`
/// from six users and dan, `#İzmir` from four and `#Απάτη` from five; a plain event under the key `first`; a block of
/// `#Απάτη`, an alias, dan's ban, ann's profile, four impressions and a click. An alert found no receiver, and then came a
/// clean stop. After the next start came `#Ελλάδα` from two users, `#Ψέμα` from three, a block of that, and a kill.
#[test]
fn the_first_release_opens_whole() {
    let (receiver, secret) = (Receiver::start(200), "a fixture's secret, of 32 bytes or more");
    let toml = format!("jwt_secret = \"{secret}\"\n")
        + &receiver.rule("news", "on = 'trending'")
        + "[experiments.calm]\nvariants = { a = 'surprise', b = 'burst' }";
    let prelude = format!("{}; cat >heyday.toml <<'END'\n{toml}\nEND", unpacking("first-release"));
    let mut server = Server::start_after(&prelude, "--clock event --config heyday.toml");
    assert_eq!(receiver.taken(1)[0]["timestamp"], "2026-12-31T05:48:31.320383Z");

    // Once as it was stored, and once as this release has stored it again.
    for _ in 0..2 {
        for query in ["stream=posts", "stream=posts&region=GR&window=1d"] {
            let list = server.list(query, 63);
            let terms = ["#Final", "#Ελλάδα", "#İzmir"].map(heyday_text::fold);
            assert_eq!(counts(&list), [(&*terms[0], 43), (&*terms[1], 8), (&*terms[2], 4)]);
            assert_eq!(list["exact"], true);
        }
        assert_eq!(counts(&server.list("category=maps", 3)), [("Ελλάδα", 3)]);
        let body = "{\"item_id\":\"Ελλάδα\",\"ts\":1772373600,\"weight\":3,\"category\":\"maps\"}\n{}";
        let repeat = server.call("POST", "/v1/events", &[("idempotency-key", "first")], body).json();
        assert_eq!((&repeat["accepted"], &repeat["errors"][0]["index"]), (&json!(1), &json!(1)));

        let rules = server.get("/v1/moderation/rules").json();
        assert_eq!(rules["blocked"], json!(["#Απάτη", "#Ψέμα"].map(heyday_text::fold)));
        assert_eq!((&rules["aliases"], &rules["banned"]), (&json!({"#finale": "#final"}), &json!(["dan"])));
        let mut posts = Posts::default();
        posts.first_id = 1_000;
        posts.post(1_772_373_660, "eve", "#Final");
        posts.post(1_772_373_660, "dan", "#Final");
        assert_eq!(server.send(&posts)["filtered"], 2);

        let token = signed(secret, json!({"sub": "ann", "exp": now() + 600}));
        let profile = server.call("GET", "/v1/users/me/interests", &[("authorization", &token)], "").json();
        assert_eq!(profile, json!({"topic_weights": {"#Final": 2.0}, "exclude_topics": ["golf"]}));
        let variants = server.get("/v1/experiments").json()[0]["variants"].take();
        let sum = |field| each(&variants, field).iter().flat_map(Value::as_u64).sum::<u64>();
        assert_eq!([sum("users"), sum("clicks")], [4, 1]);
        server.checkpoint();
        server.restart();
    }
}
