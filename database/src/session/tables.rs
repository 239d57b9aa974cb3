//! Lists tables.

use arrow::datatypes::SchemaRef;

use super::Session;
use crate::database::Call;
use crate::materialized::present_query;
use crate::planning::Planner;
use crate::stack::poll_with_room;
use crate::{Result, Rows};

/// A table or a view.
#[derive(Clone, Debug)]
pub struct TableInfo {
    pub name: String,
    /// It is empty for a view that no longer plans.
    pub schema: SchemaRef,
    /// A view's query.
    pub view: Option<String>,
    pub is_materialized: bool,
    /// For each column, the SQL of its default.
    pub defaults: Vec<Option<String>>,
    /// Zero for a view.
    pub rows: u64,
}

impl Session {
    /// The tables and views that the session may see, by name.
    #[inline(never)]
    pub fn tables(&self) -> Call<'_, Vec<TableInfo>> {
        Box::pin(async move {
            let planner = self.planner().await?;
            let mut all = Vec::new();
            for table in planner.catalog().tables().filter(|table| planner.may_see(&table.name)) {
                let columns = table.definition.columns.iter();
                all.push(TableInfo {
                    name: table.name.clone(),
                    schema: table.definition.schema(),
                    view: None,
                    is_materialized: false,
                    defaults: columns.map(|column| column.default.clone()).collect(),
                    rows: planner.snapshot().live_rows(table.id),
                });
            }
            for (name, query) in planner.catalog().views().filter(|(name, _)| planner.may_see(name))
            {
                let schema = schema_of(&planner, name).await.unwrap_or(Rows::done().schema());
                let stored = planner.catalog().materialized_view(name);
                let query =
                    stored.map_or(query.to_owned(), |it| present_query(planner.catalog(), it));
                let (name, view, is_materialized) =
                    (name.to_owned(), Some(query), stored.is_some());
                let defaults = vec![None; schema.fields().len()];
                all.push(TableInfo { name, schema, view, is_materialized, defaults, rows: 0 });
            }
            all.sort_unstable_by(|one, other| one.name.cmp(&other.name));
            Ok(all)
        })
    }

    /// The columns of a table or view.
    #[inline(never)]
    pub fn table_schema<'a>(&'a self, name: &'a str) -> Call<'a, SchemaRef> {
        Box::pin(async move { schema_of(&self.planner().await?, name).await })
    }

    /// While this stays the same, so do the tables' columns, the views, and the user's rights.
    #[inline(never)]
    pub fn catalog_version(&self) -> Call<'_, u64> {
        Box::pin(async move { Ok(self.planner().await?.snapshot().catalog_version.0) })
    }
}

async fn schema_of(planner: &Planner<'_>, name: &str) -> Result<SchemaRef> {
    let table = planner.catalog().table_named(&planner.stored_name(name));
    // Those who may only write need the columns too.
    if let Some(table) = table.filter(|table| planner.may_see(&table.name)) {
        return Ok(table.definition.schema());
    }
    let provider = poll_with_room(planner.provider(name)).await?;
    Ok(match provider.get_logical_plan() {
        Some(view) => planner.analyze(view.into_owned())?.schema().inner().clone(),
        None => provider.schema(),
    })
}
