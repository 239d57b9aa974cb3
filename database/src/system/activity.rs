//! The system's tables about statements and sessions.

use std::sync::atomic::Ordering::Relaxed;

use arrow::array::RecordBatch;
use datafusion::common::Result;

use super::{Listing, batch};
use crate::planning::Planner;

pub(super) fn queries(planner: &Planner) -> Result<RecordBatch> {
    let mut all = Listing(planner.database.activity.statements());
    all.0.retain(|ticket| ticket.caller.answers_to(planner));
    batch([
        ("query_id", all.count(|ticket| ticket.id)),
        ("session_id", all.count(|ticket| ticket.caller.session)),
        ("user_name", all.text(|ticket| ticket.caller.user_name())),
        ("protocol", all.text(|ticket| Some(ticket.caller.protocol()))),
        ("client", all.text(|ticket| ticket.caller.address())),
        ("query", all.text(|ticket| Some(ticket.text()))),
        ("state", all.text(|ticket| Some(ticket.state()))),
        ("priority", all.text(|ticket| Some(ticket.priority()))),
        ("started_at", all.time(|ticket| ticket.started_at)),
        ("duration_ms", all.millis(|ticket| ticket.duration())),
        ("rows", all.count(|ticket| ticket.rows.load(Relaxed))),
        ("error", all.text(|ticket| ticket.error_text())),
    ])
}

pub(super) fn sessions(planner: &Planner) -> Result<RecordBatch> {
    let mut all = Listing(planner.database.activity.sessions());
    all.0.retain(|caller| caller.answers_to(planner));
    batch([
        ("session_id", all.count(|caller| caller.session)),
        ("user_name", all.text(|caller| caller.user_name())),
        ("protocol", all.text(|caller| Some(caller.protocol()))),
        ("client", all.text(|caller| caller.address())),
        ("started_at", all.time(|caller| caller.started_at)),
    ])
}
