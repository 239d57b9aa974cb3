//! The `fulmar` command, run as a user runs it. The shell is tested from Python, which has a pty.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

/// A folder to work in, whose database is `db`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn write(&self, name: &str, contents: &str) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fulmar"));
        command.args(arguments).current_dir(self.0.path()).env_clear().env("FULMAR_DB", "db");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    fn run(&self, arguments: &[&str], input: &str) -> Output {
        let mut child = self.command(arguments).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        child.wait_with_output().unwrap()
    }

    #[track_caller]
    fn succeeds(&self, arguments: &[&str]) -> String {
        printed(self.run(arguments, ""))
    }

    #[track_caller]
    fn csv(&self, sql: &str) -> String {
        self.succeeds(&["sql", "--format", "csv", "-c", sql])
    }

    #[track_caller]
    fn fails(&self, arguments: &[&str], mentions: &[&str]) {
        assert_failed(self.run(arguments, ""), mentions);
    }
}

#[track_caller]
fn printed(output: Output) -> String {
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_failed(output: Output, mentions: &[&str]) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)), "{:?}: {message}", output.status);
    for mention in mentions {
        assert!(message.contains(mention), "{mention:?} is not in: {message}");
    }
}

#[test]
fn rows_are_printed_in_each_format() {
    let folder = Folder::new();
    let query = "SELECT * FROM (VALUES (1, '日本', [1, 2]), (20, NULL, NULL)) AS t(n, s, l)";
    let print = |format, sql: &str| folder.succeeds(&["sql", "--format", format, "-c", sql]);
    let table = "\
┌────┬──────┬────────┐
│  n │ s    │ l      │
├────┼──────┼────────┤
│  1 │ 日本 │ [1, 2] │
│ 20 │ NULL │ NULL   │
└────┴──────┴────────┘
";
    assert_eq!(print("table", query), table);
    assert_eq!(print("csv", query), "n,s,l\n1,日本,\"[1,2]\"\n20,,\n");
    let [first, second] = [r#"{"n":1,"s":"日本","l":[1,2]}"#, r#"{"n":20,"s":null,"l":null}"#];
    assert_eq!(print("jsonl", query), format!("{first}\n{second}\n"));
    assert_eq!(print("json", query), format!("[\n{first},\n{second}\n]\n"));
    let nothing = format!("{query} WHERE n < 0");
    assert_eq!([print("csv", &nothing), print("json", &nothing)], ["n,s,l\n", "[]\n"]);
}

#[test]
fn control_characters_and_formulas_stay_text() {
    let folder = Folder::new();
    let table = folder.succeeds(&["sql", "-c", "SELECT chr(27) || '[2J' || chr(13) AS \"\u{7}\""]);
    assert!(table.contains(r"\u001b[2J\u000d") && table.contains(r"\u0007"), "{table}");
    folder.fails(&["sql", "-c", "SELECT * FROM \"\u{1b}[2J\""], &[r"\u001b[2J"]);
    let arguments = ["sql", "--format=csv", "--spreadsheet", "-c", "SELECT '=A1' AS s, -1 AS n"];
    assert_eq!(folder.succeeds(&arguments), "s,n\n'=A1,-1\n");
}

#[test]
fn a_script_stops_at_the_statement_that_fails_and_names_its_line() {
    let folder = Folder::new();
    let script = "\u{feff}CREATE TABLE t (s TEXT);\r\nINSERT INTO t\r\nVALUES ('a;b');\r\n\
                  SELECT nope FROM t;\r\nINSERT INTO t VALUES ('c');";
    folder.write("script.sql", script);
    folder.fails(&["sql", "-f", "script.sql"], &["script.sql, line 4", "nope"]);
    assert_eq!(printed(folder.run(&["sql", "--format=csv"], "SELECT * FROM t")), "s\na;b\n");
    folder.fails(&["sql", "-f", "missing.sql"], &["cannot read missing.sql"]);
}

#[test]
fn a_closed_pipe_ends_the_query_quietly_and_the_script_goes_on() {
    let folder = Folder::new();
    let script = "SELECT * FROM generate_series(1, 1000000000000); CREATE TABLE t AS SELECT 5 AS n";
    let mut child = folder.command(&["sql", "--format=csv", "-c", script]).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    assert_eq!(lines.nth(1).unwrap().unwrap(), "1");
    drop(lines);
    printed(child.wait_with_output().unwrap());
    assert_eq!(folder.csv("SELECT * FROM t"), "n\n5\n");
}

#[test]
fn settings_and_flags_also_come_from_variables() {
    let folder = Folder::new();
    let query = "SELECT TIMESTAMPTZ '2024-01-01 00:00:00Z' AS at";
    let mut command = folder.command(&["sql"]);
    command.env("FULMAR_SET", "datafusion.execution.time_zone=Europe/Oslo; fulmar.cache_size=1MB");
    command.env("FULMAR_FORMAT", "csv").env("FULMAR_COMMAND", query);
    assert_eq!(printed(command.output().unwrap()), "at\n2024-01-01T01:00:00+01:00\n");
    folder.fails(&["sql", "--set", "fulmar.nope=1", "-c", query], &["fulmar.nope"]);
    folder.fails(&["sql", "--set", "nope", "-c", query], &["NAME=VALUE"]);
    for command in ["demo", "sql", "load"] {
        let help = folder.succeeds(&[command, "-h"]);
        let flags = help.lines().filter(|line| line.trim_start().starts_with('-')).count();
        assert_eq!(help.matches("[env: FULMAR_").count(), flags - 1, "all but --help: {help}");
    }
}

#[test]
fn load_creates_a_table_and_then_adds_to_it() {
    let folder = Folder::new();
    folder.write("a.csv", "id;zip;seen\n1;01234;2024-01-31 10:00:00\n2;NA;NA\n");
    folder.write("b.jsonl", "{\"zip\": \"9\", \"id\": 3}\n");
    let report = folder.succeeds(&["load", "--null", "NA", "--sort-by", "id", "t", "a.csv"]);
    assert!(report.starts_with("Loaded 2 rows into t"), "{report}");
    folder.succeeds(&["load", "--types", "zip=text", "public.t", "b.jsonl"]);
    folder.fails(&["load", "other.t", "b.jsonl"], &["without a dot"]);
    printed(folder.run(&["load", "t", "-"], "ID\n4\n"));
    folder.csv("COPY (SELECT 5 AS id) TO 'c.parquet'");
    folder.succeeds(&["load", "t", "c.parquet"]);
    let rows = "id,zip,seen\n1,01234,2024-01-31T10:00:00\n2,,\n3,9,\n4,,\n5,,\n";
    assert_eq!(folder.csv("SELECT * FROM t ORDER BY id"), rows);
}

#[test]
fn a_load_that_fails_adds_nothing() {
    let folder = Folder::new();
    folder.write("good.csv", "id,n\n1,2\n");
    folder.write("bad.csv", "id,n\n3,4\n5,oops\n");
    let fault = ["bad.csv, line 3, column \"n\"", "oops"];
    folder.fails(&["load", "t", "good.csv", "bad.csv"], &fault);
    assert_eq!(folder.csv("SELECT count(*) AS n FROM system.tables"), "n\n0\n");
    folder.succeeds(&["load", "t", "good.csv"]);
    folder.fails(&["load", "t", "good.csv", "bad.csv"], &fault);
    folder.fails(&["load", "t", "good.csv", "missing.csv"], &["missing.csv"]);
    folder.fails(&["load", "--delimiter", "ab", "t", "good.csv"], &["delimiter"]);
    assert_failed(folder.run(&["load", "t", "-"], "id\nx\n"), &["error: standard input, line 2"]);
    assert_eq!(folder.csv("SELECT * FROM t"), "id,n\n1,2\n");
}

#[test]
fn the_demo_counts_what_it_registered_and_streamed() {
    let folder = Folder::new();
    let shown = folder.succeeds(&["demo", "--rows", "1000", "--keep", "it's"]);
    let count = ["sql", "--db", "it's/db", "--format=csv", "-c", "SELECT count(*) AS n FROM views"];
    let kept: u64 = folder.succeeds(&count).lines().nth(1).unwrap().parse().unwrap();
    assert!(kept > 1000 && shown.contains(&format!(": {kept} views")), "{kept}: {shown}");
    folder.fails(&["demo", "--keep", "it's"], &["cannot make it's"]);
}

#[test]
fn verify_reports_a_missing_file_and_makes_no_database() {
    let folder = Folder::new();
    folder.fails(&["verify"], &["there is no database at"]);
    assert!(!folder.0.path().join("db").exists());
    folder.csv("CREATE TABLE t AS SELECT 1 AS n; CHECKPOINT");
    assert!(folder.succeeds(&["verify"]).ends_with(": 0 missing, 0 damaged, 0 orphaned\n"));
    let listed = folder.csv("SELECT path FROM system.files");
    let path = listed.lines().last().unwrap();
    fs::remove_file(path).unwrap();
    let text = format!("missing: {path} (table `t`)");
    let json = format!(r#"{{"kind":"missing","path":"{path}","table":"t","#);
    for (format, wanted) in [("text", text), ("json", json)] {
        let output = folder.run(&["verify", "--format", format], "");
        assert!(String::from_utf8_lossy(&output.stdout).contains(&wanted), "{output:?}");
        assert_failed(output, &["missing or damaged"]);
    }
}
