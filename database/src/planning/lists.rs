//! Holds a query's lists of columns to the limits. Planning compares each column with every other.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Distinct, Expr, Function, GroupByExpr, NamedWindowExpr, OrderByKind, Query, Select, SetExpr,
    Visitor, WindowSpec, WindowType,
};

use crate::limits::{LISTED_COLUMNS, Limit, SORT_KEYS};
use crate::syntax::walk;
use crate::{Error, Result};

pub fn check_lists(query: &Query) -> Result<()> {
    walk(query, &mut Lists).break_value().map_or(Ok(()), Err)
}

struct Lists;

fn check(limit: &Limit, amount: usize) -> ControlFlow<Error> {
    limit.check(amount).map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

fn check_window(window: &WindowSpec) -> ControlFlow<Error> {
    check(&SORT_KEYS, window.partition_by.len() + window.order_by.len())
}

impl Visitor for Lists {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<Error> {
        if let Some(OrderByKind::Expressions(keys)) = query.order_by.as_ref().map(|by| &by.kind) {
            check(&SORT_KEYS, keys.len())?;
        }
        match query.body.as_ref() {
            SetExpr::Values(values) => {
                check(&LISTED_COLUMNS, values.rows.first().map_or(0, |it| it.len()))
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_select(&mut self, select: &Select) -> ControlFlow<Error> {
        if let GroupByExpr::Expressions(keys, _) = &select.group_by {
            check(&LISTED_COLUMNS, keys.len())?;
        }
        if let Some(Distinct::On(keys)) = &select.distinct {
            check(&SORT_KEYS, keys.len())?;
        }
        for named in &select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = &named.1 {
                check_window(window)?;
            }
        }
        check(&LISTED_COLUMNS, select.projection.len())
    }

    fn pre_visit_expr(&mut self, expression: &Expr) -> ControlFlow<Error> {
        match expression {
            Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) => {
                check_window(window)
            }
            _ => ControlFlow::Continue(()),
        }
    }
}
