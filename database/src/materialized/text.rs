//! A view as SQL that would make it again today.

use fulmar_catalog::{Catalog, MaterializedView};
use itertools::Itertools;

use crate::planning::Planner;
use crate::settings::TIME_ZONE;
use crate::syntax::quote;

pub(crate) fn create_text(planner: &Planner, view: &MaterializedView) -> String {
    let zone = view.query.settings.iter().find(|(name, _)| name == TIME_ZONE).map(|(_, zone)| zone);
    let zone =
        zone.filter(|zone| planner.context.options().execution.time_zone.as_ref() != Some(*zone));
    let options = [("sort_by", view.query.sort_by.as_ref()), ("time_zone", zone)].into_iter();
    let options = options
        .filter_map(|(name, text)| Some(format!("{name} = '{}'", text?.replace('\'', "''"))))
        .join(", ");
    let options = if options.is_empty() { options } else { format!(" WITH ({options})") };
    let query = present_query(planner.catalog(), view);
    format!("CREATE MATERIALIZED VIEW {}{options} AS {query}", quote(&view.name))
}

/// The query. If its table has changed since, a `WITH` before it gives that as it was.
pub(crate) fn present_query(catalog: &Catalog, view: &MaterializedView) -> String {
    let query = &view.query;
    let Some(base) = catalog.table(view.base) else { return query.text.clone() };
    let name_now =
        |id| base.definition.position(id).map(|at| base.definition.columns[at].field.name());
    let mut used = query.columns.iter().filter(|column| column.is_used);
    let takes_new_columns = used.clone().count() == query.columns.len()
        && query.columns.len() < base.definition.columns.len()
        && query.text.replace("(*)", "").contains('*');
    if base.name == query.table
        && !takes_new_columns
        && used.all(|column| name_now(column.id) == Some(&column.name))
    {
        return query.text.clone();
    }
    let columns = query.columns.iter().map(|column| match name_now(column.id) {
        Some(now) if *now == column.name => quote(now),
        now => {
            format!("{} AS {}", now.map_or("NULL".to_owned(), |it| quote(it)), quote(&column.name))
        }
    });
    let columns = columns.collect_vec().join(", ");
    let (then, now, name) = (quote(&query.table), quote(&base.name), quote(&view.name));
    format!("WITH {then} AS (SELECT {columns} FROM {now}) SELECT * FROM ({}) AS {name}", query.text)
}
