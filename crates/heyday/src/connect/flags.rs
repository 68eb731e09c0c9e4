//! The flags for other services. Every build has them, so that a plain one can say what it lacks.

use std::path::PathBuf;

use clap::builder::{BoolishValueParser, NonEmptyStringValueParser};
use clap::{Args, ValueHint};

use crate::serve::micros;

#[derive(Args, Default)]
pub struct ClusterFlags {
    /// Some of Kafka's brokers, as HOST:PORT with commas between them
    #[arg(long, env = "HEYDAY_KAFKA_BROKERS", value_name = "BROKERS")]
    #[arg(value_delimiter = ',', help_heading = "Kafka")]
    pub kafka_brokers: Vec<String>,

    /// A file of librdkafka's own settings, such as those for TLS and SASL, one `key=value` on each line
    #[arg(long, env = "HEYDAY_KAFKA_SETTINGS", value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Kafka")]
    pub kafka_settings: Option<PathBuf>,
}

#[derive(Args, Default)]
pub struct KafkaFlags {
    #[command(flatten)]
    pub cluster: ClusterFlags,

    /// The topic to count in the stream `events`, or STREAM=TOPIC; several with commas between them
    #[arg(long, env = "HEYDAY_KAFKA_TOPIC", value_name = "TOPIC")]
    #[arg(value_delimiter = ',', help_heading = "Kafka")]
    pub kafka_topic: Vec<String>,

    /// The consumer group. Workers share one; each server has its own
    #[arg(long, env = "HEYDAY_KAFKA_GROUP", value_name = "GROUP", value_parser = NonEmptyStringValueParser::new(), help_heading = "Kafka")]
    pub kafka_group: Option<String>,

    /// The topic for bad records; `{topic}` stands for the one that is read
    #[arg(long, env = "HEYDAY_KAFKA_DEAD_LETTERS", value_name = "TOPIC")]
    #[arg(default_value = "{topic}.dead", help_heading = "Kafka")]
    pub kafka_dead_letters: String,

    /// Records are Avro, of the schema in this file [default: they are JSON]
    #[arg(long, env = "HEYDAY_KAFKA_AVRO_SCHEMA", value_name = "FILE", value_hint = ValueHint::FilePath, help_heading = "Kafka")]
    pub kafka_avro_schema: Option<PathBuf>,

    /// Records name their schemas, which this Confluent-style registry has
    #[arg(long, env = "HEYDAY_KAFKA_REGISTRY", value_name = "URL")]
    #[arg(hide_env_values = true, help_heading = "Kafka")]
    pub kafka_registry: Option<String>,

    /// How far back a new consumer starts [default: 7d, or the beginning with --clock event]
    #[arg(long, env = "HEYDAY_KAFKA_REACH", value_name = "DURATION", value_parser = micros, help_heading = "Kafka")]
    pub kafka_reach: Option<i64>,

    /// Go on although Kafka has lost or damaged records
    #[arg(long, env = "HEYDAY_KAFKA_SKIP_GAPS", value_parser = BoolishValueParser::new(), help_heading = "Kafka")]
    pub kafka_skip_gaps: bool,
}

#[derive(Args, Default)]
pub struct StoreFlags {
    /// Redis, or some nodes of a cluster with commas between them, for the current lists; rediss:// has verified TLS
    #[arg(long, env = "HEYDAY_REDIS", value_name = "URL")]
    #[arg(value_delimiter = ',', hide_env_values = true, help_heading = "Shared stores")]
    pub redis: Vec<String>,

    /// PostgreSQL, for snapshots, moderators' rules and profiles. Beyond loopback it needs verified TLS, unless the
    /// URL gives another `sslmode`
    #[arg(long, env = "HEYDAY_POSTGRES", value_name = "URL")]
    #[arg(hide_env_values = true, help_heading = "Shared stores")]
    pub postgres: Option<String>,

    /// Cassandra, for profiles, as cassandra://USER:PASSWORD@HOST:PORT,.../KEYSPACE, with TLS as for PostgreSQL
    #[arg(long, env = "HEYDAY_CASSANDRA", value_name = "URL")]
    #[arg(hide_env_values = true, help_heading = "Shared stores")]
    pub cassandra: Option<String>,
}

impl KafkaFlags {
    pub fn is_used(&self) -> bool {
        let has_format = self.kafka_avro_schema.is_some() || self.kafka_registry.is_some();
        let has_source = !self.cluster.kafka_brokers.is_empty() || !self.kafka_topic.is_empty();
        has_source || has_format || self.kafka_group.is_some() || self.cluster.kafka_settings.is_some()
    }
}
