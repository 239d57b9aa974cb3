//! Rules out rows that lack a test's [`Needle`], before any is decoded.

use fulmar_columns::{Selection, Substring};

use super::Needle;
use crate::piece::Piece;

/// Setting up a search costs about as much as decoding this many rows.
const ROWS_MIN: usize = 256;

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
            let column = piece.column(needle.position);
            Substring::new(column, needle.text.as_bytes(), needle.escape).map(Box::new)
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
