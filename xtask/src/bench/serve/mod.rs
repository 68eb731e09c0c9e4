//! `heyday serve`, driven over HTTP. Linux only.

mod bursts;
mod campaigns;
mod exact;
mod feed;
mod flink;
mod isolation;
mod mergers;
mod mixed;
mod peers;
mod posts;
mod process;
mod questions;
mod scaling;
mod simulation;
mod subscribers;
mod topic;
pub(super) mod traffic;
mod truth;

pub use self::exact::{archiving, billion, recount};
pub(super) use self::peers::post_all;
pub use self::peers::{against_a_summing_table, against_peers};
pub(super) use self::posts::post;
pub(super) use self::process::{Server, agent, build};
pub use self::simulation::{day, reads_under_writes, tenfold};
pub use self::{
    bursts::bursts,
    campaigns::campaigns,
    feed::{backlog, feed},
    flink::against_flink,
    isolation::isolation,
    mergers::mergers,
    posts::posts,
    questions::questions,
    scaling::{freshness, workers},
    subscribers::subscribers,
};
