//! The settings that Postgres clients know. Any other name is the session's own.
//!
//! A value is accepted only if Fulmar obeys it, or if it could change no answer.

use std::collections::HashMap;

use fulmar_database::Session;

use super::fault::{Fault, Result, code};
use super::startup::Parameters;

/// The release of PostgreSQL whose catalog and messages clients should expect.
pub(super) const SERVER_VERSION: &str = concat!("15.0 (Fulmar ", env!("CARGO_PKG_VERSION"), ")");

#[derive(Clone, Copy)]
enum Rule {
    /// It changes no answer here.
    Any,
    /// Fulmar has one behaviour, and these are its names, without punctuation.
    Only(&'static [&'static str]),
    /// A test of the value, and what it asks for.
    Such(fn(&str) -> bool, &'static str),
    Fixed,
    /// The session keeps it.
    Session,
}

const ON: Rule = Rule::Only(&["on", "true", "yes", "1"]);
const OFF: Rule = Rule::Only(&["off", "false", "no", "0", "0ms", "0s"]);

/// Each name, first value and rule. Clients are told whenever one of the first `REPORTED` changes.
const SETTINGS: &[(&str, &str, Rule)] = &[
    ("application_name", "", Rule::Any),
    ("client_encoding", "UTF8", Rule::Only(&["utf8", "unicode", "sqlascii"])),
    ("DateStyle", "ISO, MDY", Rule::Only(&["iso", "isomdy", "isoymd", "isodmy", "isous"])),
    ("default_transaction_read_only", "off", Rule::Session),
    ("in_hot_standby", "off", Rule::Fixed),
    ("integer_datetimes", "on", Rule::Fixed),
    ("IntervalStyle", "postgres", Rule::Only(&["postgres"])),
    ("is_superuser", "off", Rule::Fixed),
    ("server_encoding", "UTF8", Rule::Fixed),
    ("server_version", SERVER_VERSION, Rule::Fixed),
    ("session_authorization", "", Rule::Fixed),
    ("standard_conforming_strings", "on", ON),
    ("TimeZone", "UTC", Rule::Session),
    ("array_nulls", "on", ON),
    ("bytea_output", "hex", Rule::Only(&["hex"])),
    ("check_function_bodies", "on", Rule::Any),
    ("client_min_messages", "notice", Rule::Any),
    ("default_table_access_method", "heap", Rule::Only(&["heap"])),
    ("default_transaction_isolation", "", Rule::Session),
    ("default_tablespace", "", Rule::Only(&[""])),
    ("escape_string_warning", "on", Rule::Any),
    ("extra_float_digits", "1", Rule::Such(is_exact, "1, 2 or 3: floats are never rounded")),
    ("geqo", "off", Rule::Any),
    ("idle_in_transaction_session_timeout", "0", Rule::Session),
    ("idle_session_timeout", "0", OFF),
    ("jit", "off", Rule::Any),
    ("lc_collate", "C", Rule::Fixed),
    ("lc_ctype", "C.UTF-8", Rule::Fixed),
    ("lc_messages", "C", Rule::Any),
    ("lc_monetary", "C", Rule::Any),
    ("lock_timeout", "0", Rule::Any),
    ("max_identifier_length", "63", Rule::Fixed),
    ("max_index_keys", "32", Rule::Fixed),
    ("row_security", "on", Rule::Any),
    ("search_path", "public", Rule::Such(leads_to_public, "a path with public, where tables are")),
    ("server_version_num", "150000", Rule::Fixed),
    ("statement_timeout", "0", Rule::Session),
    ("synchronous_commit", "on", Rule::Any),
    ("transaction_isolation", "", Rule::Session),
    ("transaction_read_only", "", Rule::Session),
    ("transaction_timeout", "0", OFF),
    ("work_mem", "4MB", Rule::Any),
    ("xmloption", "content", Rule::Any),
];
const REPORTED: usize = 13;

fn is_exact(digits: &str) -> bool {
    matches!(digits, "1" | "2" | "3")
}

/// Postgres skips the schemas that do not exist.
fn leads_to_public(path: &str) -> bool {
    let schemas = || path.split(',').map(|schema| schema.trim().trim_matches('"'));
    schemas().any(|schema| schema == "public")
        && !schemas().any(|schema| matches!(schema, "system" | "information_schema"))
}

fn find(name: &str) -> Option<&'static (&'static str, &'static str, Rule)> {
    SETTINGS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name))
}

/// Postgres's own spelling of a name, if it is one of these.
pub(super) fn spelling(name: &str) -> Option<&'static str> {
    find(name).map(|(name, ..)| *name)
}

/// A zone as the session names it. Postgres takes a number for hours east of Greenwich, and
/// `GMT-09:00`, which JDBC sends, for nine hours east too.
fn zone_name(value: &str) -> String {
    let upper = value.to_ascii_uppercase();
    let posix = upper.strip_prefix("GMT").or(upper.strip_prefix("UTC"));
    let (offset, is_inverted) = match posix {
        Some("") => return upper,
        Some(offset) => (offset, true),
        None => (value, false),
    };
    let (hours, minutes) = offset.split_once(':').unwrap_or((offset, "00"));
    match hours.parse::<i8>() {
        Ok(count) => {
            let sign = if hours.starts_with('-') == is_inverted { '+' } else { '-' };
            format!("{sign}{:02}:{minutes}", count.unsigned_abs())
        }
        Err(_) => value.to_owned(),
    }
}

/// A change within a transaction.
struct Change {
    name: String,
    before: Option<String>,
    is_local: bool,
}

pub(super) struct Settings {
    values: HashMap<&'static str, String>,
    /// What the client gave when it connected, to which `RESET` returns.
    initial: Parameters,
    changes: Vec<Change>,
    told: [Option<String>; REPORTED],
    pub may_have_news: bool,
}

impl Settings {
    pub fn new(
        session: &Session,
        user: String,
        is_superuser: bool,
        initial: Parameters,
    ) -> Result<Self> {
        let is_superuser = if is_superuser { "on" } else { "off" }.to_owned();
        let values = [("session_authorization", user), ("is_superuser", is_superuser)].into();
        let (changes, told) = (Vec::new(), Default::default());
        let mut settings = Self { values, initial, changes, told, may_have_news: true };
        settings.apply_initial(session)?;
        Ok(settings)
    }

    fn apply_initial(&mut self, session: &Session) -> Result<()> {
        let initial = self.initial.clone();
        initial.iter().try_for_each(|(name, value)| self.apply(session, name, Some(value)))
    }

    pub fn get(&self, session: &Session, name: &str) -> Result<Option<String>> {
        match find(name) {
            // Pools ask with every reset, and this is much the quicker way.
            Some(("TimeZone", ..)) => Ok(Some(session.time_zone().to_string())),
            Some((name, _, Rule::Session)) => Ok(session.setting(name)?),
            None => Ok(session.setting(name)?),
            Some((name, first, _)) => {
                Ok(Some(self.values.get(name).map_or(*first, String::as_str).to_owned()))
            }
        }
    }

    /// The names and values of the settings that Postgres has.
    pub fn all(&self, session: &Session) -> impl Iterator<Item = (&'static str, String)> {
        let value =
            move |name, first: &str| self.get(session, name).ok().flatten().unwrap_or(first.into());
        SETTINGS.iter().map(move |&(name, first, _)| (name, value(name, first)))
    }

    /// Without a value, resets it. A local change lasts until the transaction ends.
    pub fn set(
        &mut self,
        session: &Session,
        name: &str,
        value: Option<&str>,
        is_local: bool,
    ) -> Result<()> {
        let initial = self.initial.iter().rfind(|(given, _)| given.eq_ignore_ascii_case(name));
        let initial = initial.map(|(_, value)| value.clone());
        let before = self.get(session, name).ok().flatten();
        self.apply(session, name, value.or(initial.as_deref()))?;
        // Undoing takes only the value before the first change of each kind.
        let name = name.to_ascii_lowercase();
        let same: Vec<_> =
            (0..self.changes.len()).filter(|&i| self.changes[i].name == name).collect();
        match (same.last(), is_local) {
            (Some(&last), true) if self.changes[last].is_local => {}
            (None, _) | (_, true) => self.changes.push(Change { name, before, is_local }),
            (Some(_), false) => {
                same[1..].iter().rev().for_each(|&later| drop(self.changes.remove(later)));
                self.changes[same[0]].is_local = false;
            }
        }
        Ok(())
    }

    fn apply(&mut self, session: &Session, name: &str, value: Option<&str>) -> Result<()> {
        self.may_have_news = true;
        let (name, first, rule) = find(name).copied().unwrap_or((name, "", Rule::Session));
        let refusal = |value: &str, wanted: &str| {
            let message = format!("`{name}` cannot be `{value}` in Fulmar; use {wanted}");
            Err(Fault::new(code::INVALID_PARAMETER_VALUE, message))
        };
        match (rule, value) {
            (Rule::Session, None) => Ok(session.reset(name)?),
            (Rule::Session, Some(zone)) if name == "TimeZone" => {
                Ok(session.set(name, &zone_name(zone))?)
            }
            (Rule::Session, Some(value)) => Ok(session.set(name, value)?),
            (Rule::Fixed, _) => {
                let message = format!("`{name}` cannot be changed");
                Err(Fault::new(code::CANT_CHANGE_RUNTIME_PARAM, message))
            }
            (Rule::Only(names), Some(value)) => {
                let bare = value.replace(['\'', ' ', ',', '-', '_'], "").to_ascii_lowercase();
                match names.contains(&bare.as_str()) {
                    true => Ok(()),
                    false => refusal(value, &format!("'{first}'")),
                }
            }
            (Rule::Such(test, wanted), Some(value)) if !test(value) => refusal(value, wanted),
            (_, value) => {
                let name = spelling(name).expect("it has a rule");
                self.values.insert(name, value.unwrap_or(first).to_owned());
                Ok(())
            }
        }
    }

    pub fn reset_all(&mut self, session: &Session) -> Result<()> {
        session.reset_settings();
        self.values.retain(|name, _| matches!(find(name), Some((.., Rule::Fixed))));
        self.changes.clear();
        self.may_have_news = true;
        self.apply_initial(session)
    }

    /// Undoes the local changes, and the others too unless the transaction was committed.
    pub fn end_transaction(&mut self, session: &Session, is_committed: bool) {
        while let Some(Change { name, before, is_local }) = self.changes.pop() {
            if is_local || !is_committed {
                // It has had this value, so it takes it.
                self.apply(session, &name, before.as_deref()).ok();
            }
        }
    }

    /// The reported settings whose values the client has not been told.
    pub fn news(&mut self, session: &Session) -> Vec<(&'static str, String)> {
        if !std::mem::take(&mut self.may_have_news) {
            return Vec::new();
        }
        let settings: Vec<_> = self.all(session).take(REPORTED).collect();
        let news = settings.into_iter().zip(&mut self.told).filter_map(|((name, value), told)| {
            (told.replace(value.clone()).as_ref() != Some(&value)).then_some((name, value))
        });
        news.collect()
    }
}
