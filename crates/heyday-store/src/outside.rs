//! What a server may be connected to. The binary hands it these, so that it needs none of their clients.

use std::ops::Range;
use std::sync::atomic::AtomicBool;

use anyhow::Result;
use async_trait::async_trait;
use heyday_trend::Profile;

use crate::{ListName, Listed, Listing, Order, Pipeline, Written};

/// The one source of a stream's events.
pub trait Feed: Send + Sync {
    fn stream(&self) -> &str;
    /// The last time before which all that was sent is known to be in the log. `None` until it has caught up.
    fn caught_up_at(&self) -> Option<i64>;
    /// Reads until `is_over`. An error means that going on would lose or repeat events.
    fn run(&self, pipeline: &Pipeline, observe: &dyn Fn(&Written), is_over: &AtomicBool) -> Result<()>;
}

#[async_trait]
pub trait ProfileStore: Send + Sync {
    async fn get(&self, user: &str) -> Result<Option<Profile>>;
    /// `None` deletes it.
    async fn set(&self, user: &str, profile: Option<&Profile>) -> Result<()>;
}

pub struct SharedOrder {
    pub number: i64,
    pub stream: String,
    pub time: i64,
    pub order: Order,
}

/// Moderators' orders, which every replica carries out in the same sequence.
#[async_trait]
pub trait OrderLog: Send + Sync {
    /// Returns its number. No order with a lower one can appear later.
    async fn append(&self, stream: &str, order: &Order) -> Result<i64>;
    /// The next few after this number.
    async fn after(&self, number: i64) -> Result<Vec<SharedOrder>>;
}

pub enum Fetched {
    Missing,
    Unchanged,
    /// With a tag that changes whenever it does.
    New(u64, Listing),
}

/// The newest of each list.
#[async_trait]
pub trait Lists: Send + Sync {
    /// It is passed over if a newer one is there.
    async fn put(&self, name: &ListName, list: &Listing) -> Result<()>;
    async fn get(&self, name: &ListName, known_tag: Option<u64>) -> Result<Fetched>;
    /// The reply of `/v1/trends/available`, for those who read the store itself.
    async fn put_places(&self, _stream: &str, _json: &[u8]) -> Result<()> {
        Ok(())
    }
}

/// Each place's trends at the end of each minute.
#[async_trait]
pub trait Snapshots: Send + Sync {
    /// With whether the stream's items are terms of text.
    async fn last_minute(&self, stream: &str) -> Result<Option<(i64, bool)>>;
    /// All of a minute or none of it. It replaces only one that has a lower `total` for its hour.
    async fn put(&self, stream: &str, minute: i64, total: u64, places: &[(u64, Listing)]) -> Result<()>;
    /// In order and with their totals, the minutes from `oldest` on that may be replaced now. Each time that one is,
    /// it waits longer, so that a trickle of late events costs little.
    async fn due_for_review(&self, stream: &str, oldest: i64) -> Result<Vec<(i64, u64)>>;
    /// The first that ends at or after a time, unless that is over an hour later.
    async fn at(&self, stream: &str, woeid: u64, time: i64) -> Result<Option<Listing>>;
    /// The last snapshot of each step that lists the term, with its end.
    async fn series(
        &self,
        stream: &str,
        woeid: u64,
        term: &str,
        times: Range<i64>,
        step: i64,
    ) -> Result<Vec<(i64, Listed)>>;
}
