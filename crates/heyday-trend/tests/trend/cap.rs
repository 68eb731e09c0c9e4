use std::collections::BTreeMap;

use heyday_trend::{Cap, Pair};
use proptest::prelude::*;

const HOUR: i64 = 3_600_000_000;

fn pair(user: u32, time: i64) -> Pair {
    Pair::of_user("posts", &user.to_le_bytes(), time).with(b"#tea")
}

#[test]
fn the_cap_goes_by_the_clock_hour() {
    let mut cap = Cap::new(1 << 20);
    let verdicts = [-1, 0, 1, HOUR - 1, 5, HOUR].map(|time| cap.admit(pair(1, time), 3));
    assert_eq!(verdicts, [true, true, true, true, false, true]);
}

#[test]
fn a_full_cap_keeps_whoever_goes_on_posting_and_says_that_it_forgot() {
    let mut cap = Cap::new(10_000);
    let mut counted = 0;
    for user in 1..50_000 {
        assert!(cap.admit(pair(user, 0), 1));
        counted += u32::from(user % 100 == 0 && cap.admit(pair(0, 0), 1));
    }
    assert!(counted == 1 && cap.forgotten > 0 && cap.memory_bytes() <= 10_000);
}

#[test]
fn earlier_hours_go_without_a_word() {
    let mut cap = Cap::new(10_000);
    let users = cap.max_pairs() as u32;
    (0..50).for_each(|hour| (0..users).for_each(|user| assert!(cap.admit(pair(user, hour * HOUR), 1))));
    assert_eq!(cap.forgotten, 0);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn it_is_exact_or_else_lets_more_through_and_says_so(users in prop::collection::vec(0..40u32, 0..300), limit in 1..4u16) {
        let (mut cap, mut counted) = (Cap::new(400), BTreeMap::<u32, u16>::new());
        for user in users {
            let (counts, so_far) = (cap.admit(pair(user, 0), limit), counted.entry(user).or_default());
            prop_assert!(counts == (*so_far < limit) || counts && cap.forgotten > 0);
            *so_far += u16::from(counts);
        }
    }
}
