use crate::Fixture;

/// A correction hides an expression from zone maps and seeks, so the usual ones must get none.
#[tokio::test(flavor = "multi_thread")]
async fn expressions_that_are_not_at_risk_stay_as_they_are() {
    let fixture = Fixture::new().await;
    fixture
        .run("CREATE TABLE t (n INT, x DOUBLE, d DECIMAL(9, 2), s VARCHAR, at TIMESTAMPTZ(6))")
        .await;
    let cases = [
        ("n = 5 AND d > 1 AND x < 0.5", false),
        ("n * 1000 + 1 > 7", false),
        ("n IN (1, 2, 3, 4) AND s NOT IN ('a', 'b', 'c', 'd')", false),
        ("at >= '2025-01-01' AND at < now() - INTERVAL '1 day'", false),
        ("at BETWEEN TIMESTAMP '2025-01-01' AND DATE '2025-02-01'", false),
        ("CASE WHEN n > 0 THEN s = 'a' ELSE x > 1 END", false),
        ("n * n > 7", true),
        ("CAST(d AS INT) = 1", true),
        ("x / x > 1", true),
        ("CASE WHEN n > 0 THEN CAST(s AS INT) > 1 END", true),
    ];
    for (condition, is_corrected) in cases {
        let plan = fixture.run(&format!("EXPLAIN SELECT s FROM t WHERE {condition}")).await;
        let marks = ["checked_", "as_written", "one_nan", "CASE"];
        assert_eq!(marks.iter().any(|mark| plan.contains(mark)), is_corrected, "{plan}");
    }
}
