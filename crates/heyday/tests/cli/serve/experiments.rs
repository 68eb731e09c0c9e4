use super::*;

const TEST: &str = "[experiments.calm]\nvariants = { old = 'surprise', new = 'log-velocity' }";
const EVENTS: &str = "/v1/experiments/calm/events";

fn variant(server: &Server, user: u64) -> Value {
    server.get(&format!("/v1/trends?experiment=calm&user_id={user}")).json()["variant"].take()
}

/// Each of these users sees ten lists, and clicks as often as `clicks` says.
fn visits(users: &[(u64, Value)], clicks: impl Fn(u64, &Value) -> usize) -> String {
    let event = |user: u64, kind: &str| format!("{}\n", json!({"user_id": user, "type": kind}));
    users
        .iter()
        .map(|(user, its)| {
            event(*user, "impression").repeat(10) + &event(*user, "click").repeat(clicks(*user, its))
        })
        .collect()
}

#[test]
fn too_little_names_no_winner_and_enough_does_even_after_a_kill_or_from_a_backup() {
    let mut server = Server::configured(TEST);
    let users = Vec::from_iter((0..600).map(|user| (user, variant(&server, user))));
    // Every release must put them on the same sides.
    assert_eq!(
        String::from_iter(users[..16].iter().map(|(_, its)| &its.as_str().unwrap()[..1])),
        "nnoonoonoonoonon"
    );
    let clicks = |user: u64, its: &Value| (user % 3) as usize + if its == "new" { 2 } else { 0 };
    let send = |users: &[(u64, Value)], key: &str| {
        server.call("POST", EVENTS, &[("idempotency-key", key)], visits(users, clicks))
    };
    assert_eq!(send(&users[..100], "first").json()["rejected"], 0);
    let report = server.get("/v1/experiments").json()[0].take();
    assert_eq!(
        json!([report["verdict"], report["winner"], report["variants"][0]["ctr_interval"]]),
        json!(["not enough yet", null, null])
    );

    assert!(send(&users[100..], "second").status == 200 && send(&users[100..], "second").status == 200);
    send(&users[..1], "second").refuses(422, "Idempotency-Key");
    server.restart();
    let report = server.get("/v1/experiments").json()[0].take();
    assert_eq!((&report["verdict"], &report["winner"]), (&json!("winner"), &json!("new")));
    for (its, rate) in report["variants"].as_array().unwrap().iter().zip([0.3, 0.1]) {
        let own = users.iter().filter(|(_, variant)| *variant == its["name"]).count();
        let [low, high] = [0, 1].map(|end| its["ctr_interval"][end].as_f64().unwrap());
        assert!(
            its["users"] == own
                && its["impressions"] == 10 * own
                && (low..high).contains(&rate)
                && high - low < 0.05,
            "{its}"
        );
    }
    let copy = server.folder.path().join("copy");
    assert!(run(&format!("backup --data {} {}", server.data().display(), copy.display()), "").succeeded);
    server.flags += " --data copy";
    server.restart();
    assert_eq!(server.get("/v1/experiments").json()[0], report);
}

#[test]
fn a_bad_event_is_rejected_alone_and_a_bad_query_is_refused() {
    let server = Server::configured(TEST);
    let other = if variant(&server, 7) == "old" { "new" } else { "old" };
    let lines = [
        json!({"user_id": 7, "type": "Impression", "item_id": "x"}).to_string(),
        json!({"user_id": 7, "type": "view"}).to_string(),
        "{\"user_id\":".into(),
        json!({"user_id": 7, "type": "click", "variant": other}).to_string(),
        json!([{"user_id": "7", "type": "click"}, {"user_id": "7", "type": "click"}]).to_string(),
    ];
    let reply = server.call("POST", EVENTS, &[], format!("\u{feff}{}", lines.join("\r\n"))).json();
    assert_eq!(
        (&reply["accepted"], each(&reply["errors"], "index")),
        (&json!(3), vec![json!(1), json!(2), json!(3)])
    );
    assert!(each(&server.get("/v1/experiments").json()[0]["variants"], "ctr").contains(&json!(1.0)));
    server.call("POST", EVENTS, &[], "{}").refuses(400, "user_id");
    server.call("POST", "/v1/experiments/other/events", &[], "{}").refuses(404, "no experiment `other`");
    server.get("/v1/trends?experiment=calm").refuses(400, "`user_id`");
    server.get("/v1/trends?experiment=calm&user_id=1&score=ratio").refuses(400, "picks the `score`");
    assert!(server.get("/v1/trends?experiment=calm&user_id=1").header("cache-control").contains("private"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_body_of_tiny_objects_takes_little_memory() {
    let server = Server::configured(&format!("memory = '128MB'\n{TEST}"));
    for body in
        [r#"{"":0}"#.repeat(166_000), format!(r#"{{"user_id": [{}0]}}"#, r#"{"":0},"#.repeat(140_000))]
    {
        assert_eq!(server.call("POST", EVENTS, &[], body).status, 400);
    }
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id())).unwrap();
    let peak = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap();
    assert!(peak.parse::<u64>().unwrap() < 90_000, "{peak}");
}
