//! What is said of a trend beyond its rank: its story, its life cycle and its origin; and what may trend next.

mod lookout;
pub(crate) mod origin;
mod replies;
pub(crate) mod warnings;

pub(crate) use self::lookout::{Lessons, look_out};
pub(crate) use self::replies::{EpisodeReply, InsightReply};
