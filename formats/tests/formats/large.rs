//! Files of several chunks, and random ones.

use std::io::{self, Read};

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use fulmar_formats::{TextFile, TextOptions, infer_schema};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::{Load, csv, json};

const ROWS: usize = 12_000;

/// Texts full of everything that could be taken for the end of a row.
fn awkward_texts() -> Vec<String> {
    let mut random = StdRng::seed_from_u64(7);
    let pieces = ["\"", "\n", "\r\n", ",", "\",\"", "é", "}\n{", "\\", &"x".repeat(150)];
    let mut text = || (0..10).map(|_| *pieces.choose(&mut random).unwrap()).collect::<String>();
    (0..ROWS).map(|_| format!("<{}", text())).collect()
}

#[track_caller]
fn check(load: Load, texts: &[String]) {
    let (_, batches) = load.batches().unwrap();
    assert!(batches.len() > 1);
    let rows = batches.iter().flat_map(|batch| {
        let ids = batch.column(0).as_primitive::<Int64Type>().values().iter();
        ids.zip(batch.column(1).as_string::<i32>()).map(|(&id, text)| (id as usize, text.unwrap()))
    });
    assert!(rows.eq(texts.iter().map(String::as_str).enumerate()));
}

#[test]
fn chunks_are_cut_between_rows() {
    let texts = awkward_texts();
    let rows = |row: &dyn Fn(usize, &str) -> String, between: &str| {
        texts.iter().enumerate().map(|(id, text)| row(id, text)).collect::<Vec<_>>().join(between)
    };
    let quoted = rows(&|id, text| format!("{id},\"{}\"", text.replace('"', "\"\"")), "\r\n");
    check(csv(format!("id,text\r\n{quoted}")), &texts);
    let last_line = quoted.matches('\n').count() + 3;
    csv(format!("id,text\r\n{quoted}\r\noops,x")).is_refused(&[&format!("line {last_line}, ")]);

    check(json(rows(&|id, text| format!("{{\"id\":{id},\"text\":{text:?}}}"), "\n")), &texts);
    let spread = |id, text: &str| format!("{{\n\"id\":{id},\n\"text\":{text:?}}}");
    check(json(rows(&spread, "\n")), &texts);
    check(json(format!("[{}]", rows(&spread, ","))), &texts);
    json(format!("[{},{{?}},{0}]", rows(&spread, ",")))
        .is_refused(&[&format!("line {}:", 2 * ROWS + 1)]);
}

#[test]
fn the_last_row_counts_as_much_as_the_first() {
    let padding = "x".repeat(200);
    let ending = |usual: &str, last: &str| {
        csv(format!("v,pad\n{}{last},x\n", format!("{usual},{padding}\n").repeat(ROWS)))
    };
    ending("1", "1.5").has_columns("v: Float64, pad: Utf8");
    ending("1", "oops").is_refused(&[&format!("line {}, column \"v\"", ROWS + 2)]);
    let dates = ending("01/02/2024", "02/13/2024").batch();
    assert_eq!(
        arrow::util::display::array_value_to_string(dates.column(0), 0).unwrap(),
        "2024-01-02"
    );
}

#[test]
fn short_rows_into_a_wide_table_come_in_small_batches() {
    let names: Vec<_> = (0..2000).map(|column| format!("c{column}")).collect();
    let table: Vec<_> = names.iter().map(|name| (name.as_str(), "Boolean")).collect();
    let (_, batches) =
        csv(format!("c0\n{}", "1\n".repeat(50_000))).into_types(&table).batches().unwrap();
    assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 50_000);
    assert!(batches.iter().all(|batch| batch.num_rows() < 10_000));
}

#[test]
fn an_endless_row_is_refused() {
    let endless = || Ok(Box::new(b"a,b\n1,\"".chain(io::repeat(b'x'))) as _);
    let error = infer_schema(&[TextFile::new("in.csv", endless)], &TextOptions::default());
    assert!(error.unwrap_err().to_string().contains("line 2: the row is longer than the limit"));
}

#[test]
fn scrambled_text_is_loaded_or_refused_but_never_panics() {
    let pieces = [
        "\"",
        "\"",
        ",",
        ",",
        "\n",
        "\n",
        "\r",
        " ",
        ";",
        "a",
        "é",
        "1",
        "0",
        ".",
        "-",
        ":",
        "{",
        "}",
        "[",
        "]",
        "\\",
        "{\"a\":",
        "null",
        "2024-01-02",
        "T03:04:05",
        "1/2/2024",
        "e9",
        "\u{feff}",
    ];
    let mut random = StdRng::seed_from_u64(11);
    let mut loaded = 0;
    for _ in 0..600 {
        let length = random.random_range(0..12);
        let text: String = (0..length).map(|_| *pieces.choose(&mut random).unwrap()).collect();
        for load in [csv(&text), csv(format!("v\n{text}")), json(format!("{{\"a\":{text}}}"))] {
            match load.batches() {
                Ok(_) => loaded += 1,
                Err(error) => assert!(error.to_string().starts_with("in."), "{text:?}: {error}"),
            }
        }
    }
    assert!(loaded > 300);
}
