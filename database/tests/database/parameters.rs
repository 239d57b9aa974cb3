use fulmar_database::{ParamValues, Result, ScalarValue};

use crate::{Fixture, answer};

async fn run(fixture: &Fixture, sql: &str, values: impl Into<ParamValues>) -> Result<String> {
    answer(fixture.session.sql_with(sql, values).await).await
}

#[tokio::test(flavor = "multi_thread")]
async fn values_stand_wherever_a_literal_can() {
    let fixture = Fixture::new().await;
    fixture.run("CREATE TABLE notes (id INT, body VARCHAR)").await;
    let hostile = "'); DROP TABLE notes; -- $1 ?";
    let values = || vec![ScalarValue::from(2i64), hostile.into()];
    let cases = [
        ("INSERT INTO notes VALUES (?, ?)", "1"),
        ("INSERT INTO notes VALUES ($1 + 1, upper($2)), ($1 * 2, NULL)", "2"),
        ("INSERT INTO notes (body, id) SELECT $2, $1 + 3", "1"),
        ("SELECT id FROM notes WHERE body = $2 ORDER BY id LIMIT $1", "2; 5"),
        ("SELECT count(*) FROM notes WHERE id IN ($1, 3) AND body <> $2", "1"),
        ("SELECT sum($1), max(length($2)) FROM generate_series(1, $1)", "4 29"),
        ("SELECT [$1, $1][1] + 0.5, (SELECT $2 = body FROM notes WHERE id = 2)", "2.5 true"),
        ("SELECT id FROM notes WHERE id > $1 AND body = $2 UNION ALL SELECT $1 ORDER BY 1", "2; 5"),
    ];
    for (sql, expected) in cases {
        assert_eq!(run(&fixture, sql, values()).await.unwrap(), expected, "{sql}");
    }

    let named = vec![("id", ScalarValue::from(2)), ("other", ScalarValue::Null)];
    let sql = "SELECT body, $other FROM notes WHERE id = $id";
    assert_eq!(run(&fixture, sql, named).await.unwrap(), format!("{hostile} NULL"));

    let plan = run(&fixture, "EXPLAIN SELECT ? + 40, ?", values()).await.unwrap();
    assert!(plan.contains("42"), "{plan}");
}

#[tokio::test(flavor = "multi_thread")]
async fn values_must_match_the_parameters() {
    let fixture = Fixture::new().await;
    let cases = [
        ("SELECT $1, $2", "no value was given for the parameter $2"),
        ("SELECT $name", "no value was given for the parameter $name"),
        ("SELECT $0", "no value was given for the parameter $0"),
        ("SELECT 1", "has 0 parameters, but 1 values"),
        ("CREATE VIEW v AS SELECT ?", "cannot have parameters"),
        ("SELECT 9223372036854775807 + ?", "overflow"),
    ];
    for (sql, expected) in cases {
        let error = run(&fixture, sql, vec![ScalarValue::from(1i64)]).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{sql}: {error}");
    }
}
