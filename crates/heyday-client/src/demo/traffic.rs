//! Generates the demo's posts, views and clicks, as JSON Lines. Over a steady background, a story bursts every few
//! minutes and spreads from its home, and bots push a hashtag. Times are seconds, and no text needs escaping.

use std::f64::consts::TAU;
use std::fmt::Write;
use std::ops::Range;

use super::random::Random;
use super::vocabulary::{CAMPAIGN, FORMATS, LOCALES, Locale, STORIES, SUBJECTS, TAGS};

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
    random: Random,
    first_burst: i64,
    last_id: u64,
}

struct Burst {
    number: usize,
    /// From 0 at its start to 1 at its peak, and on.
    age: f64,
    /// In posts per second.
    peak_rate: f64,
}

impl Burst {
    fn rate(&self) -> f64 {
        self.peak_rate * (self.age * (1.0 - self.age).exp()).powi(3)
    }
}

/// The share of the mean traffic that this time of day has.
fn daily_cycle(time: i64) -> f64 {
    1.0 + 0.25 * (TAU * time as f64 / (24 * HOUR) as f64).sin()
}

/// A hashtag that comes round again gets a number, or it would soon be usual.
fn in_round(term: &str, round: usize) -> String {
    if round > 0 && term.starts_with('#') { format!("{term}{}", round + 1) } else { term.into() }
}

impl Traffic {
    pub fn new(now: i64) -> Self {
        Self { random: Random(7), first_burst: now - LEAD, last_id: 1_000_000 }
    }

    fn bursts(&self, time: i64) -> impl Iterator<Item = Burst> + use<> {
        let since = time - self.first_burst;
        ((since - LEAD).max(0) / BURST_EVERY..=since.div_euclid(BURST_EVERY)).map(move |number| {
            let climb = (18 + number * 7 % 17) * MINUTE;
            // The one that is climbing when the demo begins is the largest.
            let peak_rate = if number % 24 == 15 { 1.6 } else { 0.08 + 0.04 * (number * 3 % 7) as f64 };
            let age = (since - number * BURST_EVERY) as f64 / climb as f64;
            Burst { number: number as usize, age, peak_rate }
        })
    }

    /// A post of before the first burst has no words, which makes the past quick to send.
    fn words(&mut self, locale: &Locale, time: i64) -> String {
        if time < self.first_burst {
            return String::new();
        }
        let words = Vec::from_iter(locale.words.split_whitespace());
        Vec::from_iter((0..8).map(|_| words[self.random.below(words.len())])).join(" ")
    }

    fn post(
        &mut self,
        out: &mut String,
        time: i64,
        Locale { region, lang, .. }: &Locale,
        user: &str,
        text: &str,
        phrase: Option<&str>,
    ) {
        self.last_id += 1;
        let id = self.last_id;
        let phrase = phrase.map_or(String::new(), |phrase| format!("\"{phrase}\""));
        let score = if id.is_multiple_of(8) { "0.9" } else { "0.1" };
        _ = writeln!(
            out,
            r#"{{"post_id":{id},"created_at":{time},"user_id":"{user}","woeid":"{region}","lang":"{lang}","bot_score":{score},"text":"{text}","phrases":[{phrase}]}}"#
        );
    }

    fn user(&mut self) -> String {
        format!("user{}", self.random.below(90_000))
    }

    fn times_of(&mut self, per_second: f64, times: &Range<i64>) -> Vec<i64> {
        let len = (times.end - times.start) as usize;
        let count = self.random.poisson(per_second * len as f64);
        (0..count).map(|_| times.start + self.random.below(len) as i64).collect()
    }

    pub fn posts(&mut self, times: Range<i64>) -> String {
        let mut out = String::new();
        let middle = times.start.midpoint(times.end);
        for time in self.times_of(POSTS_PER_SECOND * daily_cycle(middle), &times) {
            let locale = self.random.skewed_choice(&LOCALES);
            let user = self.user();
            let tag = if self.random.below(5) == 0 {
                STORIES[self.random.below(STORIES.len())].1[0]
            } else {
                self.random.skewed_choice(&TAGS)
            };
            let text =
                format!("{} {tag} {}", self.words(locale, time), self.random.skewed_choice(locale.tags));
            self.post(&mut out, time, locale, &user, &text, None);
        }
        for burst in self.bursts(middle) {
            let (home, terms) = STORIES[burst.number % STORIES.len()];
            let round = burst.number / STORIES.len();
            for time in self.times_of(burst.rate(), &times) {
                let has_spread = self.random.unit() < (burst.age - 0.4).min(0.5);
                let locale = if has_spread { self.random.skewed_choice(&LOCALES) } else { &LOCALES[home] };
                let user = self.user();
                let mut text = self.words(locale, time);
                let mut phrase = None;
                for (at, &term) in terms.iter().enumerate() {
                    if at == 0 || self.random.unit() < 0.6 {
                        text = format!("{text} {}", in_round(term, round));
                        if phrase.is_none() && !term.starts_with('#') {
                            phrase = Some(term);
                        }
                    }
                }
                self.post(&mut out, time, locale, &user, &text, phrase);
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
                let user = format!("bot{}", BOTS * round + self.random.below(BOTS));
                let text = format!("{} {}", CAMPAIGN.1, in_round(CAMPAIGN.0, round));
                self.post(out, time, &LOCALES[0], &user, &text, None);
            }
        }
    }

    /// Views of videos, added up for each locale.
    pub fn events(&mut self, times: Range<i64>) -> String {
        let mut out = String::new();
        let len = times.end - times.start;
        let videos = SUBJECTS.len() * FORMATS.len();
        let bursts = Vec::from_iter(self.bursts(times.start + len / 2).filter(|burst| burst.number % 2 == 0));
        for video in 0..videos {
            let subject = SUBJECTS[video % SUBJECTS.len()];
            let format = FORMATS[video % FORMATS.len()];
            let own_bursts = bursts.iter().filter(|burst| 11 + burst.number * 7 % (videos - 11) == video);
            let rate = VIEWS_PER_SECOND * daily_cycle(times.start) / (2.0 * (video + 2) as f64)
                + own_bursts.map(|burst| 20.0 * burst.rate()).sum::<f64>();
            for (at, Locale { region, .. }) in LOCALES.iter().enumerate() {
                let weight =
                    self.random.poisson(rate * len as f64 / (2 + (at + video / 3) % LOCALES.len()) as f64);
                let time = times.start + self.random.below(len as usize) as i64;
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
            for _ in 0..=self.random.below(5) {
                for kind in ["impression", "click"].iter().take(1 + usize::from(self.random.below(6) == 0)) {
                    _ = writeln!(out, r#"{{"user_id":"{user}","type":"{kind}"}}"#);
                }
            }
        }
        out
    }
}
