//! Every encoding and kernel against the plain path, on seeded awkward input.

mod masks;
mod ordered;
mod query_index;
mod samples;
mod shortcuts;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, StringArray, UInt32Array};
use arrow::compute::{cast, take};
use arrow::datatypes::DataType;
use fulmar_columns::{
    Axis, CodeSet, Coded, Column, Encoding, Grid, Intervals, Rows, Selection, Summaries, Value,
    ValueSet, Verdict, Zone, inverted,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

/// Runs `check` on every sample in every encoding.
fn for_each_column(mut check: impl FnMut(&mut StdRng, &ArrayRef, &Column)) {
    let mut random = StdRng::seed_from_u64(1);
    for array in samples::all(&mut random) {
        for (_, encoding) in Encoding::NAMED {
            check(&mut random, &array, &Column::encode(&array, encoding));
        }
    }
}

fn for_each_coded(mut check: impl FnMut(&mut StdRng, &[Option<Value>], &ArrayRef, &Arc<Coded>)) {
    let mut known: Option<(ArrayRef, Vec<_>)> = None;
    for_each_column(|random, array, column| {
        let Some(coded) = column.coded() else { return };
        known.take_if(|(of, _)| !Arc::ptr_eq(of, array));
        let (_, values) = known.get_or_insert_with(|| (array.clone(), values_of(array)));
        check(random, values, array, coded);
    });
}

fn values_of(array: &dyn Array) -> Vec<Option<Value>> {
    (0..array.len()).map(|row| Value::at(array, row)).collect()
}

/// A stretch of the rows, thinned to one of several densities.
fn some_rows(random: &mut StdRng, rows: usize) -> Vec<u32> {
    let density = [1.0, 0.6, 0.1, 0.003][random.random_range(0..4)];
    let start = random.random_range(0..rows as u32) / 4;
    (start..rows as u32).filter(|_| random.random_bool(density)).collect()
}

fn select(random: &mut StdRng, rows: &[u32]) -> Selection {
    if random.random_bool(0.25) {
        return Selection::of_list(rows.to_vec());
    }
    Selection::of(&Vec::from_iter(rows.iter().map(|&row| row as usize..row as usize + 1)))
}

fn listed(selection: &Selection) -> Vec<u32> {
    let mut rows = Vec::new();
    selection.append_to(&mut rows);
    rows
}

fn some_values(random: &mut StdRng, values: &[Option<Value>]) -> ValueSet {
    let mut set = Intervals::EMPTY;
    for _ in 0..[1, 2, 5, 30][random.random_range(0..4)] {
        let Some(value) = values[random.random_range(0..values.len())].clone() else { continue };
        let flip = Intervals::at_least(match value {
            Value::Ordinal(at) => Value::Ordinal(at.saturating_add(random.random_range(-1..2))),
            bytes => bytes,
        });
        set = set.union(&flip).intersection(&set.intersection(&flip).complement());
    }
    let set = ValueSet { values: set, for_null: random.random::<bool>().then(|| random.random()) };
    if random.random() { set.negate() } else { set }
}

fn holds(set: &ValueSet, value: &Option<Value>) -> bool {
    value.as_ref().map_or(set.holds_null(), |value| set.values.contains(value))
}

#[test]
fn any_rows_come_back_as_they_went_in() {
    for_each_column(|random, array, column| {
        assert_eq!(&column.decode(), array, "{}", column.describe());
        let rows = some_rows(random, array.len());
        let marked = Rows::marked(select(random, &rows));
        let expected = take(array, &UInt32Array::from(rows.clone()), None).unwrap();
        assert_eq!(&column.take(&marked), &expected, "{}", column.describe());
        assert_eq!(&column.take(&select(random, &rows).rows()), &expected, "{}", column.describe());
    });
}

#[test]
fn filters_seeks_and_zones_agree_with_a_look_at_each_value() {
    for_each_coded(|random, values, array, coded| {
        for _ in 0..3 {
            let set = some_values(random, values);
            let codes = coded.codes_of(&set);
            let rows = some_rows(random, values.len());
            let mut expected = rows.clone();
            expected.retain(|&row| holds(&set, &values[row as usize]));

            let mut selection = select(random, &rows);
            coded.keep(&codes, &mut selection, random.random());
            assert_eq!(listed(&selection), expected, "{}", array.data_type());

            let all = Intervals::of_sorted(std::iter::once(0..values.len()));
            let candidates = coded.seek(&codes, &coded.skip_blocks(&codes, &all));
            assert!(expected.iter().all(|&row| candidates.contains(&(row as usize))));
            while coded.crack(|| true) {}
            let mut cracked = coded.look_up(&codes, 0..values.len(), usize::MAX).unwrap();
            cracked.retain(|row| rows.binary_search(row).is_ok());
            assert_eq!(cracked, expected, "{}", array.data_type());
            match set.judge(&Zone::of(array), array.data_type()) {
                Verdict::None => assert_eq!(expected, [0; 0]),
                Verdict::Some => {}
                Verdict::All => assert_eq!(expected, rows),
            }
        }
    });
}

#[test]
fn summaries_agree_with_a_look_at_each_value() {
    for_each_coded(|random, values, _, coded| {
        let rows = some_rows(random, values.len());
        let group_count = random.random_range(1..4);
        let groups: Vec<_> = rows.iter().map(|_| random.random_range(0..group_count)).collect();
        let mut summaries = Summaries::new(coded.clone(), group_count as usize);
        summaries.track_extremes();
        summaries.update(&Rows::Listed(rows.clone()), (group_count > 1).then_some(&groups));
        for group in (0..group_count).filter(|group| groups.contains(group)) {
            let members = rows.iter().zip(&groups).filter(|(_, of)| **of == group);
            let members = members.filter_map(|(&row, _)| values[row as usize].clone());
            assert_eq!(summaries.count(group), members.clone().count() as u64);
            assert_eq!(Value::at(&summaries.mins(&[group]), 0), members.clone().min());
            assert_eq!(Value::at(&summaries.maxes(&[group]), 0), members.clone().max());
            if let Some(sums) = summaries.sums(&[group]) {
                assert_eq!(sums, [members.map(|value| ordinal(&value)).sum::<i128>()]);
            }
        }
    });
}

fn ordinal(value: &Value) -> i128 {
    let Value::Ordinal(ordinal) = value else { panic!("{value:?} is not a number") };
    *ordinal
}

#[test]
fn a_cell_holds_one_value_or_one_bucket() {
    for_each_coded(|random, values, _, coded| {
        let only = random.random::<bool>().then(|| some_values(random, values));
        let mut axis = Axis::new(coded.clone(), only.as_ref());
        let span = axis.ordinals().map(|span| span.end().abs_diff(*span.start()));
        let width = span.map(|span| span / random.random_range(1..500) + 1);
        width.inspect(|&width| axis.coarsen(width));
        let Some(grid) = Grid::new(vec![axis], 1 << 20) else { return };

        let mut rows = some_rows(random, values.len());
        rows.retain(|&row| only.as_ref().is_none_or(|set| holds(set, &values[row as usize])));
        rows.truncate(500);
        let found = values_of(&grid.values(&grid.locate(&Rows::Listed(rows.clone())))[0]);
        let bucket = |value: &Option<Value>| match width {
            Some(width) => {
                value.as_ref().map(|v| Value::Ordinal(ordinal(v).div_euclid(width.into())))
            }
            None => value.clone(),
        };
        for (&row, found) in rows.iter().zip(&found) {
            assert_eq!(bucket(found), bucket(&values[row as usize]));
        }
    });
}

#[test]
fn a_grid_filters_on_combinations() {
    let mut random = StdRng::seed_from_u64(2);
    let numbers = |step: i64, modulus: i64| Vec::from_iter((0..9000).map(|n| n * step % modulus));
    let (a, b) = (numbers(7, 23), numbers(5, 31));
    let axis = |values: &[i64]| {
        let array: ArrayRef = Arc::new(Int64Array::from(values.to_vec()));
        Axis::new(Column::encode(&array, Encoding::Adaptive).coded().unwrap().clone(), None)
    };
    let grid = Grid::new(vec![axis(&a), axis(&b)], 1000).unwrap();
    let verdicts = (0..23 * 31).map(|cell| Some((cell / 31 + cell % 31) % 3 == 0));
    let set = CodeSet::of_verdicts(&BooleanArray::from_iter(verdicts));
    for _ in 0..20 {
        let mut rows = some_rows(&mut random, a.len());
        let mut selection = select(&mut random, &rows);
        grid.keep(&set, &mut selection);
        rows.retain(|&row| (a[row as usize] + b[row as usize]) % 3 == 0);
        assert_eq!(listed(&selection), rows);
    }
}

#[test]
fn an_arrow_dictionary_becomes_the_column_of_its_values() {
    let entries = StringArray::from(vec![Some("b"), None, Some("unused"), Some("a"), Some("b")]);
    let keys = arrow::array::Int32Array::from(vec![Some(4), None, Some(3), Some(1), Some(0)]);
    for keys in [keys.clone(), keys.slice(2, 1), keys.slice(0, 2)] {
        let array: ArrayRef =
            Arc::new(arrow::array::DictionaryArray::new(keys, Arc::new(entries.clone())));
        for (_, encoding) in Encoding::NAMED {
            assert_eq!(
                &Column::encode(&array, encoding).decode(),
                &cast(&array, &DataType::Utf8).unwrap()
            );
        }
    }
}

#[test]
fn each_shape_of_data_gets_its_encoding() {
    let numbers = |value: fn(i64) -> i64| -> ArrayRef {
        Arc::new(Int64Array::from_iter_values((0..50_000).map(value)))
    };
    let text = |array: ArrayRef| cast(&array, &DataType::Utf8View).unwrap();
    let urls = (0..50_000).map(|n| format!("https://example.org/articles/{n}"));
    let cases = [
        (numbers(|_| 7), "frame of reference, constant"),
        (numbers(|n| n / 1000), "frame of reference, runs"),
        (numbers(|n| n * 7919 % 200 * 1000), "frame of reference, flat"),
        (numbers(|n| n * n * 17 + n), "frame of reference, split"),
        (numbers(|n| (n % 100).pow(5)), "dictionary, flat"),
        (text(numbers(|n| n % 50)), "dictionary, flat"),
        (Arc::new(StringArray::from_iter_values(urls)), "fsst"),
    ];
    for (array, expected) in cases {
        assert_eq!(Column::encode(&array, Encoding::Adaptive).describe(), expected);
    }
}

#[test]
fn a_later_sort_column_is_sought_when_the_first_has_few_values() {
    let array: ArrayRef = Arc::new(Int64Array::from_iter_values((0..30_000).map(|n| n % 10_000)));
    let column = Column::encode(&array, Encoding::Adaptive);
    let coded = column.coded().unwrap();
    let set = ValueSet::of(Intervals::of_sorted(ValueSet::equals_of(&array, 42)));
    let found =
        coded.seek(&coded.codes_of(&set), &Intervals::of_sorted(std::iter::once(0..30_000)));
    assert_eq!(Vec::from_iter(found.ranges()), [42..43, 10_042..10_043, 20_042..20_043]);
}

#[test]
fn a_cracked_column_finds_exactly_the_matching_rows() {
    let mut random = StdRng::seed_from_u64(3);
    let skewed = |_| random.random_bool(0.9).then(|| (1e9 * random.random::<f64>().powi(9)) as i64);
    let array: ArrayRef = Arc::new(Int64Array::from_iter((0..70_000).map(skewed)));
    let (column, values) = (Column::encode(&array, Encoding::Adaptive), values_of(&array));
    let coded = column.coded().unwrap();
    let everything = coded.codes_of(&ValueSet::of(Intervals::EVERYTHING));
    assert!(coded.crack(|| true));
    assert_eq!(coded.look_up(&everything, 0..70_000, usize::MAX), None);
    assert!(coded.crack(|| true) && !coded.crack(|| true));
    assert_eq!(coded.look_up(&everything, 0..70_000, 100), None);
    for round in 0..20 {
        let point = ValueSet::of(Intervals::of_sorted(ValueSet::equals_of(&array, round)));
        let set = if round % 4 == 0 { some_values(&mut random, &values) } else { point };
        let rows = random.random_range(0..20)..70_000 - round;
        let expected = rows.clone().filter(|&row| holds(&set, &values[row])).map(|row| row as u32);
        assert_eq!(
            coded.look_up(&coded.codes_of(&set), rows, usize::MAX),
            Some(expected.collect())
        );
    }
}

#[test]
fn an_inverted_index_lists_the_rows_of_each_element_and_notices_damage() {
    let samples = samples::all(&mut StdRng::seed_from_u64(4));
    let indexed: Vec<_> = samples.iter().filter(|one| inverted::covers(one.data_type())).collect();
    assert!(!indexed.is_empty());
    for array in indexed {
        let mut expected = std::collections::BTreeMap::<_, std::collections::BTreeSet<u32>>::new();
        for (list, row) in array.as_list::<i32>().iter().zip(0..) {
            let keys = list.map_or(vec![None], |list| {
                values_of(&list).into_iter().filter(Option::is_some).collect()
            });
            for key in keys {
                expected.entry(key).or_default().insert(row);
            }
        }
        let mut index = inverted::build(array);
        let at = |index: &[u8], part: inverted::Extent| {
            index[part.offset as usize..][..part.length as usize].to_vec()
        };
        let root = inverted::Extent::of_root(&index).unwrap();
        let pages = root.directory(&at(&index, root)).unwrap();
        for (key, rows) in expected.into_iter().step_by(9) {
            let (page, _) = pages.floor(key.as_ref()).unwrap();
            let (list, own) =
                page.directory(&at(&index, page)).unwrap().floor(key.as_ref()).unwrap();
            assert_eq!(list.rows as usize, rows.len());
            assert!(own && list.posting_list(&at(&index, list)).unwrap().iter().eq(rows));
            index[list.offset as usize + list.length as usize - 1] ^= 1;
            assert!(list.posting_list(&at(&index, list)).is_err());
        }
    }
}
