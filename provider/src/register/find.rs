//! Lists the files that paths, folders, URLs and globs stand for.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::Path;

use arrow::array::{RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field, Fields, Schema};
use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use fulmar_exec::files::{Address, Stamp, position_of};
use futures::TryStreamExt;
use object_store::ObjectStoreExt;
use walkdir::WalkDir;

use super::Fence;
use super::hive::{Folder, folders};
use super::pattern::{Fit, Pattern};
use crate::{Tables, joined};

/// Endings of what people keep beside their Parquet files. Data files themselves may have any
/// ending, or none.
const OTHER_ENDINGS: [&str; 14] = [
    "crc", "csv", "tsv", "json", "jsonl", "ndjson", "md", "txt", "log", "sql", "py", "yaml", "yml",
    "tmp",
];

/// A file that a pattern matched.
#[derive(Clone, Debug)]
pub struct FoundFile {
    /// With links resolved.
    pub address: Address,
    pub bytes: u64,
    pub(super) stamp: Stamp,
    /// The Hive-style folders on the path by which it was found.
    pub(super) folders: Vec<Folder>,
    /// Whether the pattern matched the file itself, and not just its folder.
    is_named: bool,
}

impl FoundFile {
    fn new(path: &Address, address: Address, stamp: Stamp, fit: Fit) -> Self {
        Self {
            address,
            bytes: stamp.bytes,
            stamp,
            folders: folders(path),
            is_named: fit == Fit::Named,
        }
    }

    /// False for what merely shares a folder with Parquet files: a marker, a checksum, a note.
    pub fn may_be_parquet(&self) -> bool {
        let name = self.address.to_string().to_ascii_lowercase();
        // Parquet files are often named for the compression within them.
        let name = name.trim_end_matches(".gz").trim_end_matches(".zip");
        let ending = name.rsplit('.').next().unwrap_or_default();
        self.is_named || ending == "parquet" || self.bytes > 0 && !OTHER_ENDINGS.contains(&ending)
    }

    /// Whether a Hive-style folder above it is named for one of `columns`.
    pub fn has_folder_for(&self, columns: &Fields) -> bool {
        self.folders.iter().any(|folder| position_of(columns, &folder.column).is_some())
    }

    /// Adds to some of its rows those of `columns` that they lack and its folders give.
    pub fn with_folder_values(&self, rows: RecordBatch, columns: &Fields) -> Result<RecordBatch> {
        let (schema, mut arrays, count) = rows.into_parts();
        let mut fields = schema.fields().to_vec();
        for folder in &self.folders {
            let Some(position) = position_of(columns, &folder.column) else { continue };
            let (name, data_type) = (columns[position].name(), columns[position].data_type());
            if fields.iter().any(|field| position_of(columns, field.name()) == Some(position)) {
                continue;
            }
            let value = folder.value_as(data_type).map_err(|problem| {
                exec_datafusion_err!("{} does not fit the table: {problem}", self.address)
            })?;
            arrays.push(take(&value, &UInt32Array::from(vec![0; count]), None)?);
            fields.push(Field::new(name, data_type.clone(), true).into());
        }
        let options = RecordBatchOptions::new().with_row_count(Some(count));
        Ok(RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)?)
    }
}

/// A file is known by the path that its links lead to, so it can have only one folder's value.
pub(super) fn linked_from_two_folders(file: &str) -> DataFusionError {
    exec_datafusion_err!(
        "{file} is reached through links from folders that give a column different values; \
         use hard links or copies"
    )
}

/// Each file once, by whichever of its paths has the most Hive-style folders.
fn distinct(found: Vec<FoundFile>) -> Result<Vec<FoundFile>> {
    let (mut files, mut positions) = (Vec::new(), HashMap::new());
    for file in found {
        let position = *positions.entry(file.address.clone()).or_insert(files.len());
        let Some(known) = files.get_mut(position) else {
            files.push(file);
            continue;
        };
        let FoundFile { folders, .. } = &*known;
        let clash = |a: &Folder, b: &Folder| a.column == b.column && a.value != b.value;
        if folders.iter().any(|a| file.folders.iter().any(|b| clash(a, b))) {
            return Err(linked_from_two_folders(&file.address.to_string()));
        }
        if file.folders.len() > folders.len() {
            *known = file;
        }
    }
    let mut inodes = HashSet::new();
    files.retain(|file| {
        !matches!(file.address, Address::Local(_))
            || inodes.insert((file.stamp.clone(), file.folders.clone()))
    });
    Ok(files)
}

impl Tables {
    /// The files of any format that the patterns match, each once. No match is an error.
    pub async fn find_files(&self, patterns: &[String]) -> Result<Vec<FoundFile>> {
        let mut files = Vec::new();
        for text in patterns {
            let pattern = self.pattern(text)?;
            let base = pattern.base.clone();
            let mut found = match base.clone() {
                Address::Local(base) => {
                    let (fence, text) = (self.requester.fence.clone(), text.clone());
                    let walk = move || walk(&pattern, &base, fence.as_deref(), &text);
                    tokio::task::spawn_blocking(walk).await.map_err(joined)??
                }
                _ => self.list(&pattern, text).await?,
            };
            if found.is_empty() {
                // A relative path is easily taken from the wrong folder.
                let base = base.to_string();
                let place = if text.starts_with(&base) {
                    String::new()
                } else {
                    format!(" (looked at {base})")
                };
                return exec_err!("no file matches {text}{place}; check the path");
            }
            files.append(&mut found);
        }
        distinct(files)
    }

    /// A pattern that starts at a place which the requester may reach.
    pub(super) fn pattern(&self, text: &str) -> Result<Pattern> {
        let Some(fence) = &self.requester.fence else { return Pattern::parse(text) };
        // Parsing looks at the disk, so how it ends could tell what is there.
        fence.check(&Address::parse(text)?, text)?;
        let pattern = Pattern::parse(text)?;
        fence.check(&pattern.base, text)?;
        Ok(pattern)
    }

    async fn list(&self, pattern: &Pattern, text: &str) -> Result<Vec<FoundFile>> {
        let unreachable = |error| exec_datafusion_err!("cannot reach {text}: {error}");
        let base = &pattern.base;
        let (store, path) = self.storage.files.stores().resolve(base)?;
        if !pattern.has_wildcards() && !path.as_ref().is_empty() && !text.ends_with('/') {
            match store.head(&path).await {
                Ok(object) => {
                    let stamp = Stamp::of_object(&object);
                    return Ok(vec![FoundFile::new(base, base.clone(), stamp, Fit::Named)]);
                }
                Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(unreachable(error)),
            }
        }
        // A web server lists no folders.
        let Address::Bucket { bucket, .. } = base else { return Ok(Vec::new()) };
        let (mut objects, mut found) = (store.list(Some(&path)), Vec::new());
        while let Some(object) = objects.try_next().await.map_err(unreachable)? {
            let address =
                Address::Bucket { bucket: bucket.clone(), key: object.location.to_string() };
            let fit = pattern.fit(&address);
            let is_barred = self.requester.fence.as_ref().is_some_and(|it| !it.admits(&address));
            // Consoles make an empty object to stand for a folder.
            if fit >= Fit::Within && object.size > 0 && !is_barred {
                found.push(FoundFile::new(
                    &address,
                    address.clone(),
                    Stamp::of_object(&object),
                    fit,
                ));
            }
        }
        found.sort_by(|a, b| a.address.cmp(&b.address));
        Ok(found)
    }
}

/// It passes over what `fence` protects, and fails at a link that leads out of it.
fn walk(
    pattern: &Pattern,
    base: &Path,
    fence: Option<&Fence>,
    text: &str,
) -> Result<Vec<FoundFile>> {
    let fit = |path: &Path| {
        let address = Address::Local(path.to_owned());
        let is_hidden = || fence.is_some_and(|fence| fence.hides(&address));
        Some(pattern.fit(&address)).filter(|fit| *fit > Fit::No && !is_hidden()).unwrap_or(Fit::No)
    };
    let check = |path: &Path| {
        fence.map_or(Ok(()), |fence| fence.check(&Address::Local(path.to_owned()), text))
    };
    let entries = WalkDir::new(base).follow_links(true).sort_by_file_name().into_iter();
    let mut found = Vec::new();
    for entry in entries.filter_entry(|entry| fit(entry.path()) > Fit::No) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) => {
                let is_missing = error.io_error().is_some_and(|e| e.kind() == ErrorKind::NotFound);
                let is_wanted = error.path().is_none_or(|path| fit(path) > Fit::No);
                // A link that leads back up holds nothing that is not found anyway.
                if error.loop_ancestor().is_some() || is_missing && error.depth() == 0 || !is_wanted
                {
                    continue;
                }
                error.path().map_or(Ok(()), check)?;
                return exec_err!("cannot list {}: {error}", base.display());
            }
        };
        let (path, fit) = (entry.path(), fit(entry.path()));
        if entry.path_is_symlink() {
            check(path)?;
        }
        if entry.file_type().is_dir() || fit < Fit::Within {
            continue;
        }
        let unreadable = |why: &dyn std::fmt::Display| {
            exec_datafusion_err!("cannot read {}: {why}", path.display())
        };
        if !entry.file_type().is_file() {
            return Err(unreadable(&"it is a pipe or a device; save it as a file first"));
        }
        let real = path.canonicalize().map_err(|error| unreadable(&error))?;
        if real.to_str().is_none() {
            return Err(unreadable(&"its name is not UTF-8; rename it"));
        }
        let stamp = Stamp::of_local(&real.metadata().map_err(|error| unreadable(&error))?);
        found.push(FoundFile::new(
            &Address::Local(path.to_owned()),
            Address::Local(real),
            stamp,
            fit,
        ));
    }
    Ok(found)
}
