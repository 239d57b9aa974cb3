//! One process's calls on local files.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use fulmar_realtime::Disk;
use object_store::ObjectStore;

use super::medium::{Medium, inode};
use super::objects::Objects;
use super::process::{Fate, Process, injected};

#[derive(Debug)]
pub struct Files(pub Arc<Process>);

impl Files {
    fn medium(&self) -> &Medium {
        &self.0.site.medium
    }

    fn fate(&self, verb: &str, name: &str) -> Fate {
        self.give_way(name);
        self.0.fate(format_args!("{verb} {name}"))
    }

    fn call<T>(
        &self,
        verb: &str,
        name: &str,
        act: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        self.give_way(name);
        self.0.call(format_args!("{verb} {name}"), act)
    }

    /// Calls on the reserve are made under a lock that a task may want, and tasks cannot wait here.
    fn give_way(&self, name: &str) {
        if !name.ends_with("reserve") {
            self.0.give_way();
        }
    }

    fn sync_file(&self, name: &str, inode: u64) -> io::Result<()> {
        let fate = self.fate("sync", name);
        match fate {
            Fate::Succeeds | Fate::FailsAfter => self.medium().sync_file(inode),
            Fate::FailsBefore if self.0.is_dead() => {}
            Fate::FailsBefore => self.medium().fail_to_sync_file(inode, &self.0.site.world),
        }
        if fate == Fate::Succeeds { Ok(()) } else { Err(injected()) }
    }
}

impl Disk for Files {
    fn objects(&self, _root: &Path) -> object_store::Result<Arc<dyn ObjectStore>> {
        Ok(Arc::new(Objects(self.0.clone())))
    }

    fn open(&self, path: &Path, options: &OpenOptions) -> io::Result<File> {
        self.call("open", &self.medium().relative(path), || {
            let file = options.open(path)?;
            self.medium().watch(path).map(|_| file)
        })
    }

    fn read_at(&self, file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        self.call("read", &self.medium().name_of(file), || file.read_at(buffer, offset))
    }

    fn write_all_at(&self, file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
        let (medium, world) = (self.medium(), &self.0.site.world);
        let fate =
            self.fate(&format!("write {} at {offset} of", bytes.len()), &medium.name_of(file));
        let room =
            file.metadata()?.len().saturating_add(medium.free_bytes()).saturating_sub(offset);
        let fitting = bytes.len().min(room.try_into().unwrap_or(usize::MAX));
        let written = match fate {
            Fate::FailsBefore => return Err(injected()),
            Fate::FailsAfter if world.chance(0.5) => world.within(0..fitting + 1),
            _ => fitting,
        };
        file.write_all_at(&bytes[..written], offset)?;
        medium.wrote(file, offset as usize..offset as usize + written, world);
        match fate {
            Fate::Succeeds if written == bytes.len() => Ok(()),
            Fate::Succeeds => Err(io::ErrorKind::StorageFull.into()),
            _ => Err(injected()),
        }
    }

    fn set_len(&self, file: &File, bytes: u64) -> io::Result<()> {
        self.call("truncate", &self.medium().name_of(file), || file.set_len(bytes))
    }

    fn sync_data(&self, file: &File) -> io::Result<()> {
        self.sync_file(&self.medium().name_of(file), inode(file))
    }

    fn sync_path(&self, path: &Path) -> io::Result<()> {
        let name = self.medium().relative(path);
        if !path.is_dir() {
            return self.sync_file(&name, self.medium().watch(path)?);
        }
        self.call("sync folder", &name, || {
            self.medium().sync_folder(path);
            Ok(())
        })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        let list = || fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect();
        self.call("list", &self.medium().relative(folder), list)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.call("remove", &self.medium().relative(path), || fs::remove_file(path))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.call("rename", &self.medium().relative(from), || {
            fs::rename(from, to)?;
            self.medium().renamed(to)
        })
    }

    fn free_bytes(&self, _folder: &Path) -> io::Result<u64> {
        Ok(self.medium().free_bytes())
    }
}
