//! Where a database's log is: beside its data, or in PostgreSQL.
//!
//! A database whose log has ever moved has records in `whereabouts/`, of which the last holds. Each
//! is put only if its number is free, so processes that move the log at the same time agree.

mod copying;
mod moving;

use std::sync::Arc;

use fulmar_catalog::stored::{seal, unseal};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use serde::{Deserialize, Serialize};

use crate::durable::DurableFolder;
use crate::log::{BucketLog, FolderLog, Log, LogUrl, Movable, PostgresLog, numbered_name};
use crate::root::{Marker, list_numbered, read_marker};
use crate::{Result, StoreError, StoreOptions};

const FOLDER: &str = "whereabouts";
const SUFFIX: &str = ".where";
const MAGIC: &[u8; 4] = b"FWHR";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
enum Stage {
    #[default]
    Beside,
    Leaving,
    InPostgres,
    Returning,
}

/// A stored format: see [`fulmar_catalog::stored`] before changing it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Whereabouts {
    number: u64,
    stage: Stage,
    /// How often the log has come back.
    returns: u64,
    /// Of the log in PostgreSQL. It is random, and new for each move there.
    id: i64,
    /// Only for messages, since a server may get another address.
    address: String,
}

impl Whereabouts {
    async fn read(objects: &Arc<dyn ObjectStore>, place: &str) -> Result<Self> {
        let Some((_, last)) = list_numbered(objects, FOLDER, SUFFIX).await?.pop_last() else {
            let problem = "the records of where the log is are missing";
            return Err(StoreError::damaged(format!("{FOLDER}/ in {place}"), problem));
        };
        let bytes = objects.get(&last.location).await?.bytes().await?;
        let name = format!("{} in {place}", last.location);
        unseal(MAGIC, &bytes).map_err(|error| StoreError::unreadable(name, error))
    }

    async fn write(&self, objects: &Arc<dyn ObjectStore>) -> Result<()> {
        let path = Path::from(FOLDER).join(numbered_name(self.number, SUFFIX));
        objects.put_opts(&path, seal(MAGIC, self)?.into(), PutMode::Create.into()).await?;
        Ok(())
    }

    fn then(&self, stage: Stage) -> Self {
        Self { number: self.number + 1, stage, ..self.clone() }
    }
}

/// Whether the database at the root of `objects` opens with [`StoreOptions::log_url`] as it is.
pub async fn is_log_in_postgres(objects: &Arc<dyn ObjectStore>, place: &str) -> Result<bool> {
    let is_recorded = !list_numbered(objects, FOLDER, SUFFIX).await?.is_empty();
    Ok(is_recorded && Whereabouts::read(objects, place).await?.stage == Stage::InPostgres)
}

/// A database that is not open yet.
pub(crate) struct Site {
    pub place: String,
    pub objects: Arc<dyn ObjectStore>,
    pub folder: Option<DurableFolder>,
    pub options: StoreOptions,
}

impl Site {
    pub fn in_folder(folder: DurableFolder, options: StoreOptions) -> Self {
        let (place, objects) = (folder.to_string(), Arc::new(folder.clone()));
        Self { place, objects, folder: Some(folder), options }
    }

    pub fn in_bucket(place: &str, objects: Arc<dyn ObjectStore>, options: StoreOptions) -> Self {
        Self { place: place.to_owned(), objects, folder: None, options }
    }

    /// See [`DurableFolder::anchored`].
    pub fn anchored(mut self) -> Result<Self> {
        match self.folder.take() {
            Some(folder) => Ok(Self::in_folder(folder.anchored()?, self.options)),
            None => Ok(self),
        }
    }

    pub async fn open_log(&self, marker: Marker) -> Result<Box<dyn Log>> {
        let now = self.whereabouts_by(marker).await?.unwrap_or_default();
        let (place, address) = (&self.place, &now.address);
        let problem = match (now.stage, &self.options.log_url) {
            (Stage::Beside, None) => return Ok(self.own_log(&now)),
            (Stage::InPostgres, Some(url)) => return Ok(Box::new(self.postgres_log(url, &now))),
            (Stage::InPostgres, None) => format!(
                "the log of {place} is in PostgreSQL, at {address}; give its URL with --log, or \
                 bring it back with `fulmar reclaim-log`"
            ),
            (Stage::Leaving, None) => format!(
                "the log of {place} is being moved to {address}; give that URL with --log, which \
                 also finishes a move that was cut off"
            ),
            (Stage::Returning, _) => format!(
                "the log of {place} is being brought back from {address}; if that was cut off, \
                 run `fulmar reclaim-log` again"
            ),
            (Stage::Beside | Stage::Leaving, Some(_)) => {
                format!("the log of {place} was moved while it was being opened; try again")
            }
        };
        Err(StoreError::Invalid(problem))
    }

    /// `None` if the log has never moved.
    async fn whereabouts(&self) -> Result<Option<Whereabouts>> {
        self.whereabouts_by(read_marker(&self.objects, &self.place).await?).await
    }

    async fn whereabouts_by(&self, marker: Marker) -> Result<Option<Whereabouts>> {
        match marker {
            Marker::MovedLog => Whereabouts::read(&self.objects, &self.place).await.map(Some),
            Marker::Missing | Marker::Plain => Ok(None),
        }
    }

    fn own_log(&self, now: &Whereabouts) -> Box<dyn Movable> {
        match (&self.folder, now.returns) {
            (Some(folder), _) => Box::new(FolderLog::new(folder, &self.options)),
            (None, 0) => Box::new(BucketLog::new(self.objects.clone(), &self.options)),
            // The old one stays sealed, for processes that have not noticed yet.
            (None, returns) => {
                let objects = PrefixStore::new(self.objects.clone(), format!("returned-{returns}"));
                Box::new(BucketLog::new(Arc::new(objects), &self.options))
            }
        }
    }

    fn postgres_log(&self, url: &LogUrl, now: &Whereabouts) -> PostgresLog {
        PostgresLog::new(url, now.id, &now.address, &self.options)
    }
}
