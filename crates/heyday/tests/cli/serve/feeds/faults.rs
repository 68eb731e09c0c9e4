//! Kills, cut connections, silence, and bad frames.

use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

const ROUNDS: usize = 20;
const PER_ROUND: usize = 60;

impl Service {
    /// One more event for the item `#tea`.
    fn push_tea(&self) {
        self.push(|time| match self.name {
            "bluesky" => bluesky::post(time, &format!("user{time}"), "1", "#tea https://example.com/tea"),
            _ => wikipedia::edit(time, "#tea", Value::Null),
        });
    }

    /// `kill` ends the reader and starts it again, in the middle of each round. Gives the number of events.
    fn run_rounds(&self, mut kill: impl FnMut()) -> u64 {
        for round in 0..ROUNDS {
            let known = self.stand_in.requests().len();
            self.stand_in.plan([Fault::HangUpAfter(round), Fault::Repeat]);
            (0..PER_ROUND / 2).for_each(|_| self.push_tea());
            std::thread::sleep(Duration::from_millis(round as u64 * 17));
            kill();
            (0..PER_ROUND / 2).for_each(|_| self.push_tea());
            self.await_requests(known + 2);
        }
        (ROUNDS * PER_ROUND) as u64
    }

    /// A last event of another item shows that all before it have been read.
    #[track_caller]
    fn check_total(&self, server: &Server, total: u64) {
        self.push(|time| match self.name {
            "bluesky" => bluesky::post(time, "last", "1", "#last"),
            _ => wikipedia::edit(time, "#last", Value::Null),
        });
        server.await_counts(&format!("stream={}", self.name), &[("#tea", total), ("#last", 1)]);
        assert_eq!(
            server.metric(&format!(r#"feed_gap_seconds_total{{stream="{0}",feed="{0}"}}"#, self.name)),
            0.0
        );
    }
}

#[test]
fn twenty_kills_and_cut_connections_leave_the_exact_total() {
    for protocol in [Protocol::Jetstream, Protocol::Wikimedia] {
        let service = Service::start(protocol);
        let mut server = service.server("");
        service.push_tea();
        server.list(&format!("stream={}", service.name), 1);
        let total = 1 + service.run_rounds(|| server.restart());
        service.check_total(&server, total);
        if protocol == Protocol::Jetstream {
            server.await_counts("stream=bluesky&kind=links", &[("https://example.com/tea", total)]);
        }
    }
}

struct Sender(Child);

impl Drop for Sender {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

#[test]
fn so_do_twenty_kills_of_a_sender_which_withdraws_closed_accounts_too() {
    for protocol in [Protocol::Wikimedia, Protocol::Jetstream] {
        let service = Service::start(protocol);
        let server = Server::start("");
        let start = || Sender(crate::start(&format!("send {} --to {}", service.flag(), server.address)));
        let mut sender = Some(start());
        service.await_requests(1);
        service.push_tea();
        server.once(&format!("/v1/trending?stream={}", service.name), |list| list["total"] == 1);
        let total = 1 + service.run_rounds(|| {
            sender = None;
            sender = Some(start());
        });
        if protocol == Protocol::Jetstream {
            service.push(|time| bluesky::post(time, "gone", "1", "#gone"));
            service.push(|time| bluesky::account(time, "gone", "deactivated"));
        } else {
            server.await_counts("stream=wikipedia&scope=wiki=enwiki", &[("#tea", total)]);
        }
        service.check_total(&server, total);
    }
}

#[test]
fn a_bad_or_oversized_frame_costs_only_itself() {
    for protocol in [Protocol::Jetstream, Protocol::Wikimedia] {
        let service = Service::start(protocol);
        let server = service.server("");
        let ahead = micros() + 400 * DAY * 1_000_000;
        let misdated = [bluesky::post(ahead, "a", "1", "#a"), wikipedia::edit(ahead, "a", Value::Null)];
        let misdated = misdated[usize::from(protocol == Protocol::Wikimedia)].to_string().into_bytes();
        let deep = "[".repeat(100_000).into_bytes();
        for bad in
            [b"{\"did\":".to_vec(), b"[]".to_vec(), vec![0xff, 0xfe], vec![b'x'; 20_000_000], misdated, deep]
        {
            service.push_tea();
            service.push_at(micros(), "message", bad);
        }
        service.check_total(&server, 6);
        assert_eq!(server.metric(&format!(r#"feed_bad_frames_total{{stream="{}"}}"#, service.name)), 6.0);
        assert_eq!(service.stand_in.requests().len(), 1);
    }
}

#[test]
fn a_misdated_frame_before_a_cut_loses_nothing() {
    for protocol in [Protocol::Jetstream, Protocol::Wikimedia] {
        let service = Service::start(protocol);
        let mut server = service.server("");
        (0..3).for_each(|_| service.push_tea());
        let ahead = micros() + HOUR * 1_000_000;
        let misdated = [bluesky::post(ahead, "a", "1", "#tea"), wikipedia::edit(ahead, "#tea", Value::Null)];
        service.push_at(ahead, "message", misdated[usize::from(protocol == Protocol::Wikimedia)].to_string());
        server.list(&format!("stream={}", service.name), 4);
        server.kill();
        service.script.frames().pop();
        (0..5).for_each(|_| service.push_tea());
        (server.child, server.messages, server.address) = launch(&server.folder, "", &server.flags);
        service.check_total(&server, 9);
    }
}

#[test]
fn it_waits_as_long_as_it_is_asked_and_serves_meanwhile() {
    let bluesky = Service::start(Protocol::Jetstream);
    let answers = ["503 Service Unavailable", "429 Too Many Requests\r\nRetry-After: 3000"];
    bluesky.stand_in.plan(answers.map(|answer| Fault::Answer(answer.into())));
    let mut server = bluesky.server("");
    assert_eq!(server.message("429")["seconds"], 3_000.0);
    eventually(|| server.feed()["cause"] == "it answered 429 Too Many Requests");
    assert_eq!(
        (server.metric(r#"feed_connected{stream="bluesky"}"#), server.get("/readyz").status),
        (0.0, 200)
    );
    assert_eq!(server.call("POST", "/v1/posts?stream=bluesky", &[], r##"{"text": "#import"}"##).status, 200);
    assert_eq!(bluesky.stand_in.requests().len(), 2);
}

#[test]
fn what_the_service_no_longer_has_is_a_gap_of_that_length() {
    let bluesky = Service::start(Protocol::Jetstream);
    let mut server = bluesky.server("");
    let now = micros();
    let old = now - 7_200_000_000;
    bluesky.push_at(old, "", bluesky::post(old, "ann", "1", "#old").to_string());
    server.list("stream=bluesky&window=1d", 1);
    server.kill();
    bluesky.script.frames().clear();
    bluesky.push_at(now, "", bluesky::post(now, "ann", "2", "#new").to_string());
    (server.child, server.messages, server.address) = launch(&server.folder, "", &server.flags);
    assert_eq!(server.message("there is a gap")["seconds"], 7_200.0);
    eventually(|| server.metric(r#"feed_gap_seconds_total{stream="bluesky",feed="bluesky"}"#) == 7_200.0);
}

#[test]
fn a_silent_connection_is_given_up() {
    for protocol in [Protocol::Jetstream, Protocol::Wikimedia] {
        let service = Service::start(protocol);
        service.stand_in.plan([Fault::StallAfter(1)]);
        let source = format!("{}={}", service.name, service.stand_in.url).parse().unwrap();
        let mut settings = heyday_feeds::Settings::new(source, "s", None, None).unwrap();
        settings.silence = Duration::from_secs(2);
        let server = Server::start("");
        let url = server.address.clone();
        let is_over = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| heyday_feeds::send(&settings, Some(&url), None, &is_over).unwrap());
            service.await_requests(1);
            (0..5).for_each(|_| service.push_tea());
            let is_whole = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                server.await_counts("stream=s", &[("#tea", 5)])
            }));
            is_over.store(true, Ordering::SeqCst);
            assert!(is_whole.is_ok());
        });
    }
}
