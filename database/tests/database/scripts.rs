use fulmar_database::{is_complete, split_statements};

#[test]
fn a_script_is_cut_only_at_real_semicolons() {
    let cases: [(&str, &[&str]); 7] = [
        ("", &[]),
        (" ;; -- nothing\n /* ; */", &[]),
        ("\u{feff}SELECT 'é;' ;\r\nSELECT \"a;\"", &["SELECT 'é;'", "SELECT \"a;\""]),
        ("-- first;\nSELECT 1 /* ; */ + 2; -- last", &["SELECT 1 /* ; */ + 2"]),
        ("SELECT $$;$$; SELECT 'it''s;'", &["SELECT $$;$$", "SELECT 'it''s;'"]),
        ("SELECT 1; SELECT 'open; SELECT 2", &["SELECT 1", "SELECT 'open; SELECT 2"]),
        ("SELECT 1; 'open", &["SELECT 1", "'open"]),
    ];
    for (script, statements) in cases {
        assert_eq!(split_statements(script).unwrap(), statements, "{script}");
    }
}

#[test]
fn a_script_may_be_longer_than_a_statement() {
    let statement = format!("SELECT '{}'", "é;".repeat(500_000));
    let script = format!("{statement};\n").repeat(4);
    assert!(split_statements(&script).unwrap() == [statement.as_str(); 4]);

    let error = split_statements(&statement.repeat(4)).unwrap_err();
    assert!(error.to_string().contains("more than 4194304 bytes"), "{error}");
}

#[test]
fn input_is_complete_after_a_semicolon() {
    for complete in ["SELECT 1;", "SELECT 1; -- done", "SELECT 1;\nSELECT ';';\n"] {
        assert!(is_complete(complete), "{complete}");
    }
    for open in ["", "SELECT 1", "SELECT 1; SELECT", "SELECT ';", "SELECT 1 -- ;", "; /* ;"] {
        assert!(!is_complete(open), "{open}");
    }
}
