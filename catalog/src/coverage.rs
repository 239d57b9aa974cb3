//! Which of a table's files a view's parts stand for.
//!
//! Any two parts are disjoint, or one covers all that the other does. Queries read the outermost.
//!
//! ```text
//! parts   ┌──── r ────┐              Queries read r, and the file 4.
//!          a    b    c               After a delete from 2, they read a and c, and 2 and 4.
//! files    1    2    3    4
//! ```

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rpds::{RedBlackTreeMapSync as Map, RedBlackTreeSetSync as Set};
use serde::{Deserialize, Serialize};

use crate::{FileId, PartId, Table};

/// A view's rows for the live rows of some of its table's files. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub id: PartId,
    /// Files of the view's table.
    pub covers: BTreeSet<FileId>,
    /// Files of the hidden table. There are none if the view has no rows for these.
    pub files: Vec<FileId>,
    /// Whether it is several parts side by side, which a compaction of their files has tied.
    pub is_joined: bool,
}

/// Its edits give the files of the hidden table that no part has any more.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Coverage {
    parts: Map<PartId, Arc<Part>>,
    /// For each covered file, its parts from the innermost to the outermost.
    nests: Map<FileId, Vec<PartId>>,
    outermost: Set<PartId>,
    /// The files of the outermost parts.
    active: Set<FileId>,
    uncovered: Set<FileId>,
    failures: Map<FileId, String>,
}

impl Coverage {
    pub(crate) fn of(
        base: &Table,
        parts: impl IntoIterator<Item = Part>,
        failures: impl IntoIterator<Item = (FileId, String)>,
    ) -> Self {
        let mut coverage =
            Self { uncovered: base.files.keys().copied().collect(), ..Self::default() };
        parts.into_iter().for_each(|part| coverage.link(part));
        Self { failures: failures.into_iter().collect(), ..coverage }
    }

    pub fn parts(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.parts.values()
    }

    /// The parts that queries read, from old to new.
    pub fn outermost(&self) -> impl Iterator<Item = &Arc<Part>> {
        self.outermost.iter().map(|id| &self.parts[id])
    }

    /// The files of [`Self::outermost`], in order of id.
    pub fn active_files(&self) -> impl Iterator<Item = &FileId> {
        self.active.iter()
    }

    /// The table's files that no part covers, in order of id.
    pub fn uncovered(&self) -> impl Iterator<Item = &FileId> {
        self.uncovered.iter()
    }

    pub fn covers(&self, file: FileId) -> bool {
        !self.uncovered.contains(&file)
    }

    /// Whether a part was built from this file alone, and so outlasts changes to any other.
    pub fn has_own_part(&self, file: FileId) -> bool {
        self.nest(file).next().is_some_and(|part| part.covers.len() == 1 && !part.is_joined)
    }

    /// Why files have no parts of their own.
    pub fn failures(&self) -> &Map<FileId, String> {
        &self.failures
    }

    fn nest(&self, file: FileId) -> impl DoubleEndedIterator<Item = &Arc<Part>> {
        self.nests.get(&file).into_iter().flatten().map(|id| &self.parts[id])
    }

    fn touching(&self, files: impl IntoIterator<Item = FileId>) -> BTreeMap<PartId, Arc<Part>> {
        let parts = files.into_iter().flat_map(|file| self.nest(file));
        parts.map(|part| (part.id, part.clone())).collect()
    }

    pub(crate) fn note_failure(&mut self, file: FileId, error: &str) {
        self.failures.insert_mut(file, error.to_owned());
    }

    /// Takes in a part, unless it straddles another.
    pub(crate) fn add(&mut self, part: Part) -> Vec<FileId> {
        let (inner, outer): (Vec<_>, Vec<_>) = self
            .touching(part.covers.iter().copied())
            .into_values()
            .partition(|other| other.covers.is_subset(&part.covers));
        if part.covers.is_empty() || !outer.iter().all(|it| part.covers.is_subset(&it.covers)) {
            return part.files;
        }
        // One that is nearly as large would seldom outlast it, and nests would grow without end.
        let outdone = inner.iter().filter(|other| other.covers.len() * 2 > part.covers.len());
        let unused = outdone.flat_map(|other| self.remove(other.id)).collect();
        if let Some(only) = part.covers.first().filter(|_| part.covers.len() == 1) {
            self.failures.remove_mut(only);
        }
        self.link(part);
        unused
    }

    pub(crate) fn remove(&mut self, id: PartId) -> Vec<FileId> {
        let Some(part) = self.parts.get(&id).cloned() else { return Vec::new() };
        for file in &part.covers {
            self.edit_nest(*file, |_, nest| nest.retain(|other| *other != id));
        }
        self.parts.remove_mut(&id);
        part.files.clone()
    }

    /// For files that have come, gone or lost rows.
    pub(crate) fn uncover(
        &mut self,
        base: &Table,
        files: impl IntoIterator<Item = FileId>,
    ) -> Vec<FileId> {
        let mut unused = Vec::new();
        for file in files {
            unused.extend(self.touching([file]).into_keys().flat_map(|id| self.remove(id)));
            self.failures.remove_mut(&file);
            if base.files.contains_key(&file) {
                self.uncovered.insert_mut(file);
            } else {
                self.uncovered.remove_mut(&file);
            }
        }
        unused
    }

    pub(crate) fn reset(&mut self, base: &Table) -> Vec<FileId> {
        let before = std::mem::replace(self, Self::of(base, [], []));
        before.parts().flat_map(|part| part.files.iter().copied()).collect()
    }

    /// For files that have been replaced by others with the same live rows.
    pub(crate) fn carry_over(
        &mut self,
        base: &Table,
        inputs: &[FileId],
        outputs: &[FileId],
    ) -> Vec<FileId> {
        let inputs = BTreeSet::from_iter(inputs.iter().copied());
        let carried = self.standing_for(&inputs);
        let mut unused = self.uncover(base, inputs.iter().chain(outputs).copied());
        for mut part in carried {
            part.covers.retain(|file| !inputs.contains(file));
            part.covers.extend(outputs.iter().filter(|file| base.files.contains_key(*file)));
            if !part.covers.is_empty() {
                let kept = BTreeSet::from_iter(part.files.iter().copied());
                unused.retain(|file| !kept.contains(file));
                unused.extend(self.add(part));
            }
        }
        unused
    }

    /// The parts that cover all these files, from the outermost in. If none does but each file is
    /// covered, their outermost parts joined.
    fn standing_for(&self, files: &BTreeSet<FileId>) -> Vec<Part> {
        let nest = files.first().into_iter().flat_map(|first| self.nest(*first).rev());
        let whole: Vec<_> =
            nest.filter(|part| files.is_subset(&part.covers)).map(|it| Part::clone(it)).collect();
        if !whole.is_empty() || !files.iter().all(|file| self.nests.contains_key(file)) {
            return whole;
        }
        let touching = self.touching(files.iter().copied()).into_values();
        let outermost = touching.filter(|part| self.outermost.contains(&part.id));
        let joined = outermost.map(|part| Part::clone(&part)).reduce(|mut joined, part| {
            joined.covers.extend(part.covers);
            joined.files.extend(part.files);
            Part { is_joined: true, ..joined }
        });
        Vec::from_iter(joined)
    }

    fn link(&mut self, part: Part) {
        let part = Arc::new(part);
        self.parts.insert_mut(part.id, part.clone());
        for file in &part.covers {
            self.edit_nest(*file, |coverage, nest| {
                let is_inside = |id: &PartId| coverage.parts[id].covers.len() < part.covers.len();
                nest.insert(nest.partition_point(is_inside), part.id);
            });
        }
    }

    /// A part is outermost for all of its files or for none, so any one of them tells.
    fn edit_nest(&mut self, file: FileId, edit: impl FnOnce(&Self, &mut Vec<PartId>)) {
        let mut nest = self.nests.get(&file).cloned().unwrap_or_default();
        let before = nest.last().copied();
        edit(self, &mut nest);
        let after = nest.last().copied();
        if let Some(id) = before.filter(|_| before != after)
            && self.outermost.remove_mut(&id)
        {
            for file in &self.parts[&id].files {
                self.active.remove_mut(file);
            }
        }
        if let Some(id) = after.filter(|id| !self.outermost.contains(id)) {
            self.outermost.insert_mut(id);
            self.parts[&id].files.iter().for_each(|file| self.active.insert_mut(*file));
        }
        if nest.is_empty() {
            self.nests.remove_mut(&file);
            self.uncovered.insert_mut(file);
        } else {
            self.nests.insert_mut(file, nest);
            self.uncovered.remove_mut(&file);
        }
    }
}
