//! Fulmar's planner rules, and where each stands among DataFusion's.

mod corrections;
mod gaps;
pub mod joins;
mod numbers;
mod scan;
pub mod views;

use std::sync::Arc;

use datafusion::execution::SessionStateBuilder;
use datafusion::optimizer::OptimizerRule;

use corrections::{
    BothZeros, CarefulPushDown, Corrections, CountCopies, ForgetUniqueKeys, UntypedOperands,
    WholeTopN,
};
pub use corrections::{correct, rewrite_expressions};
use numbers::BeforeCoercion;
pub use numbers::{before_coercion, makes_decimals_of_floats};
pub use scan::{plan_rules, scan_rules};

/// Adds every rule, and the functions that their rewrites call. [`scan_rules`] are not among them:
/// a table's provider applies those, so that they act in any session.
pub fn install(mut builder: SessionStateBuilder) -> SessionStateBuilder {
    // These come after the builder's own, so they replace those of the same name.
    builder.scalar_functions().get_or_insert_default().extend(fulmar_functions::scalar_functions());
    let aggregates = builder.aggregate_functions().get_or_insert_default();
    aggregates.extend(fulmar_functions::aggregate_functions());
    builder.window_functions().get_or_insert_default().extend(fulmar_functions::window_functions());
    builder.expr_planners().get_or_insert_default().insert(0, Arc::new(UntypedOperands));
    builder.expr_planners().get_or_insert_default().push(Arc::new(fulmar_functions::JsonOperators));

    let analysis = &mut builder.analyzer().get_or_insert_default().rules;
    let coercion = analysis.iter().position(|rule| rule.name() == "type_coercion");
    analysis.insert(coercion.unwrap_or(0), Arc::new(BeforeCoercion));
    // Before that, since what it writes needs coercing and correcting too.
    analysis.insert(coercion.unwrap_or(0), Arc::new(gaps::FillGaps));

    let push_down: Arc<dyn OptimizerRule + Send + Sync> = Arc::new(CarefulPushDown::default());
    let logical = &mut builder.optimizer().get_or_insert_default().rules;
    for rule in std::mem::take(logical) {
        if ForgetUniqueKeys::USERS.contains(&rule.name()) {
            logical.push(Arc::new(ForgetUniqueKeys));
        }
        logical.push(if rule.name() == push_down.name() { push_down.clone() } else { rule });
    }
    builder.relation_planners().get_or_insert_default().insert(0, Arc::new(ForgetUniqueKeys));

    // These need the plan's final shape, and the sanity check must still see their work.
    let physical = &mut builder.physical_optimizers().get_or_insert_default().rules;
    let check = physical.iter().position(|rule| rule.name() == "SanityCheckPlan");
    let position = check.unwrap_or(physical.len());
    physical.splice(position..position, plan_rules());
    physical.insert(position, Arc::new(WholeTopN));
    // First, so that no rule adds steps to bring a union's partitions together.
    physical.insert(0, Arc::new(scan::ChainUnions));

    builder
        // After coercion, so that both sides tell copies apart in the same way.
        .with_analyzer_rule(Arc::new(CountCopies))
        // After coercion, which decides the types, and before anything is simplified or folded.
        .with_analyzer_rule(Arc::new(Corrections))
        // After the simplifier, which makes lists out of equalities.
        .with_optimizer_rule(Arc::new(BothZeros))
        // Last, when filters have reached the scans and unused columns are gone.
        .with_optimizer_rule(Arc::new(views::UseViews::default()))
}
