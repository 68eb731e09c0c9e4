//! A stream's schema: the JSON paths at which its events have their fields, and the kinds of scope that it
//! has. Each field has some usual names, such as `item_id` and `itemId`, and the settings can put another path
//! first.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use heyday_core::{Batch, Dimension, Scope};
use heyday_text::{OwnStopWords, fold_key};

use crate::Places;

const MAX_DECLARED_SCOPES: usize = 16;
/// A row has a bit for each.
const MAX_PATHS: usize = 63;

/// The fields that every stream has, each with its spellings in an event and in a post.
const FIELDS: [[&[&str]; 2]; 17] = [
    [&["item_id", "itemId"], &[]],
    [&[], &["text"]],
    [&[], &["hashtags"]],
    [&[], &["phrases"]],
    [&["ts"], &["created_at", "ts"]],
    [&["weight"], &[]],
    [&["user_id"], &["user_id"]],
    [&["event_id"], &["tweet_id", "post_id"]],
    [&["bot_score"], &["bot_score"]],
    [&[], &[crate::VISIBILITY]],
    [&["dimensions"], &["dimensions"]],
    [&[Dimension::NAME], &[]],
    [&[], &["links"]],
    [&[], &["is_edit"]],
    [&["region", "scope", "woeid"], &["woeid", "region", "scope"]],
    [&["category"], &["category"]],
    [&["lang"], &["lang"]],
];
pub(super) const ITEM: usize = 0;
pub(super) const TEXT: usize = 1;
pub(super) const HASHTAGS: usize = 2;
pub(super) const PHRASES: usize = 3;
pub(super) const TIME: usize = 4;
pub(super) const WEIGHT: usize = 5;
pub(super) const USER: usize = 6;
pub(super) const ID: usize = 7;
pub(super) const BOT_SCORE: usize = 8;
pub(super) const VISIBILITY: usize = 9;
pub(super) const DIMENSIONS: usize = 10;
pub(super) const NAME: usize = 11;
pub(super) const LINKS: usize = 12;
pub(super) const IS_EDIT: usize = 13;
/// From here on, every field is a kind of scope.
pub(super) const REGION: usize = 14;
pub(super) const LANG: usize = 16;
pub(super) const MAX_SCOPE_FIELDS: usize = FIELDS.len() - REGION + MAX_DECLARED_SCOPES;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Events,
    Posts,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub key_bytes: usize,
    pub json_depth: u32,
    /// The most that counting one batch of a request may take.
    pub piece_bytes: usize,
    /// The most that the terms of one request may take.
    pub term_bytes: usize,
}

/// The one spelling of a scope's value, and its parent's.
type Spelling<'a> = (Cow<'a, str>, Option<Cow<'a, str>>);

/// Where the fields of one kind are.
#[derive(Clone, Debug, Default)]
pub(super) struct Paths {
    /// For each field, one bit for each of its paths. The lowest that an event has is used.
    pub fields: Vec<u64>,
    pub paths: Vec<Box<[u8]>>,
    /// The dimensions that have paths of their own: each one's name, and the number of its path.
    pub dimensions: Vec<(String, usize)>,
}

#[derive(Clone, Debug)]
pub struct Schema {
    /// By [`Kind`].
    pub(super) paths: [Paths; 2],
    pub(super) scope_names: Vec<String>,
    pub(super) limits: Limits,
    pub(super) stop_words: OwnStopWords,
    pub(super) folds: bool,
    places: Arc<Places>,
}

impl Schema {
    /// `scopes` are further kinds of scope. `paths` says where to look first for any field, and an empty
    /// one turns it off.
    pub fn new(
        scopes: &[String],
        paths: &BTreeMap<String, String>,
        places: Arc<Places>,
        limits: Limits,
    ) -> Result<Self, String> {
        let mut fields = Vec::from_iter(FIELDS.map(|kinds| kinds.map(<[&str]>::to_vec)));
        for name in scopes.iter().filter(|name| !FIELDS[REGION..].iter().any(|[known, _]| known[0] == *name))
        {
            if name.is_empty() || name.len() > 64 || name.contains(|c: char| c == '=' || c.is_control()) {
                return Err(format!("the scope `{name}` needs a name of 1 to 64 bytes, without `=`"));
            }
            if ![crate::VISIBILITY, Dimension::NAME, "links", "is_edit"].contains(&name.as_str())
                && fields.iter().flatten().flatten().any(|known| known == name)
            {
                return Err(format!(
                    "the scope `{name}` has the name of another field; give it a new name, and its path in `fields`"
                ));
            }
            fields.push([vec![name], vec![name]]);
        }
        if fields.len() > FIELDS.len() + MAX_DECLARED_SCOPES {
            return Err(format!("more than {MAX_DECLARED_SCOPES} scopes are declared, which is the limit"));
        }
        let mut known = Vec::from_iter(fields.iter().flatten().filter_map(|names| names.first().copied()));
        known.dedup();
        let mut dimensions = Vec::new();
        for (name, path) in paths.iter().filter(|(name, _)| !known.contains(&name.as_str())) {
            match name.strip_prefix("dimensions.") {
                Some(own) if (1..=Dimension::MAX_NAME_BYTES).contains(&own.len()) && !path.is_empty() => {
                    dimensions.push((own, path));
                }
                _ => {
                    let known = known.join(", ");
                    return Err(format!(
                        "`fields.{name}` must be a path for one of these: {known}, dimensions.NAME"
                    ));
                }
            }
        }

        let paths = [Kind::Events, Kind::Posts].map(|kind| {
            let mut all = Paths::default();
            for field in &fields {
                let own = &field[kind as usize];
                // Either kind's name for a field moves it in both.
                let mut names = [kind as usize, 0, 1].into_iter().filter_map(|kind| field[kind].first());
                let given = names.find_map(|&name| paths.get(name)).filter(|_| !own.is_empty());
                // A path that is given for one field is no longer the usual spelling of another.
                let is_taken = |usual: &str| {
                    paths.iter().any(|(name, path)| path == usual && known.contains(&name.as_str()))
                };
                let usual = own.iter().copied().filter(|usual| !is_taken(usual));
                let first = all.paths.len();
                let tried = given.map(String::as_str).into_iter().chain(usual);
                all.paths
                    .extend(tried.take_while(|path| !path.is_empty()).map(|path| path.as_bytes().into()));
                all.fields.push((1 << all.paths.len()) - (1 << first));
            }
            for &(name, path) in &dimensions {
                all.dimensions.push((name.into(), all.paths.len()));
                all.paths.push(path.as_bytes().into());
            }
            all
        });
        if dimensions.len() > Dimension::MAX_PER_EVENT || paths.iter().any(|all| all.paths.len() > MAX_PATHS)
        {
            return Err(format!(
                "too many paths: there may be {MAX_PATHS} with the usual ones, and 32 for dimensions"
            ));
        }
        if paths[Kind::Events as usize].fields[ITEM] == 0 {
            return Err("`fields` leaves no path for `item_id`".into());
        }
        let scope_names = fields[REGION..].iter().map(|[names, _]| names[0].into()).collect();
        Ok(Self { paths, scope_names, limits, stop_words: OwnStopWords::default(), folds: false, places })
    }

    /// With one more kind of scope, unless it has that. Only an event's dimension of that name gives its value.
    pub fn with_scope(mut self, name: &str) -> Result<Self, String> {
        if self.scope_fields().all(|known| known != name) {
            if self.scope_names.len() == MAX_SCOPE_FIELDS {
                return Err(format!(
                    "there is no room for the scope `{name}`; {MAX_DECLARED_SCOPES} may be declared"
                ));
            }
            self.scope_names.push(name.into());
        }
        Ok(self)
    }

    #[must_use]
    pub fn with_stop_words(self, stop_words: OwnStopWords) -> Self {
        Self { stop_words, ..self }
    }

    /// With this, items and scopes count under their [folded](fold_key) forms.
    #[must_use]
    pub fn with_folding(self, folds: bool) -> Self {
        Self { folds, ..self }
    }

    /// With this, `region` and its like are dimensions like any other.
    #[must_use]
    pub fn without_scopes(mut self) -> Self {
        self.scope_names.clear();
        for paths in &mut self.paths {
            paths.fields[REGION..].fill(0);
        }
        self
    }

    pub fn folds(&self) -> bool {
        self.folds
    }

    /// The key that a plain item counts under.
    pub fn key_of(&self, item: &str) -> String {
        if self.folds { String::from_utf8_lossy(&fold_key(item.as_bytes())).into() } else { item.into() }
    }

    /// Folds the items and scopes of sums that were made without this schema.
    pub fn fold_sums(&self, sums: &mut Batch) {
        if !self.folds {
            return;
        }
        for item in std::mem::take(&mut sums.items).iter() {
            super::batches::push_folded(sums, item);
        }
        for (scope, _) in &mut sums.scopes {
            if let Some(folded) = scope.split_once('=').and_then(|(field, value)| self.scope(field, value)) {
                *scope = if folded.is_world() { scope.clone() } else { folded };
            }
        }
    }

    /// The kinds of scope.
    pub fn scope_fields(&self) -> impl Iterator<Item = &str> {
        self.scope_names.iter().map(String::as_str)
    }

    /// `None` stands for the world.
    pub(super) fn spelling<'a>(&'a self, field: usize, text: &'a str) -> Option<Spelling<'a>> {
        if !self.folds {
            return self.usual_spelling(field, text);
        }
        let folded = self.key_of(text);
        let (value, parent) = self.usual_spelling(field, &folded)?;
        Some((value.into_owned().into(), parent.map(|parent| parent.into_owned().into())))
    }

    fn usual_spelling<'a>(&'a self, field: usize, text: &'a str) -> Option<Spelling<'a>> {
        match field {
            REGION => {
                self.places.region(text).map(|region| (region.name.into(), region.parent.map(Cow::from)))
            }
            LANG => Some((text.to_ascii_lowercase().into(), None)),
            _ => Some((text.into(), None)),
        }
    }

    /// The scope that an event with this value counts in, unless the field is no kind of scope.
    pub fn scope(&self, field: &str, text: &str) -> Option<Scope> {
        let spelling = self.spelling(REGION + self.scope_fields().position(|name| name == field)?, text);
        Some(spelling.map_or_else(Scope::world, |(value, _)| Scope::new(field, &value)))
    }
}
