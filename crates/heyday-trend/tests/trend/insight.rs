use heyday_sketch::{Entry, Summary};
use heyday_trend::*;
use proptest::prelude::*;

const MINUTE: i64 = 60_000_000;

fn arm(users: u64, of: impl Fn(u64) -> (u64, u64)) -> Arm {
    let mut arm = Arm::default();
    (0..users).map(of).for_each(|(impressions, clicks)| arm.add_user(impressions, clicks));
    arm
}

#[test]
fn one_eager_user_wins_no_test() {
    let usual = arm(1_000, |user| (10, user % 3));
    let with_robot = arm(1_000, |user| if user == 0 { (50_000, 50_000) } else { (10, user % 3) });
    assert_eq!((winner(&[usual, with_robot]), with_robot.interval()), (None, None));
    assert_eq!(winner(&[usual, arm(1_000, |user| (10, user % 3 + 1)), usual]), Some(1));
    assert_eq!(winner(&[usual, arm(199, |_| (10, 10))]), None);
}

fn trend(key: u64, life: Life) -> Trend {
    let figures = Candidate { key: key.to_le_bytes().into(), life: Some(life), ..Candidate::default() };
    Trend { figures, ..Trend::default() }
}

/// The estimate for a young trend, after some that each peaked so many minutes after they were listed.
fn time_to_peak(trends: u64, minutes: impl Fn(u64) -> i64) -> Option<[i64; 3]> {
    let (mut precedents, step_micros) = (Precedents::default(), 5 * MINUTE);
    let life = |phase: Phase, started_at: i64, age: i64| Life {
        phase,
        started_at,
        peak_at: started_at + age,
        peak_count: age as u64,
        step_micros,
        growth: 200,
        micros_to_peak: None,
    };
    for key in 0..trends {
        let start = key as i64 * 200 * MINUTE;
        precedents.observe(0, start + step_micros, &[trend(key, life(Phase::Emerging, start, step_micros))]);
        let over = life(Phase::Fading, start, step_micros + minutes(key) * MINUTE);
        precedents.observe(0, start + 2 * step_micros, &[trend(key, over)]);
    }
    let mut new = [trend(0, life(Phase::Emerging, 0, step_micros))];
    precedents.estimate(step_micros, &mut new);
    new[0].figures.life.unwrap().micros_to_peak
}

#[test]
fn the_time_to_a_peak_is_given_only_once_it_has_beaten_saying_now() {
    let regular = |key| [20, 30, 30, 30, 40][key as usize % 5] + i64::from(key % 5 == 4) * 60;
    assert_eq!(time_to_peak(400, regular), Some([30, 20, 30].map(|minutes| minutes * MINUTE)));
    assert_eq!(time_to_peak(100, regular), None);
    assert_eq!(time_to_peak(400, |key| [0, 0, 0, 5, 60][key as usize % 5]), None);
}

/// The probability for a new item with a count of 4, after 300 such that all rose, or none did.
fn after_training(do_rise: bool) -> f64 {
    let (mut forecast, mut stream_samples, rules) =
        (Forecast::default(), StreamSamples::default(), Rules::default());
    let mut outlook = |key: i64, count: u64| {
        let key = key.to_le_bytes();
        let summary =
            Summary::from_entries(count, 0, [Entry { key: &key, lower: count, upper: count }]).unwrap();
        let (counts, baseline) = (
            WindowCounts { window: &summary, latest: Some(&summary), newest: None, is_text: false },
            hour_of_nothing(),
        );
        let (times, scope) = (0..1, ScopeMask::default());
        let mut filter = TrendFilter {
            stream_samples: &mut stream_samples,
            rules: &rules,
            times,
            scope,
            is_text: false,
            min_users: 0,
            signals: &[],
            held_words: &heyday_trend::HeldWords::USUAL,
        };
        let trend_list =
            filter.trend_list(detect_bursts(counts, &baseline, Formula::Surprise, &rules, 10), 10);
        filter.outlook(counts, &baseline, &trend_list)
    };
    for key in 0..300 {
        forecast.observe(2 * key * MINUTE, &outlook(key, 4));
        forecast.observe((2 * key + 1) * MINUTE, &outlook(key, if do_rise { 50 } else { 1 }));
    }
    assert_eq!(forecast.is_learning(), !do_rise);
    forecast.warnings(600 * MINUTE, &outlook(-1, 4), true)[0].1
}

fn hour_of_nothing() -> Baseline {
    struct Nothing;
    impl Past for Nothing {
        type Error = heyday_core::Error;

        fn first_traffic(&self, times: std::ops::Range<i64>, _: bool) -> Option<i64> {
            (!times.is_empty()).then_some(times.start)
        }

        fn count(
            &mut self,
            _: std::ops::Range<i64>,
            _: bool,
            _: &[&[u8]],
        ) -> Result<(u64, Vec<u64>), Self::Error> {
            Ok((0, Vec::new()))
        }

        fn add(
            &mut self,
            _: std::ops::Range<i64>,
            _: bool,
            _: &mut heyday_core::Sum,
        ) -> Result<(), Self::Error> {
            Ok(())
        }
    }
    let plan = Plan {
        window: 0..60 * MINUTE,
        latest: None,
        period_micros: 60 * MINUTE,
        fine_micros: MINUTE,
        is_weighted: false,
        items: 9..9,
        sum_bytes: 1 << 20,
    };
    Baseline::learn(&plan, &mut Nothing, None).unwrap()
}

#[test]
fn a_forecast_learns_from_its_own_stream() {
    let [after_rises, after_none] = [true, false].map(after_training);
    assert!(after_rises > 0.8 && after_none < 0.05, "{after_rises} {after_none}");
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn episodes_are_in_order_and_claim_no_more_than_was_counted(
        counts in prop::collection::vec(prop_oneof![5 => 0..3u64, 1 => 0..1u64 << 53], 0..60),
        minutes in prop_oneof![Just(1i64), Just(5), Just(60)],
    ) {
        let step = minutes * MINUTE;
        let steps = Vec::from_iter(counts.iter().zip(0..).map(|(&count, at)| Step { start: at * step, count, total: count + 100, usual: 0.0 }));
        let (now, mut free_from) = (counts.len() as i64 * step - 1, 0);
        for Episode { life, ended_at, count } in episodes(&steps, step, now) {
            let end = ended_at.unwrap_or(now + 1);
            let within = steps.iter().filter(|step| (life.started_at..end).contains(&step.start));
            prop_assert!(free_from <= life.started_at && (life.started_at..=end).contains(&life.peak_at));
            prop_assert_eq!(count, within.map(|step| step.count).sum::<u64>());
            free_from = end;
        }
    }

    #[test]
    fn any_posts_have_an_origin_among_them(times in prop::collection::vec(0..120i64, 0..40), from in 0..130i64, start in 0..130i64) {
        let mut posts = Vec::from_iter(times.iter().filter(|&&time| time >= from).map(|&time| {
            Mention { time: time * MINUTE, places: vec![(time % 3).to_string()], words: vec![time as u64 % 4], ..Mention::default() }
        }));
        posts.sort();
        let found = origin(&posts, from * MINUTE, start * MINUTE).posts;
        prop_assert!(found.len() <= 3 && found.iter().all(|post| posts.contains(post)));
        prop_assert!(!found.is_empty() || posts.iter().all(|post| post.time < start * MINUTE));
    }
}
