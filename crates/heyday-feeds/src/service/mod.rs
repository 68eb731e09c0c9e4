//! What each service's frames say, and how it is asked to go on from a cursor.

pub(crate) mod bluesky;
pub(crate) mod mastodon;
pub(crate) mod wikipedia;
