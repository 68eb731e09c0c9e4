//! The common and combined log formats of Apache and nginx.
//!
//! ```text
//! ip ident user [time] "method url protocol" status bytes "referer" "agent" "forwarded_for"
//! ```
//!
//! A line is read only as far as the last wanted field, and values keep the server's own escapes.

use std::net::IpAddr;
use std::ops::Range;

use super::scan::{closing_quote, find_either};
use crate::row::{Row, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Ip,
    User,
    Time,
    Method,
    Url,
    Path,
    Status,
    Bytes,
    Referer,
    Agent,
    ForwardedFor,
}

pub(crate) const PARTS: [(&str, Part); 11] = [
    ("ip", Part::Ip),
    ("user", Part::User),
    ("time", Part::Time),
    ("method", Part::Method),
    ("url", Part::Url),
    ("path", Part::Path),
    ("status", Part::Status),
    ("bytes", Part::Bytes),
    ("referer", Part::Referer),
    ("agent", Part::Agent),
    ("forwarded_for", Part::ForwardedFor),
];

/// Where each part is, as far as the line could be read.
type Found = [Option<Range<usize>>; PARTS.len()];

pub(crate) fn is_log_line(line: &[u8]) -> bool {
    let mut found = Found::default();
    find_parts(line, Part::Bytes, &mut found);
    found[Part::Status as usize].is_some()
}

/// `wanted` holds (part, field) pairs in order of part.
pub(crate) fn extract(line: &[u8], wanted: &[(Part, usize)], row: &mut Row) -> Result<(), &'static str> {
    let mut found = Found::default();
    let is_whole = find_parts(line, wanted.last().map_or(Part::Ip, |&(part, _)| part), &mut found).is_some();
    if found[Part::Ip as usize].is_none() {
        return Err("this is not an access-log line");
    }
    for &(part, field) in wanted {
        match found[part as usize].clone() {
            Some(range) if part == Part::Bytes && line[range.clone()] == *b"-" => {
                row.push_with(field, |bytes| bytes.push(b'0'));
            }
            Some(range) => row.push(field, range),
            None if is_whole => {}
            None => row.mark(field, State::Bad("is cut off or damaged")),
        }
    }
    Ok(())
}

/// Reads up to `last`. `None` means that it stopped at damage.
fn find_parts(line: &[u8], last: Part, found: &mut Found) -> Option<()> {
    let mut set = |part: Part, range: Range<usize>| found[part as usize] = Some(range);
    let (ip, ident) = client(line)?;
    // A user's name may hold spaces and brackets, but a quote in it is escaped.
    let bracket = ident.end + memchr::memchr(b'[', &line[ident.end..])?;
    let time_end = memchr::memchr_iter(b']', &line[bracket..])
        .map(|at| bracket + at)
        .find(|&at| line[at + 1..].starts_with(b" \""))
        .or_else(|| memchr::memchr(b']', &line[bracket..]).map(|at| bracket + at))
        .unwrap_or(line.len());
    let time_start = bracket + memchr::memrchr(b'[', &line[bracket..time_end])?;
    let user = word(line, ident.end).filter(|user| user.end < time_start)?;
    set(Part::Ip, ip);
    set(Part::User, user.start..time_start - 1);
    line.get(time_end)?;
    set(Part::Time, time_start + 1..time_end);
    if last <= Part::Time {
        return Some(());
    }

    let request = quoted(line, time_end + 1)?;
    // A request that is `-` or a stray handshake has no parts, but the rest of the line is good.
    if let Some(method) = word(&line[..request.end], request.start)
        && let Some(first_word) = word(&line[..request.end], method.end)
    {
        let rest = &line[first_word.end..request.end];
        let protocol = memchr::memrchr(b' ', rest).filter(|&at| rest[at + 1..].starts_with(b"HTTP/"));
        let url = first_word.start..first_word.end + protocol.unwrap_or(rest.len());
        set(Part::Method, method);
        set(
            Part::Path,
            url.start..memchr::memchr(b'?', &line[url.clone()]).map_or(url.end, |at| url.start + at),
        );
        set(Part::Url, url);
    }
    if last <= Part::Path {
        return Some(());
    }

    let status = word(line, request.end + 1)?;
    let mut at = status.end;
    if line[status.clone()].iter().all(u8::is_ascii_digit) {
        set(Part::Status, status);
    }
    let bytes = word(line, at)?;
    at = bytes.end;
    set(Part::Bytes, bytes);
    for part in [Part::Referer, Part::Agent, Part::ForwardedFor] {
        if part > last || !line[at..].trim_ascii_start().starts_with(b"\"") {
            break;
        }
        let text = quoted(line, at)?;
        at = text.end + 1;
        set(part, text);
    }
    Some(())
}

/// The client's address and the ident field. Apache's `vhost_combined` puts a host before them, and a
/// forwarded list puts proxies between them.
#[inline]
fn client(line: &[u8]) -> Option<(Range<usize>, Range<usize>)> {
    let mut ip = word(line, 0)?;
    let mut ident = word(line, ip.end)?;
    if line[ident.clone()] == *b"-" {
        return Some((ip, ident));
    }
    let is_listed = |word: &Range<usize>| line[word.end - 1] == b',';
    let is_address = |word: &Range<usize>| {
        str::from_utf8(&line[word.clone()]).is_ok_and(|text| text.parse::<IpAddr>().is_ok())
    };
    if !is_listed(&ip) && (is_address(&ident) || is_listed(&ident)) {
        (ip, ident) = (ident.clone(), word(line, ident.end)?);
    }
    let mut last = ip.clone();
    while is_listed(&last) {
        (last, ident) = (ident.clone(), word(line, ident.end)?);
    }
    Some((ip.start..ip.end - usize::from(is_listed(&ip)), ident))
}

#[inline]
fn after_spaces(line: &[u8], at: usize) -> Option<usize> {
    Some(at + line.get(at..)?.iter().position(|&byte| byte != b' ')?)
}

#[inline]
fn word(line: &[u8], at: usize) -> Option<Range<usize>> {
    let start = after_spaces(line, at)?;
    Some(start..find_either(line, start, b' ', b' ').unwrap_or(line.len()))
}

#[inline]
fn quoted(line: &[u8], at: usize) -> Option<Range<usize>> {
    let start = after_spaces(line, at).filter(|&quote| line[quote] == b'"')? + 1;
    Some(start..closing_quote(line, start)?.0)
}
