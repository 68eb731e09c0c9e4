//! A post counts once for a term and its aliases, held to a plain model.

use heyday_trend::{Rule, Rules};

use super::*;

const TERMS: [&str; 5] = ["#a", "#b", "#c", "#d", "#e"];

struct Post {
    user: String,
    time: i64,
    is_indian: bool,
    terms: Vec<&'static str>,
}

fn submit(store: &mut Store, posts: &[Post]) {
    let mut events = Batch { scopes: vec![("region=IN".into(), NO_SCOPE)], ..Batch::default() };
    events.scope_columns.push(posts.iter().map(|post| if post.is_indian { 0 } else { NO_SCOPE }).collect());
    for (row, post) in posts.iter().enumerate() {
        post.terms.iter().for_each(|term| events.items.push(term.as_bytes()));
        events.items.end_row(row);
        events.users.push(post.user.as_bytes());
        events.times.push(post.time);
        events.minhashes.push(0);
    }
    let (stream, arrival) = ("events".into(), store.now);
    store.submit(Submission { stream, arrival, pieces: vec![events], ending: Ending::default() }).unwrap();
}

/// With `is_log_whole` and no bans, every count must be exact. Returns how many were not.
fn random_story(seed: u64, is_log_whole: bool, has_bans: bool) -> usize {
    let policies = [("events".into(), Policy { per_user: Some(0), ..Policy::USUAL.clone() })].into();
    let settings = Settings { policies, log_bytes: if is_log_whole { 1 << 30 } else { 4_000 }, ..settings() };
    let ((disk, mut store), mut random) = (Store::new(&settings), Random(seed << 32));
    let (mut counted, mut banned, mut rules, mut inexact) =
        (Vec::<Post>::new(), Vec::new(), Rules::default(), 0);
    for _ in 0..25 {
        store.now += random.micros_below(|_| 10 * MINUTE);
        let post = |_| Post {
            user: random.below(40).to_string(),
            time: store.now - random.micros_below(|_| 3 * HOUR),
            is_indian: random.one_in(2),
            terms: TERMS.into_iter().filter(|_| random.one_in(3)).chain(["#all"]).collect(),
        };
        let posts = Vec::from_iter((0..40).map(post));
        submit(&mut store, &posts);
        counted.extend(posts.into_iter().filter(|post| !banned.contains(&post.user)));

        let [term, to] = [(); 2].map(|()| TERMS[random.below(5) as usize]);
        let action = match random.below(8) {
            0 | 1 if term != to => {
                rules.change([(term, Some(Rule::Alias(to.into())))]);
                Some(Action::Alias { term: term.into(), to: to.into() })
            }
            2 => {
                rules.change([(term, None)]);
                Some(Action::Clear { term: term.into() })
            }
            3 if has_bans && is_log_whole => {
                let user_id = random.below(40).to_string();
                counted.retain(|post| post.user != user_id);
                banned.push(user_id.clone());
                Some(Action::Ban { user_id })
            }
            _ => None,
        };
        let has_command = action.map(|action| store.command(action).unwrap()).is_some();
        if random.one_in(5) {
            store = store.reopen(&disk, &settings);
        }
        if has_command || random.one_in(3) {
            store.checkpoint();
        }
        for (scope, window) in [("*", 5 * MINUTE), ("region=IN", HOUR), ("*", DAY)] {
            let (frame, list) = store.list(ask(scope, window), 10).unwrap();
            let is_within = |post: &&Post| {
                frame.times.as_ref().unwrap().contains(&post.time) && (scope == "*" || post.is_indian)
            };
            for item in &list.items {
                let has_it =
                    |post: &&Post| post.terms.iter().any(|term| *rules.target(term.as_bytes()) == *item.key);
                let truth = counted.iter().filter(is_within).filter(has_it).count() as u64;
                assert!(item.lower <= truth && truth <= item.upper, "seed {seed}: {item:?} is truly {truth}");
                inexact += usize::from(item.lower < item.upper);
            }
        }
    }
    inexact
}

#[test]
fn a_post_counts_once_as_far_back_as_the_log_reaches_and_bounds_widen_beyond() {
    assert_eq!((0..8).map(|seed| random_story(seed, true, false)).sum::<usize>(), 0);
    assert!((8..12).map(|seed| random_story(seed, false, false)).sum::<usize>() > 0);
}

#[test]
fn bounds_hold_through_bans() {
    for seed in 0..8 {
        random_story(seed, true, true);
    }
}
