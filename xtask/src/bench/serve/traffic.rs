//! Generated places and events. A town's traffic goes by the inverse of its rank, and so does an item's.

use serde_json::json;

use crate::random::{Random, scramble};

pub const TOWNS: u64 = 488;
pub const COUNTRIES: u64 = 62;

pub fn town_woeid(town: u64) -> u64 {
    2_000_000 + town
}

pub fn country_woeid(country: u64) -> u64 {
    23_000_000 + country
}

/// Every country has a town, and some have many.
pub fn country_of(town: u64) -> u64 {
    if town < COUNTRIES { town } else { Random(scramble(town)).zipf(COUNTRIES + 1) - 1 }
}

/// 551 with the world.
pub fn places() -> String {
    let countries = (0..COUNTRIES).map(|country| json!({"woeid": country_woeid(country), "parentid": 1}));
    let towns = (0..TOWNS)
        .map(|town| json!({"woeid": town_woeid(town), "parentid": country_woeid(country_of(town))}));
    json!(Vec::from_iter(countries.chain(towns))).to_string()
}

pub fn town(random: &mut Random) -> u64 {
    random.zipf(TOWNS + 1) - 1
}

pub fn write_event(out: &mut Vec<u8>, item: u64, town: u64, user: u64, millis: Option<u64>) {
    let fields =
        [(r#"{"item_id":"item-"#, item), (r#"","region":"#, town_woeid(town)), (r#","user_id":"#, user)];
    for (name, number) in fields.into_iter().chain(millis.map(|millis| (r#","ts":"#, millis))) {
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    }
    out.extend_from_slice(b"}\n");
}

/// Items by rank, a tenth of which are replaced every hour.
pub struct Drift {
    pub random: Random,
    items: Vec<u32>,
    pub made: u32,
    hour: u64,
}

impl Drift {
    pub fn new(keys: u32) -> Self {
        Self { random: Random(11), items: Vec::from_iter(0..keys), made: keys, hour: 0 }
    }

    pub fn item(&mut self, hour: u64) -> u64 {
        while self.hour < hour {
            self.hour += 1;
            for item in self.items.iter_mut().filter(|_| self.random.below(10) == 0) {
                (*item, self.made) = (self.made, self.made + 1);
            }
        }
        self.items[self.random.zipf(self.items.len() as u64 + 1) as usize - 1].into()
    }
}

/// The word of a rank: two letters for the commonest, and up to eight.
pub fn word(rank: u64) -> String {
    let (mut word, mut rest) = (String::new(), rank);
    while word.is_empty() || rest > 0 {
        word.extend(
            [b"bdfgklmnprstvz"[rest as usize % 14], b"aeiou"[rest as usize / 14 % 5]].map(char::from),
        );
        rest /= 70;
    }
    word
}

/// Some words, two in five of them stop words, and the rest by rank from 100,000.
pub fn prose(random: &mut Random, words: u64) -> Vec<String> {
    let next = |_| match random.below(10) {
        0..4 => ["the", "of", "and", "to", "in", "is", "for", "on", "my", "this"]
            [random.zipf(11) as usize - 1]
            .into(),
        _ => word(70 + random.zipf(100_000)),
    };
    (0..words).map(next).collect()
}
