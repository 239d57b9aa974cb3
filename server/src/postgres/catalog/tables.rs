//! The tables beneath the catalog's views.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, LazyLock};

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Int32Array, Int64Array, RecordBatch, StringArray,
};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::catalog::{CatalogProviderList, MemoryCatalogProviderList, TableProvider};
use datafusion::datasource::MemTable;
use datafusion_pg_catalog::pg_catalog::context::EmptyContextProvider;
use datafusion_pg_catalog::pg_catalog::{PgCatalogSchemaProvider, PgCatalogStaticTables};
use fulmar_database::{ADMIN, ScalarValue, TableInfo};

use crate::postgres::backend::Backend;
use crate::postgres::fault::{Fault, Result};
use crate::postgres::statement::Fact;
use crate::postgres::values::{modifier, postgres_type, size};

/// Before the name of a table of PostgreSQL's: with the rows that it has there, or with none.
pub const BUILTIN: &str = "builtin_";
pub const EMPTY: &str = "empty_";
pub const OURS: &str = "fulmar_";

const ADMIN_OID: i32 = 10;
/// Those below it are PostgreSQL's own.
const FIRST_OID: i32 = 16_384;

type Builtin = PgCatalogSchemaProvider<Arc<dyn CatalogProviderList>, EmptyContextProvider>;

static POSTGRES: LazyLock<(Arc<PgCatalogStaticTables>, Builtin)> = LazyLock::new(|| {
    let tables = Arc::new(PgCatalogStaticTables::try_new().expect("they are built in"));
    let none: Arc<dyn CatalogProviderList> = Arc::new(MemoryCatalogProviderList::new());
    let builtin = Builtin::try_new(none, tables.clone(), EmptyContextProvider);
    (tables, builtin.expect("it only keeps its arguments"))
});

/// All that one query of the catalog may see.
pub struct Snapshot {
    pub tables: Vec<(i32, TableInfo)>,
    /// Each user's name, and whether it is a superuser.
    users: Vec<(String, bool)>,
    pub settings: Vec<(&'static str, String)>,
    pub facts: Vec<(&'static str, ScalarValue)>,
}

/// A number that depends only on the name, so that tools may keep it from one query to the next.
fn oid_of(name: &str) -> i32 {
    FIRST_OID + (BuildHasherDefault::<DefaultHasher>::new().hash_one(name) % (1 << 30)) as i32
}

impl Snapshot {
    pub async fn take(backend: &mut Backend, query: &str) -> Result<Self> {
        let mut taken = HashSet::new();
        let tables = backend.session.tables().await?.into_iter().map(|table| {
            let oid = (oid_of(&table.name)..i32::MAX).find(|&oid| taken.insert(oid));
            (oid.expect("there are fewer tables than numbers"), table)
        });
        let tables = tables.collect();
        let (mut users, query) = (Vec::new(), query.to_ascii_lowercase());
        if query.contains("pg_roles") || query.contains("pg_user") {
            let rows = backend.session.sql("SHOW USERS").await?;
            for batch in rows.into_batches().await? {
                let names = cast(batch.column(0), &DataType::Utf8)?;
                let names = names.as_string::<i32>().iter().flatten().map(str::to_owned);
                users.extend(names.zip(batch.column(1).as_boolean().values()));
            }
        }
        let facts = Fact::all().map(|(name, fact)| Ok((name, backend.fact(&fact)?)));
        let facts = facts.collect::<Result<_>>()?;
        Ok(Self {
            tables,
            users,
            settings: backend.settings.all(&backend.session).collect(),
            facts,
        })
    }

    pub fn table(&self, name: &str) -> Result<Arc<dyn TableProvider>> {
        let builtin = |name: &str| {
            let missing = || Fault::unsupported(format!("the catalog has no table `{name}`"));
            POSTGRES.1.build_table_by_name(name)?.ok_or_else(missing)
        };
        let columns = match name {
            "fulmar_relations" => self.relations(),
            "fulmar_columns" => self.columns(),
            "fulmar_users" => {
                let oid = |name| if name == ADMIN { ADMIN_OID } else { oid_of(name) };
                vec![
                    ("oid", numbers(self.users.iter().map(|(name, _)| oid(name)))),
                    ("name", texts(self.users.iter().map(|(name, _)| Some(name)))),
                    ("is_superuser", flags(self.users.iter().map(|user| user.1))),
                ]
            }
            "fulmar_settings" => vec![
                ("name", texts(self.settings.iter().map(|(name, _)| Some(name)))),
                ("setting", texts(self.settings.iter().map(|(_, value)| Some(value)))),
            ],
            "builtin_pg_get_keywords" => {
                return Ok(POSTGRES.0.pg_get_keywords.try_into_memtable()?);
            }
            _ => {
                return Ok(match name.strip_prefix(BUILTIN) {
                    Some(name) => builtin(name)?.try_into_table_provider()?,
                    None => {
                        let schema = builtin(name.trim_start_matches(EMPTY))?.schema();
                        Arc::new(MemTable::try_new(schema, vec![Vec::new()])?)
                    }
                });
            }
        };
        let batch = RecordBatch::try_from_iter(columns)?;
        Ok(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?))
    }

    fn relations(&self) -> Vec<(&'static str, ArrayRef)> {
        let tables = || self.tables.iter().map(|(_, table)| table);
        vec![
            ("oid", numbers(self.tables.iter().map(|(oid, _)| *oid))),
            ("name", texts(tables().map(|table| Some(&table.name)))),
            ("definition", texts(tables().map(|table| table.view.as_ref()))),
            ("is_materialized", flags(tables().map(|table| table.is_materialized))),
            ("column_count", numbers(tables().map(|table| table.schema.fields().len() as i32))),
            ("row_count", Arc::new(Int64Array::from_iter_values(tables().map(|t| t.rows as i64)))),
        ]
    }

    fn columns(&self) -> Vec<(&'static str, ArrayRef)> {
        let columns = || {
            self.tables.iter().flat_map(|(oid, table)| {
                (0..table.schema.fields().len()).map(move |index| (*oid, table, index))
            })
        };
        let fields = || columns().map(|(_, table, index)| table.schema.field(index));
        let types: Vec<_> = fields().map(|field| postgres_type(field.data_type())).collect();
        let defaults = columns().map(|(_, table, index)| table.defaults.get(index)?.as_ref());
        vec![
            ("relation", numbers(columns().map(|(oid, ..)| oid))),
            ("relation_name", texts(columns().map(|(_, table, _)| Some(&table.name)))),
            ("number", numbers(columns().map(|(.., index)| index as i32 + 1))),
            ("name", texts(fields().map(|field| Some(field.name())))),
            ("is_nullable", flags(fields().map(|field| field.is_nullable()))),
            ("default_sql", texts(defaults)),
            ("type_oid", numbers(types.iter().map(|of| of.oid() as i32))),
            ("type_name", texts(types.iter().map(|of| Some(of.name())))),
            ("size", numbers(types.iter().map(|of| size(of).into()))),
            ("modifier", numbers(fields().map(|field| modifier(field.data_type())))),
        ]
    }
}

fn numbers(values: impl Iterator<Item = i32>) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values(values))
}

fn texts(values: impl Iterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

fn flags(values: impl Iterator<Item = bool>) -> ArrayRef {
    Arc::new(BooleanArray::from(values.collect::<Vec<_>>()))
}
