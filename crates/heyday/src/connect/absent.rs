//! A plain build refuses the flags that it cannot act on.

use anyhow::{Result, ensure};
use heyday_db::Clock;
use heyday_server::{Job, MoreMetrics, Stores};

use super::{Feeds, KafkaFlags, StoreFlags, absent};
use crate::serve::{Streams, WorkerFlags};

pub fn feeds(flags: &KafkaFlags, _: Clock, _: &Streams) -> Result<Feeds> {
    ensure!(!flags.is_used(), absent("--kafka-brokers"));
    Ok((Vec::new(), Box::new(|_| {})))
}

pub fn workers(_: &WorkerFlags, _: &Streams) -> Result<(Vec<Job>, MoreMetrics)> {
    unreachable!("the command was refused")
}

pub fn stores(flags: &StoreFlags) -> Result<Stores> {
    ensure!(flags.redis.is_empty(), absent("--redis"));
    ensure!(flags.postgres.is_none(), absent("--postgres"));
    ensure!(flags.cassandra.is_none(), absent("--cassandra"));
    Ok(Stores::default())
}
