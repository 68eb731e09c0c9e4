//! Mastodon's trends API. A real client reads it in the tests with tools.

use super::*;

/// Tea on the last two days, and what the public must not see.
pub(super) fn serve_tea() -> Server {
    let server = Server::start("--public events,toots");
    let mut posts = Posts::default();
    for (time, users, each_posts) in [(now(), 5, 2), (now() - DAY, 3, 1)] {
        for user in (0..users).flat_map(|user| [user].repeat(each_posts)) {
            let text = format!("#GreenTea https://example.com/tea?utm_source={user} {}", posts.filler());
            posts.post(time, user, &text);
        }
    }
    posts.spread(now(), 1, 4, "#Matcha");
    posts.spread(now(), 1, 2, "#Few https://example.com/few");
    posts.spread(now(), 1, 6, "#shitshow");
    assert_eq!(server.call("POST", "/v1/posts?stream=toots", &[], posts.text()).status, 200);
    server.once("/api/v1/trends/tags", |tags| tags[1].is_object());
    server.once("/api/v1/trends/links", |links| links[0].is_object());
    server
}

#[test]
fn tags_and_links_have_a_week_of_uses_and_accounts() {
    let server = serve_tea();
    let from_afar = [("x-forwarded-for", "203.0.113.1"), ("origin", "https://client.example")];
    let reply = server.call("GET", "/api/v1/trends/tags?limit=100&lang_of_a_client=en", &from_afar, "");
    assert_eq!(reply.header("access-control-allow-origin"), "*");
    let (tags, links) = (reply.json(), server.get("/api/v1/trends/links").json());
    assert_eq!(each(&tags, "name"), ["GreenTea", "Matcha"]);
    assert_eq!(each(&links, "url"), ["https://example.com/tea"]);
    for history in [&tags[0]["history"], &links[0]["history"]] {
        let days = history.as_array().unwrap();
        let number = |day: &Value, name: &str| day[name].as_str().unwrap().parse::<i64>().unwrap();
        let used =
            days.iter().map(|day| [number(day, "uses"), number(day, "accounts")]).filter(|day| day[0] > 0);
        assert_eq!((days.len(), Vec::from_iter(used)), (7, vec![[10, 5], [3, 3]]));
        assert_eq!(
            [number(&days[0], "day") % DAY, number(&days[0], "day") - number(&days[6], "day")],
            [0, 6 * DAY]
        );
    }
    assert_eq!(each(&server.get("/api/v1/trends?limit=1&offset=1").json(), "name"), ["Matcha"]);

    server.moderate("block?stream=toots", json!({"terms": ["#greentea", "example.com"]}));
    assert_eq!(each(&server.get("/api/v1/trends/tags").json(), "name"), ["Matcha"]);
    assert_eq!(server.get("/api/v1/trends/links").json(), json!([]));
    server.call("GET", "/api/v1/trends/tags?stream=posts", &from_afar, "").refuses(403, "needs a token");
}
