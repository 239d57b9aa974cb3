//! How a database is opened.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::LazyLock;

use bytesize::ByteSize;
use fulmar_exec::files::DiskCache;
use sysinfo::{MemoryRefreshKind, RefreshKind, System};

use crate::session::Conduct;
use crate::{
    AdmissionOptions, ClusterOptions, Encoding, Error, Result, StoreOptions, UpkeepOptions,
    WriteOptions, settings,
};

/// How a database is opened. The defaults suit the memory of the machine or its container.
#[derive(Clone, Debug)]
pub struct Options {
    /// The most that the column cache holds.
    pub cache_bytes: u64,
    /// A local folder in which to keep what is read from buckets, up to `disk_cache_bytes`.
    pub disk_cache_folder: Option<PathBuf>,
    pub disk_cache_bytes: u64,
    /// The most that running queries hold together. Past it they spill to disk, or fail.
    pub memory_limit_bytes: u64,
    /// While a server's process holds more than this, its clients' long statements are cancelled.
    pub process_memory_limit_bytes: u64,
    /// How columns are held in the cache and in memtables. It overrides `store.encoding`.
    pub encoding: Encoding,
    pub store: StoreOptions,
    pub upkeep: UpkeepOptions,
    /// How rows are written to files. It overrides `upkeep.write`.
    pub write: WriteOptions,
    pub admission: AdmissionOptions,
    /// Makes this process a node of the cluster that serves the database.
    pub cluster: Option<ClusterOptions>,
    /// The folders, files and URLs under which clients' statements may read and write.
    pub allowed_paths: Vec<String>,
    /// What they may not reach even there. The database's own folder need not be listed.
    pub protected_paths: Vec<String>,
    /// What every session starts with, as `SET name = value` would set it.
    pub settings: Vec<(String, String)>,
}

/// For a system that does not tell.
const ASSUMED_MEMORY_BYTES: u64 = 4 << 30;

/// The memory of the machine, or the limit of this process's control group if that is lower.
static MEMORY_BYTES: LazyLock<u64> = LazyLock::new(|| {
    let memory = MemoryRefreshKind::nothing().with_ram();
    let system = System::new_with_specifics(RefreshKind::nothing().with_memory(memory));
    system.map_or(ASSUMED_MEMORY_BYTES, |system| {
        system.cgroup_limits().map_or(system.total_memory(), |group| group.total_memory)
    })
});

impl Default for Options {
    fn default() -> Self {
        // Together these leave about a fifth for what is not counted.
        let share = |percent: u64| *MEMORY_BYTES / 100 * percent;
        let (mut store, mut write) = (StoreOptions::default(), WriteOptions::default());
        store.memtable_bytes_max = store.memtable_bytes_max.min(share(10) as usize);
        write.buffer_bytes_max = write.buffer_bytes_max.min(share(5) as usize);
        Self {
            cache_bytes: share(30),
            disk_cache_folder: None,
            disk_cache_bytes: 10 << 30,
            memory_limit_bytes: share(35),
            process_memory_limit_bytes: share(90),
            encoding: Encoding::Adaptive,
            store,
            upkeep: UpkeepOptions::default(),
            write,
            admission: AdmissionOptions::default(),
            cluster: None,
            allowed_paths: Vec::new(),
            protected_paths: Vec::new(),
            settings: Vec::new(),
        }
    }
}

impl Options {
    /// Sets anything that `SHOW ALL` lists, such as `fulmar.cache_size` to `2GB`, or
    /// `fulmar.encoding` or `fulmar.disk_cache_folder`.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let bytes = || {
            ByteSize::from_str(value).map(|size| size.as_u64()).map_err(|_| {
                Error::invalid(format!(
                    "`{name}` takes a size such as 512MB or 2GiB, not `{value}`"
                ))
            })
        };
        match name.to_ascii_lowercase().as_str() {
            "fulmar.cache_size" => self.cache_bytes = bytes()?,
            "fulmar.disk_cache_folder" => {
                self.disk_cache_folder = (!value.is_empty()).then(|| value.into());
            }
            "fulmar.disk_cache_size" => self.disk_cache_bytes = bytes()?,
            "fulmar.memory_limit" => self.memory_limit_bytes = bytes()?,
            "fulmar.process_memory_limit" => self.process_memory_limit_bytes = bytes()?,
            "fulmar.memtable_size" => self.store.memtable_bytes_max = bytes()? as usize,
            "fulmar.flush_size" => self.upkeep.flush_bytes = bytes()? as usize,
            "fulmar.log" => self.store.log_url = Some(value.parse()?),
            "fulmar.encoding" => self.encoding = value.parse().map_err(Error::invalid)?,
            key if self.admission.set(key, value)? => {}
            _ => {
                if !Conduct::default().change(name, Some(value), &Conduct::default())? {
                    settings::set(&mut settings::defaults(), name, value)?;
                }
                self.settings.push((name.to_owned(), value.to_owned()));
            }
        }
        Ok(())
    }

    /// The settings of the whole database: each one's name, value and meaning.
    pub(crate) fn entries(&self) -> impl Iterator<Item = (&'static str, String, &'static str)> {
        let sizes = self.sizes().map(|(name, size, help)| (name, ByteSize(size).to_string(), help));
        sizes.into_iter().chain(self.admission.entries())
    }

    pub(crate) fn open_disk_cache(&self) -> Result<Option<DiskCache>> {
        let Some(folder) = &self.disk_cache_folder else { return Ok(None) };
        DiskCache::open(folder, self.disk_cache_bytes).map(Some).map_err(|error| {
            Error::invalid(format!(
                "cannot keep a cache in {}: {error}; set `fulmar.disk_cache_folder` to a folder \
                 that this process may write in",
                folder.display()
            ))
        })
    }

    fn sizes(&self) -> [(&'static str, u64, &'static str); 6] {
        let process = self.process_memory_limit_bytes;
        let (memtable, flush) = (self.store.memtable_bytes_max, self.upkeep.flush_bytes);
        [
            ("fulmar.cache_size", self.cache_bytes, "The most that the column cache holds"),
            ("fulmar.disk_cache_size", self.disk_cache_bytes, "The most that a disk cache holds"),
            ("fulmar.memory_limit", self.memory_limit_bytes, "The most that queries hold together"),
            ("fulmar.process_memory_limit", process, "Past it, a server cancels long statements"),
            ("fulmar.memtable_size", memtable as u64, "Writers wait while memtables hold more"),
            ("fulmar.flush_size", flush as u64, "A memtable is flushed once it holds this much"),
        ]
    }
}
