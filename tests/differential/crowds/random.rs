//! Random crowds, with writes between and amid them, against a twin of the database that runs the
//! same statements one at a time, without sharing.

use std::path::Path;

use fulmar::{Database, Session};
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};

use super::{Answer, COUNTERS, answer, at_once, counted, difference};
use crate::differential::shortcuts::leisurely;
use crate::differential::tables::Table;
use crate::differential::{SWITCHES, fill, queries, run};

const CROWDS: usize = 4;
const UPKEEP: [&str; 2] = ["CHECKPOINT", "OPTIMIZE TABLE t"];

/// The last is more than a window.
const SIZES: [usize; 6] = [900, 3000, 70, 900, 3000, 36_000];

#[tokio::test]
async fn on_one_thread() {
    check_all(0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_many_threads() {
    check_all(1).await;
}

async fn check_all(parity: u64) {
    let (mut failures, mut plans, mut errors) = (Vec::new(), Vec::new(), 0);
    for seed in crate::seeds(0..6).filter(|seed| seed % 2 == parity) {
        let folder = tempfile::tempdir().unwrap();
        let mut trial = Trial::new(seed, folder.path()).await;
        let failure = trial.go().await.err();
        failures.extend(failure.map(|failure| format!("{}\n{failure}", trial.story.join(";\n"))));
        plans.append(&mut trial.plans);
        errors += trial.errors;
        trial.database.close().await.unwrap();
        trial.twin.close().await.unwrap();
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    assert_eq!(counted(&plans), [true; 3], "{COUNTERS:?}");
    assert!(errors > 0, "no query failed");
}

struct Trial {
    random: StdRng,
    table: Table,
    database: Database,
    twin: Database,
    /// The twin's.
    alone: Session,
    /// What `EXPLAIN ANALYZE` gave amid the crowds.
    plans: Vec<Answer>,
    /// How many queries failed, as they were meant to.
    errors: usize,
    /// What has been done, for a failure to tell.
    story: Vec<String>,
}

impl Trial {
    async fn new(seed: u64, folder: &Path) -> Self {
        let mut random = StdRng::seed_from_u64(seed);
        let rows = SIZES[seed as usize % SIZES.len()];
        let table = Table::with_rows(&mut random, rows);
        let is_large = rows > 32_768;
        let filled = async |name: &str| {
            let folder = folder.join(name);
            let database = Database::open_with(folder.join("db"), leisurely()).await.unwrap();
            fill(&mut random.clone(), &database, &table, &folder).await;
            if is_large {
                // In one file, whichever ways they came.
                run(&database.session(), "CREATE OR REPLACE TABLE t AS SELECT * FROM t").await;
                run(&database.session(), "OPTIMIZE TABLE t").await;
            }
            database
        };
        let (database, twin) = (filled("shared").await, filled("twin").await);
        let alone = twin.session();
        alone.set("fulmar.shared_scans", "false").unwrap();
        let story = vec![format!("-- seed {seed}")];
        Self { random, table, database, twin, alone, plans: Vec::new(), errors: 0, story }
    }

    /// Stops at the first answer that differs.
    async fn go(&mut self) -> Result<(), String> {
        for crowd in 0..CROWDS {
            let session = self.session().await;
            let mut writes = if crowd > 0 { self.writes() } else { Vec::new() };
            if self.random.random() {
                for write in std::mem::take(&mut writes) {
                    self.check(&session, &[write], &[], &[]).await?;
                }
            }
            let (queries, explained) = self.queries();
            self.check(&session, &writes, &queries, &explained).await?;
        }
        let session = self.database.session();
        self.check(&session, &[], &["SELECT * FROM t".to_owned()], &[]).await
    }

    async fn session(&mut self) -> Session {
        let (session, random) = (self.database.session(), &mut self.random);
        crate::force_sharing(&session);
        let mut settings = vec![
            format!("datafusion.execution.target_partitions = {}", random.random_range(1..4)),
            format!("fulmar.crowd_min = {}", random.random_range(1..4)),
            format!("fulmar.force_query_index = {}", random.random_bool(0.8)),
            format!("fulmar.column_cache = {}", random.random_bool(0.7)),
        ];
        if random.random_bool(0.3) {
            settings.push(format!("fulmar.{} = false", SWITCHES.choose(random).unwrap()));
        }
        for setting in settings {
            self.story.push(format!("SET {setting}"));
            run(&session, &format!("SET {setting}")).await;
        }
        session
    }

    /// An insert has no set order among updates and deletes that run with it, so it has none.
    fn writes(&mut self) -> Vec<String> {
        let (random, mut writes) = (&mut self.random, Vec::new());
        if random.random_bool(0.3) {
            let (condition, _, _) = queries::draw_change(random, &self.table);
            writes.push(format!("INSERT INTO t SELECT * FROM t WHERE {condition} AND c0 % 4 = 1"));
        } else {
            for _ in 0..random.random_range(1..5) {
                let (condition, column, value) = queries::draw_change(random, &self.table);
                // Most rows are to stay, for the queries that follow.
                let few = format!("{condition} AND c0 % 5 = {}", random.random_range(0..5));
                writes.push(match random.random() {
                    true => format!("DELETE FROM t WHERE {few}"),
                    false => format!("UPDATE t SET c{column} = {value} WHERE {condition}"),
                });
            }
        }
        if random.random() {
            let at = random.random_range(0..=writes.len());
            writes.insert(at, UPKEEP.choose(random).unwrap().to_string());
        }
        writes
    }

    /// A crowd, and some more of its commonest shape to explain.
    fn queries(&mut self) -> (Vec<String>, Vec<String>) {
        type Draw = fn(u64, &mut StdRng, &Table) -> String;
        let mut drawn = |draw: Draw, count| {
            let shape = self.random.random();
            Vec::from_iter((0..count).map(|_| draw(shape, &mut self.random, &self.table)))
        };
        let mut queries = drawn(queries::panel, 10);
        let explained = queries.drain(..2).map(|sql| format!("EXPLAIN ANALYZE {sql}")).collect();
        queries.extend(drawn(queries::panel, 4));
        queries.extend(drawn(queries::risky, 3));
        queries.extend(drawn(queries::draw, 2));
        queries.shuffle(&mut self.random);
        (queries, explained)
    }

    /// Runs them all at once. The writes must take effect in their order, and each query must see
    /// the table as it was before or after one of them.
    async fn check(
        &mut self,
        session: &Session,
        writes: &[String],
        queries: &[String],
        explained: &[String],
    ) -> Result<(), String> {
        let (early, late) = queries.split_at(queries.len() / 2);
        let all = [early, writes, late, explained].concat();
        self.story.push(format!("-- {} at once", all.len()));
        self.story.extend_from_slice(writes);
        let mut answers = at_once(session, &all).await;
        let written = Vec::from_iter(answers.drain(early.len()..early.len() + writes.len()));
        self.plans.extend(answers.drain(queries.len()..));

        let mut unmatched = Vec::from_iter(queries.iter().zip(answers));
        for (sql, found) in &unmatched {
            match found {
                Err((_, error)) if error.contains("by zero") => self.errors += 1,
                Err((_, error)) => return Err(format!("{sql}\n{error}")),
                Ok(_) => {}
            }
        }
        let mut failure = self.drop_matches(&mut unmatched).await;
        for (sql, found) in writes.iter().zip(written) {
            let expected = answer(&self.alone, sql).await;
            found.as_ref().map_err(|(_, error)| format!("{sql}\n{error}"))?;
            if !UPKEEP.contains(&sql.as_str()) {
                difference(&found, &expected).map_or(Ok(()), |it| Err(format!("{sql}\n{it}")))?;
                failure = self.drop_matches(&mut unmatched).await;
            }
        }
        failure.map_or(Ok(()), Err)
    }

    /// Keeps the queries to which the twin now gives another answer, and describes one.
    async fn drop_matches(&self, unmatched: &mut Vec<(&String, Answer)>) -> Option<String> {
        let mut failure = None;
        for (sql, found) in std::mem::take(unmatched) {
            if let Some(difference) = difference(&found, &answer(&self.alone, sql).await) {
                failure = Some(format!("{sql}\n{difference}"));
                unmatched.push((sql, found));
            }
        }
        failure
    }
}
