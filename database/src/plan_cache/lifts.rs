//! Which of a shape's literals are parameters of its plans. That is learnt as the shape recurs.

use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use super::shape::Shape;

/// What becomes of one literal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Lift {
    /// Its value could decide a type or the plan.
    Never,
    /// It stays a constant, which gives the best plan, until it is seen to change.
    IfItVaries,
    /// It is lifted as long as it ends up in a scan's predicate, where that costs nothing.
    IntoScans,
    Always,
    /// The outermost `LIMIT` or `OFFSET`, until one of them is seen to change.
    PageIfItVaries,
    /// It is no parameter, but only its rough size is part of the key.
    Page,
}

impl Lift {
    pub fn is_lifted(self) -> bool {
        matches!(self, Self::IntoScans | Self::Always)
    }

    pub fn is_in_key(self) -> bool {
        !self.is_lifted() && self != Self::Page
    }
}

#[derive(Clone)]
pub(super) struct Lifts {
    /// For each literal. Empty until the shape has been parsed.
    pub each: Vec<Lift>,
    /// A hash of the value that each had at first.
    first_values: Vec<u64>,
}

impl Lifts {
    pub fn on_first_sight(shape: &Shape) -> Self {
        Self { each: Vec::new(), first_values: hashes(shape).collect() }
    }

    pub fn with(&self, each: Vec<Lift>) -> Self {
        Self { each, first_values: self.first_values.clone() }
    }

    /// The same, but lifting the literals that have now varied. `None` if none has.
    pub fn after_seeing(&self, shape: &Shape) -> Option<Self> {
        let varied = hashes(shape).zip(&self.first_values).map(|(now, first)| now != *first);
        let each = Vec::from_iter(self.each.iter().copied().zip(varied));
        let is_paged = each.contains(&(Lift::PageIfItVaries, true));
        let each = each.into_iter().map(|(lift, varied)| match lift {
            Lift::IfItVaries if varied => Lift::Always,
            Lift::PageIfItVaries if is_paged => Lift::Page,
            other => other,
        });
        Some(self.with(each.collect())).filter(|lifts| lifts.each != self.each)
    }

    /// What to try when the query cannot be planned with these. `None` if nothing is lifted.
    pub fn fewer(&self) -> Option<Vec<Lift>> {
        let given_up =
            [Lift::Always, Lift::IntoScans].into_iter().find(|it| self.each.contains(it))?;
        Some(self.without(|_, lift| lift == given_up))
    }

    /// The same, but for the literals that are picked by their index and their lift.
    pub fn without(&self, is_given_up: impl Fn(usize, Lift) -> bool) -> Vec<Lift> {
        let each = self.each.iter().enumerate();
        each.map(|(index, &lift)| if is_given_up(index, lift) { Lift::Never } else { lift })
            .collect()
    }
}

fn hashes(shape: &Shape) -> impl Iterator<Item = u64> {
    shape.literals.iter().map(|literal| FixedState::default().hash_one(&literal.value))
}
