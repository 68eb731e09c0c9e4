//! A stable external merge sort of records. Records that arrive in order are never copied.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io::{self, Read, Write};
use std::sync::Arc;

use heyday_core::ScopeValue;

use super::tape::{Scratch, TapeReader, TapeWriter};

/// The most runs that are read at once. Each holds a page.
const FAN_IN: usize = 32;

/// Partials sort by scope and then bucket, and lists by end and then scope.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct SortKey {
    pub end: i64,
    pub scope: ScopeValue,
    pub bucket: i64,
}

fn write_header(tape: &mut TapeWriter, key: &SortKey, body_len: usize) -> io::Result<()> {
    let scope = key.scope.as_deref().unwrap_or_default();
    let lengths = (scope.len() as i64) << 32 | body_len as i64;
    tape.write_all([key.end, key.bucket, lengths].map(i64::to_le_bytes).as_flattened())?;
    tape.write_all(scope)
}

/// A key, and the length of the body that follows.
fn read_header(tape: &mut TapeReader) -> io::Result<(SortKey, usize)> {
    let mut words = [[0; 8]; 3];
    tape.read_exact(words.as_flattened_mut())?;
    let [end, bucket, lengths] = words.map(i64::from_le_bytes);
    let mut scope = vec![0; (lengths >> 32) as usize];
    tape.read_exact(&mut scope)?;
    Ok((SortKey { end, scope: (!scope.is_empty()).then(|| scope.into()), bucket }, lengths as u32 as usize))
}

pub struct Sorter {
    scratch: Arc<Scratch>,
    /// Finished runs, oldest first, each with the number of merges behind it.
    runs: Vec<(u32, TapeReader)>,
    current: TapeWriter,
    last_key: Option<SortKey>,
}

impl Sorter {
    pub fn new(scratch: &Arc<Scratch>) -> Self {
        Self { scratch: scratch.clone(), runs: Vec::new(), current: TapeWriter::new(scratch), last_key: None }
    }

    pub fn push(&mut self, key: SortKey, body: &[u8]) -> io::Result<()> {
        if self.last_key.as_ref().is_some_and(|last| key < *last) {
            self.end_run()?;
            while let Some(first) = self.runs.len().checked_sub(FAN_IN)
                && self.runs[first].0 == self.runs[self.runs.len() - 1].0
            {
                self.merge_newest(FAN_IN)?;
            }
        }
        write_header(&mut self.current, &key, body.len())?;
        self.last_key = Some(key);
        self.current.write_all(body)
    }

    /// Takes over another sorter's records, as if they had been pushed.
    pub fn append(&mut self, mut other: Self) -> io::Result<()> {
        self.end_run()?;
        other.end_run()?;
        self.runs.append(&mut other.runs);
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Merge> {
        self.end_run()?;
        while self.runs.len() > FAN_IN {
            self.merge_newest(FAN_IN.min(self.runs.len() - FAN_IN + 1))?;
        }
        Merge::new(self.runs.into_iter().map(|(_, run)| run).collect())
    }

    fn end_run(&mut self) -> io::Result<()> {
        if self.last_key.take().is_some() {
            let run = std::mem::replace(&mut self.current, TapeWriter::new(&self.scratch));
            self.runs.push((0, run.finish()?));
        }
        Ok(())
    }

    fn merge_newest(&mut self, count: usize) -> io::Result<()> {
        let first = self.runs.len() - count;
        let merges = self.runs[first].0 + 1;
        let mut merge = Merge::new(self.runs.drain(first..).map(|(_, run)| run).collect())?;
        let mut merged = TapeWriter::new(&self.scratch);
        while let Some(Reverse((key, run, len))) = merge.heads.pop() {
            write_header(&mut merged, &key, len)?;
            io::copy(&mut merge.runs[run].by_ref().take(len as u64), &mut merged)?;
            merge.load_head(run)?;
        }
        self.runs.push((merges, merged.finish()?));
        Ok(())
    }
}

/// Sorted records. A clone reads on from the same place.
#[derive(Clone)]
pub struct Merge {
    runs: Vec<TapeReader>,
    /// Each run's next key, the run, and the length of the body.
    heads: BinaryHeap<Reverse<(SortKey, usize, usize)>>,
}

impl Merge {
    fn new(runs: Vec<TapeReader>) -> io::Result<Self> {
        let mut merge = Self { runs, heads: BinaryHeap::new() };
        for run in 0..merge.runs.len() {
            merge.load_head(run)?;
        }
        Ok(merge)
    }

    fn load_head(&mut self, run: usize) -> io::Result<()> {
        if !self.runs[run].is_at_end() {
            let (key, len) = read_header(&mut self.runs[run])?;
            self.heads.push(Reverse((key, run, len)));
        }
        Ok(())
    }

    pub fn peek(&self) -> Option<&SortKey> {
        self.heads.peek().map(|Reverse((key, _, _))| key)
    }

    /// The body of the next record, if its key is wanted.
    pub fn next_if(&mut self, is_wanted: impl FnOnce(&SortKey) -> bool) -> io::Result<Option<Vec<u8>>> {
        if !self.peek().is_some_and(is_wanted) {
            return Ok(None);
        }
        let Reverse((_, run, len)) = self.heads.pop().expect("there is a next key");
        let mut body = vec![0; len];
        self.runs[run].read_exact(&mut body)?;
        self.load_head(run)?;
        Ok(Some(body))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_runs_on_tiny_pages_sort_stably() {
        let scratch = Scratch::new(500, 37);
        let mut sorter = Sorter::new(&scratch);
        let mut other = Sorter::new(&scratch);
        let key = |n: u32| SortKey {
            end: -1,
            scope: (!n.is_multiple_of(5)).then(|| vec![b'a'; n as usize % 5].into()),
            bucket: i64::from(n * n % 101) - 50,
        };
        for n in 0..6_000 {
            if n < 5_000 { &mut sorter } else { &mut other }.push(key(n), &n.to_le_bytes()).unwrap();
        }
        sorter.append(other).unwrap();
        let mut merge = sorter.finish().unwrap();
        let bodies = std::iter::from_fn(|| merge.next_if(|_| true).unwrap());
        let sorted: Vec<u32> = bodies.map(|body| u32::from_le_bytes(body.try_into().unwrap())).collect();

        let mut expected: Vec<u32> = (0..6_000).collect();
        expected.sort_by_key(|&n| key(n));
        assert_eq!(sorted, expected);
    }
}
