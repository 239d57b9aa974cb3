//! Makes incoming batches exactly the table's, or says which column and row do not fit.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array,
};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::{
    DataType, Decimal32Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType, Schema,
    SchemaRef,
};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, DataFusionError, Result, exec_datafusion_err, exec_err};
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::{PhysicalExpr, create_physical_expr};
use fulmar_catalog::{ColumnDefinition, Definition};
use fulmar_exec::files::{Misfit, Unpaired, convert, pair_fields, position_of, stored_type};
use fulmar_exec::merge::sketch_of;
use fulmar_formats::absent_rows;
use fulmar_functions::{respell_cast, with_one_nan};
use itertools::Itertools;

use super::new_columns::grown;
use super::new_types::is_untyped;
use super::partition::{PartitionKey, partitions};
use crate::SqlPlanner;

/// Each partition is at least one file. This is more than two years of hours.
pub(super) const PARTITIONS_MAX: usize = 20_000;

/// How the columns of incoming rows find the table's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Matching {
    /// Columns that are left out get their defaults, or nulls.
    ByName,
    ByPosition,
}

/// Why rows were not taken.
#[derive(Debug)]
pub struct Refusal {
    pub error: DataFusionError,
    /// The column at fault, if one is, and what is wrong there in words that name no row.
    pub fault: Option<(String, String)>,
}

impl Refusal {
    fn of_column(name: &str, problem: impl ToString, error: DataFusionError) -> Self {
        Self { error, fault: Some((name.to_owned(), problem.to_string())) }
    }
}

impl From<DataFusionError> for Refusal {
    fn from(error: DataFusionError) -> Self {
        Self { error, fault: None }
    }
}

/// Conforms the batches of one write.
pub(super) struct Conformer {
    table: String,
    definition: Arc<Definition>,
    schema: SchemaRef,
    matching: Matching,
    planner: Arc<dyn SqlPlanner>,
    /// Each is planned when first needed, so that `now()` is one moment throughout.
    defaults: Vec<Option<Arc<dyn PhysicalExpr>>>,
    rows_before: usize,
    partitions: HashSet<PartitionKey>,
}

impl Conformer {
    pub(super) fn new(
        table: &str,
        definition: &Arc<Definition>,
        matching: Matching,
        planner: Arc<dyn SqlPlanner>,
    ) -> Self {
        Self {
            table: table.to_owned(),
            definition: definition.clone(),
            schema: definition.schema(),
            matching,
            planner,
            defaults: vec![None; definition.columns.len()],
            rows_before: 0,
            partitions: HashSet::new(),
        }
    }

    /// The table's, with any columns that it has grown.
    pub(super) fn definition(&self) -> &Arc<Definition> {
        &self.definition
    }

    /// Takes on the columns that it lacks, if the table takes new ones. Says whether there were any.
    pub(super) fn grow(&mut self, given: &Schema, has_right: bool) -> Result<bool> {
        if self.matching == Matching::ByPosition {
            return Ok(false);
        }
        let Some(grown) = grown(&self.table, &self.definition, given.fields(), has_right)? else {
            return Ok(false);
        };
        self.defaults.resize(grown.columns.len(), None);
        (self.schema, self.definition) = (grown.schema(), Arc::new(grown));
        Ok(true)
    }

    /// A batch that was conformed earlier, with nulls in the columns that have been grown since.
    pub(super) fn widen(&self, batch: &RecordBatch) -> Result<RecordBatch> {
        let added = self.schema.fields()[batch.num_columns()..].iter();
        let added = added.map(|field| new_null_array(field.data_type(), batch.num_rows()));
        let columns = batch.columns().iter().cloned().chain(added).collect();
        Ok(RecordBatch::try_new(self.schema.clone(), columns)?)
    }

    /// A field that holds only nulls has no type, so its column waits for its first value.
    fn without_untyped<'a>(&self, batch: &'a RecordBatch) -> Result<Cow<'a, RecordBatch>> {
        if !self.definition.options.new_columns || self.matching == Matching::ByPosition {
            return Ok(Cow::Borrowed(batch));
        }
        let kept = batch.schema_ref().fields().iter().positions(|field| {
            !is_untyped(field.data_type())
                || position_of(self.schema.fields(), field.name()).is_some()
        });
        Ok(Cow::Owned(batch.project(&kept.collect_vec())?))
    }

    pub(super) fn conform(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        self.conform_or_blame(batch).map_err(|refusal| refusal.error)
    }

    pub(super) fn conform_or_blame(&mut self, batch: &RecordBatch) -> Result<RecordBatch, Refusal> {
        let batch = &*self.without_untyped(batch)?;
        let mut columns = Vec::with_capacity(self.defaults.len());
        for (position, source) in self.sources(batch)?.into_iter().enumerate() {
            let given = match source {
                Some(source) => self.filled(position, batch.column(source))?,
                None => self.default(position, batch.num_rows())?,
            };
            let column = &self.definition.columns[position];
            columns.push(fit(&given, column).map_err(|misfit| self.refusal(column, misfit))?);
        }
        let conformed =
            RecordBatch::try_new(self.schema.clone(), columns).map_err(DataFusionError::from)?;
        self.rows_before += batch.num_rows();
        self.count_partitions(&conformed)?;
        Ok(conformed)
    }

    /// For each of the table's columns, the incoming one that fills it.
    fn sources(&self, batch: &RecordBatch) -> Result<Vec<Option<usize>>, Refusal> {
        let given = batch.schema_ref();
        let (table, own) = (&self.table, self.schema.fields());
        let names = || own.iter().map(|field| field.name()).join(", ");
        if self.matching == Matching::ByPosition {
            let (wanted, found) = (own.len(), given.fields().len());
            if wanted != found {
                let error = exec_datafusion_err!(
                    "`{table}` has {wanted} columns ({}), but row {} has {found}",
                    names(),
                    self.rows_before + 1
                );
                return Err(error.into());
            }
            return Ok((0..wanted).map(Some).collect());
        }
        pair_fields(given.fields(), own).map_err(|unpaired| match unpaired {
            Unpaired::Unknown(name) => {
                let absent = batch.column_by_name(name).and_then(|it| absent_rows(it.as_ref()));
                let first = absent.and_then(|rows| rows.iter().position(|is_absent| !is_absent));
                let problem = format!(
                    "`{table}` has no column `{name}`; rename it, leave it out, or give the table the \
                     option new_columns (the columns are {})",
                    names()
                );
                let row = self.rows_before + first.unwrap_or(0) + 1;
                Refusal::of_column(name, &problem, exec_datafusion_err!("from row {row}: {problem}"))
            }
            Unpaired::Repeated(name) => {
                let problem =
                    format!("the rows give column `{name}` of `{table}` twice; leave one out");
                Refusal::of_column(name, &problem, exec_datafusion_err!("{problem}"))
            }
        })
    }

    /// The values, with the column's default in the rows that lack one.
    fn filled(&mut self, position: usize, given: &ArrayRef) -> Result<ArrayRef, Refusal> {
        let column = &self.definition.columns[position];
        let is_null_by_default = column.default.is_none() && column.field.is_nullable();
        let absent = if is_null_by_default { None } else { absent_rows(given.as_ref()) };
        let Some(absent) = absent else { return Ok(given.clone()) };
        let defaults = self.default(position, given.len())?;
        let column = &self.definition.columns[position];
        let typed = |array: &ArrayRef| {
            convert(array, column.field.data_type()).map_err(|misfit| self.refusal(column, misfit))
        };
        let filled = zip(&BooleanArray::from(absent), &typed(&defaults)?, &typed(given)?);
        Ok(filled.map_err(DataFusionError::from)?)
    }

    fn default(&mut self, position: usize, rows: usize) -> Result<ArrayRef, Refusal> {
        let ColumnDefinition { field, default, .. } = &self.definition.columns[position];
        let expression = match (&mut self.defaults[position], default) {
            (Some(planned), _) => planned,
            (unplanned, Some(text)) => {
                unplanned.insert(executable(self.planner.plan_default(text)?, field.data_type())?)
            }
            (None, None) if field.is_nullable() => {
                return Ok(new_null_array(field.data_type(), rows));
            }
            (None, None) => {
                let error = exec_datafusion_err!(
                    "the rows lack column `{}` of `{}`, which is NOT NULL and has no default",
                    field.name(),
                    self.table
                );
                let problem = "it is missing, but the column is NOT NULL and has no default";
                return Err(Refusal::of_column(field.name(), problem, error));
            }
        };
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let no_columns =
            RecordBatch::try_new_with_options(Schema::empty().into(), vec![], &options)
                .map_err(DataFusionError::from)?;
        Ok(expression.evaluate(&no_columns)?.into_array(rows)?)
    }

    fn refusal(&self, column: &ColumnDefinition, misfit: Misfit) -> Refusal {
        let row = misfit.row.map(|row| format!(", row {}", self.rows_before + row + 1));
        let error = exec_datafusion_err!(
            "column `{}` of `{}`{}: {misfit}; correct or cast it (no rows were added)",
            column.field.name(),
            self.table,
            row.unwrap_or_default()
        );
        Refusal::of_column(column.field.name(), misfit, error)
    }

    fn count_partitions(&mut self, batch: &RecordBatch) -> Result<()> {
        // Fewer rows cannot reach the limit, so small writes pay nothing for it.
        if self.definition.layout.partition_by.is_empty() || self.rows_before <= PARTITIONS_MAX {
            return Ok(());
        }
        self.partitions
            .extend(partitions(&self.definition, batch)?.into_iter().map(|(key, _)| key));
        if self.partitions.len() > PARTITIONS_MAX {
            return exec_err!(
                "the rows fall into more than {PARTITIONS_MAX} partitions of `{}`, and each would be \
                 a file; use a coarser partition_by, such as month(…) or bucket(…), or sort_by",
                self.table
            );
        }
        Ok(())
    }
}

fn executable(default: Expr, data_type: &DataType) -> Result<Arc<dyn PhysicalExpr>> {
    let no_columns = DFSchema::empty();
    let simplifier = ExprSimplifier::new(SimplifyContext::builder().with_current_time().build());
    let default = simplifier.coerce(default, &no_columns)?.cast_to(data_type, &no_columns)?;
    let default = default.transform_up(|part| respell_cast(part, &no_columns))?.data;
    let (properties, context) = (ExecutionProps::new(), PhysicalPlanningContext::default());
    create_physical_expr(&simplifier.simplify(default)?, &no_columns, &properties, &context)
}

pub(super) fn fit(given: &ArrayRef, column: &ColumnDefinition) -> Result<ArrayRef, Misfit> {
    let data_type = column.field.data_type();
    let array = with_one_nan(convert(given, data_type)?);
    if let Some(nulls) = array.nulls().filter(|n| n.null_count() > 0 && !column.field.is_nullable())
    {
        let row = nulls.iter().position(|is_valid| !is_valid);
        return Err(Misfit {
            row,
            problem: "the value is null, but the column is NOT NULL".into(),
        });
    }
    // What a file could not hold must be refused now, and not when it is flushed.
    convert(&array, &stored_type(data_type))?;
    if exceeds_precision(&array) {
        let row = (0..array.len()).find(|&row| exceeds_precision(&array.slice(row, 1)));
        return Err(Misfit { row, problem: format!("the value has more digits than {data_type}") });
    }
    if let Some(kind) = sketch_of(column.merge) {
        let unreadable = |error: DataFusionError| Misfit { row: None, problem: error.to_string() };
        if let Some((row, problem)) = kind.first_unsound(&array).map_err(unreadable)? {
            return Err(Misfit { row: Some(row), problem });
        }
    }
    Ok(array)
}

/// Arrow lets a decimal have more digits than its type says, and Parquet would cut them off.
fn exceeds_precision(array: &ArrayRef) -> bool {
    fn exceeds<T: DecimalType>(array: &ArrayRef, precision: u8) -> bool {
        array.as_primitive::<T>().validate_decimal_precision(precision).is_err()
    }
    let within = |items: &ArrayRef, start: usize, end: usize| {
        exceeds_precision(&items.slice(start, end - start))
    };
    match array.data_type() {
        DataType::Decimal32(precision, _) => exceeds::<Decimal32Type>(array, *precision),
        DataType::Decimal64(precision, _) => exceeds::<Decimal64Type>(array, *precision),
        DataType::Decimal128(precision, _) => exceeds::<Decimal128Type>(array, *precision),
        DataType::Decimal256(precision, _) => exceeds::<Decimal256Type>(array, *precision),
        DataType::Struct(_) => array.as_struct().columns().iter().any(exceeds_precision),
        DataType::FixedSizeList(..) => exceeds_precision(array.as_fixed_size_list().values()),
        DataType::List(_) => {
            let (lists, rows) = (array.as_list::<i32>(), array.len());
            within(lists.values(), lists.offsets()[0] as usize, lists.offsets()[rows] as usize)
        }
        DataType::LargeList(_) => {
            let (lists, rows) = (array.as_list::<i64>(), array.len());
            within(lists.values(), lists.offsets()[0] as usize, lists.offsets()[rows] as usize)
        }
        DataType::Map(..) => {
            let (maps, rows) = (array.as_map(), array.len());
            let (start, end) = (maps.offsets()[0] as usize, maps.offsets()[rows] as usize);
            within(maps.keys(), start, end) || within(maps.values(), start, end)
        }
        _ => false,
    }
}
