//! A least-recently-used cache that is limited by the size of its values.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use crate::lock::locked;
use crate::memory::Size;

/// It does not prevent a value from being made twice. Callers take turns for that.
pub struct Cache<K, V> {
    most_bytes: usize,
    /// The most recently used first.
    entries: Mutex<Vec<Entry<K, V>>>,
}

struct Entry<K, V> {
    key: K,
    value: Arc<V>,
    /// `None` for a value that is never removed.
    bytes: Option<usize>,
}

impl<K: PartialEq + Clone + Debug, V: Size> Cache<K, V> {
    pub fn new(most_bytes: usize) -> Self {
        Self { most_bytes, entries: Mutex::default() }
    }

    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        let mut entries = locked(&self.entries);
        let position = entries.iter().position(|entry| entry.key == *key)?;
        entries[..=position].rotate_right(1);
        Some(entries[0].value.clone())
    }

    /// The newest value stays even if it is larger than the limit.
    pub fn get_or_make<E>(&self, key: &K, make: impl FnOnce() -> Result<V, E>) -> Result<Arc<V>, E> {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let value = Arc::new(make()?);
        // A key is a user's text, and the value may repeat it.
        let bytes = value.bytes() + 4 * format!("{key:?}").len();
        let mut entries = locked(&self.entries);
        let mut total = bytes;
        let is_too_much = |entry: &mut Entry<K, V>| {
            total += entry.bytes.unwrap_or(0);
            entry.bytes.is_some() && total > self.most_bytes
        };
        let removed: Vec<_> = entries.extract_if(.., is_too_much).collect();
        entries.insert(0, Entry { key: key.clone(), value: value.clone(), bytes: Some(bytes) });
        // Freeing a large value takes a while, so the readers are let in first.
        drop(entries);
        drop(removed);
        Ok(value)
    }

    /// Adds a value that is never removed, and does not count toward the limit.
    pub fn pin(&self, key: K, value: V) -> Arc<V> {
        let value = Arc::new(value);
        locked(&self.entries).push(Entry { key, value: value.clone(), bytes: None });
        value
    }

    /// The keys whose values take at most a quarter of the cache, the most recently used first.
    pub fn keys_of_small_values(&self) -> Vec<K> {
        let entries = locked(&self.entries);
        let small = entries.iter().filter(|entry| entry.bytes.is_some_and(|bytes| bytes <= self.most_bytes / 4));
        small.map(|entry| entry.key.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Size for usize {
        fn bytes(&self) -> usize {
            *self
        }
    }

    #[test]
    fn the_least_recently_used_go_but_not_the_pinned_or_the_newest() {
        let cache = Cache::new(1_000);
        let add = |key: char, bytes: usize| cache.get_or_make(&key, || Ok::<_, ()>(bytes)).unwrap();
        let kept = || "pabcd".chars().filter(|key| cache.get(key).is_some()).collect::<String>();
        cache.pin('p', 5_000);
        add('a', 400);
        add('b', 400);
        assert_eq!(*add('a', 1), 400);
        add('c', 400);
        assert_eq!(kept(), "pac");
        add('d', 2_000);
        assert_eq!(kept(), "pd");
    }
}
