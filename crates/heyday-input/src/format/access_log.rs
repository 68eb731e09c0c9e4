//! The common and combined log formats of Apache and nginx.
//!
//! ```text
//! ip ident user [time] "method url protocol" status bytes "referer" "agent" "forwarded_for"
//! ```
//!
//! Anything may come before `ip`; see [`client`]. A line is read only as far as the last wanted field, and values
//! keep the server's own escapes.

use std::net::IpAddr;
use std::ops::Range;

use heyday_core::Span;

pub(crate) use super::client::is_numbered;
use super::client::{self, Client};
use super::request;
use super::scan::{Bits, bits_of_any, find_any, quoted, word};
use crate::fault::Outcome;
use crate::row::{Row, State};
use crate::simple_rows::{MAX_FIELDS, Places};

pub(crate) const NOT_A_LOG_LINE: &str = "this is not an access-log line";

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

/// `15/Mar/2026:14:05:07 +0000`
const USUAL_TIME_BYTES: usize = 26;
const WORD_ENDS: [u8; 3] = *b" \"\\";

/// Where each part is, as far as the line could be read.
#[derive(Debug, Default, PartialEq)]
struct Found([Span; PARTS.len()]);

impl Found {
    #[inline(always)]
    fn set(&mut self, part: Part, range: Range<usize>) {
        self.0[part as usize] = Span { start: range.start as u32, end: range.end as u32 };
    }

    /// Only an empty client can end at the start of the line, and that is as good as none.
    #[inline(always)]
    fn get(&self, part: Part) -> Option<Range<usize>> {
        let Span { start, end } = self.0[part as usize];
        (end > 0).then_some(start as usize..end as usize)
    }
}

pub(crate) fn is_log_line(line: &[u8]) -> bool {
    let mut found = Found::default();
    if let Some(client) = client::find(line, false) {
        find_parts(line, &client, Part::Bytes, &mut found);
    }
    found.get(Part::Status).is_some()
}

/// `wanted` holds (part, field) pairs in order of part.
#[inline(always)]
pub(crate) fn extract(line: &[u8], wanted: &[(Part, usize)], numbered: bool, row: &mut Row) -> Outcome<()> {
    match client::plain_ipv4_at(line, 0) {
        Some(client) => extract_after(line, &client, wanted, row),
        None => extract_unusual(line, wanted, numbered, row),
    }
}

/// The same for a line that takes every short way, if the wanted parts are as the line has them.
#[inline(always)]
pub(crate) fn find_usual_parts(line: &[u8], wanted: &[(Part, usize)], places: &mut Places) -> Option<()> {
    let &(last, _) = wanted.last().filter(|(last, _)| *last <= Part::Path)?;
    let mut found = Found::default();
    let time_end = find_usual_time(line, &client::plain_ipv4_at(line, 0)?, &mut found)?;
    if last > Part::Time {
        find_usual_request(line, time_end, &mut found)?;
    }
    for &(part, field) in wanted {
        let span = found.0[part as usize];
        places[field % MAX_FIELDS] = Some(span).filter(|span| span.start < span.end)?;
    }
    Some(())
}

/// It is apart so that the usual client stays in registers.
#[inline(never)]
fn extract_unusual(line: &[u8], wanted: &[(Part, usize)], numbered: bool, row: &mut Row) -> Outcome<()> {
    extract_after(line, &client::find(line, numbered).ok_or(NOT_A_LOG_LINE)?, wanted, row)
}

#[inline(always)]
fn extract_after(line: &[u8], client: &Client, wanted: &[(Part, usize)], row: &mut Row) -> Outcome<()> {
    let mut found = Found::default();
    let last = wanted.last().map_or(Part::Ip, |&(part, _)| part);
    let is_whole = find_parts(line, client, last, &mut found).is_some();
    if found.get(Part::User).is_none() {
        return Err(NOT_A_LOG_LINE);
    }
    for &(part, field) in wanted {
        match (part, found.get(part)) {
            (Part::Ip, Some(range)) => push_client(row, field, range, client.respelled),
            (Part::ForwardedFor, Some(list)) => {
                let (range, respelled) = client::first_of_list(line, list);
                push_client(row, field, range, respelled);
            }
            (Part::Bytes, Some(range)) if line[range.clone()] == *b"-" => row.push_text(field, "0"),
            (_, Some(range)) => row.push(field, range),
            (_, None) if is_whole => {}
            (_, None) => row.mark(field, State::Bad("is cut off or damaged")),
        }
    }
    Ok(())
}

#[inline(always)]
fn push_client(row: &mut Row, field: usize, text: Range<usize>, respelled: Option<IpAddr>) {
    match respelled {
        Some(address) => row.push_text(field, &address.to_string()),
        None => row.push(field, text),
    }
}

/// Reads up to `last`. `None` means that it stopped at damage.
#[inline(always)]
fn find_parts(line: &[u8], client: &Client, last: Part, found: &mut Found) -> Option<()> {
    let time_end = match find_usual_time(line, client, found) {
        Some(end) => end,
        None => find_any_time(line, client, found)?,
    };
    if last <= Part::Time {
        return Some(());
    }
    let request_end = match find_usual_request(line, time_end, found) {
        Some(end) => end,
        None => find_any_request(line, time_end, found)?,
    };
    if last <= Part::Path { Some(()) } else { find_reply(line, request_end, last, found) }
}

/// The short way to the time's closing bracket, for a line without a user.
#[inline(always)]
fn find_usual_time(line: &[u8], client: &Client, found: &mut Found) -> Option<usize> {
    let start = client.ident_end + 4;
    let end = start + USUAL_TIME_BYTES;
    let is_usual = line.get(client.ident_end..start)? == b" - ["
        && line.get(end..end + 3)? == b"] \""
        && find_any(line, start, *b"[]") == Some(end);
    is_usual.then(|| {
        found.set(Part::Ip, client.text.clone());
        found.set(Part::User, start - 3..start - 2);
        found.set(Part::Time, start..end);
        end
    })
}

#[inline(never)]
fn find_any_time(line: &[u8], client: &Client, found: &mut Found) -> Option<usize> {
    // A user's name may hold spaces and brackets, but a quote in it is escaped.
    let bracket = client.ident_end + memchr::memchr(b'[', &line[client.ident_end..])?;
    let time_end = memchr::memchr_iter(b']', &line[bracket..])
        .map(|at| bracket + at)
        .find(|&at| line[at + 1..].starts_with(b" \""))
        .or_else(|| memchr::memchr(b']', &line[bracket..]).map(|at| bracket + at))
        .unwrap_or(line.len());
    let time_start = bracket + memchr::memrchr(b'[', &line[bracket..time_end])?;
    let user = word(line, client.ident_end).filter(|user| user.end < time_start)?;
    found.set(Part::Ip, client.text.clone());
    found.set(Part::User, user.start..time_start - 1);
    line.get(time_end)?;
    found.set(Part::Time, time_start + 1..time_end);
    Some(time_end)
}

/// Where a request's method, path and URL end, if that is within these bytes.
#[inline(always)]
fn ends_in_one_look(look: &[u8; 64]) -> Option<[usize; 3]> {
    let mut word_ends = Bits(bits_of_any(look, WORD_ENDS));
    let [method_end, url_end] = [word_ends.next()?, word_ends.next()?];
    let query = (bits_of_any(look, *b"?") >> method_end).trailing_zeros() as usize + method_end;
    Some([method_end, query.min(url_end), url_end])
}

/// The short way to the request's closing quote, for a request of three words without escapes.
#[inline(always)]
fn find_usual_request(line: &[u8], time_end: usize, found: &mut Found) -> Option<usize> {
    let start = time_end + 3;
    let [method_end, path_end, url_end] = match line.get(start..)?.first_chunk().and_then(ends_in_one_look) {
        Some(ends) => ends.map(|end| start + end),
        None => {
            let method_end = find_any(line, start, WORD_ENDS)?;
            [
                method_end,
                find_any(line, method_end + 1, *b" \"\\?")?,
                find_any(line, method_end + 1, WORD_ENDS)?,
            ]
        }
    };
    let url = method_end + 1;
    let is_usual = line[time_end..start] == *b"] \""
        && line[method_end] == b' '
        && method_end > start
        && url_end > url
        && matches!(
            line[url_end..],
            [b' ', b'H', b'T', b'T', b'P', b'/', b'0'..=b'9', b'.', b'0'..=b'9', b'"', ..]
        );
    if !is_usual {
        return None;
    }
    found.set(Part::Method, start..method_end);
    found.set(Part::Path, url..path_end);
    found.set(Part::Url, url..url_end);
    Some(url_end + " HTTP/1.1".len())
}

#[inline(never)]
fn find_any_request(line: &[u8], time_end: usize, found: &mut Found) -> Option<usize> {
    let request = quoted(line, time_end + 1)?;
    if let Some([method, url]) = request::method_and_url(&line[..request.end], request.start) {
        found.set(Part::Method, method);
        let query = memchr::memchr(b'?', &line[url.clone()]);
        found.set(Part::Path, url.start..query.map_or(url.end, |at| url.start + at));
        found.set(Part::Url, url);
    }
    Some(request.end)
}

/// The parts after the request.
fn find_reply(line: &[u8], request_end: usize, last: Part, found: &mut Found) -> Option<()> {
    let status = word(line, request_end + 1)?;
    let mut at = status.end;
    if line[status.clone()].iter().all(u8::is_ascii_digit) {
        found.set(Part::Status, status);
    }
    let bytes = word(line, at)?;
    at = bytes.end;
    found.set(Part::Bytes, bytes);
    for part in [Part::Referer, Part::Agent, Part::ForwardedFor] {
        if part > last || !line[at..].trim_ascii_start().starts_with(b"\"") {
            break;
        }
        let text = quoted(line, at)?;
        at = text.end + 1;
        found.set(part, text);
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_ways_agree_with_the_general_ones_whatever_two_bytes_are_changed() {
        let short = r#"1.2.3.4 - - [15/Mar/2026:14:05:07 +0000] "GET /a?b=c HTTP/1.1" 200 5"#;
        assert_ways_agree(short.as_bytes());
        assert_ways_agree(format!(r#"{short} "-" "an agent whose name fills a whole look""#).as_bytes());
    }

    fn assert_ways_agree(usual: &[u8]) {
        let client = Client { text: 0..7, respelled: None, ident_end: 9 };
        let changes = Vec::from_iter((9..usual.len()).flat_map(|at| b" \"\\[]?x".map(|byte| (at, byte))));
        let mut taken = 0;
        for (first, second) in changes.iter().flat_map(|first| changes.iter().map(move |it| (first, it))) {
            let mut line = usual.to_vec();
            line[first.0] = first.1;
            line[second.0] = second.1;
            let [mut short, mut general] = [(); 2].map(|()| Found::default());
            let Some(time_end) = find_any_time(&line, &client, &mut general) else {
                assert_eq!(find_usual_time(&line, &client, &mut short), None);
                continue;
            };
            if let Some(end) = find_usual_time(&line, &client, &mut short) {
                assert_eq!((end, &short), (time_end, &general), "{}", line.escape_ascii());
            }
            let [mut short, mut general] = [(); 2].map(|()| Found::default());
            if let Some(end) = find_usual_request(&line, time_end, &mut short) {
                assert_eq!(find_any_request(&line, time_end, &mut general), Some(end));
                assert_eq!(short, general, "{}", line.escape_ascii());
                taken += 1;
            }
        }
        assert!(taken > 10_000);
    }
}
