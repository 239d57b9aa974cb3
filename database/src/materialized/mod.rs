//! Materialized views: their statements, and the plans of their queries.
//!
//! Reading one by name expands its query, as for an ordinary view. The planner's rule then finds
//! its parts, as it would for any query, and upkeep builds those.

mod definition;
mod plans;
pub(crate) mod statements;
mod text;

pub(crate) use definition::{check_fit, redefined};
pub(crate) use plans::{ViewPlans, presented, shape_of};
pub(crate) use text::{create_text, present_query};
