//! The settings that decide how a statement is run, but not how it is planned. They are kept apart,
//! so that sessions which differ only in these share their plans.

use std::time::{Duration, Instant};

use fulmar_catalog::Version;
use serde::{Deserialize, Serialize};

use crate::admission::{parse_time, time_text};
use crate::{Error, Result};

const PRIORITY: &str = "fulmar.priority";
const TIMEOUT: &str = "fulmar.statement_timeout";
const VERSION: &str = "fulmar.version";
const IDLE_TIMEOUT: &str = "fulmar.idle_timeout";
const STALENESS: &str = "fulmar.max_staleness";
const NEWEST: &str = "newest";

/// Well within the time for which replaced files are kept.
const STALENESS_MAX: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Conduct {
    pub priority: Priority,
    pub timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    /// What is read in place of the newest version.
    pub version: Option<Version>,
    /// How long ago a write may have been acknowledged that a query does not see.
    pub staleness: Option<Duration>,
    /// When the request came that holds the next statement.
    #[serde(skip)]
    pub requested_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Priority {
    /// By the statement's size.
    #[default]
    Auto,
    High,
    Low,
}

impl Priority {
    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::High => "high",
            Self::Low => "low",
        }
    }

    fn parse(value: &str) -> Result<Self> {
        let mut all = [Self::Auto, Self::High, Self::Low].into_iter();
        all.find(|priority| priority.name().eq_ignore_ascii_case(value)).ok_or_else(|| {
            Error::invalid(format!("`{PRIORITY}` takes auto, high or low, not `{value}`"))
        })
    }
}

impl Conduct {
    /// A setting's name as it is listed.
    pub fn key_of(name: &str) -> String {
        match name.to_ascii_lowercase() {
            key if key == "statement_timeout" => TIMEOUT.to_owned(),
            key if key == "idle_in_transaction_session_timeout" => IDLE_TIMEOUT.to_owned(),
            key => key,
        }
    }

    /// The version that this assignment would have the session read.
    pub fn version_in(name: &str, value: Option<&str>) -> Result<Option<Version>> {
        let is_number = |text: &&str| !text.eq_ignore_ascii_case(NEWEST);
        let number = value.filter(|_| name.eq_ignore_ascii_case(VERSION)).filter(is_number);
        let parse = |text: &str| {
            text.parse().map(Version).map_err(|_| {
                Error::invalid(format!(
                    "`{VERSION}` takes a version's number or {NEWEST}, not `{text}`"
                ))
            })
        };
        number.map(parse).transpose()
    }

    /// Returns whether `name` is one of these. Without a value, it takes that of `initial`.
    pub fn change(&mut self, name: &str, value: Option<&str>, initial: &Self) -> Result<bool> {
        match Self::key_of(name).as_str() {
            PRIORITY => self.priority = value.map_or(Ok(initial.priority), Priority::parse)?,
            TIMEOUT => {
                self.timeout = value.map_or(Ok(initial.timeout), |time| parse_time(name, time))?;
            }
            IDLE_TIMEOUT => {
                self.idle_timeout =
                    value.map_or(Ok(initial.idle_timeout), |time| parse_time(name, time))?;
            }
            STALENESS => {
                let staleness =
                    value.map_or(Ok(initial.staleness), |time| parse_time(name, time))?;
                if staleness > Some(STALENESS_MAX) {
                    let most = time_text(Some(STALENESS_MAX));
                    return Err(Error::invalid(format!("`{STALENESS}` may be at most {most}")));
                }
                self.staleness = staleness;
            }
            VERSION if value.is_none() => self.version = initial.version,
            VERSION => self.version = Self::version_in(name, value)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The time before which a query must see every write. `None` is now.
    pub fn horizon(&self) -> Option<Instant> {
        self.staleness.and_then(|time| Instant::now().checked_sub(time)).or(self.requested_at)
    }

    /// Each one's name, value and meaning.
    pub fn entries(self) -> [(&'static str, String, &'static str); 5] {
        let version = self.version.map_or(NEWEST.to_owned(), |version| version.to_string());
        [
            (VERSION, version, "The version that is read; with a number, nothing can be written"),
            (PRIORITY, self.priority.name().to_owned(), "On a server: high, low, or auto by size"),
            (TIMEOUT, time_text(self.timeout), "A statement is cancelled after this; 0 is never"),
            (IDLE_TIMEOUT, time_text(self.idle_timeout), "How long a transaction may be idle"),
            (STALENESS, time_text(self.staleness), "Queries may miss writes that are this recent"),
        ]
    }
}
