//! DataFusion's expressions over the columns of a segment.
//!
//! DataFusion always does the evaluating. What varies is its input: some rows, or one value from
//! each cell of a [`Grid`].

mod granule;
mod operand;
mod table;

use std::sync::Arc;

use arrow::array::ArrayRef;
use arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::Result;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr_common::physical_expr::is_volatile;
use fulmar_columns::{Axis, Grid, Rows, ValueSet};

use self::granule::Granule;
pub(crate) use self::operand::Operand;
pub(crate) use self::table::Tabulator;
use crate::batch::batch_of;
use crate::piece::Piece;

/// Expressions that are evaluated together.
#[derive(Debug)]
pub(crate) struct Formulas {
    /// Their columns are numbered as in `inputs`.
    exprs: Vec<PhysicalExprRef>,
    inputs: Vec<Input>,
    schema: SchemaRef,
    volatile: bool,
    may_take_size: bool,
}

#[derive(Debug)]
struct Input {
    /// In the table.
    position: usize,
    /// Set if the expressions cannot tell the times within a granule apart.
    granule: Option<Granule>,
}

impl Formulas {
    /// `exprs` refer to `schema`, whose columns stand at `position_of` their index in the table.
    pub(crate) fn new(
        exprs: &[PhysicalExprRef],
        schema: &Schema,
        position_of: impl Fn(usize) -> usize,
    ) -> Result<Self> {
        let mut uses: Vec<(usize, Option<Granule>)> = Vec::new();
        for expr in exprs {
            granule::find_uses(expr, &mut |index, granule| match uses
                .iter_mut()
                .find(|(known, _)| *known == index)
            {
                Some((_, known)) => *known = known.take().zip(granule).map(Granule::common),
                None => uses.push((index, granule)),
            });
        }
        let indexes: Vec<_> = uses.iter().map(|&(index, _)| index).collect();
        let place = |index| indexes.iter().position(|&known| known == index);
        let renumbered = exprs.iter().map(|expr| renumber(expr, place));
        let inputs = uses
            .into_iter()
            .map(|(index, granule)| Input { position: position_of(index), granule });
        Ok(Self {
            exprs: renumbered.collect::<Result<_>>()?,
            inputs: inputs.collect(),
            schema: Arc::new(schema.project(&indexes)?),
            may_take_size: exprs.iter().any(|expr| table::may_take_size(expr, schema)),
            volatile: exprs.iter().any(is_volatile),
        })
    }

    /// Where its columns stand in the table.
    pub(crate) fn positions(&self) -> impl Iterator<Item = usize> {
        self.inputs.iter().map(|input| input.position)
    }

    /// Whether it only passes columns on.
    fn is_trivial(&self) -> bool {
        self.exprs.iter().all(|expr| expr.downcast_ref::<Column>().is_some())
    }

    /// Each expression's value for each row.
    pub(crate) fn on_rows(&self, piece: &Piece, rows: &Rows) -> Result<Vec<ArrayRef>> {
        let arrays = self.positions().map(|position| piece.take(position, rows));
        self.evaluate(arrays.collect(), rows.len())
    }

    /// Each expression's value for each of these cells of its grid.
    pub(crate) fn on_cells(&self, grid: &Grid, cells: &[u32]) -> Result<Vec<ArrayRef>> {
        self.evaluate(grid.values(cells), cells.len())
    }

    /// A grid in each cell of which the expressions are constant, if there is one that small.
    /// `only` gives the values to which a column's rows have been filtered.
    pub(crate) fn grid<'a>(
        &self,
        piece: &Piece,
        only: impl Fn(usize) -> Option<&'a ValueSet>,
        cells_max: u32,
    ) -> Option<Grid> {
        if self.volatile {
            return None;
        }
        let axes = self.inputs.iter().zip(self.schema.fields()).map(|(input, field)| {
            let mut axis = Axis::new(piece.coded(input.position)?.clone(), only(input.position));
            if let Some((granule, times)) = input.granule.as_ref().zip(axis.ordinals())
                && let Some(width) = granule.width(field.data_type(), times)
            {
                axis.coarsen(width);
            }
            Some(axis)
        });
        Grid::new(axes.collect::<Option<_>>()?, cells_max)
    }

    /// Each expression's value, given an array for each of its columns.
    pub(crate) fn evaluate(&self, arrays: Vec<ArrayRef>, rows: usize) -> Result<Vec<ArrayRef>> {
        let batch = batch_of(self.schema.clone(), arrays, rows)?;
        self.exprs.iter().map(|expr| expr.evaluate(&batch)?.into_array_of_size(rows)).collect()
    }
}

impl PartialEq for Formulas {
    fn eq(&self, other: &Self) -> bool {
        self.exprs == other.exprs && self.positions().eq(other.positions())
    }
}

/// `expr` with each column's index replaced, where `new_index` gives one.
pub(crate) fn renumber(
    expr: &PhysicalExprRef,
    new_index: impl Fn(usize) -> Option<usize>,
) -> Result<PhysicalExprRef> {
    let renumbered = expr.clone().transform_up(|node| {
        let column =
            node.downcast_ref::<Column>().and_then(|column| {
                Some(Arc::new(Column::new(column.name(), new_index(column.index())?))
                    as PhysicalExprRef)
            });
        Ok(column.map_or(Transformed::no(node), Transformed::yes))
    });
    Ok(renumbered?.data)
}
