//! Adds up events that differ only in their weights, and in their times within one second.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;

use heyday_core::{MAX_WEIGHT, MICROS_PER_SECOND};
use heyday_input::TimeFormat;
use serde_json::value::RawValue;

const MAX_BYTES: usize = 32 << 20;
const ENTRY_BYTES: usize = 150;

/// An object's fields, still as JSON. Anything else has none.
pub struct Fields<'a>(pub BTreeMap<&'a str, &'a RawValue>);

impl<'a> Fields<'a> {
    pub fn of(json: &'a [u8]) -> Self {
        Self(serde_json::from_slice(json).unwrap_or_default())
    }

    /// The first of these that it has, so that `7` and `"7"` are the same.
    pub fn text(&self, names: &[&str]) -> Option<String> {
        let json =
            names.iter().filter_map(|name| Some(self.0.get(name)?.get())).find(|&json| json != "null")?;
        Some(serde_json::from_str(json).unwrap_or_else(|_| json.into()))
    }
}

struct Sum {
    key: Option<String>,
    /// As the first event had it.
    time: Option<String>,
    weight: u64,
}

#[derive(Default)]
pub struct Combiner {
    /// By the second, and the start of the JSON with all other fields.
    sums: HashMap<(Option<i64>, String), Sum>,
    bytes: usize,
}

impl Combiner {
    /// `None` if it cannot take the event.
    pub fn add(&mut self, fields: &Fields<'_>, key: Option<&str>) -> Option<()> {
        if fields.text(&["item_id", "itemId"]).is_none() || fields.text(&["user_id", "event_id"]).is_some() {
            return None;
        }
        let weight = fields.text(&["weight"]).map_or(Some(1), |text| text.parse().ok());
        let weight = weight.filter(|&weight| weight <= MAX_WEIGHT)?;
        let second = match fields.text(&["ts"]) {
            Some(text) => Some(TimeFormat::default().parse(&text)?.div_euclid(MICROS_PER_SECOND)),
            None => None,
        };
        let mut rest = String::from("{");
        for (name, value) in fields.0.iter().filter(|(name, _)| !["ts", "weight"].contains(name)) {
            write!(rest, r#""{name}":{},"#, value.get()).ok()?;
        }
        let bytes = ENTRY_BYTES + 2 * rest.len();
        let sum = self.sums.entry((second, rest)).or_insert_with(|| {
            self.bytes += bytes;
            let time = fields.0.get("ts").map(|time| time.get().into());
            Sum { key: key.map(Into::into), time, weight: 0 }
        });
        if sum.weight + weight > MAX_WEIGHT {
            return None;
        }
        sum.weight += weight;
        Some(())
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= MAX_BYTES
    }

    /// Each sum's key and JSON.
    pub fn drain(&mut self) -> impl Iterator<Item = (Option<String>, String)> {
        self.bytes = 0;
        self.sums.drain().map(|((_, rest), Sum { key, time, weight })| {
            let time = time.map(|time| format!(r#""ts":{time},"#)).unwrap_or_default();
            (key, format!(r#"{rest}{time}"weight":{weight}}}"#))
        })
    }
}
