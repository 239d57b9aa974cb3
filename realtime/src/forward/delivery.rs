//! Takes writes to whichever node leads, until each has committed once or been refused.

use fulmar_catalog::Version;
use serde::de::DeserializeOwned;

use super::wire::{self, Request};
use super::{Errand, Mark};
use crate::{Append, Result, Store, StoreError, Transaction, Unchanged};

/// Writes that travel together. Each has an outcome of its own.
pub(crate) enum Parcel {
    Record(Transaction, Unchanged),
    /// At least one, and all for the same revision of one table.
    Appends(Vec<Append>),
}

impl Parcel {
    pub(super) fn writes(&self) -> usize {
        match self {
            Self::Record(..) => 1,
            Self::Appends(appends) => appends.len(),
        }
    }

    /// A copy with only the writes at these places, of which there is at least one.
    fn part(&self, places: &[usize]) -> Self {
        match self {
            Self::Record(transaction, condition) => {
                Self::Record(transaction.clone(), condition.clone())
            }
            Self::Appends(all) => Self::Appends(places.iter().map(|at| all[*at].clone()).collect()),
        }
    }
}

impl Store {
    /// For a parcel of one write.
    pub(crate) async fn deliver_one(&self, parcel: Parcel) -> Result<Version> {
        self.deliver(parcel).await.swap_remove(0)
    }

    pub(super) async fn deliver(&self, parcel: Parcel) -> Vec<Result<Version>> {
        let mut outcomes = vec![Ok(Version(0)); parcel.writes()];
        let (mut pending, mut patience) = (Vec::from_iter(0..parcel.writes()), self.patience());
        loop {
            let answers = self.try_once(parcel.part(&pending)).await;
            pending.iter().zip(answers).for_each(|(at, answer)| outcomes[*at] = answer);
            pending.retain(|at| matches!(outcomes[*at], Err(StoreError::NotLeader(_))));
            let Some(Err(cause)) = pending.first().map(|at| outcomes[*at].clone()) else {
                return outcomes;
            };
            if let Err(error) = patience.pause(&cause).await {
                pending.iter().for_each(|at| outcomes[*at] = Err(error.clone()));
                return outcomes;
            }
        }
    }

    /// A write that is refused with [`StoreError::NotLeader`] may be tried again.
    async fn try_once(&self, parcel: Parcel) -> Vec<Result<Version>> {
        let sent = self.begin_errand();
        let mut answers = match self.is_leader() {
            true => self.commit_parcel(parcel, sent.errand()).await,
            false => Box::pin(self.send(parcel, sent.errand())).await,
        };
        if answers.iter().any(|answer| matches!(answer, Err(StoreError::InDoubt(_)))) {
            let landed = Box::pin(sent.settle()).await;
            for (note, answer) in (0..).zip(&mut answers) {
                let Err(StoreError::InDoubt(cause)) = answer else { continue };
                let withdrawn = StoreError::NotLeader(std::mem::take(cause));
                *answer = match &landed {
                    Ok(landed) => landed.get(&note).copied().ok_or(withdrawn),
                    Err(error) => Err(error.clone()),
                };
            }
        }
        answers
    }

    /// Commits on this node. A write's note is its place in the parcel.
    pub(super) async fn commit_parcel(
        &self,
        parcel: Parcel,
        errand: Errand,
    ) -> Vec<Result<Version>> {
        match parcel {
            Parcel::Record(transaction, condition) => {
                let marked = Transaction { marks: vec![Mark { errand, note: 0 }], ..transaction };
                vec![self.commit_here(marked, condition).await]
            }
            Parcel::Appends(appends) => {
                let commit = |(note, append)| self.append_here(append, Some(Mark { errand, note }));
                let commits: Vec<_> = (0..).zip(appends).map(commit).collect();
                futures::future::join_all(commits).await
            }
        }
    }

    async fn send(&self, parcel: Parcel, errand: Errand) -> Vec<Result<Version>> {
        let count = parcel.writes();
        let answered = async {
            let request = Request::of(parcel, errand)?;
            self.ask::<Vec<Result<Version>>>(&request).await
        };
        let mut answers = answered.await.unwrap_or_else(|error| vec![Err(error); count]);
        // Callers go on from this node's snapshot, whether to read their write or to mend it.
        if answers.iter().any(Result::is_err) {
            self.latest().await.ok();
        }
        let last = answers.iter().flatten().max().copied().unwrap_or_default();
        if let Err(error) = self.reach(last).await {
            let committed = answers.iter_mut().filter(|answer| answer.is_ok());
            committed.for_each(|answer| *answer = Err(error.clone().in_doubt()));
        }
        answers
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.check_is_open()?;
        let reply = self.peers()?.ask_leader(wire::encode(request)?).await?;
        wire::decode(&reply).map_err(StoreError::in_doubt)
    }
}
