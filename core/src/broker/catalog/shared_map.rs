//! A sorted map whose clones share their memory, so that a snapshot of a large table costs next to nothing.

use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A clone copies a pointer for each chunk, and the first change to a chunk after that copies one for each entry.
const MAX_CHUNK_ENTRIES: usize = 256;

/// Values by name.
#[derive(Clone, Debug)]
pub(crate) struct SharedMap<V> {
    /// In the order of their names. No chunk is empty.
    chunks: Vec<Arc<Vec<Entry<V>>>>,
    len: usize,
}

type Entry<V> = Arc<(String, V)>;

impl<V> SharedMap<V> {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn get(&self, name: &str) -> Option<&V> {
        self.entry(name).map(|entry| &entry.1)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&String, &V)> {
        self.iter_from("")
    }

    /// The entries from the name `first` on.
    pub(crate) fn iter_from<'a>(&'a self, first: &str) -> impl Iterator<Item = (&'a String, &'a V)> + use<'a, V> {
        let (chunk, Ok(index) | Err(index)) = self.locate(first);
        self.chunks[chunk..].iter().flat_map(|chunk| chunk.iter()).skip(index).map(|entry| (&entry.0, &entry.1))
    }

    /// Those entries from the name `first` on that were inserted or changed since `earlier` was cloned from this map.
    /// It passes over the chunks that the two still share.
    pub(crate) fn changed_since<'a>(
        &'a self,
        earlier: &'a Self,
        first: &'a str,
    ) -> impl Iterator<Item = (&'a String, &'a V)> {
        let is_shared = |chunk| earlier.chunk_of(chunk).is_some_and(|old| Arc::ptr_eq(old, chunk));
        let chunks = self.chunks[self.locate(first).0..].iter().filter(move |&chunk| !is_shared(chunk));
        let entries = chunks.flat_map(|chunk| chunk.iter()).filter(move |entry| *entry.0 >= *first);
        entries
            .filter(|entry| !earlier.entry(&entry.0).is_some_and(|old| Arc::ptr_eq(old, entry)))
            .map(|it| (&it.0, &it.1))
    }

    pub(super) fn insert(&mut self, name: String, value: V) {
        let (chunk, place) = self.locate(&name);
        if self.chunks.is_empty() {
            self.chunks.push(Arc::default());
        }
        let entries = Arc::make_mut(&mut self.chunks[chunk]);
        match place {
            Ok(index) => entries[index] = Arc::new((name, value)),
            Err(index) => {
                entries.insert(index, Arc::new((name, value)));
                self.len += 1;
            }
        }
        if entries.len() > MAX_CHUNK_ENTRIES {
            let upper_half = entries.split_off(MAX_CHUNK_ENTRIES / 2);
            entries.shrink_to_fit();
            self.chunks.insert(chunk + 1, upper_half.into());
        }
    }

    pub(super) fn remove(&mut self, name: &str) {
        let (chunk, Ok(index)) = self.locate(name) else { return };
        Arc::make_mut(&mut self.chunks[chunk]).remove(index);
        self.len -= 1;
        if self.chunks[chunk].is_empty() {
            self.chunks.remove(chunk);
        }
    }

    pub(super) fn get_mut(&mut self, name: &str) -> Option<&mut V>
    where
        V: Clone,
    {
        let (chunk, Ok(index)) = self.locate(name) else { return None };
        Some(&mut Arc::make_mut(&mut Arc::make_mut(&mut self.chunks[chunk])[index]).1)
    }

    fn entry(&self, name: &str) -> Option<&Entry<V>> {
        let (chunk, place) = self.locate(name);
        place.ok().map(|index| &self.chunks[chunk][index])
    }

    /// The chunk in which the first of another map's `entries` belongs.
    fn chunk_of(&self, entries: &Arc<Vec<Entry<V>>>) -> Option<&Arc<Vec<Entry<V>>>> {
        self.chunks.get(self.chunk_index(&entries[0].0))
    }

    fn chunk_index(&self, name: &str) -> usize {
        let later_chunks = self.chunks.get(1..).unwrap_or_default();
        later_chunks.partition_point(|chunk| *chunk[0].0 <= *name)
    }

    /// The chunk in which `name` belongs, and the result of a binary search there.
    fn locate(&self, name: &str) -> (usize, Result<usize, usize>) {
        let chunk = self.chunk_index(name);
        let search = |entries: &Arc<Vec<Entry<V>>>| entries.binary_search_by(|entry| entry.0.as_str().cmp(name));
        (chunk, self.chunks.get(chunk).map_or(Err(0), search))
    }
}

impl<V> Default for SharedMap<V> {
    fn default() -> Self {
        Self { chunks: Vec::new(), len: 0 }
    }
}

impl<V> From<BTreeMap<String, V>> for SharedMap<V> {
    fn from(map: BTreeMap<String, V>) -> Self {
        let len = map.len();
        let mut entries = map.into_iter().map(Arc::new);
        let next_chunk = |_| Arc::new(entries.by_ref().take(MAX_CHUNK_ENTRIES).collect());
        Self { chunks: (0..len.div_ceil(MAX_CHUNK_ENTRIES)).map(next_chunk).collect(), len }
    }
}

impl<V: PartialEq> PartialEq for SharedMap<V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<V: Serialize> Serialize for SharedMap<V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de, V: Deserialize<'de>> Deserialize<'de> for SharedMap<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        BTreeMap::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use alloc::string::ToString;

    use super::*;

    #[test]
    fn it_behaves_as_a_sorted_map_and_a_clone_keeps_what_it_had() {
        let (mut map, mut model) = (SharedMap::default(), BTreeMap::new());
        let mut snapshots = Vec::new();
        for step in 0..6000_u32 {
            let name = (step * 7919 % 1501).to_string();
            if step % 5 == 0 {
                map.remove(&name);
                model.remove(&name);
            } else if let Some(value) = map.get_mut(&name).filter(|_| step % 2 == 0) {
                *value = step;
                model.insert(name, step);
            } else {
                map.insert(name.clone(), step);
                model.insert(name, step);
            }
            if step % 599 == 0 {
                snapshots.push((map.clone(), model.clone()));
            }
        }
        for (earlier, earlier_model) in snapshots {
            assert!(earlier.len() == earlier_model.len() && earlier == earlier_model.clone().into());
            assert!(earlier.iter_from("42").eq(earlier_model.range("42".to_string()..)));
            let changed = model.range("42".to_string()..).filter(|&(name, it)| earlier_model.get(name) != Some(it));
            assert!(map.changed_since(&earlier, "42").eq(changed));
        }
        model.keys().for_each(|name| map.remove(name));
        assert_eq!((map.len(), map.iter().count(), map.get("1")), (0, 0, None));
    }

    #[test]
    fn a_change_after_a_clone_copies_one_chunk() {
        let mut map = SharedMap::from(BTreeMap::from_iter((0..10_000).map(|number| (number.to_string(), number))));
        let _snapshot = map.clone();
        *map.get_mut("5000").unwrap() = 0;
        assert_eq!(map.chunks.iter().filter(|chunk| Arc::strong_count(chunk) == 1).count(), 1);
    }
}
