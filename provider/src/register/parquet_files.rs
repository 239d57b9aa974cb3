//! Parquet files as a table of their own, read by the same scan as any other.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_catalog::{Definition, Table, TableId, Version};
use fulmar_exec::files::{Footer, ReadRequest};
use fulmar_exec::{ColumnCache, Encoding, Segment, SnapshotSource, Storage, TableSnapshots};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::FoundFile;
use super::entry::{entry, numbered};
use super::infer::{file_fields, united};
use crate::catalog::{filter_support, plan_scan};
use crate::{Batches, Tables};

const BATCH_ROWS: usize = 8192;

/// Parquet files that are read where they lie, without being registered.
#[derive(Clone, Debug)]
pub struct ParquetFiles {
    /// Its storage holds just these files.
    tables: Tables,
    table: Arc<Table>,
}

impl Tables {
    /// Parquet files as one table, with the columns of them all and of their Hive-style folders.
    pub async fn parquet_files(&self, files: Vec<FoundFile>) -> Result<Arc<ParquetFiles>> {
        let fields =
            |file: &FoundFile, footer: &Footer| Ok((file.clone(), file_fields(file, footer)?));
        let described = self.with_footers(files, fields).await?;
        let fields = united(&described.iter().map(|(file, fields)| (file, fields)).collect_vec())?;
        let definition = Arc::new(Definition::new(fields.iter().cloned()));
        let name = described[0].0.address.to_string();

        let (files, shared) =
            (described.into_iter().map(|(file, _)| file).collect(), definition.clone());
        let describe = move |file: &FoundFile, footer: &Footer| {
            entry("the other files", &shared, file, footer)
        };
        let entries = numbered(self.with_footers(files, describe).await?);
        let table = Arc::new(Table {
            id: TableId::default(),
            name,
            definition,
            files: entries.into_iter().map(|file| (file.id, Arc::new(file))).collect(),
            registered: Default::default(),
            flushed_through: Version::default(),
        });
        let storage = Storage {
            snapshots: Arc::new(OneTable(table.clone())),
            files: self.storage.files.clone(),
            // What is read once must not push out the tables' columns.
            cache: ColumnCache::new(0, Encoding::Plain),
        };
        let tables = Self { storage: Arc::new(storage), ..self.clone() };
        Ok(Arc::new(ParquetFiles { tables, table }))
    }
}

impl ParquetFiles {
    /// For `SELECT * FROM 'logs/*.parquet'`.
    pub fn provider(&self) -> Arc<dyn TableProvider> {
        Arc::new(self.clone())
    }

    pub fn schema(&self) -> SchemaRef {
        self.table.definition.schema()
    }

    pub fn rows(&self) -> u64 {
        self.table.files.values().map(|file| file.rows).sum()
    }

    /// All the rows, for a load.
    pub fn batches(&self) -> Batches {
        let (reader, definition) =
            (self.tables.storage.files.clone(), self.table.definition.clone());
        let reads =
            stream::iter(self.table.files.values().cloned().collect_vec()).then(move |file| {
                let reader = reader.clone();
                let request = ReadRequest::all(&file, definition.columns.clone(), BATCH_ROWS);
                async move { reader.read(&file, request).await }
            });
        reads.try_flatten().boxed()
    }
}

#[async_trait]
impl TableProvider for ParquetFiles {
    fn schema(&self) -> SchemaRef {
        self.table.definition.schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Temporary
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        filter_support(filters)
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        plan_scan(&self.tables, &self.table, session, projection, filters, limit)
    }
}

/// A database of one table, which is the same at every version.
#[derive(Clone, Debug)]
struct OneTable(Arc<Table>);

impl TableSnapshots for OneTable {
    fn version(&self) -> Version {
        Version::default()
    }

    fn segments(&self, _: TableId) -> Option<Box<dyn Iterator<Item = Segment> + '_>> {
        Some(Box::new(self.0.files.values().cloned().map(Segment::File)))
    }
}

#[async_trait]
impl SnapshotSource for OneTable {
    fn current(&self) -> Arc<dyn TableSnapshots> {
        Arc::new(self.clone())
    }

    async fn at(&self, _: Version) -> Result<Arc<dyn TableSnapshots>> {
        Ok(self.current())
    }
}
