//! The links that people share.

use super::*;

const TEA: &str = "https://example.com/Tea?id=7";

fn share(posts: &mut Posts, users: i64, link: &str) {
    posts.spread(now() - 120, 60, users, link);
}

fn links(server: &Server, expected: &[(&str, u64)]) {
    server.once("/v1/trending?stream=posts&kind=links", |list| counts(list) == expected);
}

#[test]
fn a_links_forms_are_one_row_in_a_file_and_on_a_server_and_change_no_other_list() {
    let mut posts = Posts::with_past(now());
    for form in
        [TEA, "HTTPS://EXAMPLE.com/Tea?utm_source=x&id=7#top", "(https://example.com/Tea?id=7&fbclid=1)."]
    {
        share(&mut posts, 8, form);
    }
    share(&mut posts, 1, "javascript://example.com/%0Aalert(1) https://example.com/tea?id=7");
    let expected = [(TEA, 24), ("https://example.com/tea?id=7", 1)];
    assert_eq!(counts(&crate::lists("--text text --terms links", posts.text())[0]), expected);
    let completions = crate::lists("--text text --terms links --prefix https://example.com/T", posts.text());
    assert_eq!(counts(&completions[0]), [(TEA, 24)]);
    let rising =
        run("rising --text text --terms links --time created_at --user user_id --output json", posts.text());
    assert!(rising.stdout.contains(TEA), "{}", rising.stdout);

    let server = Server::start("");
    assert_eq!(server.get("/v1/trends?kind=links&region=1").json()["trends"], json!([]));
    assert_eq!(server.send(&posts)["accepted"], posts.rows.len());
    links(&server, &expected);
    assert_eq!(server.trends("kind=links", &[TEA])["trends"][0]["url"], TEA);
    server.list(
        "stream=posts&window=1d",
        crate::lists("--text text", posts.text())[0]["total"].as_u64().unwrap(),
    );
    assert_eq!(each(&server.get("/v1/streams").json(), "name"), ["events", "posts"]);
    let item = server.get("/v1/items/https%3A%2F%2FExample.com%2FTea%3Fid%3D7%23top?stream=posts&kind=links");
    assert_eq!(item.json()["count"], 24);
    server.post("", events("tea", 1));
    server.get("/v1/trending?kind=links").refuses(404, "only posts have links");
    server.get("/v1/trends?kind=link").refuses(400, "`terms` or `links`");
    server.call("POST", "/v1/posts?stream=posts@links", &[], posts.text()).refuses(400, "a stream's name");
}

#[test]
fn edits_deletions_and_bans_take_links_back_also_after_a_kill() {
    let mut server = Server::start("");
    let send = |server: &Server, id: u32, more: &str| {
        let post = format!(r#"{{"post_id": {id}, "user_id": {id}, {more}}}"#);
        assert_eq!(server.call("POST", "/v1/posts", &[], post).status, 200);
    };
    (1..=7).for_each(|id| send(&server, id, r#""text": "https://a.example/""#));
    links(&server, &[("https://a.example/", 7)]);
    send(&server, 1, r#""text": "https://a.example/""#);
    send(&server, 2, r#""text": "no link""#);
    send(&server, 3, r#""text": "https://a.example/", "links": ["https://b.example"]"#);
    send(&server, 4, r#""visibility": "private""#);
    assert_eq!(server.call("DELETE", "/v1/posts/5", &[], "").status, 204);
    send(&server, 5, r#""text": "https://a.example/ again""#);
    // Another site's `links` leaves the text's.
    send(&server, 8, r#""text": "https://b.example/", "links": [{"rel": "self"}]"#);
    server.moderate("ban?stream=posts", json!({"user_id": 6}));
    server.restart();
    links(&server, &[("https://a.example/", 2), ("https://b.example/", 2)]);

    assert_eq!(server.call("DELETE", "/v1/streams/posts", &[], "").status, 204);
    links(&server, &[]);
    for file in std::fs::read_dir(server.data()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert!(!bytes.windows(9).any(|text| text == b"a.example"));
    }
}

#[test]
fn the_public_sees_no_link_of_few_users_nor_one_that_is_held_or_of_a_blocked_domain() {
    let server =
        Server::configured("public = ['posts']\n[streams.posts]\ndeny = ['casino', 'denied-site.example']");
    server.moderate("block", json!({"terms": ["Bad-Site.example", "bücher.example"]}));
    let mut posts = Posts::default();
    for link in [
        "https://good.example/a",
        "https://good.example/b",
        "https://notbad-site.example/",
        "https://www.bad-site.example/x",
        "https://bücher.example/",
        "https://good.example/best-casino",
        "https://denied-site.example/",
        "https://good.example/oh-shit",
    ] {
        share(&mut posts, 5, link);
    }
    share(&mut posts, 2, "https://good.example/few");
    server.send(&posts);
    let mut shown = vec!["https://good.example/a", "https://good.example/b", "https://notbad-site.example/"];
    server.trends("kind=links", &shown);
    links(&server, &Vec::from_iter(shown.iter().map(|&link| (link, 5))));
    let held =
        ["https://denied-site.example/", "https://good.example/best-casino", "https://good.example/oh-shit"];
    assert_eq!(each(&server.get("/v1/moderation/queue").json(), "term"), held);

    server.moderate("block", json!({"term": "http://GOOD.example/b?utm_source=x"}));
    server.moderate("approve", json!({"term": held[1]}));
    shown[1] = held[1];
    server.trends("kind=links", &shown);

    for (form, left) in
        [("good.example/a", &shown[1..]), ("*.notbad-site.example", &shown[1..2]), ("good.example:8443", &[])]
    {
        server.moderate("block", json!({"term": form}));
        server.trends("kind=links", left);
    }
}
