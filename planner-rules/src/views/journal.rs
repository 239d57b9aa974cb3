//! What the rule made of each view while one query was planned.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use datafusion::optimizer::{Optimizer, OptimizerRule};

use super::UseViews;

#[derive(Clone, Debug, Default)]
pub struct Journal(Arc<Mutex<Entries>>);

#[derive(Debug, Default)]
struct Entries {
    verdicts: BTreeMap<String, Verdict>,
    deciding: BTreeSet<String>,
}

#[derive(Debug)]
pub(super) enum Verdict {
    Used {
        is_ragged: bool,
    },
    /// With words that follow "as".
    Unused(String),
}

impl Journal {
    /// The same optimizer, but writing to this.
    pub fn watching(&self, optimizer: &Optimizer) -> Optimizer {
        let ours: Arc<dyn OptimizerRule + Send + Sync> =
            Arc::new(UseViews { journal: Some(self.clone()) });
        let rules = optimizer
            .rules
            .iter()
            .map(|rule| if rule.name() == ours.name() { &ours } else { rule });
        Optimizer::with_rules(rules.cloned().collect())
    }

    /// A line for each view of the tables that were read, if the reader `may_see` it: a reason can
    /// quote the view's query. `None` if there are no lines.
    pub fn explanation(&self, may_see: impl Fn(&str) -> bool) -> Option<String> {
        let entries = self.entries();
        let lines =
            entries.verdicts.iter().filter(|(view, _)| may_see(view)).map(|(view, verdict)| {
                match verdict {
                    Verdict::Used { is_ragged: false } => format!("{view}: used"),
                    Verdict::Used { is_ragged: true } => {
                        format!("{view}: used, with the table's rows for the ends of the range")
                    }
                    Verdict::Unused(reason) => format!("{view}: not used, as {reason}"),
                }
            });
        Some(Vec::from_iter(lines).join("\n")).filter(|text| !text.is_empty())
    }

    /// Whether a view was passed over that could be the best for some values of this parameter.
    pub fn depends_on(&self, parameter: &str) -> bool {
        self.entries().deciding.contains(parameter)
    }

    /// Whether that holds for any parameter.
    pub fn depends_on_values(&self) -> bool {
        !self.entries().deciding.is_empty()
    }

    /// The first reason is about the highest operator, and so says the most.
    pub(super) fn note(&self, view: &str, verdict: Verdict) {
        let verdicts = &mut self.entries().verdicts;
        if matches!(verdict, Verdict::Used { .. }) || !verdicts.contains_key(view) {
            verdicts.insert(view.to_owned(), verdict);
        }
    }

    pub(super) fn note_deciding(&self, parameters: BTreeSet<String>) {
        self.entries().deciding.extend(parameters);
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
