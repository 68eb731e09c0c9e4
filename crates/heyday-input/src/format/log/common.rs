//! The fields that all request logs share, such as `ip` and `path`, and how each is derived from a format's own columns.

use std::ops::Range;

use smallvec::SmallVec;

use crate::format::request::method_and_url_at_start;
use crate::format::scan::{find_non_ipv4, len_before};
use crate::row::Row;
use crate::value::{address, path};

/// The places of a row in which a second column waits to be joined to a field.
const QUERY: usize = Row::PLACES - 1;
const TIME_OF_DAY: usize = Row::PLACES - 2;
pub(crate) const SECOND_COLUMNS: usize = 2;

/// One step from a column's text to a field's value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Step {
    /// The first address of a list, in its usual spelling.
    Client,
    BeforePort,
    Method,
    Url,
    AfterAuthority,
    BeforeQuery,
    /// `-` is 0.
    Bytes,
    /// IIS writes a space as `+`, and CloudFront as `%20`.
    Spaces,
    /// With the query in this column.
    AndQuery(&'static str),
    /// With the time of day in this column, in UTC.
    AndTimeOfDay(&'static str),
    /// The name of a part of syslog's priority.
    Priority(PriorityPart),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PriorityPart {
    Facility,
    Severity,
}

/// A field, the column that it comes from, and how.
pub(crate) type Derivation = (&'static str, &'static str, &'static [Step]);

/// For nginx, Apache, W3C and logfmt. A field has the first derivation whose columns are there.
pub(crate) const USUAL: &[Derivation] = &[
    ("ip", "remote_addr", &[Step::Client]),
    ("ip", "c-ip", &[Step::Client]),
    ("ip", "client_ip", &[Step::Client]),
    ("ip", "remote_ip", &[Step::Client]),
    ("ip", "fwd", &[Step::Client]),
    ("ip", "http_cf_connecting_ip", &[Step::Client]),
    ("ip", "http_x_real_ip", &[Step::Client]),
    ("ip", "http_x_forwarded_for", &[Step::Client]),
    ("path", "path", &[Step::BeforeQuery]),
    ("path", "request", &[Step::Url, Step::BeforeQuery]),
    ("path", "request_uri", &[Step::BeforeQuery]),
    ("path", "cs-uri-stem", &[]),
    ("path", "cs-uri", &[Step::BeforeQuery]),
    ("path", "uri", &[Step::BeforeQuery]),
    ("path", "url", &[Step::BeforeQuery]),
    ("agent", "http_user_agent", &[]),
    ("agent", "cs(User-Agent)", &[Step::Spaces]),
    ("agent", "user_agent", &[]),
    ("status", "sc-status", &[]),
    ("status", "status_code", &[]),
    ("referer", "http_referer", &[]),
    ("referer", "cs(Referer)", &[]),
    ("referer", "cs(Referrer)", &[]),
    ("method", "request_method", &[]),
    ("method", "request", &[Step::Method]),
    ("method", "cs-method", &[]),
    ("host", "http_host", &[]),
    ("host", "x-host-header", &[]),
    ("host", "cs-host", &[]),
    ("host", "cs(Host)", &[]),
    ("host", "server_name", &[]),
    ("user", "remote_user", &[]),
    ("user", "cs-username", &[]),
    ("forwarded_for", "http_x_forwarded_for", &[Step::Client]),
    ("forwarded_for", "x-forwarded-for", &[Step::Client]),
    ("forwarded_for", "cs(X-Forwarded-For)", &[Step::Client]),
    ("url", "request", &[Step::Url]),
    ("url", "request_uri", &[]),
    ("url", "cs-uri", &[]),
    ("url", "cs-uri-stem", &[Step::AndQuery("cs-uri-query")]),
    ("url", "cs-uri-stem", &[]),
    ("url", "uri", &[Step::AndQuery("query_string")]),
    ("url", "uri", &[Step::AndQuery("args")]),
    ("url", "uri", &[]),
    ("bytes", "body_bytes_sent", &[Step::Bytes]),
    ("bytes", "bytes_sent", &[Step::Bytes]),
    ("bytes", "sc-bytes", &[Step::Bytes]),
    ("time", "time_local", &[]),
    ("time", "time_iso8601", &[]),
    ("time", "msec", &[]),
    ("time", "ts", &[]),
    ("time", "timestamp", &[]),
    ("time", "t", &[]),
];

/// In a W3C log, this takes the place of the column `time`.
pub(crate) const W3C_TIME: Derivation = ("time", "date", &[Step::AndTimeOfDay("time")]);

impl Step {
    /// Another column that it needs, and that column's place in the row.
    pub fn second_column(self) -> Option<(&'static str, usize)> {
        match self {
            Self::AndQuery(name) => Some((name, QUERY)),
            Self::AndTimeOfDay(name) => Some((name, TIME_OF_DAY)),
            _ => None,
        }
    }
}

enum Change {
    None,
    Part(Option<Range<usize>>),
    Text(SmallVec<[u8; 128]>),
}

fn joined(parts: &[&[u8]]) -> Change {
    Change::Text(parts.iter().flat_map(|part| part.iter().copied()).collect())
}

fn client(text: &[u8]) -> Change {
    match address::client(text) {
        Some(address) => Change::Text(address.to_string().as_bytes().into()),
        None => Change::Part(Some(0..memchr::memchr(b',', text).unwrap_or(text.len()))),
    }
}

fn with_spaces(text: &[u8]) -> Change {
    // CloudFront once escaped the escape.
    let spaces: [&[u8]; 3] = [b"%2520", b"%20", b"+"];
    let Some(space) = spaces.into_iter().find(|space| memchr::memmem::find(text, space).is_some()) else {
        return Change::None;
    };
    let mut spaced = SmallVec::new();
    let mut start = 0;
    for at in memchr::memmem::find_iter(text, space) {
        spaced.extend_from_slice(&text[start..at]);
        spaced.push(b' ');
        start = at + space.len();
    }
    spaced.extend_from_slice(&text[start..]);
    Change::Text(spaced)
}

/// Turns the columns that a row has into its fields. `steps` holds (field, step) pairs.
#[inline(never)]
pub(crate) fn derive(steps: &[(usize, Step)], record: &[u8], row: &mut Row) {
    for &(field, step) in steps {
        let Some(text) = row.plain_text(record, field) else { continue };
        // A search is quickest if it may look past its text.
        let onward = row.plain_start(field).map_or(text, |start| &record[start..]);
        // These are the common ones, and they copy nothing.
        let part = match step {
            Step::Client if find_non_ipv4(onward, 0) == Some(text.len()) => continue,
            Step::Bytes if text != b"-" => continue,
            Step::BeforePort => Some(0..memchr::memrchr(b':', text).unwrap_or(text.len())),
            Step::Method => method_and_url_at_start(onward, text.len()).map(|[method, _]| method),
            Step::Url => method_and_url_at_start(onward, text.len()).map(|[_, url]| url),
            Step::BeforeQuery => Some(0..len_before(onward, text.len(), b'?')),
            _ => {
                rewrite(field, step, record, row);
                continue;
            }
        };
        row.narrow(field, part);
    }
    row.forget(QUERY);
    row.forget(TIME_OF_DAY);
}

#[inline(never)]
fn rewrite(field: usize, step: Step, record: &[u8], row: &mut Row) {
    let Some(text) = row.plain_text(record, field) else { return };
    let change = match step {
        Step::Client => client(text),
        Step::AfterAuthority => match path::after_authority(text) {
            start if start == text.len() => joined(&[b"/"]),
            start => Change::Part(Some(start..text.len())),
        },
        Step::Bytes => joined(&[b"0"]),
        Step::Spaces => with_spaces(text),
        Step::AndQuery(_) => match row.plain_text(record, QUERY) {
            None | Some(b"-") => Change::None,
            Some(query) => joined(&[text, b"?", query.strip_prefix(b"?").unwrap_or(query)]),
        },
        Step::AndTimeOfDay(_) => match row.plain_text(record, TIME_OF_DAY) {
            Some(time) => joined(&[text, b"T", time, b"Z"]),
            None => Change::Part(None),
        },
        Step::Priority(part) => joined(&[part.name(text).as_bytes()]),
        Step::BeforePort | Step::Method | Step::Url | Step::BeforeQuery => unreachable!("they only narrow"),
    };
    match change {
        Change::None => {}
        Change::Part(part) => row.narrow(field, part),
        Change::Text(text) => row.replace(field, &text),
    }
}

impl PriorityPart {
    /// The names that syslog.conf has for RFC 5424's numbers.
    const FACILITIES: [&str; 24] = [
        "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron", "authpriv", "ftp",
        "ntp", "audit", "alert", "clock", "local0", "local1", "local2", "local3", "local4", "local5",
        "local6", "local7",
    ];
    const SEVERITIES: [&str; 8] = ["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];

    /// The priority has one to three digits.
    fn name(self, priority: &[u8]) -> &'static str {
        let number = priority.iter().fold(0, |number, digit| number * 10 + usize::from(digit - b'0'));
        match self {
            Self::Facility => Self::FACILITIES.get(number / 8).unwrap_or(&"unknown"),
            Self::Severity => Self::SEVERITIES[number % 8],
        }
    }
}
