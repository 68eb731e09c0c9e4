//! An alert, and the sentence that says it.

use heyday_core::{MICROS_PER_SECOND, WORLD};
use heyday_db::wall_clock;
use heyday_input::Places;
use heyday_input::text::plain;
use heyday_trend::{Signal, rounded};
use serde::{Deserialize, Serialize};
use utoipa::{OpenApi, ToSchema};

use super::{AlertRule, Trigger};
use crate::problem::to_json;
use crate::read::timestamp;

const VERSION: u32 = 1;
const SHOWN_CHARS: usize = 200;
/// Discord's limit, which is the lowest. A sentence's first part is always shorter.
const MAX_CHAT_LEN: usize = 2_000;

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
    pub awaits_model: bool,
    pub started_at: i64,
    pub related: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(super) struct Alert {
    version: u32,
    /// `trending`, `viral`, `held`, `count` or `share`.
    r#type: String,
    #[schema(format = DateTime)]
    timestamp: String,
    /// One sentence, in Slack's markup.
    text: String,
    data: AlertData,
}

#[derive(Serialize, Deserialize, ToSchema)]
struct AlertData {
    rule: String,
    stream: String,
    scope: Option<String>,
    window_s: i64,
    item_id: String,
    name: Option<String>,
    /// The true count is always from `lower` to `upper`.
    lower: u64,
    upper: u64,
    total: u64,
    velocity: Option<f64>,
    signal: Option<String>,
    /// The other terms of its story.
    related: Vec<String>,
}

/// An alert, sent to its rule's `url`
///
/// It is signed as Standard Webhooks are. A chat service gets only the `text`, in a body of its own form.
#[utoipa::path(post, path = "alert", tag = "alerts", request_body = Alert, responses((status = "2XX", description = "It is not sent again")))]
#[expect(dead_code, reason = "it only describes what is sent")]
fn alert() {}

#[derive(OpenApi)]
#[openapi(paths(alert))]
pub(crate) struct Webhooks;

impl Alert {
    pub fn to_json(&self) -> String {
        String::from_utf8_lossy(to_json(self).trim_ascii_end()).into()
    }

    pub fn age_micros(&self) -> i64 {
        self.timestamp.parse().map_or(0, |raised: jiff::Timestamp| wall_clock() - raised.as_microsecond())
    }

    /// The sentence, with as many related terms as fit.
    pub fn chat_text(&self, escape: fn(&str) -> String) -> String {
        let related = &self.data.related;
        let lead = self.text.strip_suffix(&ending(related)).unwrap_or(&self.text);
        let mut text = String::new();
        for shown in 0..=related.len() {
            let mut longer = requoted(&format!("{lead}{}", ending(&related[..shown])), escape);
            if shown < related.len() {
                longer += &format!(" Related terms left out: {}.", related.len() - shown);
            }
            if shown > 0 && longer.encode_utf16().count() > MAX_CHAT_LEN {
                break;
            }
            text = longer;
        }
        text
    }

    /// Without the terms that were blocked while it waited. `is_blocked` gets a stream and a term.
    pub fn without(mut self, is_blocked: impl Fn(&str, &str) -> bool) -> Option<Self> {
        let AlertData { stream, item_id, related, .. } = &mut self.data;
        let lead = self.text.strip_suffix(&ending(related)).unwrap_or(&self.text);
        related.retain(|name| !is_blocked(stream, name));
        self.text = format!("{lead}{}", ending(related));
        (!is_blocked(stream, item_id)).then_some(self)
    }
}

fn ending(related: &[String]) -> String {
    let related = Vec::from_iter(related.iter().map(|name| quoted(name.as_bytes())));
    if related.is_empty() { ".".into() } else { format!(". Related: {}.", related.join(", ")) }
}

/// As code, in which no receiver makes markup of it.
fn quoted(text: &[u8]) -> String {
    let text = String::from_iter(plain(text, false).to_string().chars().take(SHOWN_CHARS));
    format!("`{}`", for_slack(&text.replace('`', "'")))
}

/// Slack's mentions all need `<`, and it reads these entities even in code.
pub(super) fn for_slack(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Mattermost, Google Chat and Discord show entities in code as they are, yet may act there on `<!channel>`,
/// `<users/all>` or `@everyone`. So angle brackets become look-alikes, and `@` is followed by a zero-width space.
pub(super) fn for_markdown(text: &str) -> String {
    text.replace('<', "‹").replace('>', "›").replace('@', "@\u{200b}")
}

/// Escapes a sentence anew. Only what is quoted has any of the characters concerned.
fn requoted(sentence: &str, escape: fn(&str) -> String) -> String {
    escape(&sentence.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&"))
}

impl Finding {
    pub fn share(&self) -> f64 {
        self.lower as f64 / self.total.max(1) as f64
    }

    pub fn body(&self, rule: &AlertRule, places: &Places) -> String {
        let seconds = rule.window_micros / MICROS_PER_SECOND;
        let news = match rule.trigger {
            Trigger::Trending => "is trending".into(),
            Trigger::Viral => "has gone viral".into(),
            Trigger::Held => format!("is held for review, since {}", self.signal.map_or("", Signal::meaning)),
            Trigger::Count(count) => format!("has reached a count of {count}"),
            Trigger::Share(..) => format!("has {:.0}% of the traffic", (100.0 * self.share()).floor()),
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
        let data = AlertData {
            rule: rule.name.clone(),
            stream: rule.stream.clone(),
            scope: (rule.scope != WORLD).then(|| rule.scope.clone()),
            window_s: seconds,
            item_id: String::from_utf8_lossy(&self.key).into(),
            name: self.name.clone(),
            lower: self.lower,
            upper: self.upper,
            total: self.total,
            velocity: self.velocity.map(rounded),
            signal: self.signal.map(|signal| signal.name().into()),
            related: self.related.clone(),
        };
        let (r#type, timestamp) =
            (rule.trigger.name().into(), timestamp(Some(wall_clock())).unwrap_or_default());
        Alert { version: VERSION, r#type, timestamp, text: text + &ending(&self.related), data }.to_json()
    }
}
