//! Which old versions are kept. The types here are a stored format.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::{Age, Catalog, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct History {
    retention: Option<Age>,
    /// Earlier versions have expired. That is logged before anything of them is deleted, so every
    /// process refuses them, and none reads half of one.
    pub oldest: Version,
    /// What was the oldest at some time. The files of earlier versions go once a grace has passed.
    pub grace: Option<(Version, SystemTime)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum HistoryChange {
    /// Sets the retention, or resets it.
    Retain(Option<Age>),
    /// Gives up the versions before `oldest`, and perhaps starts the grace for their files.
    Expire { oldest: Version, grace_from: Option<SystemTime> },
}

impl History {
    /// If not, history is also limited in size.
    pub fn is_retention_set(&self) -> bool {
        self.retention.is_some()
    }

    /// How long a version is kept once it is no longer the newest.
    pub fn retention(&self) -> Age {
        let default = || Age { duration: Duration::from_secs(3600), text: "1 hour".to_owned() };
        self.retention.clone().unwrap_or_else(default)
    }
}

impl Catalog {
    pub fn history(&self) -> &History {
        &self.history
    }

    pub(crate) fn change_history(&mut self, change: &HistoryChange) {
        let history = Arc::make_mut(&mut self.history);
        match change {
            HistoryChange::Retain(retention) => history.retention.clone_from(retention),
            HistoryChange::Expire { oldest, grace_from } => {
                history.oldest = history.oldest.max(*oldest);
                history.grace = grace_from.map(|time| (history.oldest, time)).or(history.grace);
            }
        }
    }
}
