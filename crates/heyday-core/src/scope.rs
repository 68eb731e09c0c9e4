//! A scope is a part of a stream that has lists of its own: the *world*, which is every event, or the events in which
//! one field has one value, such as `region=US`.
//!
//! It is stored and sent as that text, with `*` for the world, and scopes sort as their texts do.

use std::borrow::Borrow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize, Serializer};

/// The text of the world's scope.
pub const WORLD: &str = "*";
const REGION: &str = "region";

/// Clones share their text. A map with scopes for keys can be searched with a `&str`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(from = "String")]
pub struct Scope {
    text: Arc<str>,
    /// The value as a file had it, if that was not UTF-8.
    raw_value: Option<Arc<[u8]>>,
}

impl Scope {
    /// The scope of every event.
    pub fn world() -> Self {
        static SHARED: LazyLock<Scope> = LazyLock::new(|| WORLD.into());
        SHARED.clone()
    }

    /// The events in which `field`, which has no `=`, has this value.
    pub fn new(field: &str, value: &str) -> Self {
        [field, "=", value].concat().into()
    }

    /// The scope of a value of `--scope`, which can be any bytes.
    pub(crate) fn of_file(value: &[u8]) -> Self {
        let text = String::from_utf8_lossy(value);
        Self { raw_value: (text.as_bytes() != value).then(|| value.into()), ..Self::new("scope", &text) }
    }

    pub fn of_region(region: &str) -> Self {
        Self::new(REGION, region)
    }

    #[inline]
    pub fn as_str(&self) -> &str {
        &self.text
    }

    #[inline]
    pub fn is_world(&self) -> bool {
        self.as_str() == WORLD
    }

    /// `None` for the world.
    pub fn field(&self) -> Option<&str> {
        self.split_once('=').map(|(field, _)| field)
    }

    /// `None` for the world.
    pub fn value(&self) -> Option<&str> {
        self.split_once('=').map(|(_, value)| value)
    }

    /// The value, byte for byte as it was read. Empty for the world.
    #[inline]
    pub fn value_bytes(&self) -> &[u8] {
        if let Some(value) = &self.raw_value {
            return value;
        }
        let text = self.as_bytes();
        text.iter().position(|&byte| byte == b'=').map_or(&[], |sign| &text[sign + 1..])
    }

    /// The value, if the scope is of this field.
    pub fn value_of(&self, field: &str) -> Option<&str> {
        self.strip_prefix(field)?.strip_prefix('=')
    }

    /// A country's code, a WOEID or a label, if the scope is a region.
    pub fn region(&self) -> Option<&str> {
        self.value_of(REGION)
    }

    /// Whether it is a region that two capitals name.
    pub fn is_country(&self) -> bool {
        matches!(self.region().map(str::as_bytes), Some([b'A'..=b'Z', b'A'..=b'Z']))
    }
}

impl Default for Scope {
    fn default() -> Self {
        Self::world()
    }
}

/// From the text that was stored or sent.
impl From<&str> for Scope {
    fn from(text: &str) -> Self {
        Self { text: text.into(), raw_value: None }
    }
}

impl From<String> for Scope {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl Deref for Scope {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl Borrow<str> for Scope {
    fn borrow(&self) -> &str {
        self.as_str()
    }
}

impl Hash for Scope {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self)
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl Serialize for Scope {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::Scope;

    #[test]
    fn a_scope_is_its_field_and_the_rest_of_its_text() {
        let scope = Scope::new("query", "a=b");
        assert_eq!((scope.field(), scope.value(), scope.region()), (Some("query"), Some("a=b"), None));
        assert_eq!(scope, Scope::from("query=a=b"));
        assert!(Scope::from("*").is_world() && Scope::world().field().is_none());
        assert!(Scope::of_region("US").is_country() && !Scope::of_region("2459115").is_country());
        assert_eq!(Scope::new("regional", "US").region(), None);
    }
}
