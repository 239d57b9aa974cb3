//! How large a statement may be. Parsing, planning and running it all recurse, and some of
//! DataFusion's rewrites copy their operands, so these bound both the stack and the time.

use crate::{Cause, Error, Result};

/// The most of something that a statement may have.
pub(crate) struct Limit {
    pub most: usize,
    what: &'static str,
    remedy: &'static str,
}

const IN_STEPS: &str = "compute it in steps, with CREATE TABLE … AS";

pub(crate) const STATEMENT_BYTES: Limit = Limit {
    most: 4 << 20,
    what: "bytes",
    remedy: "split it, or load the rows from a file with COPY",
};

/// As many as PostgreSQL's protocol can carry.
pub(crate) const PARAMETERS: Limit =
    Limit { most: 65_535, what: "parameters", remedy: "pass a list, as in id = ANY($1)" };

/// Checked before parsing, because `1 + 1 + …` parses to a tree that is as deep as it is long.
pub(crate) const OPERATORS_IN_A_ROW: Limit = Limit {
    most: 4096,
    what: "operators and keywords in one expression",
    remedy: "use an IN list or a join",
};

pub(crate) const BRACKET_DEPTH: Limit =
    Limit { most: 64, what: "levels of nesting", remedy: IN_STEPS };

pub(crate) const RETRIED_DEPTH: Limit = Limit {
    most: 16,
    what: "levels of CAST(…), NOT (…), ((SELECT …)) and the like",
    remedy: IN_STEPS,
};

/// Planning takes time with the square of their number, and cannot be interrupted.
pub(crate) const LISTED_COLUMNS: Limit = Limit {
    most: 4096,
    what: "expressions in one SELECT, GROUP BY or row of VALUES",
    remedy: "list fewer, or use *",
};

/// The time grows faster still with these.
pub(crate) const SORT_KEYS: Limit =
    Limit { most: 256, what: "keys in one ORDER BY, DISTINCT ON or window", remedy: "list fewer" };

/// These make 4,096 groupings.
pub(crate) const CUBE_COLUMNS: Limit =
    Limit { most: 12, what: "columns in CUBE", remedy: "list the GROUPING SETS that you need" };

/// A chain of `AND` or `OR` is balanced first, so it counts for little.
pub(crate) const EXPRESSION_DEPTH: Limit = Limit {
    most: 128,
    what: "operators applied one to the result of another",
    remedy: "group them with brackets, as in (a + b) + (c + d)",
};

pub(crate) const TYPE_DEPTH: Limit = Limit {
    most: fulmar_functions::TYPE_DEPTH_MAX,
    what: "levels of lists, structs and maps in a type",
    remedy: "flatten it",
};

/// Each level doubles the size of the expression.
pub(crate) const DOUBLING_DEPTH: Limit = Limit {
    most: 8,
    what: "levels of coalesce, nvl or BETWEEN within each other's first argument",
    remedy: "give one coalesce all the values",
};

pub(crate) const TABLE_REFERENCES: Limit = Limit {
    most: 512,
    what: "SELECTs and tables, counting a WITH query each time it is used",
    remedy: IN_STEPS,
};

pub(crate) const JOINED_TABLES: Limit =
    Limit { most: 64, what: "tables in one FROM clause", remedy: IN_STEPS };

pub(crate) const PLAN_DEPTH: Limit = Limit {
    most: 256,
    what: "levels of steps that feed one another (a grouping counts 14, a join or window 3)",
    remedy: IN_STEPS,
};

pub(crate) const MERGED_DEPTH: Limit = Limit {
    most: 192,
    what: "operators applied one to the result of another, across its subqueries",
    remedy: IN_STEPS,
};

pub(crate) const COPIED_TERMS: Limit = Limit {
    most: 50_000,
    what: "terms in a condition, once the columns of its subqueries are written out",
    remedy: IN_STEPS,
};

pub(crate) const COPIED_BYTES: Limit = Limit {
    most: 1 << 30,
    what: "bytes of constants, counting each as often as it is used",
    remedy: "put the large values in a table",
};

pub(crate) const PLAN_STEPS: Limit =
    Limit { most: 8192, what: "steps, counting its views", remedy: IN_STEPS };

pub(crate) const NAME_BYTES: Limit = Limit {
    most: 128,
    what: "bytes in the name of a user, a token, a source or a savepoint",
    remedy: "shorten it",
};

pub(crate) const VIEW_DEPTH: Limit = Limit { most: 32, what: "levels of views", remedy: IN_STEPS };

impl Limit {
    pub fn check(&self, amount: usize) -> Result<()> {
        if amount > self.most { Err(self.exceeded()) } else { Ok(()) }
    }

    pub fn exceeded(&self) -> Error {
        let Self { most, what, remedy } = self;
        Error::invalid(format!("the statement has more than {most} {what}; {remedy}"))
            .because(Cause::TooLarge)
    }
}
