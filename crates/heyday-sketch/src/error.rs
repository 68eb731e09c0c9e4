use std::fmt;

/// Why a call was refused.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The total weight would pass `u64::MAX`.
    Overflow,
    /// An argument is out of range, or two sketches do not fit together.
    Argument(&'static str),
    /// The bytes or entries are not those of a summary.
    Malformed(&'static str),
    /// The bytes are in this format version, which only a later release can read.
    UnknownVersion(u8),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Overflow => write!(f, "the weights add up to more than {}", u64::MAX),
            Self::Argument(cause) => f.write_str(cause),
            Self::Malformed(cause) => write!(f, "not a valid summary: {cause}"),
            Self::UnknownVersion(version) => write!(f, "summary format {version} needs a later release"),
        }
    }
}

impl std::error::Error for Error {}

/// Every bound is at most its total, so this is the only sum that can overflow.
#[inline]
pub(crate) fn add_to_total(total: u64, weight: u64) -> Result<u64, Error> {
    total.checked_add(weight).ok_or(Error::Overflow)
}
