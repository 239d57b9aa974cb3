//! The kernels that stand in for decoding, each against decoding.

use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Float64Array, Int64Array, StringArray, TimestampMillisecondArray,
};
use fulmar_columns::{
    Axis, Column, Doubles, Encoding, Grid, Numbering, Rows, Selection, Spread, Substring,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::samples;

#[test]
fn a_numbering_gives_back_the_values_of_every_segment() {
    let (random, mut numbered) = (&mut StdRng::seed_from_u64(1), 0);
    for array in samples::all(random).into_iter().filter(|array| array.len() > 40) {
        let parts = [0..1, 1..40, 40..array.len()].map(|rows| array.slice(rows.start, rows.len()));
        let encodings = [Encoding::Adaptive, Encoding::Dictionary, Encoding::Adaptive];
        let columns = parts
            .iter()
            .zip(encodings)
            .map(|(part, as_)| Column::encode(part, as_).coded().cloned());
        let Some(numbering) = columns.collect::<Option<_>>().and_then(Numbering::new) else {
            continue;
        };
        for (segment, part) in parts.iter().enumerate() {
            let numbers = numbering.numbers(segment, &Rows::Range(0..part.len()));
            assert!(numbers.iter().all(|&number| number < numbering.count()));
            assert_eq!(&numbering.values(numbers), part);
        }
        numbered += 1;
    }
    assert!(numbered > 20, "only {numbered} samples were numbered");
}

#[test]
fn a_search_for_bytes_keeps_just_the_rows_that_hold_them() {
    let random = &mut StdRng::seed_from_u64(2);
    // The rare letters have no symbols, and so are escaped.
    let letter = |random: &mut StdRng| match random.random_range(0..300) {
        0 => random.random_range('À'..'ǿ'),
        _ => random.random_range('a'..='c'),
    };
    let text =
        |random: &mut StdRng| (0..random.random_range(0..30)).map(|_| letter(random)).collect();
    let texts: Vec<Option<String>> =
        (0..5000).map(|_| random.random_bool(0.8).then(|| text(random))).collect();
    let array: ArrayRef = Arc::new(StringArray::from(texts.clone()));
    for encoding in [Encoding::Fsst, Encoding::Dictionary] {
        let column = Arc::new(Column::encode(&array, encoding));
        for needle in
            array.as_string::<i32>().iter().flatten().take(200).filter(|it| !it.is_empty())
        {
            let needle: String = needle.chars().take(random.random_range(1..10)).collect();
            let mut selection = Selection::of(&[0..101, 130..5000]);
            // One is a byte of the rare letters, and the other may be within a symbol.
            let escape = [None, None, Some(0xc4), Some(b'c')][random.random_range(0..4)];
            Substring::new(&column, needle.as_bytes(), escape).unwrap().keep(&mut selection);
            let mut found = Vec::new();
            selection.append_to(&mut found);
            let has_it = |text: &String| {
                text.contains(&needle) || text.bytes().any(|byte| Some(byte) == escape)
            };
            let holds = |row: &u32| texts[*row as usize].as_ref().is_some_and(has_it);
            assert_eq!(found, Vec::from_iter((0..101).chain(130..5000).filter(holds)), "{needle}");
        }
    }
}

#[test]
fn scattered_times_fall_in_the_same_buckets_as_their_neighbours() {
    const DAY_MS: i64 = 86_400_000;
    let random = &mut StdRng::seed_from_u64(3);
    let time = |random: &mut StdRng| match random.random_range(0..10) {
        0 => None,
        1 => Some(random.random_range(-40..60) * DAY_MS - random.random_range(0..2)),
        _ => Some(random.random_range(-40 * DAY_MS..60 * DAY_MS)),
    };
    let times: ArrayRef =
        Arc::new(TimestampMillisecondArray::from_iter((0..20_000).map(|_| time(random))));
    let column = Column::encode(&times, Encoding::Adaptive);
    assert_eq!(column.describe(), "frame of reference, split");
    let mut axis = Axis::new(column.coded().unwrap().clone(), None);
    axis.coarsen(DAY_MS as u64);
    let grid = Grid::new(vec![axis], 1000).unwrap();
    assert_eq!(
        grid.locate(&Rows::Listed((0..20_000).collect())),
        grid.locate(&Rows::Range(0..20_000))
    );
}

#[test]
fn a_variance_keeps_its_digits_far_from_zero_and_after_an_outlier() {
    let spread = |array: ArrayRef| {
        let column = Column::encode(&array, Encoding::Adaptive).coded().unwrap().clone();
        let mut spreads = Doubles::<Spread>::new(column, 1).unwrap();
        spreads.update(&Rows::Range(0..array.len()), &vec![0; array.len()]);
        spreads.group(0).squared_error()
    };
    let far = (0..30_000).map(|n| (n % 4 > 0).then_some(1_000_000_000_000 + n % 4));
    assert!((spread(Arc::new(Int64Array::from_iter(far))) / 15_000.0 - 1.0).abs() < 1e-12);
    let outlier_first = (0..100_000).map(|n| if n == 0 { 1e9 } else { 0.1 });
    let expected = (1e9 - 0.1) * (1e9 - 0.1) * 0.99999;
    assert!(
        (spread(Arc::new(Float64Array::from_iter_values(outlier_first))) / expected - 1.0).abs()
            < 1e-11
    );
    assert_eq!(spread(Arc::new(Float64Array::from(vec![1e200; 9]))), 0.0);
    assert!(spread(Arc::new(Float64Array::from(vec![1.0, f64::INFINITY, 2.0]))).is_nan());
}
