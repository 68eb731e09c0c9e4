//! Edits and deletions of posts in recounts and replays.

use super::*;

fn send(server: &Server, id: u64, hour: i64, text: &str) {
    let visibility = if text.is_empty() { "private" } else { "public" };
    let post = json!({"post_id": id, "user_id": id, "created_at": day() + hour * HOUR, "text": text, "visibility": visibility});
    assert_eq!(server.call("POST", "/v1/posts", &[], post.to_string()).json()["rejected"], 0);
}

fn delete(server: &Server, id: u64) {
    assert_eq!(server.call("DELETE", &format!("/v1/posts/{id}"), &[], "").status, 204);
}

/// What is left of them is [`edited_counts`].
fn edit_posts(server: &Server) {
    (1..=8).for_each(|id| send(server, id, 1, "#old #kept"));
    send(server, 1, 1, "#old #kept");
    send(server, 2, 1, "#new #kept");
    send(server, 3, 1, "#new");
    send(server, 3, 1, "#old #kept");
    send(server, 4, 5, "#moved");
    send(server, 5, 1, "the");
    send(server, 6, 1, "");
    send(server, 7, 1, "");
    send(server, 7, 1, "#back");
    delete(server, 8);
    send(server, 8, 1, "#old #kept");
}

fn edited_counts() -> Counts {
    let counts = [("#back", 1), ("#kept", 3), ("#moved", 1), ("#new", 1), ("#old", 2)];
    counts.map(|(term, count)| (("*".into(), term.into()), count)).into()
}

#[track_caller]
fn has(server: &Server, truth: &Counts, is_reconciled: bool) {
    let wanted = BTreeMap::from_iter(truth.iter().map(|((_, term), &count)| (&**term, count)));
    server.once("/v1/trending?stream=posts&window=6d", |list| {
        let is_settled = list["reconciled_until"].is_string() && list.get("recount_pending").is_none();
        BTreeMap::from_iter(counts(list)) == wanted && (is_settled || !is_reconciled)
    });
}

#[test]
fn recounts_and_replays_have_each_posts_last_version() {
    let mut server = Server::start(&format!("--archive archive {ONLY_ARCHIVING}"));
    let mut truth = edited_counts();
    edit_posts(&server);
    server.checkpoint();
    has(&server, &truth, false);
    server.flags = format!("--archive archive {QUICKLY}");
    server.restart();
    has(&server, &truth, true);

    // These change hours that are recounted already.
    delete(&server, 4);
    send(&server, 7, 1, "#new");
    truth.retain(|(_, term), _| term != "#moved" && term != "#back");
    truth.insert(("*".into(), "#new".into()), 2);
    has(&server, &truth, true);
    server.once(&format!("/v1/exact?stream=posts&day={}", date(day())), |reply| reply["total"] == 7);
    assert_eq!(server.sum("audit_broken_bounds_total"), 0.0);

    let folder = tempfile::tempdir().unwrap();
    let data = format!("--data {}", folder.path().display());
    for flags in ["", "--replace", "--replace --rejudge"] {
        let ran = run(
            &format!(
                "replay --archive {} --stream posts --day {} {data} {flags}",
                server.archive(),
                date(day())
            ),
            "",
        );
        assert!(ran.succeeded, "{}", ran.stderr);
        has(&Server::start(&data), &truth, false);
    }
}

#[test]
fn links_are_recounted_and_replayed_with_their_posts() {
    let (tea, coffee) = ("https://example.com/tea", "https://example.com/coffee");
    let path = "/v1/trending?stream=posts&kind=links&window=6d";
    let server = Server::start(&format!("--archive archive {QUICKLY}"));
    (1..=5).for_each(|id| send(&server, id, 1, &format!("#tea {tea}?utm_source={id}")));
    send(&server, 1, 1, &format!("#coffee {coffee}"));
    send(&server, 2, 1, "#tea");
    delete(&server, 3);
    let has_links = |list: &Value| counts(list) == [(tea, 2), (coffee, 1)];
    server.once(path, |list| {
        has_links(list) && list["reconciled_until"].is_string() && list.get("recount_pending").is_none()
    });
    assert_eq!(server.sum("audit_broken_bounds_total"), 0.0);

    let folder = tempfile::tempdir().unwrap();
    let data = format!("--data {}", folder.path().display());
    let ran = run(&format!("replay --archive {} --stream posts {data}", server.archive()), "");
    assert!(ran.succeeded, "{}", ran.stderr);
    Server::start(&data).once(path, has_links);
}
