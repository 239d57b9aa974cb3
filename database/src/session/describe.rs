//! Says what a statement takes and gives, without running it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use fulmar_catalog::Version;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::run::without_panics;
use super::{Session, parameters};
use crate::admission::Pool;
use crate::database::Call;
use crate::planning::{Planner, Source};
use crate::stack::poll_with_room;
use crate::statements::{show, vacuum};
use crate::syntax::Statement;
use crate::{Command, Prepared, Result, User};

const CACHE_BYTES_MAX: u64 = 8 << 20;
/// Roughly what an entry takes, and again each of its columns and parameters.
const PART_BYTES: usize = 128;

/// What a statement takes and gives.
#[derive(Debug)]
pub struct Description {
    pub command: Command,
    /// Of `$1`, `$2`, …, or of named parameters in the order of their first use. Where neither a
    /// hint nor the statement decides, it is text.
    pub parameters: Vec<DataType>,
    /// Of the result, given values of those types. It is empty unless the command returns rows.
    pub schema: SchemaRef,
}

/// Drivers describe a statement before each run, so the answers are kept until the catalog changes.
#[derive(Debug)]
pub(crate) struct Descriptions(Cache<Key, (Versions, Arc<Description>), BySize>);

/// Of the catalog that was read and, in a transaction that lags, of the one that has the rights.
type Versions = (Version, Option<Version>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Key {
    text: Arc<str>,
    hints: Vec<Option<DataType>>,
    context: u64,
    /// Rights are in the catalog, so what one user was told holds as long as that does.
    user: Option<User>,
}

#[derive(Clone, Debug)]
struct BySize;

impl Weighter<Key, (Versions, Arc<Description>)> for BySize {
    fn weight(&self, key: &Key, (_, told): &(Versions, Arc<Description>)) -> u64 {
        let parts = 1 + key.hints.len() + told.parameters.len() + told.schema.fields().len();
        (key.text.len() + parts * PART_BYTES) as u64
    }
}

impl Descriptions {
    pub fn new() -> Self {
        let entries = CACHE_BYTES_MAX as usize / (16 * PART_BYTES);
        Self(Cache::with_weighter(entries, CACHE_BYTES_MAX, BySize))
    }
}

impl Session {
    /// The types of a statement's parameters and result. `hints` gives the types of some of the
    /// parameters. It is quick when it is repeated.
    #[inline(never)]
    pub fn describe<'a>(
        &'a self,
        statement: &'a Prepared,
        hints: &'a [Option<DataType>],
    ) -> Call<'a, Arc<Description>> {
        Box::pin(without_panics(async move {
            let command = statement.command();
            if command.controls_transaction() {
                let schema = Arc::new(Schema::empty());
                return Ok(Arc::new(Description { command, parameters: Vec::new(), schema }));
            }
            let (key, version) = self.key_of(&self.planner_for(command).await?, statement, hints);
            let known = self.shared().descriptions.0.get(&key);
            if let Some((_, told)) = known.filter(|(at, _)| *at == version) {
                return Ok(told);
            }
            let text = statement.shared_text();
            let (session, statement) = (self.share(), statement.clone());
            let work = Box::pin(async move {
                let planner = session.planner_for(command).await?.with_samples();
                let (key, version) = session.key_of(&planner, &statement, &key.hints);
                let (told, lasts) =
                    poll_with_room(session.work_out(&planner, &statement, &key.hints)).await?;
                let told = Arc::new(told);
                if lasts {
                    session.shared().descriptions.0.insert(key, (version, told.clone()));
                }
                Ok(told)
            });
            if self.user().is_none() {
                return work.await;
            }
            let supervised = self.supervise_planning(text)?;
            // Planning cannot be interrupted, so it is kept off the threads that serve connections.
            let told = supervised.run(async { Pool::High.spawn(work)?.await? }).await?;
            supervised.forget();
            Ok(told)
        }))
    }

    fn key_of(
        &self,
        planner: &Planner,
        statement: &Prepared,
        hints: &[Option<DataType>],
    ) -> (Key, Versions) {
        let (text, user) = (statement.shared_text().clone(), self.user().cloned());
        let key = Key { text, hints: hints.to_vec(), context: planner.context.id, user };
        (key, (planner.snapshot().catalog_version, planner.standing.rights_version()))
    }

    /// A description, and whether it depends on nothing but the catalog.
    async fn work_out(
        &self,
        planner: &Planner<'_>,
        prepared: &Prepared,
        hints: &[Option<DataType>],
    ) -> Result<(Description, bool)> {
        let hint = |at: usize| hints.get(at).cloned().flatten().filter(|hint| !hint.is_null());
        let mut types: Vec<_> = prepared.positions().map(hint).collect();
        if types.contains(&None) {
            parameters::infer(planner, prepared.clone().parse()?, &mut types).await?;
        }
        let types = types.into_iter().map(|found| found.unwrap_or(DataType::Utf8));
        let types: Vec<_> = types.collect();
        let planner = planner.again(types.iter().map(parameters::sample).collect::<Result<_>>()?);

        let command = prepared.command();
        let schema = match prepared.clone().parse()? {
            Statement::Query(query) => {
                planner.analyze(planner.plan_query(query).await?)?.schema().inner().clone()
            }
            Statement::Vacuum(_) => vacuum::listing(&Default::default())?.schema(),
            Statement::Explain(_) => LogicalPlan::explain_schema(),
            Statement::Show(what) => show::show(self, &planner, what).await?.schema(),
            _ => Arc::new(Schema::new(Vec::from_iter(command.reported().map(|name| {
                let is_text = command == Command::CreateToken;
                Field::new(name, if is_text { DataType::Utf8 } else { DataType::UInt64 }, false)
            })))),
        };

        let listed = (0..prepared.parameter_count()).map(|at| hint(at).unwrap_or(DataType::Utf8));
        let mut parameters: Vec<_> = listed.collect();
        for (at, data_type) in prepared.positions().zip(types) {
            parameters[at] = data_type;
        }
        let lasts = planner.sources().iter().all(|source| matches!(source, Source::Named(_)));
        Ok((Description { command, parameters, schema }, lasts))
    }
}
