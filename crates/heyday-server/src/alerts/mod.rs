//! What an alert is made of: the `rule` that asks for it, the `finding` that raises it, its `message`, and the
//! `webhook` that takes it in one `format`. Two of the `tasks` raise alerts and send them.

mod finding;
mod format;
mod message;
mod rule;
mod webhook;

pub(crate) use self::finding::Finding;
pub(crate) use self::message::{Alert, Webhooks};
pub use self::rule::{AlertRule, Trigger};
pub(crate) use self::webhook::Outcome;
pub use self::webhook::Webhook;
