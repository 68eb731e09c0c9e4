use super::*;

fn log_of(server: &Server) -> PathBuf {
    let mut paths = std::fs::read_dir(server.data()).unwrap().map(|entry| entry.unwrap().path());
    paths.find(|path| path.extension().is_some_and(|ending| ending == "log")).unwrap()
}

#[test]
fn counts_and_keys_survive_kills_around_checkpoints() {
    let mut server = Server::start("--checkpoint-every 1s");
    for round in 1..=3 {
        for key in 0..round * 2 {
            server.call("POST", "/v1/events", &[("idempotency-key", &key.to_string())], events("a", 10));
        }
        eventually(|| round != 2 || server.metric("checkpoints_total") > 0.0);
        server.restart();
        assert_eq!(server.get("/v1/trending").json()["total"], round * 20);
    }
}

#[test]
fn sigterm_ends_subscriptions_and_exits_cleanly() {
    let mut server = Server::start("");
    server.post("", events("a", 3));
    let mut subscriber = BufReader::new(server.connect("GET /v1/trending/live HTTP/1.1\r\n\r\n"));
    subscriber.fill_buf().unwrap();
    assert!(
        Command::new("sh").args(["-c", &format!("kill {}", server.child.id())]).status().unwrap().success()
    );
    assert!(rest_of(subscriber).ends_with("0\r\n\r\n") && server.child.wait().unwrap().success());
    assert!(rest_of(&mut server.messages).contains("stopped"));
    server.restart();
    server.list("", 3);
}

#[test]
fn a_folder_takes_one_server_and_no_repair_beside_it() {
    let server = Server::start("");
    let data = format!("--data {}", server.data().display());
    assert!(refusal(&data).contains("in use by another heyday"));
    assert!(run(&format!("repair --apply {data}"), "").stderr.contains("in use by another heyday"));
    assert!(refusal(&format!("--listen {}", server.address)).contains("--listen"));
}

#[test]
fn damage_stops_the_start_until_it_is_repaired() {
    let mut server = Server::start("");
    (1..=3).for_each(|n| drop(server.post("", events("abcdefgh", n * 100))));
    server.kill();
    let (log, data) = (log_of(&server), format!("--data {}", server.data().display()));
    let mut bytes = std::fs::read(&log).unwrap();
    bytes[2_000] ^= 1;
    std::fs::write(&log, &bytes).unwrap();

    let message = refusal(&data);
    assert!(
        message.contains(log.to_str().unwrap()) && message.contains(&format!("`heyday repair {data}`")),
        "{message}"
    );
    let foreseen = run(&format!("repair {data}"), "");
    assert!(
        !foreseen.succeeded
            && foreseen.stdout.contains("would lose 200 events")
            && foreseen.stderr.contains("--apply")
    );
    assert_eq!(std::fs::read(&log).unwrap(), bytes);
    assert!(run(&format!("repair --apply {data}"), "").succeeded);
    server.restart();
    server.list("", 400);
}

/// A limit on the size of files stands in for the disk.
#[test]
fn a_full_disk_refuses_writes_and_goes_on_serving_reads() {
    let mut server = Server::start_after("trap '' XFSZ; ulimit -f 1000", "");
    let body = String::from_iter((0..1_000).map(|n| events(&format!("{n:0>100}"), 1)));
    let written = (0..100).take_while(|_| server.post("", &body).status == 200).count() as u64;
    server.post("", &body).refuses(503, ".log");
    assert_eq!((server.metric("writable"), server.get("/readyz").status), (0.0, 200));
    assert_eq!(server.post("", events("small", 1)).status, 200);

    // Now the checkpoint has no room either.
    server.call("POST", "/v1/admin/checkpoint", &[], "");
    server.list("", written * 1_000 + 1);
    server.restart();
    assert_eq!(server.post("", &body).status, 200);
    server.list("", written * 1_000 + 1_001);
}

#[test]
fn a_backup_of_a_busy_server_has_all_that_was_acknowledged_before_it() {
    let server = Server::start("--checkpoint-every 1s --log-size 1MB");
    let (folder, body) = (tempfile::tempdir().unwrap(), events("a-long-item", 1_000));
    (0..100).for_each(|_| drop(server.post("", &body)));
    let command = format!("backup {} --data {}", folder.path().display(), server.data().display());
    std::thread::scope(|scope| {
        scope.spawn(|| (0..20).for_each(|_| drop(server.post("", &body))));
        let ran = run(&command, "");
        assert!(ran.succeeded, "{}", ran.stderr);
    });
    assert!(run(&command, "").stderr.contains("not empty"));
    let total =
        Server::start(&format!("--data {}", folder.path().display())).get("/v1/trending").json()["total"]
            .as_u64()
            .unwrap();
    assert!((100_000..=120_000).contains(&total) && total.is_multiple_of(1_000), "{total}");
}
