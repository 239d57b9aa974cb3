//! A rider's side of a pass.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::Rider;
use super::pass::{Pass, SeatId};
use super::seat::{Leg, Parcel};
use crate::scan::Findings;

/// Gives up its seat when the query ends, fails or is cancelled.
struct Ride(Arc<Pass>, SeatId);

impl Drop for Ride {
    fn drop(&mut self) {
        self.0.leave(self.1);
    }
}

/// What the pass finds in these tasks, in whatever order it comes to them.
pub(super) fn ride(pass: Arc<Pass>, rider: Rider, legs: Vec<Leg>) -> Findings {
    let (run, seat) = (rider.run.clone(), pass.seat(rider, legs));
    let ride = Ride(pass, seat);
    let parcels = stream::poll_fn(move |context| {
        let Ride(pass, seat) = &ride;
        pass.poll(*seat, context)
    });
    let unpack = move |parcel| {
        let run = run.clone();
        async move {
            match parcel {
                Parcel::Returned(at) => Box::pin(run.alone(at)).await,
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
