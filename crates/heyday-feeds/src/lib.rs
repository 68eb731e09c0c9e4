//! The live feeds of Bluesky, Mastodon and Wikipedia. Internal to the `heyday` binary: any release may change it.
//!
//! ```text
//! connection -> frame -> service: a message -> reader -> batcher: rows and their cursor -> writer -> sink
//! ```
//!
//! The reader connects again and again, each time from where it was. The writer stores rows and the cursor in one step,
//! in a server's own database ([`LiveFeed`]) or in that of another process ([`send`]).

mod batcher;
mod closings;
mod connection;
mod local;
mod message;
mod outliers;
mod reader;
mod remote;
mod service;
mod sink;
mod source;
mod writer;

pub use local::LiveFeed;
pub use remote::send;
pub use source::{MASTODON_TOKEN, Service, Settings, Source};
