//! Reading a log in PostgreSQL.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use fulmar_catalog::Version;

use super::{Shared, State, bigint, tables};
use crate::log::frame::group_from;
use crate::log::{LogReader, READ_BYTES, Read, has_moved};
use crate::{Result, StoreError};

#[derive(Debug)]
pub(super) struct PostgresReader {
    log: Arc<Shared>,
    last: Version,
    /// Whether the last reply reached the log's end, so that the next call need not ask.
    is_at_end: bool,
}

impl PostgresReader {
    pub fn new(log: Arc<Shared>, last: Version) -> Self {
        Self { log, last, is_at_end: false }
    }
}

#[async_trait]
impl LogReader for PostgresReader {
    async fn read(&mut self) -> Result<Read> {
        if std::mem::take(&mut self.is_at_end) {
            return Ok(Read::End);
        }
        let (log, after, bytes_max) = (&self.log, bigint(self.last), READ_BYTES as i64);
        let rows = log.reading.query(tables::READ, &[&log.id, &after, &bytes_max]).await?;
        let head = rows.first().ok_or_else(|| log.missing())?;
        let (trimmed, end): (i64, i64) = (head.get(1), head.get(2));
        match State::named(head.get(0)) {
            State::Filling => return Err(log.missing()),
            State::Discarded => return Err(has_moved()),
            State::Open | State::Sealed => {}
        }
        if after < trimmed {
            return Ok(Read::Gone);
        }
        if after > end {
            let problem = format!(
                "it ends at version {end}, but the database has reached {after}. PostgreSQL has \
                 lost commits, by a restore or by failing over to a standby that lagged; bring \
                 back the server or the backup that has them"
            );
            return Err(StoreError::unreadable(log.name(), problem));
        }
        let mut groups = Vec::new();
        for row in &rows {
            if let Some(header) = row.get::<_, Option<&[u8]>>(3) {
                groups.push(group_from(header, Bytes::copy_from_slice(row.get(4)), || log.name())?);
            }
        }
        groups.sort_by_key(|group| group.first);
        groups.retain(|group| {
            let follows = group.first.0 == self.last.0 + 1;
            self.last = if follows { group.last() } else { self.last };
            follows
        });
        match (groups.is_empty(), bigint(self.last) == end) {
            (true, true) => Ok(Read::End),
            (true, false) => {
                let problem = format!("the records after version {after} are missing");
                Err(StoreError::damaged(self.log.name(), problem))
            }
            (false, is_at_end) => {
                self.is_at_end = is_at_end;
                Ok(Read::Groups(groups))
            }
        }
    }
}
