use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use fulmar_formats::TextOptions;

use crate::{csv, file};

const CLEAN: &str = "id,name,day\n1,Åse,2024-01-31\n2,\"Lee, \"\"Bo\"\"\",2024-02-01\n";

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn files_as_people_save_them_load_like_the_clean_one() {
    let separated = |by: &str| CLEAN.replace(", ", "~").replace(',', by).replace('~', ", ");
    let marked = format!("\u{feff}{CLEAN}");
    let (head, tail) = CLEAN.split_at(12);
    let variants: Vec<Vec<u8>> = vec![
        CLEAN.into(),
        CLEAN.trim_end().into(),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', "\n\n  \n,,\n").into(),
        CLEAN.replace('\n', ",\n").into(),
        CLEAN.replacen("id,name", "\"id\",name ", 1).into(),
        CLEAN.replace("2024-01-31", "31.01.2024").replace("2024-02-01", "1.2.2024").into(),
        CLEAN.replace("2024-01-31", "1/31/2024").replace("2024-02-01", "2/1/2024").into(),
        CLEAN.replace("2024-01-31", "31 Jan 2024").replace("2024-02-01", "2024/02/01").into(),
        separated(";").into(),
        separated("\t").into(),
        separated("|").into(),
        separated(", ").into(),
        format!("sep=;\r\n{}", separated(";")).into(),
        format!("\n\n{CLEAN}").into(),
        format!("People\n{CLEAN}").into(),
        format!("People,,\n,,\n{CLEAN}").into(),
        format!("People, by day\nExported,today\n\n{CLEAN}").into(),
        format!("# one\n# two, three\n{CLEAN}").into(),
        marked.clone().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        gzip(&marked),
        [gzip(head), gzip(tail)].concat(),
    ];
    let clean = csv(CLEAN);
    clean.has_columns("id: Int64, name: Utf8, day: Date32");
    clean.gives(&["1|Åse|2024-01-31", "2|Lee, \"Bo\"|2024-02-01"]);
    for variant in variants {
        let shown = String::from_utf8_lossy(&variant);
        println!("{shown:?}");
        assert_eq!(csv(&variant).batch(), clean.batch());
        let fields = clean.batch().schema().fields().iter().map(|it| (**it).clone()).collect();
        assert_eq!(file("no-extension", &variant).into_fields(fields).batch(), clean.batch());
    }
}

#[test]
fn a_malformed_row_names_its_file_line_and_column() {
    csv("a,b,c\n1,2,3\n4,5\n6,7,8\n").is_refused(&["in.csv, line 3, column \"c\"", "2 of 3"]);
    csv("a,b\r\n1,\"x\r\ny\"\r\n\r\n2,x,z\r\n3,x").is_refused(&["line 5", "\"z\" is left over"]);
    csv("a,b\n1,x\n2,\"y\n3,z\n").is_refused(&["line 3, column \"b\"", "never closed"]);
    csv("a,b\n1,x\n2, \"y\"z\n").is_refused(&["line 3, column \"b\"", "text follows"]);
    csv("a,\"b\n1,2\n").is_refused(&["line 1", "never closed"]);
    csv("a,,c\n1,,3\n4,5,6\n").is_refused(&["line 3", "no name"]);
    csv("a,b,a\n1,2,3\n").is_refused(&["line 1", "\"a\" twice"]);
}

#[test]
fn a_short_header_is_not_taken_for_a_title() {
    csv("a,b\nx,y,z\nu,v,w\n").is_refused(&["line 2", "\"z\" is left over"]);
    csv("name\nLee, Ann\nKim, Bo\n").is_refused(&["line 2", "needs quotes"]);
    csv("a,b\n\nx,y,\nu,v,\n").has_columns("a: Utf8, b: Utf8").gives(&["x|y", "u|v"]);
    for doubtful in [
        "name\nSmith, John\nDoe, 12\nRoe, 13\n",
        "name\nSmith,John\nDoe,12\nRoe,13\n",
        "name\n\nSmith, John, Jr\nDoe, A, 12\nRoe, B, 13\n",
        "name,city\n\nAnn,Oslo,x\nBob,Rome,y\nCy,Bern,z\n",
    ] {
        csv(doubtful).is_refused(&["left over", "--skip"]);
    }
    csv("amount\n1,5\n2,5\n").is_refused(&["line 2"]);
}

#[test]
fn a_missing_header_is_noticed() {
    let headless = csv("1,Ann\n2,Bo\n");
    headless.is_refused(&["line 1", "--header"]);
    headless.clone().with("header", "false").has_columns("column1: Int64, column2: Utf8");
    let known = headless.into_types(&[("id", "Int32"), ("name", "Utf8")]);
    known.is_refused(&["none of its fields"]);
    known.with("header", "false").gives(&["1|Ann", "2|Bo"]);
    csv("land,2020\nNO,5\n").with("header", "true").has_columns("land: Utf8, 2020: Int64");
    csv(",a\n0,x\n1,y\n").has_columns("column1: Int64, a: Utf8");
}

#[test]
fn separators_are_told_from_commas_in_values() {
    csv("a;b\n1,5;2,5\n3,5;4,5\n").with("decimal_comma", "true").gives(&["1.5|2.5", "3.5|4.5"]);
    csv("a,b\nx;y,1\nz;w,2\n").gives(&["x;y|1", "z;w|2"]);
    csv("name\nAnn Lee\nBo/Kim\n").gives(&["Ann Lee", "Bo/Kim"]);
    csv("a b\n1 2\n").with("delimiter", " ").gives(&["1|2"]);
}

#[test]
fn text_is_kept_as_written() {
    csv("a,b\n x ,5\" nail\n\"two\nlines\",it's\n").gives(&[" x |5\" nail", "two\nlines|it's"]);
    csv("a,b\n x , y\n").with("trim", "true").gives(&["x|y"]);
    csv("a\tb\n\"Al\" Y\t1\n").with("quote", "none").gives(&["\"Al\" Y|1"]);
    csv("a,b\n\"say \\\"hi\\\"\",1\n").with("escape", "\\").gives(&["say \"hi\"|1"]);
}

#[test]
fn nulls_and_empty_rows() {
    csv("a,b\n1,\n,x\n").gives(&["1|∅", "∅|x"]);
    csv("a,b\n1,\nNA,NA\n,x\n").with("null", "NA").gives(&["1|", "∅|∅", "∅|x"]);
    csv("a,b\n1,2\n,\n").with("keep_empty_rows", "true").gives(&["1|2", "∅|∅"]);
    csv("a\n1\n\"\"\n\n").gives(&["1", "∅"]);
    csv("a,b,c\n\"x,\"\"\",\"\",\"\"\n\"\",,1\n").gives(&["x,\"||∅", "|∅|1"]);
    let lone = csv("a\r\n\r\n\"x\n\ny\"\r\n\"\"\r\n\r\nz").with("keep_empty_rows", "true");
    lone.gives(&["∅", "x\n\ny", "", "∅", "z"]);
    csv("a,b\n").has_columns("a: Utf8, b: Utf8").gives(&[]);
    csv("").is_refused(&["in.csv", "empty"]);
    csv("").into_types(&[("a", "Int64")]).gives(&[]);
}

#[test]
fn a_row_of_totals_is_not_loaded_unasked() {
    let sales = csv("shop,sold\nOslo,2\nRome,3\nTotal,5\n\n");
    sales.is_refused(&["line 4", "--keep-total-row"]);
    sales.clone().with("keep_total_row", "false").gives(&["Oslo|2", "Rome|3"]);
    sales.with("keep_total_row", "true").gives(&["Oslo|2", "Rome|3", "Total|5"]);
}

#[test]
fn bytes_that_are_not_text_are_named() {
    let latin = csv(b"a,b\n1,x\n2,caf\xe9\n");
    latin.is_refused(&["line 3", "not UTF-8", "--encoding"]);
    latin.with("encoding", "windows-1252").gives(&["1|x", "2|café"]);
    let unmarked: Vec<_> = "a,b\n1,2\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    csv(&unmarked).is_refused(&["--encoding"]);
    csv(&unmarked).with("encoding", "utf-16le").gives(&["1|2"]);
    csv(b"PK\x03\x04...").is_refused(&["Excel"]);
    let whole = gzip(CLEAN);
    csv(&whole[..whole.len() - 12]).is_refused(&["cannot read in.csv"]);
}

#[test]
fn skipped_lines_still_count() {
    csv("\"x\ny\na,b\n1,2\n3\n").with("skip", "2").is_refused(&["line 5"]);
    csv("a\n1\n").with("skip", "9").is_refused(&["empty"]);
}

#[test]
fn wrong_options_say_what_they_take() {
    let message = |name, value| TextOptions::default().set(name, value).unwrap_err().to_string();
    assert!(message("delimiter", "ab").contains("one ASCII character"));
    assert!(message("types", "a=blob").contains("COLUMN=TYPE"));
    assert!(message("date_format", "dd/mm").contains("%d/%m/%Y"));
    crate::json("{}").with("delimiter", ";").is_refused(&["`delimiter` is for CSV"]);
    assert!(message("colour", "red").contains("the options are"));
}
