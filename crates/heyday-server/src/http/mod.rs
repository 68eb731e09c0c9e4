//! The HTTP API. `listen` accepts connections, and `routes` is the table of every route. A request passes the `guard`,
//! and then its handler, which reads it with `parameters`, `query` and `body`. The other modules are handlers.

mod body;
mod dashboard;
mod dashboard_files;
mod erasure;
mod exact;
mod experiments;
mod explain;
mod exposures;
mod feeds;
mod guard;
pub(crate) mod listen;
mod lists;
mod live;
mod mastodon;
mod moderation;
mod openapi;
pub(crate) mod operations;
mod origin;
mod otlp;
mod parameters;
mod people;
mod query;
mod review;
mod routes;
mod scrape;
mod shadow;
mod streams;
mod times;
mod trends;
mod warnings;
mod write;

pub(crate) use self::body::{JsonBody, SmallBody};
pub(crate) use self::parameters::{Parameters, PathPart};

/// The extractor by which a handler reaches the rest of the process.
type AppState = axum::extract::State<std::sync::Arc<crate::app::App>>;
/// What a handler gives.
type Handled = crate::problem::Result<axum::response::Response>;
