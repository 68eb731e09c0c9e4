//! The sketches that `--algorithm` offers for comparison.

use heyday_sketch::{CountMin, Error, LossyCounting, SpaceSaving, Summary};

use crate::Algorithm;

/// What a short key takes in any of them.
const BYTES_PER_KEY: usize = 128;

pub(super) enum Classic {
    CountMin(CountMin),
    SpaceSaving(SpaceSaving),
    LossyCounting(LossyCounting),
}

impl Classic {
    /// A sketch that takes about `bytes` once it is full of short keys.
    pub fn new(algorithm: Algorithm, bytes: usize) -> Result<Self, Error> {
        let keys = (bytes / BYTES_PER_KEY).clamp(8, 1 << 22);
        Ok(match algorithm {
            Algorithm::CountMin => {
                // A quarter goes to candidates, and the rest to five rows of eight-byte cells.
                let width = keys * BYTES_PER_KEY * 3 / 4 / (5 * 8);
                Self::CountMin(CountMin::new(std::f64::consts::E / width as f64, 0.01, keys / 4)?)
            }
            Algorithm::SpaceSaving => Self::SpaceSaving(SpaceSaving::new(keys)?),
            Algorithm::LossyCounting => Self::LossyCounting(LossyCounting::new(1.5 / keys as f64)?),
        })
    }

    pub fn add(&mut self, key: &[u8], weight: u64) -> Result<(), Error> {
        match self {
            Self::CountMin(sketch) => sketch.add(key, weight),
            Self::SpaceSaving(sketch) => sketch.add(key, weight),
            Self::LossyCounting(sketch) => sketch.add(key, weight),
        }
    }

    pub fn summary(&self) -> Summary {
        match self {
            Self::CountMin(sketch) => sketch.summary(),
            Self::SpaceSaving(sketch) => sketch.summary(),
            Self::LossyCounting(sketch) => sketch.summary(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        match self {
            Self::CountMin(sketch) => sketch.memory_bytes(),
            Self::SpaceSaving(sketch) => sketch.memory_bytes(),
            Self::LossyCounting(sketch) => sketch.memory_bytes(),
        }
    }
}
