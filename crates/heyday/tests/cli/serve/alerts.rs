use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use base64::prelude::*;

use super::trends::{only_hashtags, steady};
use super::*;

const SECRET: &str = "sixteen bytes, or more";

#[derive(Clone)]
struct Delivery {
    headers: BTreeMap<String, String>,
    body: String,
    status: u16,
    at: Instant,
}

#[derive(Clone)]
pub struct Receiver {
    url: String,
    /// The status that it gives, and what has come.
    state: Arc<Mutex<(u16, Vec<Delivery>)>>,
}

impl Receiver {
    pub fn start(status: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self {
            url: format!("http://{}/hook", listener.local_addr().unwrap()),
            state: Arc::new(Mutex::new((status, Vec::new()))),
        };
        let own = receiver.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = own.answer(stream)));
        receiver
    }

    /// It always refuses an alert about `poison`.
    fn answer(&self, stream: TcpStream) -> Option<()> {
        let mut stream = BufReader::new(stream);
        let lines = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let headers = BTreeMap::from_iter(lines.filter_map(|line| {
            line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        }));
        let body = rest_of(stream.by_ref().take(headers.get("content-length")?.parse().ok()?));
        let mut state = self.state.lock().unwrap();
        let status = if body.contains("poison") { 400 } else { state.0 };
        state.1.push(Delivery { headers, body, status, at: Instant::now() });
        write!(
            stream.get_mut(),
            "HTTP/1.1 {status} X\r\nretry-after: 2\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
        )
        .ok()
    }

    pub fn rule(&self, name: &str, keys: &str) -> String {
        format!("[alerts.{name}]\nurl = '{}'\nsecret = '{SECRET}'\n{keys}\n", self.url)
    }

    fn tries(&self) -> Vec<Delivery> {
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
    let receiver = Receiver::start(429);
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
    receiver.state.lock().unwrap().0 = 200;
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
            &ring::hmac::Key::new(ring::hmac::HMAC_SHA256, SECRET.as_bytes()),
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
    let (receiver, mut posts) = (Receiver::start(200), Posts::default());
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
    receiver.state.lock().unwrap().0 = 200;
    eventually(|| server.metric("alerts_waiting{rule=\"news\"}") == 0.0);
    let alerts = receiver.taken(2);
    assert_eq!(items(&alerts), ["#cup", "#fire"]);
    assert!(
        alerts[0]["text"].as_str().unwrap().ends_with("Related: `#Fire`.")
            && !json!(alerts).to_string().contains("Slur")
    );
}

#[test]
fn a_damaged_notebook_is_named_and_a_repair_sets_it_aside() {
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
    let sound = format!("url = 'http://127.0.0.1:1/hush'\nsecret = 'hush {SECRET}'");
    for (toml, cause) in [
        (format!("[alerts.a]\n{sound}\non = 'count'"), "needs a `count`"),
        (format!("[alerts.a]\n{sound}\non = 'share'\nshare = 20"), "such as 0.2"),
        (format!("[alerts.a]\n{sound}\non = 'hot'"), "`trending`"),
        (format!("[alerts.a]\n{sound}\non = 'viral'\nscope = 'shop=1'"), "`scope`"),
        (format!("[alerts.a]\n{sound}\non = 'viral'\nwindow = '8d'"), "`window`"),
        (format!("[alerts]\n{sound}"), "[alerts.NAME]"),
        ("[alerts.a]\non = 'viral'\nurl = 'hush'\nsecret = 'hush'".into(), "http://"),
        ("[alerts.a]\non = 'viral'\nurl = 'http://127.0.0.1:1'\nsecret = 'hush'".into(), "16 bytes"),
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
