//! Writes out what lies between an operator and a scan in terms of the table's own columns.
//!
//! Projections and aliases vanish into the expressions above them. Filters and joins remain, as
//! steps. The table's columns then have no qualifier, and those of whatever it is joined to do.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, DFSchemaRef, JoinType, Result, plan_datafusion_err};
use datafusion::logical_expr::{Expr, Join, LogicalPlan, Projection, TableScan};
use datafusion::prelude::ident;

use super::terms::with_columns;

/// Projections that each use a column twice would otherwise double an expression again and again.
const TERMS_MAX: usize = 10_000;

pub(super) struct Path<'a> {
    pub scan: &'a TableScan,
    /// From the scan up.
    pub steps: Vec<Step<'a>>,
    /// The table's columns and the joined ones.
    pub scope: DFSchema,
    /// The columns at the top, and what each stands for.
    top: DFSchemaRef,
    outputs: Vec<Expr>,
}

pub(super) enum Step<'a> {
    Filter(Expr),
    Join(Joining<'a>),
}

pub(super) struct Joining<'a> {
    pub join: &'a Join,
    /// Whether the table is on the left.
    pub is_left: bool,
    pub other: Arc<LogicalPlan>,
    pub on: Vec<(Expr, Expr)>,
    pub filter: Option<Expr>,
}

impl Joining<'_> {
    /// Whether a row of the table counts only if it finds a match.
    pub fn drops_unmatched(&self) -> bool {
        let other_is_kept = if self.is_left { JoinType::Right } else { JoinType::Left };
        let kinds = [JoinType::Inner, JoinType::LeftSemi, JoinType::RightSemi, other_is_kept];
        kinds.contains(&self.join.join_type)
    }

    /// Whether it makes up rows in which all of the table's columns are null.
    pub fn extends(&self) -> bool {
        let other_is_kept = if self.is_left { JoinType::Right } else { JoinType::Left };
        [other_is_kept, JoinType::Full].contains(&self.join.join_type)
    }
}

/// If the join only asks whether one side has a matching row, whether that is the left one.
pub(super) fn tested_side(join: &Join) -> Option<bool> {
    match join.join_type {
        JoinType::Inner | JoinType::Left | JoinType::Right | JoinType::Full => None,
        JoinType::LeftSemi | JoinType::LeftAnti | JoinType::LeftMark => Some(false),
        JoinType::RightSemi | JoinType::RightAnti | JoinType::RightMark => Some(true),
    }
}

impl<'a> Path<'a> {
    /// One for each wanted scan whose rows reach the top of `plan` one by one.
    pub fn all(plan: &'a LogicalPlan, is_wanted: fn(&TableScan) -> bool) -> Vec<Self> {
        let above = |input: &'a LogicalPlan, step: &dyn Fn(Self) -> Option<Self>| {
            let paths = Self::all(input, is_wanted).into_iter().filter_map(step);
            Vec::from_iter(paths.map(|path| Self { top: plan.schema().clone(), ..path }))
        };
        match plan {
            LogicalPlan::TableScan(scan) if is_wanted(scan) => Vec::from_iter(Self::of(scan)),
            LogicalPlan::SubqueryAlias(alias) => above(&alias.input, &Some),
            LogicalPlan::Projection(projection) => above(&projection.input, &|path| {
                let outputs = projection.expr.iter().map(|expr| path.inline(expr).ok());
                Some(Self { outputs: outputs.collect::<Option<_>>()?, ..path })
            }),
            LogicalPlan::Filter(filter) => above(&filter.input, &|mut path| {
                path.steps.push(Step::Filter(path.inline(&filter.predicate).ok()?));
                Some(path)
            }),
            LogicalPlan::Join(join) => [(true, &join.left), (false, &join.right)]
                .into_iter()
                .filter(|(is_left, _)| tested_side(join) != Some(*is_left))
                .flat_map(|(is_left, side)| above(side, &|path| path.joined(join, is_left)))
                .collect(),
            _ => Vec::new(),
        }
    }

    fn of(scan: &'a TableScan) -> Option<Self> {
        let top = scan.projected_schema.clone();
        let outputs = top.fields().iter().map(|field| ident(field.name())).collect();
        let scope = DFSchema::try_from(scan.source.schema()).ok()?;
        Some(Self { scan, steps: Vec::new(), scope, top, outputs })
    }

    pub fn outputs(&self) -> &[Expr] {
        &self.outputs
    }

    /// The terms of the scan's own filter.
    pub fn filters(&self) -> Result<Vec<Expr>> {
        let bare = |filter: &Expr| with_columns(filter.clone(), |column| Ok(ident(&column.name)));
        self.scan.filters.iter().map(bare).collect()
    }

    /// An expression of the columns at the top.
    pub fn inline(&self, expr: &Expr) -> Result<Expr> {
        inline(expr, &[(&self.top, &self.outputs)])
    }

    fn joined(mut self, join: &'a Join, is_left: bool) -> Option<Self> {
        let other = if is_left { &join.right } else { &join.left };
        let qualifier = format!("__joined_{}", self.steps.len());
        let named = |name: String| Column::new(Some(qualifier.as_str()), name);
        let columns = other.schema().columns();
        let names =
            Vec::from_iter(columns.iter().enumerate().map(|(at, it)| format!("{}#{at}", it.name)));
        let theirs = Vec::from_iter(names.iter().cloned().map(named).map(Expr::Column));
        let renamed = columns.into_iter().zip(names);
        let renamed = renamed
            .map(|(it, name)| Expr::Column(it).alias_qualified(Some(qualifier.as_str()), name));
        let renamed = Projection::try_new(renamed.collect(), other.clone()).ok()?;

        let mut sides = [(&self.top, &self.outputs), (other.schema(), &theirs)];
        if !is_left {
            sides.reverse();
        }
        let pair = |(left, right): &(Expr, Expr)| {
            inline(left, &sides[..1]).ok().zip(inline(right, &sides[1..]).ok())
        };
        let on = join.on.iter().map(pair).collect::<Option<_>>()?;
        let filter = join.filter.as_ref().map(|it| inline(it, &sides)).transpose().ok()?;
        let mut outputs = match tested_side(join) {
            None => [sides[0].1.as_slice(), sides[1].1].concat(),
            Some(_) => self.outputs.clone(),
        };
        self.scope = self.scope.join(&renamed.schema).ok()?;
        // A mark takes its qualifier from the other side's columns.
        if let Some(mark) = join.schema.fields().get(outputs.len()) {
            theirs.first()?;
            outputs.push(Expr::Column(named(mark.name().clone())));
            let field = vec![(Some(qualifier.as_str().into()), mark.clone())];
            let mark = DFSchema::new_with_metadata(field, Default::default()).ok()?;
            self.scope = self.scope.join(&mark).ok()?;
        }
        let other = Arc::new(LogicalPlan::Projection(renamed));
        let joining = Joining { join, is_left, other, on, filter };
        // Beneath such a join, `coalesce(x, 0)` is null for the rows that it makes up.
        if joining.extends() && self.outputs.iter().any(|it| !matches!(it, Expr::Column(_))) {
            return None;
        }
        self.steps.push(Step::Join(joining));
        Some(Self { outputs, ..self })
    }
}

fn inline(expr: &Expr, sides: &[(&DFSchemaRef, &Vec<Expr>)]) -> Result<Expr> {
    let mut terms = 0;
    with_columns(expr.clone(), |column| {
        let find = |(schema, outputs): &(&DFSchemaRef, &Vec<Expr>)| {
            outputs.get(schema.maybe_index_of_column(column)?).cloned()
        };
        let found = sides.iter().find_map(find);
        let found = found.ok_or_else(|| plan_datafusion_err!("`{column}` is from elsewhere"))?;
        found.apply(|_| {
            terms += 1;
            Ok(TreeNodeRecursion::Continue)
        })?;
        match terms > TERMS_MAX {
            true => Err(plan_datafusion_err!("an expression has over {TERMS_MAX} terms")),
            false => Ok(found),
        }
    })
}
