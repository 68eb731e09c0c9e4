//! Avro, with a schema file and with a stand-in for a registry.

use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use heyday_connect::clients::apache_avro::Schema;
use heyday_connect::clients::apache_avro::types::Value as Avro;
use heyday_connect::clients::apache_avro::writer::datum::GenericDatumWriter;
use heyday_connect::clients::rdkafka::message::{Header, OwnedHeaders};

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

/// The routes that a consumer uses, for the user `ann` with the password `secret`.
fn registry(is_up: Arc<AtomicBool>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://ann:secret@{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head = Vec::from_iter(
                BufReader::new(&stream).lines().map_while(|line| line.ok().filter(|line| !line.is_empty())),
            );
            let (status, reply) = match head[0].split([' ', '?']).nth(1).unwrap() {
                _ if !head.iter().any(|line| line.ends_with("Basic YW5uOnNlY3JldA==")) => {
                    (401, json!({"error_code": 401}))
                }
                _ if !is_up.load(Ordering::SeqCst) => {
                    (500, json!({"error_code": 50001, "message": "the store failed"}))
                }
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
fn a_registry_gives_schemas_by_prefix_or_header_and_its_outage_loses_nothing() {
    let (_turn, topic, is_up) = (need(&[Service::Kafka]), Topic::new(1), Arc::new(AtomicBool::new(false)));
    let framed = |id: u8, value: &[u8]| [&[0, 0, 0, 0, id], value].concat();
    let values = [
        framed(1, &view("a")),
        framed(2, br#"{"item_id": "b"}"#),
        framed(3, b"x"),
        framed(4, b"x"),
        b"{}".to_vec(),
    ];
    topic.send(values.iter().map(|value| topic.record(value)));
    let named = OwnedHeaders::new().insert(Header { key: "__value_schema_id", value: Some(&[1u8; 17][..]) });
    topic.send([topic.record(&view("c")).headers(named)]);

    let mut server =
        Server::start(&format!("{} --kafka-registry {}", topic.direct("events"), registry(is_up.clone())));
    let warning =
        server.messages.by_ref().lines().map(Result::unwrap).find(|line| line.contains("registry")).unwrap();
    assert!(warning.contains("the store failed") && !warning.contains("secret"), "{warning}");
    server.get("/readyz").refuses(503, "catch up");
    is_up.store(true, Ordering::SeqCst);
    assert_eq!(counts(&server.list("", 3)), [("a", 1), ("b", 1), ("c", 1)]);
    has_letters(&topic, &["PROTOBUF", "no schema 4", "Confluent"]);
}
