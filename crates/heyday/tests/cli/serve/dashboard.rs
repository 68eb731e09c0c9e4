//! What the server gives the page. The page itself is tested in a browser, by `crates/heyday-server/dashboard/test`.

use super::*;

#[test]
fn every_file_is_served_under_a_strict_policy_and_all_are_small() {
    let (server, mut bytes) = (Server::start("--read-token secret"), 0);
    let sources =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../heyday-server/dashboard/src")).unwrap();
    let scripts = sources.map(|file| format!("/dashboard/src/{}", file.unwrap().file_name().display()));
    let page = server.get("/").text;
    let linked = page.split('"').filter(|part| part.starts_with("dashboard/")).map(|part| format!("/{part}"));
    for path in scripts.filter(|path| path.ends_with(".js")).chain(linked).chain(["/".into()]) {
        let reply = server.get(&path);
        assert!(
            reply.status == 200 && reply.header("content-security-policy").starts_with("default-src 'none'"),
            "{path}"
        );
        assert_eq!(server.call("GET", &path, &[("if-none-match", reply.header("etag"))], "").status, 304);
        let packed = server.call("HEAD", &path, &[("accept-encoding", "br, gzip")], "");
        assert_eq!(packed.header("content-encoding"), "gzip");
        bytes += packed.header("content-length").parse::<usize>().unwrap();
    }
    assert!((30_000..300_000).contains(&bytes), "{bytes}");
    server.get("/dashboard/package.json").refuses(404, "no such route");
    for facts in ["overview", "scopes", "places?item=a", "samples?item=a"] {
        server.get(&format!("/dashboard/{facts}")).refuses(401, "read token");
    }
}

#[test]
fn an_items_places_have_its_true_counts_and_a_blocked_one_has_none() {
    let server = Server::start("");
    let event = |(item, region, weight)| json!({"item_id": item, "region": region, "weight": weight, "ts": now() - 10 * MINUTE});
    server.post("", json!([("a", "jp", 5), ("a", "2459115", 4), ("b", "de", 9)].map(event)).to_string());
    server.checkpoint();
    server.post("", json!({"item_id": "a", "region": "US", "weight": 3}).to_string());
    server.settle();
    let places = server.get("/dashboard/places?item=a").json();
    assert_eq!(
        json!([each(&places, "name"), each(&places, "upper")]),
        json!([["United States", "Japan", "New York"], [7, 5, 4]])
    );
    let volume = |query: &str| {
        let points =
            server.get(&format!("/v1/trends/a/history?stream=events&{query}")).json()["data_points"].take();
        each(&points, "volume").iter().flat_map(Value::as_u64).sum::<u64>()
    };
    assert_eq!([volume(""), volume(&format!("resolution=1m&at={}", now() - 5 * MINUTE))], [12, 9]);
    server.moderate("block?stream=events", json!({"term": "a"}));
    server.get("/dashboard/places?item=a").refuses(404, "blocked");
}

#[test]
fn through_a_proxy_nothing_is_changed_without_a_token() {
    let proxied = |server: &Server, path: &str| {
        server.call("POST", path, &[("x-forwarded-for", "192.0.2.1")], events("a", 1))
    };
    let (closed, open) = (Server::start(""), Server::start("--allow-anonymous-writes"));
    proxied(&closed, "/v1/events").refuses(403, "--write-token");
    assert_eq!(proxied(&open, "/v1/events").status, 200);
    proxied(&open, "/v1/admin/checkpoint").refuses(403, "--admin-token");
}
