//! What ties a token to one query of one database.

use itertools::Itertools;

use super::hash;
use crate::Result;
use crate::planning::{Planner, Source};

/// Those that can change an answer. Servers may differ in the others, such as the number of threads.
const SETTINGS: [&str; 3] = [
    "datafusion.execution.time_zone",
    "datafusion.execution.enable_ansi_mode",
    "datafusion.sql_parser.",
];

/// Of the text, the parameters and the settings.
pub(super) fn of_request(planner: &Planner, text: &str) -> Result<u64> {
    let mut parts = vec![text.trim().trim_end_matches(';').to_owned()];
    for value in planner.parameters() {
        let hashed = hash::of_rows(&[value.to_array()?])?.value(0);
        parts.push(format!("{} {hashed}", value.data_type()));
    }
    let entries = planner.context.options().entries().into_iter();
    let entries = entries.filter(|entry| SETTINGS.iter().any(|name| entry.key.starts_with(name)));
    parts.extend(entries.map(|entry| entry.value.unwrap_or_default()));
    Ok(of_parts(parts))
}

/// Of all that the planner has looked up. Tables' ids are random, so no other database has them.
pub(super) fn of_tables(planner: &Planner) -> u64 {
    let catalog = planner.catalog();
    let identity = |name: &str| {
        let id = catalog.table_named(name).map(|table| table.id);
        let id = id.or_else(|| catalog.materialized_view(name).map(|view| view.id));
        id.map(|id| id.0.to_string()).or_else(|| catalog.view(name).map(str::to_owned))
    };
    let parts = planner.sources().into_iter().filter_map(|source| match source {
        Source::Named(name) => identity(&name),
        Source::Past { name, version } => Some(format!("{:?} at {version}", identity(&name))),
        Source::Other => None,
    });
    of_parts(parts.sorted().dedup())
}

fn of_parts(parts: impl IntoIterator<Item = String>) -> u64 {
    let hashes = parts.into_iter().flat_map(|part| hash::of_bytes(part.as_bytes()).to_le_bytes());
    hash::of_bytes(&Vec::from_iter(hashes))
}
