//! The ways in which a cluster can run a join.

use std::fmt;

use datafusion::common::config::{ConfigField, Visit};
use datafusion::common::{Result, config_datafusion_err};
use itertools::Itertools;

/// The value of `fulmar.join_strategy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinStrategy {
    Auto,
    LookUp,
    Broadcast,
    CoPartitioned,
    PreShuffled,
    Shuffle,
    Coordinator,
}

impl JoinStrategy {
    /// After `Auto`, from the one that moves fewest rows to the one that moves most.
    pub const ALL: [Self; 7] = [
        Self::Auto,
        Self::LookUp,
        Self::Broadcast,
        Self::CoPartitioned,
        Self::PreShuffled,
        Self::Shuffle,
        Self::Coordinator,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::LookUp => "lookup",
            Self::Broadcast => "broadcast",
            Self::CoPartitioned => "copartitioned",
            Self::PreShuffled => "preshuffled",
            Self::Shuffle => "shuffle",
            Self::Coordinator => "coordinator",
        }
    }
}

impl fmt::Display for JoinStrategy {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl ConfigField for JoinStrategy {
    fn visit<V: Visit>(&self, visitor: &mut V, key: &str, description: &'static str) {
        visitor.some(key, self, description);
    }

    fn set(&mut self, _: &str, value: &str) -> Result<()> {
        let found = Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(value));
        *self = found.ok_or_else(|| {
            config_datafusion_err!("choose among {}", Self::ALL.iter().join(", "))
        })?;
        Ok(())
    }
}
