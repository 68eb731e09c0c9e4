//! The JSON of Mastodon's trends API. Its numbers are strings, as Mastodon's are.

use heyday_text::link;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[schema(as = MastodonDay)]
pub(crate) struct DayReply {
    /// The epoch second of its midnight in UTC.
    day: String,
    /// The true count is never less.
    uses: String,
    /// Exact if the newest 500 MB of the log have all of those uses, and otherwise an estimate.
    accounts: String,
}

impl DayReply {
    pub fn new(day: i64, uses: u64, accounts: u64) -> Self {
        Self { day: day.to_string(), uses: uses.to_string(), accounts: accounts.to_string() }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = MastodonTag)]
pub(crate) struct TagReply<'a> {
    /// Without `#`.
    pub name: &'a str,
    /// Its page on the service that feeds the stream, or else in the dashboard.
    pub url: String,
    /// Today and the six days before, newest first.
    pub history: &'a [DayReply],
}

/// What only fetching the link could tell is empty.
#[derive(Default, Serialize, ToSchema)]
#[schema(as = MastodonLink)]
pub(crate) struct LinkReply<'a> {
    url: &'a str,
    title: &'a str,
    description: &'a str,
    /// Always `link`.
    r#type: &'a str,
    authors: [String; 0],
    author_name: &'a str,
    author_url: &'a str,
    /// The link's host.
    provider_name: &'a str,
    provider_url: &'a str,
    html: &'a str,
    width: u32,
    height: u32,
    #[schema(required)]
    image: Option<&'a str>,
    embed_url: &'a str,
    #[schema(required)]
    blurhash: Option<&'a str>,
    history: &'a [DayReply],
}

impl<'a> LinkReply<'a> {
    /// `None` unless it is an `http` or `https` link.
    pub fn new(url: &'a str, history: &'a [DayReply]) -> Option<Self> {
        let (_, address) = url.split_once("://").filter(|_| link::is_link(url))?;
        let provider_name = address.split('/').next()?;
        Some(Self {
            url,
            title: address.trim_end_matches('/'),
            r#type: "link",
            provider_name,
            history,
            ..Self::default()
        })
    }
}
