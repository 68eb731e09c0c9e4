use super::*;

const HISTORY: &str = "history.sqlite";

/// Ten requests of `n + 1` events each, with a checkpoint after the first `checkpointed`.
fn filled(settings: &Settings, checkpointed: usize) -> FakeDisk {
    let (disk, mut store) = Store::new(settings);
    store.now += MINUTE;
    for n in 0..10 {
        let rows = vec![event(format!("item-{n}"), START + n as i64 * SECOND).within(&["region=IN"]); n + 1];
        store.submit(submission(&rows, Some(&n.to_string()), store.now)).unwrap();
        if n + 1 == checkpointed {
            store.checkpoint();
        }
    }
    disk
}

fn open(disk: &FakeDisk) -> Result<Store, Error> {
    Store::open(disk, &settings(), START + MINUTE)
}

fn frame_ends(bytes: &[u8]) -> Vec<usize> {
    let end = |found| match found {
        Found::Frame(header, _) => (header.position + header.len) as usize,
        other => panic!("{other:?}"),
    };
    scan(bytes, 0).map(end).collect()
}

/// Checks that the start is refused, and that only `--apply` changes that. Returns the losses.
#[track_caller]
fn mend(disk: &FakeDisk, file: &str) -> Vec<String> {
    let losses =
        |applies| Vec::from_iter(repair(disk, applies).unwrap().into_iter().map(|finding| finding.loss));
    let foreseen = losses(false);
    let error = open(disk).err().expect("the start is refused");
    assert!(matches!(&error, Error::Damaged { file: named, .. } if named.contains(file)), "{error}");
    assert_eq!(losses(true), foreseen);
    assert_eq!(losses(false), [""; 0]);
    foreseen
}

#[test]
fn a_torn_last_frame_is_cut_off_wherever_it_ends() {
    let whole = filled(&settings(), 0);
    let name = &whole.names(".log")[0];
    let ends = frame_ends(&whole.bytes(name));
    for len in (ends[8]..ends[9]).step_by(7) {
        let disk = whole.copy();
        disk.edit(name, |bytes| bytes.truncate(len));
        let mut store = open(&disk).unwrap();
        assert_eq!(store.total(HOUR), 45);
        store.write(&[event("next", START)]);
        assert_eq!(store.reopen(&disk, &settings()).total(HOUR), 46);
    }
}

#[test]
fn any_changed_byte_of_an_earlier_frame_stops_the_start_and_a_repair_loses_only_that_frame() {
    let whole = filled(&settings(), 2);
    let name = &whole.names(".log")[0];
    let ends = frame_ends(&whole.bytes(name));
    for at in ends[3]..ends[4] {
        let disk = whole.copy();
        disk.edit(name, |bytes| bytes[at] ^= 1 << (at % 8));
        assert_eq!(
            mend(&disk, name),
            ["5 events acknowledged from 2026-03-01T14:01:00Z to 2026-03-01T14:01:00Z"]
        );
        assert_eq!(open(&disk).unwrap().total(HOUR), 50);
    }
}

#[test]
fn damage_that_a_checkpoint_covers_loses_no_counts() {
    let whole = filled(&settings(), 10);
    let name = &whole.names(".log")[0];
    let ends = frame_ends(&whole.bytes(name));
    let disk = whole.copy();
    disk.edit(name, |bytes| bytes[ends[3] + 60] ^= 1);
    assert_eq!(mend(&disk, name), ["no counts: a checkpoint holds them"]);
    assert_eq!(open(&disk).unwrap().total(HOUR), 55);

    // A log that ends before its checkpoint is not torn: something after it may be gone too.
    for len in [0, ends[5], ends[9] - 1] {
        let disk = whole.copy();
        disk.edit(name, |bytes| bytes.truncate(len));
        assert!(mend(&disk, ".log")[0].starts_with("any events since the last checkpoint"));
        let mut store = open(&disk).unwrap();
        store.write(&[event("next", START)]);
        assert_eq!(store.reopen(&disk, &settings()).total(HOUR), 56);
    }
}

#[test]
fn a_missing_or_shortened_segment_is_damage() {
    let (whole, mut store) = Store::new(&settings());
    for hour in 0..3 {
        store.now = START + (hour - 2) * 2 * HOUR + 10 * HOUR;
        store.write(&vec![event("a", START); 1 << hour]);
    }
    drop(store);
    let name = &whole.names(".log")[1];
    for is_missing in [true, false] {
        let disk = whole.copy();
        if is_missing {
            disk.remove(name).unwrap()
        } else {
            disk.edit(name, |bytes| bytes.truncate(60))
        }
        assert!(mend(&disk, &name[..20])[0].starts_with("2 events"));
        assert_eq!(open(&disk).unwrap().total(DAY), 5);
    }
}

#[test]
fn a_changed_byte_of_the_history_never_gives_a_wrong_count() {
    let whole = filled(&settings(), 8);
    let (bytes, truth) = (whole.bytes(HISTORY), open(&whole.copy()).unwrap().counts(ask("*", HOUR)));
    let mut refused = 0;
    for at in (0..bytes.len()).filter(|&at| bytes[at] != 0).step_by(9) {
        let disk = whole.copy();
        disk.edit(HISTORY, |bytes| bytes[at] ^= 1 << (at % 8));
        if open(&disk.copy()).is_err() {
            refused += 1;
            // A flipped version cannot be told from a later one.
            if matches!(open(&disk.copy()), Err(Error::Newer { .. })) {
                continue;
            }
            assert!(mend(&disk, HISTORY)[0].starts_with("nothing: the log is whole"), "byte {at}");
        }
        let store = open(&disk).unwrap();
        for (scope, window) in [("*", 5 * MINUTE), ("region=IN", HOUR), ("*", DAY)] {
            assert_eq!(store.counts(ask(scope, window)), truth, "byte {at}");
        }
    }
    assert!(refused > 100);
}

/// A history whose log has been trimmed, with one summary changed.
fn with_a_bad_segment() -> FakeDisk {
    spoil_a_segment(filled(&Settings { log_bytes: 1_600, ..settings() }, 10))
}

fn spoil_a_segment(disk: FakeDisk) -> FakeDisk {
    let history = disk.database(HISTORY).unwrap();
    let first_five_seconds = "SELECT min(id) FROM packs WHERE seconds = 5";
    history
        .execute(&format!("UPDATE summaries SET seal = 1 WHERE pack = ({first_five_seconds})"), ())
        .unwrap();
    disk
}

#[test]
fn without_the_whole_log_a_repair_keeps_every_sound_segment_and_the_keys() {
    let disk = with_a_bad_segment();
    assert_eq!(mend(&disk, HISTORY), ["counts of `events` in the 5 s from 2026-03-01T14:00:00Z"]);
    let mut store = open(&disk).unwrap();
    assert!(store.total(HOUR) == 55 && (40..55).contains(&store.total(5 * MINUTE)));
    assert!(store.submit(submission(&[event("item-0", START)], Some("0"), store.now)).unwrap().is_repeat);
}

#[test]
fn a_log_that_was_repaired_is_never_taken_for_whole() {
    let disk = filled(&settings(), 10);
    let name = &disk.names(".log")[0];
    let ends = frame_ends(&disk.bytes(name));
    disk.edit(name, |bytes| bytes[ends[3] + 60] ^= 1);
    mend(&disk, name);
    let disk = spoil_a_segment(disk);
    assert!(mend(&disk, HISTORY)[0].starts_with("counts of `events` in the 5 s"));
    assert_eq!(open(&disk).unwrap().total(HOUR), 55);
}

#[test]
fn a_repair_that_is_cut_short_can_be_run_again() {
    let (whole, done) = (with_a_bad_segment(), with_a_bad_segment());
    repair(&done, true).unwrap();
    for step in 0..done.steps() - whole.steps() {
        let disk = whole.copy();
        disk.crash_after(step);
        repair(&disk, true).ok();
        disk.reboot(|| false);
        repair(&disk, true).unwrap();
        assert_eq!(open(&disk).unwrap().total(HOUR), 55, "step {step}");
    }
}

#[test]
fn a_row_that_goes_missing_under_a_running_store_is_an_error_not_a_zero() {
    let folder = tempfile::tempdir().unwrap();
    let disk = Arc::new(Folder::lock(folder.path()).unwrap());
    let db = Db::open(disk.clone(), Arc::new(settings())).unwrap();
    db.write(submission(&[event("a", wall_clock())], None, wall_clock()), |outcome| assert!(outcome.is_ok()));
    db.close();
    disk.database(HISTORY).unwrap().execute("DELETE FROM summaries", ()).unwrap();
    let refusal = db.query(&ask("*", HOUR), &Starts::default()).err().unwrap();
    assert!(
        refusal.to_string().contains("history.sqlite is damaged")
            && refusal.to_string().contains("heyday repair")
    );
}

#[test]
fn a_newer_format_is_refused_and_not_repaired() {
    let disk = filled(&settings(), 5);
    disk.database(HISTORY).unwrap().pragma_update(None, "user_version", 99).unwrap();
    assert!(matches!(open(&disk), Err(Error::Newer { version: 99, .. })));
    assert!(matches!(repair(&disk, true), Err(Error::Newer { .. })));
}
