//! Stored files.

use super::*;

#[test]
fn top_rising_and_send_read_the_archives_files() {
    let (mut model, server) =
        (Model::default(), Server::start(&format!("--archive archive {ONLY_ARCHIVING}")));
    let json = crate::file(".jsonl", model.add(3_000, 3));
    server.take(std::fs::read_to_string(json.path()).unwrap());
    server.wait_until_archived();
    let files = files_in(format!("{}/events", server.archive()));
    let names = Vec::from_iter(files.iter().map(|file| file.to_str().unwrap())).join(" ");
    for command in ["top --exact --scope category", "top --window 1h --every 1h", "rising"] {
        let [parquet, lines] =
            [(&*names, "Item_ID"), (json.path().to_str().unwrap(), "item_id")].map(|(files, key)| {
                run(&format!("{command} {files} --key {key} --time ts --weight weight --output json"), "")
                    .stdout
            });
        assert!(parquet == lines && !lines.is_empty(), "{command}");
    }
    let (bytes, one) = (
        std::fs::read(&files[0]).unwrap(),
        crate::top(&format!("{} --key item_id", files[0].display()), "").stdout,
    );
    assert_eq!(crate::top("--format parquet --key 2", &bytes).stdout, one);
    let unnamed = crate::file("", &bytes);
    assert_eq!(crate::top(&format!("{} --key item_id", unnamed.path().display()), "").stdout, one);
    assert!(
        run(&format!("send {names} --key item_id --stream copy --to http://{}", server.address), "")
            .succeeded
    );
    server.list("stream=copy", 3_000);
    for (flags, input, cause) in [
        ("--format parquet --key nothing", &bytes[..], "the fields are: ts, item_id"),
        ("--format parquet --key 2", &bytes[..bytes.len() / 2], "standard input"),
        ("--key item_id", &bytes[..], "--format parquet"),
    ] {
        let ran = run(&format!("top {flags}"), input);
        assert!(!ran.succeeded && ran.stderr.contains(cause), "{}", ran.stderr);
    }
}

/// Every later release must open these, so they are never made again. On 2026-03-01 at 14:00 came `tea` from ann twice with
/// one id, from bob with a weight of 5 and from cy, all in New York. After the day's first revision came cy's ban, then the
/// second, and last ann's late `milk` and a kill before that was archived.
#[test]
fn version_1_of_an_archive_and_its_folder_goes_on() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cli/serve/exact/version-1.tar.gz");
    let mut server = Server::start_after(
        &format!("tar xzf '{fixture}'"),
        &format!("--clock event --archive archive {ONLY_ARCHIVING}"),
    );
    let list = server.list("window=1d&region=US", 7);
    assert_eq!(
        (&list["reconciled_until"], &list["recount_pending"]),
        (&json!("2026-03-01T15:00:00Z"), &json!(true))
    );
    let count = |server: &Server, query: &str| {
        server.get(&format!("/v1/exact?day=2026-03-01&region=US&{query}")).json()["count"].take()
    };
    assert_eq!([1, 2].map(|revision| count(&server, &format!("item_id=tea&revision={revision}"))), [7, 6]);
    server.flags = format!("--clock event --archive archive {QUICKLY}");
    server.restart();
    eventually(|| count(&server, "item_id=milk") == 1);
    assert_eq!(
        (count(&server, "item_id=tea&revision=3"), server.sum("audit_broken_bounds_total")),
        (json!(6), 0.0)
    );
}
