//! The second stage of a write, and what readers see.

use std::collections::BTreeMap;
use std::sync::Arc;

use heyday_engine::live::{Admitted, Horizon, Open};
use parking_lot::{Mutex, MutexGuard};

use crate::history::{Catalog, Shelf};
use crate::ledger::Ledger;
use crate::{Cut, Error, Settings};

/// Each of a stream's counted events is in exactly one of its shelf, its frozen cells and its open cells.
#[derive(Default)]
pub(crate) struct Stream {
    pub shelf: Arc<Shelf>,
    pub frozen: Option<Arc<Open>>,
    pub open: Open,
    /// The time of the newest event counted, and the horizon that it was counted under.
    pub newest: Option<i64>,
    horizon: Option<Horizon>,
}

impl Stream {
    pub fn horizon(&self) -> Horizon {
        self.shelf.horizon.later(self.horizon.unwrap_or(Horizon::NONE))
    }
}

pub struct Counts {
    pub(crate) settings: Arc<Settings>,
    /// It may be a moment ahead of the counts.
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    /// Readers hold this only to clone a few pointers.
    pub(crate) streams: Mutex<BTreeMap<String, Stream>>,
}

/// All that a checkpoint has to write.
pub struct Frozen {
    pub(crate) cut: Cut,
    pub(crate) streams: BTreeMap<String, (Arc<Open>, Horizon)>,
}

impl Counts {
    pub(crate) fn new(settings: Arc<Settings>, ledger: Arc<Mutex<Ledger>>, catalog: &Catalog) -> Self {
        let mut streams = BTreeMap::new();
        for (name, account) in &ledger.lock().streams {
            let shelf = catalog.shelves.get(name).cloned().unwrap_or_default();
            streams.insert(name.clone(), Stream { shelf, newest: account.newest_event, ..Stream::default() });
        }
        Self { settings, ledger, streams: Mutex::new(streams) }
    }

    /// Counts some batches of one stream, and returns the bytes of all open cells.
    pub fn add(&self, stream: &str, batches: &[Admitted]) -> Result<usize, Error> {
        let mut streams = self.streams.lock();
        let stream = streams.entry(stream.into()).or_default();
        stream.open.add(batches, self.settings.bucket_bytes())?;
        for Admitted { events, arrival, horizon, .. } in batches {
            stream.newest = stream.newest.max(events.times.iter().copied().max().or(Some(*arrival)));
            stream.horizon = Some(stream.horizon().later(*horizon));
        }
        let bytes = streams.values().map(|stream| stream.open.memory_bytes()).sum();
        // A waiting reader goes before the next batch.
        MutexGuard::unlock_fair(streams);
        Ok(bytes)
    }

    /// Sets the open cells aside. Those of the checkpoint before must have been written.
    pub fn freeze(&self, cut: Cut) -> Frozen {
        let mut streams = self.streams.lock();
        let freeze = |(name, stream): (&String, &mut Stream)| {
            let cells = Arc::new(std::mem::take(&mut stream.open));
            assert!(stream.frozen.replace(cells.clone()).is_none(), "two checkpoints overlap");
            (name.clone(), (cells, stream.horizon()))
        };
        Frozen { cut, streams: streams.iter_mut().map(freeze).collect() }
    }

    /// Puts the packs that a checkpoint wrote in the place of the frozen cells.
    pub(crate) fn settle(&self, catalog: &Catalog) {
        for (name, stream) in self.streams.lock().iter_mut() {
            (stream.shelf, stream.frozen) = (catalog.shelves.get(name).cloned().unwrap_or_default(), None);
        }
    }

    pub fn has_stream(&self, name: &str) -> bool {
        self.ledger.lock().streams.contains_key(name)
    }

    /// Each stream's name and how many scopes it has.
    pub fn streams(&self) -> Vec<(String, usize)> {
        self.ledger.lock().streams.iter().map(|(name, account)| (name.clone(), account.scopes())).collect()
    }
}
