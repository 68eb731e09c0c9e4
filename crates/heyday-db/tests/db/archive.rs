//! The database's side of the archive: what waits in the log, and recounts that take the place of segments.

use heyday_core::{Resolution, Verdict};
use heyday_sketch::{Entry, Summary};

use super::bans::by_users;
use super::*;

fn archiving() -> Settings {
    Settings { has_archive: true, log_bytes: 1_000_000, ..settings() }
}

/// Archives the oldest run, and returns its source and its records.
fn take(store: &Store) -> Option<(String, Vec<LoggedBatch>)> {
    let (archive_cursor, mut all) = (store.db().archive_cursor().unwrap(), Vec::new());
    let (source, positions) = archive_cursor.next()?;
    let end = archive_cursor.read(positions, |_, records| {
        all.extend(records.iter().filter_map(Record::batch).cloned());
        Ok::<_, Error>(true)
    });
    archive_cursor.advance(end.unwrap(), BTreeMap::new()).unwrap();
    Some((source, all))
}

fn rows(records: &[LoggedBatch]) -> usize {
    records.iter().map(|record| record.events.rows()).sum()
}

#[test]
fn the_log_keeps_what_is_not_archived_and_refuses_writes_when_that_fills_it() {
    let (disk, mut store) = Store::new(&archiving());
    let (batch, mut written) = (Vec::from_iter((0..1_000).map(|n| event(n, START))), 0);
    let refusal = loop {
        match store.submit(submission(&batch, None, START)) {
            Ok(_) => written += batch.len(),
            Err(refusal) => break refusal,
        }
        store.checkpoint();
    };
    assert!(refusal.to_string().contains("--log-size") && written > 50_000);
    store.command(Action::Ban { user_id: "commands still go through".into() }).unwrap();
    store.wait(2 * DAY);
    let mut store = store.reopen(&disk, &archiving());
    let unarchived = Store::open(&disk.copy(), &settings(), store.now).err().unwrap();
    assert!(matches!(unarchived, Error::Unarchived { events, .. } if events == written));

    let (first, records) = take(&store).unwrap();
    assert_eq!(rows(&records), written);
    store.write(&[event("more", store.now)]);
    let (second, records) = take(&store).unwrap();
    assert!(first != second && rows(&records) == 1 && take(&store).is_none());
    store.checkpoint();
    assert!(disk.names(".log").len() <= 2);

    // What comes while there is no archive is taken later, and nothing twice.
    let mut store = store.reopen(&disk, &settings());
    store.write(&[event("a", store.now), event("b", store.now)]);
    let store = store.reopen(&disk, &settings()).reopen(&disk, &archiving());
    assert_eq!(rows(&take(&store).unwrap().1), 2);
}

#[test]
fn on_a_full_disk_it_opens_and_logs_nothing_until_its_run_has_a_name() {
    let (disk, mut store) = Store::new(&archiving());
    store.write(&[event("a", START)]);
    drop(store);
    disk.set_full(true);
    let mut store = Store::open(&disk, &archiving(), START + 1).unwrap();
    assert!(store.submit(submission(&[event("b", START)], None, START)).is_err() && store.total(HOUR) == 1);
    disk.set_full(false);
    store.write(&[event("b", START), event("c", START)]);
    let store = store.reopen(&disk, &archiving());
    let [first, second] = [(); 2].map(|()| take(&store).unwrap());
    assert!(first.0 != second.0 && [rows(&first.1), rows(&second.1)] == [1, 2]);
}

#[test]
fn the_log_says_which_weights_were_rejected() {
    let (_, store) = Store::new(&archiving());
    let heavy = Vec::from_iter((0..5).map(|n| Event { weight: 1 << 53, ..event(n, START) }));
    let group = vec![submission(&heavy, None, START); 2];
    let replies = store.submit_group(group).into_iter().map(|it| it.unwrap().reply);
    assert_eq!(
        Vec::from_iter(replies.map(|it| (it.accepted, it.rejected, it.filtered))),
        [(5, 0, 0), (3, 2, 0)]
    );
    let records = take(&store).unwrap().1;
    assert_eq!(records[1].events.verdicts[2..], [Verdict::Counted, Verdict::TooHeavy, Verdict::TooHeavy]);
    assert_eq!(store.total(HOUR), 8 << 53);
}

impl Store {
    fn write_as(&mut self, user: &str, item: &str, how_many: usize) {
        let rows = vec![(user.into(), event(item, START)); how_many];
        self.submit(by_users(&rows, None, self.now)).unwrap();
    }

    fn pin(&mut self) -> Pin {
        self.checkpoint();
        self.db().pin("events", START / HOUR).unwrap().unwrap()
    }

    /// As if a recount had found only so many of `a`.
    fn swap(&mut self, pin: &Pin, count: u64) -> Result<bool, Error> {
        let summary =
            Summary::from_entries(count, 0, [Entry { key: b"a", lower: count, upper: count }]).unwrap();
        let parts =
            Resolution::ALL.map(|resolution| Ok((resolution.bucket_of(START), "*".into(), summary.clone())));
        let recounted = Recounted { at: Some(self.now), ..Recounted::default() };
        let note = |recounts: &mut Recounts| drop(recounts.hours.insert(pin.hour, recounted));
        let outcome = self.db().swap(pin, parts.into_iter(), note);
        self.db().unpin().unwrap();
        outcome
    }

    /// The count of `a`, which the minutes and the hour must agree on, and whether a recount is pending.
    fn state(&self) -> (u64, Option<bool>) {
        let [by_minute, by_hour] = [2 * HOUR, DAY].map(|window| self.counts(ask("*", window))["a"]);
        assert_eq!(by_minute, by_hour);
        let reconciled = self.list(ask("*", DAY), 1).unwrap().0.reconciled;
        assert!(reconciled.is_none_or(|it| it.until == START + HOUR));
        (by_hour, reconciled.map(|it| it.is_pending))
    }
}

fn closed_hour() -> (FakeDisk, Store) {
    let (disk, mut store) = Store::new(&archiving());
    store.write_as("ann", "a", 10);
    store.now += HOUR + 10 * MINUTE;
    (disk, store)
}

#[test]
fn events_that_come_during_or_after_a_recount_still_count() {
    let (disk, mut store) = closed_hour();
    let pin = store.pin();
    // So many checkpoints would merge the hour's segments.
    for _ in 0..12 {
        store.write_as("bob", "a", 1);
        store.checkpoint();
    }
    store.write_as("bob", "a", 1);
    assert_eq!(store.state(), (23, None));
    assert!(store.swap(&pin, 7).unwrap());
    assert_eq!(store.state(), (20, Some(true)));
    let mut store = store.reopen(&disk, &archiving());
    store.checkpoint();
    assert_eq!(store.state(), (20, Some(true)));

    let (pin, mut live) = (store.pin(), Vec::new());
    let note = |_, _: &str, published: Summary, _| {
        live.push(published.total());
        Ok::<_, Error>(())
    };
    assert!(store.db().each_live(&pin, note).unwrap());
    assert!(live == [13, 13] && store.swap(&pin, 19).unwrap());
    assert_eq!(store.state(), (19, Some(false)));
}

#[test]
fn a_ban_during_a_recount_holds_and_one_after_it_asks_for_another() {
    let (_, mut store) = closed_hour();
    store.write_as("bob", "a", 4);
    let pin = store.pin();
    store.command(Action::Ban { user_id: "bob".into() }).unwrap();
    store.checkpoint();
    assert_eq!(store.state(), (10, None));
    assert!(!store.swap(&pin, 12).unwrap());
    assert_eq!(store.state(), (10, None));

    let pin = store.pin();
    assert!(pin.banned == ["bob"] && store.swap(&pin, 8).unwrap());
    store.command(Action::Ban { user_id: "ann".into() }).unwrap();
    store.checkpoint();
    assert_eq!(store.state(), (8, Some(true)));
}

#[test]
fn a_crash_at_any_step_of_a_swap_leaves_the_old_segments_or_the_new() {
    for steps in 0.. {
        let (disk, mut store) = closed_hour();
        let (pin, now) = (store.pin(), store.now);
        disk.crash_after(steps);
        let (is_swapped, has_crashed) = (store.swap(&pin, 7).is_ok(), disk.is_failing());
        drop(store);
        disk.reboot(|| steps % 2 == 0);
        let state = Store::open(&disk, &archiving(), now).unwrap().state();
        assert!(state == (7, Some(false)) || (!is_swapped && state == (10, None)), "{steps}: {state:?}");
        if !has_crashed {
            return assert!(is_swapped && steps > 2);
        }
    }
}

#[test]
fn after_a_crash_nothing_is_pinned_until_the_replayed_events_are_in_segments() {
    let (disk, mut store) = closed_hour();
    store.checkpoint();
    store.write_as("bob", "a", 100);
    let mut store = store.reopen(&disk, &archiving());
    assert!(store.db().pin("events", START / HOUR).unwrap().is_none());
    let pin = store.pin();
    assert_eq!(store.db().counted(&pin).unwrap(), 110);
}
