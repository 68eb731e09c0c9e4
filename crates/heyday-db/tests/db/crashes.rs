//! A seeded run of writes and checkpoints, broken at each of its writes, syncs, renames and removals in turn.
//! Clients try again with their keys, as `heyday send` does.

use super::*;

const REQUESTS: usize = 20;

fn small_log() -> Settings {
    Settings { log_bytes: 4_000, ..settings() }
}

/// Request `n` has `n + 1` events for an item of its own, in pieces of five, at times around a full hour.
fn request(n: usize, now: i64) -> Submission {
    let time =
        |row: usize| START - ((n * 7 + row * 13) % 30) as i64 * SECOND + if n > 4 { 20 * SECOND } else { 0 };
    let rows = Vec::from_iter(
        (0..=n).map(|row| event(format!("{n:0>40}"), time(row)).within(&["region=7", "region=IN"])),
    );
    Submission { pieces: rows.chunks(5).map(piece).collect(), ..submission(&rows, Some(&n.to_string()), now) }
}

#[track_caller]
fn check(store: &Store, acknowledged: usize, sent: usize) {
    let everything = store.counts(ask("*", 5 * MINUTE));
    for n in 0..REQUESTS {
        match everything.get(&format!("{n:0>40}")) {
            Some(&count) => assert!(count == n as u64 + 1 && n < sent, "request {n} counts {count}"),
            None => assert!(n >= acknowledged, "request {n} is lost"),
        }
    }
    assert_eq!(store.counts(ask("region=7", HOUR)), everything);
    assert_eq!(store.counts(ask("region=IN", 7 * DAY)), everything);
}

struct Run {
    disk: FakeDisk,
    random: Random,
    acknowledged: usize,
    sent: usize,
}

impl Run {
    fn new(seed: u64) -> Self {
        Self { disk: FakeDisk::default(), random: Random(seed << 32), acknowledged: 0, sent: 0 }
    }

    /// Goes on until every request is acknowledged, or until the disk fails if it `stops`.
    fn go_on(&mut self, stops: bool) -> Option<Store> {
        let store = Store::open(&self.disk, &small_log(), START + MINUTE).ok()?;
        check(&store, self.acknowledged, self.sent);
        *store.fills.lock().unwrap() = Some(self.random.clone());
        while self.acknowledged < REQUESTS && !(stops && self.disk.is_failing()) {
            // The request before is sent again too, as if its reply had been lost.
            let group = self.acknowledged.saturating_sub(1)
                ..REQUESTS.min(self.acknowledged + 1 + self.random.below(2) as usize);
            self.sent = self.sent.max(group.end);
            let outcomes = store.submit_group(group.clone().map(|n| request(n, store.now)).collect());
            for (n, written) in group.zip(outcomes).map_while(|(n, outcome)| Some((n, outcome.ok()?))) {
                assert_eq!(written.reply, Reply { accepted: n as u32 + 1, ..Reply::default() });
                assert!(written.is_repeat || n >= self.acknowledged);
                self.acknowledged = self.acknowledged.max(n + 1);
            }
            // The other stages run when the seed says, and checkpoints fall due as the uptime jumps.
            store.time.uptime_seconds.fetch_add(self.random.below(15), Ordering::SeqCst);
            for step in [Step::Count, Step::Checkpoint] {
                if self.random.one_in(2) {
                    store.db().step(step);
                }
            }
        }
        Some(store)
    }

    fn cut_power(&mut self, store: Option<Store>, keeps_some: bool) {
        self.disk.crash_after(0);
        drop(store);
        self.disk.reboot(|| keeps_some && self.random.one_in(2));
    }

    fn finish(mut self) {
        let store = self.go_on(true).unwrap();
        check(&store, REQUESTS, REQUESTS);
        check(&store.reopen(&self.disk, &small_log()), REQUESTS, REQUESTS);
    }
}

fn at_every_step(seed: u64, story: impl Fn(Run, u64)) {
    let mut whole = Run::new(seed);
    let _store = whole.go_on(true);
    assert!(whole.disk.steps() > 300 && !whole.disk.names(".log")[0].starts_with("00000000000000000000"));
    for step in 0..whole.disk.steps() {
        println!("seed {seed}, step {step}");
        story(Run::new(seed), step);
    }
}

#[test]
fn a_power_cut_at_any_step_loses_and_repeats_nothing() {
    at_every_step(1, |mut run, step| {
        run.disk.crash_after(step);
        let store = run.go_on(true);
        run.cut_power(store, false);
        run.finish();
    });
}

#[test]
fn nor_does_one_that_tears_what_was_not_synced() {
    at_every_step(2, |mut run, step| {
        run.disk.crash_after(step);
        let store = run.go_on(true);
        run.cut_power(store, true);
        run.finish();
    });
}

#[test]
fn nor_does_a_kill_and_then_a_power_cut_soon_after_the_restart() {
    at_every_step(3, |mut run, step| {
        run.disk.crash_after(step);
        drop(run.go_on(true));
        run.disk.recover();
        run.disk.crash_after(step % 23);
        let store = run.go_on(true);
        run.cut_power(store, step % 2 == 0);
        run.finish();
    });
}

#[test]
fn nor_does_a_disk_that_fails_for_a_while() {
    at_every_step(4, |mut run, step| {
        run.disk.fail_after(step, 1 + step % 5);
        let store = run.go_on(false);
        store.iter().for_each(|store| check(store, REQUESTS, REQUESTS));
        run.cut_power(store, false);
        run.finish();
    });
}

#[test]
fn a_write_that_failed_never_comes_back() {
    for step in 0..2 {
        let (disk, mut store) = Store::new(&settings());
        store.write(&[event("kept", START)]);
        disk.fail_after(step, 1);
        let refusal = store.submit(submission(&[event("refused", START)], None, START)).unwrap_err();
        assert!(matches!(&refusal, RequestError::Unavailable(cause) if cause.contains(".log")), "{refusal}");
        assert_eq!(store.total(HOUR), 1);
        drop(store);
        assert_eq!(Store::open(&disk, &settings(), START).unwrap().total(HOUR), 1);
    }
}
