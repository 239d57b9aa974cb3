//! Masks of deleted rows agree with a plain list of them.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use fulmar_columns::{BLOCK_ROWS, Column, Encoding, Mask, Rows, Selection, Summaries};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const ROWS: usize = 2 * BLOCK_ROWS + 77;

fn values(array: &ArrayRef) -> Vec<i64> {
    array.as_primitive::<Int64Type>().values().to_vec()
}

#[test]
fn every_use_of_a_mask_leaves_out_just_the_deleted_rows() {
    let random = &mut StdRng::seed_from_u64(5);
    let value = |row: usize| (row / 300) as i64;
    let array: ArrayRef = Arc::new(Int64Array::from_iter_values((0..ROWS).map(value)));
    for share in [0.0, 0.01, 0.5, 1.0] {
        let is_deleted: Vec<_> = (0..ROWS).map(|_| random.random_bool(share)).collect();
        let mask = Mask::new(ROWS, (0..ROWS).filter(|&row| is_deleted[row]));
        for (_, encoding) in Encoding::NAMED {
            let column = Column::encode(&array, encoding);
            for length in [1, 64, 1000, ROWS] {
                let start = random.random_range(0..=ROWS - length);
                let range = start..start + length;
                let live = range.clone().filter(|&row| !is_deleted[row]);
                let live: Vec<_> = live.map(value).collect();
                assert_eq!(mask.deleted_in(range.clone()), length - live.len());
                assert_eq!(values(&column.take(&mask.live_in(range.clone()))), live);

                let mut listed = Selection::of_list(range.clone().map(|row| row as u32).collect());
                mask.apply(&mut listed);
                assert_eq!(values(&column.take(&Rows::marked(listed))), live);

                let mut cells = vec![0; length];
                mask.divert(start, &mut cells, 1);
                assert!(cells.iter().map(|&cell| cell == 1).eq(is_deleted[range].iter().copied()));
            }
            let Some(coded) = column.coded() else { continue };
            let live = (BLOCK_ROWS..2 * BLOCK_ROWS).filter(|&row| !is_deleted[row]).map(value);
            for _ in 0..2 {
                let mut summaries = Summaries::new(coded.clone(), 1);
                summaries.update_with_block(1, 0, Some(&mask));
                assert_eq!(summaries.count(0), live.clone().count() as u64);
                if let Some(sums) = summaries.sums(&[0]) {
                    assert_eq!(sums, [i128::from(live.clone().sum::<i64>())]);
                }
                if let Some(max) = live.clone().max() {
                    assert_eq!(values(&summaries.maxes(&[0])), [max]);
                }
            }
        }
    }
}
