//! The configuration file. Its settings become the flags' defaults, so that one parser checks them all, and a
//! flag or a variable overrides them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::error::{ContextKind, ContextValue};
use clap::{Arg, Args, Command};
use heyday_trend::{HeldWords, MAX_MIN_USERS, Policy, Signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use toml::{Table, Value};

use super::insight::{AlertConfig, ExperimentConfig};
use super::{ServeFlags, WorkerFlags};

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct StreamConfig {
    pub scopes: Vec<String>,
    #[serde(deserialize_with = "paths")]
    pub fields: BTreeMap<String, String>,
    /// The fields that anybody may rank and filter by, if it is public.
    pub public_dimensions: BTreeSet<String>,
    /// Whether its Kafka topic has posts.
    pub posts: bool,
    /// Whether its days are recounted by users too.
    pub once_per_user: bool,
    /// Where its days begin, once its hours are compacted.
    pub timezone: Option<String>,
    pub fold: bool,
    max_bot_score: Option<f32>,
    per_user: Option<u16>,
    min_users: Option<usize>,
    holds: Option<Vec<Signal>>,
    crude_words: Option<bool>,
    deny: Vec<String>,
    pub stop_words: Vec<String>,
    review: Review,
    early_warning: Option<bool>,
}

/// To TOML, `dimensions.ip = "client"` is a table within the table.
fn paths<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "a path in quotes")]
    enum Entry {
        Path(String),
        Paths(BTreeMap<String, String>),
    }
    let mut paths = BTreeMap::new();
    for (name, entry) in BTreeMap::<String, Entry>::deserialize(from)? {
        match entry {
            Entry::Path(path) => paths.extend([(name, path)]),
            Entry::Paths(inner) => {
                paths.extend(inner.into_iter().map(|(own, path)| (format!("{name}.{own}"), path)))
            }
        }
    }
    Ok(paths)
}

/// Whether moderators see a term before the public does, or after.
#[derive(Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Review {
    First,
    #[default]
    After,
}

impl StreamConfig {
    pub fn policy(&self) -> Result<Policy> {
        let max_bot_score = self.max_bot_score.unwrap_or(Policy::USUAL.max_bot_score);
        ensure!((0.0..=1.0).contains(&max_bot_score), "`max_bot_score` must be from 0 to 1");
        ensure!(self.min_users <= Some(MAX_MIN_USERS), "`min_users` may be {MAX_MIN_USERS} at most");
        let mut held_words =
            HeldWords::new(self.crude_words, &self.deny).map_err(|cause| anyhow!("`deny` {cause}"))?;
        held_words.reviews_first = self.review == Review::First;
        Ok(Policy {
            max_bot_score,
            per_user: self.per_user,
            min_users: self.min_users.unwrap_or(Policy::USUAL.min_users),
            holds: self.holds.clone(),
            held_words,
            early_warning: self.early_warning,
            folds: self.fold,
        })
    }
}

#[derive(Default)]
pub struct ConfigFile {
    settings: Vec<(String, String)>,
    pub streams: BTreeMap<String, StreamConfig>,
    pub alerts: BTreeMap<String, AlertConfig>,
    pub experiments: BTreeMap<String, ExperimentConfig>,
}

/// One file or environment can serve all three roles. Those of `api` are among the server's.
fn all_flags() -> Vec<Arg> {
    let [server, worker] =
        [ServeFlags::augment_args, WorkerFlags::augment_args].map(|augment| augment(Command::new("")));
    let is_new = |flag: &&Arg| server.get_arguments().all(|known| known.get_id() != flag.get_id());
    server.get_arguments().chain(worker.get_arguments().filter(is_new)).cloned().collect()
}

/// Opens a file of the user's as UTF-8, whatever it was saved as.
pub fn open_text(path: &Path) -> io::Result<impl io::Read> {
    heyday_input::decode(File::open(path)?, 8 << 20)
}

/// Any error names the file.
pub fn parse_file<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let read = || parse(&io::read_to_string(open_text(path)?)?);
    read().with_context(|| path.display().to_string())
}

/// A value as it would be typed after its flag.
fn typed(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(_) | Value::Boolean(_) => Some(value.to_string()),
        Value::Array(values) if values.is_empty() => Some("none".into()),
        Value::Array(values) => Some(values.iter().map(Value::as_str).collect::<Option<Vec<_>>>()?.join(",")),
        _ => None,
    }
}

fn check(flag: &Arg, value: &Value) -> Result<String> {
    let is_list = flag.get_value_delimiter().is_some();
    let text = typed(value).filter(|_| is_list || !value.is_array());
    let text = text.context("give a string, a whole number or a boolean")?;
    let alone = Arg::new("value").value_parser(flag.get_value_parser().clone());
    let parsed = Command::new("").arg(alone).try_get_matches_from(["", "--", &text]);
    parsed.map_err(|error| {
        match (std::error::Error::source(&error), error.get(ContextKind::ValidValue)) {
            (Some(cause), _) => anyhow!("{cause}"),
            (_, Some(ContextValue::Strings(choices))) if !choices.is_empty() => {
                anyhow!("give one of {}", choices.join(", "))
            }
            _ => anyhow!("it cannot be `{text}`"),
        }
    })?;
    Ok(text)
}

/// Takes out the tables `[KEY.NAME]`.
fn section<T: DeserializeOwned>(table: &mut Table, key: &str) -> Result<BTreeMap<String, T>> {
    let Some(section) = table.remove(key) else { return Ok(BTreeMap::new()) };
    // The library's own message would quote a misplaced value, which may be a secret.
    let is_sound = section.as_table().is_some_and(|named| named.values().all(Value::is_table));
    ensure!(is_sound, "each of the `{key}` needs a name, as in [{key}.NAME]");
    section.try_into().map_err(|error| anyhow!("`{key}`: {}", error.to_string().trim().replace('\n', " ")))
}

impl ConfigFile {
    pub fn parse(text: &str) -> Result<Self> {
        // The library's own message quotes the line, which may hold a token.
        let mut table: Table = text.parse().map_err(|error: toml::de::Error| {
            let line = text[..error.span().map_or(0, |span| span.start)].split('\n').count();
            anyhow!("line {line}: {}", error.message())
        })?;
        let streams = section(&mut table, "streams")?;
        let alerts = section(&mut table, "alerts")?;
        let experiments = section(&mut table, "experiments")?;

        let all = all_flags();
        let flags = || all.iter().filter(|flag| flag.get_id() != "config");
        let mut settings = Vec::new();
        for (key, value) in table {
            let name = key.replace('-', "_");
            let Some(flag) = flags().find(|flag| flag.get_id() == &name) else {
                let known = Vec::from_iter(flags().map(|flag| flag.get_id().as_str())).join(", ");
                bail!("there is no setting `{key}`; the settings are: {known}, streams, alerts, experiments");
            };
            ensure!(settings.iter().all(|(earlier, _)| *earlier != name), "`{key}` is given twice");
            settings.push((name, check(flag, &value).with_context(|| format!("`{key}`"))?));
        }
        Ok(Self { settings, streams, alerts, experiments })
    }

    /// Makes the file's settings the defaults of those flags that the command has.
    pub fn apply(&self, command: Command) -> Command {
        command.mut_args(|flag| match self.settings.iter().find(|(name, _)| flag.get_id() == name) {
            Some((_, text)) => flag.default_value(text.clone()),
            None => flag,
        })
    }
}

/// A mistyped variable would be ignored without a word, and it may be the one with the token.
pub fn check_variables() -> Result<()> {
    let flags = all_flags();
    for (name, _) in std::env::vars_os() {
        let Some(rest) = name.to_str().and_then(|name| name.strip_prefix("HEYDAY_")) else { continue };
        // `heyday send` has the first, and Kubernetes sets the others for services that are named after heyday.
        let is_foreign = rest == "TOKEN" || rest.split('_').any(|word| word == "SERVICE" || word == "PORT");
        let is_known = is_foreign
            || name == heyday_feeds::MASTODON_TOKEN
            || flags.iter().any(|flag| flag.get_env() == Some(&name));
        ensure!(is_known, "there is no setting HEYDAY_{rest}; `heyday serve --help` lists them");
    }
    Ok(())
}
