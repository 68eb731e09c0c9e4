//! An embedding is the vectors that a model gives a term's name. Names that mean the same have a high cosine.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A vector that is shorter than this has no direction left.
const LEAST_LENGTH: f32 = 1e-3;

pub trait Embedder: Send + Sync {
    /// Nothing if it is not known yet.
    fn embedding(&self, name: &str) -> Option<Arc<Embedding>>;
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Embedding {
    pub words: Vec<String>,
    /// One for each of its spellings.
    pub vectors: Vectors,
}

/// Each has the length 1.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Vectors(Vec<Box<[f32]>>);

fn dot(a: &[f32], b: &[f32]) -> f32 {
    // Several sums, which the compiler can keep in one register.
    let mut sums = [0.0; 8];
    let (a, a_rest) = a.as_chunks::<8>();
    let (b, b_rest) = b.as_chunks::<8>();
    for (a, b) in a.iter().zip(b) {
        for lane in 0..8 {
            sums[lane] += a[lane] * b[lane];
        }
    }
    a_rest.iter().zip(b_rest).map(|(a, b)| a * b).chain(sums).sum()
}

impl Vectors {
    pub fn new(vectors: impl IntoIterator<Item = Vec<f32>>) -> Self {
        let unit = |vector: Vec<f32>| {
            let length = dot(&vector, &vector).sqrt();
            (length >= LEAST_LENGTH).then(|| vector.into_iter().map(|part| part / length).collect())
        };
        Self(vectors.into_iter().filter_map(unit).collect())
    }

    pub fn memory_bytes(&self) -> usize {
        self.0.iter().map(|vector| size_of_val(&**vector)).sum()
    }

    #[must_use]
    pub fn mean(&self) -> Self {
        let add = |sum: Vec<f32>, vector: Vec<f32>| sum.iter().zip(vector).map(|(a, b)| a + b).collect();
        Self::new(self.0.iter().map(|vector| vector.to_vec()).reduce(add))
    }

    /// The highest cosine of one of these and one of those.
    pub fn cosine(&self, other: &Self) -> f32 {
        self.0.iter().flat_map(|own| other.0.iter().map(|other| dot(own, other))).fold(0.0, f32::max)
    }

    /// What is left of these at right angles to all of those.
    #[must_use]
    pub fn without(&self, others: &[&Self]) -> Self {
        let left_of = |vector: &[f32], axes: &[Box<[f32]>]| {
            let mut left = vector.to_vec();
            for axis in axes {
                let along = dot(&left, axis);
                for (part, axis) in left.iter_mut().zip(axis) {
                    *part -= along * axis;
                }
            }
            left
        };
        let mut axes = Vec::new();
        for vector in others.iter().flat_map(|other| &other.0) {
            axes.extend(Self::new([left_of(vector, &axes)]).0);
        }
        Self::new(self.0.iter().map(|vector| left_of(vector, &axes)))
    }
}
