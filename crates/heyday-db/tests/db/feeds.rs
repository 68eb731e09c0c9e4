//! Workers' summaries, and the offsets that are stored with their counts.

use super::*;

const BATCHES: i64 = 12;
/// That of version 1 after three batches. Every later release must open it, so it is never made again.
const LOG: (&str, &[u8]) = ("00000000000000000000-1772373600.log", include_bytes!("version-1/fed-log"));

/// Batch `n` has `n + 1` posts by `ann`, which all count.
fn batch(n: i64) -> Vec<Record> {
    let mut posts = piece(&vec![event(n, START - n * SECOND).within(&["region=IN"]); n as usize + 1]);
    (0..=n).for_each(|_| posts.users.push(b"ann"));
    let aggregates = aggregate::encode(&[posts], Policy::USUAL, true, START);
    let unpack = |bytes: &Vec<u8>| aggregate::decode(bytes, "events", START).unwrap().records;
    let progress = Progress { source: "topic".into(), offsets: [(7, n + 1)].into() };
    aggregates.iter().flat_map(unpack).map(Record::Batch).chain([Record::Offsets(progress)]).collect()
}

/// Returns the stored offset, once the counts are seen to agree with it.
#[track_caller]
fn check(store: &Store) -> i64 {
    let next = store.db().offsets().get("topic").map_or(0, |offsets| offsets[&7]);
    let expected = BTreeMap::from_iter((0..next).map(|n| (n.to_string(), n as u64 + 1)));
    ["*", "region=IN"].into_iter().for_each(|scope| assert_eq!(store.counts(ask(scope, HOUR)), expected));
    next
}

/// Reads on from the stored offset, until the disk fails.
fn feed(disk: &FakeDisk, until: i64) -> Option<Store> {
    let store = Store::open(disk, &settings(), START).ok()?;
    *store.fills.lock().unwrap() = Some(Random(5 << 32));
    for n in check(&store)..until {
        if store.db().write_records(batch(n)).is_err() {
            break;
        }
    }
    Some(store)
}

#[test]
fn offsets_and_counts_agree_after_a_power_cut_at_any_step() {
    let whole = FakeDisk::default();
    let _store = feed(&whole, BATCHES);
    for step in 0..whole.steps() {
        let (disk, mut random) = (FakeDisk::default(), Random(step << 32));
        disk.crash_after(step);
        drop(feed(&disk, BATCHES));
        disk.reboot(|| random.one_in(2));
        assert_eq!(check(&feed(&disk, BATCHES).unwrap()), BATCHES, "step {step}");
    }
}

#[test]
fn a_ban_takes_nothing_back_for_a_sample() {
    let mut store = feed(&FakeDisk::default(), BATCHES).unwrap();
    store.command(Action::Ban { user_id: "ann".into() }).unwrap();
    store.checkpoint();
    assert_eq!(check(&store), BATCHES);
}

#[test]
fn a_workers_samples_of_a_banned_user_are_logged_as_banned() {
    let (disk, mut store) = Store::new(&settings());
    store.command(Action::Ban { user_id: "ann".into() }).unwrap();
    store.db().write_records(batch(0)).unwrap();
    let log = Disk::read(&disk, LOG.0).unwrap();
    let Some(Found::Frame(_, payload)) = scan(&log, 0).last() else { panic!("no frame") };
    let records = Record::read_all(payload).unwrap();
    let samples = records.iter().filter_map(Record::batch).find(|it| matches!(it.form, Form::Samples { .. }));
    assert_eq!(samples.unwrap().events.verdicts, [heyday_core::Verdict::Banned]);
}

#[test]
fn a_lifted_ban_covers_only_what_was_sent_during_it_whenever_that_is_read() {
    let mut events = piece(&Vec::from_iter((0..5).map(|item| event(item, START))));
    (0..5).for_each(|_| events.users.push(b"ann"));
    let sent = Vec::from_iter((0..5).map(|n| START + (2 * n - 1) * SECOND));
    let read = Record::Batch(LoggedBatch {
        stream: "events".into(),
        arrival: START,
        events,
        sent,
        ..LoggedBatch::default()
    });
    let command = |n: i64| {
        let user_id = "ann".into();
        let actions = vec![if n % 2 == 0 { Action::Ban { user_id } } else { Action::Unban { user_id } }];
        let command = ModerationCommand { actions, ..ModerationCommand::default() };
        Record::Command(LoggedCommand { stream: "events".into(), time: START + 2 * n * SECOND, command })
    };
    // A replica that has yet to hear of an unban drops what was sent after it.
    let cases: [&[&str]; 5] = [&["0", "2", "4"], &["0"], &["0", "2", "4"], &["0", "2"], &["0", "2", "4"]];
    for (read_before, checkpoints) in (0..5).flat_map(|at| (0..32).map(move |bits| (at, bits))) {
        let counted = BTreeMap::from_iter(cases[read_before].iter().map(|&item| (item.to_owned(), 1)));
        let mut store = Store::open(&FakeDisk::default(), &settings(), START).unwrap();
        let mut records = Vec::from_iter((0..4).map(command));
        records.insert(read_before, read.clone());
        for (step, record) in records.into_iter().enumerate() {
            store.db().write_records(vec![record]).unwrap();
            (checkpoints >> step & 1 == 1).then(|| store.checkpoint());
        }
        store.checkpoint();
        assert_eq!(store.counts(ask("*", HOUR)), counted, "{read_before} {checkpoints}");
    }
}

#[test]
fn version_1_of_the_log_keeps_its_sums_and_offsets() {
    let disk = FakeDisk::default();
    disk.edit(LOG.0, |bytes| bytes.extend(LOG.1));
    assert_eq!(check(&Store::open(&disk, &settings(), START).unwrap()), 3);
}
