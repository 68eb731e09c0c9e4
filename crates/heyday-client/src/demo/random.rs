//! Seeded random numbers, so that every demo has the same course.

pub struct Random(pub u64);

impl Random {
    /// From 0 to below 1.
    pub fn unit(&mut self) -> f64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 11) as f64 / (1u64 << 53) as f64
    }

    pub fn below(&mut self, end: usize) -> usize {
        (self.unit() * end as f64) as usize
    }

    /// The first are the likeliest.
    pub fn skewed_choice<'a, T>(&mut self, all: &'a [T]) -> &'a T {
        &all[(self.unit().powi(2) * all.len() as f64) as usize]
    }

    /// How many of something come, where `mean` are expected.
    pub fn poisson(&mut self, mean: f64) -> u64 {
        if mean > 20.0 {
            return (mean + (self.unit() - 0.5) * (12.0 * mean).sqrt()).round() as u64;
        }
        let mut left = mean;
        let mut count = 0;
        loop {
            left += (1.0 - self.unit()).ln();
            if left < 0.0 {
                return count;
            }
            count += 1;
        }
    }
}
