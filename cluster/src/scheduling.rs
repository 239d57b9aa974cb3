//! A cluster's members and a session's settings, as the scheduler takes them.

use fulmar_exec::Settings;

use crate::schedule::{Policy, Worker};
use crate::{Member, Role};

impl Worker {
    pub fn of(member: &Member, slots: usize) -> Self {
        Self { name: member.id.as_str().into(), slots, is_reserve: !member.roles.has(Role::Data) }
    }
}

impl Policy {
    pub fn of(settings: &Settings) -> Self {
        let Settings { affinity, hedging, rebalancing, .. } = *settings;
        Self { affinity, hedging, rebalancing }
    }
}
