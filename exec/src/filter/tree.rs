//! The shape of a filter, whatever stands at its leaves.

/// A node finds the rows for which it is true. `NOT` has been pushed down to the leaves.
#[derive(Clone, Debug)]
pub(crate) enum Tree<L> {
    Join(Connective, Vec<Tree<L>>),
    /// The second for the rows that the first keeps, and the third for the others.
    If(Box<[Tree<L>; 3]>),
    Leaf(L),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Connective {
    And,
    Or,
}

impl<L> Tree<L> {
    pub(crate) const EVERYTHING: Self = Self::Join(Connective::And, Vec::new());
    pub(crate) const NOTHING: Self = Self::Join(Connective::Or, Vec::new());

    /// What it gives for every row, if that is plain from its shape.
    pub(crate) fn constant(&self) -> Option<bool> {
        let Self::Join(connective, children) = self else { return None };
        children.is_empty().then_some(*connective == Connective::And)
    }

    /// Joins the children in as simple a form as their shapes allow.
    pub(crate) fn join(connective: Connective, children: impl IntoIterator<Item = Self>) -> Self {
        let mut joined = Vec::new();
        for child in children {
            match child {
                Self::Join(same, inner) if same == connective => joined.extend(inner),
                settled if settled.constant().is_some() => return settled,
                other => joined.push(other),
            }
        }
        match <[Self; 1]>::try_from(joined) {
            Ok([only]) => only,
            Err(joined) => Self::Join(connective, joined),
        }
    }

    /// Puts an equivalent tree in the place of each leaf.
    pub(crate) fn map<M>(&self, replace: &mut impl FnMut(&L) -> Tree<M>) -> Tree<M> {
        match self {
            Self::Join(connective, children) => {
                Tree::join(*connective, children.iter().map(|child| child.map(replace)))
            }
            Self::If(parts) => {
                let [condition, then, otherwise] = parts.each_ref().map(|part| part.map(replace));
                match condition.constant() {
                    Some(true) => then,
                    Some(false) => otherwise,
                    None => Tree::If(Box::new([condition, then, otherwise])),
                }
            }
            Self::Leaf(leaf) => replace(leaf),
        }
    }

    /// Whether a row could be kept, given whether each leaf could keep one.
    pub(crate) fn may_keep(&self, may: &impl Fn(&L) -> bool) -> bool {
        match self {
            Self::Join(Connective::And, all) => all.iter().all(|child| child.may_keep(may)),
            Self::Join(Connective::Or, any) => any.iter().any(|child| child.may_keep(may)),
            Self::If(parts) => {
                parts[0].may_keep(may) && parts[1].may_keep(may) || parts[2].may_keep(may)
            }
            Self::Leaf(leaf) => may(leaf),
        }
    }

    /// The terms that every kept row satisfies.
    pub(crate) fn conjuncts(&self) -> &[Self] {
        match self {
            Self::Join(Connective::And, all) => all,
            other => std::slice::from_ref(other),
        }
    }

    pub(crate) fn leaves(&self) -> Vec<&L> {
        match self {
            Self::Join(_, children) => children.iter().flat_map(Self::leaves).collect(),
            Self::If(parts) => parts.iter().flat_map(Self::leaves).collect(),
            Self::Leaf(leaf) => vec![leaf],
        }
    }
}
