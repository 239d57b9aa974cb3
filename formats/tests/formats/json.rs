use arrow::datatypes::{DataType, Field};
use fulmar_formats::{COLUMNS_MAX, DEPTH_MAX};

use crate::{file, json};

const ROWS: [&str; 2] = [
    r#"{"id": 1, "name": "Åse", "day": "2024-01-31", "tags": ["a"], "at": {"x": 1.5}}"#,
    r#"{"at": null, "tags": [], "name": "\u00e9\n", "id": 2}"#,
];

#[test]
fn files_as_people_save_them_load_like_the_clean_one() {
    let clean = json(ROWS.join("\n"));
    clean.has_columns(
        "id: Int64, name: Utf8, day: Date32, tags: List(Utf8), at: Struct(\"x\": Float64)",
    );
    clean.gives(&["1|Åse|2024-01-31|[a]|{x: 1.5}", "2|é\n|∅|[]|∅"]);
    for variant in [
        ROWS.join("\r\n  \r\n") + "\r\n\r\n",
        ROWS.join("\r"),
        ROWS.join(",\n"),
        ROWS.concat(),
        format!("\u{feff}{}", ROWS.join("\n")),
        format!("[{}]", ROWS.join(",")),
        format!("\n[\n{}\n]\n", ROWS.join(",\n").replace(", ", ",\n  ")),
        ROWS.join("\n").replace(", ", ",\n  "),
        ROWS.join("\n").replace("2024-01-31", "31/01/2024"),
    ] {
        assert_eq!(file("no-extension", &variant).batch(), clean.batch(), "{variant}");
    }
}

#[test]
fn a_malformed_row_names_its_line() {
    let second = |row: &str| json(format!("{{\"a\": 1}}\n{row}\n{{\"a\": 3}}\n"));
    second(r#"{"a": 2"#).is_refused(&["in.jsonl, line 2", "never closed"]);
    second(r#"{"é": 2,}"#).is_refused(&["line 2", "character 9", "trailing comma"]);
    second(r#"{"a": NaN}"#).is_refused(&["line 2", "no NaN"]);
    second(r#"{"a": 1, "a": 2}"#).is_refused(&["line 2", "twice"]);
    second("[1]").is_refused(&["line 2", "expected a JSON object"]);
    second(r#"{"a": "2"}"#).is_refused(&["line 2, column \"a\"", "is a string"]);
    second(r#"{"b": "\ud800"}"#).is_refused(&["line 2, column \"b\"", "Unicode"]);
    second(r#"{"b": {"c": [1, true]}}"#).is_refused(&["line 2, column \"b.c[]\""]);
    json("{\"a\": \"n/a\"}\n{\"a\": 2}").is_refused(&["line 1", "--null='n/a'"]);
    json("[{\"a\": 1},\n{\"a\":\n?}]").is_refused(&["line 3", "character 1"]);
    json("[{\"a\": 1},\n{\"a\": 2},").is_refused(&["line 2", "cut short"]);
}

#[test]
fn numbers_and_strings_keep_what_they_say() {
    json(r#"{"a": 18446744073709551616, "b": "007", "c": "12", "d": "", "e": "20240131"}"#)
        .has_columns("a: Decimal128(38, 0), b: Utf8, c: Utf8, d: Utf8, e: Utf8")
        .gives(&["18446744073709551616|007|12||20240131"]);
    let mixed = json("{\"a\": 1}\n{\"a\": {\"b\": [2]}}\n{\"a\": \"x\"}");
    mixed.with("types", "a=text").gives(&["1", "{\"b\": [2]}", "x"]);
    json(r#"{"a": "12"}"#).into_types(&[("a", "Int32")]).gives(&["12"]);
}

#[test]
fn nested_values_fill_a_given_schema() {
    let (key, value) =
        (Field::new("key", DataType::Int32, false), Field::new("value", DataType::Utf8, true));
    let map = Field::new_map("m", "entries", key, value, false, true);
    let point = Field::new_struct("p", vec![Field::new("x", DataType::Int8, false)], true);
    let load =
        |text: &str| json(format!("{{}}\n{text}")).into_fields(vec![map.clone(), point.clone()]);
    load(r#"{"m": {"1": "a", "2": null}, "p": {"X": 3}}"#).gives(&["∅|∅", "{1: a, 2: ∅}|{x: 3}"]);
    load(r#"{"m": {"one": "a"}}"#).is_refused(&["line 2, column \"m.key\""]);
    load(r#"{"p": {}}"#).is_refused(&["line 2, column \"p.x\"", "NOT NULL"]);
    load(r#"{"p": {"x": 1, "y": 2}}"#).is_refused(&["column \"p.y\"", "no such column"]);
    load(r#"{"p": 5}"#).is_refused(&["line 2", "not a JSON object"]);
}

#[test]
fn nesting_and_width_have_limits() {
    let nested = |depth| json(format!("{{\"a\": {}1{}}}", "[".repeat(depth), "]".repeat(depth)));
    assert_eq!(nested(DEPTH_MAX).batch().num_rows(), 1);
    nested(DEPTH_MAX + 1).is_refused(&["nested more than 24"]);
    nested(100_000).is_refused(&["nested more than 24"]);
    nested(100_000).with("types", "a=text").has_columns("a: Utf8");
    let keyed: String =
        (0..=COLUMNS_MAX).map(|key| format!("{{\"a\": {{\"{key}\": 1}}}}\n")).collect();
    let sparse: String = (0..9000).map(|key| format!("{{\"{key}\": 1}},")).collect();
    json(format!("{{\"a\": [{sparse}{{}}]}}")).is_refused(&["line 1", "different keys"]);
    json(keyed).is_refused(&["more than 10000 columns"]);
}
