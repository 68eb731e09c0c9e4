//! A min-heap by upper bound whose entries can be found by key: the core of Space-Saving, and Count-Min's
//! candidates.

use hashbrown::HashTable;

use crate::{Entry, Summary, key};

#[derive(Clone, Debug)]
struct Node {
    key: Box<[u8]>,
    lower: u64,
    /// Where this node is in `heap`.
    place: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct KeyedHeap {
    nodes: Vec<Node>,
    /// Upper bounds with their nodes.
    heap: Vec<(u64, usize)>,
    index: HashTable<usize>,
    capacity: usize,
    key_bytes: usize,
}

impl KeyedHeap {
    pub fn new(capacity: usize) -> Self {
        Self { nodes: Vec::new(), heap: Vec::new(), index: HashTable::new(), capacity, key_bytes: 0 }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn find(&self, key: &[u8]) -> Option<usize> {
        self.index.find(key::hash(key), |&node| key::equal(&self.nodes[node].key, key)).copied()
    }

    pub fn entry(&self, node: usize) -> Entry<'_> {
        let Node { key, lower, place } = &self.nodes[node];
        Entry { key, lower: *lower, upper: self.heap[*place].0 }
    }

    /// The upper bound of the entry that the next `insert` would push out.
    pub fn next_out(&self) -> Option<u64> {
        self.heap.first().filter(|_| self.nodes.len() == self.capacity).map(|&(upper, _)| upper)
    }

    /// Adds to both bounds of a node.
    pub fn raise(&mut self, node: usize, weight: u64) {
        self.nodes[node].lower += weight;
        let place = self.nodes[node].place;
        self.heap[place].0 += weight;
        self.sink(place);
    }

    /// Adds an absent key, in place of the lowest if the heap is full.
    pub fn insert(&mut self, entry: Entry<'_>) {
        self.key_bytes += entry.key.len() + key::BOX_OVERHEAD_BYTES;
        let node = if self.next_out().is_some() {
            let node = self.heap[0].1;
            let old = std::mem::replace(
                &mut self.nodes[node],
                Node { key: entry.key.into(), lower: entry.lower, place: 0 },
            );
            self.key_bytes -= old.key.len() + key::BOX_OVERHEAD_BYTES;
            self.index
                .find_entry(key::hash(&old.key), |&other| other == node)
                .expect("nodes are indexed")
                .remove();
            self.heap[0].0 = entry.upper;
            self.sink(0);
            node
        } else {
            let node = self.nodes.len();
            self.nodes.push(Node { key: entry.key.into(), lower: entry.lower, place: node });
            self.heap.push((entry.upper, node));
            self.float(node);
            node
        };
        self.index.insert_unique(key::hash(entry.key), node, |&node| key::hash(&self.nodes[node].key));
    }

    pub fn summary(&self, total: u64, floor: u64) -> Summary {
        Summary::collect(total, floor, self.nodes.len(), 0..self.nodes.len(), |node| self.entry(node))
    }

    pub fn memory_bytes(&self) -> usize {
        let per_node = size_of::<Node>() + size_of::<(u64, usize)>();
        self.nodes.capacity() * per_node + self.index.allocation_size() + self.key_bytes
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.heap.swap(a, b);
        self.nodes[self.heap[a].1].place = a;
        self.nodes[self.heap[b].1].place = b;
    }

    fn sink(&mut self, mut place: usize) {
        let children = |place: usize, len: usize| 2 * place + 1..len.min(2 * place + 3);
        while let Some(child) = children(place, self.heap.len()).min_by_key(|&child| self.heap[child].0)
            && self.heap[child].0 < self.heap[place].0
        {
            self.swap(place, child);
            place = child;
        }
    }

    fn float(&mut self, mut place: usize) {
        while place > 0 && self.heap[place].0 < self.heap[(place - 1) / 2].0 {
            self.swap(place, (place - 1) / 2);
            place = (place - 1) / 2;
        }
    }
}
