//! The table that the clients use, and the model's edits as real calls.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{
    ArrayRef, AsArray, Int64Array, RecordBatch, TimestampMicrosecondArray,
};
use datafusion::arrow::datatypes::Int64Type;
use fulmar::{Outcome, Result, Session};

use super::model::{Edit, Rows};
use super::world::START;

/// It only inserts, and its rows are nearly as old as the table's `ttl`.
pub const EXPIRING_WRITER: usize = 0;
/// When they expire.
pub const EXPIRY: Duration = Duration::from_secs(20);
const TTL: Duration = Duration::from_secs(24 * 3600);

pub const SELECT: &str = "SELECT writer, id, value, passes FROM t";

#[derive(Clone, Copy, Debug)]
pub struct Table {
    pub layout: &'static str,
    pub expires: bool,
    /// Each row is counted in `passes` when it goes through `compact_with`.
    pub transforms: bool,
}

impl Table {
    pub fn create(&self) -> String {
        let mut options = vec!["time_column = 'at'"];
        options.extend(Some(self.layout).filter(|layout| !layout.is_empty()));
        options.extend(self.expires.then_some("ttl = '1 day'"));
        options.extend(self.transforms.then_some(
            "compact_with = 'SELECT writer, id, value, passes + 1 AS passes, at FROM rows', \
             compact_after = '10 seconds'",
        ));
        format!(
            "CREATE TABLE IF NOT EXISTS t \
             (writer BIGINT, id BIGINT, value BIGINT, passes BIGINT, at TIMESTAMP(6)) WITH ({})",
            options.join(", ")
        )
    }
}

pub fn batch(writer: usize, ids: Range<i64>) -> RecordBatch {
    let rows = (ids.end - ids.start) as usize;
    let same = |value| Arc::new(Int64Array::from_value(value, rows)) as ArrayRef;
    let at = if writer == EXPIRING_WRITER { START + EXPIRY - TTL } else { START };
    let columns = [
        ("writer", same(writer as i64)),
        ("id", Arc::new(Int64Array::from_iter_values(ids))),
        ("value", same(0)),
        ("passes", same(0)),
        ("at", Arc::new(TimestampMicrosecondArray::from_value(at.as_micros() as i64, rows))),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

/// Runs a statement to its end, and returns the number of rows that it affected.
pub async fn execute(session: &Session, sql: &str) -> Result<u64> {
    let rows = session.sql(sql).await?;
    let count = if let Outcome::Count(count) = rows.outcome() { count } else { 0 };
    rows.into_batches().await.map(|_| count)
}

pub fn statement(writer: usize, edit: &Edit) -> String {
    let condition = |remainder| format!("writer = {writer} AND id % 3 = {remainder}");
    match edit {
        Edit::Insert(ids) => {
            let row = |id| format!("({writer}, {id}, 0, 0, '2100-01-01T00:00:00')");
            format!("INSERT INTO t VALUES {}", Vec::from_iter(ids.clone().map(row)).join(", "))
        }
        Edit::Delete(remainder) => format!("DELETE FROM t WHERE {}", condition(remainder)),
        Edit::Update(remainder) => {
            format!("UPDATE t SET value = value + 1 WHERE {}", condition(remainder))
        }
    }
}

/// Each writer's rows in an answer to [`SELECT`]. Every row must have had one of these `passes`.
pub fn rows_by_writer(batches: &[RecordBatch], writers: usize, passes: Range<i64>) -> Vec<Rows> {
    let mut rows = vec![Rows::new(); writers];
    for batch in batches {
        let columns = [0, 1, 2, 3].map(|at| batch.column(at).as_primitive::<Int64Type>());
        for row in 0..batch.num_rows() {
            let [writer, id, value, count] = columns.map(|column| column.value(row));
            let earlier = rows[writer as usize].insert(id, value);
            assert!(earlier.is_none(), "row {id} of writer {writer} is doubled");
            assert!(passes.contains(&count), "row {id} of writer {writer} had {count} transforms");
        }
    }
    rows
}
