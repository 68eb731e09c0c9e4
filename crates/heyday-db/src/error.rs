//! What can go wrong in a database: an [`Error`] needs an operator, and a [`RequestError`] is one caller's.

use std::io;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The operator has to act.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{file}: {cause}")]
    Io { file: String, cause: io::Error },
    #[error("{file} is damaged: {cause}")]
    Damaged { file: String, cause: String },
    #[error("{file} was written by a newer heyday, in format version {version}")]
    Newer { file: String, version: u64 },
    #[error("{0} is in use by another heyday; stop that one, or give another --data")]
    InUse(String),
    #[error(
        "the stream `{0}` was counted with --clock event, and by the wall clock all of it is older than --history \
         and would be dropped; give --clock event, a longer --history or another --data"
    )]
    OtherClock(String),
    #[error(
        "{events} events in the log are not archived yet, and would be trimmed; serve the folder with --archive, or remove {file} to \
         give them up"
    )]
    Unarchived { events: usize, file: String },
    #[error("the log is full of events that are not archived yet; see to the archive, or raise --log-size")]
    ArchiveBehind,
    #[error("the server is stopping")]
    Closed,
    #[error("counting failed: {0}")]
    Engine(#[from] heyday_core::Error),
}

impl Error {
    fn with_advice(&self) -> String {
        match self {
            Self::Damaged { .. } => format!("{self}; stop the server and run `heyday repair`"),
            _ => self.to_string(),
        }
    }

    pub fn of_sqlite(file: &str, error: rusqlite::Error) -> Self {
        use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase, SystemIoFailure, Unknown};
        let file = file.to_owned();
        match error.sqlite_error_code() {
            // The last two are a table or a value that is not what was written.
            Some(DatabaseCorrupt | NotADatabase | Unknown) | None => {
                Self::Damaged { file, cause: error.to_string() }
            }
            Some(SystemIoFailure) => {
                Self::Io { file, cause: io::Error::other(format!("{error}; the disk may be full")) }
            }
            Some(_) => Self::Io { file, cause: io::Error::other(error) },
        }
    }
}

/// Why a write or a moderation command was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RequestError {
    #[error("this Idempotency-Key was already used with another body")]
    KeyReused,
    #[error("there are already {0} streams, which is the limit; raise --max-streams")]
    TooManyStreams(usize),
    #[error("there is no stream `{0}`; a stream is made by its first write")]
    NoStream(String),
    #[error("a stream may have {0} {1}, which is the limit")]
    TooManyRules(usize, &'static str),
    #[error("the rules and bans of all streams fill their memory; clear some rules, or raise --memory")]
    NoRoomForRules,
    #[error("`{0}` is blocked, and an alias would lift that; clear it first")]
    AliasOfBlocked(String),
    #[error("the stream `{0}` holds plain events, which are compared byte for byte; send posts to another")]
    NotForPosts(String),
    #[error("the stream `{0}` holds terms of posts; send plain events to another")]
    OnlyForPosts(String),
    #[error("the cursor of the stream `{0}` has moved, perhaps because another process reads the same feed")]
    FeedMoved(String),
    #[error("a stream may have {0} feeds, and a feed's cursor {0} partitions, each with a short name")]
    FeedTooLarge(usize),
    #[error("{0}")]
    Unavailable(String),
}

impl From<Error> for RequestError {
    fn from(error: Error) -> Self {
        Self::Unavailable(error.with_advice())
    }
}

impl From<Error> for heyday_query::ReadError {
    fn from(error: Error) -> Self {
        Self::Unavailable(error.with_advice())
    }
}
