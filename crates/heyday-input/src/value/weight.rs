use super::{decimal, digits};

const NOT_WHOLE: &str = "is not a whole number from 0 to 2^64 - 1";
const AMBIGUOUS: &str = "could have a decimal mark or a thousands separator";
const GROUP_MARKS: [char; 8] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’', '_'];

/// A whole number as people write it: `1200`, `1200.0`, `1.2e3`, `1,200` or `1 200,00`.
///
/// `1,200` is a thousand and more and `1.000` is one, unless the file `may_use_decimal_comma`.
#[inline]
pub(crate) fn parse(text: &[u8], may_use_decimal_comma: bool) -> Result<u64, &'static str> {
    digits(text).map_or_else(|| parse_spelled(text, may_use_decimal_comma), Ok)
}

#[cold]
fn parse_spelled(text: &[u8], may_use_decimal_comma: bool) -> Result<u64, &'static str> {
    let text = str::from_utf8(text).map_err(|_| NOT_WHOLE)?.trim();
    let whole =
        |text: &str| decimal(text, 0).filter(|&(_, is_whole)| is_whole).and_then(|(n, _)| n.try_into().ok());
    let plain = whole(&text.replacen(',', ".", 1));
    let grouped = ungrouped(text).and_then(|text| whole(&text));
    match (plain, grouped) {
        (Some(_), Some(_)) if may_use_decimal_comma => Err(AMBIGUOUS),
        (Some(plain), Some(grouped)) => Ok(if text.contains(',') { grouped } else { plain }),
        // With one dot, `1.234` is a fraction unless dots may group.
        (None, Some(_)) if !may_use_decimal_comma && text.parse::<f64>().is_ok() => Err(NOT_WHOLE),
        _ => plain.or(grouped).ok_or(NOT_WHOLE),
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
