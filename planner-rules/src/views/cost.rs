//! Guesses how many rows a scan must look at. Only the rows that a view covers count, since the
//! others are read from the table either way.

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, LogicalPlan, Operator};
use datafusion::prelude::ident;
use fulmar_catalog::{Definition, Transform};
use fulmar_provider::{TableView, ViewSize};

use super::answer::Answer;
use super::cells::DAY_NS;
use super::path::{Path, Step};
use super::terms::is_constant;
use super::{Purpose, Shape};

/// The share of rows that are left after a seek for some values, or for a range.
const SOUGHT: f64 = 0.001;
const RANGED: f64 = 0.2;

/// Testing a row for a value costs about this much beside aggregating it.
const TESTED: f64 = 0.1;

/// A view that only has fewer of the same rows must have at most this share of them.
const WORTH_A_UNION: f64 = 0.75;

/// Starting two more scans takes as long as reading this many rows.
const OVERHEAD_ROWS: f64 = 10_000.0;

/// The time that a table's rows are taken to span.
const SPAN_NS: f64 = (365 * DAY_NS) as f64;

/// A plan is kept while a view fills. So one without parts is taken to cover this many rows, and to
/// have this many of its own for each dimension.
const UNBUILT_ROWS: f64 = 1_000_000.0;
const DIMENSION_ROWS: f64 = 1_000.0;

#[derive(Clone, Copy, PartialEq)]
enum Narrowing {
    Values,
    Range,
}

/// The cost of the answer as a share of that of reading the table. `None` unless it is worth it.
pub(super) fn share(
    view: &TableView,
    shape: &Shape,
    answer: &Answer,
    path: &Path,
    purpose: Purpose,
) -> Option<f64> {
    let (size, stored) = (view.size(), view.parts().schema());
    let (table_rows, view_rows) = rows(shape, size);
    let stored_name = |at: usize| stored.field(at).name().as_str();
    let mut in_table = Vec::from_iter(path.scan.filters.iter().filter_map(narrowing));
    let mut in_view = Vec::from_iter(answer.of_parts.iter().filter_map(narrowing));
    for column in looked_up(path, purpose) {
        let dimension = shape.dimensions.iter().position(|it| *it == ident(column));
        in_table.push((column, Narrowing::Values));
        in_view.extend(dimension.map(|at| (stored_name(at), Narrowing::Values)));
    }
    let of_view = seek(&in_view, view.sort_by().into_iter().map(stored_name));
    let mut of_table = seek(&in_table, order_of(view.base()));
    // A value of a dimension that the view has few of cannot be rare.
    if shape.is_grouped() {
        of_table = of_table.max(1.0 / view_rows.max(1.0));
    }
    let tests_values = in_table.iter().any(|(_, how)| *how == Narrowing::Values);
    let tested = |share: f64| if tests_values && share >= RANGED { share * TESTED } else { share };
    let table = table_rows * tested(of_table);
    let parts = view_rows * tested(of_view) + if of_table < RANGED { OVERHEAD_ROWS } else { 0.0 };

    let saves_work = (shape.is_grouped() || answer.is_computed) && purpose != Purpose::MergedRows;
    if parts > table * if saves_work { 1.0 } else { WORTH_A_UNION } {
        return None;
    }
    let ragged = answer.ragged_ns.map_or(0.0, |length_ns| table_rows * length_ns as f64 / SPAN_NS);
    let saving = 1.0 - (parts + ragged.min(table)) / table;
    // One that is still filling saves less, and among empty ones the smallest will save most.
    let all_rows = (size.covered_rows + size.uncovered_rows).max(1) as f64;
    Some(1.0 - saving * (size.covered_rows as f64 / all_rows).max(0.01))
}

/// Those that the view covers, and its own.
fn rows(shape: &Shape, size: ViewSize) -> (f64, f64) {
    match size.covered_rows {
        0 if shape.is_grouped() && !shape.has_every_key => {
            (UNBUILT_ROWS, DIMENSION_ROWS * shape.dimensions() as f64)
        }
        0 if shape.filter.is_empty() => (UNBUILT_ROWS, UNBUILT_ROWS),
        0 => (UNBUILT_ROWS, UNBUILT_ROWS * TESTED),
        covered => (covered as f64, size.part_rows as f64),
    }
}

/// The columns in which a join is likely to look up a few keys of its other side.
fn looked_up<'a>(path: &'a Path, purpose: Purpose) -> Vec<&'a str> {
    let picks_values = |node: &LogicalPlan| {
        let LogicalPlan::TableScan(scan) = node else { return Ok(false) };
        Ok(scan.filters.iter().filter_map(narrowing).any(|(_, how)| how == Narrowing::Values))
    };
    let mut keys = Vec::from_iter(path.outputs().iter().filter(|_| purpose == Purpose::Membership));
    for step in &path.steps {
        if let Step::Join(joining) = step
            && joining.drops_unmatched()
            && joining.other.exists(picks_values).unwrap_or(false)
        {
            keys.extend(
                joining.on.iter().map(|(left, right)| if joining.is_left { left } else { right }),
            );
        }
    }
    keys.into_iter().filter_map(column_of).collect()
}

fn order_of(table: &Definition) -> Vec<&str> {
    let partitions =
        table.layout.partition_by.iter().filter(|it| it.transform == Transform::Identity);
    let ids =
        partitions.map(|it| it.column).chain(table.layout.sort_by.iter().map(|key| key.column));
    ids.filter_map(|id| Some(table.columns[table.position(id)?].field.name().as_str())).collect()
}

/// The share of rows that a seek leaves, in a table with this order.
fn seek<'a>(narrowings: &[(&'a str, Narrowing)], order: impl IntoIterator<Item = &'a str>) -> f64 {
    let mut share = 1.0;
    for column in order {
        if narrowings.contains(&(column, Narrowing::Values)) {
            share *= SOUGHT;
        } else {
            let is_ranged = narrowings.contains(&(column, Narrowing::Range));
            return if is_ranged { share * RANGED } else { share };
        }
    }
    share
}

fn narrowing(term: &Expr) -> Option<(&str, Narrowing)> {
    match term {
        Expr::InList(list) if !list.negated => Some((column_of(&list.expr)?, Narrowing::Values)),
        Expr::BinaryExpr(binary) if binary.op == Operator::Or => {
            narrowing(&binary.left).filter(|left| Some(*left) == narrowing(&binary.right))
        }
        Expr::BinaryExpr(binary) => {
            let column = match is_constant(&binary.right) {
                true => column_of(&binary.left)?,
                false => column_of(&binary.right).filter(|_| is_constant(&binary.left))?,
            };
            match binary.op {
                Operator::Eq => Some((column, Narrowing::Values)),
                Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => {
                    Some((column, Narrowing::Range))
                }
                _ => None,
            }
        }
        _ => None,
    }
}

fn column_of(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Column(column) => Some(&column.name),
        Expr::Cast(cast) if *cast.field.data_type() != DataType::Date32 => column_of(&cast.expr),
        Expr::ScalarFunction(call) if call.name() == "as_written" => column_of(&call.args[0]),
        _ => None,
    }
}
