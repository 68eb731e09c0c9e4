//! Avro, with a schema file and with a stand-in for a registry.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use heyday_connect::clients::apache_avro::Schema;
use heyday_connect::clients::apache_avro::types::Value as Avro;
use heyday_connect::clients::apache_avro::writer::datum::GenericDatumWriter;
use heyday_connect::clients::rdkafka::message::{Header, OwnedHeaders};
use heyday_connect::kafka::{self as connect, AvroFailure, AvroRecord, Json};

use super::kafka::header;
use super::topic::records;
use super::*;

const KIND: &str = r#"{"type": "enum", "name": "Kind", "symbols": ["music", "news"]}"#;
const GUID: &str = "01010101-0101-0101-0101-010101010101";

fn schema(kind: &str) -> String {
    format!(
        r#"{{"type": "record", "name": "View", "fields": [
            {{"name": "item_id", "type": "string"}}, {{"name": "ts", "type": {{"type": "long", "logicalType": "timestamp-millis"}}}},
            {{"name": "region", "type": ["null", "int"]}}, {{"name": "category", "type": {kind}}}, {{"name": "unwanted", "type": "double"}}
        ]}}"#
    )
}

fn view(item: &str) -> Vec<u8> {
    let fields = [
        ("item_id", Avro::String(item.into())),
        ("ts", Avro::TimestampMillis(now() * 1_000)),
        ("region", Avro::Union(1, Box::new(Avro::Int(2_459_115)))),
        ("category", Avro::Enum(1, "news".into())),
        ("unwanted", Avro::Double(f64::NAN)),
    ];
    let schema = Schema::parse_str(&schema(KIND)).unwrap();
    let record = Avro::Record(fields.into_iter().map(|(name, value)| (name.into(), value)).collect());
    GenericDatumWriter::builder(&schema).build().unwrap().write_value_to_vec(record).unwrap()
}

/// A zigzag varint.
fn long(number: i64) -> Vec<u8> {
    let (mut rest, mut bytes) = ((number << 1 ^ number >> 63) as u64, Vec::new());
    while rest > 127 {
        bytes.push(rest as u8 | 128);
        rest >>= 7;
    }
    bytes.push(rest as u8);
    bytes
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&long(bytes.len() as i64), bytes].concat()
}

fn framed(id: u8, value: &[u8]) -> Vec<u8> {
    [&[0, 0, 0, 0, id], value].concat()
}

fn record_of(name: &str, fields: Value) -> String {
    json!({"type": "record", "name": name, "namespace": "shop", "fields": fields}).to_string()
}

/// The first and the latest version of one subject.
fn sale_schemas() -> [String; 2] {
    let (city, cents) = (
        json!({"name": "city", "type": "string"}),
        json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}),
    );
    let place = |fields: Value| json!(["null", {"type": "record", "name": "Place", "fields": fields}]);
    let first = json!([{"name": "sku", "type": "string"}, {"name": "place", "type": place(json!([city]))}]);
    let latest = json!([
        {"name": "item_id", "aliases": ["sku"], "type": "string"},
        {"name": "place", "type": place(json!([city, {"name": "country", "type": "string", "default": "IN"}]))},
        {"name": "weight", "type": cents, "default": "\u{0}\u{c8}"},
        {"name": "user_id", "type": ["null", "string"], "default": null},
    ]);
    [record_of("Sale", first), record_of("Sale", latest)]
}

const DOWN: usize = 0;
const LAGGING: usize = 1;
const UP: usize = 2;

/// The routes that a consumer uses, for the user `ann` with the password `secret/+@%`.
fn registry(state: Arc<AtomicUsize>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://ann:secret/+%40%25@{}", listener.local_addr().unwrap());
    let login = format!("Basic {}", BASE64_STANDARD.encode("ann:secret/+@%"));
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&stream).lines().map_while(|line| line.ok().filter(|line| !line.is_empty())),
            );
            let (status, reply) = match head[0].split([' ', '?']).nth(1).unwrap() {
                _ if !head.iter().any(|line| line.ends_with(&login)) => (401, json!({"error_code": 401})),
                _ if state.load(Ordering::SeqCst) == DOWN => {
                    (500, json!({"error_code": 50001, "message": "the store failed"}))
                }
                _ if state.load(Ordering::SeqCst) == LAGGING => (404, json!({"error_code": 40403})),
                "/schemas/ids/4" => (200, json!({"schema": sale_schemas()[0]})),
                "/subjects/shop.Sale/versions/latest" => (200, json!({"schema": sale_schemas()[1]})),
                "/schemas/ids/1" => (
                    200,
                    json!({"schema": schema(r#""Kind""#), "references": [{"name": "Kind", "subject": "kind", "version": 3}]}),
                ),
                "/subjects/kind/versions/3" => {
                    (200, json!({"subject": "kind", "version": 3, "id": 9, "schema": KIND}))
                }
                "/schemas/ids/2" => (200, json!({"schemaType": "JSON", "schema": "{}"})),
                "/schemas/ids/3" => (200, json!({"schemaType": "PROTOBUF", "schema": "message View {}"})),
                path if path == format!("/schemas/guids/{GUID}") => (200, json!({"schema": schema(KIND)})),
                path if path.starts_with("/subjects/") => (404, json!({"error_code": 40401})),
                _ => (404, json!({"error_code": 40403, "message": "Schema not found"})),
            };
            write!(stream, "HTTP/1.1 {status} X\r\nconnection: close\r\n\r\n{reply}").ok();
        }
    });
    url
}

#[track_caller]
fn has_letters(topic: &Topic, causes: &[&str]) {
    for (letter, cause) in records(&format!("{}.dead", topic.name), causes.len()).iter().zip(causes) {
        assert!(header(letter, "heyday-error").contains(cause), "{}", header(letter, "heyday-error"));
    }
}

#[test]
fn a_schema_file_reads_bare_records() {
    let (_turn, topic, file) = (need(&[Service::Kafka]), Topic::new(1), crate::file(".avsc", schema(KIND)));
    let values = [
        view("tea"),
        view("cut")[..5].to_vec(),
        [view("long"), vec![0]].concat(),
        vec![0xfe; 12],
        view("tea"),
    ];
    topic.send(values.iter().map(|value| topic.record(value)));
    // Servers behind workers may share their configuration.
    let flag = format!("--kafka-avro-schema {}", file.path().display());
    let (_worker, server) =
        (topic.worker("events", &flag), Server::start(&format!("{} {flag}", topic.summaries("events"))));
    assert_eq!(
        [server.list("region=US", 2), server.list("category=news", 2)].each_ref().map(counts),
        [[("tea", 2)]; 2]
    );
    has_letters(&topic, &["not Avro", "left over", "not Avro"]);
}

#[test]
fn a_registry_gives_schemas_by_prefix_or_header_and_its_outage_or_lag_loses_nothing() {
    let (_turn, topic, state) = (need(&[Service::Kafka]), Topic::new(1), Arc::new(AtomicUsize::new(DOWN)));
    let values = [
        framed(1, &view("a")),
        framed(2, br#"{"item_id": "b"}"#),
        framed(3, b"x"),
        framed(4, &[sized(b"d"), long(0)].concat()),
        b"{}".to_vec(),
    ];
    topic.send(values.iter().map(|value| topic.record(value)));
    topic.send([topic.tombstone()]);
    let named = OwnedHeaders::new().insert(Header { key: "__value_schema_id", value: Some(&[1u8; 17][..]) });
    topic.send([topic.record(&view("c")).headers(named)]);

    let mut server =
        Server::start(&format!("{} --kafka-registry {}", topic.direct("events"), registry(state.clone())));
    let warning =
        server.messages.by_ref().lines().map(Result::unwrap).find(|line| line.contains("registry")).unwrap();
    assert!(warning.contains("the store failed") && !warning.contains("secret"), "{warning}");
    server.get("/readyz").refuses(503, "catch up");
    state.store(LAGGING, Ordering::SeqCst);
    assert!(server.messages.by_ref().lines().any(|line| line.unwrap().contains("no schema 1 yet")));
    state.store(UP, Ordering::SeqCst);
    assert_eq!(counts(&server.list("", 5)), [("d", 2), ("a", 1), ("b", 1), ("c", 1)]);
    has_letters(&topic, &["PROTOBUF", "Confluent"]);
}

fn registered(state: &Arc<AtomicUsize>) -> connect::Avro {
    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
    connect::Avro::of_registry(&registry(state.clone()), agent).unwrap()
}

/// Decodes the record at `offset` of partition 0, at the second `now`. The partition gains one record a second, so
/// it ends at the offset `now`.
fn decode(avro: &connect::Avro, value: &[u8], offset: i64, now: i64) -> Result<Json, AvroFailure> {
    let topic_ends = &|| Ok([(0, now)].into());
    let record = AvroRecord { topic: "t", partition: 0, offset, value, header: None, topic_ends };
    let mut json = Json::default();
    avro.to_json(record, now * 1_000_000, &mut json).map(|()| json)
}

fn outcome(avro: &connect::Avro, id: u8, offset: i64, now: i64) -> &'static str {
    match decode(avro, &framed(id, b"{}"), offset, now) {
        Ok(_) => "read",
        Err(AvroFailure::Outage(_)) => "waits",
        Err(AvroFailure::BadRecord(_)) => "bad",
    }
}

#[test]
fn an_unknown_id_is_waited_for_a_minute_and_many_of_them_no_longer() {
    let state = Arc::new(AtomicUsize::new(LAGGING));
    let avro = registered(&state);
    assert_eq!([100, 159, 160].map(|now| outcome(&avro, 2, 90, now)), ["waits", "waits", "bad"]);
    assert_eq!([outcome(&avro, 50, 95, 160), outcome(&avro, 51, 150, 160)], ["bad", "waits"]);
    state.store(UP, Ordering::SeqCst);
    assert_eq!(outcome(&avro, 2, 170, 171), "read");
}

#[test]
fn a_record_that_came_after_a_wait_began_gets_its_own_whatever_its_timestamp() {
    let state = Arc::new(AtomicUsize::new(LAGGING));
    let avro = registered(&state);
    assert_eq!([100, 160].map(|now| outcome(&avro, 50, 90, now)), ["waits", "bad"]);
    // The partition ended at offset 100 when the wait began.
    assert_eq!([outcome(&avro, 51, 99, 161), outcome(&avro, 2, 100, 161)], ["bad", "waits"]);

    let topic_ends = &|| Ok([(0, 161), (1, 1)].into());
    let value = &framed(52, b"{}");
    let in_new_partition =
        AvroRecord { topic: "t", partition: 1, offset: 0, value, header: None, topic_ends };
    let failure = avro.to_json(in_new_partition, 161_000_000, &mut Json::default());
    assert!(matches!(failure, Err(AvroFailure::Outage(_))), "{failure:?}");

    state.store(UP, Ordering::SeqCst);
    assert_eq!(outcome(&avro, 2, 100, 162), "read");
}

#[test]
fn an_older_schema_gets_the_defaults_and_names_of_the_latest() {
    let value = framed(4, &[sized(b"tea"), long(1), sized(b"Pune")].concat());
    let json = decode(&registered(&Arc::new(AtomicUsize::new(UP))), &value, 0, 0).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&json.text).unwrap(),
        json!({"item_id": "tea", "place": {"city": "Pune", "country": "IN"}, "weight": 2, "user_id": null})
    );
}

#[test]
fn every_type_of_the_specification_is_read_right_or_refused_by_name() {
    let logical = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let fixed = |size: usize, name: &str| json!({"type": "fixed", "name": "F", "size": size, "logicalType": name, "precision": 4, "scale": 1});
    let decimal =
        |scale: u32| json!({"type": "bytes", "logicalType": "decimal", "precision": 900, "scale": scale});
    let uuid = format!(r#""{GUID}""#);
    let read = [
        (json!("null"), vec![], "null"),
        (json!("boolean"), vec![1], "true"),
        (json!("int"), long(-7), "-7"),
        (json!("long"), long(i64::MAX), "9223372036854775807"),
        (json!("float"), 0.7f32.to_le_bytes().into(), "0.7"),
        (json!("double"), 0.1f64.to_le_bytes().into(), "0.1"),
        (json!("string"), sized("é\"".as_bytes()), r#""é\"""#),
        (json!("bytes"), sized("é".as_bytes()), r#""é""#),
        (json!({"type": "fixed", "name": "F", "size": 2}), b"US".into(), r#""US""#),
        (json!({"type": "fixed", "name": "F", "size": 2}), vec![0xff, 0x0a], r#""ff0a""#),
        (json!({"type": "fixed", "name": "F", "size": 2}), vec![0, 7], r#""0007""#),
        (serde_json::from_str(KIND).unwrap(), long(1), r#""news""#),
        (json!(["null", "long"]), [long(1), long(5)].concat(), "5"),
        (json!({"type": "array", "items": decimal(1)}), vec![4, 2, 15, 2, 20, 0], "[1.5,2]"),
        (
            json!({"type": "map", "values": decimal(1)}),
            [long(1), sized(b"k"), vec![2, 15, 0]].concat(),
            r#"{"k":1.5}"#,
        ),
        (decimal(2), sized(&[0x04, 0xb0]), "12"),
        (decimal(2), sized(&[0xff]), "-0.01"),
        (decimal(0), sized(&[0]), "0"),
        (decimal(0), sized(&[1, 0, 0, 0, 0, 0, 0, 0, 0]), "18446744073709551616"),
        (fixed(2, "decimal"), vec![0x03, 0xe8], "100"),
        (logical("bytes", "big-decimal"), sized(&[sized(&[25]), long(1)].concat()), "2.5"),
        (logical("string", "uuid"), sized(GUID.as_bytes()), &uuid),
        (fixed(16, "uuid"), vec![1; 16], &uuid),
        (logical("int", "date"), long(20_000), r#""2024-10-04""#),
        (logical("long", "timestamp-millis"), long(1_500), r#""1970-01-01T00:00:01.5Z""#),
        (logical("long", "timestamp-micros"), long(1_500), r#""1970-01-01T00:00:00.0015Z""#),
        (logical("long", "timestamp-nanos"), long(1_500), r#""1970-01-01T00:00:00.0000015Z""#),
        (logical("long", "no-such-type"), long(3), "3"),
    ];
    let refused = [
        (logical("long", "local-timestamp-millis"), long(1), "local-timestamp"),
        (logical("long", "local-timestamp-micros"), long(1), "local-timestamp"),
        (logical("long", "local-timestamp-nanos"), long(1), "local-timestamp"),
        (logical("int", "time-millis"), long(1), "time-millis"),
        (logical("long", "time-micros"), long(1), "time-micros"),
        (fixed(12, "duration"), vec![0; 12], "duration"),
        (logical("long", "timestamp-millis"), long(i64::MAX), "timestamp"),
        (logical("int", "date"), long(i32::MAX.into()), "date"),
        (json!("bytes"), sized(&[0xff]), "bytes"),
        (json!("double"), f64::NAN.to_le_bytes().into(), "double"),
        (decimal(0), sized(&[1; 200]), "decimal"),
        (logical("bytes", "big-decimal"), sized(&[sized(&[1]), long(i64::MIN)].concat()), "decimal"),
    ];
    let json_of = |kind: &Value, value: &[u8]| {
        let avro = connect::Avro::of_schema(&record_of("R", json!([{"name": "x", "type": kind}]))).unwrap();
        decode(&avro, value, 0, 0).unwrap_or_else(|failure| panic!("{kind}: {failure:?}"))
    };
    for (kind, value, text) in read {
        assert_eq!(
            String::from_utf8(json_of(&kind, &value).text).unwrap(),
            format!(r#"{{"x":{text}}}"#),
            "{kind}"
        );
    }
    for (kind, value, name) in refused {
        let cause = json_of(&kind, &value).explain("`x` is an object".into());
        assert!(cause.contains("Avro") && cause.contains(name), "{kind}: {cause}");
    }
}

#[test]
fn a_decimal_weighs_a_binary_id_counts_and_a_local_time_is_a_dead_letter() {
    let time = |base: &str, name: &str| json!({"type": base, "logicalType": name});
    let fields = json!([
        {"name": "item_id", "type": {"type": "fixed", "name": "Id", "size": 2}},
        {"name": "weight", "type": {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}},
        {"name": "ts", "type": [time("int", "date"), time("long", "local-timestamp-millis")]},
        {"name": "unwanted", "type": time("int", "time-millis")},
    ]);
    let (_turn, topic, file) =
        (need(&[Service::Kafka]), Topic::new(1), crate::file(".avsc", record_of("R", fields)));
    let values = [(0, now() / DAY), (1, now() * 1_000)].map(|(branch, time)| {
        [vec![0xff, 1], sized(&[0x04, 0xb0]), long(branch), long(time), long(5)].concat()
    });
    topic.send(values.iter().map(|value| topic.record(value)));
    let server =
        Server::start(&format!("{} --kafka-avro-schema {}", topic.direct("events"), file.path().display()));
    assert_eq!(counts(&server.list("window=7d", 12)), [("ff01", 12)]);
    has_letters(&topic, &["`ts` is an Avro local-timestamp"]);
}
