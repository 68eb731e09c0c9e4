//! An alert's body. Slack and its like show `text`, and pass over the rest.

use heyday_engine::MICROS_PER_SECOND;
use heyday_engine::live::WORLD;
use heyday_input::Places;
use heyday_input::text::plain;
use heyday_store::wall_clock;
use heyday_trend::{Signal, rounded};
use serde_json::json;

use super::{AlertRule, Trigger};
use crate::problem::to_json;
use crate::read::timestamp;

const VERSION: u32 = 1;
const SHOWN_CHARS: usize = 200;

/// An item that a rule holds for.
#[derive(Default)]
pub(super) struct Finding {
    pub key: Box<[u8]>,
    pub name: Option<String>,
    pub lower: u64,
    pub upper: u64,
    pub total: u64,
    pub velocity: Option<f64>,
    pub signal: Option<Signal>,
    /// As in a trend.
    pub story: u32,
    pub related: Vec<String>,
}

/// As code, in which no receiver makes a mention, a link or markup of it.
fn quoted(text: &[u8]) -> String {
    let text = String::from_iter(plain(text, false).to_string().chars().take(SHOWN_CHARS));
    format!("`{}`", text.replace('`', "'").replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}

impl Finding {
    pub fn share(&self) -> f64 {
        self.lower as f64 / self.total.max(1) as f64
    }

    pub fn body(&self, rule: &AlertRule, places: &Places) -> String {
        let seconds = rule.window_micros / MICROS_PER_SECOND;
        let (kind, news) = match rule.trigger {
            Trigger::Trending => ("trending", "is trending".into()),
            Trigger::Viral => ("viral", "has gone viral".into()),
            Trigger::Held => {
                ("held", format!("is held for review, since {}", self.signal.map_or("", Signal::meaning)))
            }
            Trigger::Count(count) => ("count", format!("has reached a count of {count}")),
            Trigger::Share(..) => {
                ("share", format!("has {:.0}% of the traffic", (100.0 * self.share()).floor()))
            }
        };
        let place = rule.scope.strip_prefix("region=").and_then(|region| places.find(region));
        let place = place.map_or(rule.scope.clone(), |place| place.name);
        let mut text = format!(
            "{} {news}: at least {} in the last {:#} of {}",
            quoted(self.name.as_ref().map_or(&self.key, String::as_bytes)),
            self.lower,
            jiff::SignedDuration::from_secs(seconds),
            quoted(rule.stream.as_bytes()),
        );
        text.extend((rule.scope != WORLD).then(|| format!(" in {}", quoted(place.as_bytes()))));
        text.extend(self.velocity.map(|velocity| format!(", {velocity:.1} times the usual")));
        let related = Vec::from_iter(self.related.iter().map(|name| quoted(name.as_bytes())));
        text.extend((!related.is_empty()).then(|| format!(". Related: {}", related.join(", "))));
        let body = json!({
            "version": VERSION, "text": text + ".", "type": kind, "timestamp": timestamp(Some(wall_clock())),
            "data": {
                "rule": rule.name, "stream": rule.stream, "scope": (rule.scope != WORLD).then_some(&rule.scope), "window_s": seconds,
                "item_id": String::from_utf8_lossy(&self.key), "name": self.name, "lower": self.lower, "upper": self.upper,
                "total": self.total, "velocity": self.velocity.map(rounded), "signal": self.signal, "related": self.related,
            },
        });
        String::from_utf8_lossy(to_json(&body).trim_ascii_end()).into()
    }
}
