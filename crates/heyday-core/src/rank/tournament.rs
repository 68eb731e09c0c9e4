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
            return Node {
                is_stale: false,
                winner,
                most_excess: winner.map_or(0, |slot| sum.amount(slot).excess()),
            };
        }
        match self.levels[level - 1].get(index) {
            Some(node) if node.is_stale => {}
            node => return node.copied().unwrap_or_default(),
        }
        let mut most_excess = 0;
        let nodes = children(index).map(|child| self.play(sum, standing, level - 1, child));
        let winners = nodes
            .inspect(|node| most_excess = node.most_excess.max(most_excess))
            .filter_map(|node| node.winner);
        let winner = winners.min_by_key(|&slot| standing(slot));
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
        let (mut best, mut frontier, mut opened) = (Vec::new(), BinaryHeap::new(), (LEVELS, 0..1));
        loop {
            for index in opened.1 {
                let node = self.play(sum, &standing, opened.0, index);
                frontier.extend(
                    node.winner.map(|slot| Reverse((standing(slot), opened.0, index, node.most_excess))),
                );
            }
            opened = match if best.len() < len { frontier.pop() } else { None } {
                Some(Reverse((_, 0, slot, _))) => {
                    best.push(slot as u32);
                    (0, 0..0)
                }
                Some(Reverse((_, level, index, _))) => (level - 1, children(index)),
                None => return (best, frontier.iter().map(|node| node.0.3).max().unwrap_or(0)),
            };
        }
    }
}
