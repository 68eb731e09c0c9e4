//! Which JSON paths a stream's events have their fields at, and what its scopes are called.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use heyday_engine::live::WORLD;

use crate::Places;

const MAX_DECLARED_SCOPES: usize = 16;

/// The fields that every stream has, each with its other spellings.
pub(super) const FIELDS: [(&str, &[&str]); 9] = [
    ("item_id", &["itemId"]),
    ("ts", &[]),
    ("weight", &[]),
    ("user_id", &[]),
    ("event_id", &[]),
    ("bot_score", &[]),
    ("region", &["scope", "woeid"]),
    ("category", &[]),
    ("lang", &[]),
];
pub(super) const ITEM: usize = 0;
pub(super) const TIME: usize = 1;
pub(super) const WEIGHT: usize = 2;
pub(super) const USER: usize = 3;
pub(super) const ID: usize = 4;
pub(super) const BOT_SCORE: usize = 5;
/// From here on, every field is a kind of scope.
pub(super) const REGION: usize = 6;
const LANG: usize = 8;
pub(super) const MAX_SCOPE_FIELDS: usize = FIELDS.len() - REGION + MAX_DECLARED_SCOPES;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub key_bytes: usize,
    pub json_depth: u32,
    /// The most that counting one piece of a request may take.
    pub piece_bytes: usize,
}

#[derive(Debug)]
pub struct Schema {
    /// Each field's name, and one bit for each of its paths. The lowest that an event has is used.
    pub(super) fields: Vec<(String, u64)>,
    pub(super) paths: Vec<Box<[u8]>>,
    pub(super) limits: Limits,
    places: Arc<Places>,
}

impl Schema {
    /// `scopes` are further kinds of scope. `paths` says where to look first for any field.
    pub fn new(
        scopes: &[String],
        paths: &BTreeMap<String, String>,
        places: Arc<Places>,
        limits: Limits,
    ) -> Result<Self, String> {
        let mut spellings = Vec::from_iter(FIELDS.iter().map(|&(name, others)| (name, others)));
        for name in scopes.iter().filter(|name| !FIELDS[REGION..].iter().any(|(known, _)| known == name)) {
            if name.is_empty() || name.len() > 64 || name.contains('=') {
                return Err(format!("the scope `{name}` needs a name of 1 to 64 bytes, without `=`"));
            }
            if spellings.iter().any(|&(known, others)| known == name || others.contains(&name.as_str())) {
                return Err(format!(
                    "the scope `{name}` has the name of another field; give it a new name, and its path in `fields`"
                ));
            }
            spellings.push((name, &[]));
        }
        if spellings.len() > FIELDS.len() + MAX_DECLARED_SCOPES {
            return Err(format!("more than {MAX_DECLARED_SCOPES} scopes are declared, which is the limit"));
        }
        if let Some((name, _)) = paths
            .iter()
            .find(|(name, path)| path.is_empty() || !spellings.iter().any(|(known, _)| known == name))
        {
            let known = Vec::from_iter(spellings.iter().map(|&(name, _)| name)).join(", ");
            return Err(format!("`fields.{name}` must be a path for one of these: {known}"));
        }

        let mut schema = Self { fields: Vec::new(), paths: Vec::new(), limits, places };
        for (name, others) in spellings {
            // A path that is given for one field is no longer the usual spelling of another.
            let usual = [name]
                .into_iter()
                .chain(others.iter().copied())
                .filter(|usual| paths.values().all(|path| path != usual));
            let first = schema.paths.len();
            schema.paths.extend(
                paths
                    .get(name)
                    .map(String::as_str)
                    .into_iter()
                    .chain(usual)
                    .map(|path| path.as_bytes().into()),
            );
            schema.fields.push((name.into(), (1 << schema.paths.len()) - (1 << first)));
        }
        if schema.fields[ITEM].1 == 0 {
            return Err("`fields` leaves no path for `item_id`".into());
        }
        Ok(schema)
    }

    /// The kinds of scope.
    pub fn scope_fields(&self) -> impl Iterator<Item = &str> {
        self.fields[REGION..].iter().map(|(name, _)| name.as_str())
    }

    /// The one spelling of a scope's value, and its parent's. `None` stands for the world.
    pub(super) fn spelling<'a>(
        &'a self,
        field: usize,
        text: &'a str,
    ) -> Option<(Cow<'a, str>, Option<&'a str>)> {
        match field {
            REGION => self.places.region(text).map(|region| (region.name.into(), region.parent)),
            LANG => Some((text.to_ascii_lowercase().into(), None)),
            _ => Some((text.into(), None)),
        }
    }

    /// The name of the scope that an event with this value counts in, unless the field is no kind of scope.
    pub fn scope(&self, field: &str, text: &str) -> Option<String> {
        let spelling = self.spelling(REGION + self.scope_fields().position(|name| name == field)?, text);
        Some(spelling.map_or(WORLD.into(), |(value, _)| [field, "=", &value].concat()))
    }
}
