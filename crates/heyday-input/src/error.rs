use std::io;

use crate::Skip;

/// A fault that stops the reading. A fault in one row is a [`Skip`].
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{file}: {cause}")]
    Read { file: String, cause: io::Error },
    #[error("{file}: there is no field `{field}`; {known}")]
    UnknownField { file: String, field: String, known: String },
    #[error("{file}: {cause}")]
    Layout { file: String, cause: String },
    #[error("{0} (--strict)")]
    Strict(Skip),
    #[error("{file}: no usable row{}", .first.as_ref().map_or(String::new(), |skip| format!("; line {}: {}", skip.line, skip.cause)))]
    NoUsableRow { file: String, first: Option<Skip> },
    #[error(
        "{example}, and {evidence}; say which with --time-format, such as '%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'"
    )]
    DateOrder { example: Skip, evidence: &'static str },
    #[error("cannot use a temporary file (TMPDIR says where they go): {0}")]
    Temporary(io::Error),
}
