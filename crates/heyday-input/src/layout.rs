//! Working out, once for each file, what format it has and where the wanted fields are.

use crate::fault::{NAME_ENCODING, NOT_UTF8};
use crate::format::access_log::{self, PARTS, Part};
use crate::format::directive::{self, Directives};
use crate::format::header::{self, Table};
use crate::format::json;
use crate::format::table::Dialect;
use crate::{Error, Field, Format, Origin, Spec, VISIBILITY};

/// JSON paths are tracked in the bits of a word.
const MAX_FIELDS: usize = 63;
const SAMPLE_LINES: usize = 20;

/// Pairs of a position in the record and a field, in order of position.
type Numbered = Vec<(usize, usize)>;

/// Where each wanted field is. A field is known by its place in [`Spec::fields`].
pub(crate) enum Shape {
    Lines { words: Numbered },
    Table { dialect: Dialect, columns: Numbered, repeats_header: bool, directives: Option<Directives> },
    AccessLog { parts: Vec<(Part, usize)>, words: Numbered, is_numbered: bool },
    Json { paths: Vec<Box<[u8]>>, is_document: bool },
}

pub(crate) struct Layout {
    pub origin: Origin,
    pub shape: Shape,
    /// The fields of the spec, and then an access log's own time. A text's visibility comes just before the time.
    pub fields: Vec<Field>,
    pub has_time: bool,
    /// Its place among the fields, if the rows may have one.
    pub visibility: Option<usize>,
    /// Where the rows start, after any title and header.
    pub body_start: usize,
    /// A table's header as it was written.
    pub header: Vec<u8>,
    /// Whether the header was found by the names asked for, not guessed.
    pub is_header_named: bool,
    /// Something that the user should know about how the file was read.
    pub note: Option<String>,
}

fn format_of_name(name: &str) -> Option<Format> {
    let name = name.to_lowercase();
    // Compression and rotation add endings of their own: events.csv.1.gz.
    let is_added = |ending: &&str| matches!(*ending, "gz" | "zst" | "zstd") || ending.parse::<u32>().is_ok();
    match name.split_once('.')?.1.rsplit('.').find(|ending| !is_added(ending))? {
        "csv" => Some(Format::Csv),
        "tsv" | "tab" => Some(Format::Tsv),
        "jsonl" | "ndjson" => Some(Format::JsonLines),
        "json" => Some(Format::Json),
        _ => None,
    }
}

fn all_lines(head: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    head.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty())
}

fn sample_lines(head: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    all_lines(head).take(SAMPLE_LINES)
}

fn opens_json(line: &[u8]) -> bool {
    match line.trim_ascii().split_first() {
        Some((b'{', rest)) => matches!(rest.trim_ascii().first(), None | Some(b'"' | b'}')),
        Some((b'[', rest)) => {
            matches!(rest.trim_ascii().first(), None | Some(b'{' | b'[' | b'"'))
                || serde_json::from_slice::<Vec<serde_json::Value>>(&line[..line.len().min(4_096)]).is_ok()
        }
        _ => false,
    }
}

/// A damaged or odd first line does not decide: half of the sample may.
fn format_of_text(head: &[u8]) -> Option<Format> {
    let lines = sample_lines(head);
    let mostly = |test: fn(&[u8]) -> bool| {
        lines.clone().next().is_some_and(test)
            || lines.clone().filter(|line| test(line)).count() * 2 >= lines.clone().count().max(1)
    };
    if mostly(opens_json) {
        Some(Format::Json)
    } else {
        mostly(access_log::is_log_line).then_some(Format::AccessLog)
    }
}

/// Whether values may span lines. People give both kinds of JSON either name, so the text decides.
fn is_json_document(head: &[u8], spec: &Spec, format: Format) -> bool {
    let mut lines = sample_lines(head).skip_while(|line| !opens_json(line));
    let Some(first) = lines.next().map(<[u8]>::trim_ascii) else { return false };
    let second = lines.next();
    if first.starts_with(b"{") {
        // Values joined end to end may make one endless line.
        if !head.contains(&b'\n') {
            return true;
        }
        return !first.ends_with(b"}")
            && second.is_some_and(|line| first == b"{" || line[0].is_ascii_whitespace());
    }
    let is_row = first.ends_with(b"]") && !first[1..].trim_ascii().starts_with(b"[");
    let is_numbered = spec.fields().any(|field| field.position().is_some());
    !(is_row && (is_numbered || format == Format::JsonLines && spec.fields().next().is_none()))
}

pub(crate) fn list_of_fields(names: &[impl AsRef<str>]) -> String {
    let shown = names.iter().map(AsRef::as_ref).filter(|name| !name.is_empty()).take(100);
    let shown: Vec<String> = shown.map(|name| name.chars().take(60).collect()).collect();
    if shown.is_empty() {
        "the rows have no named fields".into()
    } else {
        format!("the fields are: {}", shown.join(", "))
    }
}

impl Layout {
    /// `head` is the start of the file.
    pub fn new(origin: Origin, spec: &Spec, head: &[u8]) -> Result<Self, Error> {
        let mut layout = Self {
            origin,
            shape: Shape::Lines { words: Vec::new() },
            fields: spec.fields().cloned().collect(),
            has_time: spec.time.is_some(),
            visibility: None,
            body_start: 0,
            header: Vec::new(),
            is_header_named: false,
            note: None,
        };
        if layout.fields.len() > MAX_FIELDS {
            let cause = format!("more than {MAX_FIELDS} fields are asked for, which is the limit");
            return Err(layout.refusal(cause));
        }
        let is_named = spec.fields().any(|field| field.position().is_none());
        let wants_fields = !layout.fields.is_empty() || spec.needs_time;
        let mut format = spec.format.or_else(|| format_of_name(&layout.origin.name));
        if format.is_none() && wants_fields && spec.separator.is_none() {
            format = format_of_text(head);
        }
        if format.is_none() && spec.may_be_json {
            format = format_of_text(head).filter(|&format| format == Format::Json);
        }

        match format {
            Some(Format::AccessLog) => layout.read_as_access_log(head)?,
            Some(format @ (Format::Json | Format::JsonLines)) => {
                if spec.minds_visibility() {
                    layout.add_visibility();
                }
                let paths = layout.fields.iter().map(|field| field.name.as_bytes().into()).collect();
                layout.shape = Shape::Json { paths, is_document: is_json_document(head, spec, format) };
            }
            Some(Format::Lines) => layout.read_as_lines()?,
            None if !wants_fields => {}
            _ if !spec.no_header
                && let Some(table) = directive::find(head, spec) =>
            {
                layout.is_header_named = true;
                layout.read_as_table(table, spec)?;
            }
            _ if is_named && !spec.no_header => {
                layout.is_header_named = true;
                let outcome = layout.read_as_table(header::find_by_names(head, spec, format), spec);
                // A container's log or a system journal may begin with many lines that are not requests.
                let may_be_log = format.is_none() && spec.separator.is_none();
                if outcome.is_err() && may_be_log && all_lines(head).any(access_log::is_log_line) {
                    layout.is_header_named = false;
                    layout.read_as_access_log(head)?;
                } else {
                    outcome?;
                }
            }
            _ => match header::find_by_shape(head, spec, format) {
                Some(table) => {
                    let rows =
                        if table.has_title { "rows were read as a title and" } else { "row was read as" };
                    let note = format!("the first {rows} a header; with --no-header, every row counts");
                    layout.note = (!table.names.is_empty()).then_some(note);
                    layout.read_as_table(table, spec)?;
                }
                None => layout.read_as_lines()?,
            },
        }
        if spec.needs_time && !layout.has_time && !spec.arrival_time {
            return Err(layout.refusal("name the field that holds each row's time with --time".into()));
        }
        Ok(layout)
    }

    pub fn refusal(&self, cause: String) -> Error {
        Error::Layout { file: self.origin.name.clone(), cause }
    }

    fn unknown(&self, field: &Field, known: String) -> Error {
        Error::UnknownField { file: self.origin.name.clone(), field: field.name.clone(), known }
    }

    fn read_as_lines(&mut self) -> Result<(), Error> {
        let mut words = Vec::new();
        for (i, field) in self.fields.iter().enumerate() {
            let known = "the fields of plain lines are numbered from 1";
            words.push((field.position().ok_or_else(|| self.unknown(field, known.into()))?, i));
        }
        words.sort_unstable();
        self.shape = Shape::Lines { words };
        Ok(())
    }

    fn read_as_access_log(&mut self, head: &[u8]) -> Result<(), Error> {
        if !self.has_time {
            self.fields.push(Field::named("time"));
            self.has_time = true;
        }
        let mut parts = Vec::new();
        let mut words = Vec::new();
        for (i, field) in self.fields.iter().enumerate() {
            match (PARTS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&field.name)), field.position()) {
                (Some(&(_, part)), _) => parts.push((part, i)),
                (_, Some(position)) => words.push((position, i)),
                _ => return Err(self.unknown(field, list_of_fields(&PARTS.map(|(name, _)| name)))),
            }
        }
        parts.sort_unstable();
        words.sort_unstable();
        let is_numbered = sample_lines(head).any(access_log::is_numbered);
        self.shape = Shape::AccessLog { parts, words, is_numbered };
        Ok(())
    }

    fn add_visibility(&mut self) {
        let place = self.fields.len() - usize::from(self.has_time);
        self.fields.insert(place, Field::named(VISIBILITY));
        self.visibility = Some(place);
    }

    fn read_as_table(&mut self, table: Table, spec: &Spec) -> Result<(), Error> {
        if spec.minds_visibility()
            && !header::columns_named(&table.names, &Field::named(VISIBILITY)).is_empty()
        {
            self.add_visibility();
        }
        let mut columns = Vec::new();
        for (i, field) in self.fields.iter().enumerate() {
            let is_in_table = |&position: &usize| table.names.is_empty() || position < table.names.len();
            let named = header::columns_named(&table.names, field);
            let column = match (&named[..], field.position().filter(is_in_table)) {
                (&[column], _) | (_, Some(column)) => column,
                ([first, second, ..], _) => {
                    let both = format!("columns {} and {} are both `{}`", first + 1, second + 1, field.name);
                    return Err(self.refusal(format!("{both}; give a number")));
                }
                _ => {
                    let known = if table.names.is_empty() {
                        "without a header, columns are numbered from 1".into()
                    } else if str::from_utf8(&table.header).is_err() {
                        format!("{}; the header {NOT_UTF8}{NAME_ENCODING}", list_of_fields(&table.names))
                    } else {
                        list_of_fields(&table.names) + ", or their numbers from 1"
                    };
                    return Err(self.unknown(field, known));
                }
            };
            columns.push((column, i));
        }
        columns.sort_unstable();
        self.body_start = table.body_start;
        // Joined files repeat a header. But a guessed one may be data, and so may a single column's name.
        let repeats_header = self.is_header_named && table.names.len() > 1;
        let Table { dialect, directives, .. } = table;
        self.shape = Shape::Table { dialect, columns, repeats_header, directives };
        self.header = table.header;
        Ok(())
    }

    /// What to say about the fields there are, if a wanted one never turns up. `record` is a sample.
    pub fn known_fields(&self, record: &[u8]) -> Option<String> {
        let Shape::Json { .. } = self.shape else { return None };
        let paths = json::paths_in(&record[..record.len().min(1 << 16)]);
        (!paths.is_empty()).then(|| list_of_fields(&paths))
    }

    #[inline]
    pub fn separator(&self) -> Option<u8> {
        if let Shape::Table { dialect, .. } = self.shape { Some(dialect.separator) } else { None }
    }
}
