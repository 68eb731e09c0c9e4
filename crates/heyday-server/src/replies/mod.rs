//! The JSON bodies of the API. Each type is also its own description in OpenAPI.

pub(crate) mod insight;
pub(crate) mod item;
pub(crate) mod list;
pub(crate) mod page;
pub(crate) mod receipt;
pub(crate) mod trends;
