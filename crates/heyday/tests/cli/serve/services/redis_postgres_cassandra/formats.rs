//! What the first release left in each store. Every later one must open it, so it is never made again.
//!
//! A server on the event clock got `#WorldCup` 80 times, `#Tea` 50 times and `#Junk` 40 times in New York, in the minute
//! that ends at `END`, and 3 events for `sencha`, which raised an alert. Then came a block of `#junk`, an approval,
//! an alias, a ban, the deletion of post 79, ann's profile, and a clean stop.

use super::*;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/serve/shared-stores");
const END: i64 = 1_798_692_840;

fn read(name: &str) -> String {
    std::fs::read_to_string(format!("{FOLDER}/{name}")).unwrap()
}

fn has_the_last_lists(api: &Server) {
    let list = api.once("/v1/trending", |list| list["total"] == 3);
    assert_eq!((counts(&list), &list["exact"]), (vec![("sencha", 3)], &json!(true)));
    let trends = both(api, "woeid=2459115")["trends"].take();
    assert_eq!(each(&trends, "name"), ["#WorldCup", "#Tea"]);
    assert_eq!(each(&trends, "tweet_volume"), [80, 50]);
}

fn has_the_profile(server: &Server) {
    let profile = json!({"topic_weights": {"#tea": 2.5}, "exclude_topics": ["golf"]});
    assert_eq!(server.profile(&token_of("ann")), profile);
}

#[test]
fn postgres_version_2_keeps_its_snapshots_lists_commands_episodes_and_profiles() {
    let _turn = need(&[Service::Postgres]);
    let name = restored(format!("{FOLDER}/postgres-2.sql").as_ref());
    let ask = |statement: &str| postgres::ask(&name, statement).unwrap();
    let api = Server::start(&format!("api --jwt-secret '{JWT_SECRET}' {}", in_postgres(&name)));
    api.becomes_ready();
    has_the_last_lists(&api);
    has_the_profile(&api);
    let past = api.get(&format!("/v1/trends?at={END}")).json()["trends"].take();
    assert_eq!(each(&past, "name"), ["#WorldCup", "#Tea"]);
    assert_eq!(past[0]["sample_tweets"], json!(["77", "73", "69"]));
    assert_eq!(ask("SELECT count(*) FROM alert_episodes"), "1");

    // The server that gave the commands finds them all there, and a new one gets the same.
    let unpacking = format!("cp -R '{FOLDER}/server' heyday-data && gunzip heyday-data/*.gz");
    let flags = format!("--clock event {}", in_postgres(&name));
    let servers = [Server::start_after(&unpacking, &flags), Server::start(&flags)];
    let rules =
        json!({"blocked": ["#junk"], "approved": ["#fine"], "aliases": {"#chai": "#tea"}, "banned": ["dan"]});
    for server in &servers {
        server.becomes_ready();
        assert_eq!(server.get("/v1/moderation/rules").json(), rules);
        let audit = server.get("/v1/moderation/audit").json();
        assert_eq!(each(&audit, "action"), ["ban", "alias", "approve", "block"]);
        assert_eq!(audit[3]["reason"], "scam");
    }
    assert_eq!(ask("SELECT count(*) FROM moderation_orders WHERE deleted_post IS NULL"), "4");
}

#[test]
fn a_popular_term_in_an_earlier_releases_snapshot_is_not_public() {
    let _turn = need(&[Service::Postgres]);
    let name = restored(format!("{FOLDER}/postgres-2.sql").as_ref());
    postgres::ask(&name, "UPDATE trend_snapshots SET trending_since = NULL").unwrap();
    let api = Server::start(&format!("api --public posts --read-token r {}", in_postgres(&name)));
    api.becomes_ready();
    let names = |headers: &[(&str, &str)]| {
        json!(each(&api.call("GET", &format!("/v1/trends?at={END}"), headers, "").json()["trends"], "name"))
    };
    assert_eq!(names(&[("authorization", "Bearer r")]), json!(["#WorldCup", "#Tea"]));
    assert_eq!(names(&[]), json!([]));
}

#[test]
fn the_first_lists_in_redis_are_served() {
    let (_turn, flags) = (need(&[Service::Redis]), empty_redis());
    for line in read("redis-1.jsonl").lines() {
        let command: Vec<String> = serde_json::from_str(line).unwrap();
        redis::ask(redis::URL, &Vec::from_iter(command.iter().map(String::as_str))).unwrap();
    }
    has_the_last_lists(&Server::start(&format!("api {flags}")));
}

#[test]
fn the_first_table_in_cassandra_keeps_its_profiles() {
    let (_turn, name) = (need(&[Service::Cassandra]), keyspace());
    let statements = read("cassandra-1.cql");
    cql(stock_cassandra().use_keyspace(&name, false), &Vec::from_iter(statements.split_terminator(";\n")));
    has_the_profile(&Server::start(&format!("--jwt-secret '{JWT_SECRET}' {}", in_cassandra(&name))));
}
