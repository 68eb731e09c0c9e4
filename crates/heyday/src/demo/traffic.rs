//! The demo's posts, events and clicks, as JSON Lines. Times are seconds, and no text needs escaping.

use std::f64::consts::TAU;
use std::fmt::Write;
use std::ops::Range;

use super::cast::{CAMPAIGN, FORMATS, PLACES, Place, STORIES, SUBJECTS, TAGS};
use super::dice::Dice;

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 60 * MINUTE;
const POSTS_PER_SECOND: f64 = 0.9;
const VIEWS_PER_SECOND: f64 = 30.0;
const BURST_EVERY: i64 = 7 * MINUTE;
/// The first burst began so long before the demo did, and none lasts longer.
const LEAD: i64 = 120 * MINUTE;
const CAMPAIGN_EVERY: i64 = 2 * HOUR;
const BOTS: usize = 40;

pub struct Traffic {
    dice: Dice,
    first_burst: i64,
    last_id: u64,
}

struct Burst {
    number: usize,
    /// From 0 at its start to 1 at its peak, and on.
    age: f64,
    /// At its peak.
    posts_per_second: f64,
}

impl Burst {
    fn rate(&self) -> f64 {
        self.posts_per_second * (self.age * (1.0 - self.age).exp()).powi(3)
    }
}

/// The share of the mean traffic that this time of day has.
fn tide(time: i64) -> f64 {
    1.0 + 0.25 * (TAU * time as f64 / (24 * HOUR) as f64).sin()
}

/// A hashtag that comes round again gets a number, or it would soon be usual.
fn in_round(term: &str, round: usize) -> String {
    if round > 0 && term.starts_with('#') { format!("{term}{}", round + 1) } else { term.into() }
}

impl Traffic {
    pub fn new(now: i64) -> Self {
        Self { dice: Dice(7), first_burst: now - LEAD, last_id: 1_000_000 }
    }

    fn bursts(&self, time: i64) -> impl Iterator<Item = Burst> + use<> {
        let since = time - self.first_burst;
        ((since - LEAD).max(0) / BURST_EVERY..=since.div_euclid(BURST_EVERY)).map(move |number| {
            let climb = (18 + number * 7 % 17) * MINUTE;
            // The one that is climbing when the demo begins is the largest.
            let posts_per_second =
                if number % 24 == 15 { 1.6 } else { 0.08 + 0.04 * (number * 3 % 7) as f64 };
            Burst {
                number: number as usize,
                age: (since - number * BURST_EVERY) as f64 / climb as f64,
                posts_per_second,
            }
        })
    }

    /// A post of before the first burst has no words, which makes the past quick to send.
    fn words(&mut self, place: &Place, time: i64) -> String {
        if time < self.first_burst {
            return String::new();
        }
        let words = Vec::from_iter(place.words.split_whitespace());
        Vec::from_iter((0..8).map(|_| words[self.dice.below(words.len())])).join(" ")
    }

    fn post(
        &mut self,
        out: &mut String,
        time: i64,
        Place { region, lang, .. }: &Place,
        user: &str,
        text: &str,
        phrase: Option<&str>,
    ) {
        self.last_id += 1;
        let (id, phrase) = (self.last_id, phrase.map_or(String::new(), |phrase| format!("\"{phrase}\"")));
        let score = if id % 8 == 0 { "0.9" } else { "0.1" };
        _ = writeln!(
            out,
            r#"{{"post_id":{id},"created_at":{time},"user_id":"{user}","woeid":"{region}","lang":"{lang}","bot_score":{score},"text":"{text}","phrases":[{phrase}]}}"#
        );
    }

    fn user(&mut self) -> String {
        format!("user{}", self.dice.below(90_000))
    }

    fn times_of(&mut self, per_second: f64, times: &Range<i64>) -> Vec<i64> {
        let len = (times.end - times.start) as usize;
        (0..self.dice.count(per_second * len as f64))
            .map(|_| times.start + self.dice.below(len) as i64)
            .collect()
    }

    pub fn posts(&mut self, times: Range<i64>) -> String {
        let (mut out, middle) = (String::new(), times.start.midpoint(times.end));
        for time in self.times_of(POSTS_PER_SECOND * tide(middle), &times) {
            let (place, user) = (self.dice.favourite(&PLACES), self.user());
            let tag = if self.dice.below(5) == 0 {
                STORIES[self.dice.below(STORIES.len())].1[0]
            } else {
                self.dice.favourite(&TAGS)
            };
            let text = format!("{} {tag} {}", self.words(place, time), self.dice.favourite(place.tags));
            self.post(&mut out, time, place, &user, &text, None);
        }
        for burst in self.bursts(middle) {
            let ((home, terms), round) =
                (STORIES[burst.number % STORIES.len()], burst.number / STORIES.len());
            for time in self.times_of(burst.rate(), &times) {
                let has_spread = self.dice.unit() < (burst.age - 0.4).min(0.5);
                let (place, user) =
                    (if has_spread { self.dice.favourite(&PLACES) } else { &PLACES[home] }, self.user());
                let (mut text, mut phrase) = (self.words(place, time), None);
                for (at, &term) in terms.iter().enumerate() {
                    if at == 0 || self.dice.unit() < 0.6 {
                        text = format!("{text} {}", in_round(term, round));
                        phrase = phrase.or((!term.starts_with('#')).then_some(term));
                    }
                }
                self.post(&mut out, time, place, &user, &text, phrase);
            }
        }
        self.campaign(&mut out, &times);
        out
    }

    /// It goes on for half of the time, and began ten minutes before the demo.
    fn campaign(&mut self, out: &mut String, times: &Range<i64>) {
        let since = times.start - (self.first_burst + LEAD - 10 * MINUTE);
        if since >= 0 && since % CAMPAIGN_EVERY < CAMPAIGN_EVERY / 2 {
            let round = (since / CAMPAIGN_EVERY) as usize;
            for time in self.times_of(0.25, times) {
                let (user, text) = (
                    format!("bot{}", BOTS * round + self.dice.below(BOTS)),
                    format!("{} {}", CAMPAIGN.1, in_round(CAMPAIGN.0, round)),
                );
                self.post(out, time, &PLACES[0], &user, &text, None);
            }
        }
    }

    /// Views of videos, added up for each place.
    pub fn events(&mut self, times: Range<i64>) -> String {
        let (mut out, len, videos) = (String::new(), times.end - times.start, SUBJECTS.len() * FORMATS.len());
        let bursts = Vec::from_iter(self.bursts(times.start + len / 2).filter(|burst| burst.number % 2 == 0));
        for video in 0..videos {
            let (subject, format) = (SUBJECTS[video % SUBJECTS.len()], FORMATS[video % FORMATS.len()]);
            let its = bursts.iter().filter(|burst| 11 + burst.number * 7 % (videos - 11) == video);
            let rate = VIEWS_PER_SECOND * tide(times.start) / (2.0 * (video + 2) as f64)
                + its.map(|burst| 20.0 * burst.rate()).sum::<f64>();
            for (at, Place { region, .. }) in PLACES.iter().enumerate() {
                let weight =
                    self.dice.count(rate * len as f64 / (2 + (at + video / 3) % PLACES.len()) as f64);
                let time = times.start + self.dice.below(len as usize) as i64;
                if weight > 0 {
                    _ = writeln!(
                        out,
                        r#"{{"item_id":"{subject}-{format}","ts":{time},"weight":{weight},"region":"{region}","category":"{subject}"}}"#
                    );
                }
            }
        }
        out
    }

    /// What some users saw of the experiment's lists, and clicked. Its variants are as good as each other.
    pub fn visits(&mut self, users: usize) -> String {
        let mut out = String::new();
        for _ in 0..users {
            let user = self.user();
            for _ in 0..=self.dice.below(5) {
                for kind in ["impression", "click"].iter().take(1 + usize::from(self.dice.below(6) == 0)) {
                    _ = writeln!(out, r#"{{"user_id":"{user}","type":"{kind}"}}"#);
                }
            }
        }
        out
    }
}
