//! `CREATE VIEW` and `DROP VIEW`. A view is stored as its text, and planned where it is used.

use std::collections::BTreeSet;

use fulmar_catalog::{Change, Scope};

use super::create_unless_taken;
use crate::planning::Planner;
use crate::syntax::{CreateView, Drop};
use crate::{Error, Result, Rows};

pub(crate) async fn create(planner: &Planner<'_>, create: CreateView) -> Result<Rows> {
    let CreateView { name, if_taken, query } = create;
    create_unless_taken(planner, &name, if_taken, async {
        let mut changes = Vec::new();
        if planner.is_taken(&name) {
            changes.push(removal(planner, &name)?);
        }
        let plan = planner.plan_view(&query, &[&name]).await?;
        let state = &planner.context.state;
        state.analyzer().execute_and_check(plan, state.config_options(), |_, _| {})?;
        changes.push(Change::CreateView { name: name.clone(), query });
        changes.extend(planner.requester().claim(Scope::View(name.clone())));
        planner.commit(changes).await?;
        Ok(Rows::done())
    })
    .await
}

pub(crate) async fn drop(planner: &Planner<'_>, drop: Drop) -> Result<Rows> {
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
