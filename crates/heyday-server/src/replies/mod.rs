//! The JSON bodies of the API. Each type is also its own description in OpenAPI.

mod explanation;
mod insight;
mod item;
mod list;
mod mastodon;
mod page;
mod receipt;
mod trends;

pub(crate) use self::explanation::ExplanationReply;
pub(crate) use self::insight::EpisodeReply;
pub(crate) use self::item::ItemReply;
pub(crate) use self::list::{ListReply, ListView, Setting};
pub(crate) use self::mastodon::{DayReply, LinkReply, TagReply};
pub(crate) use self::page::{Page, etag_of, has_etag, respond_with_csv};
pub(crate) use self::receipt::{Event, Post, Receipt};
pub(crate) use self::trends::{
    Available, ESCAPED, HistoryReply, Location, TrendReply, TrendsReply, available_places,
};
