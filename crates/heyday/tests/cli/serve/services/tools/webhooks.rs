//! Tests of alerts that need Python: for Standard Webhooks' own library, and to age a metadata database.

use heyday_services::webhooks;

use super::super::super::alerts::{Receiver, items};
use super::*;

/// It runs the manual's program, and then passes it a request.
const CALLER: &str = "
import json, sys
exec(sys.argv[1])
print(receive(sys.argv[2].encode(), json.loads(sys.argv[3]))['data']['item_id'])";

fn block<'a>(page: &'a str, mark: &str) -> &'a str {
    page.split_once(&format!("```{mark}\n")).unwrap().1.split_once("```").unwrap().0
}

#[test]
fn the_stock_library_verifies_the_manual_s_example_however_its_secret_is_spelled() {
    let page = read("../docs/alerts.md");
    let (toml, program) = (block(&page, "toml"), block(&page, "python"));
    let secret = toml.split('"').find(|text| text.starts_with("whsec_")).unwrap();
    let bare = secret.trim_start_matches("whsec_");
    for spelled in [secret, bare, bare.trim_end_matches('=')] {
        let receiver = Receiver::start(200);
        let toml = toml.replace(secret, spelled).replace("https://", &format!("{}/", receiver.origin));
        let toml = toml.replace("/hooks.slack.com", "");
        let server = Server::configured(&toml);
        server.post("stream=requests", events("10.0.0.7 é", 600));
        receiver.taken(1);

        let delivery = receiver.tries().remove(0);
        let (program, headers) = (program.replace(secret, spelled), json!(delivery.headers).to_string());
        let verify = |body: &str| webhooks::python(CALLER, &[&program, body, &headers]);
        assert_eq!(verify(&delivery.body).unwrap().trim(), "10.0.0.7 é");
        let refusal = verify(&delivery.body.replace("600", "601")).unwrap_err().to_string();
        assert!(refusal.contains("No matching signature"), "{refusal}");
    }
}

#[test]
fn an_old_alert_is_dropped_only_if_the_receiver_takes_others() {
    let receiver = Receiver::start(404);
    let mut server = Server::configured(&receiver.rule("hot", "on = 'count'\ncount = 5"));
    let waiting = |server: &Server| server.metric("alerts_waiting{rule=\"hot\"}");
    server.post("", events("poison", 5) + &events("tea", 5));
    eventually(|| waiting(&server) == 2.0);
    server.kill();
    let aging = "
import sqlite3, sys
with sqlite3.connect(sys.argv[1]) as db:
    db.execute(\"UPDATE outbox SET tries = 300, body = json_set(body, '$.timestamp', '2020-01-01T00:00:00Z')\")";
    webhooks::python(aging, &[server.data().join("notebook.sqlite").to_str().unwrap()]).unwrap();

    server.restart();
    eventually(|| server.sum("alerts_total{rule=\"hot\",outcome=\"failed\"}") >= 2.0);
    assert_eq!(waiting(&server), 2.0);
    receiver.answer_with(200);
    eventually(|| waiting(&server) == 0.0);
    assert_eq!(items(&receiver.taken(1)), ["tea"]);
}
