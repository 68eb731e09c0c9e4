//! The latest few users of each busy item, which is all that `min_users` needs.
//! Term samples would halve the rate at which plain events are taken in.

use std::hint::{black_box, select_unpredictable};
use std::ops::Range;

use heyday_core::wire::{Put, Take};
use xxhash_rust::xxh3::xxh3_64;

use super::earlier_users::EarlierUsers;
use super::user_sketch::Visit;
use super::{MAX_MIN_USERS, ScopeMask, user_hash};
use crate::MINUTE;

pub(super) const USERS_PER_ITEM: usize = 10;
const BLOCK: usize = 64;
const FEWEST_SLOTS: usize = 1 << 8;
const MOST_SLOTS: usize = 1 << 16;
/// An item that has gone quiet loses its slot after so many events of others.
const MOST_VOTES: u8 = 15;
/// An item that took another's slot has missed some of its users, so it is judged only after so many events.
const PROBATION: u8 = 5;
/// An item that has lost users gets a sketch again only after so many minutes without, when one would be of use.
const SKETCH_PAUSE: i32 = 60;

#[inline(always)]
fn item_hash(item: &[u8]) -> u32 {
    xxh3_64(item) as u32
}

#[inline]
fn minute(time: i64) -> i32 {
    time.div_euclid(MINUTE).clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

#[inline]
fn narrow(scopes: ScopeMask) -> u32 {
    (scopes.0 | scopes.0 >> 32) as u32
}

/// The items that share a slot vote for it, in the way of Boyer and Moore. Most events touch only this.
#[derive(Clone, Copy, Default)]
struct Slot {
    item: u32,
    /// 0 only if it was never taken.
    votes: u8,
    probation: u8,
    len: u8,
    next: u8,
}

/// One user of an item.
#[derive(Clone, Copy, Default)]
pub struct UserEntry {
    user: u32,
    minute: i32,
    scopes: u32,
}

impl UserEntry {
    /// In place of a user's hash, for an event that may be anybody's.
    pub const ANYBODY: u32 = 0;

    #[inline]
    pub fn hash(user: &[u8]) -> u32 {
        if user.is_empty() { Self::ANYBODY } else { user_hash(user) }
    }

    #[inline]
    pub fn new(user: u32, time: i64, scopes: ScopeMask) -> Self {
        Self { user, minute: minute(time), scopes: narrow(scopes) }
    }

    /// How often to add the users of a sum of so many unweighted events. A burst by one or two of them then takes its
    /// item's slot, as its events would have.
    #[inline]
    pub fn repeats(users: [u32; 2], events: u64) -> usize {
        let enough = MOST_VOTES + PROBATION;
        if users[0] != Self::ANYBODY && events >= enough.into() { enough.into() } else { 1 }
    }

    #[inline]
    fn has_user(self) -> bool {
        self.user != Self::ANYBODY
    }

    fn visit(self) -> Visit {
        let scopes = u64::from(self.scopes);
        Visit::new(self.user, i64::from(self.minute) * MINUTE, ScopeMask(scopes | scopes << 32))
    }
}

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Users {
    /// The last minute with a user who is not among them.
    missing: i32,
    /// The last with one who is not among the earlier users either.
    lost: i32,
    users: [UserEntry; USERS_PER_ITEM],
}

#[derive(Default)]
pub(super) struct UserTable {
    slots: Vec<Slot>,
    users: Vec<Users>,
    earlier: EarlierUsers,
    was_shrunk: bool,
}

impl UserTable {
    pub fn memory_bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + size_of_val(&self.users[..]) + self.earlier.memory_bytes()
    }

    fn place(&self, item: u32) -> usize {
        item as usize & self.slots.len().wrapping_sub(1)
    }

    fn taken(&self) -> impl Iterator<Item = (&Slot, &Users)> {
        self.slots.iter().zip(&self.users).filter(|(slot, _)| slot.votes > 0)
    }

    fn resize(&mut self, len: usize) {
        let slots = std::mem::replace(&mut self.slots, vec![Slot::default(); len]);
        let users = std::mem::replace(&mut self.users, vec![Users::default(); len]);
        for (slot, users) in slots.into_iter().zip(users) {
            self.keep_busier(slot, users);
        }
    }

    fn keep_busier(&mut self, slot: Slot, users: Users) {
        let place = self.place(slot.item);
        if slot.votes > self.slots[place].votes {
            self.slots[place] = slot;
            self.users[place] = users;
        }
    }

    /// Halves it for good, and says whether it could.
    pub fn shrink(&mut self) -> bool {
        let can = self.slots.len() > FEWEST_SLOTS;
        if can {
            self.was_shrunk = true;
            self.resize(self.slots.len() / 2);
        }
        can
    }

    pub fn add_all<'a>(&mut self, mut events: impl Iterator<Item = (&'a [u8], UserEntry)>, are_sums: bool) {
        let mut block = Vec::with_capacity(BLOCK);
        loop {
            block.extend(events.by_ref().take(BLOCK).map(|(item, entry)| (item_hash(item), entry)));
            if block.is_empty() {
                return;
            }
            self.warm(&block);
            for (item, entry) in block.drain(..) {
                self.add(item, entry, are_sums);
            }
            while let Some((item, newest)) = self.earlier.drop_excess() {
                let place = self.place(item);
                if self.slots[place].item == item {
                    self.users[place].lost = newest.max(self.users[place].lost);
                }
            }
        }
    }

    /// Brings into the processor's cache what these events will touch. In loops without branches, the misses overlap.
    fn warm(&self, block: &[(u32, UserEntry)]) {
        if self.slots.is_empty() {
            return;
        }
        let mut places = [0; BLOCK];
        for (place, &(item, _)) in places.iter_mut().zip(block) {
            let slot = self.slots[self.place(item)];
            *place = select_unpredictable((slot.item == item) | (slot.votes <= 1), self.place(item), 0);
        }
        let touch = |users: &Users| users.missing as u32 ^ users.users[USERS_PER_ITEM - 1].scopes;
        black_box(places.iter().fold(0, |all, &place| all ^ touch(&self.users[place])));
    }

    #[inline(always)]
    fn add(&mut self, item: u32, new: UserEntry, is_of_sum: bool) {
        while self.slots.len() < MOST_SLOTS
            && !self.was_shrunk
            && self.slots.get(self.place(item)).is_none_or(|slot| slot.votes > 0 && slot.item != item)
        {
            self.resize((2 * self.slots.len()).max(FEWEST_SLOTS));
        }
        let place = self.place(item);
        let (slot, Users { missing, lost, users }) = (&mut self.slots[place], &mut self.users[place]);
        if slot.item != item || slot.votes == 0 {
            if slot.votes > 1 {
                slot.votes -= 1;
                return;
            }
            *slot = Slot { item, probation: slot.votes * PROBATION, ..Slot::default() };
            *missing = i32::MIN;
            *lost = i32::MIN;
        }
        slot.votes = MOST_VOTES.min(slot.votes + 1);
        slot.probation = slot.probation.saturating_sub(1);

        // An event without a user stands for a user of its own, but a sum without one for any number.
        let is_known = |entry: &&mut UserEntry| entry.user == new.user && new.has_user();
        if is_of_sum && !new.has_user() {
            *missing = new.minute.max(*missing);
            *lost = new.minute.max(*lost);
        } else if let Some(known) = users[..slot.len.into()].iter_mut().find(is_known) {
            known.minute = known.minute.max(new.minute);
            known.scopes |= new.scopes;
        } else if usize::from(slot.len) < USERS_PER_ITEM {
            users[usize::from(slot.len)] = new;
            slot.len += 1;
        } else {
            let left = std::mem::replace(&mut users[usize::from(slot.next)], new);
            *missing = left.minute.max(*missing);
            slot.next = (slot.next + 1) % USERS_PER_ITEM as u8;
            if !left.has_user() {
                return;
            }
            if *lost < left.minute.saturating_sub(SKETCH_PAUSE) {
                self.earlier.add(item, left.visit(), left.minute);
            } else {
                *lost = left.minute.max(*lost);
            }
        }
    }

    /// What an estimate of an item's users in these times needs. `None` if some of them are not known.
    pub fn visits(&self, item: &[u8], times: &Range<i64>) -> Option<Vec<Visit>> {
        let item = item_hash(item);
        let Some(slot) = self.slots.get(self.place(item)).filter(|slot| slot.item == item) else {
            return Some(Vec::new());
        };
        let Users { missing, lost, users } = &self.users[self.place(item)];
        let recent = &users[..slot.len.into()];
        let newest = recent.iter().map(|entry| entry.minute).fold(*missing, i32::max);
        if times.start % MINUTE != 0 || *lost >= minute(times.start) || newest > minute(times.end - 1) {
            return None;
        }
        Some(
            recent
                .iter()
                .filter(|entry| entry.has_user())
                .map(|entry| entry.visit())
                .chain(self.earlier.visits(item).iter().copied())
                .collect(),
        )
    }

    /// The most different users that an item has had in a scope since a time, if anything is known of that.
    pub fn users(&self, item: &[u8], since: i64, scope: ScopeMask) -> Option<usize> {
        let (item, since, scope) = (item_hash(item), minute(since), narrow(scope));
        let slot =
            self.slots.get(self.place(item)).filter(|slot| slot.item == item && slot.probation == 0)?;
        let Users { missing, users, .. } = &self.users[self.place(item)];
        let is_here = |entry: &&UserEntry| entry.minute >= since && entry.scopes & scope == scope;
        if *missing >= since {
            return Some(MAX_MIN_USERS);
        }
        Some(users[..slot.len.into()].iter().filter(is_here).count()).filter(|&users| users > 0)
    }

    pub fn forget(&mut self, is_unwanted: impl Fn(u32) -> bool) {
        self.earlier.forget(&is_unwanted);
        for (slot, Users { users, .. }) in self.slots.iter_mut().zip(&mut self.users) {
            for at in (0..slot.len.into()).rev() {
                if is_unwanted(users[at].user) {
                    slot.len -= 1;
                    users.swap(at, slot.len.into());
                }
            }
        }
    }

    pub fn write(&self, out: &mut Vec<u8>, spill: &mut impl FnMut(&mut Vec<u8>)) {
        out.number(self.slots.len() as u64);
        out.number(self.taken().count() as u64);
        for (slot, Users { missing, users, .. }) in self.taken() {
            out.extend(slot.item.to_le_bytes());
            out.extend([slot.votes, slot.probation, slot.len, slot.next]);
            out.extend(missing.to_le_bytes());
            for entry in &users[..slot.len.into()] {
                let words = [entry.user, entry.minute as u32, entry.scopes];
                out.extend(words.into_iter().flat_map(u32::to_le_bytes));
            }
            spill(out);
        }
    }

    pub fn read(from: &mut Take<'_>) -> Option<Self> {
        let word = |from: &mut Take<'_>| from.array().map(u32::from_le_bytes);
        let len = from.small()? as usize;
        let mut all = (len == 0 || len.is_power_of_two() && len <= MOST_SLOTS).then(Self::default)?;
        all.resize(len);
        from.many(|from| {
            let item = word(from)?;
            let [votes, probation, len, next] = from.array()?;
            let missing = word(from)? as i32;
            // The earlier users are not saved.
            let mut all_users = Users { missing, lost: missing, ..Users::default() };
            for entry in all_users.users.get_mut(..len.into())? {
                *entry = UserEntry { user: word(from)?, minute: word(from)? as i32, scopes: word(from)? };
            }
            if all.slots.is_empty() || votes > MOST_VOTES || usize::from(next) >= USERS_PER_ITEM {
                return None;
            }
            all.keep_busier(Slot { item, votes, probation, len, next }, all_users);
            Some(())
        })?;
        Some(all)
    }
}

#[cfg(test)]
mod tests {
    use super::super::user_sketch::count_users;
    use super::*;

    fn add(all: &mut UserTable, item: &str, user: &str, minute: i64, scope: &str) {
        let scopes = ScopeMask::default().with(scope.as_bytes());
        all.add_all(
            [(item.as_bytes(), UserEntry::new(UserEntry::hash(user.as_bytes()), minute * MINUTE, scopes))]
                .into_iter(),
            false,
        );
    }

    #[test]
    fn users_are_counted_by_window_and_scope_and_survive_a_save() {
        let (mut all, world) = (UserTable::default(), ScopeMask::default());
        (0..50).for_each(|user| add(&mut all, "hit", &user.to_string(), 1, "IN"));
        for (user, scope) in [("ann", "IN"), ("bob", "US"), ("ann", "IN")] {
            add(&mut all, "hit", user, 90, scope);
        }
        add(&mut all, "open", "ann", 90, "IN");
        add(&mut all, "open", "", 90, "IN");
        let mut bytes = Vec::new();
        all.write(&mut bytes, &mut |_| {});
        for mut all in [UserTable::read(&mut Take(&bytes)).unwrap(), all] {
            assert_eq!(all.users(b"hit", 0, world), Some(MAX_MIN_USERS));
            assert_eq!(all.users(b"hit", 30 * MINUTE, world), Some(2));
            assert_eq!(all.users(b"hit", 30 * MINUTE, world.with(b"US")), Some(1));
            assert_eq!((all.users(b"open", 0, world), all.users(b"unseen", 0, world)), (Some(2), None));
            all.forget(|user| user == user_hash(b"bob"));
            assert_eq!(all.users(b"hit", 30 * MINUTE, world), Some(1));
        }
    }

    #[test]
    fn an_items_users_are_all_known_or_not_given() {
        let mut all = UserTable::default();
        let users = |all: &UserTable, item: &str, minutes: Range<i64>| {
            let times = minutes.start * MINUTE..minutes.end * MINUTE;
            count_users(all.visits(item.as_bytes(), &times)?, times.start, ScopeMask::default())
        };
        (0..120).for_each(|n| add(&mut all, "old", &(n % 40).to_string(), n / 100, ""));
        add(&mut all, "old", "", 1, "");
        assert_eq!([0..2, 1..2, 0..1].map(|minutes| users(&all, "old", minutes)), [Some(40), Some(20), None]);

        for n in 0..400_000 {
            add(&mut all, &(n / 50).to_string(), &n.to_string(), 2, "");
        }
        (0..2_000).for_each(|n| add(&mut all, "new", &n.to_string(), 3, ""));
        assert!(users(&all, "new", 0..4).is_some_and(|users| users.abs_diff(2_000) < 600));
        assert!(users(&all, "old", 0..4).is_none() && all.earlier.memory_bytes() <= 4_000_000);
    }

    #[test]
    fn a_flood_is_seen_in_a_full_table_and_no_all_users_passes_for_one() {
        let mut all = UserTable::default();
        for n in 0..200_000 {
            add(&mut all, &format!("tail {}", n % 50_000), &n.to_string(), 0, "");
            (n % 100 == 0).then(|| add(&mut all, "flood", "ann", 0, ""));
            (n == 1_000).then(|| while all.memory_bytes() > 200_000 && all.shrink() {});
        }
        assert!(all.memory_bytes() <= 200_000);
        assert_eq!(all.users(b"flood", 0, ScopeMask::default()), Some(1));
        let users = |n| all.users(format!("tail {n}").as_bytes(), 0, ScopeMask::default());
        assert!((0..50_000).filter_map(users).all(|users| users >= 3));
    }
}
