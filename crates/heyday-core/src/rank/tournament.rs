//! A tree over a window's slots in which each node knows the best key beneath it.
//!
//! A change only marks its path as stale, which costs next to nothing. Stale nodes are played again when the
//! leaders are asked for, so the work never exceeds the changes times the depth.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::sum::WindowSum;

const FAN_BITS: u32 = 4;
/// Level 0 is the slots themselves, and the last level is the root.
const LEVELS: usize = (u32::BITS / FAN_BITS) as usize;

#[derive(Clone, Copy, Default)]
struct Node {
    is_stale: bool,
    winner: Option<u32>,
    most_excess: u64,
}

#[derive(Default)]
pub(super) struct Tournament {
    /// The nodes of each level from 1.
    levels: [Vec<Node>; LEVELS],
}

fn children(index: usize) -> std::ops::Range<usize> {
    index << FAN_BITS..(index + 1) << FAN_BITS
}

impl Tournament {
    #[inline]
    pub fn mark_stale(&mut self, slot: u32) {
        let mut index = slot as usize;
        for nodes in &mut self.levels {
            index >>= FAN_BITS;
            if index >= nodes.len() {
                nodes.resize(index + 1, Node::default());
            }
            if std::mem::replace(&mut nodes[index].is_stale, true) {
                return;
            }
        }
    }

    fn play<S: Ord>(
        &mut self,
        sum: &WindowSum,
        standing: &impl Fn(u32) -> S,
        level: usize,
        index: usize,
    ) -> Node {
        if level == 0 {
            let winner = Some(index as u32).filter(|&slot| sum.is_live(slot));
            let most_excess = winner.map_or(0, |slot| sum.amount(slot).excess());
            return Node { is_stale: false, winner, most_excess };
        }
        match self.levels[level - 1].get(index) {
            Some(node) if node.is_stale => {}
            node => return node.copied().unwrap_or_default(),
        }
        let mut most_excess = 0;
        let mut best: Option<(S, u32)> = None;
        for child in children(index) {
            let node = self.play(sum, standing, level - 1, child);
            most_excess = most_excess.max(node.most_excess);
            let Some(slot) = node.winner else { continue };
            let challenger = standing(slot);
            if best.as_ref().is_none_or(|(leader, _)| challenger < *leader) {
                best = Some((challenger, slot));
            }
        }
        let winner = best.map(|(_, slot)| slot);
        self.levels[level - 1][index] = Node { is_stale: false, winner, most_excess };
        self.levels[level - 1][index]
    }

    /// Up to `len` slots with the lowest `standing`, in order, and the most excess among all the others.
    pub fn best<S: Ord>(
        &mut self,
        sum: &WindowSum,
        len: usize,
        standing: impl Fn(u32) -> S,
    ) -> (Vec<u32>, u64) {
        let mut best = Vec::new();
        let mut frontier = BinaryHeap::new();
        // The nodes that join the frontier next.
        let mut level = LEVELS;
        let mut indexes = 0..1;
        loop {
            for index in indexes {
                let node = self.play(sum, &standing, level, index);
                if let Some(slot) = node.winner {
                    frontier.push(Reverse((standing(slot), level, index, node.most_excess)));
                }
            }
            if best.len() >= len {
                break;
            }
            let Some(Reverse((_, its_level, index, _))) = frontier.pop() else { break };
            if its_level == 0 {
                best.push(index as u32);
                indexes = 0..0;
            } else {
                level = its_level - 1;
                indexes = children(index);
            }
        }
        let most_excess = frontier.iter().map(|Reverse((.., excess))| *excess).max().unwrap_or(0);
        (best, most_excess)
    }
}
