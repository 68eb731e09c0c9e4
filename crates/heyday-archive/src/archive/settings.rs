use hashbrown::HashTable;
use heyday_core::{Batch, NO_SCOPE, hash};

/// Rows' lists of scopes, by number. Each is a shorter list and one more scope; 0 is the empty one.
#[derive(Default)]
pub(super) struct Settings {
    steps: Vec<(u32, String)>,
    numbers: HashTable<u32>,
    pub bytes: usize,
}

impl Settings {
    /// Adds a scope and then its parents.
    fn with(&mut self, mut setting: u32, events: &Batch, mut scope: u32) -> u32 {
        let hash = |shorter: u32, name: &str| hash::of_key(name.as_bytes()) ^ hash::of_number(shorter.into());
        while scope != NO_SCOPE {
            let ((name, parent), steps) = (&events.scopes[scope as usize], &mut self.steps);
            let step = |number: u32| &steps[number as usize - 1];
            let is_it = |&number: &u32| step(number).0 == setting && step(number).1 == *name;
            let entry = self
                .numbers
                .entry(hash(setting, name), is_it, |&number| hash(step(number).0, &step(number).1));
            let longer = *entry.or_insert(steps.len() as u32 + 1).get();
            if longer as usize > steps.len() {
                steps.push((setting, name.clone()));
                self.bytes += name.len() + 96;
            }
            (setting, scope) = (longer, *parent);
        }
        setting
    }

    pub fn of_rows(&mut self, events: &Batch, rows: std::ops::Range<usize>) -> Vec<u32> {
        let mut settings = vec![0; rows.len()];
        // For each scope, the last list that it was added to and what that gave.
        let mut recent = vec![(u32::MAX, 0); events.scopes.len()];
        for column in &events.scope_columns {
            for (setting, &scope) in settings.iter_mut().zip(&column[rows.clone()]) {
                let Some((shorter, longer)) = recent.get_mut(scope as usize) else { continue };
                if shorter != setting {
                    (*shorter, *longer) = (*setting, self.with(*setting, events, scope));
                }
                *setting = *longer;
            }
        }
        settings
    }

    pub fn len(&self) -> usize {
        self.steps.len() + 1
    }

    pub fn names(&self, mut setting: u32) -> Vec<&str> {
        let mut names = Vec::new();
        while let Some((shorter, name)) = self.steps.get((setting as usize).wrapping_sub(1)) {
            names.insert(0, name.as_str());
            setting = *shorter;
        }
        names
    }
}
