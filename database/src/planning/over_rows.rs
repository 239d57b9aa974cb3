//! Expressions over one row of a table, such as that of `USING`.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DFSchemaRef, TableReference};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{EmptyRelation, Expr, LogicalPlan, LogicalPlanBuilder};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::sql::planner::SqlToRel;
use datafusion::sql::sqlparser::ast;
use fulmar_catalog::{ColumnDefinition, Definition};

use super::{Planner, size};
use crate::{Error, Result};

/// Plans expressions over a table's columns. Each is taken to be nullable.
pub(crate) struct OverRows<'a> {
    planner: &'a Planner<'a>,
    table: TableReference,
    columns: Vec<ColumnDefinition>,
    schema: DFSchemaRef,
}

impl<'a> OverRows<'a> {
    pub fn new(planner: &'a Planner<'a>, table: &str, definition: &Definition) -> Result<Self> {
        let mut columns = definition.columns.clone();
        for column in &mut columns {
            column.field = Arc::new(column.field.as_ref().clone().with_nullable(true));
        }
        let table = TableReference::bare(table);
        Ok(Self { planner, schema: Arc::new(schema_of(&table, &columns)?), table, columns })
    }

    pub fn column(&self, position: usize) -> Expr {
        Expr::from(self.schema.qualified_field(position))
    }

    pub fn plan(&self, expression: ast::Expr) -> Result<Expr> {
        let names = self.planner.names(Default::default());
        let planned = self.planner.compute(|| {
            SqlToRel::new(&names).sql_to_expr(expression, &self.schema, &mut names.scope())
        })?;
        let spans_rows = |part: &Expr| {
            Ok(matches!(
                part,
                Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_)
            ))
        };
        match planned.exists(spans_rows)? {
            true => Err(Error::invalid(
                "it sees one row at a time, so it cannot hold an aggregate, a window function or unnest",
            )),
            false => Ok(planned),
        }
    }

    pub fn type_of(&self, value: &Expr) -> Result<DataType> {
        Ok(self.analyzed(vec![value.clone()])?.schema().field(0).data_type().clone())
    }

    /// The columns that the values read, and the values over just those.
    pub fn compile(
        &self,
        values: Vec<Expr>,
    ) -> Result<(Vec<ColumnDefinition>, Vec<PhysicalExprRef>)> {
        let (Planner { context, started, .. }, schema) = (self.planner, self.schema.clone());
        let settings = SimplifyContext::builder()
            .with_schema(schema)
            .with_config_options(context.options().clone())
            .with_query_execution_start_time(Some(*started));
        let simplifier = ExprSimplifier::new(settings.build());
        let values = self
            .analyzed(values)?
            .expressions()
            .into_iter()
            .map(|value| self.planner.compute(|| simplifier.simplify(value.unalias())));
        let values = values.collect::<Result<Vec<_>, _>>()?;
        let read: HashSet<_> =
            values.iter().flat_map(Expr::column_refs).map(|it| &it.name).collect();
        let inputs = self.columns.iter().filter(|column| read.contains(column.field.name()));
        let inputs: Vec<_> = inputs.cloned().collect();
        let schema = schema_of(&self.table, &inputs)?;
        let values = values.into_iter().map(|it| context.state.create_physical_expr(it, &schema));
        Ok((inputs, values.collect::<Result<_, _>>()?))
    }

    /// A projection of the values, with their types settled and DataFusion's faults corrected.
    fn analyzed(&self, values: Vec<Expr>) -> Result<LogicalPlan> {
        let row = EmptyRelation { produce_one_row: true, schema: self.schema.clone() };
        let values =
            values.into_iter().enumerate().map(|(at, value)| value.alias(format!("\0{at}")));
        let plan =
            LogicalPlanBuilder::from(LogicalPlan::EmptyRelation(row)).project(values)?.build()?;
        size::check(&plan, &[])?;
        self.planner.analyze(plan)
    }
}

fn schema_of(table: &TableReference, columns: &[ColumnDefinition]) -> Result<DFSchema> {
    let fields: Vec<_> = columns.iter().map(|column| column.field.clone()).collect();
    Ok(DFSchema::try_from_qualified_schema(table.clone(), &Schema::new(fields))?)
}
