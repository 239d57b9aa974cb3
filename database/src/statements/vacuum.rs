//! `VACUUM`.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};

use crate::cluster::Order;
use crate::planning::Planner;
use crate::syntax::Vacuum;
use crate::system::{Listing, batch};
use crate::upkeep::Vacuumed;
use crate::{Error, Result, Rows};

const BEYOND_REACH: &str = "backups, exports, files that were registered earlier, and a bucket's \
                            older object versions keep what they hold";

/// It takes the planner, whose snapshot would keep the very files that are to go.
pub(crate) async fn vacuum(planner: Planner<'_>, statement: Vacuum) -> Result<Rows> {
    if planner.standing.transaction().is_some() {
        return Err(Error::invalid("VACUUM cannot run in a transaction; COMMIT first"));
    }
    let table =
        statement.table.map(|name| planner.table(&name).map(|table| table.id)).transpose()?;
    let (database, warrant) = (planner.database, planner.take_warrant());
    drop(planner);
    let done = database.order(Order::Vacuum(table, statement.retain)).await?.vacuumed;
    Ok(Rows::from_batch(listing(&done)?).resting_on(warrant))
}

pub(crate) fn listing(done: &Vacuumed) -> Result<RecordBatch> {
    let mut rows = vec![
        (
            "rewritten",
            Some(done.rewritten),
            "written again without deleted rows and dropped columns",
        ),
        ("deleted", Some(done.deleted), "removed from storage"),
    ];
    let remaining = [
        ("retained", done.retained, "kept for old versions; RETAIN 0 HOURS deletes them"),
        (
            "held",
            done.held,
            "a running query, write or open transaction has them; VACUUM again later",
        ),
        (
            "other tables",
            done.elsewhere,
            "still hold deleted rows or dropped columns; run VACUUM without a table",
        ),
    ];
    let remaining = remaining.into_iter().filter(|(_, files, _)| *files > 0);
    rows.extend(remaining.map(|(outcome, files, detail)| (outcome, Some(files), detail)));
    rows.extend(done.registered.iter().map(|url| ("registered", Some(1), url.as_str())));
    rows.push(("out of reach", None, BEYOND_REACH));
    let files = Int64Array::from_iter(rows.iter().map(|(_, files, _)| files.map(|n| n as i64)));
    let rows = Listing(rows);
    Ok(batch([
        ("outcome", rows.text(|(outcome, ..)| Some(outcome))),
        ("files", Arc::new(files)),
        ("detail", rows.text(|(.., detail)| Some(detail))),
    ])?)
}
