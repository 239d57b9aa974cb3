//! Time and chance. All of storage takes them from here, so that a simulation can replay a run.

use std::fmt::Debug;
use std::pin::pin;
use std::time::{Duration, SystemTime};

use futures::future::{BoxFuture, Either, select};
use uuid::Uuid;

use crate::Store;

/// Tells the time, waits, and makes the identifiers that come from time and chance.
pub trait Clock: Debug + Send + Sync {
    fn now(&self) -> SystemTime;

    /// The time counts from this call, not from the first poll.
    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()>;

    /// A version 7 UUID: it holds the time, and is above all that this clock made before.
    fn ordered_id(&self) -> Uuid;

    fn random_id(&self) -> Uuid;
}

#[derive(Debug)]
pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> SystemTime {
        SystemTime::now()
    }

    fn sleep(&self, duration: Duration) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(duration))
    }

    fn ordered_id(&self) -> Uuid {
        Uuid::now_v7()
    }

    fn random_id(&self) -> Uuid {
        Uuid::new_v4()
    }
}

impl dyn Clock {
    /// How long ago `time` was, or zero if it is still to come.
    pub fn since(&self, time: SystemTime) -> Duration {
        self.now().duration_since(time).unwrap_or_default()
    }

    /// The outcome of `work`, unless `duration` passes first.
    pub async fn timeout<T>(&self, duration: Duration, work: impl Future<Output = T>) -> Option<T> {
        match select(pin!(work), self.sleep(duration)).await {
            Either::Left((outcome, _)) => Some(outcome),
            Either::Right(_) => None,
        }
    }
}

impl Store {
    pub fn clock(&self) -> &(dyn Clock + 'static) {
        &*self.options().clock
    }
}
