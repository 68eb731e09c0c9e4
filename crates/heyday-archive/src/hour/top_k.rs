//! Keeps the highest of some exact counts of distinct items, and makes a summary of them. The highest count
//! that was dropped is the summary's floor.

use std::cmp::Reverse;

use anyhow::Result;
use heyday_sketch::{Entry, Summary};

pub(super) struct TopK {
    len: usize,
    kept: Vec<(Reverse<u64>, Box<[u8]>)>,
    total: u64,
    floor: u64,
}

impl TopK {
    pub fn new(len: usize) -> Self {
        Self { len, kept: Vec::new(), total: 0, floor: 0 }
    }

    pub fn add(&mut self, item: &[u8], count: u64) {
        self.total += count;
        if count > self.floor {
            self.kept.push((Reverse(count), item.into()));
            if self.kept.len() > self.len + self.len / 2 {
                self.cut();
            }
        }
    }

    fn cut(&mut self) {
        if self.kept.len() > self.len {
            self.floor = self.kept.select_nth_unstable(self.len).1.0.0.max(self.floor);
            self.kept.truncate(self.len);
        }
    }

    pub fn summary(mut self) -> Result<Summary> {
        self.cut();
        let entries =
            self.kept.iter().map(|&(Reverse(count), ref key)| Entry { key, lower: count, upper: count });
        Ok(Summary::from_entries(self.total, self.floor, entries)?)
    }
}
