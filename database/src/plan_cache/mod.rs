//! Plans a shape of query once, and runs it for any values.
//!
//! ```text
//! SELECT sum(plays) FROM daily WHERE video = 7 AND day > '2026-01-01' LIMIT 5
//! SELECT sum(plays) FROM daily WHERE video = $1 AND day > $2 LIMIT 5
//! ```
//!
//! A literal is lifted into a parameter only where its value can decide neither a type nor the
//! plan (`places`). Every other literal is part of what the plan is kept under, with the session's
//! settings. A plan is made the second time that it is needed, and whatever goes wrong on the way
//! sends the query down the ordinary path, which reports it.

mod clock;
mod finish;
mod headings;
mod history;
mod instance;
mod lifts;
mod outline;
mod page;
mod places;
mod runner;
mod shape;
mod slots;
mod sources;
mod template;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use datafusion::execution::SendableRecordBatchStream;
use fulmar_exec::CacheStatistics;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use self::lifts::Lifts;
pub(crate) use self::outline::Outline;
use self::shape::{Key, Shape};
use self::template::{Refusal, Template};
use crate::planning::Planner;
use crate::syntax::{self, Statement, Tokens};

/// A plan takes memory roughly in step with its text, so the cache is bounded by that of its keys.
const KEY_BYTES_MAX: u64 = 1 << 20;
const KEY_OVERHEAD_BYTES: u64 = 256;

/// Longer statements are seldom repeated, and slow to tell apart.
const TOKENS_MAX: usize = 20_000;

pub(crate) struct PlanCache {
    entries: Cache<Key, Entry, ByKey>,
    queries: AtomicU64,
    hits: AtomicU64,
}

#[derive(Clone)]
enum Entry {
    /// For a shape.
    Lifts(Arc<Lifts>),
    /// This and the rest are for a shape and the literals that it does not lift.
    SeenOnce,
    Planned(Arc<Template>),
    Unfit,
}

#[derive(Clone)]
struct ByKey;

impl Weighter<Key, Entry> for ByKey {
    fn weight(&self, key: &Key, _: &Entry) -> u64 {
        KEY_OVERHEAD_BYTES + key.bytes() as u64
    }
}

impl PlanCache {
    pub fn new() -> Self {
        let entries = Cache::with_weighter(
            (KEY_BYTES_MAX / KEY_OVERHEAD_BYTES) as usize,
            KEY_BYTES_MAX,
            ByKey,
        );
        Self { entries, queries: AtomicU64::new(0), hits: AtomicU64::new(0) }
    }

    pub fn statistics(&self) -> CacheStatistics {
        let hits = self.hits.load(Relaxed);
        CacheStatistics {
            capacity_bytes: self.entries.capacity(),
            used_bytes: self.entries.weight(),
            entries: self.entries.len() as u64,
            hits,
            misses: self.queries.load(Relaxed).saturating_sub(hits),
        }
    }

    /// Starts the statement, if it is a query that has been seen before in some form.
    pub async fn run(
        &self,
        planner: &Planner<'_>,
        text: &str,
        tokens: &Tokens,
    ) -> Option<SendableRecordBatchStream> {
        if !planner.context.settings.plan_cache || tokens.list.len() > TOKENS_MAX {
            return None;
        }
        let shape = Shape::of(tokens, planner)?;
        self.queries.fetch_add(1, Relaxed);
        let query = || match syntax::parse_tokens(text, tokens.clone()) {
            Ok(Statement::Query(query)) if !query.names_depend_on_values => Some(query),
            _ => None,
        };
        let Some(Entry::Lifts(mut lifts)) = self.entries.get(&shape.key) else {
            if shape.literals.is_empty() {
                self.entries.insert(shape.key_with(&[]), Entry::SeenOnce);
            }
            let lifts = Arc::new(Lifts::on_first_sight(&shape));
            return self.note(shape.key, Entry::Lifts(lifts));
        };
        if lifts.each.len() < shape.literals.len() {
            lifts = self.learn(&shape, lifts.with(places::liftable(&mut query()?, &shape)));
        }
        let mut key = shape.key_with(&lifts.each);
        let mut entry = self.entries.get(&key);
        if !matches!(entry, Some(Entry::Planned(_)))
            && let Some(more) = lifts.after_seeing(&shape)
        {
            lifts = self.learn(&shape, more);
            (key, entry) = (shape.key_with(&lifts.each), Some(Entry::SeenOnce));
        }
        let template = match entry {
            Some(Entry::Planned(template)) if template.sources.are_current(planner) => template,
            Some(Entry::Planned(_) | Entry::SeenOnce) => {
                match Box::pin(Template::plan(planner, &query, &shape, &lifts)).await {
                    Ok(template) => {
                        let template = Arc::new(template);
                        self.entries.insert(key, Entry::Planned(template.clone()));
                        template
                    }
                    Err(Refusal::Unfit) => return self.note(key, Entry::Unfit),
                    Err(Refusal::Failed) => return None,
                    Err(Refusal::Lifts(fewer)) => {
                        self.learn(&shape, lifts.with(fewer));
                        return None;
                    }
                }
            }
            Some(Entry::Unfit) => return None,
            Some(Entry::Lifts(_)) | None => return self.note(key, Entry::SeenOnce),
        };
        if !planner.may_read(&template.sources.reads) {
            return None;
        }
        planner.revisit(&template.sources.reads).await.ok()?;
        let rows = template.start(planner, &shape, &lifts.each).await?;
        self.hits.fetch_add(1, Relaxed);
        Some(rows)
    }

    fn learn(&self, shape: &Shape, lifts: Lifts) -> Arc<Lifts> {
        let lifts = Arc::new(lifts);
        self.entries.insert(shape.key.clone(), Entry::Lifts(lifts.clone()));
        self.entries.insert(shape.key_with(&lifts.each), Entry::SeenOnce);
        lifts
    }

    fn note<T>(&self, key: Key, entry: Entry) -> Option<T> {
        self.entries.insert(key, entry);
        None
    }
}

impl fmt::Debug for PlanCache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.statistics().fmt(f)
    }
}
