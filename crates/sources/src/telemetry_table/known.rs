//! Remembers what each combination of a row's names stands for.

use std::sync::Arc;

use foldhash::HashMap;

use crate::files::text;

/// Tables list their devices in the same order again and again, so the key that followed the last one before is
/// tried first, which spares the hash.
pub struct Known<T> {
    numbers: HashMap<Arc<[u8]>, usize>,
    entries: Vec<Entry<T>>,
    last: usize,
}

struct Entry<T> {
    key: Arc<[u8]>,
    value: T,
    follower: usize,
}

impl<T: Copy> Known<T> {
    pub fn new() -> Self {
        Self { numbers: HashMap::default(), entries: Vec::new(), last: 0 }
    }

    #[inline(always)]
    pub fn get<E>(&mut self, key: &[u8], make: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
        match self.entries.get(self.last).map(|last| last.follower) {
            Some(guess) if text::same(&self.entries[guess].key, key) => self.last = guess,
            _ => self.look_up(key, make)?,
        }
        Ok(self.entries[self.last].value)
    }

    #[inline(never)]
    fn look_up<E>(&mut self, key: &[u8], make: impl FnOnce() -> Result<T, E>) -> Result<(), E> {
        let number = self.numbers.get(key).copied().unwrap_or(self.entries.len());
        if number == self.entries.len() {
            self.entries.push(Entry { key: key.into(), value: make()?, follower: number });
            self.numbers.insert(self.entries[number].key.clone(), number);
        }
        self.entries[self.last].follower = number;
        self.last = number;
        Ok(())
    }
}
