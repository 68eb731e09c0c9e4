//! Avro values as JSON, so that one reader checks the fields of both.
//!
//! A value that has no true form as an id, a number, a time or a text becomes an empty object, which the reader refuses
//! only in a field that it wants. [`Json::explain`] then names the Avro type.

use std::io::Write;
use std::mem::discriminant;

use anyhow::Result;
use apache_avro::schema::{NamesRef, RecordField, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::{BigDecimal, Schema};
use jiff::Timestamp;
use jiff::tz::Offset;
use serde::Serialize;

const MAX_VALUE_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 64;
const MAX_DECIMAL_DIGITS: u64 = 300;

const LOCAL_TIMESTAMP: &str =
    "is an Avro local-timestamp, which has no time zone; write it as timestamp-millis or timestamp-micros";
const TIME_OF_DAY: &str = "is an Avro time-millis or time-micros, which has no date";
const DURATION: &str = "is an Avro duration, which is not one number";
const OUT_OF_RANGE: &str = "is an Avro date or timestamp beyond the year 9999";
const LONG_DECIMAL: &str = "is an Avro decimal of more than 300 digits";
const NOT_FINITE: &str = "is an Avro float or double that is infinite or not a number";
const BINARY: &str = "is Avro bytes that are not UTF-8; write a binary id as fixed or uuid";
const BAD_DEFAULT: &str = "has an Avro default that does not fit its type";

/// A schema, and the named types that it uses.
pub(super) struct Types {
    pub root: &'static Schema,
    /// The root comes last.
    pub all: Vec<&'static Schema>,
    names: NamesRef<'static>,
}

impl Types {
    /// The library's readers borrow their schemas. They are few, and needed for as long as the process runs.
    pub fn parse(schema: &str, references: &[String]) -> Result<&'static Self> {
        apache_avro::util::max_allocation_bytes(MAX_VALUE_BYTES);
        apache_avro::util::max_decode_recursion_depth(2 * MAX_DEPTH);
        let (root, others) = &*Box::leak(Box::new(Schema::parse_str_with_list(schema, references)?));
        let all = Vec::from_iter(others.iter().chain([root]));
        let names = ResolvedSchema::new_with_schemata(all.clone())?.get_names().clone();
        Ok(Box::leak(Box::new(Self { root, all, names })))
    }

    fn definition(&self, schema: &'static Schema) -> &'static Schema {
        match schema {
            Schema::Ref { name } => self.names.get(name).copied().unwrap_or(schema),
            _ => schema,
        }
    }
}

/// One type within a schema.
#[derive(Clone, Copy)]
struct Type {
    schema: &'static Schema,
    types: &'static Types,
}

impl Type {
    fn child(self, schema: &'static Schema) -> Self {
        Self { schema: self.types.definition(schema), ..self }
    }

    /// This type of the reader's, or the branch of it that stands for the writer's record, array or map.
    fn matching(self, written: &Schema) -> Option<Self> {
        match (self.schema, written) {
            (Schema::Union(union), _) => {
                union.variants().iter().find_map(|branch| self.child(branch).matching(written))
            }
            (Schema::Record(own), Schema::Record(written)) => {
                let name = written.name.name();
                let is_alias = own.aliases.iter().flatten().any(|alias| alias.name() == name);
                (own.name.name() == name || is_alias).then_some(self)
            }
            (own, _) => (discriminant(own) == discriminant(written)).then_some(self),
        }
    }

    /// Of an array's items or a map's values.
    fn element(self) -> Self {
        match self.schema {
            Schema::Array(array) => self.child(&array.items),
            Schema::Map(map) => self.child(&map.types),
            _ => self,
        }
    }
}

/// One record as JSON.
#[derive(Default)]
pub struct Json {
    pub text: Vec<u8>,
    /// The dotted path of the value that is being written.
    path: String,
    /// The paths of those that have no form, and why.
    refused: Vec<(String, &'static str)>,
}

impl Json {
    pub(super) fn clear(&mut self) {
        self.text.clear();
        self.refused.clear();
    }

    /// The cause that the reader gave, or a better one if it names a value that has no form.
    pub fn explain(&self, cause: String) -> String {
        for (path, why) in &self.refused {
            if let Some((before, _)) = cause.split_once(&format!("`{path}`")) {
                return format!("{before}`{path}` {why}");
            }
        }
        cause
    }

    /// The reader's schema gives the defaults of fields that the writer's lacks, and new names for renamed ones.
    pub(super) fn write(&mut self, value: &Value, writer: &'static Types, reader: Option<&'static Types>) {
        let root = |types: &'static Types| Type { schema: types.root, types };
        self.value(value, root(writer), reader.map(root));
    }

    fn plain(&mut self, value: impl Serialize) {
        serde_json::to_writer(&mut self.text, &value).expect("it is a string, a number or null");
    }

    fn refuse(&mut self, why: &'static str) {
        self.text.extend(b"{}");
        if self.refused.last().is_none_or(|(path, _)| *path != self.path) {
            self.refused.push((self.path.clone(), why));
        }
    }

    fn value(&mut self, value: &Value, writer: Type, reader: Option<Type>) {
        let counterpart = || reader?.matching(writer.schema);
        match (value, writer.schema) {
            (Value::Union(branch, value), Schema::Union(union)) => {
                self.value(value, writer.child(&union.variants()[*branch as usize]), reader);
            }
            (Value::Record(values), Schema::Record(record)) => {
                self.record(values, &record.fields, writer, counterpart());
            }
            (Value::Array(values), _) => {
                let reader = counterpart().map(Type::element);
                self.text.push(b'[');
                for value in values {
                    self.separate();
                    self.value(value, writer.element(), reader);
                }
                self.text.push(b']');
            }
            (Value::Map(values), _) => {
                let reader = counterpart().map(Type::element);
                self.text.push(b'{');
                for (name, value) in values {
                    self.field(name, |json| json.value(value, writer.element(), reader));
                }
                self.text.push(b'}');
            }
            (Value::Decimal(unscaled), Schema::Decimal(decimal)) => {
                let scale = decimal.scale.try_into().unwrap_or(i64::MAX);
                self.decimal(&BigDecimal::new(unscaled.clone().into(), scale));
            }
            _ => self.scalar(value),
        }
    }

    fn scalar(&mut self, value: &Value) {
        match *value {
            Value::Null => self.plain(()),
            Value::Boolean(truth) => self.plain(truth),
            Value::Int(number) => self.plain(number),
            Value::Long(number) => self.plain(number),
            Value::Float(number) if number.is_finite() => self.plain(number),
            Value::Double(number) if number.is_finite() => self.plain(number),
            Value::Float(_) | Value::Double(_) => self.refuse(NOT_FINITE),
            Value::BigDecimal(ref number) => self.decimal(number),
            Value::String(ref text) | Value::Enum(_, ref text) => self.plain(text),
            Value::Uuid(uuid) => self.plain(uuid.to_string()),
            Value::Bytes(ref bytes) => match str::from_utf8(bytes) {
                Ok(text) => self.plain(text),
                Err(_) => self.refuse(BINARY),
            },
            Value::Fixed(_, ref bytes) => self.fixed(bytes),
            Value::Date(days) => match Timestamp::from_second(i64::from(days) * 86_400) {
                Ok(midnight) => self.plain(Offset::UTC.to_datetime(midnight).date().to_string()),
                Err(_) => self.refuse(OUT_OF_RANGE),
            },
            Value::TimestampMillis(millis) => self.timestamp(Timestamp::from_millisecond(millis)),
            Value::TimestampMicros(micros) => self.timestamp(Timestamp::from_microsecond(micros)),
            Value::TimestampNanos(nanos) => self.timestamp(Timestamp::from_nanosecond(nanos.into())),
            Value::LocalTimestampMillis(_)
            | Value::LocalTimestampMicros(_)
            | Value::LocalTimestampNanos(_) => self.refuse(LOCAL_TIMESTAMP),
            Value::TimeMillis(_) | Value::TimeMicros(_) => self.refuse(TIME_OF_DAY),
            Value::Duration(_) => self.refuse(DURATION),
            Value::Union(..) | Value::Record(_) | Value::Array(_) | Value::Map(_) | Value::Decimal(_) => {
                self.refuse("is an Avro value that does not fit its schema");
            }
        }
    }

    /// As RFC 3339, since the reader would guess a number's unit from its size.
    fn timestamp(&mut self, time: Result<Timestamp, jiff::Error>) {
        match time {
            Ok(time) => write!(self.text, r#""{time}""#).expect("a vector has room"),
            Err(_) => self.refuse(OUT_OF_RANGE),
        }
    }

    fn decimal(&mut self, number: &BigDecimal) {
        let (unscaled, scale) = number.as_bigint_and_exponent();
        // A digit takes a little over 3.3 bits.
        if unscaled.bits() > MAX_DECIMAL_DIGITS * 10 / 3 || scale.unsigned_abs() > MAX_DECIMAL_DIGITS {
            return self.refuse(LONG_DECIMAL);
        }
        self.text.extend(number.normalized().to_plain_string().as_bytes());
    }

    /// Hexadecimal is twice as long as text, so no two values of one type get the same form.
    fn fixed(&mut self, bytes: &[u8]) {
        match str::from_utf8(bytes) {
            Ok(text) if !text.contains(char::is_control) => self.plain(text),
            _ => self.plain(String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")))),
        }
    }

    fn separate(&mut self) {
        if !matches!(self.text.last(), Some(b'{' | b'[')) {
            self.text.push(b',');
        }
    }

    fn field(&mut self, name: &str, write: impl FnOnce(&mut Self)) {
        self.separate();
        self.plain(name);
        self.text.push(b':');
        let parent_len = self.path.len();
        if parent_len > 0 {
            self.path.push('.');
        }
        self.path.push_str(name);
        write(self);
        self.path.truncate(parent_len);
    }

    fn record(
        &mut self,
        values: &[(String, Value)],
        written: &'static [RecordField],
        writer: Type,
        reader: Option<Type>,
    ) {
        let own_fields = match reader {
            Some(Type { schema: Schema::Record(record), .. }) => &record.fields[..],
            _ => &[],
        };
        let is_written = |name: &String| written.iter().any(|field| field.name == *name);
        self.text.push(b'{');
        for ((name, value), field) in values.iter().zip(written) {
            let own = own_fields
                .iter()
                .find(|own| own.name == *name || (own.aliases.contains(name) && !is_written(&own.name)));
            let own_type = reader.zip(own).map(|(reader, own)| reader.child(&own.schema));
            self.field(own.map_or(name, |own| &own.name), |json| {
                json.value(value, writer.child(&field.schema), own_type);
            });
        }
        for own in own_fields {
            if let (Some(reader), Some(default)) = (reader, &own.default)
                && !is_written(&own.name)
                && !own.aliases.iter().any(is_written)
            {
                self.field(&own.name, |json| json.default_value(default, reader.child(&own.schema)));
            }
        }
        self.text.push(b'}');
    }

    fn default_value(&mut self, default: &serde_json::Value, of: Type) {
        let value = Value::try_from(default.clone())
            .and_then(|value| value.resolve_with_names(of.schema, &of.types.names));
        match value {
            Ok(value) => self.value(&value, of, None),
            Err(_) => self.refuse(BAD_DEFAULT),
        }
    }
}
