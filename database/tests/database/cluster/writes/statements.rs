//! Every kind of statement gives through a follower what it gives on a lone database.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch};
use fulmar_database::{Client, Database, Options, ScalarValue, Session};

use super::{Cluster, quiet, quiet_node, run, try_run};
use crate::{Fixture, answer};

/// Each line has a session's name and a statement. `a` and `ann` are on one follower, and `b` on
/// another. After `!` it must fail. After `~` its answer may differ.
const SCRIPT: &str = "
a   CREATE TABLE t (id BIGINT NOT NULL, n INT, s TEXT DEFAULT 'x', at TIMESTAMPTZ)
b ! CREATE TABLE t (id BIGINT)
a   INSERT INTO t (id, n) VALUES (1, 10), (2, 20)
b   INSERT INTO t (id, n) WITH (idempotency_key = 'k') VALUES (3, 30)
a   INSERT INTO t (id, n) WITH (idempotency_key = 'k') VALUES (3, 30)
a ! INSERT INTO t (id, n) WITH (idempotency_key = 'k') VALUES (4, 40)
a ! INSERT INTO t (id) VALUES (NULL)
b   INSERT INTO t (id, n) SELECT value, value FROM range(100, 2100)
a   CREATE TABLE big AS SELECT value AS id FROM range(2000)
b   CREATE OR REPLACE TABLE big AS SELECT id * 2 AS id FROM big
a   COPY (SELECT id + 1 AS id FROM big) TO 'FOLDER/odd.parquet'
b   COPY big FROM 'FOLDER/odd.parquet'
a   ALTER TABLE big ADD FILES 'FOLDER/odd.parquet'
b   SELECT count(*), sum(id) FROM big
b   ALTER TABLE big DROP FILES 'FOLDER/odd.parquet'
a   DELETE FROM big WHERE id % 3 = 0
b   UPDATE big SET id = -id
a   SELECT count(*), sum(id) FROM big
a   TRUNCATE big
b   ALTER TABLE big RENAME TO small
a   DROP TABLE small
a   SET timezone = 'Asia/Tokyo'
a   UPDATE t SET at = '2024-05-01 09:00:00' WHERE id = 1
a   RESET timezone
b   DELETE FROM t WHERE id = -1
b ! UPDATE t SET n = 1 / (id - 2)
b ! UPDATE t SET nothing = 1
b ! DELETE FROM missing
b ! DELETE FROM
a   ALTER TABLE t ADD COLUMN extra INT DEFAULT 7
b ! ALTER TABLE t ALTER n TYPE TINYINT
b   ALTER TABLE t ALTER n TYPE BIGINT USING n * 2
a   ALTER TABLE t SET (sort_by = 'id')
b   SELECT * FROM t ORDER BY id LIMIT 5
a   CREATE VIEW few AS SELECT id FROM t WHERE id < 3
a   CREATE MATERIALIZED VIEW sums AS SELECT s, sum(n) AS n FROM t GROUP BY s
b   REFRESH MATERIALIZED VIEW sums
b ! REFRESH MATERIALIZED VIEW few
a   SELECT * FROM sums
a   DROP MATERIALIZED VIEW sums
a   DROP VIEW few
a   CREATE TABLE totals (id BIGINT, n BIGINT) WITH (key = 'id', merge = 'n sum')
a   INSERT INTO totals VALUES (1, 1), (2, 2), (3, 3)
b   INSERT INTO totals VALUES (1, 10)
a   UPDATE totals SET n = n * 2 WHERE id = 1
b   DELETE FROM totals WHERE id = 3

ann ! UPDATE t SET n = 0
ann ! INSERT INTO t (id) VALUES (0)
ann ! ALTER TABLE t DROP COLUMN s
ann ! OPTIMIZE TABLE t
ann ! CHECKPOINT
b   GRANT READ, WRITE ON t TO ann
ann   UPDATE t SET n = 5 WHERE id = 2
ann ! DELETE FROM t WHERE id IN (SELECT id FROM totals)
ann ! DELETE FROM t WHERE id IN (SELECT id FROM 'FOLDER/odd.parquet')
b   DROP USER ann
ann ! DELETE FROM t
a   SET default_transaction_read_only = on
a ! DELETE FROM t
a   SET default_transaction_read_only = off

a   BEGIN
a   UPDATE t SET n = 100 WHERE id = 1
a   INSERT INTO t (id) VALUES (5)
a   SAVEPOINT here
a   DELETE FROM t
a   ROLLBACK TO here
a   DELETE FROM t WHERE id = 500
a   CREATE TABLE fresh AS SELECT value FROM range(2000)
b   INSERT INTO t (id) VALUES (6)
b ~ CHECKPOINT
b   OPTIMIZE TABLE t
a   COMMIT
b   SELECT count(*), sum(n) FROM t
b   SELECT count(*) FROM fresh
a   BEGIN
a   UPDATE t SET n = 1 WHERE id = 1
b   UPDATE t SET n = 2 WHERE id = 1
a ! COMMIT
a   BEGIN ISOLATION LEVEL SERIALIZABLE
a   INSERT INTO fresh SELECT count(*) FROM t
b   INSERT INTO t (id) VALUES (7)
a ! COMMIT
a   BEGIN ISOLATION LEVEL READ COMMITTED
a   SELECT count(*) FROM t
b   INSERT INTO t (id) VALUES (8)
a   DELETE FROM t WHERE id = 8
a   COMMIT
a   BEGIN
a   UPDATE totals SET n = n + 1 WHERE id = 1
b   INSERT INTO totals VALUES (2, 1)
a   COMMIT
a   BEGIN
a   DELETE FROM totals WHERE id = 1
b   INSERT INTO totals VALUES (1, 1)
a ! COMMIT
a   BEGIN
a   CREATE TABLE unborn (n INT)
a ! OPTIMIZE TABLE unborn
a   ROLLBACK
a   BEGIN
a   INSERT INTO t (id, n) VALUES (9, 9)
b   ALTER TABLE t ALTER n TYPE TEXT USING n || '!'
a   COMMIT

b   ALTER DATABASE SET (retention = '1 day')
a ~ VACUUM t
a ! VACUUM missing
b   SELECT * FROM totals ORDER BY id
b   SELECT * FROM t ORDER BY id LIMIT 9
";

async fn ann(database: &Database) -> Session {
    let token = run(&database.session(), "CREATE USER ann; CREATE TOKEN t FOR ann").await;
    let user = database.users().check_token(&token).await.unwrap();
    database.session_for(Client { user, protocol: "test", address: None })
}

/// What each line gave.
async fn transcript(first: &Database, second: &Database) -> Vec<String> {
    let sessions = [("a", first.session()), ("b", second.session()), ("ann", ann(first).await)];
    let (sessions, folder) = (BTreeMap::from(sessions), tempfile::tempdir().unwrap());
    let (folder, mut lines) = (folder.path().to_str().unwrap(), Vec::new());
    for line in SCRIPT.lines().filter(|line| !line.is_empty()) {
        let (name, rest) = line.split_once(' ').unwrap();
        let (sign, sql) = rest.split_at(2);
        let outcome = try_run(&sessions[name], &sql.replace("FOLDER", folder)).await;
        assert_eq!(outcome.is_err(), sign == "! ", "{line}: {outcome:?}");
        lines.extend((sign != "~ ").then(|| format!("{line}: {outcome:?}").replace(folder, "")));
    }
    let (session, sql) = (&sessions["a"], "UPDATE t SET s = $1, extra = $2 WHERE id = $3");
    let values = vec![ScalarValue::from("given"), ScalarValue::Null, ScalarValue::from(2_i64)];
    let rows = session.sql_with(sql, values).await.unwrap();
    lines.push(format!("{:?} {:?}", rows.command(), rows.outcome()));
    lines.push(answer(Ok(rows)).await.unwrap());
    lines.push(run(session, "SELECT * FROM t WHERE id = 2").await);
    let batch = || RecordBatch::try_from_iter([("id", Arc::new(Int64Array::from(vec![0])) as _)]);
    for database in [first, second] {
        lines.push(format!("{:?}", database.insert_once("t", "once", batch()).await));
    }
    lines
}

#[tokio::test(flavor = "multi_thread")]
async fn followers_answer_as_a_lone_database_does() {
    let lone = Fixture::with(quiet(Options::default())).await;
    let wanted = transcript(&lone.database, &lone.database).await;
    let cluster = Cluster::with(vec![quiet_node(); 3]).await;
    let leader = cluster.leader().await;
    let [first, second] = [1, 2].map(|step| &cluster.nodes[(leader + step) % 3]);
    for (found, wanted) in transcript(first, second).await.iter().zip(&wanted) {
        assert_eq!(found, wanted);
    }
    let sent = "SELECT user_name, state FROM system.queries
                WHERE protocol = 'cluster' AND query = 'UPDATE t SET n = 5 WHERE id = 2'";
    assert_eq!(cluster.run(leader, sent).await, "ann finished");
}
