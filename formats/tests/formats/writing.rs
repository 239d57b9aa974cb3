use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, TimestampSecondArray};
use arrow::datatypes::{DataType, Field};
use fulmar_formats::{CsvStyle, TextStyle, TextWriter};

use crate::{csv, file, json};

/// The text of a batch, written a row at a time.
fn written(batch: &RecordBatch, style: TextStyle) -> String {
    let mut writer = TextWriter::new(batch.schema(), style);
    let rows = (0..batch.num_rows()).map(|row| writer.write(&batch.slice(row, 1)).unwrap());
    rows.collect::<String>() + &writer.finish().unwrap()
}

#[test]
fn what_is_written_reads_back() {
    let key = Field::new("key", DataType::Int32, false);
    let fields = vec![
        Field::new("text", DataType::Utf8, true),
        Field::new("float", DataType::Float64, true),
        Field::new("bytes", DataType::Binary, true),
        Field::new("at", "Timestamp(µs, \"Europe/Amsterdam\")".parse().unwrap(), true),
        Field::new("list", "List(Float32)".parse().unwrap(), true),
        Field::new_map("map", "pairs", key, Field::new("value", DataType::Utf8, true), false, true),
    ];
    let rows = r#"{"text": "a,\"\nb", "float": "NaN", "list": [0.1, "-inf", null], "bytes": "00ff"}
        {"float": 1e300, "at": "2024-01-02T03:04:05.000006Z", "map": {"1": "x", "2": null}}
        {"at": "1874-01-02T03:04:05Z"}"#;
    let batch = json(rows).into_fields(fields.clone()).batch();
    for style in [TextStyle::Csv(CsvStyle::default()), TextStyle::JsonLines, TextStyle::JsonArray] {
        for batch in [batch.clone(), batch.slice(0, 0)] {
            let text = written(&batch, style.clone());
            let name = if matches!(style, TextStyle::Csv(_)) { "out.csv" } else { "out.json" };
            assert_eq!(file(name, &text).into_fields(fields.clone()).batch(), batch, "{text}");
        }
    }
}

#[test]
fn text_stays_text_in_a_spreadsheet() {
    let batch = csv("=a,b\n=1+1,-2\n @x,3\n").batch();
    let style = CsvStyle { spreadsheet: true, delimiter: b';', ..CsvStyle::default() };
    assert_eq!(written(&batch, TextStyle::Csv(style)), "'=a;b\n'=1+1;-2\n' @x;3\n");
}

#[test]
fn columns_of_one_name_get_keys_of_their_own() {
    let batch = csv("a,a_2\n1,2\n").batch().project(&[0, 0, 1]).unwrap();
    assert_eq!(written(&batch, TextStyle::JsonLines), "{\"a\":1,\"a_3\":1,\"a_2\":2}\n");
}

#[test]
fn a_time_beyond_the_calendar_is_an_error_and_not_a_value() {
    let times: ArrayRef = Arc::new(TimestampSecondArray::from(vec![0, i64::MAX]));
    let batch = RecordBatch::try_from_iter([("at", times)]).unwrap();
    for style in [TextStyle::Csv(CsvStyle::default()), TextStyle::JsonLines, TextStyle::JsonArray] {
        assert!(TextWriter::new(batch.schema(), style).write(&batch).is_err());
    }
}
