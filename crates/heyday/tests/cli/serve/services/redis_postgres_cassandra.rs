//! The shared stores, and `heyday api`.

mod commands;
mod formats;
mod security;
mod waits;

use heyday_connect::clients::{scylla, tokio};
use heyday_services::{cassandra, output_of, postgres, redis};

use super::super::alerts;
use super::super::people::{interests, signed};
use super::super::trends::only_hashtags;
use super::*;

fn token_of(user: &str) -> String {
    signed(JWT_SECRET, json!({"sub": user, "exp": now() + 600}))
}

pub fn database() -> String {
    let name = new_name();
    postgres::ask("postgres", &format!("CREATE DATABASE {name}")).unwrap();
    name
}

/// A new database, with what is in this file of `pg_dump`'s.
fn restored(dump: &std::path::Path) -> String {
    let (name, mut psql) = (database(), postgres::client("psql").unwrap());
    psql.args([&format!("{}/{name}", postgres::URL), "-Xq", "--set=ON_ERROR_STOP=1", "--file"]).arg(dump);
    output_of(&mut psql).unwrap();
    name
}

pub fn in_postgres(database: &str) -> String {
    format!("--postgres {}/{database}", postgres::URL)
}

/// Runs some statements, and gives the first value of each row of the last, which must be text.
fn cql(builder: scylla::client::session_builder::SessionBuilder, statements: &[&str]) -> Vec<String> {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (session, mut values) = (builder.build().await.unwrap(), Vec::new());
        for &statement in statements {
            let result = session.query_unpaged(statement, ()).await.expect(statement);
            if let Ok(rows) = result.into_rows_result() {
                values = rows.rows::<(String,)>().unwrap().map(|row| row.unwrap().0).collect();
            }
        }
        values
    })
}

fn stock_cassandra() -> scylla::client::session_builder::SessionBuilder {
    scylla::client::session_builder::SessionBuilder::new().known_node(cassandra::ADDRESS)
}

fn creating(keyspace: &str) -> String {
    format!(
        "CREATE KEYSPACE {keyspace} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}"
    )
}

fn keyspace() -> String {
    let name = new_name();
    cql(stock_cassandra(), &[&creating(&name)]);
    name
}

fn in_cassandra(keyspace: &str) -> String {
    format!("--cassandra cassandra://{}/{keyspace}", cassandra::ADDRESS)
}

fn empty_redis() -> String {
    for url in redis::plain_urls() {
        redis::ask(&url, &["FLUSHALL"]).unwrap();
    }
    format!("--redis {}", redis::URL)
}

impl Server {
    /// The first of its messages that has this text.
    #[track_caller]
    fn says(&mut self, text: &str) -> String {
        // Ending it ends the reading, should the message never come.
        let (pid, (_done, waiting)) = (self.child.id(), std::sync::mpsc::channel::<()>());
        std::thread::spawn(move || {
            if waiting.recv_timeout(Duration::from_secs(60))
                == Err(std::sync::mpsc::RecvTimeoutError::Timeout)
            {
                signal(pid, Signal::KILL).unwrap();
            }
        });
        let mut said = String::new();
        for line in self.messages.by_ref().lines().map(Result::unwrap) {
            if line.contains(text) {
                return line;
            }
            said += &line;
        }
        panic!("it never said `{text}`: {said}");
    }

    #[track_caller]
    fn becomes_ready(&self) {
        eventually(|| self.get("/readyz").status == 200);
    }

    #[track_caller]
    fn profile(&self, token: &str) -> Value {
        let mut reply = None;
        eventually(|| reply.insert(interests(self, "GET", token, Value::Null)).status == 200);
        reply.unwrap().json()
    }
}

/// In New York, in the half minute before `time`.
fn two_trends(time: i64) -> Posts {
    let mut posts = Posts::default();
    posts.spread(time - 30, 20, 80, "#WorldCup");
    posts.spread(time - 30, 20, 50, "#Tea");
    posts.rows.iter_mut().for_each(|row| row["woeid"] = json!(2_459_115));
    only_hashtags(posts)
}

fn both(server: &Server, query: &str) -> Value {
    server.once(&format!("/v1/trends?{query}"), |reply| reply["trends"][1]["name"] == "#Tea")
}

#[test]
fn redis_alone_or_as_a_cluster_gets_lists_details_and_announcements() {
    let _turn = need(&[Service::Redis]);
    empty_redis();
    for url in [redis::URL, redis::CLUSTER_URL] {
        let ask = |command: &str| redis::ask(url, &Vec::from_iter(command.split(' '))).unwrap();
        let mut channel = TcpStream::connect(url.trim_start_matches("redis://")).unwrap();
        channel.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        channel.write_all(b"SUBSCRIBE trends:woeid:2459115\r\n").unwrap();
        let (server, api) =
            (Server::start(&format!("--redis {url}")), Server::start(&format!("api --redis {url}")));
        server.send(&two_trends(now()));
        server.post(
            "",
            String::from_iter((0..1_200).map(|n| events(&format!("v{n}"), 1 + usize::from(n == 7)))),
        );
        server.post("stream=shop", r#"{"item_id": "hat", "category": "a}{b"}"#);

        assert!(BufReader::new(channel).lines().any(|line| line.unwrap().contains("as_of")));
        assert_eq!(both(&api, "woeid=23424977")["trends"], both(&server, "woeid=23424977")["trends"]);
        assert_eq!(ask("ZREVRANGE trends:woeid:23424977 0 -1"), "#worldcup\n#tea");
        assert_eq!(ask("HMGET trend_meta:23424977:#worldcup name rank tweet_volume"), "#WorldCup\n1\n80");
        assert_eq!(ask("GET trends:available"), server.get("/v1/trends/available").text.trim());
        api.once("/v1/trending?stream=shop&category=a%7D%7Bb", |list| list["total"] == 1);
        assert_eq!(ask("ZSCORE shop:topk:1h:category=a%7D%7Bb hat"), "1");
        let [published, own] =
            [&api, &server].map(|it| it.once("/v1/trending?window=1d&k=5", |list| list["total"] == 1_201));
        assert_eq!(each(&published["items"], "upper"), each(&own["items"], "upper"));
        ["proven", "others_at_most", "exact"]
            .into_iter()
            .for_each(|field| assert_eq!(published[field], own[field]));
        assert_eq!(
            (ask("ZCARD topk:1d:global"), ask("ZREVRANGE topk:1d:global 0 0 WITHSCORES")),
            ("1000".into(), "v7\n2".into())
        );
        for (key, seconds) in [
            ("topk:1d:global", 120),
            ("trends:woeid:1", 120),
            ("trend_meta:1:#tea", 120),
            ("baseline:#tea", 7 * DAY),
        ] {
            eventually(|| (seconds - 60..=seconds).contains(&ask(&format!("TTL {key}")).parse().unwrap()));
        }

        // As if another replica had published a newer list.
        ask(&format!("HSET {{topk:1d:global}}:list fresh_at {}", (now() + 600) * 1_000_000));
        server.post("", events("later", 9));
        api.once("/v1/trending?window=1h", |list| list["total"] == 1_210);
        std::thread::sleep(Duration::from_secs(2));
        assert_eq!([ask("ZSCORE topk:1h:global later"), ask("ZSCORE topk:1d:global later")], ["9", ""]);
        assert!(server.sum("publish_lag_seconds{stream=\"events\"}") < 60.0);
    }
}

#[test]
fn the_api_serves_a_public_streams_links_and_widget_under_the_servers_rules() {
    let _turn = need(&[Service::Redis, Service::Postgres]);
    let flags = format!("{} {} --public posts", empty_redis(), in_postgres(&database()));
    let (server, api) = (Server::start(&flags), Server::start(&format!("api {flags}")));
    let [kept, blocked, rare] =
        ["https://kept.example/A", "https://bad-site.example/", "https://rare.example/"];
    let mut posts = Posts::default();
    for (link, users) in [(kept, 9), (blocked, 6), (rare, 2)] {
        posts.spread(now() - 30, 20, users, link);
    }
    server.becomes_ready();
    server.send(&posts);
    api.once("/v1/trends?kind=links", |reply| reply["trends"].is_array());
    api.trends("kind=links", &[kept, blocked]);
    api.once("/v1/trending?stream=posts&kind=links", |list| {
        list["items"].is_array() && counts(list) == [(kept, 9), (blocked, 6)]
    });

    server.moderate("block", json!({"term": "bad-site.example"}));
    api.trends("kind=links", &[kept]);
    let widget = api.get("/widget/trends?kind=links").text;
    assert!(widget.contains(kept) && !widget.contains(blocked) && !widget.contains(rare), "{widget}");
    let ranked = || redis::ask(redis::URL, &["ZREVRANGE", "posts@links:trends:woeid:1", "0", "-1"]).unwrap();
    eventually(|| ranked() == kept);
}

#[test]
fn reads_go_on_while_redis_is_emptied_frozen_or_down_and_it_refills_by_itself() {
    let _turn = need(&[Service::Redis, Service::Postgres]);
    let (stores, node) =
        (format!("{} {}", empty_redis(), in_postgres(&database())), Service::Redis.nodes().remove(0));
    let (server, api) = (Server::start(&stores), || Server::start(&format!("api {stores}")));
    server.send(&two_trends(now()));
    server.post("", events("tea", 3));
    let (running, is_current) = (api(), |reply: &Value| reply["total"] == 3 && reply.get("age_s").is_none());
    running.once("/v1/trending", is_current);
    empty_redis();
    assert_eq!(running.get("/v1/trending").json()["total"], 3);
    eventually(|| redis::ask(redis::URL, &["ZSCORE", "topk:1h:global", "tea"]).unwrap() == "3");

    for fault in [Signal::STOP, Signal::KILL] {
        signal(node.pid().unwrap(), fault).unwrap();
        // One that has just started has only PostgreSQL to go by.
        for api in [&running, &api()] {
            api.once("/v1/trending", |list| list["total"] == 3 && list["age_s"].is_u64());
            assert!(both(api, "")["age_s"].is_u64());
            eventually(|| {
                api.get("/v1/trending").status == 200 && api.sum("breaker_open{store=\"redis\"}") == 1.0
            });
        }
        node.kill().unwrap();
        Service::Redis.start().unwrap();
        running.once("/v1/trending", is_current);
        assert_eq!(running.sum("breaker_open"), 0.0);
    }
}

#[test]
fn a_frozen_store_does_not_hold_up_the_other() {
    let (_turn, name) = (need(&[Service::Redis, Service::Postgres]), database());
    let server = Server::start(&format!("{} {}", empty_redis(), in_postgres(&name)));
    let kept = "SELECT json::json #>> '{list,total}' FROM latest_lists WHERE name LIKE '%topk:1h:global'";
    server.post("", events("tea", 1));
    eventually(|| postgres::ask(&name, kept).is_ok_and(|total| total == "1"));
    let backends =
        postgres::ask("postgres", &format!("SELECT pid FROM pg_stat_activity WHERE datname = '{name}'"));
    let send = |which| {
        backends.iter().flat_map(|it| it.lines()).for_each(|pid| _ = signal(pid.parse().unwrap(), which))
    };
    send(Signal::STOP);
    // For longer than the 10 s between PostgreSQL's turns, each event shows before a frozen call would have ended.
    let mut slowest = Duration::ZERO;
    for total in 2..16 {
        let started = Instant::now();
        server.post("", events("tea", 1));
        eventually(|| {
            redis::ask(redis::URL, &["ZSCORE", "topk:1h:global", "tea"]).unwrap() == total.to_string()
        });
        slowest = slowest.max(started.elapsed());
    }
    send(Signal::CONT);
    assert!(slowest < Duration::from_secs(9), "{slowest:?}");
    eventually(|| postgres::ask(&name, kept).unwrap() == "15");
}

#[test]
fn snapshots_that_postgres_missed_are_written_later_and_old_months_are_dropped() {
    let (_turn, name, start) =
        (need(&[Service::Postgres, Service::Redis]), database(), (now() - HOUR) / MINUTE * MINUTE);
    let (ask, stores) = (
        |statement: &str| postgres::ask(&name, statement).unwrap_or_default(),
        format!("{} {}", empty_redis(), in_postgres(&name)),
    );
    let api = Server::start(&format!("api {stores}"));
    eventually(|| ask("SELECT max(version) FROM heyday_migrations") == "3");
    ask(
        "CREATE TABLE trend_snapshots_2020_01 PARTITION OF trend_snapshots FOR VALUES FROM ('2020-01-01') TO ('2020-02-01')",
    );
    let mut server = Server::start(&format!("--clock event {stores}"));
    let tick = |server: &Server, minute: i64| {
        let post = json!({"hashtags": ["WorldCup"], "created_at": start + minute * MINUTE + 1});
        assert_eq!(server.call("POST", "/v1/posts", &[], post.to_string()).status, 200);
    };
    let mut posts = two_trends(start);
    posts.rows.push(json!({"hashtags": ["WorldCup"], "created_at": start + 1}));
    server.send(&posts);
    let minutes = || {
        ask(
            "SELECT count(DISTINCT window_end) FROM trend_snapshots WHERE stream = 'posts' AND woeid = 2459115",
        )
    };
    eventually(|| minutes() == "1");
    assert_eq!(ask("SELECT to_regclass('trend_snapshots_2020_01') IS NULL"), "t");

    Service::Postgres.nodes()[0].kill().unwrap();
    (1..=3).for_each(|minute| tick(&server, minute));
    api.once("/v1/trends", |reply| reply["trends"][0]["tweet_volume"] == 84);
    server.call("POST", "/v1/moderation/block", &[], r#"{"term": "a"}"#).refuses(503, "postgres");
    eventually(|| server.sum("snapshot_lag_seconds") > 100.0);
    server.restart();
    tick(&server, 4);
    Service::Postgres.start().unwrap();
    eventually(|| minutes() == "5");
    let volumes = "SELECT string_agg(tweet_volume::text, ' ' ORDER BY window_end) FROM trend_snapshots WHERE woeid = 1 AND term = '#worldcup'";
    assert_eq!(ask(volumes), "80 81 82 83 84");
    assert_eq!(
        ask(
            "SELECT DISTINCT rank, tweet_volume, velocity > 0, cardinality(sample_ids) > 2 FROM trend_snapshots WHERE term = '#tea'"
        ),
        "2|50|t|t"
    );

    let past = format!("at={}", start + 2 * MINUTE - 5);
    let trends = both(&api, &past)["trends"].take();
    assert_eq!(trends, both(&server, &format!("{past}&score=hot"))["trends"]);
    let sample = trends[1]["sample_tweets"][0].as_str().unwrap();
    assert_eq!(server.call("DELETE", &format!("/v1/posts/{sample}"), &[], "").status, 204);
    api.once(&format!("/v1/trends?{past}"), |reply| {
        reply["trends"][1]["sample_tweets"][0] == trends[1]["sample_tweets"][1]
    });
    let history = api.get("/v1/trends/%23WORLDCUP/history?resolution=1m").json();
    assert_eq!(
        (each(&history["data_points"], "volume"), &history["window"]),
        (Vec::from_iter((80..85).map(Value::from)), &json!("1h"))
    );
    api.get(&format!("/v1/trends?at={}", start - DAY)).refuses(404, "no snapshot");

    // A late post reaches the snapshots of its hour.
    tick(&server, 2);
    eventually(|| ask(volumes) == "80 81 82 84 85");

    server.moderate("block", json!({"term": "#worldcup"}));
    api.once(&format!("/v1/trends?{past}"), |reply| each(&reply["trends"], "name") == ["#Tea"]);
    api.get("/v1/trends/%23WORLDCUP/history?resolution=2m").refuses(404, "blocked");
}

#[test]
fn published_lists_and_snapshots_follow_a_recount() {
    let (_turn, name, end) =
        (need(&[Service::Postgres, Service::Redis]), database(), (now() - 2 * HOUR) / HOUR * HOUR);
    let stores = format!("{} {}", empty_redis(), in_postgres(&name));
    let mut server = Server::start(&format!("--clock event {stores} --archive archive --archive-every 1s"));
    let api = Server::start(&format!("api {stores} --archive {}", server.archive()));
    let (mut posts, past) = (two_trends(end), format!("/v1/trends?at={end}"));
    posts.rows.push(json!({"hashtags": ["later"], "created_at": end + 5}));
    server.send(&posts);
    let event =
        |n| json!({"item_id": "#WorldCup", "event_id": format!("e{}", n % 40), "ts": end - 20}).to_string();
    server.post("stream=posts", String::from_iter((0..80).map(event)));
    api.once(&past, |reply| {
        reply["trends"][0]["tweet_volume"] == 160 && reply.get("reconciled_until").is_none()
    });

    server.flags += " --recount-delay 1s --checkpoint-every 1s";
    server.restart();
    let until = json!(jiff::Timestamp::from_second(end).unwrap().to_string());
    api.once(&past, |reply| reply["trends"][0]["tweet_volume"] == 120 && reply["reconciled_until"] == until);
    api.once("/v1/trending?stream=posts&window=1d", |list| {
        list["items"][0]["count"] == 120 && list["reconciled_until"] == until
    });
    api.get("/v1/exact?stream=posts&day=2020-01-01").refuses(404, "not been recounted");
}

#[test]
fn every_store_keeps_profiles_alike() {
    let _turn = need(&[Service::Postgres, Service::Cassandra]);
    let [ann, odd] = ["ann", "o'\"; DROP --\0é"].map(token_of);
    let (none, some) = (
        json!({"topic_weights": {}, "exclude_topics": []}),
        json!({"topic_weights": {"#tea": 9.25, "it's 猫": 0.0}, "exclude_topics": ["z", "{a,b}", "z"]}),
    );
    for store in [String::new(), in_postgres(&database()), in_cassandra(&keyspace())] {
        let mut server = Server::start(&format!("--jwt-secret '{JWT_SECRET}' {store}"));
        assert_eq!(
            interests(&server, "PUT", &ann, json!({"exclude_topics": ["old"]})).status,
            200,
            "{store}"
        );
        [&ann, &odd]
            .into_iter()
            .for_each(|user| assert_eq!(interests(&server, "PUT", user, some.clone()).status, 200));
        interests(&server, "PUT", &ann, json!({"exclude_topics": ["\0"]})).refuses(400, "NUL");
        server.restart();
        assert_eq!([server.profile(&ann), server.profile(&odd)], [some.clone(), some.clone()], "{store}");
        assert_eq!(interests(&server, "PUT", &odd, json!({})).status, 200);
        assert_eq!(interests(&server, "DELETE", &ann, Value::Null).status, 204);
        assert_eq!([server.profile(&ann), server.profile(&odd)], [none.clone(), none.clone()], "{store}");
    }
}

#[test]
fn a_folder_s_profiles_move_to_the_shared_store_unless_it_has_newer_ones() {
    let (_turn, shared) = (need(&[Service::Postgres]), in_postgres(&database()));
    let muting = |topic: &str| json!({"topic_weights": {}, "exclude_topics": [topic]});
    let ([ann, bob], flags) = (["ann", "bob"].map(token_of), format!("--jwt-secret '{JWT_SECRET}'"));
    let (mut server, api) = (Server::start(&flags), Server::start(&format!("api {flags} {shared}")));
    for (at, user, topic) in [(&server, &ann, "old"), (&server, &bob, "golf"), (&api, &ann, "new")] {
        assert_eq!(interests(at, "PUT", user, muting(topic)).status, 200);
    }
    server.flags = format!("{flags} {shared}");
    server.restart();
    eventually(|| api.profile(&bob) == muting("golf"));
    assert_eq!(api.profile(&ann), muting("new"));
}

#[test]
fn one_wrong_clock_neither_drops_snapshots_nor_holds_up_lists() {
    let (_turn, name) = (need(&[Service::Postgres]), database());
    let ask = |statement: &str| postgres::ask(&name, statement).unwrap();
    // To the database it is February 2020, so the server's clock is years ahead of it.
    ask(
        "CREATE FUNCTION public.now() RETURNS timestamptz LANGUAGE sql AS $$ SELECT timestamptz '2020-02-10' $$",
    );
    ask(&format!("ALTER DATABASE {name} SET search_path = public, pg_catalog"));
    let api = Server::start(&format!("api {}", in_postgres(&name)));
    api.becomes_ready();
    ask(
        "CREATE TABLE trend_snapshots_2020_01 PARTITION OF trend_snapshots FOR VALUES FROM ('2020-01-01') TO ('2020-02-01')",
    );
    // What a server would leave whose clock was further ahead still.
    ask("INSERT INTO snapshot_minutes VALUES ('events', '2999-01-01', false, '{}', 0, 0, 'null')");
    let mut server = Server::start(&in_postgres(&name));
    server.post("", events("tea", 1));
    api.once("/v1/trending", |list| list["total"] == 1);
    eventually(|| ask("SELECT count(*) > 1 FROM snapshot_minutes") == "t");
    assert_eq!(ask("SELECT to_regclass('trend_snapshots_2020_01') IS NULL"), "f");

    server.kill();
    let ahead = (now() + 365 * DAY) * 1_000_000;
    ask(&format!(
        "UPDATE latest_lists SET fresh_at = {ahead}, tag = 1,
        json = jsonb_set(jsonb_set(json::jsonb, '{{list,fresh_at}}', '{ahead}'), '{{list,total}}', '7')::text"
    ));
    api.once("/v1/trending", |list| list["total"] == 7);
    server.restart();
    api.once("/v1/trending", |list| list["total"] == 1);
}

#[test]
fn without_postgres_the_api_serves_no_list_that_is_too_old_to_be_moderated() {
    let (_turn, flags) = (need(&[Service::Redis]), empty_redis());
    let (mut server, api) = (Server::start(&flags), Server::start(&format!("api {flags}")));
    server.post("", events("tea", 1));
    let (key, ask) = ("{topk:1h:global}:list", |command: &[&str]| redis::ask(redis::URL, command).unwrap());
    eventually(|| ask(&["ZSCORE", "topk:1h:global", "tea"]) == "1");
    server.kill();
    let mut stored: Value = serde_json::from_str(&ask(&["HGET", key, "json"])).unwrap();
    stored["list"]["fresh_at"] = json!((now() - 3 * MINUTE) * 1_000_000);
    ask(&["HSET", key, "json", &stored.to_string()]);
    api.once("/v1/trending", |list| list["total"] == 1);
    empty_redis();
    eventually(|| api.get("/v1/trending").status != 200);
    api.get("/v1/trending").refuses(502, "too old");
}

#[test]
fn every_store_keeps_rules_alike_and_postgres_shares_them() {
    let (_turn, shared) = (need(&[Service::Postgres]), in_postgres(&database()));
    let rules =
        json!({"blocked": ["#junk"], "approved": [], "aliases": {"#tea": "#worldcup"}, "banned": ["u0"]});
    let moderated = |store: &str| {
        let mut server = Server::start(store);
        server.send(&two_trends(now()));
        server.moderate(
            "block",
            json!({"terms": ["#Junk", "#fine"], "moderator": "night", "reason": "it's \0"}),
        );
        server.moderate("clear", json!({"term": "#fine"}));
        server.moderate("alias", json!({"term": "#Tea", "to": "#WorldCup"}));
        server.moderate("ban", json!({"user_ids": ["u0"]}));
        assert_eq!(counts(&server.get("/v1/trending?stream=posts").json()), [("#worldcup", 129)], "{store}");
        server.restart();
        let audit = server.get("/v1/moderation/audit").json();
        assert_eq!((each(&audit, "action").len(), &audit[4]["reason"]), (5, &json!("it's \0")), "{store}");
        assert_eq!(server.get("/v1/moderation/rules").json(), rules, "{store}");
        server
    };
    let (mut alone, first) = (moderated(""), moderated(&shared));
    let second = Server::start(&shared);
    second.once("/v1/moderation/rules", |its| *its == rules);
    assert_eq!(second.get("/v1/moderation/audit").json(), first.get("/v1/moderation/audit").json());

    // A server that joins brings its rules along.
    alone.moderate("block", json!({"term": "#own"}));
    alone.flags = shared;
    alone.restart();
    first.once("/v1/moderation/rules", |its| its["blocked"] == json!(["#junk", "#own"]));
}

#[test]
fn the_api_gives_live_and_personal_lists_and_the_public_one_without_profiles() {
    let _turn = need(&[Service::Redis, Service::Cassandra]);
    let (redis, ann) = (empty_redis(), token_of("ann"));
    let (server, api) = (
        Server::start(&redis),
        Server::start(&format!("api {redis} {} --jwt-secret '{JWT_SECRET}'", in_cassandra(&keyspace()))),
    );
    api.get("/v1/trending").refuses(404, "no server has published");
    server.send(&two_trends(now()));
    server.post("", events("tea", 1));
    api.once("/v1/trending", |list| list["total"] == 1);
    let live = BufReader::new(api.connect("GET /v1/trending/live HTTP/1.0\r\n\r\n"));
    server.post("", events("tea", 1));
    assert!(live.lines().take(100).any(|line| line.unwrap().contains(r#""total":2"#)));
    for path in ["/v1/trending?window=2h", "/v1/trending?by=decayed", "/v1/items/tea", "/v1/moderation/rules"]
    {
        api.get(path).refuses(404, "ask `heyday serve`");
    }
    api.post("", events("tea", 1)).refuses(404, "ask `heyday serve`");

    both(&api, "");
    assert_eq!(interests(&api, "PUT", &ann, json!({"topic_weights": {"tea": 50}})).status, 200);
    let personal = || {
        let reply = api.call("GET", "/v1/trends?personalized=true", &[("authorization", &ann)], "").json();
        json!([reply["personalized"], reply["trends"][0]["name"]])
    };
    assert_eq!(personal(), json!([true, "#Tea"]));
    let cassandra = Service::Cassandra.nodes()[0].pid().unwrap();
    signal(cassandra, Signal::STOP).unwrap();
    let (public, refusal) = ([(); 4].map(|()| personal()), interests(&api, "GET", &ann, Value::Null));
    signal(cassandra, Signal::CONT).unwrap();
    assert_eq!(public, [(); 4].map(|()| json!([false, "#WorldCup"])));
    refusal.refuses(503, "profiles");
    eventually(|| personal() == json!([true, "#Tea"]));
}

#[test]
fn replicas_send_one_alert_and_the_api_has_stories_and_life_cycles() {
    let (_turn, receiver, postgres) = (need(&[Service::Postgres]), alerts::Receiver::start(200), database());
    let rule = receiver.rule("hot", "on = 'count'\ncount = 5\nwindow = '1h'");
    let toml = format!("clock = 'event'\npostgres = '{}/{postgres}'\n{rule}", postgres::URL);
    let api = Server::start(&format!("api {}", in_postgres(&postgres)));
    eventually(|| postgres::ask(&postgres, "SELECT count(*) FROM alert_episodes").is_ok());
    let replicas = [(); 2].map(|()| Server::configured(&toml));
    replicas.iter().for_each(|server| _ = server.post("", events("both", 5)));
    receiver.taken(1);
    for (server, item) in replicas.iter().zip(["first", "second"]) {
        server.post("", events(item, 5));
        eventually(|| alerts::items(&receiver.taken(1)).contains(&item));
    }
    assert_eq!(alerts::items(&receiver.taken(3)), ["both", "first", "second"]);

    let minute = (now() - HOUR) / MINUTE * MINUTE;
    let mut posts = Posts::with_past(minute);
    posts.spread(minute - 30, 20, 80, "#Goal #Messi");
    posts.post(minute + 1, "late", "#tea");
    replicas[0].send(&only_hashtags(posts));
    for path in ["/v1/trends".into(), format!("/v1/trends?at={minute}")] {
        let own = replicas[0].once(&path, |reply| reply["trends"][1]["story"].is_object())["trends"].take();
        assert!(own[0]["life_cycle"].is_object());
        api.once(&path, |reply| {
            ["story", "life_cycle"].iter().all(|field| reply["trends"][0][field] == own[0][field])
        });
    }
    ["/v1/trends/%23goal/origin", "/v1/moderation/warnings", "/v1/experiments"]
        .iter()
        .for_each(|path| api.get(path).refuses(404, "heyday serve"));
}
