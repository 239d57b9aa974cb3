//! What the names of the database's own data files and indexes say.

use std::time::{Duration, SystemTime};

use fulmar_catalog::FileId;
use uuid::Uuid;

/// The id of the data file at this path, unless the database did not name it.
pub(crate) fn id_in_name(path: &str) -> Option<FileId> {
    parse_id(path.rsplit('/').next()?.strip_suffix(".parquet")?)
}

/// The id of the data file that the index at this path belongs to.
pub(crate) fn id_in_index_name(path: &str) -> Option<FileId> {
    parse_id(path.rsplit('/').next()?.split_once('-')?.0)
}

pub(crate) fn written_at(id: FileId) -> Option<SystemTime> {
    let (seconds, nanoseconds) = Uuid::from_u128(id.0).get_timestamp()?.to_unix();
    Some(SystemTime::UNIX_EPOCH + Duration::new(seconds, nanoseconds))
}

fn parse_id(text: &str) -> Option<FileId> {
    Some(FileId(Uuid::try_parse(text).ok()?.as_u128()))
}
