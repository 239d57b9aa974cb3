//! Transactions move amounts from one table to another, and no reader sees the total change.
//!
//! ```text
//! BEGIN
//! UPDATE accounts SET amount = amount - 40 WHERE id = 2
//! INSERT INTO totals VALUES (2, 40, 1 << 5)      the sixth transfer
//! COMMIT
//! ```
//!
//! The bits tell which transfers a read has seen, and so what every amount in it must be. Meanwhile
//! `totals` may aggregate, `accounts` has a materialized view, and both change their types.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, SystemTime};

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::Int64Type;
use fulmar::{Cause, Database, Error, ErrorKind, Result, Session};
use futures::FutureExt;
use futures::future::{join_all, join3};

use super::clients::{CLOCK_MARGIN, Clients, ERASE};
use super::model::Verdict;
use super::process::INJECTED;
use super::table::execute;

const ACCOUNTS: i64 = 4;
const OPENING: i64 = 1000;

const OPERATIONS: [&str; 11] = [
    "CHECKPOINT",
    "CHECKPOINT",
    "OPTIMIZE TABLE accounts",
    "OPTIMIZE TABLE totals",
    "REFRESH MATERIALIZED VIEW sides",
    "ALTER TABLE accounts ALTER COLUMN amount TYPE BIGINT",
    "ALTER TABLE accounts ALTER COLUMN amount TYPE INT USING amount + 0",
    "ALTER TABLE accounts ALTER COLUMN amount TYPE INT USING amount + 0",
    "ALTER TABLE totals ALTER COLUMN amount TYPE BIGINT",
    "VACUUM",
    ERASE,
];

/// Each gives its own number, an id, and a value. `@` stands for `AS OF`.
const QUERIES: [&str; 5] = [
    "SELECT 0, id, CAST(amount AS BIGINT) FROM accounts @",
    "SELECT 1, id, sum(amount) FROM totals @ GROUP BY id",
    "SELECT 2, id, sum(bits) FROM totals @ GROUP BY id",
    "SELECT 3, side, amount FROM sides @",
    "SELECT 4, id % 2, sum(amount) FROM accounts @ GROUP BY id % 2",
];

/// The value for each query and id.
type Answer = BTreeMap<(i64, i64), i64>;

#[derive(Clone, Debug)]
struct Transfer {
    account: i64,
    amount: i64,
    ticks: Range<u64>,
    /// `None` if it was refused.
    verdict: Option<Verdict>,
}

/// What a read is asked to show.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    Now,
    Version(u64),
    Time(SystemTime),
}

/// A moment that can be asked for again. Its version was still the newest at `elapsed`.
#[derive(Clone, Copy, Debug)]
struct Bookmark {
    moment: Moment,
    elapsed: Duration,
    tick: u64,
}

#[derive(Debug)]
struct Read {
    moment: Moment,
    /// Unless it read the past.
    ticks: Option<Range<u64>>,
    /// When its moment was first seen.
    since_tick: u64,
    outcome: Result<Answer>,
}

pub struct Ledger<'a> {
    clients: &'a Clients<'a>,
    transfers: RefCell<Vec<Transfer>>,
    bookmarks: RefCell<Vec<Bookmark>>,
    reads: RefCell<Vec<Read>>,
}

impl<'a> Ledger<'a> {
    pub fn new(clients: &'a Clients<'a>) -> Self {
        let (transfers, bookmarks, reads) = Default::default();
        Self { clients, transfers, bookmarks, reads }
    }

    pub async fn create(&self) {
        let key = "WITH (key = 'id', merge = 'amount sum, bits sum')";
        let key = self.clients.world.pick(&["", key, key]);
        for sql in [
            format!(
                "CREATE TABLE IF NOT EXISTS accounts (id BIGINT, amount INT) AS \
                 SELECT value, {OPENING} FROM range({ACCOUNTS})"
            ),
            format!("CREATE TABLE IF NOT EXISTS totals (id BIGINT, amount INT, bits BIGINT) {key}"),
            "CREATE MATERIALIZED VIEW IF NOT EXISTS sides AS \
             SELECT id % 2 AS side, sum(amount) AS amount FROM accounts GROUP BY id % 2"
                .to_owned(),
        ] {
            self.clients.insist(&sql).await;
        }
    }

    pub async fn work(&self) {
        let repeat = async |is_writer: bool| {
            for _ in 0..5 {
                self.clients.pause().await;
                let slot = self.clients.world.within(0..self.clients.cluster.size());
                if is_writer { self.transfer().await } else { self.read_something(slot).await }
            }
        };
        let (writers, readers) = ([true; 3].map(repeat), [false; 3].map(repeat));
        join3(join_all(writers), join_all(readers), self.clients.operate(&OPERATIONS, 6)).await;
    }

    /// Once the faults have stopped, every process reads the present and each bookmark.
    pub async fn read_all(&self) {
        for slot in 0..self.clients.cluster.size() {
            assert!(self.read(slot, None).await, "reading does not recover");
        }
        let bookmarks = self.bookmarks.borrow().clone();
        for bookmark in bookmarks {
            let slot = self.clients.world.within(0..self.clients.cluster.size());
            assert!(self.read(slot, Some(bookmark)).await, "{bookmark:?} cannot be read");
        }
    }

    async fn transfer(&self) {
        let (clients, world) = (self.clients, self.clients.world);
        clients.replace_a_frozen_leader().await;
        let (account, amount) = (world.within(0..ACCOUNTS), world.within(1..50));
        // The transfer's commit is later than this whatever the clocks say, and so settles it.
        let (time, elapsed) = (world.now() - CLOCK_MARGIN, world.elapsed());
        let (number, tick) = (self.transfers.borrow().len(), world.tick());
        let begun = Transfer { account, amount, ticks: tick..u64::MAX, verdict: None };
        self.transfers.borrow_mut().push(begun);
        let mut statements = vec![
            format!("UPDATE accounts SET amount = amount - {amount} WHERE id = {account}"),
            format!("INSERT INTO totals VALUES ({account}, {amount}, {})", 1_i64 << number),
        ];
        statements.rotate_left(world.within(0..2));
        let verdict = clients.transact(statements).await;
        let transfer = &mut self.transfers.borrow_mut()[number];
        (transfer.ticks.end, transfer.verdict) = (world.tick(), verdict);
        let earliest = self.bookmarks.borrow().first().map(|first| first.elapsed);
        // Until a read has succeeded, the tables may be too new for that time.
        if matches!(verdict, Some(Verdict::Acknowledged(_)))
            && earliest.is_some_and(|earliest| earliest + 2 * CLOCK_MARGIN < elapsed)
        {
            let (moment, elapsed) = (Moment::Time(time), elapsed - 2 * CLOCK_MARGIN);
            self.bookmarks.borrow_mut().push(Bookmark { moment, elapsed, tick });
        }
    }

    async fn read_something(&self, slot: usize) {
        let (world, bookmarks) = (self.clients.world, self.bookmarks.borrow().clone());
        let looks_back = !bookmarks.is_empty() && world.chance(0.5);
        self.read(slot, looks_back.then(|| world.pick(&bookmarks))).await;
    }

    /// Reads with one query or with several, and returns whether no fault kept it from an outcome.
    async fn read(&self, slot: usize, bookmark: Option<Bookmark>) -> bool {
        let (clients, world) = (self.clients, self.clients.cluster.site.world.clone());
        let moment = bookmark.map_or(Moment::Now, |bookmark| bookmark.moment);
        let (is_one_query, uses_setting) = (world.chance(0.5), world.chance(0.3));
        let (first, clause) = match moment {
            Moment::Now => ((!is_one_query).then(|| "BEGIN".to_owned()), String::new()),
            Moment::Version(at) if uses_setting => {
                (Some(format!("SET fulmar.version = {at}")), String::new())
            }
            Moment::Version(at) => (None, format!("VERSION AS OF {at}")),
            Moment::Time(at) => {
                let micros = at.duration_since(SystemTime::UNIX_EPOCH).unwrap().as_micros();
                (None, format!("TIMESTAMP AS OF to_timestamp_micros({micros})"))
            }
        };
        let queries = QUERIES.map(|query| query.replace('@', &clause));
        let queries = if is_one_query { vec![queries.join(" UNION ALL ")] } else { queries.into() };
        let what = format!("read {moment:?} in {} after {first:?}", queries.len());
        let (tick, elapsed, pause_max) = (world.tick(), world.elapsed(), clients.pause_max / 2);
        let dawdle = move || world.sleep(world.some_time(pause_max));
        let work = move |db: Database| async move {
            match answer(&db.session(), first, queries, dawdle).await {
                Err(error) if !is_refusal(&error) => Err(error),
                outcome => Ok(outcome),
            }
        };
        let Some(Ok(outcome)) = clients.call(slot, &what, move |db| work(db).boxed()).await else {
            return false;
        };
        let (mut moment, ticks) = (moment, bookmark.is_none().then(|| tick..clients.world.tick()));
        match (&outcome, bookmark) {
            (Ok((version, _)), None) => {
                moment = Moment::Version(*version);
                self.bookmarks.borrow_mut().push(Bookmark { moment, elapsed, tick });
            }
            (Err(error), Some(bookmark)) if error.cause() == Cause::VersionExpired => {
                assert!(clients.may_have_expired(bookmark.elapsed), "{bookmark:?}: {error}");
                return true;
            }
            _ => {}
        }
        let since_tick = bookmark.map_or(tick, |bookmark| bookmark.tick);
        let outcome = outcome.map(|(_, answer)| answer);
        self.reads.borrow_mut().push(Read { moment, ticks, since_tick, outcome });
        true
    }

    /// What was seen up to `last_relapse` may have been taken back by a power cut.
    pub fn check(&self, last_relapse: u64) {
        let (transfers, reads) = (self.transfers.borrow(), self.reads.borrow());
        let reads = Vec::from_iter(reads.iter().filter(|read| read.since_tick > last_relapse));
        for read in &reads {
            let answer = read.outcome.as_ref().unwrap_or_else(|_| panic!("refused: {read:?}"));
            let bits: i64 =
                answer.iter().filter(|((query, _), _)| *query == 2).map(|it| it.1).sum();
            let is_seen = |number: usize| bits >> number & 1 == 1;
            assert_eq!(*answer, expected(&transfers, is_seen), "{read:?} of {transfers:?}");
            for (number, Transfer { ticks, verdict, .. }) in transfers.iter().enumerate() {
                let (is_done, may_be_done) = (
                    matches!(verdict, Some(Verdict::Acknowledged(_)))
                        && read.ticks.as_ref().is_some_and(|read| ticks.end < read.start),
                    verdict.is_some()
                        && read.ticks.as_ref().is_none_or(|read| ticks.start < read.end),
                );
                let is_right = if is_seen(number) { may_be_done } else { !is_done };
                assert!(is_right, "transfer {number} in {read:?} of {transfers:?}");
            }
            let first = reads.iter().find(|other| other.moment == read.moment).unwrap();
            assert_eq!(first.outcome.as_ref().ok(), Some(answer), "{read:?} has changed");
        }
    }
}

/// The answer once just these transfers have been made.
fn expected(transfers: &[Transfer], is_made: impl Fn(usize) -> bool) -> Answer {
    let mut answer = Answer::new();
    let mut add = |query, id, amount| *answer.entry((query, id)).or_default() += amount;
    let made = transfers.iter().enumerate().filter(|(number, _)| is_made(*number));
    for (number, transfer) in made.clone() {
        add(1, transfer.account, transfer.amount);
        add(2, transfer.account, 1 << number);
    }
    let taken = made.map(|(_, transfer)| (transfer.account, -transfer.amount));
    for (id, amount) in (0..ACCOUNTS).map(|id| (id, OPENING)).chain(taken) {
        [(0, id), (3, id % 2), (4, id % 2)]
            .into_iter()
            .for_each(|(query, id)| add(query, id, amount));
    }
    answer
}

/// Runs `first` and then the queries, and also gives the version that the last one read.
async fn answer<F: Future<Output = ()>>(
    session: &Session,
    first: Option<String>,
    queries: Vec<String>,
    dawdle: impl Fn() -> F,
) -> Result<(u64, Answer)> {
    if let Some(first) = first {
        execute(session, &first).await?;
    }
    let (mut version, mut answer) = (0, Answer::new());
    for query in queries {
        let rows = session.sql(&query).await?;
        version = rows.version().unwrap();
        dawdle().await;
        for batch in rows.into_batches().await? {
            let columns = [0, 1, 2].map(|at| batch.column(at).as_primitive::<Int64Type>());
            for row in 0..batch.num_rows() {
                let [query, id, value] = columns.map(|column| column.value(row));
                assert_eq!(answer.insert((query, id), value), None, "{query}, {id} is doubled");
            }
        }
    }
    Ok((version, answer))
}

/// Whether it is about what was asked for, and not about a fault.
fn is_refusal(error: &Error) -> bool {
    error.kind() == ErrorKind::Invalid && !error.to_string().contains(INJECTED)
}
