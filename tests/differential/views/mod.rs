//! Whatever has been written, a query gives the same with views as without, and as stock DataFusion
//! gives over a model's rows.

mod events;
mod model;
mod queries;
mod writes;

use fulmar::{Database, Options, Session};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;

use self::events::Events;
use self::model::{DIMENSION, KEY_OPTIONS, Model};
use self::queries::View;
use super::shortcuts::leisurely;
use super::{difference, write_parquet};
use crate::text::{TextRows, rows_as_text, sorted};

const STEPS: usize = 7;
const SHAPES: usize = 5;
const SHAPES_PER_STEP: usize = 2;

const LAYOUTS: [&str; 4] = [
    "sort_by = 'a, at'",
    "sort_by = 'at'",
    "sort_by = 'w', partition_by = 'month(at)'",
    "partition_by = 'bucket(2, b)'",
];

#[tokio::test(flavor = "multi_thread")]
async fn of_plain_tables() {
    check_all(false, crate::seeds(0..6)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn of_aggregating_tables() {
    check_all(true, crate::seeds(0..3)).await;
}

async fn check_all(is_keyed: bool, seeds: std::ops::Range<u64>) {
    let (mut failures, mut queries, mut from_parts) = (Vec::new(), 0, 0);
    for seed in seeds {
        let mut trial = Trial::new(seed, is_keyed).await;
        failures.extend(trial.go().await.err());
        (queries, from_parts) = (queries + trial.queries, from_parts + trial.from_parts);
        trial.database.close().await.unwrap();
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    println!("{from_parts} of {queries} queries read a view's parts");
    assert!(from_parts * 5 > queries, "only {from_parts} of {queries} read a view's parts");
}

struct Trial {
    random: StdRng,
    folder: TempDir,
    database: Database,
    session: Session,
    events: Events,
    moments: Vec<Vec<String>>,
    model: Model,
    views: Vec<View>,
    /// They recur, so that kept plans meet later writes.
    shapes: [u64; SHAPES],
    is_transformed: bool,
    is_in_utc: bool,
    /// What has been done, for a failure to tell.
    story: Vec<String>,
    queries: usize,
    from_parts: usize,
}

impl Trial {
    async fn new(seed: u64, is_keyed: bool) -> Self {
        let mut random = StdRng::seed_from_u64(seed * 2 + u64::from(is_keyed));
        let (folder, events) = (tempfile::tempdir().unwrap(), Events::draw(&mut random));
        // In the others, parts are built and files merged while queries run.
        let options = if seed % 3 < 2 { leisurely() } else { Options::default() };
        let database = Database::open_with(folder.path().join("db"), options).await.unwrap();
        let views = (0..random.random_range(1..4)).map(|_| View::draw(&mut random, is_keyed));
        Self {
            views: views.collect(),
            moments: events.moments(&mut random).await,
            model: Model { rows: events.rows(&mut random, 0, 0.0), is_keyed },
            shapes: random.random(),
            session: database.session(),
            story: vec![format!("-- seed {seed}")],
            is_transformed: false,
            is_in_utc: true,
            queries: 0,
            from_parts: 0,
            random,
            folder,
            database,
            events,
        }
    }

    /// Stops at the first answer that differs.
    async fn go(&mut self) -> Result<(), String> {
        self.create().await;
        let mut past = None;
        for step in 0..STEPS {
            self.tidy().await;
            match self.random.random_range(0..6) {
                0 => self.transact().await?,
                1 | 2 => {}
                _ => self.write().await,
            }
            if self.random.random() {
                self.write().await;
                self.tidy().await;
            }
            self.compare().await?;
            if step == STEPS / 3 {
                let version = self.session.sql("SELECT count(*) FROM t").await.unwrap().version();
                past = version.zip(Some(self.model.clone()));
            } else if step == STEPS - 2 && self.random.random() {
                self.run("SET TIME ZONE 'Asia/Kathmandu'").await;
                self.is_in_utc = false;
            }
        }
        let version;
        (version, self.model) = past.expect("a query tells its version");
        self.run(&format!("SET fulmar.version = {version}")).await;
        self.compare().await
    }

    async fn create(&mut self) {
        let layout = *LAYOUTS.choose(&mut self.random).unwrap();
        let layout = if self.model.is_keyed { KEY_OPTIONS } else { layout };
        let empty = write_parquet(&self.folder.path().join("empty.parquet"), &self.model.rows);
        let options = format!("{layout}, time_column = 'at'");
        self.run(&format!("CREATE TABLE t WITH ({options}) AS SELECT * FROM {empty}")).await;
        self.story.push(format!("-- at is {}", self.model.rows.column(0).data_type()));
        self.run(DIMENSION).await;
        for index in 0..self.views.len() {
            if self.random.random() {
                self.insert().await;
                self.run("CHECKPOINT").await;
            }
            let (options, query) = (self.views[index].options(), self.views[index].query());
            self.run(&format!("CREATE MATERIALIZED VIEW v{index} {options} AS {query}")).await;
        }
        for _ in 0..3 {
            self.insert().await;
        }
    }

    /// Moves rows on, from the memtable to files and from those into views.
    async fn tidy(&mut self) {
        if self.random.random_bool(0.7) {
            let flush = ["CHECKPOINT", "CHECKPOINT", "OPTIMIZE TABLE t"].choose(&mut self.random);
            self.run(flush.unwrap()).await;
        }
        for index in 0..self.views.len() {
            if self.random.random_bool(0.7) {
                self.run(&format!("REFRESH MATERIALIZED VIEW v{index}")).await;
            }
        }
    }

    async fn transact(&mut self) -> Result<(), String> {
        let before = self.model.clone();
        self.run("BEGIN").await;
        for _ in 0..2 {
            self.change_rows().await;
        }
        self.compare().await?;
        if self.random.random_bool(0.7) {
            self.run("COMMIT").await;
        } else {
            self.run("ROLLBACK").await;
            self.model = before;
        }
        Ok(())
    }

    async fn compare(&mut self) -> Result<(), String> {
        let stock = self.model.context().await;
        let expect = async |sql: &str| {
            let batches = async { stock.sql(sql).await?.collect().await }.await;
            sorted(rows_as_text(&batches.unwrap_or_else(|error| panic!("{sql}: {error}"))))
        };
        self.check("SELECT * FROM t", "the model", &expect("SELECT * FROM t").await).await?;
        let index = self.random.random_range(0..self.views.len());
        let expected = expect(&self.views[index].query()).await;
        self.check(&format!("SELECT * FROM v{index}"), "the model", &expected).await?;

        for _ in 0..SHAPES_PER_STEP {
            let shape = *self.shapes.choose(&mut self.random).unwrap();
            for round in 0..3 {
                let sql = queries::draw(shape, &mut self.random, &self.views, &self.moments);
                self.answer("SET fulmar.view_rewriting = false").await?;
                let expected = self.answer(&sql).await?;
                self.answer("SET fulmar.view_rewriting = true").await?;
                self.check(&sql, "no rewriting", &expected).await?;
                if round > 0 {
                    continue;
                }
                // Stock DataFusion gives these another meaning.
                if self.is_in_utc && !sql.contains("AT TIME ZONE") {
                    self.judge(&sql, "the model", &expected, &expect(&sql).await)?;
                }
                let plan = self.answer(&format!("EXPLAIN ANALYZE {sql}")).await?;
                self.queries += 1;
                self.from_parts += usize::from(plan.concat().concat().lines().any(reads_parts));
            }
        }
        Ok(())
    }

    async fn check(&self, sql: &str, source: &str, expected: &TextRows) -> Result<(), String> {
        self.judge(sql, source, &self.answer(sql).await?, expected)
    }

    fn judge(
        &self,
        sql: &str,
        source: &str,
        found: &TextRows,
        expected: &TextRows,
    ) -> Result<(), String> {
        let tell = |difference| self.failure(sql, &format!("beside {source}:\n{difference}"));
        difference(found, expected).map(tell).map_or(Ok(()), Err)
    }

    async fn answer(&self, sql: &str) -> Result<TextRows, String> {
        let batches = async { self.session.sql(sql).await?.into_batches().await }.await;
        let batches = batches.map_err(|error| self.failure(sql, &error.to_string()))?;
        Ok(sorted(rows_as_text(&batches)))
    }

    async fn run(&mut self, sql: &str) {
        self.answer(sql).await.unwrap_or_else(|failure| panic!("{failure}"));
        self.story.push(sql.to_owned());
    }

    fn failure(&self, sql: &str, what: &str) -> String {
        format!("{}\n{sql}\n{what}", self.story.join("\n"))
    }
}

/// Whether a line of `EXPLAIN ANALYZE` is a scan of a view's parts that met a file.
fn reads_parts(line: &str) -> bool {
    line.contains("rows=view parts") && line.contains("files_scanned=")
}
