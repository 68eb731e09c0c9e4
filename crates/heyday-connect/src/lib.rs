//! The clients of other services. Internal to the `heyday` binary: any release may change it.
//!
//! [`kafka`] feeds a server, runs a worker and produces for `heyday send`. The rest are the shared stores of
//! `heyday_server`. None of them connects before it is used, so a process starts whatever is down.
#![cfg(feature = "clients")]

mod cassandra;
mod connection;
pub mod kafka;
mod postgres;
mod redis;
mod tls;

/// For the binary's tests. As dependencies of theirs, these would be built for a plain `cargo test` too.
pub mod clients {
    pub use {apache_avro, futures_executor, openssl, rdkafka, scylla, tokio};
}

pub use self::cassandra::Cassandra;
pub use self::postgres::Postgres;
pub use self::redis::Redis;

/// As RFC 3339.
fn timestamp(micros: Option<i64>) -> Option<String> {
    Some(jiff::Timestamp::from_microsecond(micros?).ok()?.to_string())
}
