//! What each user, or any other group, did over time.

mod extreme;
mod funnel;
mod retention;
mod sessions;
pub(crate) mod time;
pub(crate) mod timeline;

use crate::declared::{Aggregate, Window};

pub(crate) static AGGREGATES: [&Aggregate; 5] = [
    &extreme::ARG_MAX,
    &extreme::ARG_MIN,
    &funnel::WINDOW_FUNNEL,
    &retention::RETENTION,
    &sessions::SESSIONS,
];

pub(crate) static WINDOWS: [&Window; 1] = [&sessions::SESSION_NUMBER];
