//! Walks over syntax trees. The parser's own walk is compiled anew for each type of visitor, and is
//! among the largest code in this crate, so all visitors pass through the two types here.

use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    Expr, ObjectName, Query, Select, Statement, TableFactor, ValueWithSpan, Visit, VisitMut,
    Visitor, VisitorMut,
};

use crate::Error;

type Flow = ControlFlow<Error>;

pub(crate) fn walk(syntax: &impl Visit, visitor: &mut dyn Visitor<Break = Error>) -> Flow {
    syntax.visit(&mut Reading(visitor))
}

pub(crate) fn walk_mut(
    syntax: &mut impl VisitMut,
    visitor: &mut dyn VisitorMut<Break = Error>,
) -> Flow {
    syntax.visit(&mut Editing(visitor))
}

struct Reading<'a>(&'a mut dyn Visitor<Break = Error>);

struct Editing<'a>(&'a mut dyn VisitorMut<Break = Error>);

macro_rules! pass_on {
    ($before:ident $after:ident $node:ty) => {
        fn $before(&mut self, node: $node) -> Flow {
            self.0.$before(node)
        }

        fn $after(&mut self, node: $node) -> Flow {
            self.0.$after(node)
        }
    };
    ($($mutable:tt)?) => {
        type Break = Error;

        pass_on!(pre_visit_statement post_visit_statement &$($mutable)? Statement);
        pass_on!(pre_visit_query post_visit_query &$($mutable)? Query);
        pass_on!(pre_visit_select post_visit_select &$($mutable)? Select);
        pass_on!(pre_visit_table_factor post_visit_table_factor &$($mutable)? TableFactor);
        pass_on!(pre_visit_relation post_visit_relation &$($mutable)? ObjectName);
        pass_on!(pre_visit_expr post_visit_expr &$($mutable)? Expr);
        pass_on!(pre_visit_value post_visit_value &$($mutable)? ValueWithSpan);
    };
}

impl Visitor for Reading<'_> {
    pass_on!();
}

impl VisitorMut for Editing<'_> {
    pass_on!(mut);
}
