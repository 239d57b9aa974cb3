use arrow::datatypes::DataType;
use fulmar_exec::files::convert;

use crate::harness::{batch, evaluate, lines};

/// A value, the type that it goes to, and what it becomes; `None` is a refusal.
const CASES: &[(&str, &str, Option<&str>)] = &[
    ("300", "Int16", Some("300")),
    ("300", "Int8", None),
    ("-1", "UInt64", None),
    ("2.0", "Int32", Some("2")),
    ("-0.0", "Int32", Some("0")),
    ("2.5", "Int32", None),
    ("'NaN'::DOUBLE", "Int32", None),
    ("9007199254740993", "Float64", None),
    ("9007199254740992", "Float64", Some("9007199254740992.0")),
    ("0.1", "Float32", Some("0.1")),
    ("1e300", "Float32", None),
    ("19.99", "Decimal128(6, 2)", Some("19.99")),
    ("19.99", "Decimal128(30, 20)", Some("19.99000000000000000000")),
    ("1e22", "Decimal128(30, 2)", Some("10000000000000000000000.00")),
    ("1e-90", "Decimal128(30, 20)", None),
    ("'NaN'::DOUBLE", "Decimal128(6, 2)", None),
    ("19.999", "Decimal128(6, 2)", None),
    ("1.25::DECIMAL(5, 2)", "Decimal128(5, 1)", None),
    ("1.20::DECIMAL(5, 2)", "Decimal128(5, 1)", Some("1.2")),
    ("123456", "Decimal128(6, 2)", None),
    ("2", "Boolean", None),
    ("'12'", "Int32", Some("12")),
    ("'1.5'", "Int32", None),
    ("'1.230'", "Decimal128(5, 2)", Some("1.23")),
    ("'1.234'", "Decimal128(5, 2)", None),
    ("'-1.5E+2'", "Decimal128(5, 2)", Some("-150.00")),
    ("'1e-40'", "Decimal128(38, 0)", None),
    ("'2024-01-02 10:00'", "Timestamp(s)", Some("2024-01-02T10:00:00")),
    (
        "'-99999999999999999999999999999999999999'",
        "Decimal128(38, 0)",
        Some("-99999999999999999999999999999999999999"),
    ),
    ("'9999-12-31'", "Date32", Some("9999-12-31")),
    ("'2024-01-02 10:00:00'", "Date32", None),
    ("'2024-01-02 10:00:00.5'", "Timestamp(s)", None),
    ("'2024-01-02 10:00:00+02:00'", "Timestamp(s, \"UTC\")", Some("2024-01-02T08:00:00Z")),
    (
        "TIMESTAMP '2024-01-02 10:00:00'",
        "Timestamp(ms, \"+02:00\")",
        Some("2024-01-02T10:00:00+02:00"),
    ),
    ("TIMESTAMP '2024-01-02 10:00:00.000000001'", "Timestamp(µs)", None),
    ("TIMESTAMP '2024-01-02 00:00:00'", "Date32", Some("2024-01-02")),
    ("TIMESTAMP '2024-01-02 00:00:01'", "Date32", None),
    ("DATE '9999-12-31'", "Timestamp(ns)", None),
    ("DATE '9999-12-31'", "Timestamp(µs)", Some("9999-12-31T00:00:00")),
    ("arrow_cast('9999-12-31', 'Timestamp(ms)')", "Timestamp(ns)", None),
    ("1700000000", "Timestamp(s)", None),
    ("X'ff'", "Utf8", None),
    ("arrow_cast('a', 'Dictionary(Int8, Utf8)')", "Utf8View", Some("a")),
    ("[1, NULL]", "LargeList(Int8)", Some("[1, NULL]")),
    ("[1, 300]", "List(Int8)", None),
    ("[1, NULL]", "List(non-null Int64)", None),
    ("[1, 2]", "FixedSizeList(2 x Int8)", Some("[1, 2]")),
    ("[1, 2]", "FixedSizeList(3 x Int8)", None),
    ("1", "List(Int64)", None),
    (
        "{b: 1, a: 2}",
        "Struct(\"a\": Int8, \"b\": Int8, \"c\": Utf8)",
        Some("{a: 2, b: 1, c: NULL}"),
    ),
    ("{b: 1, x: 2}", "Struct(\"a\": Int8, \"b\": Int8)", None),
    ("NULL", "List(Int8)", Some("NULL")),
];

#[tokio::test]
async fn values_convert_exactly_or_not_at_all() {
    let mut wrong = Vec::new();
    for (value, to, expected) in CASES {
        let given = evaluate(&format!("SELECT {value}")).await;
        let converted = convert(given.column(0), &to.parse::<DataType>().unwrap());
        let found = converted.ok().map(|array| lines(&batch([("x", array)])).remove(0));
        if found.as_deref() != *expected {
            wrong.push(format!("{value} as {to} gave {found:?}"));
        }
    }
    assert_eq!(wrong, Vec::<String>::new());
}

#[tokio::test]
async fn only_the_rows_of_a_slice_count() {
    let lists =
        evaluate("VALUES ([999]), ([1]), ([2]), ([3, 300]), ([400])").await.column(0).clone();
    let to = "List(Int8)".parse().unwrap();
    assert_eq!(convert(&lists.slice(1, 2), &to).unwrap().len(), 2);
    assert_eq!(convert(&lists.slice(1, 4), &to).unwrap_err().row, Some(2));
}
