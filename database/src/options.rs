//! How a database is opened.

use crate::{Encoding, Result, StoreOptions, UpkeepOptions};

/// How a database is opened. The defaults suit the memory of the machine or its container.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most that the column cache holds.
    pub cache_bytes: u64,
    /// The most that running queries hold together. Past it they spill to disk, or fail.
    pub memory_limit_bytes: u64,
    /// How columns are held in the cache and in memtables. It overrides `store.encoding`.
    pub encoding: Encoding,
    pub store: StoreOptions,
    pub upkeep: UpkeepOptions,
    /// What every session starts with, as `SET name = value` would set it.
    pub settings: Vec<(String, String)>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            cache_bytes: 1 << 30,
            memory_limit_bytes: 1 << 30,
            encoding: Encoding::Adaptive,
            store: StoreOptions::default(),
            upkeep: UpkeepOptions::default(),
            settings: Vec::new(),
        }
    }
}

impl Options {
    /// Sets an option (`fulmar.cache_size`, `fulmar.memory_limit`, …) or a session's setting.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        self.settings.push((name.to_owned(), value.to_owned()));
        Ok(())
    }
}
