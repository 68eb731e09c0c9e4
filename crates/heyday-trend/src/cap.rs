//! Counting a user only so often for each item and clock hour.

use hashbrown::HashTable;
use heyday_engine::wire::{Put, Take};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::HOUR;

/// A user, an item and an hour, as a hash.
#[derive(Clone, Copy)]
pub struct Pair {
    hash: u64,
    hour: i64,
}

impl Pair {
    /// The user in this hour, still without an item.
    pub fn of_user(stream: &str, user: &[u8], time: i64) -> Self {
        let hour = time.div_euclid(HOUR);
        Self { hash: xxh3_64_with_seed(user, xxh3_64(stream.as_bytes()) ^ hour as u64), hour }
    }

    #[must_use]
    pub fn with(self, item: &[u8]) -> Self {
        Self { hash: xxh3_64_with_seed(item, self.hash), ..self }
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed(2))]
struct Slot {
    hash: u64,
    count: u16,
}

#[derive(Default)]
struct Generation {
    slots: HashTable<Slot>,
    newest_hour: Option<i64>,
}

/// It holds two generations of pairs, and drops the older when the younger is full. A pair that comes again
/// joins the younger, so whoever keeps posting stays capped.
pub struct Cap {
    young: Generation,
    old: Generation,
    max_pairs: usize,
    /// About how many pairs were dropped before their hour was over.
    pub forgotten: u64,
}

impl Cap {
    pub fn new(max_bytes: usize) -> Self {
        let slots = 1 << (max_bytes / 2 / (size_of::<Slot>() + 1)).max(8).ilog2();
        Self {
            young: Generation::default(),
            old: Generation::default(),
            max_pairs: slots / 8 * 7,
            forgotten: 0,
        }
    }

    /// Up to this many pairs in an hour, none is forgotten.
    pub fn max_pairs(&self) -> usize {
        self.max_pairs
    }

    pub fn memory_bytes(&self) -> usize {
        self.young.slots.allocation_size() + self.old.slots.allocation_size()
    }

    pub fn clear(&mut self) {
        // Emptying a large table for each of many small groups would cost more than making a new one.
        match self.young.slots.capacity() {
            ..=1_024 => self.young.slots.clear(),
            _ => self.young.slots = HashTable::new(),
        }
        (self.young.newest_hour, self.old) = Default::default();
    }

    /// Counts the pair once more, unless it has reached the limit.
    pub fn admit(&mut self, pair: Pair, limit: u16) -> bool {
        let count = self.count(pair);
        let has_room = count < limit;
        self.set(pair, count + u16::from(has_room));
        has_room
    }

    /// Undoes an admission.
    pub fn take_back(&mut self, pair: Pair) {
        let count = self.count(pair);
        self.set(pair, count.saturating_sub(1));
    }

    fn count(&self, Pair { hash, .. }: Pair) -> u16 {
        let find =
            |generation: &Generation| generation.slots.find(hash, |slot| { slot.hash } == hash).copied();
        find(&self.young).or_else(|| find(&self.old)).map_or(0, |slot| slot.count)
    }

    fn set(&mut self, Pair { hash, hour }: Pair, count: u16) {
        if let Some(slot) = self.young.slots.find_mut(hash, |slot| { slot.hash } == hash) {
            slot.count = count;
            return;
        }
        if self.young.slots.len() >= self.max_pairs {
            std::mem::swap(&mut self.young, &mut self.old);
            if self.young.newest_hour.take() >= Some(hour) {
                self.forgotten += self.young.slots.len() as u64;
            }
            self.young.slots.clear();
        }
        self.young.slots.insert_unique(hash, Slot { hash, count }, |slot| slot.hash);
        self.young.newest_hour = self.young.newest_hour.max(Some(hour));
    }

    /// Appends its bytes to `out`, which `spill` may empty at any point.
    pub fn write(&self, out: &mut Vec<u8>, spill: &mut impl FnMut(&mut Vec<u8>)) {
        for generation in [&self.old, &self.young] {
            out.signed(generation.newest_hour.unwrap_or(0));
            out.number(generation.slots.len() as u64);
            for &Slot { hash, count } in &generation.slots {
                out.extend(hash.to_le_bytes());
                out.number(count.into());
                spill(out);
            }
        }
    }

    /// Takes in what `write` gave, under any limit, unless it is damaged.
    pub fn read(&mut self, from: &mut Take<'_>) -> Option<()> {
        for _ in 0..2 {
            let (hour, len) = (from.signed()?, from.small()? as usize);
            // The pairs come in the order of a table, which would crowd one that grew as they came.
            let room = len.min(from.0.len()).min(self.max_pairs - self.young.slots.len());
            self.young.slots.reserve(room, |slot| slot.hash);
            for _ in 0..len {
                self.set(
                    Pair { hash: u64::from_le_bytes(from.array()?), hour },
                    from.small()?.try_into().ok()?,
                );
            }
        }
        self.forgotten = 0;
        Some(())
    }
}
