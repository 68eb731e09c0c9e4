use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use base64::prelude::*;

use super::trends::{only_hashtags, steady};
use super::*;

const KEY: &[u8] = b"sixteen bytes, or more";
const SECRET: &str = "c2l4dGVlbiBieXRlcywgb3IgbW9yZQ==";

#[derive(Clone)]
pub struct Delivery {
    /// With the query.
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    status: u16,
    at: Instant,
}

#[derive(Clone)]
pub struct Receiver {
    pub origin: String,
    /// The status that it gives, and what has come.
    state: Arc<Mutex<(u16, Vec<Delivery>)>>,
    /// The header lines that it gives.
    headers: String,
}

impl Receiver {
    pub fn start(status: u16) -> Self {
        Self::with_headers(status, "")
    }

    fn with_headers(status: u16, headers: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self {
            origin: format!("http://{}", listener.local_addr().unwrap()),
            headers: headers.into(),
            state: Arc::new(Mutex::new((status, Vec::new()))),
        };
        let own = receiver.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = own.answer(stream)));
        receiver
    }

    /// It always refuses an alert about `poison`.
    fn answer(&self, stream: TcpStream) -> Option<()> {
        let mut stream = BufReader::new(stream);
        let mut lines = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let path = lines.next()?.split(' ').nth(1)?.to_owned();
        let headers = BTreeMap::from_iter(lines.filter_map(|line| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        }));
        let body = rest_of(stream.by_ref().take(headers.get("content-length")?.parse().ok()?));
        let mut state = self.state.lock().unwrap();
        let status = if body.contains("poison") { 400 } else { state.0 };
        state.1.push(Delivery { path, headers, body, status, at: Instant::now() });
        write!(
            stream.get_mut(),
            "HTTP/1.1 {status} X\r\n{}content-length: 0\r\nconnection: close\r\n\r\n",
            self.headers
        )
        .ok()
    }

    pub fn rule(&self, name: &str, keys: &str) -> String {
        format!("[alerts.{name}]\nurl = '{}/hook'\nsecret = '{SECRET}'\n{keys}\n", self.origin)
    }

    pub fn answer_with(&self, status: u16) {
        self.state.lock().unwrap().0 = status;
    }

    pub fn tries(&self) -> Vec<Delivery> {
        self.state.lock().unwrap().1.clone()
    }

    /// The bodies that it has taken, once there are so many.
    #[track_caller]
    pub fn taken(&self, len: usize) -> Vec<Value> {
        let taken = || {
            Vec::from_iter(
                self.tries()
                    .iter()
                    .filter(|it| it.status == 200)
                    .map(|it| serde_json::from_str(&it.body).unwrap()),
            )
        };
        eventually(|| taken().len() >= len);
        taken()
    }
}

pub fn items(alerts: &[Value]) -> Vec<&str> {
    alerts.iter().map(|alert| alert["data"]["item_id"].as_str().unwrap()).collect()
}

#[test]
fn an_alert_is_signed_tried_again_and_sent_once_across_a_kill() {
    let receiver = Receiver::with_headers(429, "retry-after: 2\r\n");
    let mut server = Server::configured(&receiver.rule("hot", "on = 'count'\ncount = 50\nwindow = '1h'"));
    let loud = "<!channel> `@here` & \u{1b}[2J";
    server.post("", events(loud, 50) + &events("mild", 49));
    eventually(|| receiver.tries().len() >= 2);
    let tries = receiver.tries();
    assert!(
        tries[1].at - tries[0].at >= Duration::from_secs(2)
            && server.metric("alerts_waiting{rule=\"hot\"}") == 1.0
    );
    server.kill();
    receiver.answer_with(200);
    server.restart();
    let alert = receiver.taken(1).remove(0);
    assert_eq!(
        alert["text"],
        "`&lt;!channel&gt; '@here' &amp; \\x1b[2J` has reached a count of 50: at least 50 in the last 1h of `events`."
    );
    assert_eq!(
        json!([alert["version"], alert["type"], alert["data"]["lower"], alert["data"]["total"]]),
        json!([1, "count", 50, 99])
    );
    for Delivery { headers, body, .. } in receiver.tries() {
        let [id, time, signature] =
            ["id", "timestamp", "signature"].map(|name| &headers[&format!("webhook-{name}")]);
        let code = ring::hmac::sign(
            &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, KEY),
            format!("{id}.{time}.{body}").as_bytes(),
        );
        assert_eq!(
            (id, signature),
            (&tries[0].headers["webhook-id"], &format!("v1,{}", BASE64_STANDARD.encode(code)))
        );
    }
    eventually(|| server.metric("alerts_waiting{rule=\"hot\"}") == 0.0);
    server.restart();
    server.post("", events(loud, 50) + &events("poison", 60) + &events("mild", 1));
    assert_eq!(items(&receiver.taken(2)), [loud, "mild"]);
}

const DISCORD: &str = "/api/webhooks/123456789012345678/token";

/// The body that has come at a path.
fn body_at(receiver: &Receiver, path: &str) -> Value {
    let tries = receiver.tries();
    let delivery =
        tries.iter().find(|it| it.path == path).unwrap_or_else(|| panic!("nothing came at {path}"));
    serde_json::from_str(&delivery.body).unwrap()
}

#[test]
fn each_chat_service_gets_only_its_own_fields_and_no_mention() {
    let receiver = Receiver::start(200);
    let (slack, mattermost, google) = (
        "/services/T01/B02/token",
        "/chat/hooks/abcdefghijklmnopqrstuvwx12",
        "/v1/spaces/AAA/messages?key=k&token=t",
    );
    let rules = [
        // A secret from before is no fault where nothing checks it.
        (slack, "secret = 'at least sixteen bytes'"),
        (mattermost, ""),
        (google, ""),
        (DISCORD, ""),
        ("/api/v10/webhooks/123456789012345678/other/slack?thread_id=5&wait=false", ""),
        ("/relay", "format = 'google-chat'"),
        ("/api/webhooks/7/own", &format!("secret = '{SECRET}'")),
    ];
    let mut toml = String::new();
    for (number, (path, keys)) in rules.iter().enumerate() {
        toml += &format!(
            "[alerts.a{number}]\non = 'count'\ncount = 5\nurl = '{}{path}'\n{keys}\n",
            receiver.origin
        );
    }
    let server = Server::configured(&toml);
    server.post("", events("` @everyone <!here> <users/all> <@1> <a|b> &lt;", 5));
    receiver.taken(rules.len());

    let news = "has reached a count of 5: at least 5 in the last 1m of `events`.";
    let text =
        format!("`' @everyone &lt;!here&gt; &lt;users/all&gt; &lt;@1&gt; &lt;a|b&gt; &amp;lt;` {news}");
    assert_eq!(
        body_at(&receiver, slack),
        json!({"text": text, "unfurl_links": false, "unfurl_media": false})
    );
    assert_eq!(body_at(&receiver, "/api/webhooks/7/own")["type"], "count");
    let text = format!("`' @\u{200b}everyone ‹!here› ‹users/all› ‹@\u{200b}1› ‹a|b› &lt;` {news}");
    for path in [mattermost, google, "/relay"] {
        assert_eq!(body_at(&receiver, path), json!({"text": text}));
    }
    let threaded = "/api/v10/webhooks/123456789012345678/other?thread_id=5&wait=true";
    for path in [&format!("{DISCORD}?wait=true"), threaded] {
        assert_eq!(
            body_at(&receiver, path),
            json!({"content": text, "allowed_mentions": {"parse": []}, "flags": 4})
        );
    }
}

#[test]
fn a_long_story_fits_a_message_on_discord() {
    let (receiver, mut posts) = (Receiver::start(200), Posts::with_past(now()));
    let server =
        Server::configured(&format!("[alerts.a]\non = 'trending'\nurl = '{}{DISCORD}'", receiver.origin));
    let tags = Vec::from_iter((0..12).map(|n| format!("#T{n}{}", "x".repeat(200))));
    posts.spread(now(), 1, 60, &tags.join(" "));
    server.send(&only_hashtags(posts));
    let text = receiver.taken(1)[0]["content"].as_str().unwrap().to_owned();
    assert!((1_700..=2_000).contains(&text.len()) && text.contains("Related terms left out: "), "{text}");
}

#[test]
fn rules_that_share_a_channel_wait_as_long_as_it_asks() {
    let asks = [
        (403, "retry-after: 2.5\r\n"),
        (200, "x-ratelimit-remaining: 0\r\nx-ratelimit-reset-after: 2.5\r\n"),
    ];
    let receivers = asks.map(|(status, headers)| Receiver::with_headers(status, headers));
    let (closed, mut toml) =
        (Receiver::with_headers(503, "retry-after: Tue, 01 Jan 2999 00:00:00 GMT\r\n"), String::new());
    for (number, receiver) in receivers.iter().chain(&receivers).chain([&closed]).enumerate() {
        toml +=
            &format!("[alerts.a{number}]\non = 'count'\ncount = 5\nurl = '{}{DISCORD}'\n", receiver.origin);
    }
    let server = Server::configured(&toml);
    server.post("", events("tea", 5));
    for receiver in receivers {
        eventually(|| receiver.tries().len() >= 2);
        let tries = receiver.tries();
        assert!(tries[1].at - tries[0].at >= Duration::from_millis(2_500));
    }
    eventually(|| !closed.tries().is_empty());
    assert_eq!(closed.tries().len(), 1);
}

#[test]
fn every_item_that_reaches_a_count_has_an_alert() {
    let server =
        Server::configured(&Receiver::start(503).rule("hot", "on = 'count'\ncount = 2\nwindow = '1h'"));
    server.post("", String::from_iter((0..1_300).map(|n| events(&format!("v{n}"), 2))) + &events("mild", 1));
    eventually(|| server.metric("alerts_waiting{rule=\"hot\"}") == 1_300.0);
}

#[test]
fn a_rule_may_rank_a_dimension_among_some_events() {
    let receiver = Receiver::start(200);
    let server = Server::configured(
        &receiver.rule("scan", "on = 'share'\nshare = 0.5\nkey = 'ip'\nwhere = 'status=404'"),
    );
    let event = |ip, status, weight| json!({"item_id": "/", "weight": weight, "dimensions": {"ip": ip, "status": status}});
    server.post(
        "",
        json!([event("::1", 200, 900.0), event("::2", 404, 120.5), event("::3", 404, 80.0)]).to_string(),
    );
    let alert = &receiver.taken(1)[0];
    assert_eq!(
        alert["text"],
        "`ip` `::2` has 60% of the traffic: at least 120.5 in the last 1m of `events` where `status=404`."
    );
    let data = &alert["data"];
    assert_eq!(
        json!([data["key"], data["where"], data["lower"], data["total"]]),
        json!(["ip", ["status=404"], 120.5, 200.5])
    );
}

#[test]
fn a_share_needs_traffic_and_a_new_episode_a_quiet_time() {
    let receiver = Receiver::start(200);
    let server = Server::configured(&format!(
        "clock = 'event'\n{}",
        receiver.rule("flood", "on = 'share'\nshare = 0.5\nquiet = '1s'\nscope = 'jp'")
    ));
    let send = |minute: i64, counts: &[(&str, u64)]| {
        let event = |&(item, weight): &(&str, u64)| json!({"item_id": item, "weight": weight, "ts": SATURDAY + minute * MINUTE, "region": "JP"});
        server.post("", Value::from_iter(counts.iter().map(event)).to_string());
    };
    send(0, &[("early", 99)]);
    send(5, &[("a", 600), ("b", 400)]);
    assert!(
        receiver.taken(1)[0]["text"]
            .as_str()
            .unwrap()
            .starts_with("`a` has 60% of the traffic: at least 600 in the last 1m of `events` in `Japan`")
    );
    for (minute, item, len) in [(10, "b", 2), (15, "c", 3), (20, "d", 4), (25, "a", 5)] {
        send(minute, &[(item, 600)]);
        receiver.taken(len);
    }
    assert_eq!(items(&receiver.taken(5)), ["a", "b", "c", "d", "a"]);
}

#[test]
fn a_story_that_trends_goes_viral_or_is_held_has_one_alert_of_each() {
    let (receiver, mut posts) = (Receiver::start(200), Posts::with_past(now()));
    let server = Server::configured(&String::from_iter(
        ["trending", "viral", "held"].map(|on| receiver.rule(on, &format!("on = '{on}'"))),
    ));
    posts.spread(now(), 1, 60, "#Final #Messi");
    posts.spread(now(), 1, 9, "#Modest");
    (0..40).for_each(|user| _ = posts.post(now(), user, "buy the very best coins here today #Coins"));
    server.send(&only_hashtags(posts));
    let alerts = receiver.taken(4);
    let mut said = Vec::from_iter(alerts.iter().map(|it| {
        json!([it["type"], it["data"]["name"], it["data"]["related"], it["data"]["signal"]]).to_string()
    }));
    said.sort();
    let expected = [
        r##"["held","#Coins",[],"similar_texts"]"##,
        r##"["trending","#Final",["#Messi"],null]"##,
        r##"["trending","#Modest",[],null]"##,
        r##"["viral","#Final",["#Messi"],null]"##,
    ];
    assert_eq!(said, expected);
    assert_eq!(
        ["trending", "viral"]
            .map(|rule| server.metric(&format!("alerts_total{{rule=\"{rule}\",outcome=\"raised\"}}"))),
        [2.0, 1.0]
    );
}

#[test]
fn a_changed_rule_begins_anew_and_one_that_cannot_hold_says_so() {
    let receiver = Receiver::start(200);
    let rule = |stream: &str| {
        receiver.rule("hot", &format!("on = 'count'\ncount = 5\nwindow = '61s'\nstream = '{stream}'"))
    };
    let mut server = Server::configured(&rule("events"));
    server.post("", events("tea", 5));
    assert_eq!(receiver.taken(1)[0]["data"]["window_s"], 65);
    eventually(|| server.metric("alerts_waiting{rule=\"hot\"}") == 0.0);
    std::fs::write(server.folder.path().join("heyday.toml"), rule("other")).unwrap();
    server.restart();
    assert!(server.messages.by_ref().lines().any(|line| line.unwrap().contains("no such stream yet")));
    server.post("stream=other", events("tea", 5));
    assert_eq!(receiver.taken(2)[1]["data"]["stream"], "other");
}

#[test]
fn a_late_part_of_a_story_has_its_own_alert_and_a_blocked_term_none() {
    let (receiver, (mut posts, start)) = (Receiver::start(503), steady(3));
    let server =
        Server::configured(&format!("clock = 'event'\n{}", receiver.rule("news", "on = 'trending'")));
    posts.spread(start - 26 * MINUTE, 26 * MINUTE, 1_200, "#Cup #Slur");
    posts.spread(start - 26 * MINUTE, 5 * MINUTE, 100, "#Scam");
    posts.spread(start - MINUTE, MINUTE, 80, "#Fire #Cup #Slur");
    server.send(&only_hashtags(posts));
    eventually(|| server.metric("alerts_waiting{rule=\"news\"}") == 3.0);
    server.moderate("block", json!({"terms": ["#slur", "#scam"]}));
    receiver.answer_with(200);
    eventually(|| server.metric("alerts_waiting{rule=\"news\"}") == 0.0);
    let alerts = receiver.taken(2);
    assert_eq!(items(&alerts), ["#cup", "#fire"]);
    assert!(
        alerts[0]["text"].as_str().unwrap().ends_with("Related: `#Fire`.")
            && !json!(alerts).to_string().contains("Slur")
    );
}

#[test]
fn a_damaged_metadata_database_is_named_and_a_repair_sets_it_aside() {
    let mut server = Server::configured(&Receiver::start(200).rule("news", "on = 'trending'"));
    server.kill();
    for end in ["wal", "shm"] {
        std::fs::remove_file(server.data().join(format!("notebook.sqlite-{end}"))).ok();
    }
    std::fs::write(server.data().join("notebook.sqlite"), [7; 5_000]).unwrap();
    let flags =
        format!("--data {} --config {}/heyday.toml", server.data().display(), server.folder.path().display());
    assert!(run(&format!("serve --listen 127.0.0.1:0 {flags}"), "").stderr.contains("heyday repair"));
    assert!(run(&format!("repair {flags} --apply"), "").stdout.contains("no counts, but"));
    server.restart();
    assert!(server.data().join("damaged-notebook.sqlite").exists());
}

#[test]
fn a_wrong_rule_is_refused_without_showing_its_secrets() {
    let sound = format!("url = 'http://127.0.0.1:1/hush'\nsecret = 'hush{SECRET}'");
    for (toml, cause) in [
        (format!("[alerts.a]\n{sound}\non = 'count'"), "needs a `count`"),
        (format!("[alerts.a]\n{sound}\non = 'share'\nshare = 20"), "such as 0.2"),
        (format!("[alerts.a]\n{sound}\non = 'hot'"), "`trending`"),
        (format!("[alerts.a]\n{sound}\non = 'viral'\nscope = 'shop=1'"), "`scope`"),
        (format!("[alerts.a]\n{sound}\non = 'viral'\nwindow = '8d'"), "`window`"),
        (format!("[alerts]\n{sound}"), "[alerts.NAME]"),
        ("[alerts.a]\non = 'viral'\nurl = 'hush'\nsecret = 'hush'".into(), "http://"),
        ("[alerts.a]\non = 'viral'\nurl = 'http://127.0.0.1:1'\nsecret = 'hush'".into(), "16 bytes"),
        (
            "[alerts.a]\non = 'viral'\nurl = 'http://127.0.0.1:1'\nsecret = 'hush, at least sixteen bytes'"
                .into(),
            "base64",
        ),
        ("[alerts.a]\non = 'viral'\nurl = 'http://127.0.0.1:1/hush'".into(), "`secret`"),
        (format!("[alerts.a]\n{sound}\non = 'viral'\nformat = 'teams'"), "google-chat"),
        (format!("[alerts.a]\n{sound}\non = 'viral'\nwindow = '5s'"), "at least 10s"),
        ("[alerts.a]\non = 'viral'\nurl = 'http://127.0.0.1:1'\nsecret = ['hush']".into(), "in quotes"),
        ("[experiments.a]\nvariants = { one = 'surprise' }".into(), "2 to 10"),
        ("[experiments.a]\nvariants = { one = 'surprise', two = 'best' }".into(), "log-velocity"),
    ] {
        let file = crate::file(".toml", toml);
        let said = refusal(&format!("--config {}", file.path().display()));
        assert!(said.contains(cause) && !said.contains("hush"), "{said}");
    }
}
