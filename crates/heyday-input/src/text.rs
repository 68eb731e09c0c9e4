//! Keeping keys as text, whatever bytes they hold.

use std::fmt::{self, Display, Write};

/// Whether a terminal would act on the character, or reorder the text around it.
pub fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Writes each character through `write`, and each byte that is not UTF-8 as `backslash`, `x` and its hex.
fn write_chars(
    f: &mut fmt::Formatter<'_>,
    bytes: &[u8],
    backslash: &str,
    write: impl Fn(&mut fmt::Formatter<'_>, char) -> fmt::Result,
) -> fmt::Result {
    for chunk in bytes.utf8_chunks() {
        if chunk.valid().bytes().all(|byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\') {
            f.write_str(chunk.valid())?;
        } else {
            chunk.valid().chars().try_for_each(|c| write(f, c))?;
        }
        chunk.invalid().iter().try_for_each(|byte| write!(f, "{backslash}x{byte:02x}"))?;
    }
    Ok(())
}

/// The bytes on one line, with active characters spelled out. Tabs stay if `keeps_tabs`.
pub fn plain(bytes: &[u8], keeps_tabs: bool) -> impl Display {
    fmt::from_fn(move |f| {
        write_chars(f, bytes, "\\", |f, c| match c {
            '\t' if keeps_tabs => f.write_char(c),
            '\t' | '\n' | '\r' => write!(f, "{}", c.escape_default()),
            _ if !is_active(c) => f.write_char(c),
            '\0'..='\x7f' => write!(f, "\\x{:02x}", u32::from(c)),
            _ => write!(f, "{}", c.escape_unicode()),
        })
    })
}

/// A JSON string. It escapes more than JSON demands, because JSON gets printed to terminals too.
pub fn json_string(bytes: &[u8]) -> impl Display {
    fmt::from_fn(move |f| {
        f.write_char('"')?;
        write_chars(f, bytes, "\\\\", |f, c| match c {
            '"' | '\\' | '\t' | '\n' | '\r' => write!(f, "{}", c.escape_default()),
            _ if is_active(c) => write!(f, "\\u{:04x}", u32::from(c)),
            _ => f.write_char(c),
        })?;
        f.write_char('"')
    })
}

/// A CSV cell that no spreadsheet runs as a formula. Dropping one leading apostrophe undoes the guard.
pub fn csv_cell(bytes: &[u8], keeps_tabs: bool) -> String {
    let mut cell = plain(bytes, keeps_tabs).to_string();
    if needs_apostrophe(&cell) {
        cell.insert(0, '\'');
    }
    csv_quoted(cell)
}

/// Whether a spreadsheet may take it for a formula, or for a cell that is guarded already.
pub fn needs_apostrophe(cell: &str) -> bool {
    cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || cell.starts_with(['\t', '\''])
}

/// A spreadsheet may split at semicolons or tabs instead of commas, so a cell that holds one is quoted too.
pub fn csv_quoted(cell: String) -> String {
    if cell.contains([',', '"', ';', '\t']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
}
