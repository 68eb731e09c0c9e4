//! A request's query string, and the variable part of its path.

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::Uri;
use axum::http::request::Parts;

use heyday_core::link_stream;

use crate::config::check_stream_name;
use crate::problem::{Problem, Result};

pub(crate) struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// Whatever their names are.
    pub fn any(uri: &Uri) -> Result<Self> {
        let pairs = Query::try_from_uri(uri).map_err(|error| Problem::bad_request(error.body_text()))?;
        Ok(Self(pairs.0))
    }

    /// A mistyped name would give a wrong list without a word, so it is refused. Names that start with `_`
    /// are left for clients to get past caches with.
    pub fn of(uri: &Uri, known: &[&str]) -> Result<Self> {
        Self::among(uri, &[known])
    }

    /// The same for several lists of names.
    pub fn among(uri: &Uri, known: &[&[&str]]) -> Result<Self> {
        let Self(mut pairs) = Self::any(uri)?;
        pairs.retain(|(name, _)| !name.starts_with('_'));
        for (i, (name, _)) in pairs.iter().enumerate() {
            if !known.iter().any(|names| names.contains(&&**name)) {
                let known = known.concat().join(", ");
                let why = format!("there is no parameter `{name}`; this route has {known}");
                return Err(Problem::bad_request(why));
            }
            if name != "where" && pairs[..i].iter().any(|(earlier, _)| earlier == name) {
                return Err(Problem::bad_request(format!("`{name}` is given twice")));
            }
        }
        Ok(Self(pairs))
    }

    /// An empty value, as a form sends, is none.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, value)| given == name && !value.is_empty()).map(|(_, value)| &**value)
    }

    /// Even if it is empty.
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(given, _)| given == name)
    }

    /// Those of the one parameter that may be repeated.
    pub fn conditions(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter(|(name, value)| name == "where" && !value.is_empty()).map(|(_, value)| &**value)
    }

    /// `read` gives `None` for a value that is not what `expected` says.
    pub fn read<T>(&self, name: &str, expected: &str, read: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
        let refusal = || Problem::bad_request(format!("`{name}` must be {expected}"));
        self.get(name).map(|text| read(text).ok_or_else(refusal)).transpose()
    }

    /// A whole number from 1 to `most`.
    pub fn number(&self, name: &str, expected: &str, most: usize) -> Result<Option<usize>> {
        self.read(name, expected, |text| text.parse().ok().filter(|number| (1..=most).contains(number)))
    }

    /// What one of some words stands for, in any case. The first is the default.
    pub fn choice<T: Copy>(&self, name: &str, expected: &str, words: &[(&str, T)]) -> Result<T> {
        let find = |text: &str| words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
        Ok(self.read(name, expected, find)?.unwrap_or(&words[0]).1)
    }

    pub fn flag(&self, name: &str) -> Result<bool> {
        self.choice(name, "`true` or `false`", &[("false", false), ("0", false), ("true", true), ("1", true)])
    }

    pub fn stream<'a>(&'a self, default: &'a str) -> Result<&'a str> {
        let name = self.get("stream").unwrap_or(default);
        check_stream_name(name).map(|()| name).map_err(Problem::bad_request)
    }

    /// For a read, which may be of a stream's links. The dashboard names their stream itself.
    pub fn listed_stream(&self, default: &str) -> Result<String> {
        let name = self.get("stream").unwrap_or(default);
        check_stream_name(link_stream::owner(name)).map_err(Problem::bad_request)?;
        let is_of_links = self.choice("kind", "`terms` or `links`", &[("terms", false), ("links", true)])?;
        Ok(if is_of_links { link_stream::of(name) } else { name.into() })
    }
}

/// Percent-decoded.
pub(crate) struct PathPart(pub String);

impl<S: Send + Sync> FromRequestParts<S> for PathPart {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self> {
        let part = Path::<String>::from_request_parts(head, state).await;
        let Path(part) = part.map_err(|_| Problem::bad_request("the path must be UTF-8"))?;
        if part.is_empty() { Err(Problem::no_route()) } else { Ok(Self(part)) }
    }
}
