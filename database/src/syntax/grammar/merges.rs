//! The merge functions of an aggregating table's columns.

use datafusion::sql::sqlparser::ast::Ident;
use fulmar_catalog::Merge;
use itertools::Itertools;

use super::Grammar;
use crate::Result;
use crate::syntax::tokens::tokenize;

/// What to do in the place of a statement that updates a row or else inserts it.
pub(super) const UPSERT_REMEDY: &str =
    "in a table that is created WITH (key = 'a, b'), a plain INSERT replaces the row with its key";

/// The option `merge`: columns between commas, each with a function.
pub(crate) fn parse_merges(text: &str) -> Result<Vec<(Ident, Merge)>> {
    Grammar::read(text, tokenize(text)?, |grammar| {
        grammar.list(|grammar| Ok((grammar.sql().parse_identifier()?, grammar.merge_function()?)))
    })
}

impl Grammar<'_> {
    pub(super) fn merge_function(&mut self) -> Result<Merge> {
        let found = Merge::ALL.into_iter().find(|it| self.words(it.name()));
        match found {
            Some(merge) => Ok(merge),
            None => {
                self.expected(&format!("one of {}", Merge::ALL.map(Merge::name).iter().join(", ")))
            }
        }
    }
}
