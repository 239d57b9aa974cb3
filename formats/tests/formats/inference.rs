use arrow::datatypes::DataType;
use fulmar_formats::{TextFile, TextOptions, infer_schema};

use crate::{Load, csv};

/// A file with one column, `v`. Its values are parted by `|` here.
pub fn column(values: &str) -> Load {
    let rows: String = values.split('|').map(|value| format!("\"{value}\"\n")).collect();
    csv(format!("v\n{rows}"))
}

#[track_caller]
fn check(load: Load, data_type: &str, values: &str) {
    load.has_columns(&format!("v: {data_type}")).gives(&values.split('|').collect::<Vec<_>>());
}

#[test]
fn each_column_gets_a_type_that_loses_nothing() {
    let zoned = "Timestamp(µs, \"UTC\")";
    for (values, data_type, expected) in [
        ("1| -2 |+3|", "Int64", "1|-2|3|∅"),
        ("-9223372036854775808", "Int64", "-9223372036854775808"),
        ("1|2.5|1e3|NaN|-inf", "Float64", "1.0|2.5|1000.0|NaN|-inf"),
        ("0.30000000000000004", "Float64", "0.30000000000000004"),
        ("TRUE|false", "Boolean", "true|false"),
        ("y|n", "Utf8", "y|n"),
        ("90210|01234", "Utf8", "90210|01234"),
        ("+4722334455", "Utf8", "+4722334455"),
        ("1|18446744073709551616", "Decimal128(38, 0)", "1|18446744073709551616"),
        ("0.5|9007199254740993", "Decimal128(38, 1)", "0.5|9007199254740993.0"),
        ("9007199254740993.0", "Decimal128(38, 1)", "9007199254740993.0"),
        ("1234567890.123456789", "Decimal128(38, 9)", "1234567890.123456789"),
        (&"9".repeat(39), "Utf8", &"9".repeat(39)),
        ("2024-01-02|Jan 3, 2024|4-Feb-2024", "Date32", "2024-01-02|2024-01-03|2024-02-04"),
        (
            "2024-01-02|2024-01-02 3:04 PM",
            "Timestamp(µs)",
            "2024-01-02T00:00:00|2024-01-02T15:04:00",
        ),
        ("2024-01-02T03:04:05.000000006", "Timestamp(ns)", "2024-01-02T03:04:05.000000006"),
        ("2024-01-02T03:04:05+0530", zoned, "2024-01-01T21:34:05Z"),
        (
            "2024-01-02 03:04Z|13/1/2024 10:00 +01:00",
            zoned,
            "2024-01-02T03:04:00Z|2024-01-13T09:00:00Z",
        ),
        ("03:04:05", "Time64(ns)", "03:04:05"),
        ("1.2.3|1.10.12", "Utf8", "1.2.3|1.10.12"),
        ("May 2024|June 2024", "Utf8", "May 2024|June 2024"),
        ("1/13/2024 3:04pm", "Timestamp(µs)", "2024-01-13T15:04:00"),
        ("Tue, 02 Jan 2024 03:04:05 GMT", zoned, "2024-01-02T03:04:05Z"),
        ("2024-01-02 03:04:05 started", "Utf8", "2024-01-02 03:04:05 started"),
        ("192.168.100.200|10.0.0.1", "Utf8", "192.168.100.200|10.0.0.1"),
        ("720p|1080p", "Utf8", "720p|1080p"),
        ("1|A/5|PC 17|C.A.|W/C|2", "Utf8", "1|A/5|PC 17|C.A.|W/C|2"),
    ] {
        check(column(values), data_type, expected);
    }
}

#[test]
fn a_bad_cell_never_retypes_its_column() {
    for (values, line, mention) in [
        ("1|oops|3", 3, "\"oops\" is not a number"),
        ("1|oops", 3, "--types='v=text'"),
        ("NA|NA|NA|1.5", 2, "--null='NA'"),
        ("1|2|#DIV/0!", 4, "#DIV/0!"),
        ("true|false|maybe", 4, "true or false"),
        ("2024-01-02|soon", 3, "not a date"),
        ("2024-01-02|2024-02-30", 3, "not a day in the calendar"),
        ("01/02/24", 2, "two-digit year"),
        ("2024-01-02T03:04:05Z|2024-01-02T03:04:05", 3, "--time-zone"),
        ("31-01-24", 2, "two-digit year"),
        ("2024-01-02 25:00:00", 2, "time or zone"),
        ("2024-01-02 03:04:05 CEST", 2, "time or zone"),
        ("2024-01-02T03:04:05.1234567891", 2, "finer than nanoseconds"),
        ("1|12,5", 3, "--decimal-comma='true'"),
        ("1,234.5", 2, "--thousands=','"),
        ("1.234,5", 2, "--thousands='.'"),
        ("1,234", 2, "thousands or decimals"),
        ("$12|$13", 2, "without unit"),
        ("12 kg|13 kg", 2, "without unit"),
        ("1|(2.5)", 3, "leading minus"),
        ("1|１２．５", 3, "ASCII digits"),
        ("1|−2", 3, "leading minus"),
        ("1.2e17|9007199254740993", 3, "lose digits"),
    ] {
        column(values).is_refused(&[&format!("in.csv, line {line}, column \"v\""), mention]);
    }
    csv("a;b\n1.234;x\n12;y\n").is_refused(&["line 2", "thousands or decimals"]);
    csv("a;b\n1.234;x\n1.5;y\n").gives(&["1.234|x", "1.5|y"]);
}

#[test]
fn options_settle_what_a_file_cannot() {
    check(column("1|oops").with("types", "V=text"), "Utf8", "1|oops");
    check(column("1.5").with("types", "v=decimal(9,2)"), "Decimal128(9, 2)", "1.50");
    check(column("1,234|5").with("thousands", ","), "Int64", "1234|5");
    let european = column("1\u{a0}234,5").with("thousands", " ").with("decimal_comma", "true");
    check(european, "Float64", "1234.5");
    check(column("01/02/24").with("date_format", "%d/%m/%y"), "Date32", "2024-02-01");
    let local = column("2024-07-01 12:00:00").with("time_zone", "Europe/Oslo");
    check(local, "Timestamp(µs, \"UTC\")", "2024-07-01T10:00:00Z");
    column("12,34").with("thousands", ",").is_refused(&["line 2"]);
    column("1").with("types", "w=text").is_refused(&["\"w\", which is no column"]);
}

#[test]
fn day_and_month_are_never_guessed() {
    column("01/02/2024|03/04/2024").is_refused(&["line 2", "--date-format"]);
    check(column("01/02/2024").with("date_format", "%m/%d/%Y"), "Date32", "2024-01-02");
    let timed = column("01/02/2024 10:00").with("date_format", "%d/%m/%Y");
    check(timed, "Timestamp(µs)", "2024-02-01T10:00:00");
    check(column("01/02/2024|13/02/2024"), "Date32", "2024-02-01|2024-02-13");
    check(column("01/01/2024"), "Date32", "2024-01-01");
    column("13/02/2024|02/13/2024").is_refused(&["line 3"]);
    csv("a,b\n13/02/2024,01/02/2024\n").is_refused(&["column \"b\"", "--date-format"]);
}

#[test]
fn several_files_share_one_schema() {
    let files = [("a.csv", "id,x\n1,2\n"), ("b.csv", "X,ID,more\n2.5,3,y\n")];
    let files = files.map(|(name, text)| TextFile::from_bytes(name, text.as_bytes()));
    let schema = infer_schema(&files, &TextOptions::default()).unwrap();
    let columns: Vec<_> = schema.fields().iter().map(|it| (&**it.name(), it.data_type())).collect();
    let expected = [("id", &DataType::Int64), ("x", &DataType::Float64), ("more", &DataType::Utf8)];
    assert_eq!(columns, expected);
}
