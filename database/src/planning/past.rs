//! Plans against earlier versions: a whole statement, or one table or view in it.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use arrow::datatypes::{DataType, TimeUnit};
use bytesize::ByteSize;
use chrono::DateTime;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, ScalarValue, TableReference};
use datafusion::logical_expr::Expr;
use datafusion::sql::planner::SqlToRel;
use fulmar_catalog::{Rights, Version};
use fulmar_exec::{SharedSnapshot, TableSnapshots};
use fulmar_realtime::Snapshot;

use super::names::may_change;
use super::past_table::at_version;
use super::{Planner, Source, no_such_table};
use crate::syntax::{AsOf, Relation};
use crate::{Cause, Error, ErrorKind, Result};

/// The fresh rows of the versions that one statement reads may take this many times what the
/// memtables may, and one version more. They are rebuilt for it, outside the limit on queries' memory.
const MEMTABLES_MAX: usize = 2;

impl Planner<'_> {
    /// The same, but for reading this version.
    pub async fn at(self, version: Version) -> Result<Self> {
        let snapshot = self.database.tables.store.snapshot_at(version).await?;
        Ok(self.reading(snapshot))
    }

    fn reading(self, snapshot: Arc<Snapshot>) -> Self {
        let standing = self.standing.looking_back(&snapshot, self.database.tables.store.current());
        Self { snapshot, standing, ..self }
    }

    /// A planner for one of the statement's `AS OF`s. Those of one version share its snapshot.
    async fn for_clause(&self, version: Version) -> Result<Self> {
        let held = self.earlier.lock().iter().find(|it| it.version == version).cloned();
        if let Some(snapshot) = held {
            return Ok(self.again(Vec::new()).reading(snapshot));
        }
        let most =
            self.database.tables.store.options().memtable_bytes_max.saturating_mul(MEMTABLES_MAX);
        if fresh_bytes(&self.earlier.lock()) > most {
            let message = format!(
                "the versions that the statement reads hold more than {} of rows that were not yet \
                 in files; read fewer versions at once, or raise fulmar.memtable_size",
                ByteSize(most as u64)
            );
            return Err(Error::new(ErrorKind::Exhausted, message));
        }
        self.again(Vec::new()).at(version).await
    }

    /// For describing a statement, whose parameters then stand only for their types.
    pub fn with_samples(self) -> Self {
        Self { has_samples: true, ..self }
    }

    /// What the scans of its plan are to read, however late they start.
    pub fn shared_snapshot(&self) -> SharedSnapshot {
        let earlier = self.earlier.lock();
        let earlier = earlier.iter().map(|it| it.clone() as Arc<dyn TableSnapshots>);
        SharedSnapshot::of(self.snapshot.clone()).with_earlier(earlier.collect())
    }

    /// Does for a plan that is kept what planning it would: checks its `AS OF`s, and holds them.
    pub async fn revisit(&self, sources: &[Source]) -> Result<()> {
        for source in sources {
            if let Source::Past { name, version } = source {
                let past = Box::pin(self.for_clause(*version)).await?;
                past.require(name, Rights::READ)?;
                self.take_over(past);
            }
        }
        Ok(())
    }

    /// A table or a view as it was at one version. It may be kept until that expires.
    pub async fn provider_at(
        &self,
        name: &str,
        version: Version,
    ) -> Result<Arc<dyn TableProvider>> {
        let past = self.again(Vec::new()).at(version).await?;
        let name = past.stored_name(name);
        self.resolve_in(past, &name, &[]).await
    }

    pub(super) async fn resolve_past(
        &self,
        name: &str,
        as_of: &AsOf,
        views: &[&str],
    ) -> Result<Arc<dyn TableProvider>> {
        match self.version_of(as_of).await? {
            Some(version) => self.resolve_in(self.for_clause(version).await?, name, views).await,
            None => {
                Box::pin(self.resolve(&TableReference::bare(name), &Relation::Named, views)).await
            }
        }
    }

    /// The error for a name that stands for nothing.
    pub(super) fn missing(&self, name: &str) -> Error {
        let Some(version) = self.standing.past_version() else { return no_such_table(name) };
        let oldest = self.database.tables.store.current().catalog.history().oldest;
        Error::invalid(format!(
            "there was no table or view named `{name}` at version {version}; system.versions \
             shows when each was created and dropped, from the oldest that is kept, {oldest}"
        ))
        .because(Cause::NoSuchTable)
    }

    async fn resolve_in(
        &self,
        past: Self,
        name: &str,
        views: &[&str],
    ) -> Result<Arc<dyn TableProvider>> {
        let past = past.for_statement(Vec::new());
        // A view may read an earlier self, so the enclosing ones count only with their versions.
        let own = format!("{name}\0{}", past.snapshot.version);
        if views.contains(&own.as_str()) {
            return Err(Error::invalid(format!("the view `{name}` would read itself")));
        }
        let enclosing = views.iter().map(|view| if view.contains('\0') { *view } else { "" });
        let views = Vec::from_iter(enclosing.chain([own.as_str()]));
        let provider =
            Box::pin(past.resolve(&TableReference::bare(name), &Relation::Named, &views)).await?;
        let provider = at_version(provider, name, &past.snapshot, &self.database.tables.storage)?;
        self.take_over(past);
        Ok(provider)
    }

    /// Notes, as its own, all that a planner of an earlier version has relied on.
    fn take_over(&self, past: Self) {
        let version = past.snapshot.version;
        let sources = past.sources.into_inner().into_iter().map(|source| match source {
            Source::Named(name) => Source::Past { name, version },
            other => other,
        });
        self.sources.lock().extend(sources);
        self.needs.lock().extend(past.needs.into_inner());
        self.earlier.lock().extend(past.earlier.into_inner().into_iter().chain([past.snapshot]));
        self.is_large.fetch_or(past.is_large.into_inner(), Relaxed);
    }

    /// `None` if it depends on a parameter that has no value yet.
    async fn version_of(&self, as_of: &AsOf) -> Result<Option<Version>> {
        let Some(value) = self.value_of(as_of)? else { return Ok(None) };
        let (kind, text) = (value.data_type(), value.to_string());
        let refusal =
            |takes: &str| Error::invalid(format!("{takes}, not `{text}`")).because(Cause::BadValue);
        if !as_of.is_time {
            let number = text.parse().ok().filter(|_| kind.is_numeric() || kind.is_string());
            let takes = "VERSION AS OF takes the number of a version, as in system.versions";
            return number.map(|number| Some(Version(number))).ok_or_else(|| refusal(takes));
        }
        let zone = self.context.options().execution.time_zone.as_deref().unwrap_or("UTC");
        let in_zone =
            |zone: Option<&str>| DataType::Timestamp(TimeUnit::Microsecond, zone.map(Into::into));
        let instant = match kind {
            DataType::Date32 | DataType::Date64 => value.cast_to(&in_zone(None)).ok(),
            DataType::Timestamp(..) => Some(value),
            _ => Some(value).filter(|_| kind.is_string()),
        };
        let time = match instant.and_then(|it| it.cast_to(&in_zone(Some(zone))).ok()) {
            Some(ScalarValue::TimestampMicrosecond(Some(micros), _)) => {
                DateTime::from_timestamp_micros(micros)
            }
            _ => None,
        };
        let takes = "TIMESTAMP AS OF takes a time, such as now() - INTERVAL '5 minutes'";
        let time = time.ok_or_else(|| refusal(takes))?;
        Ok(Some(self.database.tables.store.version_at(time.into(), &time.to_string()).await?))
    }

    fn value_of(&self, as_of: &AsOf) -> Result<Option<ScalarValue>> {
        let names = self.names(Default::default());
        let (syntax, no_columns) = (as_of.value.as_ref().clone(), DFSchema::empty());
        let planned = SqlToRel::new(&names).sql_to_expr(syntax, &no_columns, &mut names.scope());
        let planned = planned.map_err(|cause| Error::from(cause).within("AS OF"))?;
        if may_change(&planned) {
            self.sources.lock().push(Source::Other);
        }
        if self.has_samples && planned.exists(|part| Ok(matches!(part, Expr::Placeholder(_))))? {
            return Ok(None);
        }
        Ok(Some(self.compute(|| names.evaluate(planned))?))
    }
}

/// What their memtables take, counting once the rows that they share.
fn fresh_bytes(snapshots: &[Arc<Snapshot>]) -> usize {
    let runs = snapshots.iter().flat_map(|snapshot| {
        snapshot.memtables().flat_map(move |(table, _)| snapshot.memtable(table.id))
    });
    let distinct: HashMap<_, _> = runs.map(|run| (Arc::as_ptr(run), run)).collect();
    distinct.values().map(|run| run.memory_bytes()).sum()
}
