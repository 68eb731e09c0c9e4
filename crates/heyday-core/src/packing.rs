//! The pieces that batches, partials and lists are packed from. Numbers are little-endian.

use crate::{Error, ScopeValue, Score};

const VERSION: u8 = 1;

pub(crate) struct Writer(Vec<u8>);

impl Writer {
    /// Has room for `bytes` and a few fields more.
    pub fn new(bytes: usize) -> Self {
        let mut out = Vec::with_capacity(bytes + 64);
        out.push(VERSION);
        Self(out)
    }

    pub fn finish(self) -> Vec<u8> {
        self.0
    }

    pub fn word(&mut self, word: u64) {
        self.0.extend_from_slice(&word.to_le_bytes());
    }

    pub fn len(&mut self, len: usize) {
        self.0.extend_from_slice(&u32::try_from(len).expect("budgets keep lengths small").to_le_bytes());
    }

    pub fn bytes(&mut self, bytes: &[u8]) {
        self.len(bytes.len());
        self.0.extend_from_slice(bytes);
    }

    pub fn scope(&mut self, scope: &ScopeValue) {
        self.bytes(scope.as_deref().unwrap_or_default());
    }

    pub fn score(&mut self, score: Score) {
        self.word(score.value.to_bits());
        self.word(score.time as u64);
    }
}

pub(crate) struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Result<Self, Error> {
        bytes.strip_prefix(&[VERSION]).map(Self).ok_or(Error::Damaged)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (array, rest) = self.0.split_first_chunk().ok_or(Error::Damaged)?;
        self.0 = rest;
        Ok(*array)
    }

    pub fn word(&mut self) -> Result<u64, Error> {
        self.array().map(u64::from_le_bytes)
    }

    pub fn bytes(&mut self) -> Result<&'a [u8], Error> {
        let len = u32::from_le_bytes(self.array()?) as usize;
        self.0.split_off(..len).ok_or(Error::Damaged)
    }

    pub fn scope(&mut self) -> Result<ScopeValue, Error> {
        self.bytes().map(|name| (!name.is_empty()).then(|| name.into()))
    }

    pub fn score(&mut self) -> Result<Score, Error> {
        Ok(Score { value: f64::from_bits(self.word()?), time: self.word()? as i64 })
    }

    /// A length, then that many elements.
    pub fn many<T>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, Error>,
    ) -> Result<Vec<T>, Error> {
        let len = u32::from_le_bytes(self.array()?) as usize;
        let mut elements = Vec::with_capacity(len.min(self.0.len() / 8));
        for _ in 0..len {
            elements.push(element(self)?);
        }
        Ok(elements)
    }
}
