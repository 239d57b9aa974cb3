//! `CREATE`, `DROP` and `REFRESH MATERIALIZED VIEW`.

use fulmar_catalog::{Change, MaterializedView, Rights, Scope};

use super::definition::materialize;
use crate::cluster::Order;
use crate::planning::{Planner, no_such_table};
use crate::statements::views;
use crate::syntax::{CreateView, Drop, NamedOptions};
use crate::{Error, Result, Rows};

/// It builds nothing: the view is right at once, and upkeep fills it.
pub(crate) async fn create(
    planner: &Planner<'_>,
    create: CreateView,
    options: NamedOptions,
) -> Result<Rows> {
    let define =
        async { materialize(planner, &create.name, create.query.clone(), options).await.map(Some) };
    views::create_with(planner, &create, removal_by_name, define).await
}

pub(crate) async fn drop(planner: &Planner<'_>, drop: Drop) -> Result<Rows> {
    views::drop_with(planner, drop, removal_by_name).await
}

fn removal_by_name(planner: &Planner, name: &str) -> Result<Change> {
    named(planner, name).map(removal)
}

pub(crate) async fn refresh(planner: &Planner<'_>, name: &str) -> Result<Rows> {
    let view = named(planner, name)?;
    if planner.standing.has_created(&Scope::View(name.to_owned())) {
        return Err(Error::invalid(format!("`{name}` is not committed yet; COMMIT first")));
    }
    // An error may quote a row.
    if let Some(base) = planner.catalog().table(view.base) {
        planner.require(&base.name, Rights::READ)?;
    }
    planner.database.order(Order::Refresh(view.base, name.to_owned())).await?;
    Ok(Rows::done())
}

pub(crate) fn removal(view: &MaterializedView) -> Change {
    Change::DropView { name: view.name.clone() }
}

fn named<'a>(planner: &'a Planner, name: &str) -> Result<&'a MaterializedView> {
    let catalog = planner.catalog();
    let kind = match catalog.materialized_view(name) {
        Some(view) => return Ok(view.as_ref()),
        None if catalog.view(name).is_some() => "an ordinary view",
        None if planner.is_taken(name) => "a table",
        None => return Err(no_such_table(name)),
    };
    Err(Error::invalid(format!("`{name}` is {kind}, and this needs a materialized view")))
}
