//! Works out the types of parameters from where they stand.
//!
//! ```text
//! WHERE day > $1          that of `day`        LIMIT $1, repeat(s, $1)    what it is coerced to
//! $1::date                the cast's           id = ANY($1)               a list of that of `id`
//! INSERT … VALUES ($1)    the column's
//! ```

use std::ops::ControlFlow;

use arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::logical_expr::{Cast, Expr, ExprSchemable, LogicalPlan, TryCast};
use datafusion::sql::sqlparser::ast::{
    self, CastKind, FunctionArg, FunctionArgExpr, SelectItem, SetExpr, TableFactor, Visitor,
};

use crate::planning::{Planner, column_type};
use crate::statements::insert;
use crate::syntax::{
    AsOf, Columns, CopyTo, CreateTable, Explain, Insert, Relation, Show, Statement, parameter, walk,
};
use crate::{Error, Result};

/// Fills in those of `types` that are missing and that the statement decides.
pub(super) async fn infer(
    planner: &Planner<'_>,
    statement: Statement,
    types: &mut [Option<DataType>],
) -> Result<()> {
    let query = match statement {
        Statement::Insert(insert) | Statement::Change(insert) => {
            by_column(planner, &insert, types)?;
            insert.query
        }
        Statement::Query(query)
        | Statement::Explain(Explain { query, .. })
        | Statement::Show(Show::Columns(query))
        | Statement::CopyTo(CopyTo { query, .. })
        | Statement::CreateTable(CreateTable { query: Some(query), .. }) => query,
        _ => return Ok(()),
    };
    if !types.contains(&None) {
        return Ok(());
    }
    let _ = walk(&query.syntax, &mut ByText { planner, types });
    for relation in query.relations.values() {
        let Relation::Past(AsOf { is_time, value }) = relation else { continue };
        let _ = walk(value.as_ref(), &mut ByText { planner, types });
        let instant = DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()));
        let found = if *is_time { instant } else { DataType::Int64 };
        parameter(value).inspect(|name| decide(types, name, found));
    }
    let samples = types.iter().map(|known| sample(known.as_ref().unwrap_or(&DataType::Null)));
    let planner = planner.again(samples.collect::<Result<_>>()?);
    // It may fail for want of the types. A real fault is reported when they have been filled in.
    let Ok(plan) = planner.plan_unbound(query).await else { return Ok(()) };
    by_use(&plan, types)?;
    planner.analyze(plan).map_or(Ok(()), |coerced| by_use(&coerced, types))
}

/// A value to plan with. Numbers are not NULL, since table functions look at them.
pub(super) fn sample(data_type: &DataType) -> Result<ScalarValue> {
    Ok(if data_type.is_numeric() {
        ScalarValue::new_one(data_type)?
    } else {
        data_type.try_into()?
    })
}

/// Finds what a plan would not show, since a table function's arguments are not in it.
struct ByText<'a> {
    planner: &'a Planner<'a>,
    types: &'a mut [Option<DataType>],
}

impl Visitor for ByText<'_> {
    type Break = Error;

    fn pre_visit_expr(&mut self, expression: &ast::Expr) -> ControlFlow<Error> {
        use CastKind::{Cast, DoubleColon};
        if let ast::Expr::Cast { kind: Cast | DoubleColon, expr, data_type, .. } = expression
            && let Some(name) = parameter(expr)
            && let Ok(found) = column_type(&self.planner.context, data_type)
        {
            decide(self.types, name, found);
        }
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Table { args: Some(arguments), .. } = table {
            for argument in &arguments.args {
                if let FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) = argument {
                    parameter(value).inspect(|name| decide(self.types, name, DataType::Int64));
                }
            }
        }
        ControlFlow::Continue(())
    }
}

fn by_column(planner: &Planner, insert: &Insert, types: &mut [Option<DataType>]) -> Result<()> {
    let columns = insert::select(&planner.writable(&insert.table)?.definition, &insert.columns)?;
    let mut fill = |at: usize, value: &ast::Expr| {
        if let Some(name) = parameter(value)
            && let Some(column) = columns.get(at)
        {
            decide(types, name, column.field.data_type().clone());
        }
    };
    match insert.query.syntax.body.as_ref() {
        _ if matches!(insert.columns, Columns::ByName) => {}
        SetExpr::Values(values) => {
            let values = values.rows.iter().flat_map(|row| row.content.iter().enumerate());
            values.for_each(|(at, value)| fill(at, value));
        }
        SetExpr::Select(select) => {
            // After a `*`, an item's place is not its column's.
            let values = select.projection.iter().map_while(|item| match item {
                SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => {
                    Some(expr)
                }
                _ => None,
            });
            values.enumerate().for_each(|(at, value)| fill(at, value));
        }
        _ => {}
    }
    Ok(())
}

fn by_use(plan: &LogicalPlan, types: &mut [Option<DataType>]) -> Result<()> {
    plan.apply_with_subqueries(|step| {
        let mut columns = DFSchema::empty();
        step.inputs().into_iter().for_each(|input| columns.merge(input.schema()));
        step.apply_expressions(|expression| {
            expression.apply(|part| {
                if let Some((Expr::Placeholder(parameter), found)) = typed_operand(part, &columns) {
                    decide(types, &parameter.id, found);
                }
                Ok(TreeNodeRecursion::Continue)
            })
        })
    })?;
    Ok(())
}

/// A part of the expression, and the type that it must have if it is a parameter.
fn typed_operand<'a>(expression: &'a Expr, columns: &DFSchema) -> Option<(&'a Expr, DataType)> {
    match expression {
        Expr::Placeholder(parameter) => {
            Some((expression, parameter.field.as_ref()?.data_type().clone()))
        }
        Expr::Cast(Cast { expr, field }) => Some((expr, field.data_type().clone())),
        // What may fail to convert is text.
        Expr::TryCast(TryCast { expr, .. }) => Some((expr, DataType::Utf8)),
        Expr::ScalarFunction(call) if call.name() == "array_has" => match &call.args[..] {
            [list @ Expr::Placeholder(_), item] => {
                let item = item.get_type(columns).ok().filter(|item| !item.is_null())?;
                Some((list, DataType::new_list(item, true)))
            }
            [list, item] => match list.get_type(columns).ok()? {
                DataType::List(field) => Some((item, field.data_type().clone())),
                _ => None,
            },
            _ => None,
        },
        _ => None,
    }
}

/// The first use of a parameter that gives it a type decides.
fn decide(types: &mut [Option<DataType>], name: &str, found: DataType) {
    let at = name[1..].parse::<usize>().ok().and_then(|number| number.checked_sub(1));
    if let Some(known) = at.and_then(|at| types.get_mut(at)).filter(|_| !found.is_null()) {
        known.get_or_insert(match found {
            DataType::Dictionary(_, values) => *values,
            plain => plain,
        });
    }
}
