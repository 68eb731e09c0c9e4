//! The cap and bans, held to a plain model, through failures and restarts.

use heyday_core::Verdict;

use super::*;

fn capped() -> Settings {
    let policy = Policy { per_user: Some(3), ..Policy::USUAL.clone() };
    Settings { policies: [("events".into(), policy)].into(), ..settings() }
}

pub fn by_users(rows: &[(String, Event)], key: Option<&str>, now: i64) -> Submission {
    let mut submission = submission(&Vec::from_iter(rows.iter().map(|(_, event)| event.clone())), key, now);
    rows.iter().for_each(|(user, _)| submission.pieces[0].users.push(user.as_bytes()));
    submission
}

/// Returns how many bounds were not exact.
fn random_story(seed: u64, memory_bytes: usize) -> usize {
    let (settings, mut random) = (Settings { memory_bytes, ..capped() }, Random(seed << 32));
    let (disk, mut store) = Store::new(&settings);
    let (mut counted, mut banned, mut inexact) = (Vec::<(String, Event)>::new(), Vec::new(), 0);
    for step in 0..40 {
        store.now += random.micros_below(|_| 10 * MINUTE);
        let row = |_| {
            let time = store.now
                - random.micros_below(|random| [MINUTE, 3 * HOUR, 3 * DAY][random.below(3) as usize]);
            let event = Event { weight: 1 + random.below(3), ..event(random.zipf(400), time) };
            (
                random.zipf(30).to_string(),
                event.within(&["region=7", "region=IN"][random.below(3) as usize..]),
            )
        };
        let (rows, position) = (Vec::from_iter((0..300).map(row)), store.db().stats().log_position);
        store.submit(by_users(&rows, None, store.now)).unwrap();
        // The verdicts are the log's, since a small cap forgets.
        let name = disk.names(".log").pop().unwrap();
        let bytes = disk.open(&name).unwrap().read_all().unwrap();
        let Some(Found::Frame(header, payload)) = scan(&bytes, name[..20].parse().unwrap()).last() else {
            panic!("no frame")
        };
        let events = Record::read_all(payload).unwrap()[0].batch().unwrap().events.clone();
        assert!(
            header.position == position
                && rows
                    .iter()
                    .zip(0..)
                    .all(|(row, n)| banned.contains(&row.0) == (events.verdict(n) == Verdict::Banned))
        );
        counted.extend(
            rows.into_iter()
                .zip(0..)
                .filter(|&(_, n)| events.verdict(n) == Verdict::Counted)
                .map(|(row, _)| row),
        );

        store.now += 1;
        let user_id = random.zipf(30).to_string();
        match random.below(6) {
            0 | 1 => {
                store.command(Action::Ban { user_id: user_id.clone() }).unwrap();
                banned.push(user_id);
            }
            2 => banned.drain(..).for_each(|user_id| _ = store.command(Action::Unban { user_id }).unwrap()),
            _ => _ = store.db().step(Step::SaveSamples),
        }
        if random.one_in(4) {
            store = store.reopen(&disk, &settings);
        }
        if step % 3 > 0 {
            continue;
        }
        store.checkpoint();
        for (scope, window) in [("*", 5 * MINUTE), ("region=IN", 2 * HOUR), ("region=7", DAY), ("*", 7 * DAY)]
        {
            let ((frame, list), mut truth) =
                (store.list(ask(scope, window), 1_000).unwrap(), BTreeMap::<&[u8], u64>::new());
            let is_in = |event: &Event| {
                frame.times.as_ref().unwrap().contains(&event.time)
                    && (scope == "*" || event.scopes.iter().any(|its| its == scope))
            };
            counted
                .iter()
                .filter(|(user, event)| is_in(event) && !banned.contains(user))
                .for_each(|(_, event)| *truth.entry(event.item.as_bytes()).or_default() += event.weight);
            assert_eq!(list.total, truth.values().sum::<u64>());
            for item in &list.items {
                assert!(
                    (item.lower..=item.upper).contains(&truth.remove(&*item.key).unwrap_or(0))
                        && item.upper > 0
                );
                inexact += usize::from(item.lower < item.upper);
            }
            assert!(truth.values().all(|&count| count <= list.others_at_most));
        }
    }
    inexact
}

#[test]
fn a_ban_takes_back_exactly_what_was_counted_and_an_unban_restores_it() {
    assert_eq!((0..3).map(|seed| random_story(seed, 512_000_000)).sum::<usize>(), 0);
}

#[test]
fn bounds_stay_true_when_it_is_taken_from_buckets_that_were_cut() {
    assert!((3..6).map(|seed| random_story(seed, 100_000)).sum::<usize>() > 0);
}

#[test]
fn a_power_cut_at_any_step_neither_loses_a_ban_nor_shifts_the_cap() {
    let rows = ["ann", "ann", "bob"].map(|user| (user.to_owned(), event("tea", START)));
    let story = |store: &mut Store| {
        for key in ["1", "2"] {
            store.submit(by_users(&rows, Some(key), START)).ok()?;
            store.db().step(Step::SaveSamples);
        }
        store.command(Action::Ban { user_id: "bob".into() }).ok()?;
        store.db().flush().ok()
    };
    let (disk, mut store) = Store::new(&capped());
    let first = disk.steps();
    story(&mut store).unwrap();
    for step in 0..disk.steps() - first {
        let (disk, mut store) = Store::new(&capped());
        disk.crash_after(step);
        story(&mut store);
        let mut store = store.reopen(&disk, &capped());
        story(&mut store).unwrap();
        assert_eq!(store.total(HOUR), 3, "step {step}");
    }
}

#[test]
fn a_write_that_failed_does_not_use_up_the_cap() {
    let (disk, mut store) = Store::new(&capped());
    let rows = vec![("ann".to_owned(), event("tea", START)); 2];
    disk.fail_after(0, 1);
    store.submit(by_users(&rows, None, START)).unwrap_err();
    let filtered = [(); 2].map(|()| store.submit(by_users(&rows, None, START)).unwrap().reply.filtered);
    assert_eq!((filtered, store.total(HOUR)), ([0, 1], 3));
}

#[test]
fn a_damaged_sample_store_is_learnt_again_from_the_log() {
    let (disk, mut store) = Store::new(&capped());
    let rows = vec![("ann".to_owned(), event("tea", START)); 2];
    store.submit(by_users(&rows, None, START)).unwrap();
    store.db().step(Step::SaveSamples);
    store.checkpoint();
    disk.edit("recall", |bytes| bytes[9] ^= 1);
    assert_eq!(
        store.reopen(&disk, &capped()).submit(by_users(&rows, None, START)).unwrap().reply.filtered,
        1
    );
}
