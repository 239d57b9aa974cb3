//! Shows what a query would read, from its kept plan, so that it can be sent to another node.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::physical_plan::ExecutionPlan;
use fulmar_exec::{Binding, Crew, ScanExec};

use super::shape::Shape;
use super::template::Template;
use super::{Entry, PlanCache, TOKENS_MAX};
use crate::planning::Planner;
use crate::syntax::Tokens;

pub(crate) struct Outline {
    /// Its scans have the query's values and snapshot. It must not be run, since its other operators
    /// share their state with a plan that may be running.
    pub plan: Arc<dyn ExecutionPlan>,
    template: Arc<Template>,
}

impl Outline {
    /// Gives this shape no more outlines, for as long as its plan is kept.
    pub fn withdraw(&self) {
        self.template.has_outline.store(false, Relaxed);
    }
}

impl PlanCache {
    /// `None` unless the query's plan is kept. It plans nothing, so it need not wait for admission.
    pub fn outline(&self, planner: &Planner<'_>, tokens: &Tokens) -> Option<Outline> {
        if !planner.context.settings.plan_cache || tokens.list.len() > TOKENS_MAX {
            return None;
        }
        let shape = Shape::of(tokens, planner)?;
        let lifts = match self.entries.get(&shape.key)? {
            Entry::Lifts(lifts) if lifts.each.len() >= shape.literals.len() => lifts,
            _ => return None,
        };
        let Entry::Planned(template) = self.entries.get(&shape.key_with(&lifts.each))? else {
            return None;
        };
        if !template.has_outline.load(Relaxed)
            || !template.sources.are_current(planner)
            || !planner.may_read(&template.sources.reads)
        {
            return None;
        }
        let mut parameters = shape.values(&lifts.each, planner);
        for reading in template.clock.values(planner) {
            parameters.push(reading.ok()?);
        }
        let (snapshot, crew) = (planner.shared_snapshot(), Crew::default());
        let binding = Binding { parameters: &parameters, snapshot, crew };
        let bound = template.runner.first_plan.clone().transform_up(|node| {
            let scan = node.downcast_ref::<ScanExec>().map(|scan| scan.bind(&binding));
            Ok(match scan.transpose()? {
                Some(scan) => Transformed::yes(Arc::new(scan) as Arc<dyn ExecutionPlan>),
                None => Transformed::no(node),
            })
        });
        Some(Outline { plan: bound.ok()?.data, template })
    }
}
