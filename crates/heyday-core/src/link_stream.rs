//! The links in a stream's posts are counted in a *link stream* beside it, so that they are in none of its lists, totals
//! or baselines. It has the settings and the moderators' rules of its *owner*.

/// No name that a user can give a stream has it.
const SUFFIX: &str = "@links";

/// The name of a stream's link stream.
pub fn of(stream: &str) -> String {
    format!("{}{SUFFIX}", owner(stream))
}

pub fn is(stream: &str) -> bool {
    stream.ends_with(SUFFIX)
}

/// Any other stream is its own.
pub fn owner(stream: &str) -> &str {
    stream.strip_suffix(SUFFIX).unwrap_or(stream)
}
