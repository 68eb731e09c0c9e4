//! What is rising, and whether to believe it. Internal to the `heyday` binary: any release may change it.
//!
//! A [`Cap`] says which of a post's terms count. A [`Baseline`] and its [`Noise`] are learnt from the past.
//! [`detect_bursts`] holds a window's counts against it, and a [`TrendFilter`] makes a [`TrendList`] of what is
//! rising, with the [`StreamSamples`] of a few posts for each term, and the moderators' [`Rules`].
//!
//! A trend list's rows make up each [`Story`], and each has a [`Life`]. A [`Forecast`] says what may rise next,
//! [`origin()`] who began a burst, [`Suspects`] who is behind a campaign,
//! and [`winner`] which score people prefer.
//!
//! There is no I/O, clock or thread here. Times are microseconds since the Unix epoch.

use heyday_core::{DAY, HOUR, MINUTE, WEEK};

mod baseline;
mod bursts;
mod campaign;
mod cap;
mod experiment;
mod filter;
mod forecast;
mod headline;
mod hold;
mod hot;
mod life;
mod look;
mod noise;
mod ordinary;
mod origin;
mod policy;
mod profile;
mod rules;
mod samples;
mod story;
mod subjects;
mod trend_list;

pub use baseline::{Baseline, Past, Plan};
pub use bursts::{Bursts, Candidate, Formula, POPULAR, VIRAL, detect_bursts, label, rounded};
pub use campaign::{CampaignPost, Suspects};
pub use cap::{Cap, CappedPost, Shortfall};
pub use experiment::{Arm, variant_of, winner};
pub use filter::{Omission, SampleAccess, Trend, TrendFilter};
pub use forecast::{Forecast, Outlook, Prospect};
pub use hold::{HeldWords, Hold};
pub use hot::HotScore;
pub use life::{Episode, Life, Phase, Precedents, Step, Trajectory, episodes};
pub use look::{Rise, WindowCounts};
pub use noise::Noise;
pub use origin::{Mention, Origin, origin};
pub use policy::Policy;
pub use profile::Profile;
pub use rules::{Rule, Rules};
pub use samples::{
    MAX_MIN_USERS, MAX_QUICK_USERS, Post, PublicRules, ScopeMask, Signal, StreamSamples, UserEntry,
    each_word, terms_of_usage, user_hash,
};
pub use story::{STORY_ROWS, Story, join_by_meaning, tell};
pub use trend_list::TrendList;
