//! Random writes, made both to the table and to its model.

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::DataType;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::Trial;
use super::model::conformed;
use crate::differential::write_parquet;

/// Each leaves most rows as they are.
const CONDITIONS: [&str; 7] = [
    "v % 17 = 3",
    "v > 990",
    "a = 1 AND c",
    "b IS NULL AND v < 300",
    "date_part('hour', at) = 2 AND a = 0",
    "w > 1000000000",
    "false",
];

/// A column and its new value. The first three are outside the aggregating table's key.
const UPDATES: [(&str, &str); 6] = [
    ("v", "v - 7"),
    ("w", "NULL"),
    ("m", "m + 1"),
    ("a", "3"),
    ("b", "upper(b)"),
    ("at", "at + INTERVAL '5 hours'"),
];

/// The first four only ever widen.
const TYPES: [(&str, &str, DataType); 7] = [
    ("v", "BIGINT", DataType::Int64),
    ("a", "BIGINT", DataType::Int64),
    ("w", "BIGINT", DataType::Int64),
    ("m", "DECIMAL(20, 3)", DataType::Decimal128(20, 3)),
    ("v", "SMALLINT", DataType::Int16),
    ("a", "TINYINT", DataType::Int8),
    ("f", "REAL", DataType::Float32),
];

impl Trial {
    /// One that a transaction may make too.
    pub(super) async fn change_rows(&mut self) {
        let condition = CONDITIONS.choose(&mut self.random).unwrap();
        match self.random.random_range(0..4) {
            0 => {
                self.run(&format!("DELETE FROM t WHERE {condition}")).await;
                self.model
                    .replace(&format!("SELECT * FROM t WHERE ({condition}) IS NOT TRUE"))
                    .await;
            }
            1 => {
                let updates = &UPDATES[..if self.model.is_keyed { 3 } else { UPDATES.len() }];
                let (column, value) = updates.choose(&mut self.random).unwrap();
                self.run(&format!("UPDATE t SET {column} = {value} WHERE {condition}")).await;
                let new = format!("CASE WHEN {condition} THEN {value} ELSE {column} END");
                self.model.replace(&format!("SELECT * REPLACE ({new} AS {column}) FROM t")).await;
            }
            _ => {
                let file = self.new_file().await;
                self.run(&format!("INSERT INTO t SELECT * FROM {file}")).await;
            }
        }
    }

    pub(super) async fn insert(&mut self) {
        let rows = self.new_rows().await;
        self.story.push(format!("-- {} rows are inserted", rows.num_rows()));
        self.database.insert("t", [rows]).await.unwrap();
    }

    pub(super) async fn write(&mut self) {
        match self.random.random_range(0..12) {
            0..4 => self.change_rows().await,
            4 | 5 if !self.model.is_keyed => {
                let file = self.new_file().await;
                self.run(&format!("ALTER TABLE t ADD FILES {file}")).await;
            }
            6 => {
                self.optimize_with("ttl", "50 years").await;
                self.model.replace("SELECT * FROM t WHERE (at < '1980-01-01') IS NOT TRUE").await;
            }
            // No row is ever transformed twice, which the model cannot tell.
            7 if !self.model.is_keyed && !std::mem::replace(&mut self.is_transformed, true) => {
                let query = "SELECT * REPLACE (v / 2 AS v) FROM rows WHERE a IS DISTINCT FROM 2";
                self.optimize_with("compact_with", query).await;
                self.model.replace(&query.replace("FROM rows", "FROM t")).await;
            }
            8 | 9 => {
                let types = &TYPES[..if self.model.is_keyed { 4 } else { TYPES.len() }];
                let (column, name, to) = types.choose(&mut self.random).unwrap();
                self.run(&format!("ALTER TABLE t ALTER COLUMN {column} TYPE {name}")).await;
                self.model.retype(column, to.clone());
            }
            _ => self.insert().await,
        }
    }

    async fn optimize_with(&mut self, option: &str, value: &str) {
        self.run(&format!("ALTER TABLE t SET ({option} = '{value}')")).await;
        self.run("OPTIMIZE TABLE t").await;
        self.run(&format!("ALTER TABLE t RESET ({option})")).await;
    }

    /// The model has them already.
    async fn new_rows(&mut self) -> RecordBatch {
        let count = *[1, 40, 700, 2500].choose(&mut self.random).unwrap();
        let late_share = *[0.0, 0.0, 0.1].choose(&mut self.random).unwrap();
        let rows = self.events.rows(&mut self.random, count, late_share);
        self.model.insert(&rows).await;
        conformed(&rows, &self.model.rows.schema())
    }

    async fn new_file(&mut self) -> String {
        let path = self.folder.path().join(format!("{}.parquet", self.story.len()));
        write_parquet(&path, &self.new_rows().await)
    }
}
