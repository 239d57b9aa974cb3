//! Carries out the statements about sources, once they are authorized.

use std::collections::BTreeSet;
use std::sync::Arc;

use fulmar_catalog::{
    CatalogError, Change, MessageCounts, Source, SourceChange, SourceId, SourceOptions,
};

use super::{dead_letters, kafka};
use crate::limits::NAME_BYTES;
use crate::planning::Planner;
use crate::syntax::{NamedOptions, SourceAction, SourceStatement};
use crate::{Cause, Error, ErrorKind, Result, Rows};

/// Each takes about ten threads, and more for every broker.
const SOURCES_MAX: usize = 100;

pub(crate) async fn run(planner: &Planner<'_>, statement: SourceStatement) -> Result<Rows> {
    let exists = |name: &str| planner.catalog().source_named(name).is_some();
    match statement {
        SourceStatement::Create { name, if_not_exists, table, options } => {
            let outcome = match exists(&name) {
                true => Err(CatalogError::SourceExists(name.clone()).into()),
                false => create(planner, &name, &table, options).await,
            };
            // Another session may have created it meanwhile.
            let is_kept = |error: &Error| {
                let latest = planner.database.tables.store.current();
                let is_there = exists(&name) || latest.catalog.source_named(&name).is_some();
                if_not_exists && error.cause() == Cause::AlreadyExists && is_there
            };
            outcome.or_else(|error| if is_kept(&error) { Ok(()) } else { Err(error) })?;
        }
        SourceStatement::Alter { name, if_exists: true, .. } if !exists(&name) => {}
        SourceStatement::Alter { name, action, .. } => {
            let change = alter(planner, find(planner, &name)?, action).await?;
            planner.commit(vec![Change::Source(change)]).await?;
        }
        SourceStatement::Drop(drop) => {
            let names = BTreeSet::from_iter(&drop.names).into_iter();
            let names = names.filter(|name| !drop.if_exists || exists(name));
            let changes =
                names.map(|name| Ok(Change::Source(SourceChange::Drop(find(planner, name)?.id))));
            planner.commit(changes.collect::<Result<_>>()?).await?;
        }
    }
    planner.database.sources.attend();
    Ok(Rows::done())
}

pub(super) fn new_id(planner: &Planner) -> u64 {
    let (high, low) = planner.database.tables.store.clock().random_id().as_u64_pair();
    high ^ low
}

fn find<'a>(planner: &'a Planner, name: &str) -> Result<&'a Source> {
    planner.catalog().source_named(name).map(Arc::as_ref).ok_or_else(|| {
        Error::invalid(format!("there is no source named `{name}`; SHOW SOURCES lists them"))
    })
}

async fn create(planner: &Planner<'_>, name: &str, table: &str, given: NamedOptions) -> Result<()> {
    NAME_BYTES.check(name.len())?;
    if planner.catalog().sources().count() >= SOURCES_MAX {
        let message = format!("a database may have {SOURCES_MAX} sources; drop some");
        return Err(Error::new(ErrorKind::Exhausted, message));
    }
    let (table, mut options) = (planner.table(table)?, with(SourceOptions::default(), given)?);
    let (start, rejects) = (options.0.remove("start"), options.0.remove("dead_letters"));
    let options = kafka::checked(planner, options, table)?;
    let rejects = match rejects {
        Some(rejects) => planner.stored_name(&rejects),
        None => format!("{name}_dead_letters"),
    };
    let (dead_letters, creation) = dead_letters::table(planner, &rejects)?;
    if dead_letters == table.id {
        return Err(Error::invalid("`dead_letters` names the source's own table; name another"));
    }
    let source = Source {
        id: SourceId(new_id(planner)),
        name: name.to_owned(),
        table: table.id,
        dead_letters,
        position: kafka::locate(planner, &options, start.as_deref().unwrap_or("earliest")).await?,
        options: Arc::new(options),
        is_paused: false,
        step: 0,
        counts: MessageCounts::default(),
        advanced_at: None,
        incident: None,
    };
    let created = Change::Source(SourceChange::Create(Arc::new(source)));
    planner.commit(creation.into_iter().chain([created]).collect()).await
}

async fn alter(
    planner: &Planner<'_>,
    source: &Source,
    action: SourceAction,
) -> Result<SourceChange> {
    Ok(match action {
        SourceAction::Pause => SourceChange::Pause(source.id),
        SourceAction::Resume => SourceChange::Resume(source.id),
        SourceAction::Reset(to) => {
            SourceChange::Reset(source.id, kafka::locate(planner, &source.options, &to).await?)
        }
        SourceAction::Set(given) => {
            for (name, _) in &given {
                let remedy = match name.as_str() {
                    "start" => "use RESET TO",
                    "topic" | "dead_letters" => "drop the source and make another",
                    _ => continue,
                };
                return Err(Error::invalid(format!("`{name}` cannot be changed; {remedy}")));
            }
            let table = planner.catalog().table(source.table).ok_or(CatalogError::TableDropped)?;
            let options = kafka::checked(planner, with((*source.options).clone(), given)?, table)?;
            SourceChange::SetOptions(source.id, Arc::new(options))
        }
    })
}

/// An empty value removes its option.
fn with(mut options: SourceOptions, given: NamedOptions) -> Result<SourceOptions> {
    let mut seen = BTreeSet::new();
    for (name, value) in given {
        if !seen.insert(name.clone()) {
            return Err(Error::invalid(format!("the option `{name}` is given twice; keep one")));
        }
        options.0.insert(name, value);
    }
    options.0.retain(|_, value| !value.is_empty());
    Ok(options)
}
