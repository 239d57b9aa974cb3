use std::sync::Arc;

use arrow::array::{
    ArrayRef, AsArray, BooleanArray, Float64Array, Int64Array, RecordBatch, StringViewArray,
    UInt64Array,
};
use arrow::compute::{SortColumn, SortOptions, cast, lexsort_to_indices, take_record_batch};
use arrow::datatypes::{DataType, Int64Type};
use fulmar_catalog::{Change, ColumnId, DataFile, Definition, Partitioner, SortKey, Transform};
use fulmar_exec::files::sort_batch;
use fulmar_provider::{FileWriter, NewFiles};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use crate::harness::*;

const KEYS: u32 = 8;

/// [`KEYS`] awkward columns, and then the row's number.
fn random_rows(rng: &mut StdRng, rows: usize) -> RecordBatch {
    fn drawn<T: Copy, A: FromIterator<Option<T>>>(
        rng: &mut StdRng,
        rows: usize,
        values: &[T],
    ) -> A {
        (0..rows).map(|_| values.choose(rng).copied().filter(|_| rng.random_ratio(9, 10))).collect()
    }
    let small: Int64Array = drawn(rng, rows, &(-40..40).collect_vec());
    let floats = [f64::NAN, f64::INFINITY, -0.0, 0.0, -1.5];
    let columns: [(_, ArrayRef); KEYS as usize + 1] = [
        ("decimal", cast(&small, &DataType::Decimal256(50, 25)).unwrap()),
        ("small", Arc::new(small)),
        ("wide", Arc::new(drawn::<_, Int64Array>(rng, rows, &[i64::MIN + 1, -1, 0, i64::MAX]))),
        ("widest", Arc::new(drawn::<_, Int64Array>(rng, rows, &[i64::MIN, 0, i64::MAX]))),
        ("unsigned", Arc::new(drawn::<_, UInt64Array>(rng, rows, &[0, 1, u64::MAX]))),
        ("float", Arc::new(drawn::<_, Float64Array>(rng, rows, &floats))),
        (
            "text",
            Arc::new(drawn::<_, StringViewArray>(rng, rows, &["", "é", "longer than twelve"])),
        ),
        ("flag", Arc::new(drawn::<_, BooleanArray>(rng, rows, &[true, false]))),
        ("number", integers(0..rows as i64)),
    ];
    batch(columns)
}

fn with_random_order(rng: &mut StdRng, rows: &RecordBatch) -> Definition {
    let mut columns = (1..=KEYS).map(ColumnId).collect_vec();
    columns.shuffle(rng);
    columns.truncate(rng.random_range(1..=KEYS as usize));
    let mut definition = definition_of(rows);
    let keys = columns.into_iter().map(|column| SortKey { column, descending: rng.random() });
    definition.layout.sort_by = keys.collect();
    definition
}

/// By Arrow's own comparisons, with ties in the order of the rows' numbers.
fn sorted_by_arrow(definition: &Definition, rows: &RecordBatch) -> RecordBatch {
    let number = SortKey { column: ColumnId(KEYS + 1), descending: false };
    let keys = definition.layout.sort_by.iter().chain([&number]).map(|key| SortColumn {
        values: rows.column(definition.position(key.column).unwrap()).clone(),
        options: Some(SortOptions { descending: key.descending, nulls_first: true }),
    });
    take_record_batch(rows, &lexsort_to_indices(&keys.collect_vec(), None).unwrap()).unwrap()
}

#[test]
fn sorting_is_stable_and_agrees_with_arrow() {
    for seed in 0..200 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let count = rng.random_range(0..200);
        let rows = random_rows(rng, count + 3).slice(3, count);
        let definition = with_random_order(rng, &rows);
        let sorted = sort_batch(&definition, &rows).unwrap();
        assert_eq!(sorted, sorted_by_arrow(&definition, &rows), "seed {seed}");
        assert_eq!(sort_batch(&definition, &sorted).unwrap(), sorted, "seed {seed}");
    }
}

#[tokio::test]
async fn merged_files_hold_every_row_once_and_do_not_overlap() {
    for seed in 0..6 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let rows = random_rows(rng, 700);
        let mut definition = with_random_order(rng, &rows);
        // The first seed has so many inputs that it takes two passes.
        let input_rows = if seed == 0 { 10 } else { rng.random_range(50..400) };
        let fixture = Fixture::with_table(small_files(input_rows), definition.clone()).await;
        fixture.insert(rows.clone()).await.unwrap();
        // Odd seeds merge into another layout than the inputs have.
        if seed % 2 == 1 {
            definition = with_random_order(rng, &rows);
            let bucket = Partitioner { column: ColumnId(2), transform: Transform::Bucket(2) };
            definition.layout.partition_by = vec![bucket];
        }

        let (table, inputs, store) =
            (fixture.table().id, fixture.files(), fixture.tables.store.clone());
        let writer = FileWriter::new(store, table, Arc::new(definition.clone()), small_files(160));
        let merged = writer.merge(&fixture.tables.storage.files, &inputs).await.unwrap();
        assert_eq!(fixture.files_on_disk(), inputs.len() + merged.files().len(), "seed {seed}");
        let inputs = inputs.iter().map(|file| file.id).collect();
        merged
            .commit(|outputs| vec![Change::Compact { table, inputs, outputs, deleted: 0 }])
            .await
            .unwrap();

        let files = fixture.files();
        assert!(files.len() <= 9 && files.iter().all(|file| file.rows <= 160), "seed {seed}");
        let all = fixture.contents(&files).await;
        assert_eq!(sorted_by_arrow(&definition, &all), sorted_by_arrow(&definition, &rows));
        for files in files.chunk_by(|a, b| a.partition == b.partition) {
            let partition = fixture.contents(files).await;
            assert_eq!(sort_batch(&definition, &partition).unwrap(), partition, "seed {seed}");
        }
    }
}

#[tokio::test]
async fn a_merge_in_pieces_drops_deleted_rows_and_traces_the_rest() {
    for seed in 0..3 {
        let rng = &mut StdRng::seed_from_u64(seed);
        let rows = random_rows(rng, if seed == 0 { 700 } else { 400 });
        let mut definition = with_random_order(rng, &rows);
        // With the first seed, the inputs overlap too deeply for one pass.
        let input_rows = if seed == 0 { 10 } else { rng.random_range(50..400) };
        let fixture = Fixture::with_table(small_files(input_rows), definition.clone()).await;
        fixture.insert(rows.clone()).await.unwrap();
        if seed % 3 == 2 {
            definition = with_random_order(rng, &rows);
        }
        let numbers = async |files: &[Arc<DataFile>]| {
            let contents = fixture.contents(files).await;
            contents.column(KEYS as usize).as_primitive::<Int64Type>().values().to_vec()
        };
        let (mut inputs, mut sources) = (fixture.files(), Vec::new());
        for file in &mut inputs {
            sources.push(numbers(std::slice::from_ref(file)).await);
            let deleted = (1..file.rows as u32).filter(|_| rng.random_ratio(1, 4));
            Arc::make_mut(file).delete(&deleted.collect());
        }

        let (table, store) = (fixture.table().id, fixture.tables.store.clone());
        let writer = FileWriter::new(store, table, Arc::new(definition.clone()), small_files(16));
        let merged = writer.merge(&fixture.tables.storage.files, &inputs).await.unwrap();
        let outputs = merged.files().iter().cloned().map(Arc::new).collect_vec();
        let all = fixture.contents(&outputs).await;
        assert_eq!(sort_batch(&definition, &all).unwrap(), all, "seed {seed}");
        let live = numbers(&inputs).await.into_iter().sorted().collect_vec();
        assert_eq!(numbers(&outputs).await.into_iter().sorted().collect_vec(), live, "seed {seed}");

        let is_wanted = |at: u64| sources[(at >> 32) as usize][at as u32 as usize] % 5 == 0;
        let found = merged.trace().find(&is_wanted).unwrap();
        for file in &outputs {
            let held = (0_u32..).zip(numbers(std::slice::from_ref(file)).await);
            let wanted = held.filter(|(_, number)| number % 5 == 0).map(|(row, _)| row);
            let wanted = fulmar_catalog::RoaringBitmap::from_iter(wanted);
            assert_eq!(found.get(&file.id).cloned().unwrap_or_default(), wanted, "seed {seed}");
        }
    }
}

#[tokio::test]
async fn files_that_are_handed_over_have_one_owner_and_stay_a_write_under_way() {
    let rows = batch([("number", integers(0..100))]);
    let fixture = Fixture::with_table(small_files(10), definition_of(&rows)).await;
    fixture.insert(rows).await.unwrap();
    let (table, inputs, store) = (fixture.table(), fixture.files(), fixture.tables.store.clone());
    let writer = FileWriter::new(store.clone(), table.id, table.definition, small_files(50));
    let (reader, before) = (fixture.tables.storage.files.clone(), fixture.files_on_disk());
    let handover = || {
        let (writer, reader, inputs) = (writer.clone(), reader.clone(), inputs.clone());
        let merge = async move { writer.merge(&reader, &inputs).await.map(NewFiles::hand_over) };
        stream::once(merge).try_flatten().boxed()
    };

    let taken = NewFiles::take_over(store.clone(), handover()).await.unwrap();
    let traced = taken.trace().find(&|_: u64| true).unwrap();
    assert_eq!(traced.values().map(|rows| rows.len()).sum::<u64>(), 100);
    assert!(taken.files().iter().all(|file| file.id >= store.write_horizon()));
    assert_eq!(fixture.files_on_disk(), before + taken.files().len());
    taken.remove_unless_committed().await;
    assert_eq!(fixture.files_on_disk(), before);

    let cut_short = NewFiles::take_over(store.clone(), handover().take(1).boxed()).await;
    assert!(cut_short.is_err());
    for _ in 0..6000 {
        if fixture.files_on_disk() == before {
            return;
        }
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    panic!("the writer has kept files that nobody took over");
}
