//! The one way into a database's files.

use std::fs::File;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use datafusion::common::{DataFusionError, Result};
use fulmar_catalog::{ColumnDefinition, ColumnSource, DataFile, Location, TableId};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::ObjectStore;
use object_store::path::Path;
use quick_cache::sync::Cache;

use super::decode::{Decoded, Decoder};
use super::disk::{DiskCache, OnDisk};
use super::failure::Failure;
use super::footer::{Footer, FooterCache, FooterKey};
use super::object::{LocalFile, Object, RemoteFile, Stamp};
use super::output::Output;
use super::selection::Selection;
use super::{Address, ObjectStores, ReadRequest};

/// The footers of about a thousand full data files.
const FOOTER_CACHE_BYTES: u64 = 64 << 20;

const CHECKED_TABLES_MAX: usize = 1024;

/// The smallest parts of a file that pruning is to rule out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Precision {
    RowGroups,
    Pages,
}

/// Reads the files of one database, its own and registered ones.
#[derive(Debug)]
pub struct FileReader {
    objects: Arc<dyn ObjectStore>,
    root: Option<Address>,
    stores: ObjectStores,
    footers: FooterCache,
    disk: Option<Arc<DiskCache>>,
    /// When each table's registered files are next to be looked at.
    pub(super) checks_due: Cache<TableId, Instant>,
}

impl Stamp {
    /// What a registered file was when it was added. `None` for the database's own.
    pub fn of_registered(file: &DataFile) -> Option<Self> {
        let Location::Registered(known) = &file.location else { return None };
        Some(Self { bytes: file.bytes, etag: known.etag.clone(), modified_ns: known.modified_ns })
    }
}

impl FileReader {
    /// `objects` is rooted at the database, and `root` says where that is, unless in memory.
    pub fn new(objects: Arc<dyn ObjectStore>, root: Option<Address>) -> Self {
        let footers = FooterCache::new(FOOTER_CACHE_BYTES);
        let checks_due = Cache::new(CHECKED_TABLES_MAX);
        Self { objects, root, stores: ObjectStores::default(), footers, disk: None, checks_due }
    }

    /// Has what is read of remote files kept on a local disk.
    pub fn with_disk_cache(self, disk: Option<DiskCache>) -> Self {
        Self { disk: disk.map(Arc::new), ..self }
    }

    pub fn disk_cache(&self) -> Option<&DiskCache> {
        self.disk.as_deref()
    }

    pub fn root(&self) -> Option<&Address> {
        self.root.as_ref()
    }

    /// The store that is rooted at the database.
    pub fn objects(&self) -> &Arc<dyn ObjectStore> {
        &self.objects
    }

    /// The clients through which it reaches registered files.
    pub fn stores(&self) -> &ObjectStores {
        &self.stores
    }

    /// The footer of a file that is not yet registered.
    pub async fn footer(&self, address: &Address, stamp: &Stamp) -> Result<Arc<Footer>> {
        let (file, stamp) = (address.to_string(), stamp.clone());
        let key = FooterKey { file, stamp: Some(stamp.clone()), has_page_index: false };
        let read = async { Footer::read(&self.open_at(address, stamp)?, None).await };
        self.footers.get_or_read(&key, read).await.map_err(|failure| {
            let failure = match failure {
                Failure::Changed | Failure::Missing => {
                    Failure::other("it is being changed; try again when it is finished")
                }
                _ => failure,
            };
            failure.naming(&key.file, true)
        })
    }

    /// How to ask for a column most cheaply: as a dictionary, if the file holds its strings so.
    pub(crate) async fn cheapest_form(
        &self,
        file: &DataFile,
        column: &ColumnDefinition,
    ) -> ColumnDefinition {
        let is_keyed = async {
            let ColumnSource::Field(field) = file.column(column.id)?.source else { return None };
            let read = async { Footer::read(&self.open(file)?, file.seal).await };
            // A failure is reported when the file is read.
            let footer = self.footers.get_or_read(&footer_key(file), read).await.ok()?;
            Some(footer.has_small_dictionaries(field as usize))
        };
        if !column.field.data_type().is_string() || is_keyed.await != Some(true) {
            return column.clone();
        }
        let keyed = DataType::Dictionary(DataType::Int32.into(), DataType::Utf8.into());
        ColumnDefinition {
            field: Arc::new(column.field.as_ref().clone().with_data_type(keyed)),
            ..column.clone()
        }
    }

    /// The requested rows in file order, less those that pruning skips.
    pub async fn read(
        &self,
        file: &Arc<DataFile>,
        request: ReadRequest,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        // The stream holds the entry, which keeps the file from being collected.
        let (entry, disk) = (file.clone(), self.disk.clone());
        let named = move |failure| reported(failure, &entry, disk.as_ref());
        let batches = self.decode(file, request).await.map_err(&named)?;
        Ok(batches.map_err(named).boxed())
    }

    pub(super) async fn decode(
        &self,
        file: &DataFile,
        mut request: ReadRequest,
    ) -> Result<Decoded, Failure> {
        let (batch_rows, nothing) = (request.batch_rows.max(1), || Ok(stream::empty().boxed()));
        request.skip_deleted_blocks();
        if request.spans(0..file.rows).next().is_none() {
            return nothing();
        }
        let Some(mut output) = Output::new(file, &request)? else { return nothing() };
        if !output.needs_decoding() {
            output.expect(request.spans(0..file.rows).collect());
            return Ok(output.without_decoding(batch_rows));
        }
        let (object, footer, selection) = self.select(file, &request, Precision::Pages).await?;
        if selection.rows() == 0 {
            return nothing();
        }
        output.expect(selection.places());
        Decoder { object, footer, selection, batch_rows }.decode(output).await
    }

    /// How many of the requested rows pruning leaves.
    pub(crate) async fn rows_to_decode(
        &self,
        file: &DataFile,
        request: &ReadRequest,
        precision: Precision,
    ) -> Result<u64> {
        let selected = self.select(file, request, precision).await;
        Ok(selected.map_err(|failure| reported(failure, file, self.disk.as_ref()))?.2.rows())
    }

    async fn select(
        &self,
        file: &DataFile,
        request: &ReadRequest,
        precision: Precision,
    ) -> Result<(Object, Arc<Footer>, Selection), Failure> {
        let object = self.open(file)?;
        let mut key = footer_key(file);
        let mut footer = self.footers.get_or_read(&key, Footer::read(&object, file.seal)).await?;
        let object = object.checked_by(footer.sums.clone());
        let mut selection = Selection::of_row_groups(&footer, file, request);
        if precision == Precision::Pages
            && (selection.is_partial() || request.pruning.is_some() && selection.rows() > 0)
        {
            key.has_page_index = true;
            footer = self.footers.get_or_read(&key, footer.with_page_index(&object)).await?;
            selection.prune_pages(&footer, file, request);
        }
        Ok((object, footer, selection))
    }

    fn open(&self, file: &DataFile) -> Result<Object, Failure> {
        Ok(self.open_stored(file)?.kept(|| self.on_disk(file)))
    }

    pub(super) fn on_disk(&self, file: &DataFile) -> Option<OnDisk> {
        self.disk.as_ref().map(|disk| disk.of(file))
    }

    /// The file itself, whatever the disk cache holds of it.
    pub(super) fn open_stored(&self, file: &DataFile) -> Result<Object, Failure> {
        match (Stamp::of_registered(file), &self.root) {
            (Some(stamp), _) => {
                self.open_at(&Address::parse(file.name()).map_err(Failure::other)?, stamp)
            }
            (None, Some(Address::Local(root))) => {
                LocalFile::new(file.bytes, File::open(root.join(file.name()))?, None)
                    .map(Object::Local)
            }
            (None, _) => {
                let (store, path) = (self.objects.clone(), Path::from(file.name()));
                Ok(Object::Remote(RemoteFile {
                    store,
                    path,
                    bytes: file.bytes,
                    expected: None,
                    sums: None,
                    on_disk: None,
                }))
            }
        }
    }

    fn open_at(&self, address: &Address, stamp: Stamp) -> Result<Object, Failure> {
        let (bytes, expected) = (stamp.bytes, Some(stamp));
        if let Address::Local(path) = address {
            return LocalFile::new(bytes, File::open(path)?, expected).map(Object::Local);
        }
        let (store, path) = self.stores.resolve(address).map_err(Failure::other)?;
        Ok(Object::Remote(RemoteFile { store, path, bytes, expected, sums: None, on_disk: None }))
    }
}

/// Bytes that came damaged are not kept, so that the file is read anew once it is restored.
fn reported(failure: Failure, file: &DataFile, disk: Option<&Arc<DiskCache>>) -> DataFusionError {
    if let (Failure::Damaged(_) | Failure::Other(_), Some(disk)) = (&failure, disk) {
        disk.of(file).erase();
    }
    failure.naming(file.name(), matches!(file.location, Location::Registered(_)))
}

fn footer_key(file: &DataFile) -> FooterKey {
    let (name, stamp) = (file.name().to_owned(), Stamp::of_registered(file));
    FooterKey { file: name, stamp, has_page_index: false }
}
