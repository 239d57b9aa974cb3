//! Fulmar's planner rules.

mod scan;

pub use scan::{plan_rules, scan_rules};
