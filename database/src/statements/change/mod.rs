//! `DELETE` and `UPDATE`.
//!
//! Outside a transaction, a table's statements take effect in the order of its line (see
//! [`InLine`]). All search at once, so that their scans can share a pass. What one has found is
//! then committed as it is, unless those ahead bear on it. If they do, it waits for their commits
//! and is corrected.

mod query;
mod search;

use std::pin::pin;

use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmar_provider::Replacement;
use fulmar_realtime::{Ahead, InLine, Keeping};

use self::search::{Basis, Search};
use crate::planning::Planner;
use crate::syntax::Insert;
use crate::{Cause, Result, Session};

/// Once it has its turn, only another session's `TRUNCATE`, `ALTER` and the like can overtake it.
const ATTEMPTS_MAX: usize = 8;

/// Returns the number of rows that it deleted or updated. Without a `place`, it takes one now.
pub(super) async fn change(
    session: &Session,
    planner: &Planner<'_>,
    change: Insert,
    place: Option<InLine>,
) -> Result<u64> {
    if planner.standing.transaction().is_some() {
        drop(place);
        let (replacement, _) = Search::plan(planner, &change).await?.run(planner).await?;
        return Ok(planner.tables().replace(replacement).await?);
    }
    let store = &planner.database.tables.store;
    let place = match place {
        Some(place) => place,
        None => queue(planner, store.line_up(change.table.clone()).start()).await?,
    };
    store.become_leader().await?;
    let _moves = store.watch_moves(Keeping::All);
    let statement = Statement { session, planner, change, place };
    match statement.first_attempt().await? {
        Attempt::Done(rows) => Ok(rows),
        unfinished => Box::pin(statement.finish(unfinished)).await,
    }
}

/// One that is outside any transaction.
struct Statement<'a> {
    session: &'a Session,
    planner: &'a Planner<'a>,
    change: Insert,
    place: InLine,
}

enum Attempt {
    Done(u64),
    /// Those ahead bear on what it found, or it has had to let go of that.
    Outdated(Option<Box<Basis>>),
    /// Its record was refused.
    Lost(Box<Basis>),
}

impl Statement<'_> {
    /// Searches beside those ahead, and shares their sync if they leave its rows alone.
    async fn first_attempt(&self) -> Result<Attempt> {
        let planner = self.newest_planner().await?;
        let search = Search::plan(&planner, &self.change).await?;
        let (replacement, basis) = match search.run(&planner).await {
            Ok(found) => found,
            // The row at fault may be one that those ahead remove.
            Err(error) => {
                let ahead = self.wait_in_line(self.place.until_first()).await?;
                let may_pass = ahead.has_changes_after(planner.snapshot().version);
                return if may_pass { Ok(Attempt::Outdated(None)) } else { Err(error) };
            }
        };
        let Ok(_memory) = self.reserve(replacement.memory_bytes() + basis.memory_bytes()) else {
            return Ok(Attempt::Outdated(None));
        };
        let ahead = self.wait_in_line(self.place.until_next()).await?;
        if !basis.is_unaffected(&planner, &replacement, &ahead).await {
            // Its findings stay counted for as long as it waits.
            drop(replacement);
            self.wait_in_line(self.place.until_first()).await?;
            return Ok(Attempt::Outdated(Some(basis)));
        }
        if replacement.rows() == 0 {
            let holds = self.wait_in_line(self.place.pass(ahead)).await?;
            return Ok(if holds { Attempt::Done(0) } else { Attempt::Outdated(Some(basis)) });
        }
        match self.commit(&planner, replacement, &basis, ahead, false).await {
            Err(lost) if lost.cause() == Cause::Conflict => Ok(Attempt::Lost(basis)),
            outcome => outcome.map(Attempt::Done),
        }
    }

    /// Goes on once it is first in line. After it has lost a race, it holds back all its rivals.
    async fn finish(&self, mut attempt: Attempt) -> Result<u64> {
        let store = &self.planner.database.tables.store;
        let (mut turn, mut attempts) = (None, 1);
        loop {
            let ahead = self.wait_in_line(self.place.until_first()).await?;
            let basis = match attempt {
                Attempt::Done(rows) => return Ok(rows),
                Attempt::Outdated(basis) => basis,
                Attempt::Lost(basis) if turn.is_some() => Some(basis),
                Attempt::Lost(basis) => {
                    let own = wait(self.planner, store.take_turn(basis.table.id)).await?;
                    let mut pause = None;
                    // Any write of one of its keys can overtake it.
                    if basis.table.definition.is_aggregating() {
                        let pausable = store.pausable(basis.table.id);
                        pause = Some((wait(self.planner, pausable.pause()).await?, pausable));
                        wait(self.planner, store.let_commits_pass()).await?;
                    }
                    // The pause must end first, as the next to have the turn begins another.
                    turn = Some((pause, own));
                    Some(basis)
                }
            };
            let planner = self.newest_planner().await?;
            let table = planner.writable(&self.change.table)?;
            let search = match basis.and_then(|basis| basis.correction(table)) {
                Some(search) => search,
                None => Search::plan(&planner, &self.change).await?,
            };
            let (replacement, basis) = search.run(&planner).await?;
            attempts += 1;
            match self.commit(&planner, replacement, &basis, ahead, turn.is_some()).await {
                Err(lost) if lost.cause() == Cause::Conflict && attempts < ATTEMPTS_MAX => {
                    attempt = Attempt::Lost(basis);
                }
                outcome => return outcome,
            }
        }
    }

    async fn commit(
        &self,
        planner: &Planner<'_>,
        mut replacement: Replacement,
        basis: &Basis,
        ahead: Ahead,
        has_turn: bool,
    ) -> Result<u64> {
        let shares_turn = !has_turn && replacement.rows() > 0;
        let store = &planner.database.tables.store;
        let _shared =
            wait(planner, store.share_turn(shares_turn.then_some(basis.table.id))).await?;
        self.place.link(ahead, &basis.table, basis.sets_key, &mut replacement.transaction);
        Ok(planner.tables().replace(replacement).await?)
    }

    async fn newest_planner(&self) -> Result<Planner<'_>> {
        let parameters = self.planner.parameters().to_vec();
        let mut planner = self.session.planner().await?.for_statement(parameters);
        planner.outside = self.planner.outside;
        planner.ticket = self.planner.ticket;
        Ok(planner)
    }

    /// Counts what it holds while it waits, since nothing else bounds how many do so.
    fn reserve(&self, bytes: usize) -> Result<Option<MemoryReservation>> {
        if self.place.is_first() {
            return Ok(None);
        }
        let pool = self.planner.context.task.memory_pool();
        let reservation = MemoryConsumer::new("Waiting for earlier changes").register(pool);
        reservation.try_grow(bytes)?;
        Ok(Some(reservation))
    }

    async fn wait_in_line<T>(&self, progress: impl Future<Output = T>) -> Result<T> {
        if self.place.is_first() { Ok(progress.await) } else { queue(self.planner, progress).await }
    }
}

/// One that waits for those ahead has no turn in a server's lane, which they may be waiting for.
async fn queue<T>(planner: &Planner<'_>, progress: impl Future<Output = T>) -> Result<T> {
    let Some(ticket) = planner.ticket else { return Ok(progress.await) };
    ticket.give_up_turn();
    let outcome = ticket.queue_for(progress).await;
    ticket.check().and(outcome)
}

/// Waits, unless the statement is stopped.
pub(super) async fn wait<T>(planner: &Planner<'_>, work: impl Future<Output = T>) -> Result<T> {
    match planner.ticket {
        Some(ticket) => ticket.unless_stopped(pin!(async { Ok(work.await) })).await,
        None => Ok(work.await),
    }
}
