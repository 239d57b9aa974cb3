//! Random queries, cut at every token and continued through another handle while the table changes.

use fulmar_database::Database;
use itertools::Itertools;
use rand::prelude::*;

use super::{after, in_batches_of, start};
use crate::Fixture;

/// Few values each, so that there are many ties and some identical rows. Any may be null too.
const COLUMNS: [(&str, &str, &[&str]); 12] = [
    ("i", "INT", &["-1", "0", "7"]),
    ("u", "BIGINT UNSIGNED", &["0", "3", "18446744073709551615"]),
    ("f", "DOUBLE", &["'-0.0'", "'0.0'", "'NaN'", "'-inf'", "'0.1'", "'2.5'"]),
    ("r", "REAL", &["'0.1'", "'-3.3'", "'NaN'"]),
    ("d", "DECIMAL(30, 4)", &["'-0.0001'", "'12345678901234567890.5'"]),
    ("s", "TEXT", &["''", "'a'", "'é'", "repeat('x', 300)", "repeat('x', 301)"]),
    ("y", "BYTEA", &["'\\x00'", "'\\xff00'"]),
    ("b", "BOOLEAN", &["true", "false"]),
    ("t", "TIMESTAMPTZ", &["'1969-12-31 23:59:59.5'", "'2026-03-02 09:00:00'"]),
    ("l", "INT[]", &["[1]", "[1, NULL]", "[1, 2]"]),
    ("p", "STRUCT<x INT, z TEXT>", &["{x: 1, z: 'a'}", "{x: 1, z: 'b'}"]),
    ("m", "MAP(VARCHAR, INT)", &["MAP {'a': 1}", "MAP {'a': 2}"]),
];

/// All but the map can be a key, and the first nine can be grouped by.
const SORTABLE: usize = 11;
const PLAIN: usize = 9;

fn insert(random: &mut StdRng, rows: usize) -> String {
    let mut row = || {
        let mut value = |(_, of, values): (&str, &str, &[&str])| {
            let value = values.get(random.random_range(0..=values.len())).unwrap_or(&"NULL");
            format!("CAST({value} AS {of})")
        };
        let row = format!("({})", COLUMNS.map(&mut value).join(", "));
        vec![row; if random.random_ratio(1, 5) { 3 } else { 1 }]
    };
    format!("INSERT INTO things VALUES {}", (0..rows).flat_map(|_| row()).join(", "))
}

/// A query, and its `ORDER BY`.
fn query(random: &mut StdRng) -> (String, String) {
    let mut pick = |among: usize, most: usize| {
        let count = random.random_range(1..=most);
        Vec::from_iter(COLUMNS[..among].choose_multiple(random, count).map(|it| it.0.to_owned()))
    };
    let (shown, mut keys, groups) =
        (pick(COLUMNS.len(), 5).join(", "), pick(SORTABLE, 3), pick(PLAIN, 3));
    let listed = groups.join(", ");
    let body = match random.random_range(0..10) {
        0 => format!(
            "SELECT {shown} FROM (SELECT * FROM things UNION ALL SELECT * FROM things WHERE b)"
        ),
        1 => format!("SELECT {shown}, k FROM things LEFT JOIN range(2) AS other(k) ON i = k"),
        2 => format!("SELECT {shown}, rank() OVER (PARTITION BY b ORDER BY i) FROM things"),
        3 => {
            keys.insert(random.random_range(0..2), "coalesce(i, 3) % 2".to_owned());
            format!("SELECT {shown} FROM things WHERE b IS NOT FALSE")
        }
        shape @ 4..=6 => {
            keys = groups[..random.random_range(1..=groups.len())].to_vec();
            match shape {
                4 => format!("SELECT DISTINCT {listed} FROM things"),
                5 => format!("SELECT {listed}, count(*) FROM things GROUP BY ROLLUP ({listed})"),
                _ => {
                    keys.insert(random.random_range(0..2), "count(*)".to_owned());
                    format!("SELECT {listed}, sum(i) FROM things GROUP BY {listed}")
                }
            }
        }
        _ => format!("SELECT {shown} FROM things"),
    };
    let ways = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
    (body, keys.into_iter().map(|key| key + ways.choose(random).unwrap()).join(", "))
}

fn change(random: &mut StdRng) -> String {
    match random.random_range(0..7) {
        0 | 1 => insert(random, 3),
        2 => "DELETE FROM things WHERE i = 7 AND b".to_owned(),
        3 => "UPDATE things SET i = 7 WHERE i = 0 AND s = 'a'".to_owned(),
        4 => "OPTIMIZE TABLE things".to_owned(),
        5 => "DELETE FROM things WHERE u = 3 AND d IS NULL".to_owned(),
        _ => "CHECKPOINT".to_owned(),
    }
}

async fn check(seed: u64) {
    let (fixture, random) = (Fixture::new().await, &mut StdRng::seed_from_u64(seed));
    let columns = COLUMNS.map(|(name, of, _)| format!("{name} {of}")).join(", ");
    fixture.run(&format!("CREATE TABLE things ({columns}) WITH (sort_by = 'i, s')")).await;
    for statement in [insert(random, 15), "CHECKPOINT".to_owned(), insert(random, 10)] {
        fixture.run(&statement).await;
    }
    let second = Database::open(fixture.folder.path().join("db")).await.unwrap();
    for _ in 0..6 {
        let here = in_batches_of(&fixture.database, random.random_range(4..12));
        let there = in_batches_of(&second, random.random_range(2..20));
        there
            .set("datafusion.execution.target_partitions", &random.random_range(1..4).to_string())
            .unwrap();
        let (body, order) = query(random);
        let mut sql = format!("{body} ORDER BY {order}");
        let mut whole = start(&here, &sql).await;
        let plain = fixture.run(&sql).await;
        assert_eq!(
            whole.rows.join("; ").split("; ").sorted().join("\n"),
            plain.split("; ").sorted().join("\n"),
            "seed {seed}: {sql}"
        );
        if random.random_bool(0.5) {
            let (offset, limit) = (random.random_range(0..9), random.random_range(1..40));
            sql += &format!(" LIMIT {limit} OFFSET {offset}");
            let page = Vec::from_iter(whole.rows.into_iter().skip(offset).take(limit));
            whole = start(&here, &sql).await;
            assert_eq!(whole.rows, page, "seed {seed}: {sql}");
        }
        for (before, token) in &whole.tokens {
            let (change, place) = (change(random), format!("seed {seed}: {sql} after {before}"));
            let (rest, _) = tokio::join!(after(&there, &sql, token), fixture.run(&change));
            let rest = rest.unwrap_or_else(|error| panic!("{place}: {error}"));
            assert_eq!(rest.rows, whole.rows[*before..], "{place}");
            // A continued result has tokens of its own.
            if let Some((more, token)) = rest.tokens.choose(random) {
                let last = after(&here, &sql, token).await;
                let last = last.unwrap_or_else(|error| panic!("{place} and {more}: {error}"));
                assert_eq!(last.rows, rest.rows[*more..], "{place} and {more}");
            }
        }
    }
}

/// `FULMAR_SEEDS=100..200` runs other seeds.
#[tokio::test(flavor = "multi_thread")]
async fn no_row_is_missed_or_repeated() {
    let seeds = std::env::var("FULMAR_SEEDS").unwrap_or("0..2".to_owned());
    let (first, end) = seeds.split_once("..").expect("FULMAR_SEEDS is a range");
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        check(seed).await;
    }
}
