//! The limits that a server's operator sets.

use std::num::NonZero;
use std::time::Duration;

use crate::{Error, Result};

/// Limits on the statements of network clients.
#[derive(Clone, Debug)]
pub struct AdmissionOptions {
    /// Statements a second, for each user who has no rate limit of their own.
    pub rate_limit: Option<NonZero<u32>>,
    /// How many long statements of each priority run at once.
    pub running_max: NonZero<usize>,
    /// How many more of each priority may wait.
    pub queued_max: usize,
    /// A query that is not done in this time is long.
    pub small_query: Duration,
    /// No session can have a longer time-out.
    pub statement_timeout_max: Option<Duration>,
    /// A statement is cancelled when its client has read or sent no rows for this long.
    pub stall_timeout: Option<Duration>,
    /// No client may be silent for longer while it has a transaction or a cursor open.
    pub idle_timeout_max: Option<Duration>,
    /// A statement that takes this long is logged.
    pub slow_query: Duration,
}

impl Default for AdmissionOptions {
    fn default() -> Self {
        // More than the cores can run, so that a few endless queries do not shut all others out.
        const FOR_EACH_CORE: NonZero<usize> = NonZero::new(4).expect("it is not zero");
        Self {
            rate_limit: None,
            running_max: super::cores().saturating_mul(FOR_EACH_CORE),
            queued_max: 64,
            small_query: Duration::from_millis(10),
            statement_timeout_max: Some(Duration::from_secs(3600)),
            stall_timeout: Some(Duration::from_secs(300)),
            idle_timeout_max: Some(Duration::from_secs(3600)),
            slow_query: Duration::from_secs(1),
        }
    }
}

impl AdmissionOptions {
    /// Returns whether `name` is one of these.
    pub(crate) fn set(&mut self, name: &str, value: &str) -> Result<bool> {
        let not = |what| Error::invalid(format!("`{name}` takes {what}, not `{value}`"));
        match name {
            "fulmar.rate_limit" => {
                self.rate_limit = NonZero::new(value.parse().map_err(|_| not("a whole number"))?);
            }
            "fulmar.max_running" => {
                let count = value.parse::<NonZero<u16>>();
                self.running_max = count.map_err(|_| not("a number from 1 to 65535"))?.into();
            }
            "fulmar.max_queued" => {
                self.queued_max = value.parse().map_err(|_| not("a whole number"))?;
            }
            "fulmar.small_query" => self.small_query = parse_time(name, value)?.unwrap_or_default(),
            "fulmar.max_statement_timeout" => self.statement_timeout_max = parse_time(name, value)?,
            "fulmar.stall_timeout" => self.stall_timeout = parse_time(name, value)?,
            "fulmar.max_idle_timeout" => self.idle_timeout_max = parse_time(name, value)?,
            "fulmar.slow_query" => self.slow_query = parse_time(name, value)?.unwrap_or_default(),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Each one's name, value and meaning.
    pub(crate) fn entries(&self) -> [(&'static str, String, &'static str); 8] {
        let rate = self.rate_limit.map_or(0, NonZero::get).to_string();
        let (small, slow) = (time_text(Some(self.small_query)), time_text(Some(self.slow_query)));
        let (ceiling, stalled) =
            (time_text(self.statement_timeout_max), time_text(self.stall_timeout));
        [
            ("fulmar.rate_limit", rate, "Statements a second for each user; 0 is no limit"),
            (
                "fulmar.max_running",
                self.running_max.to_string(),
                "Long statements that run at once",
            ),
            ("fulmar.max_queued", self.queued_max.to_string(), "Long statements that may wait"),
            ("fulmar.small_query", small, "A query that takes longer runs at low priority"),
            ("fulmar.max_statement_timeout", ceiling, "The longest time-out for a client"),
            ("fulmar.stall_timeout", stalled, "How long a client may pause amid rows"),
            (
                "fulmar.max_idle_timeout",
                time_text(self.idle_timeout_max),
                "The longest idle time-out",
            ),
            ("fulmar.slow_query", slow, "A statement that takes this long is logged"),
        ]
    }
}

/// A bare number is milliseconds, as in PostgreSQL. Zero is `None`.
pub(crate) fn parse_time(name: &str, value: &str) -> Result<Option<Duration>> {
    let time = value.parse().map(Duration::from_millis);
    let time = time.or_else(|_| humantime::parse_duration(value)).map_err(|_| {
        Error::invalid(format!("`{name}` takes a time such as '500ms' or '30s', not `{value}`"))
    })?;
    Ok(Some(time).filter(|time| !time.is_zero()))
}

pub(crate) fn time_text(time: Option<Duration>) -> String {
    time.map_or("0".to_owned(), |time| humantime::format_duration(time).to_string())
}
