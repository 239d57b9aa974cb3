//! Runs the sqllogictest scripts: those in `slt/` once, and those in `slt/answers/` in every state
//! that rows can be in. `${DIR}` in a script is a scratch folder. A query that ends in
//! `-- uses daily` or `-- uses no view` must be planned so.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use datafusion::sql::sqlparser::ast::{SetExpr, Statement};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use fulmar::{Database, Encoding, Error, Options, Outcome, Session};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};
use tempfile::TempDir;

use crate::nodes::{self, AS_FOLLOWER, AS_LEADER, calls_served};
use crate::text::{TextRows, rows_as_text};

/// Where rows go once they are inserted. Materialized views absorb those that go to files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// So views have no parts.
    Memtable,
    Files,
    /// Half of each insert is flushed, so views have parts for some rows. Each query also runs
    /// through a shared pass.
    Both,
    Optimized,
    Reopened,
    /// Exported, and registered in place, so that zone maps come from Parquet's statistics.
    Registered,
    /// As `Both`, on a node that leaves all scans to two others.
    Cluster,
    /// As `Memtable`, on a node that leaves its writes to them too.
    Follower,
}

/// How many queries of the cluster did not reach a worker, and how many did.
static ON_WORKERS: [AtomicUsize; 2] = [AtomicUsize::new(0), AtomicUsize::new(0)];

struct Subject {
    folder: TempDir,
    options: Options,
    database: Database,
    session: Session,
    state: State,
    /// How often each query runs. Later runs find what earlier ones cached and indexed.
    runs: usize,
    sets: Vec<String>,
    exports: usize,
    has_views: bool,
    workers: Vec<Database>,
}

impl Subject {
    async fn new(state: State, encoding: Encoding, runs: usize) -> Result<Self, Error> {
        let folder = tempfile::tempdir().unwrap();
        let options = Options { encoding, ..Options::default() };
        let parts = match state {
            State::Cluster => Some(AS_LEADER),
            State::Follower => Some(AS_FOLLOWER),
            _ => None,
        };
        let (database, workers) = nodes::open(&folder.path().join("db"), &options, parts).await?;
        let session = database.session();
        let (sets, exports, has_views) = Default::default();
        Ok(Self {
            folder,
            options,
            database,
            session,
            state,
            runs,
            sets,
            exports,
            has_views,
            workers,
        })
    }

    async fn execute(&self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let sql = sql.replace("${DIR}", self.folder.path().to_str().unwrap());
        let result = self.session.sql(&sql).await?;
        let types = vec![DefaultColumnType::Any; result.schema().fields().len()];
        Ok(match result.outcome() {
            Outcome::Rows => {
                DBOutput::Rows { types, rows: rows_as_text(&result.into_batches().await?) }
            }
            Outcome::Count(count) => DBOutput::StatementComplete(count),
            Outcome::Done => DBOutput::StatementComplete(0),
        })
    }

    async fn query(&self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let sorted = |output: &Result<DBOutput<_>, Error>| match output {
            Ok(DBOutput::Rows { rows, .. }) => Some(crate::text::sorted(rows.clone())),
            _ => None,
        };
        if let Some((_, wanted)) = sql.rsplit_once("-- uses ") {
            assert_eq!(self.view_used(sql).await?, wanted, "by {sql} in {:?}", self.state);
        }
        let served = calls_served(&self.workers);
        let mut last = self.execute(sql).await;
        if self.state == State::Cluster {
            ON_WORKERS[usize::from(calls_served(&self.workers) > served)].fetch_add(1, Relaxed);
        }
        for run in 2..=self.runs {
            let next = self.execute(sql).await;
            assert_eq!(sorted(&next), sorted(&last), "run {run} of {sql} in {:?}", self.state);
            last = next;
        }
        if self.state == State::Both {
            crate::force_sharing(&self.session);
            let shared = self.execute(sql).await;
            assert_eq!(sorted(&shared), sorted(&last), "a shared run of {sql}");
            crate::FORCED_SHARING.iter().try_for_each(|(name, _)| self.session.reset(name))?;
        }
        last
    }

    /// As `EXPLAIN` tells it.
    async fn view_used(&self, sql: &str) -> Result<String, Error> {
        let rows = self.session.sql(&format!("EXPLAIN {sql}")).await?.into_batches().await?;
        let text = rows_as_text(&rows).concat().join("\n");
        let used = text.lines().find_map(|line| line.split_once(": used"));
        Ok(used.map_or("no view", |(view, _)| view).to_owned())
    }

    async fn insert(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let table = sql.split([' ', '\n', '(']).nth(2).unwrap();
        if let Some([first, second]) =
            halves(sql).filter(|_| matches!(self.state, State::Both | State::Cluster))
        {
            self.execute(&first).await?;
            self.execute("CHECKPOINT").await?;
            self.fill_views().await?;
            return self.execute(&second).await;
        }
        let output = self.execute(sql).await?;
        match self.state {
            State::Memtable | State::Follower => {}
            State::Files | State::Both | State::Cluster => drop(self.execute("CHECKPOINT").await?),
            State::Optimized => drop(self.execute(&format!("OPTIMIZE TABLE {table}")).await?),
            State::Reopened => self.reopen().await?,
            // An aggregating table takes no registered files.
            State::Registered if self.has_key(table).await? => {
                drop(self.execute("CHECKPOINT").await?)
            }
            State::Registered => {
                self.exports += 1;
                let file = format!("'${{DIR}}/export{}.parquet'", self.exports);
                self.execute(&format!("COPY {table} TO {file}")).await?;
                self.execute(&format!("TRUNCATE TABLE {table}")).await?;
                self.execute(&format!("ALTER TABLE {table} ADD FILES {file}")).await?;
            }
        }
        self.fill_views().await?;
        Ok(output)
    }

    async fn has_key(&self, table: &str) -> Result<bool, Error> {
        let sql = format!("SELECT 1 FROM system.tables WHERE table_name = '{table}' AND key > ''");
        Ok(matches!(self.execute(&sql).await?, DBOutput::Rows { rows, .. } if !rows.is_empty()))
    }

    /// Rows that were registered, or half flushed, stay as they are.
    async fn change(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let table = sql.split_whitespace().skip(1).find(|word| *word != "FROM").unwrap();
        let output = self.execute(sql).await?;
        match self.state {
            State::Memtable
            | State::Both
            | State::Registered
            | State::Cluster
            | State::Follower => {}
            State::Files => drop(self.execute("CHECKPOINT").await?),
            State::Optimized => drop(self.execute(&format!("OPTIMIZE TABLE {table}")).await?),
            State::Reopened => self.reopen().await?,
        }
        if self.state == State::Files {
            self.fill_views().await?;
        }
        Ok(output)
    }

    async fn create_view(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let output = self.execute(sql).await?;
        self.has_views = true;
        self.fill_views().await?;
        Ok(output)
    }

    /// Waits until views have absorbed every row, in the states that put rows in files.
    async fn fill_views(&self) -> Result<(), Error> {
        let stay = matches!(self.state, State::Memtable | State::Reopened | State::Follower);
        if !self.has_views || stay {
            return Ok(());
        }
        let behind = async || {
            let sql =
                "SELECT view_name FROM system.views WHERE uncovered_rows > 0 AND error IS NULL";
            Ok::<_, Error>(rows_as_text(&self.session.sql(sql).await?.into_batches().await?))
        };
        for view in behind().await?.concat() {
            // A script may give a view rows that it fails on. Its queries must then say so.
            let _ = self.execute(&format!("REFRESH MATERIALIZED VIEW \"{view}\"")).await;
        }
        assert_eq!(behind().await?, TextRows::new(), "views are unfilled in {:?}", self.state);
        Ok(())
    }

    async fn reopen(&mut self) -> Result<(), Error> {
        self.database.close().await?;
        self.database =
            Database::open_with(self.folder.path().join("db"), self.options.clone()).await?;
        self.session = self.database.session();
        for set in &self.sets {
            self.execute(set).await?;
        }
        Ok(())
    }
}

/// An `INSERT … VALUES` of several rows, as two.
fn halves(sql: &str) -> Option<[String; 2]> {
    let statement = Parser::parse_sql(&GenericDialect, sql).ok()?.pop()?;
    let half = |first: bool| {
        let mut statement = statement.clone();
        let Statement::Insert(insert) = &mut statement else { return None };
        let SetExpr::Values(values) = &mut *insert.source.as_mut()?.body else { return None };
        let second = values.rows.split_off(values.rows.len() / 2);
        if !first {
            values.rows = second;
        }
        (!values.rows.is_empty()).then(|| statement.to_string())
    };
    Some([half(true)?, half(false)?])
}

#[async_trait]
impl AsyncDB for Subject {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        match sql.split_whitespace().next() {
            Some("SELECT" | "WITH") => self.query(sql).await,
            Some("INSERT") => self.insert(sql).await,
            Some("DELETE" | "UPDATE") => self.change(sql).await,
            Some("CREATE") if sql.contains("MATERIALIZED VIEW") => self.create_view(sql).await,
            Some("SET") => self.execute(sql).await.inspect(|_| self.sets.push(sql.to_owned())),
            _ => self.execute(sql).await,
        }
    }

    async fn shutdown(&mut self) {
        nodes::close(&self.database, &self.workers).await;
    }
}

async fn run_scripts(folder: &str, state: State, encoding: Encoding, runs: usize) {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(folder).read_dir().unwrap();
    let scripts = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file());
    let mut failures = Vec::new();
    for script in scripts {
        let mut runner = Runner::new(|| Subject::new(state, encoding, runs));
        runner.add_label(&format!("{state:?}"));
        failures.extend(runner.run_file_async(script).await.err().map(|error| error.to_string()));
        runner.shutdown_async().await;
    }
    assert!(failures.is_empty(), "in {state:?}, {encoding:?}:\n{}", failures.join("\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn statements() {
    run_scripts("tests/slt", State::Memtable, Encoding::Adaptive, 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn statements_on_three_nodes() {
    run_scripts("tests/slt", State::Follower, Encoding::Adaptive, 1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_three_nodes() {
    run_scripts("tests/slt/answers", State::Cluster, Encoding::Adaptive, 1).await;
    // The others read no table, or pruning leaves nothing of it.
    let [stayed, left] = ON_WORKERS.each_ref().map(|count| count.load(Relaxed));
    assert!(left > 4 * stayed, "{left} queries reached a worker, and {stayed} did not");
}

macro_rules! answers {
    ($($name:ident: $state:ident, $encoding:ident, $runs:literal;)*) => {$(
        #[tokio::test(flavor = "multi_thread")]
        async fn $name() {
            run_scripts("tests/slt/answers", State::$state, Encoding::$encoding, $runs).await;
        }
    )*};
}

// The first run streams columns, the second keeps them and its plan, the third finds both, and by
// the fourth the plan's history has settled.
answers! {
    in_the_memtable: Memtable, Adaptive, 4;
    in_files: Files, Adaptive, 4;
    in_both: Both, Adaptive, 4;
    after_optimize: Optimized, Adaptive, 4;
    after_reopening: Reopened, Adaptive, 4;
    in_registered_files: Registered, Adaptive, 4;
    plain: Files, Plain, 3;
    dictionary: Files, Dictionary, 3;
    frame_of_reference: Files, FrameOfReference, 3;
    runs: Files, Runs, 3;
    bit_packed: Files, BitPacked, 3;
    fsst: Files, Fsst, 3;
}
