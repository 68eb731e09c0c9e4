/// SplitMix64's finaliser: a fixed scrambling of a number.
pub fn scramble(number: u64) -> u64 {
    let number = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ number >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ number >> 31
}

/// Seeded random numbers, the same on every machine.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, end: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        scramble(self.0) % end
    }

    /// A rank from 1 to below `end`, whose chance is about 1 / rank.
    pub fn zipf(&mut self, end: u64) -> u64 {
        (end as f64).powf(self.unit()) as u64
    }

    /// From 0 to below 1.
    pub fn unit(&mut self) -> f64 {
        self.below(1 << 53) as f64 / (1u64 << 53) as f64
    }

    /// Its logarithm is spread evenly.
    pub fn between(&mut self, least: f64, most: f64) -> f64 {
        least * (most / least).powf(self.unit())
    }

    /// The time to the next of events that come once in a unit of time.
    pub fn wait(&mut self) -> f64 {
        -(1.0 - self.unit()).ln()
    }

    pub fn poisson(&mut self, mean: f64) -> u64 {
        std::iter::successors(Some(self.wait()), |time| Some(time + self.wait()))
            .take_while(|&time| time < mean)
            .count() as u64
    }
}
