//! Which of a list's rows are about one event.
//!
//! The rows of a story share a number. All else about it is worked out from the rows that are shown, so that a term
//! which is blocked or left out later leaves no trace.

mod co_occurrence;
mod meaning;

use std::collections::BTreeMap;

use crate::Trend;

pub(crate) use self::co_occurrence::join_by_co_occurrence;
pub use self::meaning::join_by_meaning;

/// Only so many of a list's first rows join stories.
pub const STORY_ROWS: usize = 200;
const MAX_RELATED: usize = 10;

/// Groups of rows, which are joined two at a time.
struct Groups(Vec<usize>);

impl Groups {
    fn of(trends: &[Trend]) -> Self {
        let first =
            |(row, trend): (usize, &Trend)| if trend.story == 0 { row } else { trend.story as usize - 1 };
        Self(trends.iter().enumerate().map(first).collect())
    }

    fn members(&self, row: usize) -> Vec<usize> {
        (0..self.0.len()).filter(|&other| self.0[other] == self.0[row]).collect()
    }

    fn join(&mut self, a: usize, b: usize) {
        let (first, later) = (self.0[a].min(self.0[b]), self.0[a].max(self.0[b]));
        for group in self.0.iter_mut().filter(|group| **group == later) {
            *group = first;
        }
    }

    fn mark(self, trends: &mut [Trend]) {
        for (row, &first) in self.0.iter().enumerate().filter(|&(row, &first)| row != first) {
            trends[row].story = first as u32 + 1;
            trends[first].story = first as u32 + 1;
        }
    }
}

/// A story as one of its rows tells it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Story<'a> {
    /// That of its first row.
    pub name: &'a str,
    pub related: Vec<&'a str>,
    /// How many posts have any of its terms. One may have them all, so the lower bounds do not add.
    pub lower: u64,
    pub upper: u64,
}

/// Each row with its story, if it has one. With `is_folded`, a story has only its first row.
pub fn tell<'a>(rows: &[&'a Trend], is_folded: bool) -> impl Iterator<Item = (&'a Trend, Option<Story<'a>>)> {
    let mut stories = BTreeMap::<u32, Vec<&Trend>>::new();
    for trend in rows.iter().filter(|trend| trend.story > 0) {
        stories.entry(trend.story).or_default().push(trend);
    }
    rows.iter().filter_map(move |&trend| {
        let Some(members) = stories.get(&trend.story).filter(|members| members.len() > 1) else {
            return Some((trend, None));
        };
        let name = |trend: &'a Trend| trend.name.as_deref().unwrap_or_default();
        let others = members.iter().filter(|other| other.figures.key != trend.figures.key);
        (!is_folded || members[0].figures.key == trend.figures.key).then(|| {
            let story = Story {
                name: name(members[0]),
                related: others.take(MAX_RELATED).map(|other| name(other)).collect(),
                lower: members.iter().map(|it| it.figures.lower).max().unwrap_or(0),
                upper: members.iter().fold(0, |sum, it| it.figures.upper.saturating_add(sum)),
            };
            (trend, Some(story))
        })
    })
}
