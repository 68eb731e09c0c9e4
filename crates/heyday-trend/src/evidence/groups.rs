//! Finding the terms that come from one group of accounts.

use std::ops::Range;

use hashbrown::HashMap;

use super::dossier::{Dossier, Witness};
use super::{Evidence, Testimony};
use crate::DAY;

/// Fewer witnesses than these show nothing about groups.
const LEAST_GROUP: usize = 8;
/// The share of their witnesses that two terms of one group have in common, at the least, and how far that must
/// be above what the term has in common with the whole stream.
const GROUP_SHARE: f64 = 0.4;
const GROUP_MARGIN: f64 = 0.3;
/// Writes wait for a search, so it gives up after comparing this many posts. Only a small, busy circle gets there.
const MOST_COMPARISONS: usize = 2_000_000;

/// For each user, the terms in question that they are a witness of.
struct Suspects<'a>(HashMap<u32, Vec<(usize, &'a Witness)>>);

impl Suspects<'_> {
    /// In order: a term, and the place of one of its users among the dossier's witnesses.
    fn shared_with(
        &self,
        dossier: &Dossier,
        may_be_same_post: bool,
        comparisons: &mut usize,
    ) -> Vec<(usize, usize)> {
        let mut shared = Vec::new();
        for (at, theirs) in dossier.witnesses.iter().enumerate() {
            let ours = self.0.get(&theirs.user).map_or(&[][..], Vec::as_slice);
            *comparisons += ours.len();
            let others = ours.iter().filter(|(_, ours)| may_be_same_post || !ours.is_same_post(theirs));
            shared.extend(others.map(|&(term, _)| (term, at)));
        }
        shared.sort_unstable();
        shared
    }

    fn dismiss(&mut self, term: usize, testimony: &Testimony) {
        for witness in &testimony.witnesses {
            self.0.get_mut(&witness.user).into_iter().for_each(|terms| terms.retain(|&(its, _)| its != term));
        }
    }
}

impl Evidence {
    /// A group has pushed a term if, in other posts, it also made up two other terms, or one that was held.
    pub(super) fn find_groups(&mut self, testimonies: &[Testimony], times: &Range<i64>) -> Vec<bool> {
        let (mut suspects, mut comparisons) = (Suspects(HashMap::new()), 0);
        let is_open = |testimony: &Testimony| testimony.signal.is_none() && testimony.len() >= LEAST_GROUP;
        for (term, testimony) in testimonies.iter().enumerate().filter(|(_, testimony)| is_open(testimony)) {
            for witness in testimony.witnesses.iter().filter(|witness| witness.has_user) {
                suspects.0.entry(witness.user).or_default().push((term, witness));
            }
        }
        if suspects.0.is_empty() {
            return Vec::new();
        }
        let mut least_shares = vec![GROUP_SHARE; testimonies.len()];
        for shared in suspects.shared_with(&self.crowd, true, &mut comparisons).chunk_by(|a, b| a.0 == b.0) {
            let share = shared.len() as f64 / self.crowd.witnesses.len() as f64;
            least_shares[shared[0].0] = GROUP_SHARE.max(share + GROUP_MARGIN);
        }
        let large = self.dossiers.iter().filter(|dossier| dossier.witnesses.len() >= LEAST_GROUP);
        self.roster.renew(self.posts, times.end, large.map(|dossier| &**dossier));
        let others =
            self.roster.terms_of(suspects.0.keys().copied(), (GROUP_SHARE * LEAST_GROUP as f64) as usize);
        let is_recent =
            |other: &&Dossier| other.witnesses.len() >= LEAST_GROUP && other.last > times.start - DAY;

        // For each term, another post of each of its users, and whether they have a further one.
        let mut other_posts = vec![Vec::<(&Witness, bool)>::new(); testimonies.len()];
        let mut are_pushed = vec![false; testimonies.len()];
        for other in others.into_iter().filter_map(|hash| self.dossier_by(hash)).filter(is_recent) {
            for shared in suspects.shared_with(other, false, &mut comparisons).chunk_by(|a, b| a.0 == b.0) {
                let (term, posts) = (shared[0].0, &mut other_posts[shared[0].0]);
                let testimony = &testimonies[term];
                if (shared.len() as f64)
                    < least_shares[term] * testimony.len().max(other.witnesses.len()) as f64
                {
                    continue;
                }
                for post in shared.iter().map(|&(_, at)| &other.witnesses[at]) {
                    match posts.iter_mut().find(|(known, _)| known.user == post.user) {
                        Some((known, has_further)) => *has_further |= !known.is_same_post(post),
                        None => posts.push((post, false)),
                    }
                }
                let twice = posts.iter().filter(|&&(_, has_further)| has_further).count();
                if other.alarm.is_some() || 4 * twice >= testimony.len() {
                    are_pushed[term] = true;
                    suspects.dismiss(term, testimony);
                }
            }
            if comparisons > MOST_COMPARISONS {
                break;
            }
        }
        are_pushed
    }
}
