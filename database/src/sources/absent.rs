//! Stands in for `kafka/` in a build without that feature. Sources are kept, but do not run.

use std::sync::{Arc, Weak};

use fulmar_catalog::{Position, Source, SourceOptions, Table};
use parking_lot::Mutex;

use super::{Crew, Status};
use crate::database::Shared;
use crate::planning::Planner;
use crate::{Error, Result};

pub(super) fn start(_: &Weak<Shared>, _: &Source, _: &Arc<Mutex<Status>>, _: &Crew) {}

pub(super) fn checked(_: &Planner, _: SourceOptions, _: &Table) -> Result<SourceOptions> {
    Err(absent())
}

pub(super) async fn locate(_: &Planner<'_>, _: &SourceOptions, _: &str) -> Result<Position> {
    Err(absent())
}

fn absent() -> Error {
    Error::unsupported("Kafka", "this build lacks it, so build Fulmar with the feature `kafka`")
}
