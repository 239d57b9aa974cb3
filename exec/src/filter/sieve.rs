//! Rules out rows for `LIKE` by the plain text in its pattern, before any is decoded.

use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, LikeExpr};
use fulmar_columns::{Selection, Substring};

use super::literal;
use crate::piece::Piece;

/// Setting up a search costs about as much as decoding this many rows.
const ROWS_MIN: usize = 256;

/// Text that a column holds in every row for which a test is true.
#[derive(Debug)]
pub(super) struct Needle {
    position: usize,
    text: String,
}

impl Needle {
    pub(super) fn of(expr: &PhysicalExprRef, negated: bool) -> Option<Self> {
        let like = expr.downcast_ref::<LikeExpr>()?;
        let pattern = literal(like.pattern())?.try_as_str()??;
        if like.negated() != negated || like.case_insensitive() || pattern.contains('\\') {
            return None;
        }
        let text = pattern.split(['%', '_']).max_by_key(|text| text.len())?.to_owned();
        Some(Self { position: like.expr().downcast_ref::<Column>()?.index(), text })
    }
}

#[derive(Debug, Default)]
pub(super) struct Sieve {
    /// Set up once enough rows have come.
    search: Option<Option<Box<Substring>>>,
    rows_seen: usize,
    rows_dropped: usize,
}

impl Sieve {
    /// Drops some of the `selected` rows, and says how many. It stops trying if most pass.
    pub(super) fn sift(
        &mut self,
        needle: &Needle,
        piece: &Piece,
        selection: &mut Selection,
        selected: usize,
    ) -> usize {
        self.rows_seen += selected;
        if self.rows_seen < ROWS_MIN {
            return 0;
        }
        let search = self.search.get_or_insert_with(|| {
            Substring::new(piece.column(needle.position), needle.text.as_bytes()).map(Box::new)
        });
        let Some(substring) = search else { return 0 };
        substring.keep(selection);
        let dropped = selected - selection.count();
        self.rows_dropped += dropped;
        if self.rows_seen > 4 * self.rows_dropped + ROWS_MIN {
            *search = None;
        }
        dropped
    }
}
