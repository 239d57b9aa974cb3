//! A rider's side of a pass.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use fulmar_functions::supervision::Supervisor;
use futures::{StreamExt, TryStreamExt, stream};

use super::Rider;
use super::pass::{Pass, SeatId};
use super::seat::{Leg, Parcel};
use crate::parallel::unattended;
use crate::scan::Findings;

/// Gives up its seat when the query ends, fails or is cancelled.
struct Ride {
    pass: Arc<Pass>,
    seat: SeatId,
    statement: Option<Arc<dyn Supervisor>>,
    waiting_since: Option<Instant>,
    waited: Duration,
}

impl Ride {
    fn poll(&mut self, context: &Context) -> Poll<Option<Parcel>> {
        let parcel = self.pass.poll(self.seat, context);
        if parcel.is_pending() {
            self.waiting_since.get_or_insert_with(Instant::now);
        } else if let Some(since) = self.waiting_since.take() {
            self.waited += since.elapsed();
            self.statement.as_ref().inspect(|statement| statement.note_ride(self.waited));
        }
        parcel
    }
}

impl Drop for Ride {
    fn drop(&mut self) {
        self.pass.leave(self.seat);
    }
}

/// What the pass finds in these tasks, in whatever order it comes to them.
pub(super) fn ride(pass: Arc<Pass>, rider: Rider, legs: Vec<Leg>) -> Findings {
    let (run, statement) = (rider.run.clone(), rider.statement.clone());
    let seat = pass.seat(rider, legs);
    let mut ride = Ride { pass, seat, statement, waiting_since: None, waited: Duration::ZERO };
    let parcels = stream::poll_fn(move |context| ride.poll(context));
    let unpack = move |parcel| {
        let run = run.clone();
        async move {
            match parcel {
                Parcel::Returned(at) => unattended(run.alone(at)).await,
                Parcel::Found(findings, memory) => {
                    let held = stream::iter(findings?).map(move |finding| {
                        let _until_all_are_taken = &memory;
                        Ok(finding)
                    });
                    Ok(held.boxed())
                }
            }
        }
    };
    parcels.then(unpack).try_flatten().boxed()
}
