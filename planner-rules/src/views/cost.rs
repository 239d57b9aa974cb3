//! Guesses how many rows a scan must look at. Only the rows that a view covers count, since the
//! others are read from the table either way.

use datafusion::arrow::datatypes::DataType;
use datafusion::logical_expr::{Expr, Operator};
use fulmar_catalog::{Definition, Transform};
use fulmar_provider::TableView;

use super::answer::Answer;
use super::cells::DAY_NS;
use super::terms::is_constant;
use super::{Purpose, Shape};

/// The share of rows that are left after a seek for some values, or for a range.
const SOUGHT: f64 = 0.001;
const RANGED: f64 = 0.2;

/// Testing a row for a value costs about this much beside aggregating it.
const TESTED: f64 = 0.1;

/// Starting two more scans takes as long as reading this many rows.
const OVERHEAD_ROWS: f64 = 10_000.0;

/// The time that a table's rows are taken to span.
const SPAN_NS: f64 = (365 * DAY_NS) as f64;

/// A plan is kept while a view fills. So one without parts is taken to cover this many rows, and to
/// have this many of its own for each dimension.
const UNBUILT_ROWS: u64 = 1_000_000;
const DIMENSION_ROWS: u64 = 1_000;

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
    filters: &[Expr],
    purpose: Purpose,
) -> Option<f64> {
    let size = view.size();
    let (table_rows, view_rows) = match size.covered_rows {
        0 if shape.is_grouped() && !shape.has_every_key => {
            (UNBUILT_ROWS, DIMENSION_ROWS * shape.dimensions().min(100) as u64)
        }
        0 if shape.filter.is_empty() => (UNBUILT_ROWS, UNBUILT_ROWS),
        0 => (UNBUILT_ROWS, UNBUILT_ROWS / 10),
        covered => (covered, size.part_rows),
    };
    let (table_rows, view_rows) = (table_rows as f64, view_rows as f64);
    let stored = view.parts().schema();
    let view_order =
        Vec::from_iter(view.sort_by().into_iter().map(|at| stored.field(at).name().as_str()));
    let (mut of_table, of_view) =
        (seek(filters, &order_of(view.base())), seek(&answer.of_parts, &view_order));
    // A value of a dimension that the view has few of cannot be rare.
    if shape.is_grouped() {
        of_table = of_table.max(1.0 / view_rows.max(1.0));
    }
    let is_look_up = of_table < RANGED;
    let tests_values =
        filters.iter().any(|it| matches!(narrowing(it), Some((_, Narrowing::Values))));
    let unsought =
        |share: f64| if tests_values && share >= RANGED { share * TESTED } else { share };

    let table = table_rows * unsought(of_table);
    let ragged = answer.ragged_ns.map_or(0.0, |length_ns| table_rows * length_ns as f64 / SPAN_NS);
    let parts = view_rows * unsought(of_view) + if is_look_up { OVERHEAD_ROWS } else { 0.0 };
    let is_worth_it =
        match (shape.is_grouped() || answer.is_computed) && purpose != Purpose::MergedRows {
            true => parts <= table,
            false => parts < 0.75 * table,
        };
    // One that is still filling saves less, and among empty ones the smallest will save most.
    let covered =
        size.covered_rows as f64 / (size.covered_rows + size.uncovered_rows).max(1) as f64;
    let saving = 1.0 - (parts + ragged.min(table)) / table;
    is_worth_it.then_some(1.0 - saving * covered.max(0.01))
}

fn order_of(table: &Definition) -> Vec<&str> {
    let partitions =
        table.layout.partition_by.iter().filter(|it| it.transform == Transform::Identity);
    let ids =
        partitions.map(|it| it.column).chain(table.layout.sort_by.iter().map(|key| key.column));
    ids.filter_map(|id| Some(table.columns[table.position(id)?].field.name().as_str())).collect()
}

/// The share of rows that a seek leaves, in a table with this order.
fn seek(filters: &[Expr], order: &[&str]) -> f64 {
    let narrowings = Vec::from_iter(filters.iter().filter_map(narrowing));
    let mut share = 1.0;
    for &column in order {
        if narrowings.contains(&(column, Narrowing::Values)) {
            share *= SOUGHT;
        } else {
            return share
                * if narrowings.contains(&(column, Narrowing::Range)) { RANGED } else { 1.0 };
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
