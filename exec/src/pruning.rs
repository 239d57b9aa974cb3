//! The part of a filter that zone maps can answer.

use arrow::datatypes::DataType;
use fulmar_catalog::{ColumnId, DataFile, Definition, Zone};
use fulmar_columns::ValueSet;

use crate::files::ZoneTest;
use crate::filter::{Connective, Filter};

/// Rules out files, row groups and pages.
#[derive(Debug)]
pub(crate) struct Pruning {
    columns: Vec<ColumnId>,
    root: Node,
}

#[derive(Debug)]
enum Node {
    Join(Connective, Vec<Node>),
    /// `zone` is an index into the columns.
    Test {
        zone: usize,
        values: ValueSet,
        data_type: DataType,
    },
}

impl Pruning {
    /// `None` if no zone could rule anything out.
    pub(crate) fn new(filter: &Filter, definition: &Definition) -> Option<Self> {
        let mut columns = Vec::new();
        let root = Node::new(filter, definition, &mut columns)?;
        Some(Self { columns, root })
    }

    pub(crate) fn may_match_file(&self, file: &DataFile) -> bool {
        self.root.may_match(&|zone| file.zone(self.columns[zone]))
    }
}

impl ZoneTest for Pruning {
    fn columns(&self) -> &[ColumnId] {
        &self.columns
    }

    fn may_match(&self, zones: &[&Zone]) -> bool {
        self.root.may_match(&|zone| zones[zone])
    }
}

impl Node {
    fn new(filter: &Filter, definition: &Definition, columns: &mut Vec<ColumnId>) -> Option<Self> {
        match filter {
            Filter::Join(connective, children) => {
                let nodes = children.iter().map(|child| Self::new(child, definition, columns));
                let nodes: Vec<_> = match connective {
                    Connective::And => nodes.flatten().collect(),
                    Connective::Or => nodes.collect::<Option<_>>()?,
                };
                (!nodes.is_empty()).then_some(Self::Join(*connective, nodes))
            }
            Filter::Test(test) => {
                let (position, values) = test.values.clone()?;
                let column = &definition.columns[position];
                let zone = columns.iter().position(|&id| id == column.id).unwrap_or_else(|| {
                    columns.push(column.id);
                    columns.len() - 1
                });
                Some(Self::Test { zone, values, data_type: column.field.data_type().clone() })
            }
        }
    }

    fn may_match<'a>(&self, zone_at: &impl Fn(usize) -> &'a Zone) -> bool {
        match self {
            Self::Join(Connective::And, all) => all.iter().all(|node| node.may_match(zone_at)),
            Self::Join(Connective::Or, any) => any.iter().any(|node| node.may_match(zone_at)),
            Self::Test { zone, values, data_type } => values.may_match(zone_at(*zone), data_type),
        }
    }
}
