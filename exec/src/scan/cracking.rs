//! Decides which columns to crack, and how much of the work one query does.

use std::sync::atomic::Ordering::Relaxed;

use super::Run;
use super::candidates::SCATTERED_COST_ROWS;
use crate::cache::{ColumnKey, Item};
use crate::filter::Branch;
use crate::piece::Piece;

/// An index takes less than this for each row.
const INDEX_BYTES_PER_ROW: u64 = 3;

impl Run {
    /// Indexes some more of each cached column that the branch went through for a few rows.
    pub(super) fn crack(&self, piece: &Piece, branch: &Branch) {
        let Some((file, first_row)) = piece.origin.filter(|_| self.settings.cracking) else {
            return;
        };
        for (test, branch) in branch.required_codes() {
            let selective = branch.rows_seen > piece.rows.len() / 4
                && branch.rows_kept * SCATTERED_COST_ROWS <= branch.rows_seen;
            let Some(position) = test.position.filter(|_| selective) else { continue };
            let (cache, column) = (&self.storage.cache, piece.column(position));
            if !test.column.note_selective_scan()
                || !cache.has_free(column.rows() as u64 * INDEX_BYTES_PER_ROW)
            {
                continue;
            }
            let spend =
                || self.cracks_left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
            let bytes = column.memory_bytes();
            while test.column.crack(|| spend().is_ok()) {
                self.metrics.chunks_cracked.add(1);
            }
            if column.memory_bytes() > bytes {
                let key = ColumnKey::new(file, first_row, self.column(position));
                cache.insert(key, Item::Column, column.clone());
            }
        }
    }
}
