//! A plain build refuses the flags that it cannot act on.

use std::sync::Arc;

use anyhow::Result;
use heyday_db::{Clock, Feed};
use heyday_server::{Job, MoreMetrics, Stores};

use super::{KafkaFlags, StoreFlags, need};
use crate::serve::{Streams, WorkerFlags};

pub fn feeds(flags: &KafkaFlags, _: Clock, _: &Streams) -> Result<(Vec<Arc<dyn Feed>>, MoreMetrics)> {
    flags.is_used().then_some("--kafka-brokers").map_or(Ok(()), need)?;
    Ok((Vec::new(), Box::new(|_| {})))
}

pub fn workers(_: &WorkerFlags, _: &Streams) -> Result<(Vec<Job>, MoreMetrics)> {
    unreachable!("the command was refused")
}

pub fn stores(flags: &StoreFlags) -> Result<Stores> {
    let given = [
        ("--redis", flags.redis.first()),
        ("--postgres", flags.postgres.as_ref()),
        ("--cassandra", flags.cassandra.as_ref()),
    ];
    given.into_iter().filter(|(_, url)| url.is_some()).try_for_each(|(flag, _)| need(flag))?;
    Ok(Stores::default())
}
