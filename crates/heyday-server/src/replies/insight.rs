//! The JSON of stories and life cycles.

use heyday_core::MICROS_PER_SECOND;
use heyday_trend::{Episode, Life, Story, Trend};
use serde::Serialize;
use utoipa::ToSchema;

use crate::json::timestamp;

/// Only for what is rising.
#[derive(Default, Serialize, ToSchema)]
#[schema(as = Insight)]
pub(crate) struct InsightReply<'a> {
    /// Absent unless another row is about the same event.
    #[serde(skip_serializing_if = "Option::is_none")]
    story: Option<StoryReply<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    life_cycle: Option<LifeReply>,
}

impl<'a> InsightReply<'a> {
    pub fn new(trend: &Trend, story: Option<Story<'a>>) -> Self {
        let story =
            story.map(|Story { name, related, lower, upper }| StoryReply { name, related, lower, upper });
        Self { story, life_cycle: trend.figures.life.as_ref().map(LifeReply::new) }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Story)]
struct StoryReply<'a> {
    /// That of its first row.
    name: &'a str,
    /// The names of up to ten of its other rows.
    related: Vec<&'a str>,
    /// The number of posts with any of its terms is always from `lower` to `upper`.
    lower: u64,
    upper: u64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Course)]
struct CourseReply {
    #[schema(format = DateTime, value_type = String)]
    started_at: Option<String>,
    /// The end of the step with the highest volume so far.
    #[schema(format = DateTime, value_type = String)]
    peak_at: Option<String>,
    peak_volume: u64,
    /// The length of a step, in seconds.
    step_s: i64,
}

impl CourseReply {
    fn new(life: &Life) -> Self {
        Self {
            started_at: timestamp(life.started_at),
            peak_at: timestamp(life.peak_minute()),
            peak_volume: life.peak_count,
            step_s: life.step_micros / MICROS_PER_SECOND,
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = LifeCycle)]
struct LifeReply {
    /// `emerging`, `peak` or `fading`.
    phase: &'static str,
    #[serde(flatten)]
    course: CourseReply,
    /// The median of past trends at this point. Null once it is fading, or unless such estimates have proved useful here.
    #[schema(required)]
    time_to_peak_s: Option<i64>,
    /// Four in five of those peaked within this range.
    #[schema(required)]
    time_to_peak_range_s: Option<[i64; 2]>,
}

impl LifeReply {
    fn new(life: &Life) -> Self {
        let seconds = life.micros_to_peak.map(|figures| figures.map(|micros| micros / MICROS_PER_SECOND));
        Self {
            phase: life.phase.name(),
            course: CourseReply::new(life),
            time_to_peak_s: seconds.map(|[estimate, ..]| estimate),
            time_to_peak_range_s: seconds.map(|[_, soonest, latest]| [soonest, latest]),
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Episode)]
pub(crate) struct EpisodeReply {
    /// `emerging`, `peak`, `fading` or `over`.
    phase: &'static str,
    #[serde(flatten)]
    course: CourseReply,
    #[schema(format = DateTime, required)]
    ended_at: Option<String>,
    /// The true count from its start to its end is never less.
    volume: u64,
}

impl EpisodeReply {
    pub fn new(Episode { life, ended_at, count }: &Episode) -> Self {
        Self {
            phase: if ended_at.is_some() { "over" } else { life.phase.name() },
            course: CourseReply::new(life),
            ended_at: timestamp(*ended_at),
            volume: *count,
        }
    }
}
