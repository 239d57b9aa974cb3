//! Reading into a table that exists.

use arrow::datatypes::{DataType, Field};
use fulmar_formats::columns_present;

use crate::inference::column;
use crate::{Load, csv, json};

#[test]
fn values_are_read_exactly() {
    for (data_type, text, expected) in [
        ("Int8", "-128", "-128"),
        ("Int32", "12.0", "12"),
        ("Int64", "1.2E+3", "1200"),
        ("UInt64", "18446744073709551615", "18446744073709551615"),
        ("Float32", "0.5", "0.5"),
        ("Float16", "0.5", "0.5"),
        ("Decimal32(5, 2)", "-1.500", "-1.50"),
        ("Decimal128(5, 2)", "15e-2", "0.15"),
        ("Decimal256(50, 1)", ".5", "0.5"),
        ("Boolean", "Yes", "true"),
        ("Date32", "20240131", "2024-01-31"),
        ("Date32", "1969-12-31 00:00:00", "1969-12-31"),
        ("Date64", "2024-01-31", "2024-01-31T00:00:00"),
        ("Time32(s)", "9:30 PM", "21:30:00"),
        ("Timestamp(s)", "9999-12-31T23:59:59", "9999-12-31T23:59:59"),
        ("Timestamp(ms)", "1969-12-31T23:59:59.5", "1969-12-31T23:59:59.500"),
        ("Timestamp(ms)", "2024-01-01T01:00:00+01:00", "2024-01-01T00:00:00"),
        ("Timestamp(s, \"Europe/Oslo\")", "2024-07-01 12:00", "2024-07-01T12:00:00+02:00"),
        ("Utf8View", "007", "007"),
        ("Dictionary(Int32, Utf8)", "a", "a"),
        ("Interval(MonthDayNano)", "2 days", "2 days"),
        ("List(Int32)", "[1, null]", "[1, ∅]"),
        ("FixedSizeList(2 x Int32)", "[1, 2]", "[1, 2]"),
    ] {
        let empty = if data_type.contains("Utf8") { "" } else { "∅" };
        column(&format!("{text}|")).into_types(&[("v", data_type)]).gives(&[expected, empty]);
    }
    let epoch = column("1700000000.5").with("date_format", "epoch_s");
    epoch.into_types(&[("v", "Timestamp(ms)")]).gives(&["2023-11-14T22:13:20.500"]);
}

#[test]
fn a_value_that_would_change_is_refused() {
    for (data_type, text, mention) in [
        ("Int8", "128", "does not fit"),
        ("UInt8", "-1", "does not fit"),
        ("Int64", "1.5", "does not fit"),
        ("Int64", "1e30000", "does not fit"),
        ("Int64", "NA", "--null='NA'"),
        ("Int64", "1,5", "--decimal-comma"),
        ("Float32", "1e60", "does not fit"),
        ("Float16", "70000", "does not fit"),
        ("Decimal128(5, 2)", "1.005", "does not fit"),
        ("Decimal128(5, 2)", "1000", "does not fit"),
        ("Decimal128(5, 2)", "1e-9", "does not fit"),
        ("Boolean", "2", "true or false"),
        ("Date32", "2024-01-31 10:00:00", "time of day"),
        ("Date32", "45322", "serial number"),
        ("Time32(s)", "10:00:00.5", "too fine"),
        ("Timestamp(s)", "2024-01-31T10:00:00.5", "too fine"),
        ("Timestamp(ns)", "9999-01-01", "too distant"),
        ("Timestamp(s, \"Europe/Oslo\")", "2024-03-31 02:30:00", "clocks changed"),
        ("Interval(MonthDayNano)", "long", "does not fit"),
        ("List(Int32)", "1;2", "not a JSON array"),
        ("FixedSizeList(2 x Int32)", "[1]", "does not fit"),
    ] {
        let load = column(&format!("|{text}")).into_types(&[("v", data_type)]);
        load.is_refused(&["in.csv, line 3, column \"v\"", mention]);
    }
}

#[test]
fn columns_are_matched_by_name() {
    let table = [("id", "Int32"), ("name", "Utf8"), ("age", "Int32")];
    csv("Name,ID\nAnn,1\n").into_types(&table).gives(&["1|Ann|∅"]);
    csv("id,nmae\n1,Ann\n").into_types(&table).is_refused(&["\"nmae\"", "no such column"]);
    json("{\"id\":1}\n{\"x\":2}").into_types(&table).is_refused(&["line 2, column \"x\""]);
    csv("A,a\n1,2\n").into_types(&[("a", "Int32"), ("A", "Int32")]).gives(&["2|1"]);
}

#[test]
fn the_columns_that_a_file_has_are_listed() {
    let present = |load: Load| {
        let load = load.into_types(&[("a", "Int32"), ("b", "Int32"), ("c", "Int32")]);
        columns_present(&load.file, load.schema.as_ref().unwrap(), &load.options).unwrap()
    };
    assert_eq!(present(csv("C,a\n1,2\n")), [0, 2]);
    assert_eq!(present(json("{\"c\": 1}\n{\"b\": null}")), [1, 2]);
}

#[test]
fn the_earliest_bad_row_is_the_one_reported() {
    let table = [("a", "Int32"), ("b", "Int32")];
    csv("a,b\n1,x\ny,2\n").into_types(&table).is_refused(&["line 2, column \"b\""]);
}

#[test]
fn not_null_columns_need_a_value() {
    let fields =
        vec![Field::new("a", DataType::Int32, false), Field::new("b", DataType::Utf8, false)];
    csv("a,b\n1,\n").into_fields(fields.clone()).gives(&["1|"]);
    csv("a,b\n1,x\n,y\n").into_fields(fields.clone()).is_refused(&["line 3", "NOT NULL"]);
    csv("a\n1\n").into_fields(fields).is_refused(&["column \"b\"", "NOT NULL"]);
}
