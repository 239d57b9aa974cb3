//! Carries out a schedule.
//!
//! A request is a series of calls to one worker, each for its next few units. So its progress needs
//! no report, and to split it, or to wait for a slow reader, is only not to make the next call.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::common::{DataFusionError, Result, internal_err};
use fulmar_exec::{Lot, Shard, Survey, Unit};
use tokio::sync::mpsc::Sender;
use tokio::sync::mpsc::error::TrySendError;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout_at};

use super::caller::{Answer, Caller, Failure, SLOTS};
use super::parcel::Parcel;
use crate::Blame;
use crate::schedule::{self, Action, Policy, RequestId, Schedule};

/// A request is made in about so many calls, within the bounds below.
const CALLS_PER_REQUEST: u64 = 4;
/// Fewer rows take less time than a round trip.
const CALL_ROWS_MIN: u64 = 1 << 17;
/// For a fragment that gives back its rows, and for one that reduces them.
const CALL_ROWS_MAX: [u64; 2] = [1 << 19, 1 << 24];

/// For an aggregating table. Each range has to look at every file that it meets, so they are few.
const KEY_RANGES_PER_WORKER: usize = 3;

/// Before a busy worker's request is given out again.
const BUSY_WAIT: Duration = Duration::from_millis(10);

pub(super) struct Driver {
    caller: Arc<Caller>,
    /// `None` if the units were given.
    survey: Option<Survey>,
    lots: Vec<Lot>,
    /// About how many rows each worker reads.
    share_rows: u64,
    schedule: Schedule,
    requests: BTreeMap<RequestId, Request>,
    calls: JoinSet<Ended>,
    /// Whether a call outside the schedule has yet to give the memtable.
    awaits_memtable: bool,
    /// The workers whose rows have counted.
    used: BTreeSet<usize>,
}

struct Request {
    worker: usize,
    /// Those that have not been called for.
    lots: VecDeque<usize>,
    lots_called: usize,
    call_rows: u64,
    call: Option<AbortHandle>,
}

struct Ended {
    /// With how many of its units the call was for.
    request: Option<(RequestId, usize)>,
    worker: usize,
    /// `None` if no file was needed any more.
    outcome: Result<Option<Answer>, Failure>,
}

impl Driver {
    pub fn new(caller: Caller, survey: Survey) -> Self {
        let lots = survey.units(caller.workers.len() * KEY_RANGES_PER_WORKER);
        Self::of_lots(caller, Some(survey), lots)
    }

    pub fn of_lots(caller: Caller, survey: Option<Survey>, mut lots: Vec<Lot>) -> Self {
        // Another node would have to rebuild it as it was at this version.
        let stays = |lot: &mut Lot| lot.unit == Unit::Memtable && !caller.spread.is_forced();
        let awaits_memtable = lots.pop_if(stays).is_some();
        let workers = caller.workers.iter().map(|member| schedule::Worker::of(member, SLOTS));
        let workers: Vec<_> = workers.collect();
        let units = lots.iter().map(|lot| schedule::Unit { key: lot.key, size: lot.rows });
        let units: Vec<_> = units.collect();
        let regulars = workers.iter().filter(|worker| !worker.is_reserve).count().max(1);
        let (settings, fleet) = (&caller.spread.settings, caller.spread.coordinator.fleet.clone());
        let policy = Policy::of(settings);
        Self {
            schedule: Schedule::new(fleet, &workers, &units, policy, Instant::now()),
            share_rows: lots.iter().map(|lot| lot.rows).sum::<u64>() / regulars as u64,
            caller: Arc::new(caller),
            survey,
            lots,
            requests: BTreeMap::new(),
            calls: JoinSet::new(),
            awaits_memtable,
            used: BTreeSet::new(),
        }
    }

    pub async fn run(mut self, parcels: Sender<Parcel>) -> Result<()> {
        if self.awaits_memtable {
            self.spawn(None, self.caller.own, vec![Unit::Memtable]);
        }
        loop {
            self.act();
            if self.schedule.is_done() && !self.awaits_memtable {
                return Ok(());
            }
            let ended = match self.schedule.wake_at().filter(|_| !self.calls.is_empty()) {
                Some(time) => timeout_at(time.into(), self.calls.join_next()).await,
                None => Ok(self.calls.join_next().await),
            };
            let parcel = match ended {
                Err(_) => continue,
                Ok(None) => return internal_err!("units are left that no worker reads"),
                Ok(Some(Err(error))) if error.is_cancelled() => continue,
                Ok(Some(Err(error))) => return Err(DataFusionError::ExecutionJoin(error.into())),
                Ok(Some(Ok(ended))) => self.note(ended)?,
            };
            if let Some(Err(TrySendError::Full(parcel))) = parcel.map(|it| parcels.try_send(it)) {
                let began = Instant::now();
                // Whoever drops the receiver drops this task too.
                parcels.send(parcel).await.ok();
                self.schedule.paused(began.elapsed(), Instant::now());
            }
        }
    }

    /// Does what the schedule says, and makes the next call of each request that has none.
    fn act(&mut self) {
        for action in self.schedule.poll(Instant::now()) {
            match action {
                Action::Run { request, worker, units, .. } => {
                    let rows: u64 = units.iter().map(|lot| self.lots[*lot].rows).sum();
                    let most = CALL_ROWS_MAX[usize::from(self.caller.reduces)];
                    let call_rows = (rows / CALLS_PER_REQUEST).clamp(CALL_ROWS_MIN, most);
                    let lots = units.into();
                    let state = Request { worker, lots, lots_called: 0, call_rows, call: None };
                    self.requests.insert(request, state);
                    self.caller.spread.coordinator.count_request(&self.caller.workers[worker].id);
                }
                Action::Shorten { request, units } => {
                    self.requests.entry(request).and_modify(|request| {
                        request.lots.truncate(units.saturating_sub(request.lots_called));
                    });
                }
                Action::Cancel(request) => {
                    let call = self.requests.remove(&request).and_then(|request| request.call);
                    call.iter().for_each(AbortHandle::abort);
                }
            }
        }
        let mut requests = std::mem::take(&mut self.requests);
        requests.retain(|_, request| request.call.is_some() || !request.lots.is_empty());
        for (id, request) in requests.iter_mut().filter(|(_, request)| request.call.is_none()) {
            let lots = request.take_next(&self.lots);
            let is_needed = |lot: &&Lot| match (&self.survey, &lot.file) {
                (Some(survey), Some(file)) => survey.may_need(file),
                _ => true,
            };
            let needed = lots.iter().map(|lot| &self.lots[*lot]).filter(is_needed);
            let units = needed.map(|lot| lot.unit.clone()).collect();
            request.call = Some(self.spawn(Some((*id, lots.len())), request.worker, units));
        }
        self.requests = requests;
    }

    fn spawn(
        &mut self,
        request: Option<(RequestId, usize)>,
        worker: usize,
        units: Vec<Unit>,
    ) -> AbortHandle {
        let (caller, share_rows) = (self.caller.clone(), self.share_rows);
        self.calls.spawn(async move {
            if units.is_empty() {
                return Ended { request, worker, outcome: Ok(None) };
            }
            let outcome = caller.call(worker, Shard::within_share(units, share_rows)).await;
            if outcome.as_ref().is_err_and(|failure| failure.blame == Blame::Load) {
                sleep(BUSY_WAIT).await;
            }
            Ended { request, worker, outcome: outcome.map(Some) }
        })
    }

    /// Gives the call's rows if they count.
    fn note(&mut self, Ended { request, worker, outcome }: Ended) -> Result<Option<Parcel>> {
        let (answer, now) = match outcome {
            Ok(answer) => (answer, Instant::now()),
            Err(failure) => return self.recover(request, worker, failure).map(|()| None),
        };
        match request {
            None => self.awaits_memtable = false,
            Some((id, count)) => {
                self.requests.entry(id).and_modify(|request| request.call = None);
                if !self.schedule.delivered(id, count, now) {
                    return Ok(None);
                }
            }
        }
        let Some(Answer { parcel, counts }) = answer else { return Ok(None) };
        let tally = &self.caller.tally;
        counts.iter().for_each(|(name, count)| tally.add(name, *count as usize));
        tally.add("nodes", self.used.insert(worker).into());
        tally.add("bytes_received", parcel.bytes());
        if parcel.spilled_bytes > 0 {
            tally.add("bytes_spilled", parcel.spilled_bytes);
        }
        Ok(Some(parcel))
    }

    fn recover(
        &mut self,
        request: Option<(RequestId, usize)>,
        worker: usize,
        Failure { blame, error }: Failure,
    ) -> Result<()> {
        let has_registered = |survey: &Survey| survey.files().iter().any(|file| !file.is_owned());
        let reads_registered = || self.survey.as_ref().is_none_or(has_registered);
        match (blame, request) {
            // It was cancelled as it ended.
            (_, Some((id, _))) if !self.requests.contains_key(&id) => {}
            (Blame::Query, _) | (_, None) => return Err(error),
            (Blame::QueryOrFiles, _) if !reads_registered() => return Err(error),
            (Blame::Load, Some((id, _))) => self.schedule.busy(id),
            (Blame::Worker | Blame::QueryOrFiles, _) => {
                let node = &self.caller.workers[worker].id;
                tracing::info!(%node, %error, "a shard failed, and goes to another node");
                self.schedule.lost(worker, Instant::now());
            }
        }
        Ok(())
    }
}

impl Request {
    /// The units of its next call. Those that are cached together are not parted.
    fn take_next(&mut self, all: &[Lot]) -> Vec<usize> {
        let (mut taken, mut rows, mut key) = (Vec::new(), 0, None);
        while let Some(&lot) = self.lots.front()
            && (rows < self.call_rows || key == Some(all[lot].key))
        {
            (rows, key) = (rows + all[lot].rows, Some(all[lot].key));
            taken.extend(self.lots.pop_front());
        }
        self.lots_called += taken.len();
        taken
    }
}

/// However the scan ends.
impl Drop for Driver {
    fn drop(&mut self) {
        let counts = self.schedule.counts();
        self.caller.tally.add_schedule(counts);
        self.caller.spread.coordinator.count_scan(counts);
    }
}
