//! `system.views`: how much each materialized view has absorbed.

use arrow::array::RecordBatch;
use datafusion::common::Result;
use fulmar_catalog::{Coverage, MaterializedView, Table};
use fulmar_provider::ViewSize;

use super::compactions::may_read;
use super::{Listing, batch};
use crate::materialized::present_query;
use crate::planning::Planner;

struct Listed<'a> {
    view: &'a MaterializedView,
    base: &'a Table,
    hidden: &'a Table,
    coverage: &'a Coverage,
    size: ViewSize,
}

pub(super) fn views(planner: &Planner) -> Result<RecordBatch> {
    let (snapshot, catalog) = (planner.snapshot(), planner.catalog());
    let views = catalog.materialized_views().filter(|view| planner.may_see(&view.name));
    let views = views.filter_map(|view| {
        let (base, hidden) = (catalog.table(view.base)?, catalog.table(view.id)?);
        let (coverage, size) = (catalog.coverage(view.id)?, ViewSize::of(catalog, view));
        // The numbers tell of the table's rows.
        planner.may_see(&base.name).then_some(Listed { view, base, hidden, coverage, size })
    });
    let views = Listing(views.collect::<Vec<_>>());
    let uncovered_files = |it: &Listed| it.coverage.uncovered().count() as u64;
    let error = |it: &Listed| {
        let plans = planner.database.plans_of(it.view, &it.base.definition);
        let unplanned = plans.and_then(|plans| plans.analyzed.clone()).err();
        let failure = || it.coverage.failures().values().next().cloned();
        let error = unplanned.map(|error| error.to_string()).or_else(failure);
        error.filter(|_| may_read(planner, it.base.id))
    };
    batch([
        ("view_name", views.text(|it| Some(&it.view.name))),
        ("table_name", views.text(|it| Some(&it.base.name))),
        ("covered_rows", views.count(|it| it.size.covered_rows)),
        ("uncovered_rows", views.count(|it| snapshot.live_rows(it.base.id) - it.size.covered_rows)),
        ("covered_files", views.count(|it| it.base.files.size() as u64 - uncovered_files(it))),
        ("uncovered_files", views.count(uncovered_files)),
        ("parts", views.count(|it| it.coverage.outermost().count() as u64)),
        ("part_rows", views.count(|it| it.size.part_rows)),
        ("files", views.count(|it| it.hidden.files.size() as u64)),
        ("file_bytes", views.count(|it| it.hidden.files.values().map(|file| file.bytes).sum())),
        ("sort_by", views.text(|it| it.view.query.sort_by.as_ref())),
        ("query", views.text(|it| Some(present_query(catalog, it.view)))),
        ("error", views.text(error)),
    ])
}
