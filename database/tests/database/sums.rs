use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::Fixture;

const GROUPS: i64 = 3;

/// However rows are split and merged, a sum is that of wide integers, or fails if that is too large.
#[tokio::test(flavor = "multi_thread")]
async fn a_sum_depends_only_on_its_total() {
    let fixture = Fixture::new().await;
    fixture.run("SET datafusion.execution.batch_size = 2").await;
    fixture.run("SET datafusion.execution.target_partitions = 3").await;
    let (mut fitted, mut overflowed) = (0, 0);
    for seed in 0..24 {
        let mut random = StdRng::seed_from_u64(seed);
        // These make partial aggregates pass rows straight on, or leave summing to DataFusion.
        let probe_rows = if random.random() { 1 } else { 100_000 };
        let skip = "datafusion.execution.skip_partial_aggregation_probe";
        fixture.run(&format!("SET {skip}_rows_threshold = {probe_rows}")).await;
        fixture.run(&format!("SET fulmar.scan_aggregation = {}", seed % 2 == 0)).await;
        fixture.run("CREATE OR REPLACE TABLE t (g BIGINT, x BIGINT)").await;

        let mut values: Vec<_> = (0..4 * GROUPS).map(|row| (row % GROUPS, None)).collect();
        for group in 0..GROUPS {
            let extras = [Some(i64::MAX), Some(-7), Some(3), Some(0), None];
            let extra = *extras.choose(&mut random).unwrap();
            let chosen = [Some(i64::MAX), Some(i64::MAX), Some(-i64::MAX), extra];
            for (row, value) in chosen.into_iter().enumerate() {
                values[row * GROUPS as usize + group as usize].1 = value;
            }
        }
        let groups: ArrayRef = Arc::new(values.iter().map(|row| row.0).collect::<Int64Array>());
        let amounts: ArrayRef = Arc::new(values.iter().map(|row| row.1).collect::<Int64Array>());
        let batch = RecordBatch::try_from_iter([("g", groups), ("x", amounts)]).unwrap();
        fixture.database.insert("t", [batch]).await.unwrap();

        let totals = (0..GROUPS).map(|group| {
            let amounts = values.iter().filter(|row| row.0 == group).filter_map(|row| row.1);
            i64::try_from(amounts.map(i128::from).sum::<i128>()).map(|total| total.to_string())
        });
        let expected = totals.collect::<Result<Vec<_>, _>>().ok().map(|totals| totals.join("; "));
        for sum in ["sum(x)", "sum(x) FILTER (WHERE x <> 0)"] {
            let actual =
                fixture.try_run(&format!("SELECT {sum} FROM t GROUP BY g ORDER BY g")).await;
            assert_eq!(actual.ok(), expected, "seed {seed}");
        }
        *if expected.is_some() { &mut fitted } else { &mut overflowed } += 1;
    }
    assert!(fitted > 0 && overflowed > 0);
}
