//! Simulated tests of two variants, each looked at twenty times.

use anyhow::Result;
use heyday_trend::{Arm, variant_of, winner};

use super::{Half, percent, row};
use crate::random::Random;

const TESTS: usize = 1_000;
const USERS: usize = 20_000;
const LOOKS: usize = 20;

/// The usual test, which takes each impression for a trial of its own.
fn differ_by_impressions([a, b]: &[Arm; 2]) -> bool {
    let rate = (a.clicks + b.clicks) / (a.impressions + b.impressions);
    let error = (rate * (1.0 - rate) * (1.0 / a.impressions + 1.0 / b.impressions)).sqrt();
    (a.clicks / a.impressions - b.clicks / b.impressions).abs() > 1.96 * error
}

/// Users see 1 to 100 lists, and click on 0.5 to 30% of them. Says whether any look named a winner, and whether the usual
/// test does at the end.
fn simulate(random: &mut Random, name: &str, lift: f64) -> [bool; 2] {
    let (mut arms, mut has_winner) = ([Arm::default(); 2], false);
    for user in 1..=USERS {
        let (variant, impressions) = (variant_of(name, &user.to_string(), 2), random.zipf(101));
        let chance = random.between(0.005, 0.3) * if variant == 1 { lift } else { 1.0 };
        arms[variant]
            .add_user(impressions, (0..impressions).filter(|_| random.unit() < chance).count() as u64);
        has_winner |= user % (USERS / LOOKS) == 0 && winner(&arms).is_some();
    }
    [has_winner, differ_by_impressions(&arms)]
}

pub fn measure(half: Half) -> Result<()> {
    let mut random = Random(half.seed());
    for (lift, variants) in [(1.0, "equal variants"), (1.15, "one 15% better")] {
        let tests =
            Vec::from_iter((0..TESTS).map(|test| simulate(&mut random, &format!("test{test}"), lift)));
        let [ours, theirs] =
            [0, 1].map(|side| percent(tests.iter().filter(|named| named[side]).count(), TESTS));
        let data = format!("Generated, 1,000 tests, {variants}");
        row(
            "Experiments",
            &data,
            &format!("{ours} name a winner"),
            &format!("A z-test by impressions: {theirs}"),
        );
    }
    Ok(())
}
