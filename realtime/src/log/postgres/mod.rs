//! The log in PostgreSQL: a row in `fulmar_groups` for each group, and one in `fulmar_logs` that has
//! the log's end and its leader's lease.
//!
//! Each change is one statement, outside any transaction, that updates the row in `fulmar_logs`. So
//! that row orders appends and takeovers, and nothing stays locked while a client thinks.

mod connections;
mod leadership;
mod reader;
mod tables;
mod tls;
mod url;

use std::sync::Arc;

use async_trait::async_trait;
use connections::Connections;
use fulmar_catalog::Version;
use reader::PostgresReader;
pub(crate) use tables::State;
pub use url::LogUrl;

use super::contender::{Contender, Tenure};
use super::frame::Header;
use super::{Appended, Group, Log, LogReader, LogWriter, Movable};
use crate::{Result, StoreError, StoreOptions};

/// PostgreSQL takes no message of 1 GiB.
const PAYLOAD_BYTES_MAX: usize = 1000 << 20;

#[derive(Clone, Debug)]
pub(crate) struct PostgresLog(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    id: i64,
    /// Where the database's own storage says that the log was put.
    recorded_address: String,
    url: LogUrl,
    contender: Arc<Contender>,
    /// For appends and the lease, which must not wait behind readers.
    writing: Connections,
    reading: Connections,
}

impl PostgresLog {
    /// Connects only when it is used.
    pub fn new(url: &LogUrl, id: i64, recorded_address: &str, options: &StoreOptions) -> Self {
        Self(Arc::new(Shared {
            id,
            recorded_address: recorded_address.to_owned(),
            url: url.clone(),
            contender: Contender::new(options),
            writing: Connections::new(url),
            reading: Connections::new(url),
        }))
    }

    /// Unless they are there.
    pub async fn create_tables(&self) -> Result<()> {
        self.0.writing.query(tables::CREATE_TABLES, &[]).await.map(drop)
    }

    /// Makes an empty log that is being filled.
    pub async fn create(&self, database: &str) -> Result<()> {
        self.0.writing.query(tables::CREATE_LOG, &[&self.0.id, &database]).await.map(drop)
    }

    pub async fn state(&self) -> Result<State> {
        Ok(self.0.head().await?.0)
    }

    /// Ends the filling, so that the log can be read and led.
    pub async fn open(&self) -> Result<()> {
        self.0.writing.query(tables::OPEN, &[&self.0.id]).await.map(drop)
    }
}

impl Shared {
    fn name(&self) -> String {
        format!("log {} in {}", self.id, self.url)
    }

    fn missing(&self) -> StoreError {
        let problem = format!(
            "it is not there. This database's log was put in {}; name that with --log. If it has \
             been emptied, restore its tables fulmar_logs and fulmar_groups from a backup",
            self.recorded_address
        );
        StoreError::unreadable(self.name(), problem)
    }

    async fn delete_through(&self, version: i64) -> Result<()> {
        let mut deleted = Some(0_i64);
        while let Some(after) = deleted {
            let rows = self.reading.query(tables::DELETE, &[&self.id, &after, &version]).await?;
            deleted = rows.first().and_then(|row| row.get(0));
        }
        Ok(())
    }
}

/// Versions stay far below the limit, but for those that stand for "all".
fn bigint(version: Version) -> i64 {
    version.0.try_into().unwrap_or(i64::MAX)
}

#[async_trait]
impl Log for PostgresLog {
    fn read_after(&self, version: Version) -> Box<dyn LogReader> {
        Box::new(PostgresReader::new(self.0.clone(), version))
    }

    async fn lead(&self) -> Result<Box<dyn LogWriter>> {
        let (log, epoch) = (self.0.clone(), self.0.take_epoch(State::Open).await?);
        let tenure = log.contender.keep(Arc::new(leadership::HeldEpoch(log.clone(), epoch)));
        Ok(Box::new(PostgresWriter { log, epoch, tenure }))
    }

    async fn is_led(&self) -> Result<bool> {
        Ok(self.0.head().await?.1.is_running())
    }

    fn is_unrivalled(&self) -> bool {
        self.0.contender.holds_lease()
    }

    async fn trim(&self, version: Version) -> Result<()> {
        self.0.reading.query(tables::TRIM, &[&self.0.id, &bigint(version)]).await?;
        self.0.delete_through(bigint(version)).await
    }

    async fn sizes(&self, after: u64, cuts: &[u64]) -> Result<Vec<(u64, u64)>> {
        let bounds = [after].into_iter().chain(cuts.iter().copied());
        let firsts = Vec::from_iter(bounds.map(|bound| bigint(Version(bound + 1))));
        let rows = self.0.reading.query(tables::SIZES, &[&self.0.id, &firsts]).await?;
        let number = |row: &tokio_postgres::Row, at: usize| row.get::<_, i64>(at) as u64;
        Ok(rows.iter().map(|row| (number(row, 0), number(row, 1))).collect())
    }

    fn group_overhead_bytes(&self) -> usize {
        256
    }
}

#[async_trait]
impl Movable for PostgresLog {
    async fn seal(&self) -> Result<()> {
        match self.0.take_epoch(State::Sealed).await {
            Err(_) if self.state().await? == State::Sealed => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    async fn discard(&self) -> Result<()> {
        self.0.writing.query(tables::DISCARD, &[&self.0.id]).await?;
        self.0.delete_through(i64::MAX).await
    }

    async fn begin_filling(&self, after: Version) -> Result<()> {
        self.0.writing.query(tables::BEGIN_FILLING, &[&self.0.id, &bigint(after)]).await.map(drop)
    }

    async fn fill(&self, groups: Vec<Group>) -> Result<()> {
        let last = groups.last().map_or(0, |group| bigint(group.last()));
        let firsts = Vec::from_iter(groups.iter().map(|group| bigint(group.first)));
        let headers = Vec::from_iter(groups.iter().map(|it| Header::of(it).encode(0).to_vec()));
        let payloads = Vec::from_iter(groups.iter().map(|group| &group.payload[..]));
        let Shared { id, writing, .. } = &*self.0;
        writing.query(tables::FILL, &[id, &last, &firsts, &headers, &payloads]).await.map(drop)
    }
}

#[derive(Debug)]
struct PostgresWriter {
    log: Arc<Shared>,
    epoch: i64,
    tenure: Tenure,
}

#[async_trait]
impl LogWriter for PostgresWriter {
    async fn append(&mut self, group: Group) -> Result<Appended> {
        let (Shared { id, writing, .. }, epoch) = (&*self.log, &self.epoch);
        let (header, payload) = (Header::of(&group).encode(0), &group.payload[..]);
        if payload.len() > PAYLOAD_BYTES_MAX {
            return Err(StoreError::Invalid(format!(
                "one write holds {} bytes, and a log in PostgreSQL takes {PAYLOAD_BYTES_MAX}; \
                 divide it",
                payload.len()
            )));
        }
        let (first, last, header) = (bigint(group.first), bigint(group.last()), &header[..]);
        let added =
            writing.commit(tables::APPEND, &[id, epoch, &first, &last, &header, &payload]).await?;
        if !added.is_empty() {
            return Ok(Appended::Durably);
        }
        // Either the epoch is over, or this was a repetition and only the first reply was lost.
        let found = writing.commit(tables::READ_BACK, &[id, &first]).await;
        let found = found.map_err(StoreError::in_doubt)?.pop().ok_or_else(|| self.log.missing())?;
        match (found.get::<_, Option<i64>>(0), found.get::<_, i64>(1)) {
            (Some(writer), _) if writer == *epoch => Ok(Appended::Durably),
            (None, trimmed) if trimmed >= first => {
                Err(StoreError::InDoubt("another process took over the database".into()))
            }
            _ => Ok(Appended::Outrun),
        }
    }

    /// Any row can be trimmed by itself.
    async fn cut(&mut self, _end: Version) -> Result<()> {
        self.log.check_epoch(self.epoch).await
    }

    async fn resign(self: Box<Self>) -> Result<()> {
        self.tenure.end().await
    }
}
