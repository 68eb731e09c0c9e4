//! Interns the lists of scopes that rows have, so that each distinct list is encoded once. The lists form a
//! trie.

use hashbrown::HashTable;
use heyday_core::{Batch, NO_SCOPE, hash};

/// Rows' lists of scopes, by number. Each is a shorter list and one more scope; 0 is the empty one.
#[derive(Default)]
pub(super) struct ScopeLists {
    steps: Vec<(u32, String)>,
    numbers: HashTable<u32>,
    pub bytes: usize,
}

impl ScopeLists {
    /// Adds a scope and then its parents.
    fn with(&mut self, mut list: u32, events: &Batch, mut scope: u32) -> u32 {
        let hash = |shorter: u32, name: &str| hash::of_key(name.as_bytes()) ^ hash::of_number(shorter.into());
        while scope != NO_SCOPE {
            let (name, parent) = &events.scopes[scope as usize];
            let steps = &mut self.steps;
            let step = |number: u32| &steps[number as usize - 1];
            let is_it = |&number: &u32| step(number).0 == list && step(number).1 == name.as_str();
            let entry =
                self.numbers.entry(hash(list, name), is_it, |&number| hash(step(number).0, &step(number).1));
            let longer = *entry.or_insert(steps.len() as u32 + 1).get();
            if longer as usize > steps.len() {
                steps.push((list, name.to_string()));
                self.bytes += name.len() + 96;
            }
            list = longer;
            scope = *parent;
        }
        list
    }

    pub fn of_rows(&mut self, events: &Batch, rows: std::ops::Range<usize>) -> Vec<u32> {
        let mut scope_lists = vec![0; rows.len()];
        // For each scope, the last list that it was added to and what that gave.
        let mut recent = vec![(u32::MAX, 0); events.scopes.len()];
        for column in &events.scope_columns {
            for (list, &scope) in scope_lists.iter_mut().zip(&column[rows.clone()]) {
                let Some((shorter, longer)) = recent.get_mut(scope as usize) else { continue };
                if shorter != list {
                    *shorter = *list;
                    *longer = self.with(*list, events, scope);
                }
                *list = *longer;
            }
        }
        scope_lists
    }

    pub fn len(&self) -> usize {
        self.steps.len() + 1
    }

    pub fn names(&self, mut list: u32) -> Vec<&str> {
        let mut names = Vec::new();
        while let Some((shorter, name)) = self.steps.get((list as usize).wrapping_sub(1)) {
            names.insert(0, name.as_str());
            list = *shorter;
        }
        names
    }
}
