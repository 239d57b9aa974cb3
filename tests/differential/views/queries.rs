//! Random views of the events, and queries that are near them: most can use the view, and the rest
//! only just cannot.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::events::WORDS;

/// From fine to coarse, though not each lies within the next.
const BUCKETS: [&str; 14] = [
    "at",
    "date_bin(INTERVAL '30 minutes', at)",
    "date_trunc('hour', at)",
    "date_part('hour', at)",
    "date_bin(INTERVAL '6 hours', at, TIMESTAMP '2001-01-01 02:00:00')",
    "date_trunc('day', at)",
    "CAST(at AS DATE)",
    "date_bin(INTERVAL '1 day', at)",
    "date_trunc('day', at AT TIME ZONE 'Asia/Kolkata')",
    "date_part('dow', at)",
    "date_trunc('week', at)",
    "date_trunc('month', at)",
    "date_part('month', at)",
    "date_trunc('year', at)",
];

/// Where those that views have stand among them.
const VIEW_BUCKETS: [usize; 11] = [1, 2, 2, 2, 4, 5, 5, 5, 6, 10, 11];

/// A dimension, and what else can be told from it: as a key, and as an aggregate.
const DIMENSIONS: [(&str, &str, &[&str]); 5] = [
    ("a", "a % 2", &["sum(a)", "avg(a)", "max(a)", "count(DISTINCT a)", "count(a)"]),
    ("a % 3", "a % 3 = 0", &["sum(a % 3)"]),
    ("b", "upper(b)", &["min(b)", "count(b)"]),
    ("lower(b)", "length(lower(b))", &["max(lower(b))"]),
    ("c", "NOT c", &["count(*) FILTER (WHERE c)", "sum(v) FILTER (WHERE NOT c)"]),
];

/// Calls that a view may have, and another that follows from them. The first three are the merge
/// functions of the aggregating table.
const CALLS: [(&[&str], &str); 10] = [
    (&["sum(v)"], "sum(v) + 1"),
    (&["max(w)"], "max(w) / 2"),
    (&["sum(m)"], "sum(m) * 2"),
    (&["count(*)"], "count(1)"),
    (&["sum(v)", "count(v)"], "avg(v)"),
    (&["sum(f)", "count(f)", "min(f)"], "avg(f)"),
    (&["avg(m)", "avg(w)"], "sum(w)"),
    (&["min(v)", "max(at)", "max(b)"], "min(v) - 1"),
    (&["sum(CAST(w AS BIGINT) * v)"], "sum(CAST(w AS BIGINT) * v) > 0"),
    (&["count(*) FILTER (WHERE v > 500)", "sum(CASE WHEN c THEN v END)"], "count(*)"),
];

/// A view's condition, and one that implies it. The first two are of the aggregating table's key.
const FILTERS: [(&str, &str); 4] =
    [("a < 3", "a < 2"), ("b <> 'a'", "b = 'A'"), ("v > 100", "v > 300"), ("c OR v < 9", "c")];

pub struct View {
    bucket: Option<usize>,
    dimensions: Vec<usize>,
    calls: Vec<usize>,
    filter: Option<usize>,
    /// Otherwise it has all the columns, in another order.
    is_grouped: bool,
}

impl View {
    pub fn draw(random: &mut StdRng, is_keyed: bool) -> Self {
        let (calls, filters) = if is_keyed { (3, 2) } else { (CALLS.len(), FILTERS.len()) };
        let mut some = |of: usize, most: usize| {
            let count = random.random_range(1..=most);
            rand::seq::index::sample(random, of, count).into_vec()
        };
        Self {
            dimensions: some(DIMENSIONS.len(), 2),
            calls: some(calls, calls.min(5)),
            bucket: VIEW_BUCKETS.choose(random).copied().filter(|_| random.random_bool(0.85)),
            filter: random.random_bool(0.25).then(|| random.random_range(0..filters)),
            is_grouped: random.random_bool(0.87),
        }
    }

    pub fn options(&self) -> &'static str {
        if self.is_grouped { "" } else { "WITH (sort_by = 'b, at')" }
    }

    pub fn query(&self) -> String {
        let filter = self.filter.map_or(String::new(), |at| format!("WHERE {}", FILTERS[at].0));
        if !self.is_grouped {
            return format!("SELECT at, a, b, c, v, m FROM t {filter}");
        }
        let dimensions = self.dimensions.iter().map(|&at| DIMENSIONS[at].0);
        let keys = self.bucket.map(|at| BUCKETS[at]).into_iter().chain(dimensions);
        let calls = self.calls.iter().flat_map(|&at| CALLS[at].0).copied();
        grouped(keys.collect(), calls.collect(), &format!("t {filter}"))
    }
}

/// The keys are called `k0`, `k1` and so on, and the calls `n0`, `n1`.
fn grouped(keys: Vec<&str>, calls: Vec<&str>, source: &str) -> String {
    let named = |prefix: &str, exprs: &[&str]| {
        Vec::from_iter(exprs.iter().zip(0..).map(|(expr, n)| format!("{expr} AS {prefix}{n}")))
    };
    let items = [named("k", &keys), named("n", &calls)].concat().join(", ");
    let group_by = if keys.is_empty() { "" } else { "GROUP BY " };
    format!("SELECT {items} FROM {source} {group_by}{}", positions(keys.len()))
}

fn positions(count: usize) -> String {
    Vec::from_iter((1..=count).map(|position| position.to_string())).join(", ")
}

/// Queries from one `shape` differ only in their literals.
pub fn draw(shape: u64, literals: &mut StdRng, views: &[View], moments: &[Vec<String>]) -> String {
    let random = &mut StdRng::seed_from_u64(shape);
    let view = views.choose(random).unwrap();
    Generator { random, literals, view, moments }.query()
}

struct Generator<'a> {
    random: &'a mut StdRng,
    literals: &'a mut StdRng,
    view: &'a View,
    moments: &'a [Vec<String>],
}

impl Generator<'_> {
    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(self.random).unwrap().clone()
    }

    /// One of the view's, or now and then any of `all`.
    fn near(&mut self, own: &[usize], all: usize) -> usize {
        if self.random.random_bool(0.95) {
            self.pick(own)
        } else {
            self.random.random_range(0..all)
        }
    }

    fn query(&mut self) -> String {
        let conditions = self.conditions();
        let filter = format!("WHERE {}", conditions.join(" AND "));
        let filter = if conditions.is_empty() { "" } else { &filter };
        if !self.view.is_grouped {
            let word = WORDS.choose(self.literals).unwrap();
            let rows = format!("(SELECT * FROM t {filter}) WHERE b = '{word}'");
            return self.pick(&[
                format!("SELECT at, a, v FROM {rows}"),
                format!("SELECT at, v FROM {rows} ORDER BY at DESC, v LIMIT 9"),
                format!("SELECT a, sum(m), count(*) FROM {rows} GROUP BY 1"),
            ]);
        }
        let (mut keys, mut source) = (self.keys(), "t".to_owned());
        if self.view.dimensions.contains(&0) && self.random.random_bool(0.4) {
            let kind = self.pick(&["", "", "", "LEFT", "RIGHT", "FULL"]);
            let on = self.pick(&["a = id", "a = id", "a = id AND name <> 'one'", "a < id"]);
            source = self.pick(&[
                format!("t {kind} JOIN d ON {on}"),
                format!("d {kind} JOIN t ON {on}"),
                format!("t {kind} JOIN d ON {on}"),
                "(SELECT * FROM t WHERE a IN (SELECT id FROM d)) t CROSS JOIN d".to_owned(),
            ]);
            keys.extend(self.pick(&[Some("name"), Some("name"), None]));
        }
        let (calls, order) = (self.calls(), positions(keys.len()));
        let query = grouped(keys, calls, &format!("{source} {filter}"));
        match self.random.random_range(0..6) {
            0 if !order.is_empty() => format!("{query} ORDER BY {order} LIMIT 5"),
            1 if !order.is_empty() => format!("{query} ORDER BY {order}"),
            2 => format!("SELECT * FROM ({query}) WHERE n0 IS NOT NULL"),
            _ => query,
        }
    }

    fn keys(&mut self) -> Vec<&'static str> {
        let mut keys = Vec::new();
        if let Some(own) = self.view.bucket.filter(|_| self.random.random_bool(0.7)) {
            let coarser = self.random.random_range(own..BUCKETS.len());
            keys.push(BUCKETS[self.near(&[own, coarser, coarser], BUCKETS.len())]);
        }
        for _ in 0..self.random.random_range(0..3) {
            let (own, derived, _) = DIMENSIONS[self.near(&self.view.dimensions, DIMENSIONS.len())];
            let key = self.pick(&[own, own, derived]);
            keys.extend(Some(key).filter(|key| !keys.contains(key)));
        }
        keys
    }

    fn calls(&mut self) -> Vec<&'static str> {
        let calls = (0..self.random.random_range(1..4)).map(|_| {
            let (own, derived) = CALLS[self.near(&self.view.calls, CALLS.len())];
            match self.random.random_range(0..10) {
                0 => {
                    let dimension = self.pick(&self.view.dimensions);
                    self.pick(DIMENSIONS[dimension].2)
                }
                1..4 => derived,
                _ => self.pick(own),
            }
        });
        calls.collect()
    }

    fn conditions(&mut self) -> Vec<String> {
        let mut conditions = Vec::new();
        if let Some(at) = self.view.filter {
            let (own, narrower) = FILTERS[at];
            conditions.push(format!("({})", self.pick(&[own, own, own, own, narrower, "true"])));
        }
        if self.random.random_bool(if self.view.bucket.is_some() { 0.7 } else { 0.1 }) {
            conditions.push(self.range());
        }
        if self.random.random_bool(0.5) {
            let own = DIMENSIONS[self.near(&self.view.dimensions, DIMENSIONS.len())].0;
            let [x, y] = [(); 2].map(|()| match own {
                "b" | "lower(b)" => format!("'{}'", WORDS.choose(self.literals).unwrap()),
                "c" => self.literals.random::<bool>().to_string(),
                _ => self.literals.random_range(0..5).to_string(),
            });
            conditions.push(self.pick(&[
                format!("{own} = {x}"),
                format!("{own} >= {x}"),
                format!("{own} IN ({x}, {y})"),
                format!("({own} <> {x} OR {own} IS NULL)"),
            ]));
        }
        conditions
    }

    /// Each run of one shape may have ends that are aligned, or ragged, or the wrong way round.
    fn range(&mut self) -> String {
        let mut ends = [(); 2].map(|()| {
            self.moments.choose(self.literals).unwrap().choose(self.literals).unwrap().as_str()
        });
        if self.literals.random_bool(0.9) {
            ends.sort();
        }
        let [from, to] = ends;
        let unit = self.pick(&["hour", "day", "month"]);
        let subject =
            self.pick(&["at", "at", "at", "at", &format!("date_trunc('{unit}', at)")]).to_owned();
        let (lower, upper) = (self.pick(&[">=", ">=", ">"]), self.pick(&["<", "<", "<="]));
        let both = format!("{subject} {lower} '{from}' AND {subject} {upper} '{to}'");
        self.pick(&[
            both.clone(),
            both.clone(),
            both.clone(),
            format!("NOT ({both})"),
            format!("({both} OR at IS NULL)"),
            format!("{subject} {lower} '{from}'"),
            format!("'{to}' {lower} {subject}"),
            format!("{subject} BETWEEN '{from}' AND '{to}'"),
            format!("{subject} = '{from}'"),
        ])
    }
}
