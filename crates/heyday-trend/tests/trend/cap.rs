use std::collections::BTreeMap;

use heyday_core::wire::Take;
use heyday_trend::{Cap, Shortfall};
use proptest::prelude::*;

const HOUR: i64 = 3_600_000_000;

fn post(cap: &mut Cap, stream: &str, user: impl ToString, time: i64, item: &str, limit: u16) -> bool {
    cap.begin(stream, user.to_string().as_bytes(), time, 1, limit).admit(item.as_bytes())
}

/// Each user posts so often, each time ten terms of their own.
fn flood(cap: &mut Cap, users: std::ops::Range<u32>, posts: u32, time: i64) {
    for (user, n) in users.flat_map(|user| (0..posts).map(move |n| (user, n))) {
        let mut admission = cap.begin("posts", &user.to_le_bytes(), time, 10, 3);
        assert!((10 * n..10 * n + 10).all(|term| admission.admit(&term.to_le_bytes())));
    }
}

fn saved_and_read(cap: &Cap, max_bytes: usize) -> Cap {
    let (mut bytes, mut read) = (Vec::new(), Cap::new(max_bytes));
    cap.write(&mut bytes, &mut |_| {});
    read.read(&mut Take(&bytes)).unwrap();
    read
}

#[test]
fn the_cap_goes_by_the_clock_hour() {
    let mut cap = Cap::new(1 << 20);
    let verdicts = [-1, 0, 1, HOUR - 1, 5, HOUR].map(|time| post(&mut cap, "posts", 1, time, "#tea", 3));
    assert_eq!(verdicts, [true, true, true, true, false, true]);
}

#[test]
fn numbered_users_lose_no_post_in_hour_after_hour() {
    let mut cap = Cap::new(8 << 20);
    for hour in 490_896..490_901 {
        for user in (1_000_000..1_009_000).cycle().take(27_000) {
            assert!(post(&mut cap, "posts", user, hour * HOUR, "#tea", 3));
        }
    }
    assert_eq!(cap.shortfall, Shortfall::default());
}

#[test]
fn shuffled_hours_stay_exact_in_all_of_the_memory_and_then_keep_whoever_repeats() {
    for (users, most) in [(40_000, 3), (400_000, 6)] {
        let (mut cap, mut counted) = (Cap::new(1 << 20), [0; 101]);
        for user in 0..users {
            let hour = user * 37 % 101;
            assert!(post(&mut cap, "posts", user, hour as i64 * HOUR, "#tea", 3));
            if user % (users / 4_000) == 0 {
                let hour = (hour + 50) % 101;
                counted[hour] += u32::from(post(&mut cap, "posts", "pest", hour as i64 * HOUR, "#tea", 3));
            }
        }
        assert!(counted.iter().all(|count| (3..=most).contains(count)), "{counted:?}");
        assert_eq!(cap.shortfall.forgotten_pairs > 0, most > 3);
        assert!(cap.memory_bytes() <= 1 << 20);
    }
}

#[test]
fn at_full_traffic_twice_the_limit_passes_at_most_and_a_quiet_stream_stays_exact() {
    let (mut cap, mut counted) = (Cap::new(1 << 20), [0; 3]);
    for round in 0..20 {
        // In all, eighty times as many pairs as fit, some of them from busy users.
        flood(&mut cap, round * 10_000..round * 10_000 + 9_000, 1, 0);
        flood(&mut cap, round * 10_000 + 9_000..round * 10_000 + 9_200, 10, 0);
        if round == 10 {
            cap = saved_and_read(&cap, 1 << 20);
        }
        counted[0] += u32::from(post(&mut cap, "posts", "slow pest", 0, "#buy", 3));
        for _ in 0..3 {
            counted[1] += u32::from(post(&mut cap, "posts", "pest", 0, "#buy", 3));
            counted[2] += u32::from(post(&mut cap, "quiet", "pest", 0, "#buy", 3));
        }
        assert!(cap.memory_bytes() <= 1 << 20);
    }
    assert!(matches!(counted, [3..=6, 3..=6, 3]), "{counted:?}");

    // Late posts are still capped once the next hour has taken the counters.
    flood(&mut cap, 0..20_000, 1, HOUR);
    assert!(!post(&mut cap, "posts", "pest", 0, "#buy", 3));
    assert!(!post(&mut saved_and_read(&cap, 1 << 18), "quiet", "pest", 0, "#buy", 3));
}

#[test]
fn a_slow_pest_is_remembered_when_every_user_is_busy() {
    // A 256th of a default server's memory, and of an hour of 6,000 posts a second.
    let (mut cap, mut counted) = (Cap::new(120_000_000 / 256), [0; 60]);
    for minute in 0..60 {
        flood(&mut cap, minute * 100..minute * 100 + 100, 25, 0);
        for start in (minute % 4..=minute).step_by(4) {
            counted[start as usize] += u32::from(post(&mut cap, "posts", start, 0, "#buy", 3));
        }
    }
    assert_eq!(counted.iter().max(), Some(&6));
}

#[test]
fn earlier_hours_go_without_a_word_and_a_quiet_hour_is_exact_again() {
    let mut cap = Cap::new(100_000);
    (0..50).for_each(|hour| flood(&mut cap, 0..100, 1, hour * HOUR));
    assert_eq!(cap.shortfall, Shortfall::default());
    flood(&mut cap, 0..5_000, 1, 50 * HOUR);
    assert_eq!(cap.shortfall.sketched_hours, 1);
    assert_eq!((0..9).filter(|_| post(&mut cap, "posts", "pest", 51 * HOUR, "#buy", 3)).count(), 3);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn it_never_drops_too_much_and_says_when_it_lets_more_through(
        posts in prop::collection::vec((0..2usize, 0..40u32, 0..6u8), 0..2_000),
        limit in 1..7u16,
        max_bytes in 2_000..12_000usize,
    ) {
        let (mut cap, mut counted) = (Cap::new(max_bytes), BTreeMap::<_, u16>::new());
        for (stream, user, item) in posts {
            let counts = post(&mut cap, ["a", "b"][stream], user, 0, &item.to_string(), limit);
            let so_far = counted.entry((stream, user, item)).or_default();
            prop_assert!(counts || *so_far >= limit);
            *so_far += u16::from(counts);
            prop_assert!(*so_far <= limit || cap.shortfall.sketched_hours > 0);
            prop_assert!(*so_far <= 2 * limit || cap.shortfall.forgotten_pairs > 0);
        }
    }
}
