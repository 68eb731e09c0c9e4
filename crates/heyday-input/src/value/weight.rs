//! Weights, which are whole numbers. Spreadsheets write them with many kinds of marks, and a spelling that could
//! mean two different numbers is refused.

use super::{decimal, digits};
use crate::fault::Outcome;

const NOT_WHOLE: &str = "is not a whole number from 0 to 2^64 - 1";
const AMBIGUOUS: &str = "could have a decimal mark or a thousands separator; save it without either";
const GROUP_MARKS: [char; 8] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’', '_'];

/// A whole number as people write it: `1200`, `1200.0`, `1.2e3`, `1,200` or `1 200,00`.
///
/// What one mark before three digits means depends on the `separator` of the table, if it is in one.
#[inline]
pub(crate) fn parse(text: &[u8], separator: Option<u8>) -> Outcome<u64> {
    digits(text).map_or_else(|| parse_spelled(text, separator), Ok)
}

#[cold]
fn parse_spelled(text: &[u8], separator: Option<u8>) -> Outcome<u64> {
    let text = str::from_utf8(text).map_err(|_| NOT_WHOLE)?.trim();
    let narrowed = (!text.is_ascii()).then(|| String::from_iter(text.chars().map(narrow)));
    let text = narrowed.as_deref().unwrap_or(text);
    let plain = decimal(&text.replacen(',', ".", 1), 0);
    let grouped = ungrouped(text).and_then(|text| decimal(&text, 0));
    let number = match (plain.and(grouped), text.contains(','), separator) {
        (None, _, _) => plain.or(grouped),
        // Semicolons are the sign of a decimal comma, and commas of a decimal point.
        (_, true, Some(b';')) => return Err(AMBIGUOUS),
        (_, true, _) => grouped,
        (_, false, None | Some(b',')) => plain,
        (_, false, _) => return Err(AMBIGUOUS),
    };
    number.filter(|&(_, is_whole)| is_whole).and_then(|(number, _)| number.try_into().ok()).ok_or(NOT_WHOLE)
}

/// Chinese and Japanese keyboards type full-width digits and marks.
fn narrow(c: char) -> char {
    match c {
        '！'..='～' => char::from((u32::from(c) - u32::from('！')) as u8 + b'!'),
        _ => c,
    }
}

/// The number without its thousands separators and with a decimal point, if it has groups of three.
fn ungrouped(text: &str) -> Option<String> {
    let mark = text.chars().find(|c| GROUP_MARKS.contains(c))?;
    let (whole, fraction) = text.split_once(|c| c != mark && matches!(c, '.' | ',')).unwrap_or((text, ""));
    let mut groups = whole.split(mark);
    let leads = groups.next().is_some_and(|first| (1..=3).contains(&first.len()) && !first.starts_with('0'));
    (leads && groups.all(|group| group.len() == 3)).then(|| format!("{}.{fraction}", whole.replace(mark, "")))
}
