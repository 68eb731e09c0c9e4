//! The HTTP API. `listen` accepts connections, and `routes` is the table of every route. A request passes the `guard`,
//! and then its handler, which reads it with `parameters`, `query` and `body`. The other modules are handlers.

mod body;
mod dashboard;
mod dashboard_files;
mod exact;
mod experiments;
mod exposures;
mod guard;
pub(crate) mod listen;
mod lists;
mod live;
mod moderation;
mod openapi;
pub(crate) mod operations;
mod origin;
mod parameters;
mod people;
mod query;
mod routes;
mod scrape;
mod shadow;
mod trends;
mod warnings;
mod write;
