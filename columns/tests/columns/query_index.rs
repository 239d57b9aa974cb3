//! An index of queries gives each the rows that its own tests would keep.

use std::sync::Arc;

use arrow::array::{ArrayRef, Float64Array, Int64Array};
use fulmar_columns::{
    CodeSet, Coded, Column, Demand, Doubles, Encoding, QueryIndex, Routing, Rows, Sample,
    Selection, Spread,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::{for_each_coded, listed, some_values, values_of};

fn kept(tests: &[(Arc<Coded>, CodeSet)], rows: std::ops::Range<usize>) -> Vec<u32> {
    let mut selection = Selection::of(&[rows]);
    tests.iter().for_each(|(column, set)| column.keep(set, &mut selection, false));
    listed(&selection)
}

fn coded(array: &ArrayRef) -> Arc<Coded> {
    Column::encode(array, Encoding::Adaptive).coded().unwrap().clone()
}

#[test]
fn each_query_is_routed_just_the_rows_that_pass_its_indexed_tests() {
    for_each_coded(|random, values, _, column| {
        let small = (0..values.len()).map(|_| random.random_range(0..5));
        let small: ArrayRef = Arc::new(Int64Array::from_iter_values(small));
        let columns = [(column.clone(), values.to_vec()), (coded(&small), values_of(&small))];
        let mut some_tests = || {
            let some = (0..random.random_range(0..4)).map(|_| {
                let (column, values) = &columns[random.random_range(0..2)];
                (column.clone(), column.codes_of(&some_values(random, values)))
            });
            Vec::from_iter(some)
        };
        let queries: Vec<_> = (0..9).map(|_| some_tests()).collect();
        let window = values.len() / 5..values.len();
        let mut sample = Sample::of(window.clone());
        let demands = queries
            .iter()
            .map(|tests| Demand::new(tests.iter().map(|(column, set)| (column, set)), &mut sample));
        let demands: Vec<_> = demands.collect();
        let demands: Vec<_> = demands.iter().collect();

        let whole = QueryIndex::of_all(&demands, window.len(), true).unwrap();
        let mut lists = vec![Vec::new(); queries.len()];
        whole.route(window.clone(), &mut lists);
        for (tests, list) in queries.iter().zip(lists) {
            assert_eq!(list, kept(tests, window.clone()));
        }

        let routings = Routing::choose(&demands, window.len(), true);
        let mut queries: Vec<_> = queries.into_iter().map(Some).collect();
        for Routing { index, members, columns } in routings {
            let mut lists = vec![Vec::new(); members.len()];
            index.route(window.clone(), &mut lists);
            for (member, list) in members.into_iter().zip(lists) {
                let mut tests = queries[member].take().expect("it is in one index");
                tests.retain(|(column, _)| columns.iter().any(|one| Arc::ptr_eq(one, column)));
                assert_eq!(list, kept(&tests, window.clone()));
            }
        }
    });
}

#[test]
fn variances_of_layers_add_up_to_that_of_their_rows() {
    let random = &mut StdRng::seed_from_u64(3);
    let values: Vec<_> = (0..5000).map(|_| 1e14 + f64::from(random.random_range(0..64))).collect();
    let column = coded(&(Arc::new(Float64Array::from(values.clone())) as ArrayRef));
    let layers: Vec<_> = values.iter().map(|value| (value - 1e14) as u32 / 9).collect();
    let mut spreads = Doubles::<Spread>::new(column, 9).unwrap();
    spreads.update(&Rows::Range(0..values.len()), &layers);

    let chosen = [8, 0, 3, 4, 7];
    let rows = values.iter().zip(&layers).filter(|(_, layer)| chosen.contains(&(**layer as u16)));
    let rows: Vec<_> = rows.map(|(value, _)| value - 1e14).collect();
    let mean = rows.iter().sum::<f64>() / rows.len() as f64;
    let error: f64 = rows.iter().map(|value| (value - mean).powi(2)).sum();
    let rolled = spreads.rolled_up(&chosen, 1);
    assert_eq!(rolled.group(0).count, rows.len() as u64);
    assert!((rolled.group(0).squared_error() / error - 1.0).abs() < 1e-12);
}
