//! Counts that only wobble are no trends, in any unit.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::posts::{DAY, HOUR, MINUTE, SATURDAY, each};
use crate::random::Random;
use crate::run;

const ITEMS: usize = 300;
const HOURS: usize = 6 * 24;
const JUDGED_HOURS: usize = 3 * 24;

fn rising(flags: &str, table: &str) -> Vec<Value> {
    let ran =
        run(&format!("rising --format csv --key item --time time --output json -k 1000 {flags}"), table);
    assert!(ran.succeeded, "{}", ran.stderr);
    ran.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The hours and items that have ten times their usual count.
fn planted() -> BTreeSet<(usize, usize)> {
    (0..10).map(|n| (HOURS - 1 - 7 * n, 29 * n + 3)).collect()
}

fn hourly_counts(swing: f64, clump: u64, unit: u64) -> String {
    let mut random = Random(7);
    let planted = planted();
    let mut table = String::from("time,item,weight\n");
    for hour in 0..HOURS {
        for item in 0..ITEMS {
            let usual = 20_000.0 / (item + 1) as f64;
            let factor = if planted.contains(&(hour, item)) { 10.0 } else { (swing * random.normal()).exp() };
            let clumps = usual * factor / clump as f64;
            let count = (clumps + clumps.sqrt() * random.normal()).round().max(0.0) as u64 * clump;
            let count = count + random.below(clump as i64) as u64;
            table += &format!("{},{item},{}\n", SATURDAY + hour as i64 * HOUR, count * unit);
        }
    }
    table
}

/// In order, each row's hour and item.
fn listed(table: &str) -> Vec<(usize, usize)> {
    let mut rows = Vec::new();
    for (hour, list) in rising("--weight weight --every 1h", table).iter().enumerate() {
        let items = each(&list["items"], "item_id");
        rows.extend(items.iter().map(|item| (hour, item.as_str().unwrap().parse::<usize>().unwrap())));
    }
    rows
}

#[test]
fn swings_and_clumps_are_no_trends_and_a_tenfold_hour_is() {
    for (swing, clump) in [(0.0, 1), (0.3, 1), (0.0, 5), (0.2, 3)] {
        let rows = listed(&hourly_counts(swing, clump, 1));
        let rows = BTreeSet::from_iter(rows.into_iter().filter(|&(hour, _)| hour >= HOURS - JUDGED_HOURS));
        assert!(
            rows.is_superset(&planted()) && rows.len() <= planted().len() + 2,
            "{swing} {clump}: {rows:?}"
        );
    }
}

#[test]
fn grams_give_the_same_lists_as_kilograms() {
    for swing in [0.0, 0.3] {
        assert_eq!(listed(&hourly_counts(swing, 1, 1_000)), listed(&hourly_counts(swing, 1, 1)));
    }
}

#[test]
fn the_last_minutes_have_a_noise_of_their_own() {
    // Each minute is far noisier than an hour of them.
    let mut random = Random(8);
    let mut table = String::from("time,item,weight\n");
    let end = SATURDAY + 8 * HOUR;
    for time in (SATURDAY..end).step_by(MINUTE as usize) {
        for item in 0..40 {
            let factor =
                if item == 20 && time >= end - 2 * MINUTE { 10.0 } else { (0.4 * random.normal()).exp() };
            table += &format!("{time},{item},{}\n", (20_000.0 / f64::from(item + 1) * factor) as u64);
        }
    }
    let lists = rising("--weight weight --window 1h --every 1m", &table);
    let (last, earlier) = lists[3 * 60..].split_last().unwrap();
    assert_eq!(each(&last["items"], "item_id"), ["20"]);
    let with_rows = earlier.iter().filter(|list| !each(&list["items"], "item_id").is_empty()).count();
    assert!(with_rows <= 8, "{with_rows} of {} lists have rows", earlier.len());
}

#[test]
fn one_large_item_neither_hides_a_rise_nor_invents_one() {
    for (large, small, expected) in [(500, 100, vec![]), (100_000, 500, vec!["large", "small"])] {
        let mut random = Random(9);
        let mut table = String::from("time,item,weight\n");
        for time in (SATURDAY..=SATURDAY + DAY).step_by(HOUR as usize) {
            let [large, small] = if time == SATURDAY + DAY { [large, small] } else { [10_000, 100] };
            for (item, count) in [("large", large), ("small", small), ("a", 300), ("b", 200), ("c", 150)] {
                table += &format!("{time},{item},{}\n", count + random.below(9));
            }
        }
        assert_eq!(each(&rising("--weight weight --every 1h", &table)[24]["items"], "item_id"), expected);
    }
}

#[test]
fn a_steady_stream_that_has_just_begun_is_only_popular() {
    let row =
        |second: i64| format!("{},{}\n", SATURDAY + 40 + second, if second % 10 == 0 { 404 } else { 200 });
    let table = format!("time,item\n{}", String::from_iter((0..3 * HOUR).map(row)));
    for list in rising("--window 1h --every 1m", &table) {
        assert!(
            each(&list["items"], "item_id").is_empty() && list["popular"][0]["item_id"] == "200",
            "{list}"
        );
    }
}

/// Most keys of each day never come again, and the days do not fit in the smaller memory.
#[test]
fn a_long_tail_hides_no_small_trend_of_a_day() {
    let mut table = String::from("t,k\n");
    for day in 0..16 {
        for n in 0..20_000 {
            let time = SATURDAY + day * DAY + n * DAY / 20_000;
            table += &format!("{time},a key that comes just once in all these days {day} {n}\n");
            if n % 10 == 0 {
                table += &format!("{time},steady {}\n", n / 10 % 100);
            }
            if day == 15 && n % 2_300 == 0 {
                table += &format!("{time},news\n");
            }
        }
    }
    for window in ["--every 1d", "--window 1d", "--window 1d --every 6h"] {
        let list = |memory: &str| {
            let flags =
                format!("rising --output json --format csv --time t --key k {window} --memory {memory}");
            let ran = run(&flags, &table);
            serde_json::from_str::<Value>(ran.stdout.lines().last().expect(&ran.stderr)).unwrap()
        };
        let small = list("40MB");
        assert_eq!(each(&small["items"], "item_id"), ["news"], "{window}");
        assert_eq!(small, list("2GB"), "{window}");
    }
}

#[test]
fn a_short_past_before_a_gap_makes_nothing_rise_but_a_real_burst() {
    for (before, gap) in [(10 * MINUTE, 0), (2 * MINUTE, 30 * MINUTE), (5 * MINUTE, 3 * HOUR), (MINUTE, DAY)]
    {
        let mut random = Random(3);
        let mut table = String::from("time,item\n");
        let end = before + gap + 70 * MINUTE;
        for second in (0..before).chain(before + gap..end) {
            for _ in 0..60 {
                table += &format!("{},{}\n", SATURDAY + second, random.zipf(2_000));
            }
            if second >= end - 4 * MINUTE {
                table += &format!("{},burst\n", SATURDAY + second).repeat(5);
            }
        }
        let lists = rising("--window 1h --every 1m", &table);
        let mut rows = Vec::from_iter(lists.iter().flat_map(|list| each(&list["items"], "item_id")));
        rows.dedup();
        assert_eq!(rows, ["burst"], "{before} s, and then a gap of {gap} s");
    }
}

/// Ten weeks of a shop, whose dearer products bring in more. In the last, `new` sells forty times.
fn sales() -> String {
    let mut random = Random(3);
    let mut table = String::from("time,item,weight\n");
    for sale in 0..28_000 {
        let item = random.zipf(3_000);
        let cents = (1 + random.below(12)) * (40 + 30_000 / (item + 10));
        table += &format!("{},{item},{}.{:02}\n", SATURDAY + sale * DAY / 400, cents / 100, cents % 100);
    }
    table.extend((0..40).map(|sale| format!("{},new,9.95\n", SATURDAY + 69 * DAY + sale * MINUTE)));
    table
}

#[test]
fn a_single_sale_is_no_trend_however_fine_the_unit_of_money() {
    let lists = rising("--weight weight --every 1d", &sales());
    let items = Vec::from_iter(lists.iter().flat_map(|list| each(&list["items"], "item_id")));
    assert_eq!(items.last().unwrap(), "new");
    assert!(items.len() <= lists.len() / 4, "{items:?}");
}

#[test]
fn earlier_bursts_of_rare_items_do_not_hide_a_new_one_in_weighted_counts() {
    let mut table = hourly_counts(0.1, 1, 1);
    for hour in 0..HOURS as i64 {
        table += &format!("{},burst {hour},3000\n", SATURDAY + hour * HOUR);
    }
    let last = rising("--weight weight --every 1h", &table).pop().unwrap();
    assert!(each(&last["items"], "item_id").contains(&format!("burst {}", HOURS - 1).into()), "{last}");
}
