//! Parquet files as a table of their own, read by the same scan as any other.

use std::sync::Arc;

use arrow::datatypes::{Fields, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_catalog::{
    ColumnDefinition, ColumnSource, DataFile, Definition, Table, TableId, Version,
};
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
    /// In the order of the table's files.
    found: Arc<[FoundFile]>,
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

        let found: Arc<[_]> = described.into_iter().map(|(file, _)| file).collect();
        let shared = definition.clone();
        let describe = move |file: &FoundFile, footer: &Footer| {
            entry("the other files", &shared, file, footer)
        };
        let entries = numbered(self.with_footers(found.to_vec(), describe).await?);
        let table = Arc::new(Table {
            files: entries.into_iter().map(|file| (file.id, Arc::new(file))).collect(),
            ..Table::new(TableId::default(), name, definition)
        });
        let storage = Storage {
            snapshots: Arc::new(OneTable(table.clone())),
            files: self.storage.files.clone(),
            // What is read once must not push out the tables' columns.
            cache: ColumnCache::new(0, Encoding::Plain),
            passes: Default::default(),
        };
        let tables = Self { storage: Arc::new(storage), ..self.clone() };
        Ok(Arc::new(ParquetFiles { tables, table, found }))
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

    /// All the rows, with the columns of [`Self::schema`].
    pub fn batches(&self) -> Batches {
        let columns = &self.table.definition.columns;
        let reads = self.table.files.values().map(|file| self.read(file, columns.clone()));
        stream::iter(reads.collect_vec()).flatten().boxed()
    }

    /// All the rows, for a table that has `columns`. A batch has just its own file's columns, and
    /// those of the table that its folders give.
    pub fn batches_for(&self, columns: &Fields) -> Batches {
        let reads = self.table.files.values().zip(self.found.iter()).map(|(file, found)| {
            let is_in_file = |column: &&ColumnDefinition| {
                let position = file.columns.binary_search_by_key(&column.id, |own| own.id);
                position.is_ok_and(|at| matches!(file.columns[at].source, ColumnSource::Field(_)))
            };
            let own = self.table.definition.columns.iter().filter(is_in_file).cloned().collect();
            let (found, columns) = (found.clone(), columns.clone());
            self.read(file, own).map(move |batch| found.with_folder_values(batch?, &columns))
        });
        stream::iter(reads.collect_vec()).flatten().boxed()
    }

    fn read(&self, file: &Arc<DataFile>, columns: Vec<ColumnDefinition>) -> Batches {
        let (reader, file) = (self.tables.storage.files.clone(), file.clone());
        let request = ReadRequest::all(&file, columns, BATCH_ROWS);
        stream::once(async move { reader.read(&file, request).await }).try_flatten().boxed()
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
