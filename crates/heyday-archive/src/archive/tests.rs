use std::time::Duration;

use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use heyday_core::{Batch, Dimension, HOUR, NO_SCOPE, Verdict, Weight, hour_of};
use heyday_db::Offsets;
use xxhash_rust::xxh3::xxh3_64;

use super::*;

/// Any mix of columns, with the text of each of its rows.
fn random_record(seed: u64) -> (LoggedBatch, Vec<(i64, String)>) {
    let mut draws = seed << 32;
    let mut below = |end: u64| {
        draws += 1;
        xxh3_64(&draws.to_le_bytes()) % end
    };
    let [is_post, has_times, has_weights, has_users, has_ids, has_scores, has_verdicts] =
        [(); 7].map(|()| below(2) == 0);
    let scopes = [("region=US", NO_SCOPE), ("region=7", 0), ("shop=\"é\"", NO_SCOPE)]
        .map(|(name, parent)| (name.into(), parent));
    let mut events = Batch {
        scopes: scopes.into(),
        scope_columns: vec![Vec::new(); below(3) as usize],
        ..Batch::default()
    };
    let has_refunds = below(2) == 0;
    if below(2) == 0 {
        events.dimensions.push(Dimension::new("os"));
        events.dimensions[0].values.push("\"é\"".as_bytes());
    }
    let arrival = below(9) as i64 - 4;
    let spread = [1, HOUR as u64, 5 * HOUR as u64][below(3) as usize];
    let mut rows = Vec::new();
    for row in 0..[1, 129, 3_000][below(3) as usize] {
        events.times.extend(has_times.then(|| below(spread) as i64 - HOUR));
        let mut parts = ("1".to_owned(), "-".to_owned());
        if has_weights && !is_post {
            let (whole, sign) = ((1 << 53) >> below(55), if has_refunds && below(2) == 0 { -1 } else { 1 });
            let (whole, millionths) = if has_refunds { (whole % 9_999, below(3) as i64) } else { (whole, 0) };
            let weight = Weight::of_parts(sign * whole, sign * millionths).unwrap();
            events.weights.push(weight.magnitude);
            events.weight_kinds.extend(has_refunds.then_some(weight.kind));
            parts.0 = (sign * whole).to_string();
            if has_refunds {
                parts.1 = (sign * millionths).to_string();
            }
        }
        let mut dimensions = "-";
        if let Some(dimension) = events.dimensions.first_mut() {
            dimension.codes.push(below(2) as u32);
            dimensions = ["-", r#"{"os":"\"é\""}"#][dimension.codes[row] as usize];
        }
        let mut text = |has: bool, column: &mut heyday_core::Column| {
            let text = if has { "ü".repeat(below(4) as usize) } else { String::new() };
            if has {
                column.push(text.as_bytes());
            }
            if text.is_empty() { "-".into() } else { text }
        };
        let (user, id) = (text(has_users, &mut events.users), text(has_ids, &mut events.ids));
        events.bot_scores.extend(has_scores.then(|| below(4) as f32 + 0.5));
        events.minhashes.extend(is_post.then(|| below(u64::MAX)));
        for (column, choices) in events.scope_columns.iter_mut().zip([[0, 1, NO_SCOPE], [2, 2, NO_SCOPE]]) {
            column.push(choices[below(3) as usize]);
        }
        let mut names = Vec::new();
        events.each_scope(row, |scope| names.push(events.scopes[scope].0.clone()));
        for term in 0..if is_post { below(4) } else { 1 } {
            let (item, spelling) = (below(1_000).to_string(), ["", "Tea"][below(2) as usize]);
            events.items.push(item.as_bytes());
            if is_post {
                events.spellings.push(spelling.as_bytes());
            }
            events.verdicts.extend(has_verdicts.then(|| Verdict::ALL[below(5) as usize]));
            let or_null = |text: Option<String>| text.unwrap_or("-".into());
            let cells = [
                events.time(row, arrival).to_string(),
                item,
                parts.0.clone(),
                VERDICTS[events.verdict(events.items.len() - 1) as usize].into(),
                user.clone(),
                id.clone(),
                or_null(names.first().and_then(|name| Some(name.strip_prefix("region=")?.into()))),
                "-|-".into(),
                serde_json::to_string(&names).unwrap(),
                or_null(events.bot_scores.last().map(f32::to_string)),
                or_null(is_post.then(|| term.to_string())),
                or_null((is_post && !spelling.is_empty()).then(|| spelling.into())),
                or_null(events.minhashes.last().map(|&minhash| (minhash as i64).to_string())),
                format!("{arrival}|log/0|{}", seed * 10_000 + row as u64),
                format!("{}|{dimensions}", parts.1),
            ];
            rows.push((hour_of(events.time(row, arrival)), cells.join("|")));
        }
        if is_post {
            events.items.end_row(row);
        }
    }
    (LoggedBatch { arrival, events, ..LoggedBatch::default() }, rows)
}

fn at(position: u64) -> Offsets {
    [("log".into(), [(0, position as i64)].into())].into()
}

/// As the library's own reader sees them.
fn rows_in(archive: &Archive) -> Vec<(i64, String)> {
    let mut rows = Vec::new();
    for file in archive.files("s", &Period(-9..9)).unwrap() {
        let bytes = archive.objects.get(file.meta.location.as_ref()).unwrap().unwrap();
        for batch in ParquetRecordBatchReader::try_new(bytes, 1_000).unwrap().map(Result::unwrap) {
            let as_number = |column: &_| {
                datafusion::arrow::compute::cast(column, &datafusion::arrow::datatypes::DataType::Int64)
                    .unwrap()
            };
            let columns = Vec::from_iter(
                batch
                    .columns()
                    .iter()
                    .map(|it| if it.data_type().is_temporal() { as_number(it) } else { it.clone() }),
            );
            let options = FormatOptions::new().with_null("-");
            let cells = Vec::from_iter(
                columns.iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()),
            );
            let text = |row| Vec::from_iter(cells.iter().map(|cell| cell.value(row).to_string())).join("|");
            rows.extend((0..batch.num_rows()).map(|row| (file.hour, text(row))));
        }
    }
    rows
}

fn append(archive: &Archive, seeds: std::ops::Range<u64>, rows: &mut Vec<(i64, String)>) -> bool {
    let mut builder = ChunkBuilder::new(1 << (12 + seeds.start % 12));
    let mut new = Vec::new();
    for seed in seeds.clone() {
        let (record, its_rows) = random_record(seed);
        builder
            .add(&record, 0..record.events.rows(), ("log", 0), |row| (seed * 10_000) as i64 + row as i64)
            .unwrap();
        new.extend(its_rows);
    }
    let is_stored =
        archive.append("s", builder.finish().unwrap(), &at(seeds.start), &at(seeds.end), None).unwrap();
    if is_stored {
        rows.extend(new);
    }
    rows.sort_by_key(|&(hour, _)| hour);
    is_stored
}

fn new_archive() -> (tempfile::TempDir, Archive) {
    let folder = tempfile::tempdir().unwrap();
    let archive = Archive::open(folder.path().to_str().unwrap(), false).unwrap();
    (folder, archive)
}

#[test]
fn rows_read_back_exactly_and_in_order_before_and_after_a_merge() {
    let (_folder, archive) = new_archive();
    let mut rows = Vec::new();
    for batch in 0..20 {
        assert!(append(&archive, 7 * batch..7 * batch + 7, &mut rows));
    }
    assert_eq!(rows_in(&archive).iter().zip(&rows).find(|(found, written)| found != written), None);
    assert!(rows.len() > 100_000 && rows_in(&archive) == rows);
    archive.compact("s", None, 9, Duration::ZERO).unwrap();
    assert_eq!(archive.objects.list("events").unwrap().len(), 5);
    assert!(rows_in(&archive) == rows);

    archive.compact("s", Some(2), 9, Duration::ZERO).unwrap();
    rows.retain(|&(hour, _)| hour >= 1);
    assert!(rows_in(&archive) == rows && archive.latest_commit("s").unwrap().kept_from == Some(2));
}

#[test]
fn rivals_store_each_batch_exactly_once_while_others_merge() {
    let (_folder, archive) = new_archive();
    let mut stored = Vec::from_iter(std::thread::scope(|scope| {
        let write = || {
            let mut rows = Vec::new();
            for seed in 0..40 {
                append(&archive, seed..seed + 1, &mut rows);
                archive.compact("s", None, if seed % 8 == 7 { 9 } else { -9 }, Duration::ZERO).unwrap();
            }
            rows
        };
        [(); 3].map(|()| scope.spawn(write)).map(|writer| writer.join().unwrap()).concat()
    }));
    let mut all = Vec::from_iter((0..40).flat_map(|seed| random_record(seed).1));
    let mut found = rows_in(&archive);
    for rows in [&mut all, &mut found, &mut stored] {
        rows.sort();
    }
    assert!(found == all && stored.len() <= all.len());
    assert!(archive.objects.list("_staged").unwrap().is_empty());
}
