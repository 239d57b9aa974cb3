//! `KILL QUERY`.

use crate::planning::Planner;
use crate::{Error, ErrorKind, Result, Rows};

pub(super) fn kill(planner: &Planner, id: u64) -> Result<Rows> {
    let mut running = planner.database.activity.running().into_iter();
    // Another user's statement is refused in the same words as one that has ended.
    let Some(ticket) = running.find(|one| one.id == id && one.caller.answers_to(planner)) else {
        return Err(Error::invalid(format!(
            "there is no running query {id} that you may kill; system.queries lists them"
        )));
    };
    ticket.stop(Error::new(ErrorKind::Cancelled, "the statement was cancelled by KILL QUERY"));
    Ok(Rows::done())
}
