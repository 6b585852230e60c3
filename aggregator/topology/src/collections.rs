//! Small containers and counts for graphs whose vertices are indexes.

use std::{cmp::Reverse, collections::BTreeMap, ops::Index};

/// A list for each index, in one allocation.
#[derive(Debug, Default)]
pub struct Lists {
    starts: Vec<usize>,
    values: Vec<usize>,
}

impl Lists {
    pub fn new(count: usize, pairs: impl Iterator<Item = (usize, usize)> + Clone) -> Self {
        let mut starts = vec![0; count + 1];
        pairs.clone().for_each(|(key, _)| starts[key + 1] += 1);
        (0..count).for_each(|key| starts[key + 1] += starts[key]);
        let mut values = vec![0; starts[count]];
        let mut next = starts.clone();
        pairs.for_each(|(key, value)| {
            values[next[key]] = value;
            next[key] += 1;
        });
        Self { starts, values }
    }

    pub fn sort_each_by_key<K: Ord>(&mut self, key: impl Fn(usize) -> K) {
        // Keys lie far apart in memory, and are fetched sooner together than by comparison.
        let mut keyed = Vec::new();
        for bounds in self.starts.windows(2) {
            let list = &mut self.values[bounds[0]..bounds[1]];
            keyed.extend(list.iter().map(|&value| (key(value), value)));
            keyed.sort_unstable();
            list.iter_mut().zip(keyed.drain(..)).for_each(|(place, (_, value))| *place = value);
        }
    }
}

impl Index<usize> for Lists {
    type Output = [usize];

    fn index(&self, key: usize) -> &[usize] {
        &self.values[self.starts[key]..self.starts[key + 1]]
    }
}

/// Disjoint sets. Each is known by its lowest member, whatever the order of joining.
pub struct Sets(Vec<usize>);

impl Sets {
    pub fn new(count: usize) -> Self {
        Self((0..count).collect())
    }

    pub fn find(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    pub fn join(&mut self, a: usize, b: usize) {
        let (a, b) = (self.find(a), self.find(b));
        self.0[a.max(b)] = a.min(b);
    }
}

/// The total weight of each distinct key, in key order.
pub fn sum_by_key<K: Ord>(pairs: impl IntoIterator<Item = (K, usize)>) -> Vec<(K, usize)> {
    let mut runs = Vec::<(K, usize)>::new();
    // On a sound fabric nearly all keys are equal, which leaves nothing to sort.
    pairs.into_iter().for_each(|(key, weight)| match runs.last_mut() {
        Some(last) if last.0 == key => last.1 += weight,
        _ => runs.push((key, weight)),
    });
    runs.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    runs.dedup_by(|next, kept| {
        let same = next.0 == kept.0;
        kept.1 += if same { next.1 } else { 0 };
        same
    });
    runs
}

/// How often each distinct key occurs, in key order.
pub fn tally<K: Ord>(keys: impl IntoIterator<Item = K>) -> Vec<(K, usize)> {
    sum_by_key(keys.into_iter().map(|key| (key, 1)))
}

/// [`tally`] for indexes, by counting instead of sorting. It is reused, as its table is large.
pub struct Counter(Vec<usize>);

impl Counter {
    pub fn new(count: usize) -> Self {
        Self(vec![0; count])
    }

    pub fn tally(&mut self, indexes: impl Iterator<Item = usize>) -> Vec<(usize, usize)> {
        let mut seen = Vec::new();
        indexes.for_each(|index| {
            if self.0[index] == 0 {
                seen.push((index, 0));
            }
            self.0[index] += 1;
        });
        seen.sort_unstable_by_key(|entry| entry.0);
        seen.iter_mut().for_each(|entry| entry.1 = std::mem::take(&mut self.0[entry.0]));
        seen
    }
}

/// The entry with the highest count. A tie goes to the first.
pub fn heaviest<K>(counts: Vec<(K, usize)>) -> Option<(K, usize)> {
    counts.into_iter().min_by_key(|entry| Reverse(entry.1))
}

/// The commonest key and its count. A tie goes to the lowest.
pub fn commonest<K: Ord>(keys: impl IntoIterator<Item = K>) -> Option<(K, usize)> {
    heaviest(tally(keys))
}

/// The commonest value. A tie goes to the highest, since faults only ever take away.
pub fn usual<K: Ord>(values: impl IntoIterator<Item = K>) -> Option<K> {
    commonest(values.into_iter().map(Reverse)).map(|(Reverse(value), _)| value)
}

/// The count of one key in what [`tally`] or [`sum_by_key`] gave.
pub fn count_of<K: Ord>(counts: &[(K, usize)], key: &K) -> usize {
    counts.binary_search_by(|entry| entry.0.cmp(key)).map_or(0, |at| counts[at].1)
}

/// The values of each distinct key, in the order given.
pub fn grouped<K: Ord, V>(pairs: impl IntoIterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut groups = BTreeMap::<K, Vec<V>>::new();
    let (mut pairs, mut run) = (pairs.into_iter().peekable(), Vec::new());
    // Neighbours mostly share a key, so it is looked up once for a run of them, and grows once.
    while let Some((key, value)) = pairs.next() {
        run.push(value);
        while let Some((_, value)) = pairs.next_if(|(next, _)| *next == key) {
            run.push(value);
        }
        groups.entry(key).or_default().append(&mut run);
    }
    groups
}
