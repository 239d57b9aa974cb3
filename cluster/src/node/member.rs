//! Who a node is, and what work it takes.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use url::Url;

/// Names a node by the `HOST:PORT` that it advertises, so that a restarted node gets its files back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(Arc<str>);

impl NodeId {
    pub fn new(address: impl Into<Arc<str>>) -> Self {
        Self(address.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: NodeId,
    /// Where other nodes reach it.
    pub url: Url,
    pub roles: Roles,
    pub cores: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Takes clients' statements.
    Root,
    /// Runs parts of other nodes' queries, and caches their data.
    Data,
    /// May be elected to lead the log.
    Ingest,
    /// Merges files for the leader.
    Compact,
}

impl Role {
    const ALL: [Self; 4] = [Self::Root, Self::Data, Self::Ingest, Self::Compact];

    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Data => "data",
            Self::Ingest => "ingest",
            Self::Compact => "compact",
        }
    }
}

/// A set of roles, written as `root,data`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roles(u8);

impl Roles {
    pub const ALL: Self = Self(0b1111);

    pub fn has(self, role: Role) -> bool {
        self.0 & (1 << role as u8) != 0
    }
}

impl FromIterator<Role> for Roles {
    fn from_iter<I: IntoIterator<Item = Role>>(roles: I) -> Self {
        Self(roles.into_iter().fold(0, |bits, role| bits | (1 << role as u8)))
    }
}

impl FromStr for Roles {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let role = |name: &str| {
            let found = Role::ALL.into_iter().find(|role| role.name().eq_ignore_ascii_case(name));
            found.ok_or_else(|| format!("there is no role `{name}`; choose among {}", Self::ALL))
        };
        text.split(',').map(str::trim).map(role).collect()
    }
}

impl Display for Roles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = Role::ALL.into_iter().filter(|role| self.has(*role));
        f.write_str(&held.map(Role::name).collect::<Vec<_>>().join(","))
    }
}
