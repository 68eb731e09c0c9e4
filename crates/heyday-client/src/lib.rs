//! What feeds a server from outside. Internal to the `heyday` binary: any release may change it.
//!
//! [`send`] delivers the rows of files, each once, to a server or to a Kafka topic. [`demo`] generates traffic and
//! posts it. Both know a server only by its HTTP API, as any other client does.

pub mod api_client;
pub mod demo;
pub mod http;
pub mod send;
