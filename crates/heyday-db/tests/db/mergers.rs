//! The second stage without Kafka: workers' sums, through mergers, into a database.

use heyday_core::{WeightKind, shard_of};
use heyday_db::aggregate::{Keying, Merger, decode, encode, encode_keyed};
use heyday_trend::UserEntry;

use super::*;

const SCOPES: [&str; 4] = ["*", "region=US", "region=1", "region=2"];

type Truth = BTreeMap<(&'static str, String), u64>;

/// Ten seconds, in two towns of one country and nowhere.
fn traffic(random: &mut Random, events: u64, truth: &mut Truth) -> Batch {
    let rows = Vec::from_iter((0..events).map(|_| {
        let item = format!("item{}", random.zipf(20_000));
        let scopes: &[&'static str] =
            [&[][..], &["region=1", "region=US"], &["region=2", "region=US"]][random.below(3) as usize];
        for &scope in scopes.iter().chain(&["*"]) {
            *truth.entry((scope, item.clone())).or_default() += 1;
        }
        event(item, START - 1 - random.below(10 * SECOND as u64) as i64).within(scopes)
    }));
    piece(&rows)
}

fn keyed(events: Batch, partitions: usize) -> Vec<Vec<Vec<u8>>> {
    encode_keyed(&[events], Policy::USUAL, false, START, Keying { partitions, of_samples: 0 })
}

fn merged<'a>(aggregates: impl IntoIterator<Item = &'a Vec<u8>>, rows: usize) -> Vec<Vec<u8>> {
    let mut merger = Merger::new(rows, 100 << 20);
    for aggregate in aggregates {
        assert_eq!(merger.add(aggregate, START, |_| {}), None);
    }
    merger.finish(0.0)
}

fn records(messages: &[Vec<u8>]) -> Vec<LoggedBatch> {
    messages.iter().flat_map(|bytes| decode(bytes, "events", START).unwrap().records).collect()
}

fn feed(store: &Store, messages: &[Vec<u8>]) {
    store.db().write_records(records(messages).into_iter().map(Record::Batch).collect()).unwrap();
}

/// Returns the world's list.
#[track_caller]
fn check(store: &Store, truth: &Truth, k: usize) -> List {
    let lists = SCOPES.map(|scope| {
        let list = store.list(ask(scope, MINUTE), k).unwrap().1;
        let of_scope = truth.iter().filter(|((its, _), _)| *its == scope);
        let mut unlisted = BTreeMap::from_iter(of_scope.map(|((_, item), &count)| (item.as_bytes(), count)));
        assert_eq!(list.total, unlisted.values().sum::<u64>(), "{scope}");
        for item in &list.items {
            let count = unlisted.remove(&*item.key).unwrap();
            assert!((item.lower..=item.upper).contains(&count), "{scope}: {item:?} is truly {count}");
        }
        assert!(unlisted.into_values().all(|count| count <= list.others_at_most), "{scope}");
        list
    });
    lists.into_iter().next().unwrap()
}

#[test]
fn totals_are_exact_and_bounds_true_however_partitions_are_divided_among_mergers() {
    for seed in 0..12 {
        let (mut random, mut truth) = (Random(seed << 32), Truth::new());
        let (disk, mut store) = Store::new(&settings());
        *store.fills.lock().unwrap() = Some(Random(seed << 40));
        for _ in 0..4 {
            // As when partitions and mergers come and go. With one partition, nothing is keyed.
            let mut mergers = vec![Vec::new(); 1 + random.below(4) as usize];
            for _ in 0..3 {
                let partitions = 1 + random.below(7) as usize;
                for aggregates in keyed(traffic(&mut random, 2_000, &mut truth), partitions) {
                    let merger = random.below(mergers.len() as u64) as usize;
                    mergers[merger].extend(aggregates);
                }
            }
            for aggregates in &mergers {
                feed(&store, &merged(aggregates, [64, 500, 3_000][seed as usize % 3]));
            }
            check(&store, &truth, 1_000);
        }
        store = store.reopen(&disk, &settings());
        check(&store, &truth, 1_000);
        store.checkpoint();
        check(&store, &truth, 1_000);
    }
}

#[test]
fn within_its_budget_a_merger_loses_nothing() {
    let (mut truth, (_, store)) = (Truth::new(), Store::new(&settings()));
    for aggregates in keyed(traffic(&mut Random(0), 1_500, &mut truth), 3) {
        feed(&store, &merged(&aggregates, 150_000));
    }
    assert!(check(&store, &truth, 1_000).is_exact(1_000));
}

#[test]
fn a_lone_item_has_the_whole_budget_of_its_mergers_partitions() {
    let towns = Vec::from_iter((0..50).map(|n| format!("region={n}")));
    let rows = Vec::from_iter(towns.iter().map(|town| event("tea", START - 1).within(&[town])));
    let mut merger = Merger::new(200, 1 << 20);
    for aggregate in encode(&[piece(&rows)], Policy::USUAL, false, START) {
        merger.add(&aggregate, START, |_| {});
    }
    let (_, store) = Store::new(&settings());
    feed(&store, &merger.finish(0.5));
    assert!(towns.iter().all(|town| store.list(ask(town, MINUTE), 1).unwrap().1.items[0].lower == 1));
}

#[test]
fn the_rows_and_the_floor_depend_on_the_budget_and_not_on_the_number_of_mergers() {
    let outcomes = [1, 8].map(|mergers| {
        let (mut truth, (_, store)) = (Truth::new(), Store::new(&settings()));
        let mut rows = 0;
        for aggregates in keyed(traffic(&mut Random(0), 200_000, &mut truth), mergers) {
            let messages = merged(&aggregates, 2_000);
            let cuts = records(&messages).into_iter().filter_map(|record| record.cut);
            rows += cuts.map(|cut| cut.uncertainties.len() - cut.parts.len()).sum::<usize>();
            feed(&store, &messages);
        }
        // There are two buckets.
        assert!((3_500..=4_000).contains(&rows), "{rows}");
        assert_eq!(check(&store, &truth, 100).proven(), 100);
        check(&store, &truth, 10_000).others_at_most
    });
    assert!(outcomes[0] > 0 && outcomes[1] <= 2 * outcomes[0], "{outcomes:?}");
}

#[test]
fn shards_are_the_same_in_every_release() {
    assert_eq!([&b"sencha"[..], b"#worldcup", b"1"].map(shard_of), [40, 31, 25]);
}

#[test]
fn refunds_and_decimals_keep_their_kinds() {
    let mut events = piece(
        &[("tea", 3), ("tea", 1), ("tea", 2_500_000), ("tea", 250_000)]
            .map(|(item, weight)| Event { weight, ..event(item, START - 1).within(&["region=IN"]) }),
    );
    events.weight_kinds =
        vec![WeightKind::Whole, WeightKind::NegativeWhole, WeightKind::Decimal, WeightKind::NegativeDecimal];
    let aggregates = encode(&[events], Policy::USUAL, false, START);
    let [direct, behind] = [aggregates.clone(), merged(&aggregates, 150_000)].map(|messages| {
        let (_, store) = Store::new(&settings());
        feed(&store, &messages);
        ["*", "region=IN"].map(|scope| store.list(ask(scope, MINUTE), 10).unwrap().1)
    });
    assert_eq!(behind[1].items[0].lower, 4_250_000);
    assert_eq!(direct, behind);
}

#[test]
fn what_a_merger_cannot_add_up_is_passed_on_as_it_is() {
    let heavy = piece(&[Event { weight: 1 << 53, ..event("whale", START) }]);
    let mut aggregates = encode(&[heavy], Policy::USUAL, false, START);
    aggregates.extend([b"HDP\x01 damaged".to_vec(), br#"{"item_id": "tea"}"#.to_vec()]);
    assert_eq!(merged(&aggregates, 64), aggregates);
    assert_eq!(Merger::new(64, 1 << 20).add(&aggregate::watermark(START), START, |_| {}), Some(START));
}

#[test]
fn samples_come_through_whole_and_after_their_counts() {
    let mut posts = piece(&["#a", "#b", "#a"].map(|term| event(term, START - 1).within(&["region=IN"])));
    ["ann", "bob", "cy"].iter().for_each(|user| posts.users.push(user.as_bytes()));
    let keying = Keying { partitions: 4, of_samples: 2 };
    let mut partitions = encode_keyed(&[posts], Policy::USUAL, true, START, keying);
    let aggregates = partitions.remove(2);
    assert!(partitions.iter().all(Vec::is_empty));
    let (direct, behind) = (records(&aggregates), records(&merged(&aggregates, 150_000)));
    assert!(matches!(direct[1].form, Form::Samples { .. }));
    assert_eq!((behind.len(), &behind[1]), (2, &direct[1]));
    assert_eq!(behind[0].form, Form::Sums { is_text: true, users: Vec::new() });
}

#[test]
fn an_item_of_few_users_keeps_them_and_one_of_many_needs_one_row() {
    let second = |n: i64| {
        let mut events =
            piece(&["lone", "crowd"].map(|item| event(item, START - 1 - n % 2).within(&["region=IN"])));
        ["ann".into(), format!("user{n}")].iter().for_each(|user| events.users.push(user.as_bytes()));
        encode(&[events], Policy::USUAL, false, START).remove(0)
    };
    let mut users = BTreeMap::<String, Vec<[u32; 2]>>::new();
    for record in records(&merged(&Vec::from_iter((0..40).map(second)), 150_000)) {
        let Form::Sums { users: of_rows, .. } = record.form else { panic!("there are no samples") };
        for (row, few) in of_rows.into_iter().enumerate() {
            assert_eq!((record.events.weight(row), record.events.scope_values(row)), (0, vec![&b"IN"[..]]));
            users.entry(String::from_utf8_lossy(record.events.items.get(row)).into()).or_default().push(few);
        }
    }
    assert_eq!(users["crowd"], [[UserEntry::ANYBODY; 2]]);
    assert!(users["lone"].iter().all(|&few| few == [UserEntry::hash(b"ann"), UserEntry::ANYBODY]));
}

#[test]
fn one_users_burst_is_known_for_one_among_many_items_behind_either_stage() {
    let sums = |items: Vec<String>, user: &str| {
        let mut events = piece(&Vec::from_iter(items.iter().map(|item| event(item, START - 1))));
        items.iter().for_each(|_| events.users.push(user.as_bytes()));
        encode(&[events], Policy::USUAL, false, START)
    };
    for has_mergers in [false, true] {
        let (_, store) = Store::new(&settings());
        let pass =
            |sums: Vec<Vec<u8>>| feed(&store, &if has_mergers { merged(&sums, 1_000_000) } else { sums });
        pass(sums((0..200_000).map(|n| format!("tail{n}")).collect(), "bob"));
        pass(sums((0..4_001).map(|n| format!("burst{}", n / 500)).collect(), "ann"));
        let rising = Query::overall("events", MINUTE, Subject::Rising(Default::default()));

        let (_, Answer::Rising(list)) = store.answer(rising).unwrap() else { panic!() };
        for burst in (0..8).map(|n| format!("burst{n}")) {
            let listed = list.popular.iter().find(|trend| *trend.figures.key == *burst.as_bytes());
            assert!(listed.is_none_or(|trend| trend.is_private), "{burst}, with mergers: {has_mergers}");
        }
        assert_eq!(list.total, 204_001);
    }
}

#[test]
fn a_scope_of_long_keys_still_fits_a_record_of_kafkas() {
    let rows = Vec::from_iter((0..5_000).map(|n| event(format!("{n:01000}"), START - 1)));
    let messages = merged(&encode(&[piece(&rows)], Policy::USUAL, false, START), 150_000);
    assert!(messages.iter().all(|message| message.len() < 900_000));
    let (_, store) = Store::new(&settings());
    feed(&store, &messages);
    let list = store.list(ask("*", MINUTE), 10).unwrap().1;
    assert_eq!((list.total, list.others_at_most), (5_000, 1));
}
