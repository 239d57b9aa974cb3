//! Which names belong to the catalog, and the queries that they stand for.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::{Expr, Query, Statement, TableFactor};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion_pg_catalog::pg_catalog::PG_CATALOG_TABLES;

use super::functions::{self, OBJECT_TYPES};
use super::syntax::{Steps, folded, path, walk};
use crate::postgres::fault::Result;

static VIEWS: LazyLock<HashMap<String, Box<Query>>> = LazyLock::new(|| {
    let statements = Parser::parse_sql(&GenericDialect, include_str!("relations.sql"));
    let views = statements.expect("it is valid").into_iter().map(|statement| match statement {
        Statement::CreateView(view) => (path(&view.name), view.query),
        _ => unreachable!("the file has only views"),
    });
    views.collect()
});

/// The query of a relation that `relations.sql` defines.
pub fn view(name: &str) -> Option<Box<Query>> {
    VIEWS.get(name).cloned()
}

pub fn is_relation(name: &str) -> bool {
    let is_public = name.starts_with("pg_") || name.starts_with("information_schema.");
    is_public && (VIEWS.contains_key(name) || PG_CATALOG_TABLES.contains(&name))
}

/// Whether a word that is not a call suggests a query of the catalog.
pub fn is_name(word: &str) -> bool {
    let is = |name: &str| word.eq_ignore_ascii_case(name);
    match word.as_bytes() {
        [b'p' | b'P', b'g' | b'G', b'_', ..] => {
            is("pg_catalog") || is_relation(&word.to_ascii_lowercase())
        }
        _ => is("information_schema") || OBJECT_TYPES.into_iter().any(is),
    }
}

/// Whether the query uses the catalog, and no other table.
pub fn reads_only_catalog(query: &mut Query) -> bool {
    let mut uses = Uses::default();
    walk(query, &mut uses).is_ok() && uses.has_catalog && uses.others.is_subset(&uses.with_queries)
}

#[derive(Default)]
struct Uses {
    has_catalog: bool,
    others: HashSet<String>,
    with_queries: HashSet<String>,
}

impl Steps for Uses {
    fn enter_query(&mut self, query: &mut Query) -> Result<()> {
        let queries = query.with.iter().flat_map(|with| &with.cte_tables);
        self.with_queries.extend(queries.map(|query| folded(&query.alias.name)));
        Ok(())
    }

    fn enter_table(&mut self, table: &mut TableFactor) -> Result<()> {
        if let TableFactor::Table { name, args, .. } = table {
            match path(name) {
                name if is_relation(&name) => self.has_catalog = true,
                name if args.is_none() => drop(self.others.insert(name)),
                _ => {}
            }
        }
        Ok(())
    }

    fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
        self.has_catalog |= match expr {
            Expr::Function(call) => functions::is_function(&path(&call.name)),
            Expr::Cast { data_type, .. } => {
                OBJECT_TYPES.contains(&functions::type_name(data_type).as_str())
            }
            _ => false,
        };
        Ok(())
    }
}
