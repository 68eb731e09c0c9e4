//! A data folder with posts that version 1 wrote. Every later release must open it, so it is never made again.
//!
//! It got `#Tea` from ann, bob, cy and dan, four times from eve and once from a bot, then `#chai` and `#junk`. Then
//! came a block, an alias, dan's ban, the deletion of eve's post 7, ann's profile, plain events for `solo` from ann and for `trio` from three users, and a clean stop. After the next
//! start came hal's post 12, an approval and a kill.

use super::people::signed;
use super::*;

#[test]
fn version_1_keeps_its_posts_rules_caps_and_profiles() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/serve/version-1");
    let unpack = format!("cp -R '{fixture}' heyday-data && gunzip heyday-data/*.gz");
    let server = Server::start_after(&unpack, "--clock event --jwt-secret fixture");
    assert_eq!(counts(&server.list("stream=posts&region=US", 9)), [("#tea", 8)]);
    assert_eq!(server.trends("", &["#Tea"])["trends"][0]["sample_tweets"], json!(["12", "3", "2"]));
    assert_eq!(
        server.get("/v1/moderation/rules").json(),
        json!({"blocked": ["#junk"], "approved": ["#fine"], "aliases": {"#chai": "#tea"}, "banned": ["dan"]})
    );
    assert_eq!(server.get("/v1/moderation/audit").json()[3]["reason"], "scam");
    server.trends("stream=events", &["trio"]);

    let mut posts = Posts::default();
    ["eve", "dan", "ann"].into_iter().for_each(|user| _ = posts.post(1_772_373_700, user, "#tea"));
    assert_eq!(server.send(&posts)["filtered"], 2);
    let token = signed("fixture", json!({"sub": "ann", "exp": now() + 600}));
    let profile = server.call("GET", "/v1/users/me/interests", &[("authorization", &token)], "").json();
    assert_eq!(profile, json!({"topic_weights": {"#tea": 2.0}, "exclude_topics": ["golf"]}));
}
