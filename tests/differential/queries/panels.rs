//! Queries such as a dashboard's panels send: mostly tests of equality and ranges, joined by `AND`.

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Generator, Kind, Table, named};

/// Panels of one `shape` differ only in their literals.
pub fn panel(shape: u64, literals: &mut StdRng, table: &Table) -> String {
    Generator { random: &mut StdRng::seed_from_u64(shape), literals, table, listed: false }.panel()
}

/// It fails if one of the rows that it keeps has a certain value, and so only for some literals.
pub fn risky(shape: u64, literals: &mut StdRng, table: &Table) -> String {
    Generator { random: &mut StdRng::seed_from_u64(shape), literals, table, listed: false }.risky()
}

impl Generator<'_> {
    fn panel(&mut self) -> String {
        let mut tests = self.several(3, Self::slice);
        if self.random.random_bool(0.25) {
            tests.push(self.condition(1));
        }
        let rows = format!("FROM t WHERE {}", tests.join(" AND "));
        let calls = named(self.several(3, Self::total), "a");
        let (key, limit) = (self.key(), self.literals.random_range(1..40));
        match self.random.random_range(0..9) {
            0..3 => format!("SELECT {calls} {rows}"),
            3..5 => format!("SELECT {key} AS k, {calls} {rows} GROUP BY 1"),
            5 => format!("SELECT c0 % 3 AS j, {key} AS k, {calls} {rows} GROUP BY 1, 2"),
            6 => {
                format!("SELECT c1, count(*) {rows} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT {limit}")
            }
            7 => format!("SELECT c0, c1, c2 {rows} ORDER BY 3 DESC, 1, 2 LIMIT {limit}"),
            // Which rows a limit keeps is not defined, but their number is.
            _ => format!("SELECT count(c0 IS NULL) FROM (SELECT c0 {rows} LIMIT 30)"),
        }
    }

    fn risky(&mut self) -> String {
        let (slice, quotient) =
            (self.slice(), format!("100 / (CAST(c0 AS BIGINT) - ({}))", self.literal(0)));
        self.pick(&[
            format!("SELECT sum({quotient}) FROM t WHERE {slice}"),
            format!("SELECT count(*) FROM t WHERE {slice} AND {quotient} > 1"),
            format!("SELECT count(*) FILTER (WHERE {quotient} > 1) FROM t WHERE {slice}"),
            format!("SELECT {quotient} AS k, count(*) FROM t WHERE {slice} GROUP BY 1"),
        ])
    }

    fn slice(&mut self) -> String {
        let (index, c, _) = self.unlisted_column();
        let [a, b, d] = [(); 3].map(|()| self.literal(index));
        let (above, below) = (self.pick(&[">", ">="]), self.pick(&["<", "<="]));
        match self.random.random_range(0..12) {
            0..3 => format!("{c} = {a}"),
            3 | 4 => format!("{c} {above} {a}"),
            5 => format!("{c} {below} {a}"),
            6 => format!("{c} {above} {a} AND {c} {below} {b}"),
            7 | 8 => format!("{c} IN ({a}, {b}, {d})"),
            9 => format!("{c} <> {a}"),
            10 => format!("({c} IS NULL OR {c} = {a})"),
            _ => format!("{c} IS {}NULL", self.pick(&["", "NOT "])),
        }
    }

    /// Mostly without literals, so that queries of one shape have the same calls.
    fn total(&mut self) -> String {
        let (_, c, kind) = self.unlisted_column();
        let function = match kind {
            Kind::Float | Kind::Decimal => self.pick(&["sum", "avg", "var", "min", "max"]),
            Kind::Integer => self.pick(&["sum", "sum", "avg", "min", "max", "count"]),
            _ => self.pick(&["count", "min", "max"]),
        };
        match self.random.random_range(0..8) {
            0 => "count(*)".to_owned(),
            1 => self.aggregate(),
            2 => format!("{function}({c}) FILTER (WHERE c1 IS NOT NULL)"),
            _ => format!("{function}({c})"),
        }
    }

    fn unlisted_column(&mut self) -> (usize, String, Kind) {
        std::iter::repeat_with(|| self.column()).find(|(_, _, kind)| *kind != Kind::List).unwrap()
    }
}
