//! `CREATE VIEW` and `DROP VIEW`. A view is stored as its text, and planned where it is used.

use std::collections::BTreeSet;

use fulmar_catalog::{Change, Scope};

use super::create_unless_taken;
use crate::planning::Planner;
use crate::syntax::{CreateView, Drop};
use crate::{Error, Result, Rows};

/// The change that removes the view of this name, if it is of the right kind.
type Removal = fn(&Planner, &str) -> Result<Change>;

pub(crate) async fn create(planner: &Planner<'_>, create: CreateView) -> Result<Rows> {
    let check = async {
        let plan = planner.plan_view(&create.query, &[&create.name]).await?;
        let state = &planner.context.state;
        state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
        Ok(None)
    };
    create_with(planner, &create, removal, check).await
}

/// `define` checks the query, and gives any change that goes with the view's creation.
pub(crate) async fn create_with(
    planner: &Planner<'_>,
    CreateView { name, if_taken, query }: &CreateView,
    removal: Removal,
    define: impl Future<Output = Result<Option<Change>>>,
) -> Result<Rows> {
    create_unless_taken(planner, name, *if_taken, async {
        let mut changes = Vec::new();
        if planner.is_taken(name) {
            changes.push(removal(planner, name)?);
        }
        changes.push(Change::CreateView { name: name.clone(), query: query.clone() });
        changes.extend(define.await?);
        changes.extend(planner.requester().claim(Scope::View(name.clone())));
        planner.commit(changes).await?;
        Ok(Rows::done())
    })
    .await
}

pub(crate) async fn drop(planner: &Planner<'_>, drop: Drop) -> Result<Rows> {
    drop_with(planner, drop, removal).await
}

pub(crate) async fn drop_with(planner: &Planner<'_>, drop: Drop, removal: Removal) -> Result<Rows> {
    let names: BTreeSet<_> = drop.names.iter().collect();
    let names = names.into_iter().filter(|name| !drop.if_exists || planner.is_taken(name));
    planner.commit(names.map(|name| removal(planner, name)).collect::<Result<_>>()?).await?;
    Ok(Rows::done())
}

fn removal(planner: &Planner, name: &str) -> Result<Change> {
    match planner.catalog().table_named(name) {
        Some(_) => Err(Error::invalid(format!("`{name}` is a table, and this needs a view"))),
        None if planner.catalog().materialized_view(name).is_some() => {
            Err(Error::invalid(format!("`{name}` is a materialized view; write MATERIALIZED VIEW")))
        }
        None => Ok(Change::DropView { name: name.to_owned() }),
    }
}
