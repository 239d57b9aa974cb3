//! Tells whether every row that passes one test passes another. It errs towards no.

use std::cmp::Ordering;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Operator};

/// Two lists are compared item by item, which is not tried beyond this many pairs.
const PAIRS_MAX: usize = 100_000;

pub(super) struct Test<'a> {
    /// `None` for an item of a list.
    expr: Option<&'a Expr>,
    kind: Kind<'a>,
}

enum Kind<'a> {
    All(Vec<Test<'a>>),
    Any(Vec<Test<'a>>),
    Compare(&'a Expr, Operator, &'a ScalarValue),
    NotNull(&'a Expr),
    /// With an operand that cannot be null where it holds.
    Other(Option<&'a Expr>),
}

impl<'a> Test<'a> {
    pub fn all(terms: &'a [Expr]) -> Self {
        Self { expr: None, kind: Kind::All(terms.iter().map(Self::of).collect()) }
    }

    pub fn of(expr: &'a Expr) -> Self {
        use Operator::*;
        let compare = |subject: &'a Expr, operator, value: &'a Expr| match value.as_literal() {
            Some(value) if !value.is_null() => Kind::Compare(subject, operator, value),
            _ => Kind::Other(Some(subject)),
        };
        let kind = match expr {
            Expr::BinaryExpr(binary) => {
                let both = || vec![Self::of(&binary.left), Self::of(&binary.right)];
                match binary.op {
                    And => Kind::All(both()),
                    Or => Kind::Any(both()),
                    Eq | NotEq | Lt | LtEq | Gt | GtEq => {
                        compare(&binary.left, binary.op, &binary.right)
                    }
                    _ => Kind::Other(None),
                }
            }
            Expr::InList(list) if !list.list.is_empty() => {
                let operator = if list.negated { NotEq } else { Eq };
                let item = |item| Self { expr: None, kind: compare(&list.expr, operator, item) };
                let items = list.list.iter().map(item).collect();
                if list.negated { Kind::All(items) } else { Kind::Any(items) }
            }
            Expr::IsNotNull(subject) => Kind::NotNull(subject),
            Expr::Like(like) => Kind::Other(Some(&like.expr)),
            Expr::Column(_) => Kind::Other(Some(expr)),
            _ => Kind::Other(None),
        };
        Self { expr: Some(expr), kind }
    }

    pub fn implies(&self, other: &Self) -> bool {
        self.implies_within(other, &mut { PAIRS_MAX })
    }

    fn implies_within(&self, other: &Self, pairs_left: &mut usize) -> bool {
        if self.expr.is_some() && self.expr == other.expr {
            return true;
        }
        let Some(left) = pairs_left.checked_sub(1) else { return false };
        *pairs_left = left;
        let mut holds = |ours: &Self, theirs: &Self| ours.implies_within(theirs, pairs_left);
        match (&self.kind, &other.kind) {
            (_, Kind::All(theirs)) => theirs.iter().all(|one| holds(self, one)),
            (Kind::All(ours), _) if ours.iter().any(|one| holds(one, other)) => true,
            (Kind::Any(ours), _) => ours.iter().all(|one| holds(one, other)),
            (_, Kind::Any(theirs)) => theirs.iter().any(|one| holds(self, one)),
            (Kind::Compare(subject, ..) | Kind::Other(Some(subject)), Kind::NotNull(theirs)) => {
                let uncast = if let Expr::Cast(cast) = subject { &*cast.expr } else { *subject };
                subject == theirs || uncast == *theirs
            }
            (Kind::Compare(subject, ours, value), Kind::Compare(same, theirs, limit)) => {
                subject == same
                    && value.partial_cmp(limit).is_some_and(|order| follows(*ours, order, *theirs))
            }
            _ => false,
        }
    }
}

/// Whether `x ours a` implies `x theirs b`, where `a` is in this order to `b`.
fn follows(ours: Operator, order: Ordering, theirs: Operator) -> bool {
    use Operator::*;
    match (order, ours) {
        (Ordering::Equal, _) if ours == theirs => true,
        (Ordering::Equal, Eq) => matches!(theirs, LtEq | GtEq),
        (Ordering::Equal, Lt) | (Ordering::Less, Eq | Lt | LtEq) => {
            matches!(theirs, Lt | LtEq | NotEq)
        }
        (Ordering::Equal, Gt) | (Ordering::Greater, Eq | Gt | GtEq) => {
            matches!(theirs, Gt | GtEq | NotEq)
        }
        _ => false,
    }
}
