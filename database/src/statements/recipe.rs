//! A change of type as another node can repeat it, for the writes of its own that it has overtaken.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use fulmar_catalog::stored::{decode_changes, encode_changes};
use fulmar_catalog::{Change, ColumnId, Definition, TableId};
use fulmar_provider::Conversion;
use serde::{Deserialize, Serialize};

use super::retype::Retyping;
use crate::Result;
use crate::cluster::wire::{decode, encode, unfit};
use crate::database::Shared;
use crate::planning::Planner;
use crate::settings::Choices;

#[derive(Serialize, Deserialize)]
struct Recipe {
    table: String,
    /// The definitions before and after, as the log would hold them.
    definitions: Bytes,
    usings: BTreeMap<ColumnId, String>,
    converted: Vec<ColumnId>,
    choices: Choices,
}

impl Retyping<'_> {
    /// It is empty outside a cluster.
    pub(super) fn recipe(&self, after: &Arc<Definition>) -> Result<Bytes> {
        if self.planner.database.node.is_none() {
            return Ok(Bytes::new());
        }
        let definitions = [self.base.clone(), after.clone()]
            .map(|definition| Change::AlterTable { table: TableId::default(), definition });
        encode(&Recipe {
            table: self.table.to_owned(),
            definitions: encode_changes(&definitions).map_err(unfit)?.into(),
            usings: self.usings.iter().map(|(id, text)| (*id, (*text).to_owned())).collect(),
            converted: self.converted.clone(),
            choices: self.planner.context.choices().clone(),
        })
    }
}

pub(crate) async fn follow(database: &Shared, recipe: &[u8]) -> Result<Option<Conversion>> {
    let Recipe { table, definitions, usings, converted, choices } = decode(recipe)?;
    let definitions = decode_changes(&definitions).map_err(unfit)?;
    let [Change::AlterTable { definition: base, .. }, Change::AlterTable { definition: after, .. }] =
        &definitions[..]
    else {
        return Ok(None);
    };
    let (context, latest) =
        (database.contexts.with_choices(&choices)?, database.tables.store.current());
    let planner = Planner::new(database, context, None, Default::default(), latest).await?;
    let usings = usings.iter().map(|(id, text)| (*id, text.as_str())).collect();
    Retyping { planner: &planner, table: &table, base, usings, converted }.conversion(after)
}
