//! One user of a simulated folder, for tests that follow a script.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{Int64Array, RecordBatch};
use fulmar::{Database, Options, Result};
use futures::FutureExt;

use super::alone;
use super::cluster::Cluster;
use super::medium::Medium;
use super::process::Fate;
use super::table::{SELECT, execute, rows_by_writer};
use super::world::World;

pub struct User<'a>(pub &'a Cluster);

impl User<'_> {
    pub async fn sql(&self, sql: &'static str) -> Result<u64> {
        let work = move |db: Database| async move { execute(&db.session(), sql).await }.boxed();
        self.0.call(0, work).await.unwrap()
    }

    /// Adds rows that do not compress.
    pub async fn insert(&self, ids: Range<i64>) -> Result<u64> {
        let world = &self.0.site.world;
        let noise = || Int64Array::from_iter_values(ids.clone().map(|_| world.within(0..i64::MAX)));
        let same = |value| Int64Array::from_value(value, ids.clone().count());
        let columns = [
            ("writer", same(0)),
            ("id", Int64Array::from_iter_values(ids.clone())),
            ("value", noise()),
            ("passes", same(0)),
            ("a", noise()),
            ("b", noise()),
            ("c", noise()),
        ];
        let columns = columns.map(|(name, values)| (name, Arc::new(values) as _));
        let rows = RecordBatch::try_from_iter(columns).unwrap();
        self.0.call(0, |db| async move { db.insert("t", [rows]).await }.boxed()).await.unwrap()
    }

    pub async fn has_exactly(&self, ids: Range<i64>) {
        let read = async |db: Database| db.session().sql(SELECT).await?.into_batches().await;
        let batches = self.0.call(0, move |db| read(db).boxed()).await.unwrap().unwrap();
        assert!(rows_by_writer(&batches, 1, 0..1)[0].keys().copied().eq(ids));
    }

    /// Has the next calls that begin with these words meet these fates, one after the other.
    pub fn doom(&self, calls: impl IntoIterator<Item = (&'static str, Fate)>) {
        self.0.site.doomed.lock().extend(calls);
    }

    pub fn fill_the_disk(&self) {
        self.0.site.medium.leave_free(0);
    }

    pub fn make_room(&self) {
        self.0.site.medium.capacity_bytes.lock().take();
    }
}

const CREATE: &str = "CREATE TABLE t (writer BIGINT, id BIGINT, value BIGINT, passes BIGINT, \
                      a BIGINT, b BIGINT, c BIGINT)";

/// Runs a script once for each seed, in a folder whose calls fail only when it says so.
pub fn with_a_table(seeds: Range<u64>, script: impl AsyncFn(User<'_>)) {
    alone(|| {
        for seed in seeds {
            let mut options = Options::default();
            options.upkeep.interval = Duration::from_secs(3600);
            let cluster = Cluster::new(World::new(seed), Medium::new(true, None), 1, options);
            let run = async {
                User(&cluster).sql(CREATE).await.unwrap();
                script(User(&cluster)).await;
            };
            cluster.run(run.boxed_local());
        }
    });
}
