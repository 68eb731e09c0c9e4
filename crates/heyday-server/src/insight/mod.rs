//! What is said of a trend beyond its rank: its story, its life cycle and its origin; and what may trend next.

pub(crate) mod origin;
mod replies;
mod trainer;
pub(crate) mod warnings;

pub(crate) use self::replies::{EpisodeReply, InsightReply};
pub(crate) use self::trainer::{ModelState, train};
