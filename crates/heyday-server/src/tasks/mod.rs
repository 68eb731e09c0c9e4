//! What a process does beside answering requests. The `supervisor` starts a task again if it panics.

pub(crate) mod alert_sender;
pub(crate) mod alert_watcher;
pub(crate) mod holds;
pub(crate) mod profiles;
pub(crate) mod publish;
pub(crate) mod shared_commands;
pub(crate) mod supervisor;
pub(crate) mod trainer;
