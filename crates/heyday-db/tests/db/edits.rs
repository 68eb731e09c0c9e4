//! Edits and deletions of posts, held to a plain model, through bans, aliases, failures and restarts.

use heyday_core::{BatchBuilder, RowValues, Withdrawal};

use super::*;

#[derive(Clone, Debug)]
struct Post {
    id: String,
    user: String,
    time: i64,
    terms: Vec<String>,
    region: &'static str,
    is_private: bool,
}

fn post(id: impl ToString, user: &str, text: &str) -> Post {
    let terms = text.split_whitespace().map(String::from).collect();
    Post {
        id: id.to_string(),
        user: user.into(),
        time: START - MINUTE,
        terms,
        region: "IN",
        is_private: false,
    }
}

fn batch(posts: &[Post]) -> Batch {
    let mut builder = BatchBuilder::default();
    for post in posts {
        if post.is_private {
            let withdrawal = Withdrawal { rows_before: builder.rows(), id: post.id.as_bytes().into() };
            builder.batch.withdrawals.push(withdrawal);
            continue;
        }
        post.terms.iter().for_each(|term| builder.batch.items.push(term.as_bytes()));
        builder.batch.minhashes.push(0);
        let name = format!("region={}", post.region);
        let scope = builder.find_scope(0, name.as_bytes(), |it| it.add_scope(name.as_str().into(), NO_SCOPE));
        builder.set_scope(0, scope);
        let [user, id] = [&post.user, &post.id].map(|text| Some(text.as_bytes()));
        builder.end_row(RowValues { time: Some(post.time), user, id, ..RowValues::default() });
    }
    builder.finish()
}

impl Store {
    fn try_post(&mut self, posts: &[Post]) -> Outcome {
        let pieces = posts.chunks(7).map(batch).collect();
        self.submit(Submission {
            stream: "events".into(),
            arrival: self.now,
            pieces,
            ending: Ending::default(),
        })
    }

    fn post(&mut self, posts: &[Post]) -> Reply {
        self.try_post(posts).unwrap().reply
    }

    fn delete(&mut self, id: impl ToString) {
        self.command(Action::DeletePost { id: id.to_string() }).unwrap();
    }

    fn shown(&self) -> String {
        let counts = self.counts(ask("*", DAY));
        Vec::from_iter(counts.iter().map(|(term, count)| format!("{term} {count}"))).join(", ")
    }

    fn settled(&mut self) -> String {
        self.checkpoint();
        self.shown()
    }
}

fn random_story(seed: u64) {
    let policy = Policy { per_user: Some(0), ..Policy::USUAL.clone() };
    // A log file lasts an hour, so that most posts are found in closed ones.
    let settings = Settings { policies: [("events".into(), policy)].into(), ..settings() };
    let mut random = Random(seed << 32);
    let (disk, mut store) = Store::new(&settings);
    let mut posts = BTreeMap::<String, Post>::new();
    let (mut deleted, mut banned) = (Vec::new(), Vec::new());
    for step in 0..60 {
        store.now += random.micros_below(|_| 30 * MINUTE);
        *store.fills.lock().unwrap() = Some(Random(seed + step));
        let mut sent = Vec::new();
        for _ in 0..20 {
            let id = random.below(150).to_string();
            let mut terms = Vec::from_iter((0..random.below(4)).map(|_| format!("t{}", random.zipf(9))));
            terms.sort();
            terms.dedup();
            let new = Post {
                user: (id.len() + id.bytes().map(usize::from).sum::<usize>() % 5).to_string(),
                time: store.now - 1 - random.micros_below(|_| 3 * HOUR),
                region: ["IN", "JP"][random.below(2) as usize],
                is_private: random.one_in(10),
                terms,
                id,
            };
            sent.push(match (posts.get(&new.id), random.below(3)) {
                (Some(old), 0) => old.clone(),
                (Some(old), 1) => Post { time: old.time, ..new },
                _ => new,
            });
        }
        sent.retain(|post| !banned.contains(&post.user));
        store.post(&sent);
        for post in sent.into_iter().filter(|post| !deleted.contains(&post.id)) {
            if post.is_private {
                posts.remove(&post.id)
            } else {
                posts.insert(post.id.clone(), post)
            };
        }
        store.now += 1;
        let user_id = (1 + random.below(7)).to_string();
        match random.below(8) {
            0 => {
                store.command(Action::Ban { user_id: user_id.clone() }).unwrap();
                banned.push(user_id);
            }
            1 => banned.drain(..).for_each(|user_id| _ = store.command(Action::Unban { user_id }).unwrap()),
            2 => store = store.reopen(&disk, &settings),
            _ => {}
        }
        if random.one_in(2) {
            deleted.push(random.below(150).to_string());
            store.delete(deleted.last().unwrap());
            posts.remove(deleted.last().unwrap());
        }
        if step % 3 > 0 {
            continue;
        }
        store.checkpoint();
        for (scope, window) in [("*", HOUR), ("region=IN", 2 * HOUR), ("*", 2 * DAY)] {
            let times = store.list(ask(scope, window), 1).unwrap().0.times.unwrap();
            let mut truth = BTreeMap::new();
            for post in
                posts.values().filter(|post| times.contains(&post.time) && !banned.contains(&post.user))
            {
                for term in post.terms.iter().filter(|_| scope == "*" || scope.ends_with(post.region)) {
                    *truth.entry(term.clone()).or_default() += 1;
                }
            }
            assert_eq!(store.counts(ask(scope, window)), truth, "seed {seed}, step {step}, {scope}");
        }
    }
    assert!(disk.names(".ids").len() > 5);
}

#[test]
fn the_counts_are_those_of_each_posts_last_version() {
    (0..24).for_each(random_story);
}

#[test]
fn a_post_never_counts_twice_while_its_edit_waits() {
    let (_, mut store) = Store::new(&settings());
    store.post(&[post(1, "ann", "tea milk")]);
    assert_eq!(store.post(&[post(1, "ann", "tea milk")]).filtered, 1);
    assert_eq!(store.post(&[post(1, "ann", "tea lemon")]).accepted, 1);
    assert_eq!(store.shown(), "milk 1, tea 1");

    store.time.uptime_seconds.store(5, Ordering::SeqCst);
    for step in [Step::Write, Step::Count, Step::Checkpoint] {
        store.db().step(step);
    }
    assert_eq!(store.shown(), "lemon 1, tea 1");
}

#[test]
fn edits_neither_use_up_the_cap_nor_get_round_it() {
    let (_, mut store) = Store::new(&settings());
    for n in 0..6 {
        store.post(&[post(1, "ann", &format!("tea v{n}"))]);
    }
    store.post(&[post(2, "ann", "tea"), post(3, "ann", "tea"), post(4, "ann", "milk")]);
    store.post(&[post(4, "ann", "milk tea")]);
    assert_eq!(store.settled(), "milk 1, tea 3, v5 1");
}

#[test]
fn a_retracted_post_gives_back_its_place_in_the_cap_also_across_a_restart() {
    let (disk, mut store) = Store::new(&settings());
    store.post(&[1, 2, 3].map(|id| post(id, "ann", "tea")));
    store.post(&[Post { is_private: true, ..post(1, "ann", "") }, post(2, "ann", "milk")]);
    let mut store = store.reopen(&disk, &settings());
    assert_eq!(store.post(&[1, 2].map(|id| post(id, "ann", "tea"))).accepted, 2);
    let mut store = store.reopen(&disk, &settings());
    assert_eq!(store.post(&[post(4, "ann", "tea")]).filtered, 1);
    assert_eq!(store.settled(), "tea 3");
}

#[test]
fn an_unban_restores_a_post_that_was_edited_meanwhile_and_none_that_was_new() {
    let (_, mut store) = Store::new(&settings());
    store.post(&[post(1, "ann", "tea")]);
    store.now += 1;
    store.command(Action::Ban { user_id: "ann".into() }).unwrap();
    for text in ["tea milk", "tea lemon"] {
        store.now += 1;
        assert_eq!(store.post(&[post(1, "ann", text), post(2, "ann", text)]).filtered, 2);
    }
    assert_eq!(store.settled(), "");
    store.now += 1;
    store.command(Action::Unban { user_id: "ann".into() }).unwrap();
    assert_eq!(store.settled(), "lemon 1, tea 1");
    store.delete(1);
    assert_eq!(store.settled(), "");
}

#[test]
fn a_frame_of_more_edits_than_are_looked_up_at_once_counts_each_last_version() {
    let (_, mut store) = Store::new(&settings());
    let all = |text: &str| Vec::from_iter((0..20_000).map(|id| post(id, "", text)));
    store.post(&all("tea"));
    assert_eq!(store.post(&[all("lemon"), all("milk")].concat()).accepted, 20_000);
    assert_eq!(store.settled(), "milk 20000");
}

#[test]
fn a_deletion_and_an_alias_in_one_checkpoint_leave_exact_bounds() {
    let (_, mut store) = Store::new(&settings());
    store.post(&[1, 2, 3].map(|id| post(id, "", "tea chai")));
    store.checkpoint();
    store.delete(1);
    store.command(Action::Alias { term: "chai".into(), to: "tea".into() }).unwrap();
    store.checkpoint();
    let items = store.list(ask("*", HOUR), 5).unwrap().1.items;
    assert_eq!((items[0].lower, items[0].upper), (2, 2));
}

#[test]
fn a_deleted_post_stays_out_even_if_it_comes_after_its_deletion() {
    let (disk, mut store) = Store::new(&settings());
    store.post(&[post(1, "ann", "tea"), post(2, "bob", "milk")]);
    store.delete(1);
    store.delete(3);
    let mut store = store.reopen(&disk, &settings());
    assert_eq!(store.post(&[post(1, "ann", "tea"), post(3, "cy", "tea")]).filtered, 2);
    assert_eq!(store.settled(), "milk 1");
}

#[test]
fn an_alias_counts_only_the_last_versions_together() {
    let (_, mut store) = Store::new(&settings());
    store.post(&[post(1, "ann", "tea chai"), post(2, "bob", "tea chai"), post(3, "cy", "tea")]);
    store.delete(1);
    store.checkpoint();
    store.command(Action::Alias { term: "chai".into(), to: "tea".into() }).unwrap();
    store.checkpoint();
    store.post(&[post(3, "cy", "tea chai"), post(2, "bob", "chai")]);
    store.checkpoint();
    let items = store.list(ask("*", HOUR), 5).unwrap().1.items;
    assert_eq!(Vec::from_iter(items.iter().map(|it| (&*it.key, it.lower, it.upper))), [(&b"tea"[..], 2, 2)]);
}

#[test]
fn a_missing_or_damaged_index_is_made_again() {
    let (disk, mut store) = Store::new(&settings());
    for id in 0..3 {
        store.post(&[post(id, "ann", "tea")]);
        store.wait(HOUR);
    }
    let names = disk.names(".ids");
    disk.remove(&names[0]).and_then(|()| disk.sync()).unwrap();
    disk.edit(&names[1], |bytes| bytes[14] ^= 1);
    let mut store = store.reopen(&disk, &settings());
    store.post(&Vec::from_iter((0..3).map(|id| post(id, "ann", "milk"))));
    assert_eq!(store.settled(), "milk 3");
}

#[test]
fn a_deletion_reaches_posts_whose_filters_no_longer_fit() {
    let settings = Settings { memory_bytes: 100_000, ..settings() };
    let (_, mut store) = Store::new(&settings);
    for hundreds in 0..25 {
        store.post(&Vec::from_iter((0..100).map(|n| post(100 * hundreds + n, "", "tea"))));
    }
    store.delete(0);
    assert_eq!(store.post(&[post(2_400, "", "tea")]).filtered, 1);
    assert_eq!(store.settled(), "tea 2499");
}

#[test]
fn a_power_cut_at_any_step_takes_back_each_post_once() {
    let story = |store: &mut Store| {
        store.try_post(&[post(1, "ann", "tea"), post(2, "bob", "tea"), post(3, "cy", "tea")]).ok()?;
        store.now += HOUR;
        store.try_post(&[post(1, "ann", "tea milk")]).ok()?;
        store.command(Action::DeletePost { id: "2".into() }).ok()?;
        store.db().flush().ok()
    };
    let (disk, mut store) = Store::new(&settings());
    let first = disk.steps();
    story(&mut store).unwrap();
    for step in 0..disk.steps() - first {
        let (disk, mut store) = Store::new(&settings());
        disk.crash_after(step);
        story(&mut store);
        let mut store = store.reopen(&disk, &settings());
        story(&mut store).unwrap();
        assert_eq!(store.shown(), "milk 1, tea 2", "step {step}");
    }
}

fn through_a_worker(store: &mut Store, posts: &[Post]) {
    as_version(store, posts, WHOLE_POST);
}

fn as_version(store: &mut Store, posts: &[Post], version: i64) {
    for bytes in aggregate::encode(&[batch(posts)], Policy::USUAL, true, store.now) {
        let mut records = aggregate::decode(&bytes, "events", store.now).unwrap().records;
        if let Form::Samples { versions, .. } = &mut records.last_mut().unwrap().form {
            versions.fill(version);
        }
        store.db().write_records(records.into_iter().map(Record::Batch).collect()).unwrap();
    }
}

#[test]
fn a_post_whose_sum_comes_long_after_its_sample_is_still_taken_back() {
    let (_, mut store) = Store::new(&settings());
    through_a_worker(&mut store, &[post(1, "ann", "tea")]);
    let bytes =
        aggregate::encode(&[batch(&[post(2, "bob", "gin")])], Policy::USUAL, true, store.now).remove(0);
    let mut records = aggregate::decode(&bytes, "events", store.now).unwrap().records;
    store.db().write_records(vec![Record::Batch(records.pop().unwrap())]).unwrap();
    store.delete(2);
    for id in 3..23 {
        through_a_worker(&mut store, &[post(id, "cy", "tea")]);
        store.checkpoint();
    }
    store.db().write_records(records.into_iter().map(Record::Batch).collect()).unwrap();
    assert_eq!(store.settled(), "tea 21");
}

#[test]
fn behind_workers_the_sampled_posts_are_taken_back() {
    let (_, mut store) = Store::new(&settings());
    through_a_worker(&mut store, &[post(1, "ann", "tea milk"), post(2, "bob", "tea"), post(2, "bob", "tea")]);
    through_a_worker(&mut store, &[post(1, "ann", "tea lemon")]);
    assert_eq!(store.settled(), "lemon 1, tea 2");

    through_a_worker(&mut store, &[post(5, "eve", "gin"), post(6, "fay", "rum"), post(7, "gus", "ale")]);
    let private = Post { is_private: true, ..post(6, "fay", "rum") };
    through_a_worker(&mut store, &[post(5, "eve", ""), private, post(7, "gus", "tea"), post(7, "gus", "")]);
    assert_eq!(store.settled(), "lemon 1, tea 2");

    // The Flink job sends each term by itself, and those of two versions in any order.
    for (term, version) in [("tea", 1), ("gin", 1), ("milk", 2), ("rum", 1), ("tea", 2), ("tea", 2)] {
        as_version(&mut store, &[post(3, "cy", term)], version);
    }
    assert_eq!(store.settled(), "lemon 1, milk 1, tea 3");
    for id in [1, 3, 4] {
        store.delete(id);
    }
    through_a_worker(&mut store, &[post(4, "dee", "tea")]);
    assert_eq!(store.settled(), "tea 1");
}

#[test]
fn a_campaigns_posts_are_its_current_ones_and_say_when_they_are_not_all() {
    let (_, mut store) = Store::new(&settings());
    store.post(&[post(1, "ann", "tea"), post(2, "bob", "tea"), post(3, "cy", "tea")]);
    store.post(&[post(2, "bob", "milk")]);
    let find =
        |store: &Store, terms: &[&[u8]]| store.db().campaign_posts("events", terms, START - HOUR).unwrap();
    let found = find(&store, &[b"tea"]);
    assert_eq!(
        (Vec::from_iter(found.posts.iter().map(|it| &*it.id)), found.is_whole),
        (vec!["1", "3"], true)
    );
    assert!(!find(&store, &[&b"tea"[..]; 65]).is_whole);
    store.wait(2 * DAY);
    assert!(!find(&store, &[b"tea"]).is_whole);
}
