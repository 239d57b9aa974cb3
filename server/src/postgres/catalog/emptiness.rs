//! Cuts out the parts of a query that can have no rows.
//!
//! Fulmar has no indexes, constraints, triggers or policies, and the queries for those are the ones
//! that DataFusion cannot plan. A `SELECT` that joins an empty table is empty whatever else it says,
//! so only the names of its columns are kept:
//!
//! ```text
//! SELECT c.relname, unnest(i.indkey) AS key FROM pg_index i JOIN pg_class c ON …
//! SELECT NULL AS relname, NULL AS key WHERE false
//! ```

use std::collections::HashSet;

use datafusion::sql::sqlparser::ast::*;

use super::syntax::{self, boolean, column_name, each_expr, factors, item_expr, null, path};
use super::tables::EMPTY;
use crate::postgres::fault::Result;

const AGGREGATES: [&str; 10] = [
    "count",
    "sum",
    "min",
    "max",
    "avg",
    "bool_and",
    "bool_or",
    "array_agg",
    "string_agg",
    "json_agg",
];
/// Functions that give rows only for what Fulmar has not.
const BARREN_FUNCTIONS: [&str; 4] =
    ["pg_options_to_table", "pg_partition_ancestors", "pg_partition_tree", "aclexplode"];

pub fn is_aggregate(expr: &Expr) -> bool {
    matches!(expr, Expr::Function(call)
        if call.over.is_none() && AGGREGATES.contains(&path(&call.name).as_str()))
}

/// The catalog's lists of options and of rights are always null.
fn is_barren(list: &Expr) -> bool {
    column_name(list).is_some_and(|name| name.ends_with("options") || name.ends_with("acl"))
}

#[derive(Default)]
pub struct Emptiness {
    /// The `WITH` queries that are empty.
    pub names: HashSet<String>,
}

impl Emptiness {
    /// Whether it is known to have no rows. Its parts must have been through [`Self::prune`].
    pub fn of(&self, query: &SetExpr) -> bool {
        match query {
            SetExpr::Select(select) => {
                let is_false = |test: &Option<Expr>| {
                    test.as_ref().and_then(syntax::value) == Some(&Value::Boolean(false))
                };
                is_false(&select.selection) && !has_aggregate(&mut select.projection.clone())
            }
            SetExpr::Query(query) => self.of(&query.body),
            SetExpr::SetOperation { left, right, .. } => self.of(left) && self.of(right),
            _ => false,
        }
    }

    fn of_table(&self, table: &TableFactor) -> bool {
        match table {
            TableFactor::Table { name, args: None, .. } => {
                path(name).starts_with(EMPTY) || self.names.contains(&path(name))
            }
            TableFactor::Table { name, args: Some(list), .. } => match path(name).as_str() {
                "unnest" => syntax::arguments(&list.args).iter().all(is_barren),
                name => BARREN_FUNCTIONS.contains(&name),
            },
            TableFactor::UNNEST { array_exprs, .. } => array_exprs.iter().all(is_barren),
            TableFactor::Derived { subquery, .. } => self.of(&subquery.body),
            TableFactor::NestedJoin { table_with_joins, .. } => self.of_joins(table_with_joins),
            _ => false,
        }
    }

    fn of_joins(&self, from: &TableWithJoins) -> bool {
        use JoinOperator::*;
        from.joins.iter().fold(self.of_table(&from.relation), |left, join| {
            let right = self.of_table(&join.relation);
            match join.join_operator {
                Join(_) | Inner(_) | CrossJoin(_) => left || right,
                Left(_) | LeftOuter(_) => left,
                Right(_) | RightOuter(_) => right,
                _ => left && right,
            }
        })
    }

    pub fn prune(&self, select: &mut Select) -> Result<()> {
        for join in select.from.iter_mut().flat_map(|from| &mut from.joins) {
            if let JoinOperator::Left(JoinConstraint::On(test))
            | JoinOperator::LeftOuter(JoinConstraint::On(test)) = &mut join.join_operator
                && self.of_table(&join.relation)
            {
                *test = boolean(false);
            }
        }
        let mut tests = select.selection.iter().flat_map(syntax::conjuncts);
        let never_holds =
            tests.any(|test| matches!(test, Expr::IsNotNull(list) if is_barren(list)));
        if !never_holds && !select.from.iter().any(|from| self.of_joins(from)) {
            return Ok(());
        }
        let no_groups = GroupByExpr::Expressions(Vec::new(), Vec::new());
        let is_grouped = std::mem::replace(&mut select.group_by, no_groups.clone()) != no_groups;
        let from = std::mem::take(&mut select.from);
        if !is_grouped && has_aggregate(&mut select.projection) {
            // An aggregate of no rows has one.
            select.selection = select.having.take();
            return each_expr(select, |expr| {
                if is_aggregate(expr) {
                    let is_count = matches!(expr, Expr::Function(f) if path(&f.name) == "count");
                    *expr = if is_count { syntax::build("0", &[])? } else { null() };
                }
                Ok(())
            });
        }
        (select.selection, select.having, select.distinct) = (Some(boolean(false)), None, None);
        for item in &mut select.projection {
            if let SelectItem::UnnamedExpr(expr) = item {
                let name = column_name(expr).unwrap_or_default();
                *item =
                    SelectItem::ExprWithAlias { expr: null(), alias: Ident::with_quote('"', name) };
            }
            item_expr(item).into_iter().for_each(|expr| *expr = null());
        }
        if select.projection.iter_mut().any(|item| item_expr(item).is_none()) {
            // A star needs the tables, for their columns.
            let tables = from.iter().flat_map(factors).filter(|table| {
                matches!(table, TableFactor::Table { args: None, .. } | TableFactor::Derived { .. })
            });
            let alone =
                |table: &TableFactor| TableWithJoins { relation: table.clone(), joins: vec![] };
            select.from = tables.map(alone).collect();
        }
        Ok(())
    }
}

pub fn has_aggregate(items: &mut Vec<SelectItem>) -> bool {
    /// An aggregate within a subquery is the subquery's.
    #[derive(Default)]
    struct Search {
        depth: usize,
        has_found: bool,
    }
    impl syntax::Steps for Search {
        fn enter_query(&mut self, _: &mut Query) -> Result<()> {
            self.depth += 1;
            Ok(())
        }
        fn leave_query(&mut self, _: &mut Query) -> Result<()> {
            self.depth -= 1;
            Ok(())
        }
        fn enter_expr(&mut self, expr: &mut Expr) -> Result<()> {
            self.has_found |= self.depth == 0 && is_aggregate(expr);
            Ok(())
        }
    }
    let mut search = Search::default();
    syntax::walk(items, &mut search).is_ok() && search.has_found
}
