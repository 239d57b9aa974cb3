//! What zone maps can tell of a filter.

use std::sync::Arc;

use fulmar_catalog::{ColumnDefinition, ColumnId, DataFile, Definition, Zone};
use fulmar_columns::Verdict;
use itertools::Itertools;

use crate::files::ZoneTest;
use crate::filter::{Filter, Leaf, Tree};
use crate::row_address::ADDRESS_ID;

/// How many of the rows under some zones pass a test.
fn judge<'a>(
    leaf: &Leaf,
    definition: &Definition,
    zone: impl Fn(&ColumnDefinition) -> &'a Zone,
) -> Verdict {
    leaf.values().map_or(Verdict::Some, |(position, values)| {
        let column = &definition.columns[*position];
        match column.id {
            ADDRESS_ID => Verdict::Some,
            _ => values.judge(zone(column), column.field.data_type()),
        }
    })
}

pub(crate) fn may_match(filter: &Filter, definition: &Definition, file: &DataFile) -> bool {
    filter.may_keep(&|leaf| judge(leaf, definition, |column| file.zone_of(column)) != Verdict::None)
}

/// The filter without the tests that the file's zones settle, whose columns then need no reading.
pub(crate) fn specialise(filter: &Filter, definition: &Definition, file: &DataFile) -> Filter {
    filter.map(&mut |leaf| match judge(leaf, definition, |column| file.zone_of(column)) {
        Verdict::None => Tree::NOTHING,
        Verdict::Some => Tree::Leaf(leaf.clone()),
        Verdict::All => Tree::EVERYTHING,
    })
}

/// Rules out row groups and pages.
pub(crate) struct Pruning {
    filter: Filter,
    definition: Arc<Definition>,
    columns: Vec<ColumnId>,
}

impl Pruning {
    /// `None` if no zone could rule anything out.
    pub(crate) fn new(filter: Filter, definition: Arc<Definition>) -> Option<Self> {
        let tested = filter.leaves().into_iter().filter_map(Leaf::values);
        let columns =
            tested.map(|(position, _)| definition.columns[*position].id).unique().collect();
        let prunes = !filter.may_keep(&|leaf| leaf.values().is_none());
        prunes.then_some(Self { filter, definition, columns })
    }
}

impl ZoneTest for Pruning {
    fn columns(&self) -> &[ColumnId] {
        &self.columns
    }

    fn may_match(&self, zones: &[&Zone]) -> bool {
        const UNKNOWN: &Zone = &Zone::UNKNOWN;
        let zone = |column: &ColumnDefinition| {
            self.columns.iter().position(|&one| one == column.id).map_or(UNKNOWN, |at| zones[at])
        };
        self.filter.may_keep(&|leaf| judge(leaf, &self.definition, zone) != Verdict::None)
    }
}
