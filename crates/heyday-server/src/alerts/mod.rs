//! What an alert is made of: the `rule` that asks for it, the `finding` that raises it, its `message`, and the `webhook`
//! that takes it in one `format`. Two of the `tasks` raise alerts and send them.

pub(crate) mod finding;
pub(crate) mod format;
pub(crate) mod message;
pub(crate) mod rule;
pub(crate) mod webhook;
