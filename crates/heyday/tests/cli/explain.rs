use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::random::Random;
use crate::{file, lists, run};

/// 2026-03-15T12:00:00Z, the end of a log of ten hours.
pub const END: i64 = 1_773_576_000;
pub const START: i64 = END - 2_400;

#[derive(Clone)]
pub struct Request {
    pub ip: String,
    pub path: String,
    pub agent: String,
    pub status: u16,
}

pub struct Log {
    random: Random,
    pub requests: Vec<(i64, Request)>,
}

impl Log {
    /// Visits of a few requests each, and now and then a long one. The last hour has `rush` times the others'.
    pub fn ordinary(seed: u64, visits_per_hour: i64, rush: i64) -> Self {
        let mut log = Self { random: Random(seed << 32), requests: Vec::new() };
        for hour in 1..=10 {
            for _ in 0..visits_per_hour * if hour == 1 { rush } else { 1 } {
                let (visitor, time) = (log.any(), END - hour * 3_600 + log.random.below(3_540));
                for second in 0..log.random.zipf(12) {
                    let Request { path, status, .. } = log.any();
                    log.requests.push((time + second, Request { path, status, ..visitor.clone() }));
                }
            }
        }
        let last = log.any();
        log.requests.push((END - 1, last));
        log
    }

    fn any(&mut self) -> Request {
        let random = &mut self.random;
        Request {
            ip: std::net::Ipv4Addr::from((1 << 24) + random.below(99 << 24) as u32).to_string(),
            path: format!("/part{}/page{}", random.zipf(8), random.zipf(200)),
            agent: format!("Browser/{}", random.zipf(30)),
            status: if random.below(20) == 0 { 404 } else { 200 },
        }
    }

    /// Adds requests from `START` on that are ordinary but for what `change` does.
    pub fn flood(mut self, requests: i64, change: impl Fn(&mut Request, &mut Random)) -> Self {
        for n in 0..requests {
            let mut request = self.any();
            change(&mut request, &mut self.random);
            self.requests.push((START + n * (END - START) / requests, request));
        }
        self
    }

    pub fn text(&self) -> String {
        let line = |(time, Request { ip, path, agent, status }): &(i64, Request)| {
            let time = Timestamp::from_second(*time).unwrap().strftime("%d/%b/%Y:%H:%M:%S +0000");
            format!("{ip} - - [{time}] \"GET {path} HTTP/1.1\" {status} {} \"-\" \"{agent}\"\n", path.len())
        };
        self.requests.iter().map(line).collect()
    }
}

pub fn network(request: &mut Request, random: &mut Random) {
    request.ip = format!("198.18.{}.{}", 4 + random.below(4), random.below(256));
}

fn folder(request: &mut Request, random: &mut Random) {
    request.path = format!("/part1/export/{}", random.below(1 << 30));
}

#[track_caller]
pub fn explained(flags: &str, input: impl AsRef<[u8]>) -> Value {
    let ran = run(&format!("explain --output json {flags}"), input);
    assert!(ran.succeeded, "{}", ran.stderr);
    serde_json::from_str(&ran.stdout).unwrap()
}

/// Each cause's conditions, in alphabetical order.
pub fn causes(reply: &Value) -> Vec<String> {
    let conditions = |cause: &Value| {
        let all = BTreeSet::from_iter(cause["where"].as_array().unwrap().iter().flat_map(Value::as_str));
        Vec::from_iter(all).join(" & ")
    };
    reply["causes"].as_array().unwrap().iter().map(conditions).collect()
}

#[test]
fn a_flood_is_named_by_its_narrowest_condition_with_its_count_and_start() {
    type Change = fn(&mut Request, &mut Random);
    let floods: [(Change, &str); 9] = [
        (network, "ip/22=198.18.4.0/22"),
        (|it, random| it.ip = format!("2001:db8:7:{:x}::1", random.below(1 << 16)), "ip/48=2001:db8:7::/48"),
        (|it, _| it.ip = "198.18.0.1".into(), "ip=198.18.0.1"),
        (|it, _| (it.ip, it.path) = ("198.18.0.1".into(), "/login".into()), "ip=198.18.0.1"),
        (|it, _| it.agent.clear(), "agent="),
        (|it, random| it.agent = format!("script/2.{}", random.below(500)), "agent/1=script"),
        (folder, "path/2=/part1/export"),
        (|it, random| it.path = format!("/part5/{}", random.below(1 << 30)), "path/1=/part5"),
        (|it, _| it.agent = "Harvester/2".into(), "agent=Harvester/2"),
    ];
    for (seed, (change, condition)) in floods.into_iter().enumerate() {
        let log = Log::ordinary(seed as u64, 100, 1).flood(600, change).text();
        let reply = explained("", &log);
        assert_eq!(causes(&reply), [condition]);
        let (cause, [counted]) =
            (&reply["causes"][0], &lists(&format!("--key ip --window 1h --where {condition}"), &log)[..])
        else {
            panic!()
        };
        assert_eq!([&cause["count"], &cause["lower"], &cause["upper"]], [&counted["total"]; 3]);
        assert_eq!(
            [&reply["window_start"], &reply["window_end"]],
            [&counted["window_start"], &counted["window_end"]]
        );
        let started: Timestamp = cause["started_at"].as_str().unwrap().parse().unwrap();
        assert!(
            cause["count"].as_u64() >= Some(600) && (started.as_second() - START).abs() <= 120,
            "{cause}"
        );
    }
}

#[test]
fn two_floods_are_both_named_although_they_have_a_new_status_in_common() {
    let limited = |change: fn(&mut Request, &mut Random)| {
        move |request: &mut Request, random: &mut Random| {
            change(request, random);
            request.status = 429;
        }
    };
    let log = Log::ordinary(1, 100, 1).flood(500, limited(network)).flood(800, limited(folder));
    assert_eq!(causes(&explained("", log.text())), ["path/2=/part1/export", "ip/22=198.18.4.0/22"]);
}

#[test]
fn neighbouring_networks_are_not_widened_to_one_that_holds_both() {
    let in_network = |third: u8| {
        move |it: &mut Request, random: &mut Random| it.ip = format!("198.18.{third}.{}", random.below(256))
    };
    let log = Log::ordinary(9, 100, 1).flood(700, in_network(127)).flood(600, in_network(128));
    assert_eq!(causes(&explained("", log.text())), ["ip/24=198.18.127.0/24", "ip/24=198.18.128.0/24"]);
}

#[test]
fn floods_in_the_hours_before_hide_neither_themselves_nor_a_new_one() {
    let with_earlier = |change: fn(&mut Request, &mut Random)| {
        let mut log = Log::ordinary(10, 100, 1);
        let ordinary = log.requests.len();
        log = log.flood(2_000, change);
        let flood = log.requests.split_off(ordinary);
        log.requests.extend(
            (1..=4).flat_map(|hours| flood.iter().map(move |(time, it)| (time - hours * 3_600, it.clone()))),
        );
        log.flood(2_000, network).text()
    };
    for log in [with_earlier(network), with_earlier(folder)] {
        assert_eq!(causes(&explained("", log)), ["ip/22=198.18.4.0/22"]);
    }
}

#[test]
fn a_flood_that_doubles_no_single_value_is_named_by_a_pair() {
    let mut log = Log::ordinary(2, 1_000, 1);
    // The app never opens the front page, until a release of it does.
    for (_, request) in &mut log.requests {
        match request.path.as_bytes()[5] {
            b'1' => request.path = "/".into(),
            b'2' | b'3' => request.agent = "App/1".into(),
            _ => {}
        }
    }
    let log = log.flood(600, |request, _| (request.path, request.agent) = ("/".into(), "App/1".into()));
    assert_eq!(causes(&explained("", log.text())), ["agent=App/1 & path=/"]);
}

#[test]
fn a_filter_that_leaves_nothing_says_so() {
    let ran = run("explain --where status=999", Log::ordinary(1, 20, 1).text());
    assert!(ran.succeeded && ran.stderr.contains("no row was left"), "{}", ran.stderr);
}

#[test]
fn ordinary_traffic_has_no_cause_even_in_a_rush() {
    for (seed, visits, rush) in [(1, 20, 1), (2, 100, 1), (3, 1_000, 1), (4, 100, 3), (5, 300, 3)] {
        let ran = run("explain", Log::ordinary(seed, visits, rush).text());
        assert_eq!(ran.stdout, "");
        assert!(ran.stderr.contains(if rush > 1 {
            "times its usual"
        } else {
            "nothing unusual in agent, ip,"
        }));
    }
}

#[test]
fn a_sampled_log_gives_exact_counts_whatever_the_threads_and_the_memory() {
    let log = file(".log", Log::ordinary(3, 3_000, 1).flood(40_000, network).flood(3_000, folder).text());
    let [one, two, small] = ["--threads 1", "--threads 2", "--memory 16MB"]
        .map(|flags| explained(&format!("{} {flags}", log.path().display()), ""));
    assert_eq!(causes(&one), ["ip/22=198.18.4.0/22", "path/2=/part1/export"]);
    assert_eq!([&one["causes"][0]["count"], &one["causes"][1]["count"]], [40_000, 3_000]);
    assert_eq!([&two, &small], [&one; 2]);
}

#[test]
fn a_range_a_filter_and_a_weight_say_what_is_explained() {
    let missing = |request: &mut Request, random: &mut Random| {
        network(request, random);
        request.status = 500;
    };
    let log = Log::ordinary(4, 100, 1).flood(60, missing).flood(900, folder).text();
    assert_eq!(causes(&explained("--where status=500", &log)), ["ip/22=198.18.4.0/22"]);
    assert!(causes(&explained("--until 2026-03-15T11:00", &log)).is_empty());
    // With nothing before it, a range is held against what follows.
    assert!(causes(&explained("--since 2026-03-15T02:00 --window 1h", &log)).is_empty());
    let late = explained("--since 2026-03-15T11:50 --until 2026-03-15T12:00 --dimension path", &log);
    assert_eq!(
        (causes(&late), &late["causes"][0]["started_at"]),
        (vec!["path/2=/part1/export".into()], &json!("2026-03-15T11:20:00Z"))
    );

    let heavy =
        Log::ordinary(5, 100, 1).flood(50, |it, _| (it.agent, it.path) = ("Mirror".into(), "a".repeat(300)));
    assert_eq!(explained("--weight bytes --dimension agent", heavy.text())["causes"][0]["count"], 15_000);
    for (flags, cause) in [
        ("--window 1d", "too few events outside that window"),
        ("--since 2026-04-01", "no rows in that window"),
    ] {
        let ran = run(&format!("explain {flags}"), &log);
        assert!(!ran.succeeded && ran.stderr.contains(cause), "{}", ran.stderr);
    }
}

#[test]
fn a_gap_in_a_log_is_no_quiet_time_with_a_filter_or_without() {
    let mut log = Log::ordinary(8, 100, 1);
    let old = Request { status: 404, ..log.requests[0].1.clone() };
    log.requests.push((END - 48 * 3_600, old));
    for flags in ["", "--where status=200", "--regex \\s(?<code>200)\\s"] {
        let reply = explained(flags, log.text());
        assert!(causes(&reply).is_empty() && reply["baseline"].as_f64() > Some(200.0), "{reply}");
    }
}

#[test]
fn any_file_with_fields_is_explained_without_naming_them() {
    let log = Log::ordinary(6, 100, 1).flood(600, network);
    let text = |header: &str, line: fn(Timestamp, &Request, usize) -> String| {
        let lines = log
            .requests
            .iter()
            .enumerate()
            .map(|(n, (time, it))| line(Timestamp::from_second(*time).unwrap(), it, n));
        header.to_owned() + &String::from_iter(lines.map(|line| line + "\n"))
    };
    let table = text("Order Date;Client;Bytes\n", |time, it, n| format!("{time};{};{}", it.ip, n / 4_000));
    let json = text("", |time, it, n| {
        json!({"ts": time.as_second(), "a": {"client": it.ip}, "request_id": n}).to_string()
    });
    let events = text("ts,user_id,item_id\n", |time, it, _| format!("{time},{},{}", it.ip, it.path));
    assert_eq!(causes(&explained("", events)), ["user_id/22=198.18.4.0/22"]);
    let logfmt = text("", |time, it, _| format!("time={time} client={} path={}", it.ip, it.path));
    let syslog =
        text("", |time, it, _| format!("{time} web1 sshd[1]: Failed password from {} port 1", it.ip));
    for (flags, text, field) in [
        ("", table, "Client"),
        ("", json, "a.client"),
        ("", logfmt, "client"),
        (r"--regex from.(?<ip>\S+)", syslog, "ip"),
    ] {
        assert_eq!(causes(&explained(flags, text)), [format!("{field}/22=198.18.4.0/22")]);
    }
}

#[cfg(unix)]
#[test]
fn a_printed_cause_is_text_and_can_be_pasted_into_a_shell() {
    for agent in
        ["=1+1 $(touch pwned) `x` !!", "a'; touch pwned; echo '\u{1b}[2J\u{202e}\\\\", &"long".repeat(300)]
    {
        let log = file(".log", Log::ordinary(7, 100, 1).flood(600, |it, _| it.agent = agent.into()).text());
        let [table, csv] = ["table", "csv"]
            .map(|output| run(&format!("explain {} --output {output}", log.path().display()), "").stdout);
        assert!(
            !table.contains(['\u{1b}', '\u{202e}'])
                && csv.lines().nth(1).unwrap().replace('"', "").contains(",1,agent"),
            "{table}{csv}"
        );
        let (flags, folder) = (&table[table.find("--where").unwrap()..], tempfile::tempdir().unwrap());
        let mut shell = std::process::Command::new("bash");
        shell.args(["-c", &format!("\"$0\" top \"$1\" --key method {flags}"), env!("CARGO_BIN_EXE_heyday")]);
        let printed = shell.arg(log.path()).current_dir(&folder).output().unwrap().stdout;
        assert_eq!(
            (String::from_utf8(printed).unwrap(), folder.path().read_dir().unwrap().count()),
            ("600\tGET\n".into(), 0)
        );
    }
}

#[test]
fn an_old_syslog_takes_its_year_from_the_file() {
    let log = file(".log", "Dec 31 23:59:59 h a[1]: m\nJan  1 00:00:01 h a[1]: m\n");
    let third_of_january = 1_609_632_000;
    log.as_file()
        .set_modified(std::time::UNIX_EPOCH + std::time::Duration::from_secs(third_of_january))
        .unwrap();
    let days = lists(&format!("{} --key program --every 1d", log.path().display()), "");
    assert_eq!(
        Vec::from_iter(days.iter().map(|day| &day["window_start"])),
        ["2020-12-31T00:00:00Z", "2021-01-01T00:00:00Z"]
    );
}
