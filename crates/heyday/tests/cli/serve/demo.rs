use super::*;

#[test]
fn the_demo_fills_every_view_and_leaves_no_trace() {
    let toml = "data = 'real'\narchive = 'archive'\nredis = 'redis://127.0.0.1:1'\nclock = 'event'\nwrite_token = 'w'\nadmin_token = 'a'";
    let prelude = format!("mkdir tmp; export TMPDIR=$PWD/tmp; cat >heyday.toml <<'END'\n{toml}\nEND");
    let mut server = Server::start_after(&prelude, "--demo --config heyday.toml");
    let get = |path: &str| server.call("GET", path, &[("authorization", "Bearer a")], "").json();
    let has = |path: &str, part: &str, least: usize| {
        eventually(|| {
            get(path).pointer(part).and_then(Value::as_array).is_some_and(|all| all.len() >= least)
        });
        get(path)
    };
    assert_eq!(get("/dashboard/overview")["is_generated"], true);
    assert_eq!(each(&has("/v1/moderation/queue", "", 1), "name"), ["#FreeCoins"]);
    eventually(|| get("/v1/experiments")[0]["variants"][0]["ctr_interval"].is_array());
    let rising = has("/v1/trending?stream=posts&by=rising&k=30", "/items", 8)["items"].take();
    let phases = each(&json!(each(&rising, "life_cycle")), "phase");
    assert!(
        phases.contains(&"fading".into()) && each(&rising, "story").iter().any(Value::is_object),
        "{rising}"
    );
    has("/v1/trending?by=rising", "/items", 1);
    has("/v1/trending?stream=posts&lang=ar", "/items", 5);
    has("/v1/moderation/warnings", "/warnings", 1);
    has("/v1/trends/%23CupFinal/origin", "/posts", 1);
    has("/dashboard/places?stream=posts&item=%23CupFinal", "", 3);
    has("/dashboard/samples?stream=posts&item=%23CupFinal", "", 3);

    assert!(Command::new("kill").arg(server.child.id().to_string()).status().unwrap().success());
    assert!(server.child.wait().unwrap().success());
    let len = |name: &str| server.folder.path().join(name).read_dir().unwrap().count();
    assert_eq!((len(""), len("tmp")), (2, 0));
}
