//! What cannot be continued is an error, and never a missed or repeated row.

use fulmar_database::{Cause, ErrorKind, Resume, ScalarValue};

use super::{after, check_every_token, read_with, start, with_numbers};

const SQL: &str = "SELECT * FROM t ORDER BY tie";

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_cannot_have_tokens_is_refused_before_it_runs() {
    let (fixture, session) = with_numbers().await;
    for (sql, cause) in [
        ("SELECT * FROM t", "ORDER BY"),
        ("SELECT * FROM t ORDER BY random()", "random()"),
        (
            "SELECT * FROM t WHERE n IN (SELECT n FROM t WHERE random() < 0.5) ORDER BY n",
            "random()",
        ),
        ("INSERT INTO t SELECT * FROM t ORDER BY n", "not a query"),
        ("BEGIN", "not a query"),
    ] {
        let error = read_with(&session, sql, Vec::new(), Resume::Start).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(cause),
            "{error}"
        );
    }
    assert_eq!(fixture.run("SELECT count(*) FROM t").await, "20");
    for sql in ["SELECT nope FROM t ORDER BY n", "SELECT 1 / 0 FROM t ORDER BY n"] {
        let error = read_with(&session, sql, Vec::new(), Resume::Start).await.unwrap_err();
        assert_eq!(error.to_string(), fixture.refusal(sql).await.to_string());
    }

    session.sql("BEGIN").await.unwrap();
    check_every_token(&session, SQL).await;
    session.sql("INSERT INTO t VALUES (1, 1)").await.unwrap();
    let error = read_with(&session, SQL, Vec::new(), Resume::Start).await.unwrap_err();
    assert!(error.to_string().contains("uncommitted"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_fits_only_its_own_query_and_database() {
    let (_fixture, session) = with_numbers().await;
    let token = &start(&session, SQL).await.tokens[1].1;
    let refusal =
        async |sql, token: &str| after(&session, sql, token).await.unwrap_err().to_string();
    for at in 0..token.len() {
        let other = if &token[at..=at] == "A" { "B" } else { "A" };
        let changed = format!("{}{other}{}", &token[..at], &token[at + 1..]);
        assert!(refusal(SQL, &changed).await.contains("damaged"));
        assert!(refusal(SQL, &token[..at]).await.contains("damaged"));
    }
    assert!(refusal(SQL, &token.repeat(100)).await.contains("1024 characters"));
    assert!(refusal("SELECT * FROM t ORDER BY n", token).await.contains("another query"));
    session.set("timezone", "Asia/Tokyo").unwrap();
    assert!(refusal(SQL, token).await.contains("another query"));
    session.reset("timezone").unwrap();

    let sql = "SELECT * FROM t WHERE n > $1 ORDER BY tie LIMIT $2";
    let values = |least: i64| vec![ScalarValue::from(least), ScalarValue::from(9_i64)];
    let whole = read_with(&session, sql, values(1), Resume::Start).await.unwrap();
    let (before, from) = (whole.tokens[0].0, Resume::After(whole.tokens[0].1.clone()));
    let rest = read_with(&session, sql, values(1), from.clone()).await.unwrap();
    assert_eq!((whole.rows.len(), &rest.rows[..]), (9, &whole.rows[before..]));
    let error = read_with(&session, sql, values(2), from).await.unwrap_err();
    assert!(error.to_string().contains("another query"), "{error}");

    let ((_twin, alike), empty) = (with_numbers().await, crate::Fixture::new().await);
    for other in [&alike, &empty.session] {
        let error = after(other, SQL, token).await.unwrap_err();
        assert!(error.to_string().contains("another database"), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_grants_nothing_and_expires_with_its_version() {
    let (fixture, session) = with_numbers().await;
    let token = &start(&session, SQL).await.tokens[1].1;
    let reader = fixture.client("reader", "").await;
    assert_eq!(after(&reader, SQL, token).await.unwrap_err().kind(), ErrorKind::Forbidden);
    fixture.run("GRANT SELECT ON t TO reader").await;
    let token = &start(&session, SQL).await.tokens[1].1;
    assert_eq!(after(&reader, SQL, token).await.unwrap().rows.len(), 12);
    fixture.run("REVOKE SELECT ON t FROM reader").await;
    assert_eq!(after(&reader, SQL, token).await.unwrap_err().kind(), ErrorKind::Forbidden);

    fixture.run("DELETE FROM t WHERE n = 7").await;
    fixture.run("VACUUM RETAIN 0 HOURS").await;
    let error = after(&session, SQL, token).await.unwrap_err();
    assert_eq!(error.cause(), Cause::VersionExpired, "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn rows_that_come_out_differently_are_noticed() {
    let (fixture, session) = with_numbers().await;
    let file = fixture.folder.path().join("rows.csv");
    let write = |rows: &str| std::fs::write(&file, format!("n\n{}\n", rows.replace(' ', "\n")));
    let sql = format!("SELECT n FROM '{}' ORDER BY n", file.display());
    write("1 2 3 4 5 6 7 8 9 10").unwrap();
    let token = &check_every_token(&session, &sql).await.tokens[1].1;
    for changed in ["0 2 3 4 5 6 7 8 9 10", "0 1 2 3 4 5 6 7 8 9 10", "1 2 3"] {
        write(changed).unwrap();
        let error = after(&session, &sql, token).await.unwrap_err();
        assert!(error.to_string().contains("come out differently"), "{error}");
    }
    // What the client has is still the start of the answer.
    write("1 2 3 4 5 6 7 8 20").unwrap();
    assert_eq!(after(&session, &sql, token).await.unwrap().rows, ["20"]);
}

/// Another number of threads is what most readily changes an answer that depends on the order of rows.
#[tokio::test(flavor = "multi_thread")]
async fn an_answer_that_may_vary_is_continued_rightly_or_not_at_all() {
    let (fixture, session) = with_numbers().await;
    for part in 1..4 {
        fixture
            .run(&format!("INSERT INTO t SELECT value + {part}00, value % 4 FROM range(20)"))
            .await;
        fixture.run("CHECKPOINT").await;
    }
    let other = super::in_batches_of(&fixture.database, 3);
    session.set("datafusion.execution.target_partitions", "1").unwrap();
    other.set("datafusion.execution.target_partitions", "5").unwrap();
    // No two rows of any right answer agree in any column but the last.
    for (sql, count) in [
        ("SELECT n, 0 FROM (SELECT * FROM t ORDER BY tie LIMIT 30) ORDER BY n DESC", 30),
        ("SELECT n, row_number() OVER (ORDER BY tie), 0 FROM t ORDER BY n", 80),
        ("SELECT n % 17 AS k, first_value(n) FROM t GROUP BY k ORDER BY 2", 17),
        ("SELECT n % 17 AS k, array_agg(n) FROM t GROUP BY k ORDER BY k", 17),
        ("SELECT n % 17 AS k, sum(power(-10, n % 19) / 3) FROM t GROUP BY k ORDER BY 2", 17),
    ] {
        let first = start(&session, sql).await;
        for (before, token) in first.tokens.iter().take(4) {
            match after(&other, sql, token).await {
                Err(error) if !sql.ends_with("BY k") => {
                    assert!(error.to_string().contains("come out differently"), "{error}");
                }
                rest => {
                    let rows = [&first.rows[..*before], &rest.unwrap().rows].concat();
                    for column in 0..if sql.contains("row_number") { 2 } else { 1 } {
                        let values = rows.iter().map(|row| row.split(' ').nth(column));
                        let values = std::collections::HashSet::<_>::from_iter(values);
                        assert_eq!((values.len(), rows.len()), (count, count), "{sql}");
                    }
                }
            }
        }
    }
}
