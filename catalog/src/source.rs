//! Sources, which stream a Kafka topic into a table, and how far each has read. These types are a
//! stored format: see [`crate::stored`] before changing them.
//!
//! Every change to a source raises its `step`, and a batch of messages commits only if the source is
//! still at the step at which they were read. So no batch lands twice, or after a pause or a reset.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Catalog, CatalogError, Change, Scope, SourceId, TableId};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub id: SourceId,
    pub name: String,
    pub table: TableId,
    pub dead_letters: TableId,
    pub options: Arc<SourceOptions>,
    pub is_paused: bool,
    pub step: u64,
    pub position: Position,
    pub counts: MessageCounts,
    /// When it last advanced, in microseconds since 1970.
    pub advanced_at: Option<i64>,
    /// The last loss that it read on from. Resuming or resetting it clears this.
    pub incident: Option<Incident>,
}

/// By name, as the user gave them. Some are passwords.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceOptions(pub BTreeMap<String, String>);

/// A place in a topic.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    /// Tells the topic from an earlier one of its name. Brokers before Kafka 2.8 give none.
    pub topic_id: Option<u128>,
    /// The next offset to read, by partition. Any other partition is read from its start.
    pub offsets: BTreeMap<i32, i64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MessageCounts {
    pub rows: u64,
    pub dead_letters: u64,
    pub tombstones: u64,
    /// Offsets that the brokers deleted before they were read.
    pub lost: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Incident {
    /// Microseconds since 1970.
    pub at: i64,
    pub message: String,
}

/// What one record adds to a source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// It has only the offsets that moved.
    pub position: Position,
    /// Whether the earlier offsets were those of another topic.
    pub starts_anew: bool,
    pub counts: MessageCounts,
    /// Microseconds since 1970.
    pub at: i64,
    pub incident: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SourceChange {
    Create(Arc<Source>),
    Drop(SourceId),
    Pause(SourceId),
    Resume(SourceId),
    SetOptions(SourceId, Arc<SourceOptions>),
    Reset(SourceId, Position),
    /// Hands a table's sources to the table that the same record puts in its place.
    Redirect {
        from: TableId,
        to: TableId,
    },
    /// Goes with the rows of some messages, which were read at step `after`.
    Advance {
        source: SourceId,
        after: u64,
        progress: Progress,
    },
}

impl SourceOptions {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }
}

impl fmt::Debug for SourceOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}

impl Change {
    /// Whether nothing that is worked out from the catalog, such as a plan, depends on it.
    pub fn is_quiet(&self) -> bool {
        matches!(
            self,
            Self::Source(SourceChange::Advance { .. })
                | Self::Delete { .. }
                | Self::ExpectColumns { .. }
                | Self::ExpectDeleted { .. }
                | Self::History(_)
        )
    }
}

impl Source {
    fn advance(&mut self, progress: &Progress) {
        let Progress { position, starts_anew, counts, at, incident } = progress;
        if *starts_anew {
            self.position = Position::default();
        }
        self.position.topic_id = position.topic_id.or(self.position.topic_id);
        self.position.offsets.extend(&position.offsets);
        self.counts.rows += counts.rows;
        self.counts.dead_letters += counts.dead_letters;
        self.counts.tombstones += counts.tombstones;
        self.counts.lost += counts.lost;
        self.advanced_at = Some(*at);
        if let Some(message) = incident {
            self.incident = Some(Incident { at: *at, message: message.clone() });
        }
    }
}

impl Catalog {
    pub fn source(&self, id: SourceId) -> Option<&Arc<Source>> {
        self.sources.get(&id)
    }

    pub fn source_named(&self, name: &str) -> Option<&Arc<Source>> {
        self.sources().find(|source| source.name == name)
    }

    pub fn sources(&self) -> impl Iterator<Item = &Arc<Source>> {
        self.sources.values()
    }

    /// The change that keeps a table's sources when it is replaced, if it has any. It goes first.
    pub fn redirection(&self, from: TableId, to: TableId) -> Option<Change> {
        let has_sources = self.sources().any(|source| source.table == from);
        has_sources.then_some(Change::Source(SourceChange::Redirect { from, to }))
    }

    pub(crate) fn change_source(&mut self, change: &SourceChange) -> Result<(), CatalogError> {
        match change {
            SourceChange::Create(source) => {
                self.check_exists(&Scope::Table(source.table))?;
                self.check_exists(&Scope::Table(source.dead_letters))?;
                if self.source_named(&source.name).is_some() {
                    return Err(CatalogError::SourceExists(source.name.clone()));
                }
                self.sources.insert_mut(source.id, source.clone());
            }
            SourceChange::Drop(id) => {
                self.step(*id)?;
                self.sources.remove_mut(id);
            }
            SourceChange::Pause(id) => self.step(*id)?.is_paused = true,
            SourceChange::Resume(id) => {
                let source = self.step(*id)?;
                (source.is_paused, source.incident) = (false, None);
            }
            SourceChange::SetOptions(id, options) => self.step(*id)?.options = options.clone(),
            SourceChange::Reset(id, position) => {
                let source = self.step(*id)?;
                (source.position, source.incident) = (position.clone(), None);
            }
            SourceChange::Redirect { from, to } => {
                for id in self.sources_into(*from) {
                    self.step(id)?.table = *to;
                }
            }
            SourceChange::Advance { source, after, progress } => {
                let source = self.step(*source)?;
                if source.step != after + 1 {
                    return Err(CatalogError::SourceMoved);
                }
                source.advance(progress);
            }
        }
        Ok(())
    }

    /// A table's sources go with it, but a source cannot do without its dead letters.
    pub(crate) fn drop_sources_of(&mut self, table: TableId) -> Result<(), CatalogError> {
        for id in self.sources_into(table) {
            self.sources.remove_mut(&id);
        }
        match self.sources().find(|source| source.dead_letters == table) {
            Some(source) => Err(CatalogError::HoldsDeadLetters(source.name.clone())),
            None => Ok(()),
        }
    }

    fn sources_into(&self, table: TableId) -> Vec<SourceId> {
        self.sources().filter(|source| source.table == table).map(|source| source.id).collect()
    }

    /// The source, at its next step.
    fn step(&mut self, id: SourceId) -> Result<&mut Source, CatalogError> {
        let source = Arc::make_mut(self.sources.get_mut(&id).ok_or(CatalogError::SourceDropped)?);
        source.step += 1;
        Ok(source)
    }
}
