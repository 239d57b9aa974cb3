//! Random queries over a table called `t`.

mod panels;

use datafusion::arrow::array::Array;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::util::display::array_value_to_string;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

pub use self::panels::{panel, risky};
use super::tables::{Kind, Table};

/// Queries from one `shape` differ only in their literals.
pub fn draw(shape: u64, literals: &mut StdRng, table: &Table) -> String {
    Generator { random: &mut StdRng::seed_from_u64(shape), literals, table, listed: false }.query()
}

/// A condition, and a column with a value of its own type.
pub fn draw_change(literals: &mut StdRng, table: &Table) -> (String, usize, String) {
    let random = &mut StdRng::seed_from_u64(literals.random());
    let depth = random.random_range(0..3);
    let mut generator = Generator { random, literals, table, listed: false };
    let (index, _, _) = generator.ordered_column();
    let literal = generator.literal(index);
    let value = generator.pick(&[literal.as_str(), literal.as_str(), "NULL"]);
    let value = format!("arrow_cast({value}, '{}')", table.rows.column(index).data_type());
    (generator.condition(depth), index, value)
}

/// A select list, whose items are called `a0`, `a1` and so on for the prefix `a`.
fn named(exprs: Vec<String>, prefix: &str) -> String {
    let items = exprs.iter().zip(0..).map(|(expr, n)| format!("{expr} AS {prefix}{n}"));
    Vec::from_iter(items).join(", ")
}

struct Generator<'a> {
    random: &'a mut StdRng,
    literals: &'a mut StdRng,
    table: &'a Table,
    /// Stock DataFusion merges two lists on one column wrongly, so a query gets one.
    listed: bool,
}

impl Generator<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(self.random).unwrap().clone()
    }

    fn several(&mut self, most: usize, one: fn(&mut Self) -> String) -> Vec<String> {
        (0..self.random.random_range(1..=most)).map(|_| one(self)).collect()
    }

    /// A column's index, name and kind.
    fn column(&mut self) -> (usize, String, Kind) {
        let index = self.random.random_range(0..self.table.kinds.len());
        (index, format!("c{index}"), self.table.kinds[index])
    }

    fn query(&mut self) -> String {
        let filter = match self.random.random_range(0..6) {
            0 => String::new(),
            depth => format!("WHERE {}", self.condition(depth / 2)),
        };
        let calls = named(self.several(4, Self::aggregate), "a");
        match self.random.random_range(0..15) {
            13 | 14 => self.union(&filter, &calls),
            9 | 10 => self.join(&filter),
            11 => {
                let ((index, c, _), operator) =
                    (self.ordered_column(), self.pick(&["=", "<", ">="]));
                let (inner, value) = (self.pick(&["min", "max"]), self.literal(index));
                let and = self.pick(&["AND", "AND", "OR"]);
                format!(
                    "SELECT {calls} FROM t WHERE {c} {operator} (SELECT {inner}({c}) FROM t {filter}) {and} {c} <> {value}"
                )
            }
            12 => {
                let [a, b, d] = [(); 3].map(|()| self.literals.random_range(0..5));
                format!(
                    "SELECT c1, count(*) * {a}, CASE WHEN c1 > {} THEN {b} END AS k FROM t {filter}
                     GROUP BY c1 HAVING count(*) > {d} + 1",
                    self.literal(1)
                )
            }
            0 => format!("SELECT {} FROM t {filter}", named(self.several(2, Self::key), "k")),
            1 => {
                let (order, limit) = (self.pick(&["", "DESC", "NULLS FIRST"]), self.pick(&[1, 10]));
                let first = self.pick(&["c0", "c1", "c2"]);
                format!(
                    "SELECT c0, c1, c2 FROM t {filter} ORDER BY {first} {order}, 1, 2, 3 LIMIT {limit}"
                )
            }
            2 => format!(
                "SELECT {calls} FROM t WHERE c0 IN (SELECT c0 FROM t {filter} ORDER BY c2, c0 LIMIT 5)"
            ),
            3 | 4 => format!("SELECT {calls} FROM t {filter}"),
            5 => format!(
                "SELECT c0, {} AS k, {calls} FROM t {filter} GROUP BY 1, 2",
                self.pick(&["c1", "c2", "1 + 1"])
            ),
            _ => {
                let mut keys = self.several(3, Self::key);
                keys.sort();
                keys.dedup();
                let positions = ["1", "2", "3"][..keys.len()].join(", ");
                format!("SELECT {}, {calls} FROM t {filter} GROUP BY {positions}", named(keys, "k"))
            }
        }
    }

    /// Neither floats nor lists.
    fn ordered_column(&mut self) -> (usize, String, Kind) {
        let mut columns = std::iter::repeat_with(|| self.column());
        columns.find(|(_, _, kind)| !matches!(kind, Kind::Float | Kind::List)).unwrap()
    }

    /// An aggregate of several branches, one of which has a constant for a column.
    fn union(&mut self, filter: &str, calls: &str) -> String {
        let constant = format!("arrow_cast(1, '{}') AS c0", self.table.rows.column(0).data_type());
        let mut branches = vec![
            format!("SELECT *, 'first' AS side FROM t {filter}"),
            format!("SELECT * REPLACE ({constant}), 'second' FROM t WHERE {}", self.test()),
        ];
        branches.extend(self.pick(&[
            None,
            Some("SELECT *, c1 AS side FROM t".to_owned()),
            Some("SELECT *, 'numbered' FROM t QUALIFY rank() OVER (ORDER BY c0) = 1".to_owned()),
        ]));
        let (rows, key) = (branches.join(" UNION ALL "), self.key());
        self.pick(&[
            format!("SELECT {calls} FROM ({rows})"),
            format!("SELECT {key} AS k, {calls} FROM ({rows}) GROUP BY 1"),
            format!("SELECT side, {key} AS k, {calls} FROM ({rows}) GROUP BY 1, 2 ORDER BY 1"),
            format!("SELECT c0, c1 FROM ({rows}) ORDER BY 1, 2 LIMIT 7"),
        ])
    }

    fn join(&mut self, filter: &str) -> String {
        let ((_, c, _), limit) = (self.ordered_column(), self.pick(&[3, 40, 400]));
        let few = format!(
            "(SELECT DISTINCT {c} AS k, c0 AS o FROM t {filter} ORDER BY 1, 2 LIMIT {limit})"
        );
        let on = format!("k = {c}{}", self.pick(&["", "", " AND o = c0"]));
        let kind = self.pick(&["", "", "LEFT", "RIGHT", "FULL"]);
        let calls = "count(*), count(k), count(c1), min(c2)";
        self.pick(&[
            format!("SELECT {calls} FROM {few} f {kind} JOIN t ON {on}"),
            format!("SELECT {calls} FROM t {kind} JOIN {few} f ON {on}"),
            format!("SELECT k, o FROM {few} f LEFT ANTI JOIN t ON {on} AND c2 IS NULL"),
            format!("SELECT count(*) FROM t LEFT ANTI JOIN {few} f ON {on}"),
        ])
    }

    /// A literal of the column's own type, which one of its rows holds unless all are null.
    fn literal(&mut self, index: usize) -> String {
        let array = self.table.rows.column(index);
        let value = array.slice(self.literals.random_range(0..array.len()), 1);
        let text = |array: &dyn Array| array_value_to_string(array, 0).unwrap();
        let plain = self.random.random_bool(0.7);
        let inner = match self.table.kinds[index] {
            Kind::Text => return format!("'{}'", text(&value)),
            Kind::Boolean => return self.random.random::<bool>().to_string(),
            _ if value.is_null(0) => "1".to_owned(),
            Kind::Integer | Kind::Float | Kind::Decimal if plain => return text(&value),
            Kind::Date | Kind::Time if plain => return format!("'{}'", text(&value)),
            Kind::Time => text(&cast(&value, &DataType::Int64).unwrap()),
            _ => format!("'{}'", text(&value)),
        };
        format!("arrow_cast({inner}, '{}')", array.data_type())
    }

    fn condition(&mut self, depth: usize) -> String {
        if depth == 0 {
            return self.test();
        }
        let (a, b) = (self.condition(depth - 1), self.condition(depth - 1));
        match self.random.random_range(0..8) {
            0..3 => format!("({a} AND {b})"),
            3..5 => format!("({a} OR {b})"),
            5 => format!("NOT ({a} OR {b})"),
            6 => format!("NOT ({a} AND {b})"),
            _ => format!("CASE WHEN {a} THEN {b} ELSE {} END", self.test()),
        }
    }

    fn test(&mut self) -> String {
        let (index, c, kind) = self.column();
        let not = self.pick(&["", "", "NOT "]);
        if kind == Kind::List {
            let [a, b] = [(); 2].map(|()| self.literals.random_range(0..14));
            return self.pick(&[
                format!("{not}array_has({c}, {a})"),
                format!("{not}({a} = ANY({c}))"),
                format!("{not}array_has_any({c}, [{a}, {b}])"),
                format!("{not}array_has_all({c}, [{a}, {b}])"),
                format!("cardinality({c}) > 2"),
            ]);
        }
        let [a, b, d, e] = [(); 4].map(|()| self.literal(index));
        let operator = self.pick(&["=", "=", "<>", "<", "<=", ">", ">="]);
        match (self.random.random_range(0..10), kind) {
            (0, _) => format!("{c} IS {not}NULL"),
            (1, _) => format!("{c} {not}BETWEEN {a} AND {b}"),
            (2, _) if !std::mem::replace(&mut self.listed, true) => {
                format!("{c} {not}IN ({a}, {b}, {d}, {e})")
            }
            (3, _) => format!("({c} IS {not}DISTINCT FROM {a})"),
            (4 | 5, Kind::Text) => {
                format!(
                    "{c} {not}LIKE '{}'",
                    ["a%", "%1", "ab_1%", "%", "é%", "%b%", "%11%", "%b 1%2"]
                        .choose(self.literals)
                        .unwrap()
                )
            }
            (6, Kind::Text) => format!("lower(coalesce({c}, c1)) {operator} {a}"),
            (8, Kind::Integer) => format!("{c} {operator} {}.5", self.literals.random_range(-3..9)),
            (4 | 5, Kind::Integer) => format!("{c} % 3 {operator} 1"),
            (6, Kind::Integer) => format!("{c} {operator} c0"),
            (9, Kind::Integer) => format!("CAST({c} AS BIGINT) * 3 - c0 {operator} {a}"),
            (4 | 5, Kind::Decimal) => format!("{c} * c0 {operator} {a}"),
            (4 | 5, Kind::Time) => format!("date_part('hour', {c}) {operator} 9"),
            (6, Kind::Time) => {
                format!("date_trunc('hour', {c}) {operator} date_trunc('hour', {a})")
            }
            (4..7, Kind::Boolean) => format!("{not}{c}"),
            (7, _) => format!("{a} {operator} {c}"),
            _ => format!("{c} {operator} {a}"),
        }
    }

    fn key(&mut self) -> String {
        let (_, c, kind) = self.column();
        match kind {
            Kind::Text => self.pick(&[c.clone(), c.clone(), format!("upper(left({c}, 2))")]),
            Kind::Integer => self.pick(&[c.clone(), c.clone(), format!("{c} % 5")]),
            Kind::Time => {
                let unit = self.pick(&["minute", "hour", "day", "week", "month"]);
                let stride = self.pick(&["7 minutes", "1 hour", "2 days"]);
                self.pick(&[
                    format!("date_trunc('{unit}', {c})"),
                    format!("date_part('{unit}', {c})"),
                    format!("date_bin(INTERVAL '{stride}', {c})"),
                    format!("date_bin(INTERVAL '{stride}', {c}, TIMESTAMP '2001-01-01 00:00:20')"),
                    format!("CAST({c} AS DATE)"),
                ])
            }
            _ => c,
        }
    }

    fn aggregate(&mut self) -> String {
        let (_, c, kind) = self.column();
        let numeric = matches!(kind, Kind::Integer | Kind::Float | Kind::Decimal);
        let call = match self.random.random_range(0..13) {
            12 => self.pick(&[
                "sum(-3)".to_owned(),
                format!("sum(CASE WHEN {c} IS NOT NULL THEN 1 END)"),
                format!("sum(CASE WHEN {c} IS NOT NULL THEN 2 ELSE 0 END)"),
            ]),
            0 | 1 => "count(*)".to_owned(),
            2 => format!("count({c})"),
            3 => format!("sum(CASE WHEN {} THEN 1 ELSE 0 END)", self.test()),
            _ if kind == Kind::List => format!("sum(cardinality({c}))"),
            4 | 5 if numeric => format!("sum({c})"),
            6 if numeric => format!("avg({c})"),
            7 if kind == Kind::Integer => format!("var({c} % 100)"),
            7 if numeric => format!("{}({c})", self.pick(&["var_pop", "stddev"])),
            8 if kind == Kind::Integer => format!("sum(CAST({c} AS BIGINT) * 2 + c0)"),
            8 if kind == Kind::Decimal => format!("sum({c} * (c0 % 9) - {c} * 3)"),
            10 if numeric => {
                format!("{}(CASE WHEN {} THEN {c} END)", self.pick(&["sum", "min"]), self.test())
            }
            9 if kind != Kind::Float => return format!("count(DISTINCT {c})"),
            _ => format!("{}({c})", self.pick(&["min", "max"])),
        };
        if self.random.random_bool(0.15) {
            format!("{call} FILTER (WHERE {})", self.test())
        } else {
            call
        }
    }
}
