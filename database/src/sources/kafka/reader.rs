//! Reads messages and commits them with their offsets.
//!
//! Whatever goes wrong, the remedy is the same: forget what has been read, and start again from the
//! offsets in the catalog.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::Utc;
use fulmar_catalog::{CatalogError, Change, Position, Progress, Source, SourceChange};
use fulmar_realtime::kafka::{Consumer, Inspector, Interruption, Messages, Schemas, Topic};
use fulmar_realtime::{StoreError, Transaction};

use super::convert::Converter;
use super::position::{anew, within_range};
use super::settings::Settings;
use super::{Post, SURVEY_INTERVAL, note, without_panics};
use crate::{ErrorKind, Result};

/// The wait after a failure doubles from the first of these to the second.
const RETRY_WAIT_MIN: Duration = Duration::from_millis(100);
const RETRY_WAIT_MAX: Duration = Duration::from_secs(3);

struct Reader<'a> {
    post: &'a Post,
    /// As this reader last left it.
    source: Arc<Source>,
    retry_wait: Duration,
}

pub(super) fn run(post: &Post) {
    let Some(source) = post.source() else { return };
    let mut reader = Reader { post, source, retry_wait: RETRY_WAIT_MIN };
    let mut schemas = Schemas::default();
    while let Some(source) = post.source() {
        if source.options != reader.source.options {
            schemas = Schemas::default();
        }
        reader.source = source;
        if reader.source.is_paused {
            reader.note_success();
            post.sleep_while(Duration::MAX, |now| now.is_paused);
            continue;
        }
        let Err(error) = without_panics(|| reader.read(&mut schemas)) else { continue };
        if post.stop.is_cancelled() || matches!(error.kind(), ErrorKind::Locked | ErrorKind::Closed)
        {
            return;
        }
        note(&mut post.status.lock().reading_failure, &reader.source, &error);
        post.sleep_while(reader.retry_wait, |now| now.step == reader.source.step);
        reader.retry_wait = RETRY_WAIT_MAX.min(reader.retry_wait * 2);
    }
}

impl Reader<'_> {
    /// Reads through one set of connections. Returns when the source or its topic has changed.
    fn read(&mut self, schemas: &mut Schemas) -> Result<()> {
        if !self.is_current()? {
            return Ok(());
        }
        let (settings, stop) = (Settings::new(&self.source.options)?, &self.post.stop);
        let connection = settings.connection()?;
        let mut converter = Converter::new(&settings, schemas)?;
        let inspector = Inspector::new(&connection)?;
        let topic = inspector.describe(stop)?;
        if self.source.position.topic_id.zip(topic.id).is_some_and(|(old, new)| old != new) {
            return self.commit(Transaction::default(), anew(topic)).map(drop);
        }
        let consumer = Consumer::new(&connection, topic, &self.source.position.offsets)?;
        let (mut surveyed, mut next_commit) = (Instant::now(), Instant::now());
        while self.is_current()? {
            let (messages, interruption) = consumer.gather(self.messages_max()?, next_commit, stop);
            let is_idle = messages.offsets.is_empty();
            if is_idle && interruption.is_none() && surveyed.elapsed() < SURVEY_INTERVAL {
                continue;
            }
            let offsets = if is_idle { consumer.offsets()? } else { offsets_after(&messages) };
            next_commit = Instant::now() + settings.commit_interval;
            // The client follows a topic that is made anew, at the old one's offsets and without a
            // word. So messages count only once the topic is known to have outlived them.
            let now = inspector.describe(stop)?;
            surveyed = Instant::now();
            if now.id != topic.id || !self.land(&mut converter, &messages, topic, offsets)? {
                return Ok(());
            }
            match interruption {
                Some(interruption) => return self.recover(&inspector, now, interruption),
                None if now.partitions != topic.partitions => return Ok(()),
                None => self.note_success(),
            }
        }
        Ok(())
    }

    /// Whether nothing else has changed the source. After a failure of storage it takes the lead
    /// back, which settles a commit that was in doubt. In a cluster it stops instead, and whoever is
    /// elected starts the source anew.
    fn is_current(&self) -> Result<bool> {
        let database = self.post.database()?;
        if !database.tables.store.is_leader() {
            if database.node.is_some() {
                return Err(StoreError::Closed.into());
            }
            self.post.wait_for(database.tables.store.become_leader())?;
        }
        Ok(self.post.source().is_some_and(|now| now.step == self.source.step))
    }

    /// Short messages for a wide table become many nulls.
    fn messages_max(&self) -> Result<usize> {
        const VALUES_MAX: usize = 1 << 20;
        const MESSAGES_MAX: usize = 16_384;
        let snapshot = self.post.database()?.tables.store.current();
        let columns =
            snapshot.catalog.table(self.source.table).map(|it| it.definition.columns.len());
        Ok((VALUES_MAX / columns.unwrap_or(1).max(1)).clamp(1, MESSAGES_MAX))
    }

    /// Commits the messages and the offsets after them. Says whether the source was still the same.
    fn land(
        &mut self,
        converter: &mut Converter,
        messages: &Messages,
        topic: Topic,
        mut offsets: BTreeMap<i32, i64>,
    ) -> Result<bool> {
        let known = &self.source.position;
        offsets.retain(|partition, offset| known.offsets.get(partition) < Some(&*offset));
        if offsets.is_empty() && messages.offsets.is_empty() {
            return Ok(true);
        }
        let database = self.post.database()?;
        self.post.wait_for(converter.prepare(messages))?;
        let position = Position { topic_id: topic.id, offsets };
        loop {
            let snapshot = database.tables.store.current();
            let Some(source) = snapshot.catalog.source(self.source.id) else { return Ok(false) };
            let (transaction, counts) =
                converter.convert(&database.tables, &snapshot.catalog, source, messages)?;
            drop(snapshot);
            let progress = Progress { position: position.clone(), counts, ..Progress::default() };
            match self.commit(transaction, progress)? {
                Committed::TableAltered => {}
                outcome => return Ok(outcome == Committed::Yes),
            }
        }
    }

    fn recover(&mut self, inspector: &Inspector, topic: Topic, from: Interruption) -> Result<()> {
        let (is_truncated, error) = match from {
            Interruption::Failed(error) => return Err(error.into()),
            Interruption::OutOfRange(error) => (false, error),
            Interruption::Truncated(error) => (true, error),
        };
        let progress = match within_range(inspector, topic, &self.source.position)? {
            Some(progress) => progress,
            None if is_truncated => {
                Progress { incident: Some(error.to_string()), ..Progress::default() }
            }
            None => return Err(error.into()),
        };
        self.commit(Transaction::default(), progress).map(drop)
    }

    fn commit(
        &mut self,
        mut transaction: Transaction,
        mut progress: Progress,
    ) -> Result<Committed> {
        let (database, incident) = (self.post.database()?, progress.incident.clone());
        let (source, after) = (self.source.id, self.source.step);
        progress.at = Utc::now().timestamp_micros();
        let advance = SourceChange::Advance { source, after, progress };
        transaction.changes.insert(0, Change::Source(advance));
        let store = &database.tables.store;
        let committed = self.post.wait_for(async {
            match store.commit(transaction).await {
                Ok(_) => Ok(Committed::Yes),
                Err(StoreError::Catalog(CatalogError::Altered(_))) => Ok(Committed::TableAltered),
                Err(StoreError::Catalog(
                    CatalogError::SourceMoved | CatalogError::SourceDropped,
                )) => Ok(Committed::SourceChanged),
                Err(error) => Err(error),
            }
        })?;
        if committed != Committed::Yes {
            return Ok(committed);
        }
        if let Some(incident) = incident {
            tracing::error!(source = self.source.name, "{incident}");
        }
        // A later step is another's doing, and may have moved the offsets.
        match self.post.source().filter(|now| now.step == after + 1) {
            Some(now) => self.source = now,
            None => return Ok(Committed::SourceChanged),
        }
        Ok(Committed::Yes)
    }

    fn note_success(&mut self) {
        self.post.status.lock().reading_failure = None;
        self.retry_wait = RETRY_WAIT_MIN;
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Committed {
    Yes,
    /// The messages must be converted again.
    TableAltered,
    /// Reading must start again.
    SourceChanged,
}

fn offsets_after(messages: &Messages) -> BTreeMap<i32, i64> {
    let (mut offsets, mut end) = (BTreeMap::new(), 0);
    for run in messages.partitions.values().chunk_by(PartialEq::eq) {
        end += run.len();
        offsets.insert(run[0], messages.offsets.value(end - 1) + 1);
    }
    offsets
}
