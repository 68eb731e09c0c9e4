//! A request's query string, and the variable part of its path.

use axum::extract::{FromRequestParts, Path};
use axum::http::Uri;
use axum::http::request::Parts;

use crate::config::check_stream_name;
use crate::problem::Problem;

pub(crate) struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// Whatever their names are.
    pub fn any(uri: &Uri) -> Result<Self, Problem> {
        let axum::extract::Query(pairs) = axum::extract::Query::try_from_uri(uri)
            .map_err(|error| Problem::bad_request(error.body_text()))?;
        Ok(Self(pairs))
    }

    /// A mistyped name would give a wrong list without a word, so it is refused. Names that start with `_`
    /// are left for clients to get past caches with.
    pub fn of(uri: &Uri, known: &[&str]) -> Result<Self, Problem> {
        let Self(mut pairs) = Self::any(uri)?;
        pairs.retain(|(name, _)| !name.starts_with('_'));
        for (i, (name, _)) in pairs.iter().enumerate() {
            if !known.contains(&&**name) {
                let known = known.join(", ");
                return Err(Problem::bad_request(format!(
                    "there is no parameter `{name}`; this route has {known}"
                )));
            }
            if pairs[..i].iter().any(|(earlier, _)| earlier == name) {
                return Err(Problem::bad_request(format!("`{name}` is given twice")));
            }
        }
        Ok(Self(pairs))
    }

    /// An empty value, as a form sends, is none.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, value)| given == name && !value.is_empty()).map(|(_, value)| &**value)
    }

    /// `read` gives `None` for a value that is not what `expected` says.
    pub fn read<T>(
        &self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Problem> {
        let refusal = || Problem::bad_request(format!("`{name}` must be {expected}"));
        self.get(name).map(|text| read(text).ok_or_else(refusal)).transpose()
    }

    /// False unless it is given.
    pub fn flag(&self, name: &str) -> Result<bool, Problem> {
        let flag = self.read(name, "`true` or `false`", |text| match &*text.to_ascii_lowercase() {
            "true" | "1" => Some(true),
            "false" | "0" => Some(false),
            _ => None,
        });
        Ok(flag?.unwrap_or(false))
    }

    pub fn stream(&self, default: &'static str) -> Result<&str, Problem> {
        let name = self.get("stream").unwrap_or(default);
        check_stream_name(name).map(|()| name).map_err(Problem::bad_request)
    }
}

/// Percent-decoded.
pub(crate) struct PathPart(pub String);

impl<S: Send + Sync> FromRequestParts<S> for PathPart {
    type Rejection = Problem;

    async fn from_request_parts(head: &mut Parts, state: &S) -> Result<Self, Problem> {
        let Path(part) = Path::from_request_parts(head, state)
            .await
            .map_err(|_| Problem::bad_request("the path must be UTF-8"))?;
        Ok(Self(part))
    }
}
