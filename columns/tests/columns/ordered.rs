//! Searching and gathering, against the values themselves.

use arrow::array::{Array, ArrayRef, UInt32Array};
use arrow::compute::{concat, sort, take};
use fulmar_columns::{Column, Encoding, Rows, Value, Zone, find_keys, gather};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{for_each_column, samples, some_rows, some_values, values_of};

fn rows_of(array: &ArrayRef, rows: Vec<u32>) -> ArrayRef {
    take(array, &UInt32Array::from(rows), None).unwrap()
}

/// Runs `check` on every sample that can be a key, sorted with nulls first.
fn for_each_sorted(mut check: impl FnMut(&mut StdRng, &ArrayRef, &[Option<Value>])) {
    let mut random = StdRng::seed_from_u64(2);
    for array in samples::all(&mut random) {
        if Value::covers(array.data_type()) {
            let sorted = sort(&array.slice(0, array.len().min(2000)), None).unwrap();
            check(&mut random, &sorted, &values_of(&sorted));
        }
    }
}

#[test]
fn a_search_finds_the_rows_of_a_set() {
    for_each_sorted(|random, array, values| {
        for (_, encoding) in Encoding::NAMED {
            let (column, set) = (Column::encode(array, encoding), some_values(random, values));
            let rows = random.random_range(0..values.len()) / 2..values.len();
            let nulls = column.null_rows(rows.clone()).filter(|_| set.holds_null());
            let ranges = set.values.bounds().map(|(a, b)| column.rows_between(rows.clone(), a, b));
            let found = Vec::from_iter(nulls.chain(ranges.flatten()));
            let is_held = |&row: &usize| match &values[row] {
                Some(value) => set.values.contains(value),
                None => set.holds_null(),
            };
            assert_eq!(found, Vec::from_iter(rows.filter(is_held)));
            let held = set.holds(array);
            assert!(held.set_indices().eq((0..values.len()).filter(is_held)));
        }
    });
}

#[test]
fn keys_are_found_however_many_they_are() {
    for_each_sorted(|random, array, values| {
        let is_new = |&row: &u32| row == 0 || values[row as usize] != values[row as usize - 1];
        let distinct = Vec::from_iter((0..values.len() as u32).filter(is_new));
        for (_, encoding) in Encoding::NAMED {
            let [held, sought] = [(); 2].map(|()| {
                let some = some_rows(random, distinct.len());
                Vec::from_iter(some.into_iter().map(|at| distinct[at as usize]))
            });
            let matches = held.iter().enumerate().filter_map(|(row, source)| {
                Some((row as u32, sought.binary_search(source).ok()? as u32))
            });
            let (wanted, rows) = (Vec::from_iter(matches), 0..held.len());
            let column = Column::encode(&rows_of(array, held), encoding);
            assert_eq!(find_keys(&[&column], rows, &[rows_of(array, sought)]).unwrap(), wanted);
        }
    });
}

#[test]
fn rows_are_gathered_from_any_encodings() {
    for_each_column(|random, array, column| {
        let (plain, listed) = (Column::Plain(array.clone()), some_rows(random, array.len()));
        let wanted = concat(&[&rows_of(array, listed.clone()), &array.slice(1, 1)]).unwrap();
        let parts = [(column, &Rows::Listed(listed)), (&plain, &Rows::Range(1..2))];
        assert_eq!(&gather(parts.into_iter(), array.data_type()).unwrap(), &wanted);
        assert!([Zone::of(array), Zone::UNKNOWN].contains(&column.zone()));
    });
}
