//! The conditions of `--where`. A filter compares one field with a text, a number or a regular expression.

use std::cmp::Ordering;
use std::str::FromStr;

use regex::bytes::{Regex, RegexBuilder};

use crate::Field;
use crate::fault::Outcome;

const OPERATORS: [&str; 8] = ["!=", "<=", ">=", "==", "=", "<", ">", "~"];
const MAX_REGEX_BYTES: usize = 1 << 20;

/// A condition on a field: `FIELD=VALUE`, or the same with `!=`, `<`, `<=`, `>`, `>=` or `~REGEX`.
#[derive(Clone, Debug)]
pub struct Filter {
    pub(crate) field: Field,
    test: Test,
}

#[derive(Clone, Debug)]
enum Test {
    Equal(String),
    NotEqual(String),
    Matches(Regex),
    /// As numbers if the value is one, and otherwise byte by byte.
    Order {
        value: String,
        number: Option<Number>,
        accepts: fn(Ordering) -> bool,
    },
}

/// Whole numbers compare exactly, however large.
#[derive(Clone, Copy, Debug)]
struct Number {
    whole: Option<i128>,
    real: f64,
}

impl Number {
    fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok()?.trim();
        let real = text.parse().ok().filter(|real: &f64| real.is_finite())?;
        Some(Self { whole: text.parse().ok(), real })
    }

    fn compare(self, other: Self) -> Option<Ordering> {
        self.whole.zip(other.whole).map(|(a, b)| a.cmp(&b)).or(self.real.partial_cmp(&other.real))
    }
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const USAGE: &str = "write FIELD=VALUE, or use !=, <, <=, >, >= or ~REGEX";
        let (field, rest) = text.split_at(text.find(['=', '!', '<', '>', '~']).ok_or(USAGE)?);
        let operator = OPERATORS.into_iter().find(|sign| rest.starts_with(sign)).ok_or(USAGE)?;
        // `status >= 500` is spaced for the eye, but the space in `name= x` is part of the value.
        let value = &rest[operator.len()..];
        let value = if field.ends_with(' ') { value.trim_start() } else { value }.to_owned();
        let order =
            |accepts| Test::Order { number: Number::parse(value.as_bytes()), value: value.clone(), accepts };
        let test = match operator {
            "!=" => Test::NotEqual(value),
            "<=" => order(Ordering::is_le),
            ">=" => order(Ordering::is_ge),
            "<" => order(Ordering::is_lt),
            ">" => order(Ordering::is_gt),
            "~" => {
                let mut regex = RegexBuilder::new(&value);
                regex.size_limit(MAX_REGEX_BYTES).dfa_size_limit(MAX_REGEX_BYTES / 4);
                Test::Matches(regex.build().map_err(|error| error.to_string())?)
            }
            _ => Test::Equal(value),
        };
        Ok(Self { field: field.trim().parse()?, test })
    }
}

fn is_equal(text: &[u8], value: &str) -> bool {
    // Spreadsheets and Python write their own TRUE and True.
    let is_boolean = || value.eq_ignore_ascii_case("true") || value.eq_ignore_ascii_case("false");
    text == value.as_bytes() || (text.eq_ignore_ascii_case(value.as_bytes()) && is_boolean())
}

impl Filter {
    /// Whether any of a field's values passes, or for `!=`, all of them.
    pub(crate) fn accepts<'a>(&self, mut texts: impl Iterator<Item = &'a [u8]>) -> Outcome<bool> {
        Ok(match &self.test {
            Test::Equal(value) => texts.any(|text| is_equal(text, value)),
            Test::NotEqual(value) => !texts.any(|text| is_equal(text, value)),
            Test::Matches(regex) => texts.any(|text| regex.is_match(text)),
            Test::Order { value, number: None, accepts } => {
                texts.any(|text| accepts(text.cmp(value.as_bytes())))
            }
            Test::Order { number: Some(number), accepts, .. } => texts.try_fold(false, |passed, text| {
                let order = Number::parse(text).and_then(|found| found.compare(*number));
                Ok::<_, &str>(accepts(order.ok_or("is not a number")?) || passed)
            })?,
        })
    }

    /// A JSON null equals `null` and nothing else.
    pub(crate) fn accepts_null(&self) -> bool {
        match &self.test {
            Test::Equal(value) => value == "null",
            Test::NotEqual(value) => value != "null",
            _ => false,
        }
    }
}
