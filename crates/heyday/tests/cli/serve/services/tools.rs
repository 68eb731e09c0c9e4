//! The files of `deploy`, each with its own program, and the API against its description.

mod logs;
mod webhooks;

use std::net::TcpListener;
use std::path::Path;

use heyday_services::{output_of, tools};

use super::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");

fn read(name: &str) -> String {
    std::fs::read_to_string(format!("{DEPLOY}/{name}")).unwrap()
}

fn tool(line: &str, folder: impl AsRef<Path>) -> Command {
    let mut words = line.split_whitespace();
    let mut command = tools::command(words.next().unwrap());
    command.args(words).current_dir(folder);
    command
}

#[track_caller]
fn said(line: &str, folder: impl AsRef<Path>) -> String {
    output_of(&mut tool(line, folder)).unwrap()
}

struct Running(Child);

impl Drop for Running {
    /// With SIGKILL, nginx would leave its workers behind.
    fn drop(&mut self) {
        signal(self.0.id(), Signal::TERM).ok();
        self.0.wait().ok();
    }
}

#[test]
fn each_alert_has_a_test_a_severity_and_a_runbook_entry_and_each_panel_a_sound_query() {
    let (_turn, folder) = (need(&[Service::Tools]), tempfile::tempdir().unwrap());
    said("promtool test rules prometheus/alerts.test.yml", DEPLOY);
    said("promtool check config --syntax-only container/prometheus.yml", DEPLOY);
    let [rules, tests, runbook] =
        ["prometheus/alerts.yml", "prometheus/alerts.test.yml", "../docs/runbook.md"].map(read);
    for (name, rule) in rules.split("- alert: ").skip(1).map(|rule| rule.split_once('\n').unwrap()) {
        let is_tested = tests.contains(&format!("- alertname: {name}\n"));
        assert!(
            is_tested && rule.contains("severity") && runbook.contains(&format!("### {name}\n")),
            "{name}"
        );
    }
    let panels =
        serde_json::from_str::<Value>(&read("grafana/heyday.json").replace("$__rate_interval", "1m"))
            .unwrap()["panels"]
            .take();
    let queries = each(&panels, "targets").into_iter().flat_map(|targets| each(&targets, "expr"));
    let records = Value::from_iter(
        queries.zip(0..).map(|(query, at)| json!({"record": format!("panel{at}"), "expr": query})),
    );
    std::fs::write(
        folder.path().join("rules"),
        json!({"groups": [{"name": "panels", "rules": records}]}).to_string(),
    )
    .unwrap();
    said("promtool check rules rules", &folder);
}

#[test]
fn the_unit_and_the_compose_file_are_valid_and_their_commands_are_taken() {
    let (_turn, folder) = (need(&[Service::Tools]), tempfile::tempdir().unwrap());
    let unit = read("systemd/heyday.service").replace("/usr/bin/heyday", env!("CARGO_BIN_EXE_heyday"));
    std::fs::write(folder.path().join("heyday.service"), unit).unwrap();
    said("systemd-analyze verify --man=no --recursive-errors=no ./heyday.service", &folder);
    assert_eq!(
        Server::configured(&read("systemd/heyday.toml").replace("/var/lib/", "")).get("/readyz").status,
        200
    );

    let mut compose = tool("docker-compose -f container/compose.yaml config --format json", DEPLOY);
    let compose = output_of(compose.envs([
        ("PASSWORD", "p"),
        ("READ_TOKEN", "r"),
        ("WRITE_TOKEN", "w"),
        ("ADMIN_TOKEN", "a"),
    ]))
    .unwrap();
    // It is not on loopback there, and has no certificate.
    assert!(compose.contains("@postgres/heyday?sslmode=disable"));
    // Nothing listens at the port 1.
    let hosts = [("kafka:9092", "127.0.0.1:1"), ("//redis", "//127.0.0.1:1"), ("@postgres", "@127.0.0.1:1")];
    let compose = hosts.iter().fold(compose, |text, (name, nowhere)| text.replace(name, nowhere));
    let services = serde_json::from_str::<Value>(&compose).unwrap()["services"].take();
    for service in ["worker", "server-a", "server-b", "api"].map(|name| &services[name]) {
        let exports = service["environment"]
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, value)| format!("export {name}={value}\n"));
        let words = service["command"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(Value::as_str)
            .filter(|&word| word != "serve");
        let prelude = String::from_iter(exports) + "export HEYDAY_METRICS_LISTEN=127.0.0.1:0";
        assert_eq!(
            Server::start_after(&prelude, &Vec::from_iter(words).join(" ")).get("/healthz").status,
            200
        );
    }
}

#[test]
fn nginx_gives_tls_a_cache_and_unbuffered_events_with_the_shipped_file() {
    let (_turn, folder) = (need(&[Service::Tools]), tempfile::tempdir().unwrap());
    let (mut server, here) =
        (Server::start("--write-token secret --public events"), folder.path().display().to_string());
    let [plain, secure, status, exporter] = [(); 4]
        .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
        .map(|port| port.local_addr().unwrap().to_string());
    let changes = [
        ("listen 80", format!("listen {plain}")),
        ("listen 443", format!("listen {secure}")),
        ("127.0.0.1:7480", status.clone()),
        ("127.0.0.1:7400", server.address.clone()),
        ("/etc/heyday/tls", here.clone()),
        ("/var/cache", here.clone()),
    ];
    let site = changes.iter().fold(read("nginx/heyday.conf"), |text, (from, to)| text.replace(from, to));
    let paths = String::from_iter(
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {here}/{kind};")),
    );
    let all = format!("daemon off; pid {here}/pid; events {{}} http {{ access_log off; {paths} {site} }}");
    std::fs::write(folder.path().join("nginx.conf"), all).unwrap();
    said("chmod 755 .", &folder);
    let subject = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1";
    said(
        &format!("openssl req -x509 -newkey rsa:2048 -nodes {subject} -keyout key.pem -out certificate.pem"),
        &folder,
    );
    let start = |line: &str| Running(tool(line, &folder).stdout(Stdio::piped()).spawn().unwrap());
    let _nginx = start(&format!("nginx -e stderr -c {here}/nginx.conf"));
    eventually(|| TcpStream::connect(&secure).is_ok());
    let curl = "curl -sSN --noproxy * --max-time 60 --cacert certificate.pem";
    let ask = |rest: &str| said(&format!("{curl} -i https://{secure}{rest}"), &folder);

    assert!(said(&format!("{curl} -i http://{plain}/"), &folder).contains("Location: https://"));
    assert!(ask("/").contains("content-security-policy"));
    let mut live = start(&format!("{curl} https://{secure}/v1/trending/live"));
    let mut lists = BufReader::new(live.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lists.next().unwrap().starts_with("data: "));
    assert!(ask(r#"/v1/events -d {"item_id":"tea"}"#).starts_with("HTTP/2 401"));
    assert!(ask(r#"/v1/events --oauth2-bearer secret -d {"item_id":"tea"}"#).starts_with("HTTP/2 200"));
    assert!(lists.take(6).any(|line| line.contains("tea")));
    assert!(
        ["/v1/moderation/queue", "/metrics", "/v1/trends", "/v1/exact"]
            .iter()
            .all(|path| ask(path).starts_with("HTTP/2 403"))
    );
    eventually(|| ask("/v1/trending").contains("x-cache: HIT"));

    let flags = format!("-nginx.scrape-uri http://{status}/stub_status -web.listen-address {exporter}");
    let _exporter = start(&format!("prometheus-nginx-exporter {flags}"));
    eventually(|| TcpStream::connect(&exporter).is_ok());
    assert!(
        said(&format!("{curl} http://{exporter}/metrics"), &folder).contains("\nnginx_http_requests_total ")
    );

    server.kill();
    std::thread::sleep(Duration::from_secs(7));
    assert!(ask("/v1/trending").contains("tea"));
    // As a server answers while it starts.
    let starting = TcpListener::bind(&server.address).unwrap();
    let refusing = std::thread::spawn(move || {
        let mut stream = BufReader::new(starting.accept().unwrap().0);
        stream.by_ref().lines().find(|line| line.as_ref().unwrap().is_empty());
        write!(
            stream.get_mut(),
            "HTTP/1.1 503 Starting\r\ncache-control: no-store\r\ncontent-length: 0\r\n\r\n"
        )
        .unwrap();
    });
    assert!(ask("/v1/trending").contains("tea"));
    refusing.join().unwrap();
    said("find nginx-heyday -type f -delete", &folder);
    assert!(!ask("/v1/trending").contains("tea"));
}

#[test]
fn a_mastodon_client_reads_the_trends() {
    let server = super::super::mastodon_api::serve_tea();
    let program = "
import sys, mastodon
client = mastodon.Mastodon(api_base_url='http://' + sys.argv[1])
tag, link = client.trending_tags(limit=5)[0], client.trending_links()[0]
print(tag.name, link.url, link.title, [sum(int(day.accounts) for day in it.history) for it in (tag, link)], tag.history[0].day.hour)";
    let mut python = heyday_services::tools::command("python3");
    let output = python.args(["-c", program, &server.address]).env("TZ", "UTC").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout);
    let expected = "GreenTea https://example.com/tea example.com/tea [8, 8] 0";
    assert_eq!(said.trim(), expected, "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn schemathesis_finds_no_error_and_no_reply_that_differs_from_the_description() {
    let (_turn, mut posts) = (need(&[Service::Tools]), Posts::with_past(now()));
    let server = Server::configured(
        "jwt_secret = 'a-secret-that-is-shared-with-the-issuer'\narchive = 'archive'\n[experiments.calmer]\nvariants = { a = 'ratio', b = 'burst' }",
    );
    posts.spread(now() - 2 * MINUTE, MINUTE, 60, "#Quake #Tremor");
    server.send(&posts);
    server.post("", events("#Quake", 50));
    let token = people::signed(JWT_SECRET, json!({"sub": 1, "exp": now() + 3_600}));
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,response_schema_conformance";
    // A live list never ends.
    let line = format!(
        "python3 -m schemathesis.cli run http://{}/openapi.json --checks {checks} --exclude-path /v1/trending/live \
         --max-examples 25 --seed 1 --phases examples,coverage,fuzzing",
        server.address
    );
    let said = output_of(tool(&line, &server.folder).args(["--header", &format!("Authorization: {token}")]))
        .unwrap();
    assert!(said.contains("Tested: 3"), "{said}");
}
