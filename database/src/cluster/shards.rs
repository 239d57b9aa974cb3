//! Admits the shards of other nodes' statements, and runs them as the database runs its own.

use std::num::NonZero;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use datafusion::common::Result as PlanResult;
use datafusion::execution::{SessionState, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_cluster::{Answers, Blame, Host, Refusal, Terms};
use fulmar_realtime::StoreError;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use quick_cache::sync::Cache;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::activity::{Caller, Running};
use crate::admission::{AdmissionOptions, Pool, Rates};
use crate::database::Shared;
use crate::settings::Context;
use crate::{Cause, Error, ErrorKind, Result, guard};

/// How many statements are remembered as counted against their users' rate limits.
const COUNTED_MAX: usize = 4096;

#[derive(Debug)]
pub(crate) struct Shards {
    database: Weak<Shared>,
    /// For high priority, and for low. They are apart from the statements' own, or two nodes could
    /// each wait for the other.
    slots: [Arc<Semaphore>; 2],
    /// Over all the nodes that send statements here.
    rates: Rates,
    counted: Cache<String, ()>,
    caller: Arc<Caller>,
    /// Calls from other nodes that were taken on, at high priority and at low.
    pub admitted: [AtomicU64; 2],
    pub refused: AtomicU64,
}

/// A call is listed among the statements while it runs, and leaves no record.
struct Listed(Running);

impl Drop for Listed {
    fn drop(&mut self) {
        self.0.stop(Error::new(ErrorKind::Cancelled, "the shard is no longer wanted"));
        self.0.forget();
    }
}

impl Shards {
    pub fn new(database: Weak<Shared>, options: &AdmissionOptions) -> Arc<Self> {
        let slots = options.running_max.get().saturating_add(options.queued_max);
        let slots = slots.min(Semaphore::MAX_PERMITS);
        Arc::new(Self {
            database,
            slots: [(); 2].map(|()| Arc::new(Semaphore::new(slots))),
            rates: Rates::default(),
            counted: Cache::new(COUNTED_MAX),
            caller: Arc::new(Caller { session: 0, client: None, started_at: SystemTime::now() }),
            admitted: Default::default(),
            refused: 0.into(),
        })
    }

    fn database(&self) -> Result<Arc<Shared>> {
        self.database.upgrade().ok_or_else(|| StoreError::Closed.into())
    }

    fn context(&self, terms: &Terms) -> Result<Arc<Context>> {
        self.database()?.contexts.with_choices(&terms.settings.clone().into_iter().collect())
    }

    fn take_slot(&self, terms: &Terms) -> Result<OwnedSemaphorePermit> {
        let priority = usize::from(terms.is_low_priority);
        let slot = self.slots[priority].clone().try_acquire_owned().map_err(|_| {
            Error::new(ErrorKind::Unavailable, "the node runs all the shards that it may")
                .because(Cause::Overloaded)
        })?;
        if let Some(rate) = NonZero::new(terms.rate_limit) {
            let spend = || self.rates.spend(&terms.user, rate);
            self.counted.get_or_insert_with(&terms.statement, spend)?;
        }
        self.admitted[priority].fetch_add(1, Relaxed);
        Ok(slot)
    }

    fn start(
        &self,
        terms: &Terms,
        is_own: bool,
        work: BoxStream<'static, PlanResult<Bytes>>,
    ) -> Result<Answers> {
        let activity = self.database()?.activity.clone();
        let slot = match is_own {
            true => None,
            false => {
                activity.check_open()?;
                Some(self.take_slot(terms).inspect_err(|_| {
                    self.refused.fetch_add(1, Relaxed);
                })?)
            }
        };
        let text = format!("a shard of {}", terms.statement).into();
        let timeout = terms.timeout_ms.map(Duration::from_millis);
        let listed = Listed(activity.begin(&self.caller, &text, timeout));
        listed.0.is_low.store(terms.is_low_priority, Relaxed);
        listed.0.is_long.store(terms.is_low_priority, Relaxed);
        let (work, (sender, replies)) =
            (listed.0.watch(work.err_into::<Error>()), mpsc::channel(1));
        let pool = if terms.is_low_priority { Pool::Low } else { Pool::High };
        let task = pool.spawn(async move {
            let (_slot, mut work) = (slot, pin!(work));
            while let Some(reply) = work.try_next().await?
                && sender.send(reply).await.is_ok()
            {}
            Result::<_>::Ok(())
        })?;
        let state = (replies, task, listed);
        let replies = stream::try_unfold(state, |(mut replies, task, listed)| async move {
            match replies.recv().await {
                Some(reply) => Result::<_>::Ok(Some((reply, (replies, task, listed)))),
                None => task.await?.map(|()| None),
            }
        });
        Ok(replies.err_into().boxed())
    }
}

impl Host for Shards {
    fn state(&self, terms: &Terms) -> PlanResult<SessionState> {
        Ok(self.context(terms)?.state.clone())
    }

    fn task(&self, terms: &Terms) -> PlanResult<Arc<TaskContext>> {
        Ok(self.context(terms)?.task.clone())
    }

    fn guard(
        &self,
        plan: Arc<dyn ExecutionPlan>,
        task: &TaskContext,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        Ok(guard::guarded(&plan, task)?.unwrap_or(plan))
    }

    fn admit(
        &self,
        terms: &Terms,
        is_own: bool,
        work: BoxStream<'static, PlanResult<Bytes>>,
    ) -> Answers {
        let refuse = |error: Error| stream::iter([Err(Refusal::from(error))]).boxed();
        self.start(terms, is_own, work).unwrap_or_else(refuse)
    }

    fn blame(&self, refusal: &Refusal) -> Blame {
        let error = Error::from(refusal.clone());
        match (error.kind(), error.cause()) {
            (_, Cause::Overloaded | Cause::RateLimited) => Blame::Load,
            (_, Cause::DivisionByZero | Cause::OutOfRange | Cause::BadValue | Cause::TimedOut) => {
                Blame::Query
            }
            (ErrorKind::Invalid, Cause::Other) => Blame::QueryOrFiles,
            _ => Blame::Worker,
        }
    }
}
