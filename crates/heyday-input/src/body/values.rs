//! Reading the values of one event or post. A request is held to stricter rules than a file, since its sender can
//! mend it: every value is UTF-8 and within `--max-key`, an id is a string or an integer, and no date is ambiguous.

use heyday_core::{Dimension, RowValues};
use heyday_text::{Kinds, Terms, link};

use super::Schema;
use super::schema::{
    BOT_SCORE, DIMENSIONS, HASHTAGS, ID, IS_EDIT, ITEM, LANG, LINKS, NAME, PHRASES, Paths, TEXT, TIME, USER,
    WEIGHT,
};
use crate::fault::{Fault, MISSING, NOT_UTF8, Outcome, fault};
use crate::format::json;
use crate::row::Row;
use crate::value::{Clock, refuse_future, weight};

pub(super) const TOO_LONG: &str = "is too long";
pub(super) const HAS_LONG_VALUE: &str = "has a value that is too long";
const MAX_TEXT_BYTES: usize = 64_000;

pub(super) enum Items<'a> {
    One(&'a [u8]),
    Terms(&'a Terms),
}

/// One event's JSON, and where its wanted values are.
#[derive(Clone, Copy)]
pub(super) struct Values<'a> {
    pub schema: &'a Schema,
    pub paths: &'a Paths,
    pub row: &'a Row,
    pub record: &'a [u8],
    pub is_all_utf8: bool,
}

impl<'a> Values<'a> {
    /// A field's path and text, unless it is absent, null or empty.
    #[inline(always)]
    pub fn get(self, field: usize) -> Result<Option<(usize, &'a [u8])>, Fault> {
        let paths = self.row.fields_found() & self.paths.fields[field];
        if paths == 0 {
            return Ok(None);
        }
        let path = paths.trailing_zeros() as usize;
        match self.row.plain_text(self.record, path) {
            Some(text) if text.len() <= self.schema.limits.key_bytes && self.is_all_utf8 => {
                Ok(Some((path, text)))
            }
            _ => self.get_unusual(paths),
        }
    }

    #[cold]
    fn get_unusual(self, paths: u64) -> Result<Option<(usize, &'a [u8])>, Fault> {
        for path in json::each(paths) {
            let text = self.row.single(self.record, path)?.unwrap_or_default();
            match str::from_utf8(text) {
                Ok("") => {}
                Ok(_) if text.len() <= self.schema.limits.key_bytes => return Ok(Some((path, text))),
                Ok(_) => return Err(fault(path, TOO_LONG)),
                Err(_) => return Err(fault(path, NOT_UTF8)),
            }
        }
        Ok(None)
    }

    #[inline(always)]
    pub fn id(self, field: usize) -> Result<Option<&'a [u8]>, Fault> {
        let Some((path, text)) = self.get(field)? else { return Ok(None) };
        let is_integer = || text.strip_prefix(b"-").unwrap_or(text).iter().all(u8::is_ascii_digit);
        if !self.row.is_quoted(self.record, path) && !is_integer() {
            return Err(fault(path, "is not a string or an integer"));
        }
        Ok(Some(text))
    }

    #[inline(always)]
    fn read<T>(self, field: usize, read: impl FnOnce(&[u8]) -> Outcome<T>) -> Result<Option<T>, Fault> {
        self.get(field)?.map(|(path, text)| read(text).map_err(|cause| fault(path, cause))).transpose()
    }

    #[inline(always)]
    pub fn item(self) -> Result<&'a [u8], Fault> {
        self.id(ITEM)?.ok_or(fault(self.paths.fields[ITEM].trailing_zeros() as usize, MISSING))
    }

    /// Visits the name and the value of each dimension. One that is empty is none.
    #[inline]
    pub fn each_dimension(self, mut visit: impl FnMut(&'a [u8], &'a [u8])) -> Result<(), Fault> {
        let mut len = 0;
        let mut add = |path: usize, name: &'a [u8], value: &'a [u8]| {
            if name.is_empty() || value.is_empty() {
                return Ok(());
            }
            len += 1;
            if len > Dimension::MAX_PER_EVENT {
                return Err("the event has more than 32 dimensions, which is the limit".into());
            }
            if name.len() > Dimension::MAX_NAME_BYTES {
                return Err(fault(path, "has a name that is longer than the limit of 64 bytes"));
            }
            if value.len() > self.schema.limits.key_bytes {
                return Err(fault(path, HAS_LONG_VALUE));
            }
            if !self.is_all_utf8 && [name, value].iter().any(|text| str::from_utf8(text).is_err()) {
                return Err(fault(path, NOT_UTF8));
            }
            // These two names always mean the event's own fields.
            match name {
                b"item_id" => visit(b"dimensions.item_id", value),
                b"user_id" => visit(b"dimensions.user_id", value),
                _ => visit(name, value),
            }
            Ok(())
        };
        if let Some(path) = json::each(self.row.fields_found() & self.paths.fields[DIMENSIONS]).next() {
            self.row.has(path)?;
            let mut texts = self.row.texts(self.record, path);
            while let Some((name, value)) = texts.next().zip(texts.next()) {
                add(path, name, value)?;
            }
        }
        for (name, path) in &self.paths.dimensions {
            add(*path, name.as_bytes(), self.row.single(self.record, *path)?.unwrap_or_default())?;
        }
        // An event still counts if its label cannot be used.
        if let Ok(Some((_, label))) = self.get(NAME) {
            visit(Dimension::NAME.as_bytes(), label);
        }
        Ok(())
    }

    /// Visits each of a field's texts, and says whether the post has the field at all.
    fn each_text(self, field: usize, visit: impl FnMut(&str)) -> Result<bool, Fault> {
        for path in json::each(self.row.fields_found() & self.paths.fields[field]) {
            if !self.row.has(path)? {
                continue;
            }
            if self.row.texts(self.record, path).map(<[u8]>::len).sum::<usize>() > MAX_TEXT_BYTES {
                return Err(fault(path, "is longer than the limit of 64 KB"));
            }
            self.row.each_str(self.record, path, visit)?;
            return Ok(true);
        }
        Ok(false)
    }

    /// Takes from the text whatever kind of term the post does not give.
    pub fn find_terms(self, terms: &mut Terms) -> Result<(), Fault> {
        terms.clear();
        let has_hashtags = self.each_text(HASHTAGS, |tags| {
            for tag in tags.split([' ', ',']) {
                terms.add_hashtag(tag);
            }
        })?;
        let has_phrases = self.each_text(PHRASES, |phrase| terms.add_phrase(phrase))?;
        let kinds =
            Kinds { hashtags: !has_hashtags, words: !has_phrases, phrases: !has_phrases, links: false };
        let lang = self.get(LANG)?.and_then(|(_, tag)| str::from_utf8(tag).ok());
        let has_text = self.each_text(TEXT, |text| terms.add_text(text, kinds, lang))?;
        if !(has_text || has_hashtags || has_phrases || self.each_text(LINKS, |_| {}).is_ok_and(|has| has)) {
            return Err("a post needs `text`, `hashtags`, `phrases` or `links`".into());
        }
        Ok(())
    }

    /// The keys of its different links. They come from the text unless the post lists them as strings, since many sites'
    /// posts have a `links` of another form.
    pub fn find_links(self) -> Result<Vec<String>, Fault> {
        let mut keys = Vec::new();
        let mut add = |key: String| {
            if keys.len() < link::MAX_PER_POST
                && key.len() <= self.schema.limits.key_bytes
                && !keys.contains(&key)
            {
                keys.push(key);
            }
        };
        if !self.each_text(LINKS, |text| link::key(text).into_iter().for_each(&mut add)).is_ok_and(|has| has)
        {
            self.each_text(TEXT, |text| link::each_in(text, &mut add))?;
        }
        Ok(keys)
    }

    pub fn is_edit(self) -> bool {
        matches!(self.get(IS_EDIT), Ok(Some((_, b"true"))))
    }

    #[inline(always)]
    pub fn row_values(self, clock: &mut Clock, arrival: i64) -> Result<RowValues<'a>, Fault> {
        let time = |text: &[u8]| match clock.read(text) {
            Ok((Some(time), false)) => refuse_future(time, arrival),
            Ok(_) => Err("could have its day or its month first; use RFC 3339"),
            Err(_) => Err("is not a time; use RFC 3339, or epoch seconds or milliseconds"),
        };
        let weight = |text: &[u8]| {
            let weight = weight::parse(text, None).ok().filter(|weight| weight.fits_server());
            weight.ok_or("is not a number within 2^53 of 0, or within 10^12 if it has decimals")
        };
        let score = |text: &[u8]| {
            let score = str::from_utf8(text).ok().and_then(|text| text.trim().parse::<f32>().ok());
            score.filter(|score| (0.0..=1.0).contains(score)).ok_or("is not a number from 0 to 1")
        };
        Ok(RowValues {
            time: self.read(TIME, time)?,
            weight: self.read(WEIGHT, weight)?,
            user: self.id(USER)?,
            id: self.id(ID)?,
            bot_score: self.read(BOT_SCORE, score)?,
        })
    }
}
