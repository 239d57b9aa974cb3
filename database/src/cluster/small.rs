//! Runs a small query whole on the node that caches its data.
//!
//! The query is one unit to the scheduler, with the key of the largest file that pruning leaves. So
//! it goes where that file goes in a large query, and is hedged and moved as a shard would be. Its
//! rows are held until all have come, which lets it start again elsewhere if a node dies.

use std::cmp::Reverse;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use datafusion::common::utils::memory::get_record_batch_memory_size;
use datafusion::physical_plan::ExecutionPlan;
use fulmar_cluster::schedule::{Action, Policy, Reason, Schedule, Unit, Worker};
use fulmar_cluster::{Coordinator, Member, Role};
use fulmar_exec::{Distribute, ScanExec, Settings, Survey};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::activity::Ticket;
use crate::plan_cache::Outline;
use crate::rows::Body;
use crate::{Command, Error, ErrorKind, Prepared, Result, Rows, ScalarValue, Session};

/// Held rows count against no limit, and a larger answer costs more to send than to compute here.
const ANSWER_BYTES_MAX: usize = 1 << 20;

/// Why a node's answer is of no use.
enum Miss {
    /// Another node may do better.
    Node,
    /// It is run here, so that the error is just what it would be without a cluster.
    Failed,
    TooLarge,
}

impl From<Error> for Miss {
    fn from(error: Error) -> Self {
        if error.kind() == ErrorKind::Unavailable { Self::Node } else { Self::Failed }
    }
}

impl Session {
    /// `None` if the statement is to run on this node.
    pub(crate) async fn run_where_cached(
        &self,
        coordinator: &Coordinator,
        prepared: &Prepared,
        values: &[ScalarValue],
        ticket: &Arc<Ticket>,
    ) -> Result<Option<Rows>> {
        let (me, members) = (coordinator.node.me(), coordinator.node.members());
        let has_data = |member: &Member| member.roles.has(Role::Data);
        // A reserve other than this node would only add a hop.
        let members: Vec<&Member> =
            members.iter().filter(|member| member.id == me.id || has_data(member)).collect();
        if members.len() < 2 || prepared.command() != Command::Select || prepared.resume().is_some()
        {
            return Ok(None);
        }
        let Some((outline, unit, policy)) = self.locate(coordinator, prepared, values).await else {
            return Ok(None);
        };
        let workers: Vec<Worker> = members.iter().map(|member| Worker::of(member, 1)).collect();
        let fleet = coordinator.fleet.clone();
        let schedule = Schedule::new(fleet, &workers, &[unit], policy, Instant::now());
        let race = self.race(schedule, &members, me, prepared, values);
        match ticket.unless_stopped(pin!(race.map(Ok))).await? {
            Ok(rows) => {
                self.forget_request();
                return Ok(Some(rows));
            }
            Err(Miss::TooLarge) => outline.withdraw(),
            Err(Miss::Node | Miss::Failed) => {}
        }
        Ok(None)
    }

    /// `None` unless the query is small, reads a file, and means the same on any node.
    async fn locate(
        &self,
        coordinator: &Coordinator,
        prepared: &Prepared,
        values: &[ScalarValue],
    ) -> Option<(Outline, Unit, Policy)> {
        let planner = self.planner_for_guess().await?.for_statement(values.to_vec());
        let settings = &planner.context.settings;
        let is_anywhere_as_good = !settings.affinity && coordinator.node.me().roles.has(Role::Data);
        if settings.distribute != Distribute::Auto || is_anywhere_as_good {
            return None;
        }
        let outline = planner.database.plans.outline(&planner, prepared.tokens())?;
        if planner.would_spread(&outline.plan) {
            return None;
        }
        let mut surveys = Vec::new();
        survey_scans(&outline.plan, settings, &mut surveys)?;
        let files = surveys.iter().flat_map(Survey::files);
        let largest = files.max_by_key(|file| (file.rows, Reverse(file.id)))?;
        let size = surveys.iter().map(Survey::likely_rows).sum();
        Some((outline, Unit { key: Survey::key_of(largest, 0), size }, Policy::of(settings)))
    }

    async fn race(
        &self,
        mut schedule: Schedule,
        members: &[&Member],
        me: &Member,
        prepared: &Prepared,
        values: &[ScalarValue],
    ) -> Result<Rows, Miss> {
        // With one unit, a request is cancelled only when it has failed or the race is over.
        let mut calls = FuturesUnordered::new();
        while !schedule.is_stranded() {
            let mut actions = schedule.poll(Instant::now());
            actions.retain(|action| matches!(action, Action::Run { .. }));
            let is_alone = calls.is_empty() && actions.len() == 1;
            for action in actions {
                let Action::Run { request, worker, reason, .. } = action else { continue };
                let node = members[worker];
                if is_alone && node.id == me.id && reason != Reason::Probe {
                    return Err(Miss::Node);
                }
                calls
                    .push(async move { (request, worker, self.ask(node, prepared, values).await) });
            }
            let ended = match schedule.wake_at() {
                Some(time) => tokio::time::timeout_at(time.into(), calls.next()).await,
                None => Ok(calls.next().await),
            };
            let Ok(ended) = ended else { continue };
            let (request, worker, answer) = ended.ok_or(Miss::Node)?;
            match answer {
                Ok(rows) if schedule.delivered(request, 1, Instant::now()) => return Ok(rows),
                Ok(_) => {}
                Err(Miss::Node) => schedule.lost(worker, Instant::now()),
                Err(miss) => return Err(miss),
            }
        }
        Err(Miss::Node)
    }

    /// The whole of one node's answer.
    async fn ask(
        &self,
        node: &Member,
        prepared: &Prepared,
        values: &[ScalarValue],
    ) -> Result<Rows, Miss> {
        let mut rows = self.run_on(node, prepared, values).await.map_err(|_| Miss::Node)??;
        let (mut batches, mut bytes) = (Vec::new(), 0);
        while let Some(batch) = rows.try_next().await? {
            bytes += get_record_batch_memory_size(&batch);
            if bytes > ANSWER_BYTES_MAX {
                return Err(Miss::TooLarge);
            }
            batches.push(batch);
        }
        rows.body = Body::of(batches);
        Ok(rows)
    }
}

/// Leaves out a bare count of rows, which the catalog answers. `None` if a scan cannot be surveyed.
fn survey_scans(
    plan: &Arc<dyn ExecutionPlan>,
    settings: &Settings,
    surveys: &mut Vec<Survey>,
) -> Option<()> {
    if let Some(scan) = plan.downcast_ref::<ScanExec>()
        && (!scan.spec().projection.is_empty() || scan.spec().predicate.is_some())
    {
        surveys.push(scan.survey(settings).ok()?);
    }
    plan.children().into_iter().try_for_each(|child| survey_scans(child, settings, surveys))
}
