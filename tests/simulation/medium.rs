//! What the database is stored on.
//!
//! A real temporary folder holds what running processes see, so locks and links are the system's
//! own. Beside it this keeps what has been synced. A power cut rebuilds the folder from that, and
//! from a random part of the rest: sector by sector, and name by name.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::world::World;

const SECTOR_BYTES: usize = 512;

/// A broken promise of the storage, which the simulation has to notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defect {
    IgnoresFileSyncs,
    IgnoresFolderSyncs,
    IgnoresPutIfAbsent,
    DeletesNeighbours,
}

#[derive(Debug)]
pub struct Medium {
    pub root: PathBuf,
    /// Or else it is a bucket, where every put is durable.
    pub is_folder: bool,
    pub defect: Option<Defect>,
    pub capacity_bytes: Mutex<Option<u64>>,
    saved: Mutex<Saved>,
    _folder: TempDir,
}

#[derive(Debug, Default)]
struct Saved {
    files: BTreeMap<Inode, SavedFile>,
    folders: BTreeMap<PathBuf, Entries>,
}

type Inode = u64;
/// `None` is a folder.
type Entries = BTreeMap<PathBuf, Option<Inode>>;

#[derive(Debug)]
struct SavedFile {
    /// Keeps the inode's number from being used again, and its contents readable.
    file: File,
    name: PathBuf,
    contents: Vec<u8>,
    /// Sectors that a failed sync left unsaved. As on Linux, later syncs pass over them until they
    /// are written again.
    forgotten: BTreeSet<usize>,
}

impl Medium {
    pub fn new(is_folder: bool, defect: Option<Defect>) -> Self {
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (capacity_bytes, saved) = Default::default();
        Self { root, is_folder, defect, capacity_bytes, saved, _folder: folder }
    }

    pub fn used_bytes(&self) -> u64 {
        let entries = WalkDir::new(&self.root).into_iter().map(|e| e.unwrap().metadata().unwrap());
        entries.filter(|entry| entry.is_file()).map(|file| file.len()).sum()
    }

    pub fn free_bytes(&self) -> u64 {
        let capacity = *self.capacity_bytes.lock();
        capacity.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    pub fn leave_free(&self, bytes: u64) {
        *self.capacity_bytes.lock() = Some(self.used_bytes() + bytes);
    }

    /// Follows a file from now on.
    pub fn watch(&self, path: &Path) -> io::Result<Inode> {
        self.saved.lock().watch(path)
    }

    pub fn renamed(&self, path: &Path) -> io::Result<()> {
        let mut saved = self.saved.lock();
        let inode = saved.watch(path)?;
        saved.files.get_mut(&inode).unwrap().name = path.into();
        Ok(())
    }

    pub fn name_of(&self, file: &File) -> String {
        let name = self.saved.lock().files[&inode(file)].name.clone();
        self.relative(&name)
    }

    pub fn relative(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(Path::new("..")).display().to_string()
    }

    /// Notes a write, of which the system may save some at once.
    pub fn wrote(&self, file: &File, bytes: Range<usize>, world: &World) {
        let mut saved = self.saved.lock();
        let file = saved.files.get_mut(&inode(file)).unwrap();
        let sectors = bytes.start / SECTOR_BYTES..bytes.end.div_ceil(SECTOR_BYTES);
        file.forgotten.retain(|sector| !sectors.contains(sector));
        if world.chance(0.05) {
            file.contents = file.partly_saved(world);
        }
    }

    pub fn sync_file(&self, inode: Inode) {
        if self.defect != Some(Defect::IgnoresFileSyncs) {
            let mut saved = self.saved.lock();
            let file = saved.files.get_mut(&inode).unwrap();
            file.contents = match file.forgotten.is_empty() {
                true => file.visible(),
                false => file.with_sectors(file.visible(), || true),
            };
        }
    }

    pub fn fail_to_sync_file(&self, inode: Inode, world: &World) {
        let mut saved = self.saved.lock();
        let file = saved.files.get_mut(&inode).unwrap();
        file.contents = file.partly_saved(world);
        let visible = file.visible();
        let sectors = 0..visible.len().div_ceil(SECTOR_BYTES);
        file.forgotten = sectors.filter(|at| !file.has_saved(&visible, *at)).collect();
    }

    pub fn sync_folder(&self, folder: &Path) {
        if self.defect != Some(Defect::IgnoresFolderSyncs) {
            let mut saved = self.saved.lock();
            let entries = saved.visible_entries(folder);
            saved.folders.insert(folder.into(), entries);
        }
    }

    /// Whether a log file shows bytes that no sync will save.
    pub fn has_forgotten_bytes(&self) -> bool {
        let is_log = |file: &&SavedFile| file.name.extension().is_some_and(|end| end == "log");
        self.saved.lock().files.values().filter(is_log).any(|file| !file.forgotten.is_empty())
    }

    pub fn cut_power(&self, world: &World) {
        let mut saved = self.saved.lock();
        let mut survivors = Vec::new();
        saved.find_survivors(&self.root, world, &mut survivors);
        fs::remove_dir_all(&self.root).unwrap();
        fs::create_dir(&self.root).unwrap();
        *saved = Saved::default();
        for (path, file) in survivors {
            let mut inode = None;
            if let Some((contents, modified)) = file {
                write_file(&path, &contents, modified).unwrap();
                let number = *inode.insert(saved.watch(&path).unwrap());
                saved.files.get_mut(&number).unwrap().contents = contents;
            } else {
                fs::create_dir(&path).unwrap();
            }
            saved.folders.entry(path.parent().unwrap().into()).or_default().insert(path, inode);
        }
    }
}

type Survivor = (PathBuf, Option<(Vec<u8>, SystemTime)>);

impl Saved {
    fn watch(&mut self, path: &Path) -> io::Result<Inode> {
        let (file, (contents, forgotten)) = (File::open(path)?, Default::default());
        let inode = inode(&file);
        let name = path.into();
        self.files.entry(inode).or_insert(SavedFile { file, name, contents, forgotten });
        Ok(inode)
    }

    fn visible_entries(&mut self, folder: &Path) -> Entries {
        let paths = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
        paths
            .map(|path| (path.clone(), path.is_file().then(|| self.watch(&path).unwrap())))
            .collect()
    }

    fn find_survivors(&mut self, folder: &Path, world: &World, found: &mut Vec<Survivor>) {
        let synced = self.folders.remove(folder).unwrap_or_default();
        let visible = self.visible_entries(folder);
        for path in BTreeSet::from_iter(synced.keys().chain(visible.keys())) {
            match world.pick(&[synced.get(path), visible.get(path)]) {
                None => {}
                Some(None) => {
                    found.push((path.clone(), None));
                    self.find_survivors(path, world, found);
                }
                Some(Some(inode)) => {
                    let file = &self.files[inode];
                    let modified = file.file.metadata().unwrap().modified().unwrap();
                    found.push((path.clone(), Some((file.partly_saved(world), modified))));
                }
            }
        }
    }
}

impl SavedFile {
    fn visible(&self) -> Vec<u8> {
        let mut contents = vec![0; self.file.metadata().unwrap().len() as usize];
        self.file.read_exact_at(&mut contents, 0).unwrap();
        contents
    }

    /// The contents if only some of what is unsynced is saved, which may or may not include the size.
    fn partly_saved(&self, world: &World) -> Vec<u8> {
        // The reserve is large, and only its size matters.
        if self.name.ends_with("reserve") {
            return self.visible();
        }
        let (mut contents, share) = (self.visible(), world.pick(&[0.0, 0.5, 0.9, 1.0]));
        if world.chance(0.5) {
            let shared = contents.len().min(self.contents.len());
            contents.truncate(shared);
            contents.extend_from_slice(&self.contents[shared..]);
        }
        self.with_sectors(contents, || world.chance(share))
    }

    /// `contents`, but with the saved bytes in each changed sector that is not taken.
    fn with_sectors(&self, mut contents: Vec<u8>, is_taken: impl Fn() -> bool) -> Vec<u8> {
        for at in 0..contents.len().div_ceil(SECTOR_BYTES) {
            if !self.has_saved(&contents, at) && (self.forgotten.contains(&at) || !is_taken()) {
                let bytes = at * SECTOR_BYTES..contents.len().min((at + 1) * SECTOR_BYTES);
                contents[bytes.clone()].copy_from_slice(&sector(&self.contents, at)[..bytes.len()]);
            }
        }
        contents
    }

    fn has_saved(&self, contents: &[u8], at: usize) -> bool {
        sector(contents, at) == sector(&self.contents, at)
    }
}

/// With zeros past the end.
fn sector(contents: &[u8], at: usize) -> [u8; SECTOR_BYTES] {
    let rest = contents.get(at * SECTOR_BYTES..).unwrap_or_default();
    let (mut sector, bytes) = ([0; SECTOR_BYTES], rest.len().min(SECTOR_BYTES));
    sector[..bytes].copy_from_slice(&rest[..bytes]);
    sector
}

pub fn inode(file: &File) -> Inode {
    file.metadata().unwrap().ino()
}

pub fn write_file(path: &Path, contents: &[u8], modified: SystemTime) -> io::Result<()> {
    let file = File::create(path)?;
    file.write_all_at(contents, 0)?;
    file.set_modified(modified)
}
