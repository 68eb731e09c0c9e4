mod cap;
mod insight;
mod meaning;
mod rules;
mod spellings;

use proptest::test_runner::{Config, RngSeed};

fn seeded() -> Config {
    Config { cases: 500, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() }
}
