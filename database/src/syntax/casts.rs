//! Tells apart expressions that differ only in their casts.
//!
//! DataFusion names a cast after its operand, and then finds columns by name. So it would refuse
//! `GROUP BY t, t::DATE` and `sum(n), sum(n::DOUBLE)`, and take `ORDER BY x + 1` for the selected
//! `x::INT + 1`. In a `SELECT` that has such a pair, every cast shows in the names.

use std::collections::HashMap;

use datafusion::sql::sqlparser::ast::{
    CastKind, Distinct, Expr, GroupByExpr, NamedWindowExpr, OrderByKind, Query, Select, SelectItem,
    SetExpr, Value,
};
use fulmar_functions::Identity;

use super::calls::is_aggregate_or_window;
use super::expressions::{call, for_each_part, take};
use super::repeats::normal;

pub(super) fn name_casts(query: &mut Query) {
    let order = match query.order_by.as_mut().map(|by| &mut by.kind) {
        Some(OrderByKind::Expressions(keys)) => keys.iter_mut().map(|key| &mut key.expr).collect(),
        _ => Vec::new(),
    };
    name_in(&mut query.body, order);
}

fn name_in<'a>(body: &'a mut SetExpr, order: Vec<&'a mut Expr>) {
    let mut bodies = vec![(body, order)];
    while let Some((body, order)) = bodies.pop() {
        match body {
            SetExpr::Select(select) => {
                let mut exprs = expressions(select);
                exprs.extend(order);
                if have_twins(&mut exprs) {
                    exprs.into_iter().for_each(|expr| for_each_part(expr, &mut show_cast));
                }
            }
            SetExpr::SetOperation { left, right, .. } => {
                bodies.extend([(left.as_mut(), Vec::new()), (right.as_mut(), Vec::new())]);
            }
            _ => {}
        }
    }
}

/// All that are planned after `WHERE`.
fn expressions(select: &mut Select) -> Vec<&mut Expr> {
    let mut all = Vec::from_iter(select.having.iter_mut().chain(&mut select.qualify));
    for item in &mut select.projection {
        if let SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } = item {
            all.push(expr);
        }
    }
    if let GroupByExpr::Expressions(keys, _) = &mut select.group_by {
        for key in keys {
            match key {
                Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                    all.extend(sets.iter_mut().flatten());
                }
                other => all.push(other),
            }
        }
    }
    if let Some(Distinct::On(keys)) = &mut select.distinct {
        all.extend(keys);
    }
    for named in &mut select.named_window {
        if let NamedWindowExpr::WindowSpec(window) = &mut named.1 {
            all.extend(&mut window.partition_by);
            all.extend(window.order_by.iter_mut().map(|key| &mut key.expr));
        }
    }
    all
}

/// Whether two of them, or of the aggregates within them, differ only in their casts.
fn have_twins(exprs: &mut [&mut Expr]) -> bool {
    let (mut spellings, mut found) = (HashMap::new(), false);
    let mut note = |expr: &Expr| {
        let with_casts = spelling(expr, true);
        found |=
            *spellings.entry(spelling(expr, false)).or_insert(with_casts.clone()) != with_casts;
    };
    for expr in exprs {
        note(expr);
        for_each_part(expr, &mut |part| {
            if matches!(part, Expr::Function(call) if is_aggregate_or_window(call)) {
                note(part);
            }
        });
    }
    found
}

/// It has no values, so that all the queries of a shape are treated alike, and no names of tables.
fn spelling(expr: &Expr, with_casts: bool) -> String {
    let mut plain = expr.clone();
    for_each_part(&mut plain, &mut |part| match part {
        Expr::Value(_) | Expr::TypedString(_) => *part = Expr::value(Value::Null),
        Expr::CompoundIdentifier(names) => {
            *part = Expr::Identifier(names.swap_remove(names.len() - 1))
        }
        Expr::Nested(inner) => *part = take(inner),
        Expr::Cast { expr, .. } if !with_casts || matches!(**expr, Expr::Value(_)) => {
            *part = take(expr);
        }
        Expr::Cast { kind: kind @ CastKind::DoubleColon, .. } => *kind = CastKind::Cast,
        _ => {}
    });
    for_each_part(&mut plain, &mut |part| {
        if let Expr::Identifier(name) = part {
            *name = normal(name).as_str().into();
        }
    });
    plain.to_string().to_lowercase()
}

fn show_cast(part: &mut Expr) {
    if matches!(part, Expr::Cast { expr, .. } if !matches!(**expr, Expr::Value(_))) {
        *part = call(Identity::NamedCast.name(), vec![take(part)]);
    }
}
