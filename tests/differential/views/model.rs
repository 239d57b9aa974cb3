//! The rows that a table should have, kept by stock DataFusion.

use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, UInt64Array};
use datafusion::arrow::compute::{cast, concat_batches};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::prelude::SessionContext;

use crate::differential::changes::reference;

/// One value of `a` has two rows here, and one has none.
pub const DIMENSION: &str = "CREATE TABLE d AS SELECT * FROM
    (VALUES (0, 'zero'), (1, 'odd'), (1, 'one'), (3, 'odd'), (9, NULL), (NULL, 'none')) v (id, name)";

pub const KEY_OPTIONS: &str = "key = 'a, at, b, c', merge = 'v sum, w max, m sum'";

const MERGED: &str = "SELECT at, a, b, c, sum(v), max(w), sum(m), last_value(f ORDER BY position)
                      FROM t GROUP BY 1, 2, 3, 4";

#[derive(Clone)]
pub struct Model {
    pub rows: RecordBatch,
    /// Whether the table has the [`KEY_OPTIONS`].
    pub is_keyed: bool,
}

impl Model {
    /// With the rows as `t`, and the dimension table.
    pub async fn context(&self) -> SessionContext {
        let context = reference(&self.rows);
        context.sql(DIMENSION).await.unwrap();
        context
    }

    pub async fn insert(&mut self, rows: &RecordBatch) {
        let schema = self.rows.schema();
        self.rows = concat_batches(&schema, [&self.rows, &conformed(rows, &schema)]).unwrap();
        if self.is_keyed {
            let (mut fields, mut columns) =
                (schema.fields().to_vec(), self.rows.columns().to_vec());
            fields.push(Field::new("position", DataType::UInt64, false).into());
            columns.push(Arc::new(UInt64Array::from_iter_values(0..self.rows.num_rows() as u64)));
            let deltas = RecordBatch::try_new(Schema::new(fields).into(), columns).unwrap();
            self.rows = select(&deltas, MERGED, &schema).await;
        }
    }

    /// Takes the rows of a query of `t` in place of its own.
    pub async fn replace(&mut self, sql: &str) {
        self.rows = select(&self.rows, sql, &self.rows.schema()).await;
    }

    pub fn retype(&mut self, column: &str, to: DataType) {
        let (schema, retyped) = (self.rows.schema(), Arc::new(Field::new(column, to, true)));
        let fields =
            schema.fields().iter().map(|it| if it.name() == column { &retyped } else { it });
        self.rows = conformed(&self.rows, &Schema::new(Vec::from_iter(fields.cloned())).into());
    }
}

async fn select(rows: &RecordBatch, sql: &str, schema: &SchemaRef) -> RecordBatch {
    let batches = reference(rows).sql(sql).await.unwrap().collect().await.unwrap();
    let batches = Vec::from_iter(batches.iter().map(|batch| conformed(batch, schema)));
    concat_batches(schema, &batches).unwrap()
}

pub fn conformed(rows: &RecordBatch, schema: &SchemaRef) -> RecordBatch {
    let columns = rows.columns().iter().zip(schema.fields());
    let columns = columns.map(|(array, field)| cast(array, field.data_type()).unwrap());
    RecordBatch::try_new(schema.clone(), columns.collect()).unwrap()
}
