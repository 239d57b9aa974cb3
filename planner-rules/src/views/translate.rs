//! Restates a query's expressions in terms of what a view has.
//!
//! The view's parts and the table's other rows are read as one union. Each of its columns is a
//! slot, which says what it is for a stored row and what for one of the table's.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, DataFusionError, ExprSchema, Result};
use datafusion::logical_expr::{AggregateUDF, Expr, ExprSchemable, Operator, lit};
use datafusion::prelude::ident;
use fulmar_functions::Checked;

use super::Shape;
use super::buckets::{Bucket, source_of};
use super::measure::is_idempotent;
use super::terms::{
    converted, either, folded, has, is_constant, is_null, may_fail, null_of, with_columns,
};

/// Functions that give equal values for `0.0` and `-0.0`.
const BLIND_TO_SIGN: [&str; 8] =
    ["abs", "as_written", "ceil", "floor", "isnan", "one_nan", "round", "trunc"];

#[derive(PartialEq)]
pub(super) struct Slot {
    pub of_rows: Expr,
    pub of_parts: Expr,
    pub role: Role,
}

/// What becomes of a slot if the union's rows are merged.
#[derive(Clone, PartialEq)]
pub(super) enum Role {
    Key,
    Folded(Arc<AggregateUDF>),
    /// It keeps them from being merged.
    Unmergeable,
}

/// Where an expression is evaluated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Place {
    /// In the scan of the parts.
    Parts,
    /// Above the union, for each of its rows.
    EveryRow,
    /// Above the union, for the rows that a join, a filter or a `CASE` lets through.
    SomeRows,
}

pub(super) struct Translator<'a> {
    pub shape: &'a Shape,
    pub scope: &'a DFSchema,
    /// The columns of the view's parts.
    pub stored: SchemaRef,
    pub slots: Vec<Slot>,
    /// Whether an outer join beneath has made up rows.
    pub is_extended: bool,
    /// The dimensions whose nulls could hide times that matter.
    pub partial: BTreeSet<usize>,
    /// The parameters for which it has been taken on trust that their values suit the view.
    pub trusted: BTreeSet<String>,
}

pub(super) fn slot_name(at: usize) -> String {
    format!("__view_{at}")
}

/// For a step that fails just when the view does not have what it takes.
pub(super) fn lacking() -> DataFusionError {
    DataFusionError::Plan(String::new())
}

impl Translator<'_> {
    /// A stored column, in the type that the query has for it.
    pub fn stored_column(&self, at: usize, wanted: &DataType) -> Expr {
        let field = self.stored.field(at);
        converted(ident(field.name()), field.data_type(), wanted)
    }

    /// An expression that has one value for all the rows of a group.
    pub fn value(&mut self, expr: &Expr, place: Place) -> Result<Expr> {
        if let Some(of_parts) = self.dimension(expr)? {
            return self.slot(Slot { of_rows: expr.clone(), of_parts, role: Role::Key }, place);
        }
        if let Expr::IsNotNull(operand) = expr
            && let Expr::Column(column) = &**operand
            && column.relation.is_none()
            && !self.scope.nullable(column)?
        {
            return if self.is_extended { Ok(self.marker().is_not_null()) } else { Ok(lit(true)) };
        }
        self.piecewise(expr, place).or_else(|lack| {
            let is_alike = self.shape.dimensions.iter().any(|it| self.could_become(expr, it));
            if is_alike || self.could_coarsen(expr) { self.trust(expr) } else { Err(lack) }
        })
    }

    fn piecewise(&mut self, expr: &Expr, place: Place) -> Result<Expr> {
        let subquery = match expr {
            Expr::Column(column) if column.relation.is_none() => return Err(lacking()),
            Expr::OuterReferenceColumn(..) => return Err(lacking()),
            _ if expr.is_volatile_node() || self.sees_sign_of_zero(expr) => return Err(lacking()),
            Expr::Exists(it) => Some(&it.subquery),
            Expr::InSubquery(it) => Some(&it.subquery),
            Expr::SetComparison(it) => Some(&it.subquery),
            Expr::ScalarSubquery(it) => Some(it),
            _ => None,
        };
        if subquery.is_some_and(|it| !it.outer_ref_columns.is_empty()) {
            return Err(lacking());
        }
        let place = if expr.short_circuits() { place.for_some_rows() } else { place };
        let translated =
            expr.clone().map_children(|it| self.value(&it, place).map(Transformed::yes));
        Ok(translated?.data)
    }

    /// What the expression is for a stored row, if it is a dimension or a rounding of one.
    fn dimension(&mut self, expr: &Expr) -> Result<Option<Expr>> {
        if let Some(at) = self.shape.dimensions.iter().position(|it| it == expr) {
            return Ok(Some(self.stored_column(at, &expr.get_type(self.scope)?)));
        }
        let coarse = Bucket::of(expr, self.scope);
        for (at, bucket) in self.shape.buckets.iter().enumerate() {
            let Some(bucket) = bucket else { continue };
            let stored = self.stored_column(at, &self.shape.dimensions[at].get_type(self.scope)?);
            let found = match (expr, &coarse) {
                (Expr::IsNull(time), _) if **time == bucket.source => Some(stored.is_null()),
                (Expr::IsNotNull(time), _) if **time == bucket.source => Some(stored.is_not_null()),
                (_, Some(coarse)) => bucket.coarsened(stored, coarse),
                _ => None,
            };
            if found.is_some() {
                self.partial.extend(bucket.is_partial.then_some(at));
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// Grouping makes one value of the two zeros of a float.
    fn sees_sign_of_zero(&self, expr: &Expr) -> bool {
        let could_see = match expr {
            Expr::BinaryExpr(it) => it.op == Operator::Divide && !is_constant(&it.right),
            Expr::Cast(_) | Expr::TryCast(_) => {
                !expr.get_type(self.scope).is_ok_and(|it| it.is_numeric())
            }
            Expr::ScalarFunction(call) => !BLIND_TO_SIGN.contains(&call.name()),
            _ => false,
        };
        could_see && self.has_grouped_float(expr)
    }

    /// `-0.0` is the lesser zero, so an extreme shows which of them there were.
    pub fn picks_a_zero(&self, function: &AggregateUDF, expr: &Expr) -> bool {
        is_idempotent(function) && self.is_float(expr) && self.has_grouped_float(expr)
    }

    fn has_grouped_float(&self, expr: &Expr) -> bool {
        let mut floats = self.shape.dimensions.iter().filter(|it| self.is_float(it));
        self.shape.is_grouped() && floats.any(|float| has(expr, |part| part == float))
    }

    fn is_float(&self, expr: &Expr) -> bool {
        expr.get_type(self.scope).is_ok_and(|of| of.is_floating())
    }

    /// What stands for the slot in that place.
    pub fn slot(&mut self, slot: Slot, place: Place) -> Result<Expr> {
        if place == Place::Parts {
            return Ok(slot.of_parts);
        }
        let (of_rows, scope) = (slot.of_rows.clone(), self.scope);
        let value = if place == Place::SomeRows && may_fail(&of_rows, scope) {
            // Its operands go through the union, and it waits for the rows that it is asked of.
            let stored = self.add(Slot { of_rows: null_of(&of_rows.get_type(scope)?)?, ..slot });
            let computed = with_columns(of_rows.clone(), |column| {
                let of_rows = Expr::Column(column.clone());
                let of_parts = null_of(scope.data_type(column)?)?;
                Ok(self.add(Slot { of_rows, of_parts, role: Role::Unmergeable }))
            })?;
            either(self.marker(), computed, stored)
        } else {
            self.add(slot)
        };
        if !self.is_extended {
            return Ok(value);
        }
        // `count(*)` counts a row that was made up, although the slot is null for it.
        let made_up = with_columns(of_rows, |column| null_of(scope.data_type(column)?))?;
        let made_up = folded(made_up, DFSchema::empty().into())?;
        Ok(if is_null(&made_up) { value } else { either(self.marker().is_null(), made_up, value) })
    }

    /// True for a row of the table, false for a stored one, and null for one that was made up.
    fn marker(&mut self) -> Expr {
        self.add(Slot { of_rows: lit(true), of_parts: lit(false), role: Role::Key })
    }

    fn add(&mut self, slot: Slot) -> Expr {
        let at = self.slots.iter().position(|known| *known == slot).unwrap_or_else(|| {
            self.slots.push(slot);
            self.slots.len() - 1
        });
        ident(slot_name(at))
    }

    /// Whether an expression with parameters might be the view's, were they literals.
    pub fn could_become(&self, expr: &Expr, wanted: &Expr) -> bool {
        has_parameter(expr) && skeleton(expr) == skeleton(wanted)
    }

    /// Whether it bins a time that the view rounds, by a stride or from an origin that is not known.
    fn could_coarsen(&self, expr: &Expr) -> bool {
        let Expr::ScalarFunction(call) = expr else { return false };
        let ("date_bin", [_, time, ..]) = (call.name(), call.args.as_slice()) else { return false };
        let mut buckets = self.shape.buckets.iter().flatten();
        has_parameter(expr) && buckets.any(|it| it.source == *source_of(time, self.scope))
    }

    /// Stands in for the expression. Whatever is built of it is good only for finding out its cost.
    pub fn trust(&mut self, expr: &Expr) -> Result<Expr> {
        expr.apply(|part| {
            if let Expr::Placeholder(parameter) = part {
                self.trusted.insert(parameter.id.clone());
            }
            Ok(TreeNodeRecursion::Continue)
        })?;
        null_of(&expr.get_type(self.scope)?)
    }
}

impl Place {
    pub fn for_some_rows(self) -> Self {
        if self == Self::Parts { self } else { Self::SomeRows }
    }
}

pub(super) fn has_parameter(expr: &Expr) -> bool {
    has(expr, |part| matches!(part, Expr::Placeholder(_)))
}

/// The columns, operators and functions in it, without what the optimizer does differently for a
/// parameter than for a literal.
fn skeleton(expr: &Expr) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    let _ = expr.apply(|part| {
        if is_constant(part) {
            return Ok(TreeNodeRecursion::Jump);
        }
        words.extend(match part {
            Expr::Column(column) => Some(column.flat_name()),
            Expr::BinaryExpr(binary) if !binary.op.is_logic_operator() => {
                Some(binary.op.to_string())
            }
            Expr::InList(_) => Some(Operator::Eq.to_string()),
            Expr::ScalarFunction(call) => match call.func.inner().downcast_ref::<Checked>() {
                Some(checked) => checked.operator().map(|operator| operator.to_string()),
                None => Some(call.name().to_owned()).filter(|name| name != "as_written"),
            },
            _ => None,
        });
        Ok(TreeNodeRecursion::Continue)
    });
    words
}
