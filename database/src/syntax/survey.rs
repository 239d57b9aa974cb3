//! One walk over a query, which finds what it reads, holds it to the limits, and refuses the
//! clauses that DataFusion would pass over in silence.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;

use datafusion::common::TableReference;
use datafusion::sql::planner::{IdentNormalizer, object_name_to_table_reference};
use datafusion::sql::sqlparser::ast::{
    self, BinaryOperator, DataType, Expr, FunctionArguments, GroupByExpr, ObjectName, Select,
    SelectFlavor, SelectItem, SetExpr, TableFactor, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::calls::check_clauses;
use super::casts::name_casts;
use super::digits::keep_cast_digits;
use super::distinctions::regroup;
use super::expressions::{
    balance, call_as_json, call_timezone, doubled_operands, spell_out_list, subscript_fields,
};
use super::numerals;
use super::repeats::{name_repeats, union_followers};
use super::{AsOf, NamedOptions, past};
use crate::limits::{
    CUBE_COLUMNS, DOUBLING_DEPTH, EXPRESSION_DEPTH, JOINED_TABLES, TABLE_REFERENCES,
};
use crate::{Error, Result};

/// A query that is fit to be planned.
#[derive(Clone)]
pub(crate) struct Query {
    pub syntax: Box<ast::Query>,
    /// Some of these may turn out to be the names of its `WITH` queries.
    pub relations: HashMap<TableReference, Relation>,
    /// Roughly how deep its plan and expressions will be.
    pub depth: usize,
    /// How many expressions it has, counting their parts.
    pub terms: usize,
    /// Whether other literals could give its columns other aliases.
    pub names_depend_on_values: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Relation {
    Named,
    /// A path, glob or URL in single quotes.
    Files(NamedOptions),
    /// A table or view with `AS OF`. The schema in its name is made up.
    Past(AsOf),
}

impl Query {
    pub(super) fn survey(mut syntax: Box<ast::Query>) -> Result<Self> {
        let Survey { relations, size, expression_depth, terms, names_depend_on_values, .. } =
            Survey::of(&mut syntax)?;
        Ok(Self {
            syntax,
            relations,
            depth: size + expression_depth,
            terms,
            names_depend_on_values,
        })
    }
}

pub(super) fn expression(expression: Expr) -> Result<Expr> {
    constant(expression)?.ok_or_else(|| Error::invalid("a default or USING cannot hold a query"))
}

/// `None` if it holds a query.
pub(super) fn constant(mut expression: Expr) -> Result<Option<Expr>> {
    Ok((Survey::of(&mut expression)?.size == 0).then_some(expression))
}

#[derive(Default)]
struct Survey {
    relations: HashMap<TableReference, Relation>,
    /// The `SELECT`s and tables so far, with every `WITH` query written out where it is used.
    size: usize,
    /// The size of each `WITH` query.
    sizes: HashMap<String, usize>,
    /// For each enclosing query, the names of its `WITH` queries that are still to be walked.
    pending_names: Vec<Vec<String>>,
    /// For each enclosing query, its name if it is a `WITH` query, and the size before it.
    enclosing: Vec<(Option<String>, usize)>,
    /// For each enclosing expression, how often each of its operands so far is doubled.
    doublings: Vec<Vec<usize>>,
    expression_depth: usize,
    terms: usize,
    has_casts: bool,
    /// How many enclosing parts take their numbers as they are.
    plain_numbers: usize,
    union_followers: HashSet<Span>,
    names_depend_on_values: bool,
}

impl Survey {
    fn of(syntax: &mut impl VisitMut) -> Result<Self> {
        let mut survey = Self::default();
        super::walk_mut(syntax, &mut survey).break_value().map_or(Ok(survey), Err)
    }

    fn grow(&mut self, size: usize) -> Result<()> {
        self.size += size;
        TABLE_REFERENCES.check(self.size)
    }

    fn enter_query(&mut self, query: &ast::Query) -> Result<()> {
        refuse([
            (!query.locks.is_empty(), "FOR UPDATE"),
            (query.for_clause.is_some(), "FOR JSON or FOR XML"),
            (query.settings.is_some(), "SETTINGS"),
            (query.format_clause.is_some(), "FORMAT"),
        ])?;
        // The rows of an `INSERT` are many, and are read for their columns' types.
        self.plain_numbers +=
            usize::from(self.enclosing.is_empty() && matches!(*query.body, SetExpr::Values(_)));
        self.union_followers.extend(union_followers(&query.body));
        // A query's WITH queries are the first that are walked within it.
        let name = self.pending_names.last_mut().and_then(Vec::pop);
        self.enclosing.push((name, self.size));
        let named = query.with.iter().flat_map(|with| with.cte_tables.iter().rev());
        let names =
            named.map(|named| IdentNormalizer::default().normalize(named.alias.name.clone()));
        self.pending_names.push(names.collect());
        self.grow(query.pipe_operators.len())
    }

    fn leave_query(&mut self, query: &mut ast::Query) {
        if self.has_casts {
            name_casts(query);
        }
        self.pending_names.pop();
        if let Some((Some(name), size_before)) = self.enclosing.pop() {
            let size = self.sizes.entry(name).or_default();
            *size = (self.size - size_before).max(*size);
            self.size = size_before;
        }
    }

    fn select(&mut self, select: &mut Select) -> Result<()> {
        // DataFusion would take a bare `FROM t` for a query of no columns.
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        if select.into.is_some() {
            return Err(Error::unsupported("SELECT … INTO", "use CREATE TABLE … AS SELECT"));
        }
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) =
            &select.group_by;
        refuse([
            (select.prewhere.is_some(), "PREWHERE"),
            (!modifiers.is_empty(), "WITH after GROUP BY"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (select.exclude.is_some(), "EXCLUDE after a column"),
            (select.value_table_mode.is_some(), "SELECT AS"),
        ])?;
        if let GroupByExpr::Expressions(groups, _) = &select.group_by {
            let cubed =
                |group: &Expr| if let Expr::Cube(columns) = group { columns.len() } else { 0 };
            CUBE_COLUMNS.check(groups.iter().map(cubed).sum())?;
        }
        JOINED_TABLES.check(select.from.iter().map(|from| 1 + from.joins.len()).sum())?;
        self.grow(1)
    }

    fn table(&mut self, factor: &mut TableFactor) -> Result<()> {
        let past = past::take(factor)?;
        match &*factor {
            TableFactor::NestedJoin { .. } => self.grow(1),
            TableFactor::Derived { sample, .. } => refuse([(sample.is_some(), "TABLESAMPLE")]),
            TableFactor::Table {
                name,
                args,
                with_hints,
                sample,
                with_ordinality,
                partitions,
                json_path,
                ..
            } => {
                refuse([
                    (sample.is_some(), "TABLESAMPLE"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!partitions.is_empty(), "PARTITION"),
                    (json_path.is_some(), "a path after a table's name"),
                    (!with_hints.is_empty() && !is_path(name), "WITH after a table's name"),
                ])?;
                if args.is_none() && past.is_none() {
                    return self.relation(name, with_hints);
                }
                self.relations.extend(past);
                self.grow(1)
            }
            _ => Ok(()),
        }
    }

    fn relation(&mut self, name: &ObjectName, options: &[Expr]) -> Result<()> {
        let relation = match is_path(name) {
            true => Relation::Files(options.iter().map(file_option).collect::<Result<_>>()?),
            false => Relation::Named,
        };
        let reference = object_name_to_table_reference(name.clone(), true)?;
        self.grow(self.sizes.get(reference.table()).copied().unwrap_or(1))?;
        if self.relations.get(&reference).is_some_and(|known| *known != relation) {
            return Err(Error::invalid(format!(
                "{name} is read in two ways; give it the same options"
            )));
        }
        self.relations.insert(reference, relation);
        Ok(())
    }

    fn enter_expression(&mut self, expression: &mut Expr) -> Result<()> {
        regroup(expression);
        self.doublings.push(Vec::new());
        self.expression_depth = self.expression_depth.max(self.doublings.len());
        EXPRESSION_DEPTH.check(self.expression_depth)?;
        self.terms += 1;
        self.has_casts |= matches!(expression, Expr::Cast { .. });
        self.plain_numbers += usize::from(numerals::takes_plain_numbers(expression));
        match expression {
            Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, .. } => {
                balance(expression)
            }
            Expr::Cast { data_type: DataType::JSON | DataType::JSONB, .. } => {
                call_as_json(expression)
            }
            Expr::Cast { expr, data_type, .. } => keep_cast_digits(expr, data_type),
            Expr::AtTimeZone { .. } => call_timezone(expression),
            Expr::CompoundFieldAccess { root, access_chain } => {
                subscript_fields(root, access_chain)
            }
            Expr::AnyOp { .. } | Expr::AllOp { .. } => spell_out_list(expression),
            Expr::Function(call) if call.parameters != FunctionArguments::None => {
                return refuse([(true, "a function with two lists of arguments")]);
            }
            Expr::Function(call) => check_clauses(call)?,
            _ => {}
        }
        Ok(())
    }

    fn leave_expression(&mut self, expression: &mut Expr) -> Result<()> {
        self.plain_numbers -= usize::from(numerals::takes_plain_numbers(expression));
        if self.plain_numbers == 0 {
            numerals::mark(expression);
        }
        let operands = self.doublings.pop().unwrap_or_default();
        let doubled = doubled_operands(expression, operands.len());
        let depths =
            operands.iter().enumerate().map(|(at, depth)| depth + usize::from(at < doubled));
        let depth = depths.max().unwrap_or(0);
        if let Some(siblings) = self.doublings.last_mut() {
            siblings.push(depth);
        }
        DOUBLING_DEPTH.check(depth)
    }
}

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Survey {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        flow(self.enter_query(query))
    }

    fn post_visit_query(&mut self, query: &mut ast::Query) -> ControlFlow<Error> {
        self.leave_query(query);
        ControlFlow::Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(self.select(select))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        let follows_union = self.union_followers.contains(&select.select_token.0.span);
        self.names_depend_on_values |= name_repeats(select, follows_union);
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        flow(self.table(factor))
    }

    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        flow(self.enter_expression(expression))
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<Error> {
        flow(self.leave_expression(expression))
    }

    fn pre_visit_statement(&mut self, _: &mut ast::Statement) -> ControlFlow<Error> {
        let remedy = "write INSERT INTO … WITH … SELECT, or put the WITH in a subquery";
        ControlFlow::Break(Error::unsupported("a change within a query", remedy))
    }
}

fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<()> {
    match clauses.into_iter().find(|(is_present, _)| *is_present) {
        Some((_, clause)) => Err(Error::unsupported(clause, "write the query without it")),
        None => Ok(()),
    }
}

pub(super) fn is_path(name: &ObjectName) -> bool {
    matches!(&name.0[..], [part] if part.as_ident().is_some_and(|it| it.quote_style == Some('\'')))
}

/// One of the options in `FROM 'flights.csv' WITH (null = 'NA')`.
fn file_option(option: &Expr) -> Result<(String, String)> {
    let text = |expression: &Expr| match expression {
        Expr::Value(value) => value.clone().into_string().unwrap_or_else(|| value.to_string()),
        other => other.to_string(),
    };
    match option {
        Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
            Ok((text(left).to_ascii_lowercase(), text(right)))
        }
        _ => Err(Error::invalid("write a file's options as WITH (name = 'value', …)")),
    }
}
