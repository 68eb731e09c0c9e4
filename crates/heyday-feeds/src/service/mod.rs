//! What each service's frames say, and how it is asked to go on from a cursor.

pub(crate) mod bluesky;
pub(crate) mod mastodon;
pub(crate) mod wikipedia;

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use heyday_input::{Kind, Limits, Schema};
    use proptest::prelude::*;
    use proptest::sample::{Index, select};
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};

    use super::*;
    use crate::message::{BadFrame, Change, Message};

    const NOW: i64 = 1_772_373_600_000_000;

    fn frames() -> [Value; 3] {
        let bluesky = json!({
            "did": "did:plc:a", "time_us": NOW, "account": {"active": false, "status": "deleted"},
            "commit": {"operation": "create", "collection": "app.bsky.feed.post", "rkey": "1", "record": {
                "text": "tea #Sencha", "langs": ["en-GB"], "tags": ["matcha"], "labels": {"values": [{"val": "x"}]},
                "facets": [{"features": [{"tag": "Sencha"}, {"uri": "https://a.example/"}]}],
                "embed": {"external": {"uri": "https://b.example/"}},
            }},
        });
        let mastodon = json!({
            "id": "1", "created_at": "2026-03-01T13:00:00Z", "account": {"id": "2", "acct": "ann", "bot": false},
            "visibility": "public", "content": "<p>tea :cup: <a href='https://a.example/'>a</a></p>", "language": "en",
            "sensitive": false, "spoiler_text": "", "tags": [{"name": "tea"}], "emojis": [{"shortcode": "cup"}],
        });
        let wikipedia = json!({
            "meta": {"id": "1", "dt": "2026-03-01T13:00:00Z", "domain": "en.wikipedia.org"},
            "type": "edit", "namespace": 0, "title": "Tea", "user": "Ann", "bot": false, "wiki": "enwiki",
        });
        [bluesky, mastodon, wikipedia]
    }

    /// The pointer to each of a value's parts.
    fn pointers(value: &Value, own: &str) -> Vec<String> {
        let members: Vec<(String, &Value)> = match value {
            Value::Object(object) => object.iter().map(|(name, it)| (name.clone(), it)).collect(),
            Value::Array(array) => array.iter().enumerate().map(|(at, it)| (at.to_string(), it)).collect(),
            _ => Vec::new(),
        };
        let inner = members.into_iter().flat_map(|(name, it)| pointers(it, &format!("{own}/{name}")));
        inner.chain([own.into()]).collect()
    }

    fn any_value() -> impl Strategy<Value = Value> {
        let odd = json!([
            null,
            true,
            -1,
            i64::MIN,
            i64::MAX,
            1e300,
            [],
            {},
            [[null]],
            "",
            "-009999-01-03T00:00:00Z"
        ]);
        let text = "(https://|[\\n\\x00\"<>&#%:/.a-c é東]){0,12}".prop_map(Value::from);
        prop_oneof![select(odd.as_array().unwrap().clone()), text]
    }

    fn read(service: usize, frame: &str) -> (Kind, Result<Message, BadFrame>) {
        match service {
            0 => (Kind::Posts, bluesky::read(frame.as_bytes(), NOW)),
            1 => (Kind::Posts, mastodon::read("update", frame, NOW)),
            _ => (Kind::Events, wikipedia::read("message", frame, frame, NOW)),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2_000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_frame_costs_no_other(service in 0..3_usize, changes in prop::collection::vec((any::<Index>(), any_value()), 0..3)) {
            let mut frame = frames()[service].clone();
            let (kind, Ok(Message { change: Change::New(_, sound), .. })) = read(service, &frame.to_string()) else {
                panic!("the whole frame gives no event");
            };
            for (place, value) in changes {
                let pointer = place.get(&pointers(&frame, "")).clone();
                *frame.pointer_mut(&pointer).unwrap() = value;
            }
            if let Ok(Message { change: Change::New(_, row) | Change::Amendment(row), .. }) = read(service, &frame.to_string()).1 {
                let limits = Limits { key_bytes: 1_024, json_depth: 64, piece_bytes: 1 << 20, term_bytes: 1 << 20 };
                let schema = Schema::new(&[], &BTreeMap::new(), Default::default(), limits).unwrap();
                let parsed = schema.parse(kind, &[&row[..], b"\n", &sound].concat(), NOW, 2);
                prop_assert!(parsed.errors.iter().all(|&(index, _)| index == 0), "{:?}", parsed.errors);
                let rows: usize = parsed.pieces.iter().map(|piece| piece.rows()).sum();
                prop_assert_eq!(rows as u32 + parsed.rejected + parsed.private, 2);
            }
        }
    }
}
