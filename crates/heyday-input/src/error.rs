//! The faults that stop a file from being read. Each message says what to change.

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
    #[error("{file}: no usable row{}", first_cause(.first.as_ref()))]
    NoUsableRow { file: String, first: Option<Skip> },
    #[error("{bad} of {rows} rows are bad, such as {example}; {}", how_to_leave_out(.field.as_deref()))]
    MostlyBad { bad: u64, rows: u64, example: Skip, field: Option<String> },
    #[error(
        "{example}, and {why}; say which with --time-format, such as '%d/%m/%Y %H:%M' or '%m/%d/%Y %H:%M'"
    )]
    DateOrder { example: Skip, why: &'static str },
    #[error("the times could be epoch numbers of the 1970s, or {0}, or --time-format epoch")]
    NumericTimes(&'static str),
    #[error("cannot use a temporary file (TMPDIR says where they go): {0}")]
    Temporary(io::Error),
}

fn first_cause(first: Option<&Skip>) -> String {
    first.map_or(String::new(), |skip| format!("; line {}: {}", skip.line, skip.cause))
}

fn how_to_leave_out(field: Option<&str>) -> String {
    let filter = field.map(|field| format!("give --where '{field}!=VALUE' or --where '{field}~REGEX', or "));
    format!("to leave them out on purpose, {}take them out of the input first", filter.unwrap_or_default())
}
