//! The public data sets, and lists made of them.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use heyday_text::{Kinds, Terms};
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::{Value, json};

use crate::bench::FOLDER;
use crate::output_of;

const COMPANIES: [&str; 5] = ["AAPL", "CRM", "FB", "IBM", "PFE"];

pub struct Row {
    pub seconds: i64,
    pub user: String,
    pub items: Vec<String>,
    pub weight: u64,
}

pub struct Data {
    pub name: &'static str,
    /// In order of time.
    pub rows: Vec<Row>,
    pub split_seconds: i64,
    /// The finest that its times can tell.
    pub step_minutes: i64,
    pub is_text: bool,
}

fn records(path: &Path) -> Result<Vec<csv::StringRecord>> {
    let file = File::open(path).with_context(|| path.display().to_string())?;
    Ok(csv::Reader::from_reader(flate2::read::GzDecoder::new(file)).records().collect::<Result<_, _>>()?)
}

fn seconds(time: &str) -> Result<i64> {
    Ok(TimeZone::UTC.to_timestamp(time.parse::<DateTime>()?)?.as_second())
}

impl Data {
    pub fn tweets(folder: &Path, of_words: bool) -> Result<Self> {
        let (kinds, mut terms) =
            (Kinds { hashtags: !of_words, words: of_words, phrases: false, links: false }, Terms::default());
        let row = |record: &csv::StringRecord| {
            terms.clear();
            terms.add_text(&record[4], kinds, None);
            let items = terms.iter().map(|(term, _)| String::from_utf8_lossy(term).into()).collect();
            Ok(Row { seconds: seconds(&record[0])?, user: record[1].into(), items, weight: 1 })
        };
        let mut rows =
            records(&folder.join("troll-tweets.csv.gz"))?.iter().map(row).collect::<Result<Vec<_>>>()?;
        rows.sort_by_key(|row| row.seconds);
        let name = if of_words { "Tweets' words" } else { "Tweets' hashtags" };
        Ok(Self { name, rows, split_seconds: seconds("2016-12-01")?, step_minutes: 1, is_text: true })
    }

    pub fn volumes(folder: &Path) -> Result<Self> {
        let mut rows = Vec::new();
        for company in COMPANIES {
            for record in records(&folder.join(format!("tweet-volumes/{company}.csv.gz")))? {
                rows.push(Row {
                    seconds: seconds(&record[0])?,
                    user: String::new(),
                    items: vec![company.into()],
                    weight: record[1].parse()?,
                });
            }
        }
        rows.sort_by_key(|row| row.seconds);
        Ok(Self {
            name: "Tweet volumes",
            rows,
            split_seconds: seconds("2015-03-26")?,
            step_minutes: 5,
            is_text: false,
        })
    }
}

/// The lists of `heyday rising` for some rows of JSON.
pub fn rising(rows: impl Iterator<Item = Value>, flags: &str) -> Result<Vec<Value>> {
    let mut file = tempfile::NamedTempFile::with_suffix_in(".jsonl", FOLDER)?;
    file.write_all(String::from_iter(rows.map(|row| format!("{row}\n"))).as_bytes())?;
    let mut command = Command::new("target/release/heyday");
    command
        .args(["rising", "--time", "ts", "--output", "json"])
        .arg(file.path())
        .args(flags.split_whitespace());
    let lists = output_of(&mut command)?;
    let lists = lists.lines().filter(|line| !line.contains(r#""items":[]"#));
    Ok(lists.map(serde_json::from_str).collect::<Result<_, _>>()?)
}

impl Row {
    pub fn to_json(&self) -> Value {
        json!({"ts": self.seconds, "user": self.user, "items": self.items, "weight": self.weight})
    }
}
