//! An open database.

use std::path::Path;
use std::sync::{Arc, Once};
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion::catalog::{CatalogProvider, MemoryCatalogProviderList, TableProvider};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, SessionStateBuilder};
use fulmar_cluster::{Coordinator, Node};
use fulmar_exec::files::{Address, FileReader, ObjectStores};
use fulmar_exec::{ColumnCache, Settings, Storage};
use fulmar_provider::{Batches, Fence, Matching, Requester, Tables, WriteKey, Written};
use fulmar_realtime::{Store, StoreError, StoreOptions, is_log_in_postgres, is_marked_as_database};
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use object_store::ObjectStore;

use crate::access::{self, Passwords};
use crate::activity::Activity;
use crate::admission::{Admission, Pool};
use crate::catalog::{CATALOG, Catalog, StoredSql};
use crate::cluster::Shards;
use crate::large_writes::LargeWrites;
use crate::materialized::ViewPlans;
use crate::memory::{self, QueryMemory};
use crate::plan_cache::PlanCache;
use crate::planning::{Planner, with_checkpoints};
use crate::session::{Conduct, Descriptions};
use crate::settings::{self, Context, Contexts};
use crate::sources::Sources;
use crate::stack::poll_with_room;
use crate::upkeep::Upkeep;
use crate::{Client, Error, LoadOptions, Options, Result, Session, Statistics, cluster};

/// A future that is boxed by a function that is never inlined. An `async fn` is compiled anew in each
/// crate that awaits it, and these would add minutes to every program's build.
pub(crate) type Call<'a, T> = futures::future::BoxFuture<'a, Result<T>>;

/// An open database. Clones share it. It needs a multi-threaded Tokio runtime.
#[derive(Clone, Debug)]
pub struct Database(pub(crate) Arc<Shared>);

#[derive(Debug)]
pub(crate) struct Shared {
    pub address: Address,
    pub options: Options,
    pub tables: Tables,
    pub upkeep: Upkeep,
    pub sources: Sources,
    pub plans: Arc<PlanCache>,
    pub view_plans: ViewPlans,
    /// What a new session starts with.
    pub context: Arc<Context>,
    pub conduct: Conduct,
    pub contexts: Contexts,
    pub descriptions: Descriptions,
    pub activity: Arc<Activity>,
    pub admission: Admission,
    pub large_writes: LargeWrites,
    /// Done at the first session for a client.
    serving: Once,
    pub passwords: Passwords,
    pub fence: Arc<Fence>,
    pub node: Option<Arc<Node>>,
    pub coordinator: Option<Arc<Coordinator>>,
    pub shards: Arc<Shards>,
}

impl Database {
    /// Opens the database in a folder or at an `s3://`, `gs://` or `az://` URL, or makes it.
    pub async fn open(location: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(location, Options::default()).await
    }

    pub async fn open_with(location: impl AsRef<Path>, options: Options) -> Result<Self> {
        Self::start_opening(location.as_ref(), options).await
    }

    #[inline(never)]
    fn start_opening(location: &Path, options: Options) -> Call<'_, Self> {
        Box::pin(Self::open_at(location, options))
    }

    async fn open_at(location: &Path, mut options: Options) -> Result<Self> {
        let mut config = settings::defaults();
        // Each sort sets this much aside for merging, and all of them must leave room to sort in.
        let share = options.memory_limit_bytes as usize / 8 / config.execution.target_partitions;
        let reserve = &mut config.execution.sort_spill_reservation_bytes;
        *reserve = share.min(*reserve);
        let mut conduct = Conduct::default();
        for (name, value) in &options.settings {
            if !conduct.change(name, Some(value), &Conduct::default())? {
                settings::set(&mut config, name, value)?;
            }
        }
        let memory = QueryMemory::new(options.memory_limit_bytes as usize);
        let runtime = RuntimeEnvBuilder::new()
            .with_max_spill_merge_fan_in(
                memory.spills_merged_at_once(config.execution.target_partitions),
            )
            .with_memory_pool(Arc::new(memory))
            // Nothing would tell it that a folder of another session's has changed.
            .with_object_list_cache_limit(0)
            .build_arc()?;

        let address = address_of(location)?;
        options.store.encoding = options.encoding;
        options.upkeep.write = options.write.clone();
        let disk_cache = options.open_disk_cache()?;
        let berth = cluster::bind(&mut options)?;
        let store = open_store(&address, &options).await?;
        let node = match berth {
            Some(berth) => Some(cluster::start(berth, &store, &address, &options).await?),
            None => None,
        };
        let files = FileReader::new(store.objects().clone(), Some(address.clone()));
        let storage = Arc::new(Storage {
            snapshots: store.clone(),
            files: Arc::new(files.with_disk_cache(disk_cache)),
            cache: ColumnCache::new(options.cache_bytes, options.encoding),
            passes: Default::default(),
        });
        let fence = access::fence(&address, &options, storage.files.stores())?;
        let upkeep = Upkeep::start(store.clone(), storage.clone(), options.upkeep.clone());

        let shared = Arc::new_cyclic(|shared| {
            let tables = Tables {
                store,
                storage,
                scan_rules: fulmar_planner_rules::scan_rules().into(),
                planner: Arc::new(StoredSql(shared.clone())),
                write_options: options.write.clone(),
                conversions: Arc::default(),
                requester: Requester::default(),
            };
            let builder = SessionStateBuilder::new_with_default_features()
                .with_config(config.into())
                .with_runtime_env(runtime);
            let catalog = Catalog::new(&tables, shared.clone(), None);
            let context = Context::new(with_checkpoints(install(builder, catalog)).build());
            upkeep.attach(context.clone(), tables.clone(), shared.clone());
            let activity =
                Activity::new(options.admission.slow_query, options.process_memory_limit_bytes);
            let shards = Shards::new(shared.clone(), &options.admission);
            let coordinate = |node| Coordinator::new(node, tables.storage.clone(), shards.clone());
            Shared {
                coordinator: node.clone().map(coordinate),
                shards,
                contexts: Contexts::new(context.clone()),
                serving: Once::new(),
                descriptions: Descriptions::new(),
                admission: Admission::new(&options.admission, &activity),
                large_writes: LargeWrites::new(options.write.logged_bytes_max),
                plans: Arc::new(PlanCache::new()),
                view_plans: ViewPlans::new(),
                passwords: Passwords::new(),
                sources: Sources::start(shared.clone(), &tables.store),
                fence,
                address,
                options,
                tables,
                upkeep,
                context,
                conduct,
                activity,
                node,
            }
        });
        cluster::join(&shared).await?;
        Ok(Self(shared))
    }

    /// A new session, with its own settings. It costs next to nothing.
    pub fn session(&self) -> Session {
        Session::new(self.clone(), None)
    }

    /// A session for a server's client, which is subject to its user's rights and to admission.
    pub fn session_for(&self, client: Client) -> Session {
        // From now on, upkeep gives way too.
        self.0.serving.call_once(|| {
            Pool::start();
            memory::watch(&self.0.activity, self.0.options.process_memory_limit_bytes);
        });
        Session::new(self.clone(), Some(client))
    }

    /// Takes the right to write now, and not at the first write. The writer runs the sources.
    #[inline(never)]
    pub fn become_writer(&self) -> Call<'_, ()> {
        Box::pin(async move {
            self.0.tables.store.become_leader().await?;
            self.0.sources.attend();
            Ok(())
        })
    }

    /// Gives up the right to write, until the next write. This handle runs no more sources. In a
    /// cluster there is a new election, which this node may win.
    #[inline(never)]
    pub fn resign_as_writer(&self) -> Call<'_, ()> {
        Box::pin(async move {
            if self.0.node.is_none() {
                self.0.sources.close().await;
            }
            Ok(self.0.tables.store.resign().await?)
        })
    }

    pub fn statistics(&self) -> Statistics {
        Statistics::of(&self.0)
    }

    /// Refuses clients' new statements, but for such as `COMMIT`. Waits up to `grace` for those
    /// that are running, and then cancels them.
    pub async fn drain(&self, grace: Duration) {
        self.0.node.iter().for_each(|node| node.retire());
        self.0.activity.drain(grace).await;
    }

    /// Adds rows, all or none, matching columns by name. Returns their number once durable.
    pub async fn insert(
        &self,
        table: &str,
        batches: impl IntoIterator<Item = RecordBatch>,
    ) -> Result<u64> {
        let batches: Vec<_> = batches.into_iter().map(Ok).collect();
        Ok(self.insert_batches(table, stream::iter(batches).boxed(), None).await?.rows)
    }

    /// As [`Self::insert`], but a retry with the same idempotency key adds nothing.
    pub async fn insert_once(
        &self,
        table: &str,
        key: &str,
        batches: impl IntoIterator<Item = RecordBatch>,
    ) -> Result<Written> {
        let batches: Vec<_> = batches.into_iter().map(Ok).collect();
        self.insert_batches(table, stream::iter(batches).boxed(), Some(key)).await
    }

    /// As [`Self::insert`], in bounded memory.
    pub async fn insert_stream(&self, table: &str, rows: SendableRecordBatchStream) -> Result<u64> {
        Ok(self.insert_batches(table, rows.boxed(), None).await?.rows)
    }

    #[inline(never)]
    fn insert_batches<'a>(
        &'a self,
        table: &'a str,
        rows: Batches,
        key: Option<&'a str>,
    ) -> Call<'a, Written> {
        Box::pin(async move {
            let key = key.map(|key| WriteKey::of_rows(key.to_owned())).transpose()?;
            let planner = self.planner().await?;
            let table = planner.table(&planner.stored_name(table))?;
            let (tables, rows) = (planner.tables_for(table), self.0.large_writes.in_turn(rows));
            Ok(tables.insert_once(table, rows, Matching::ByName, key.as_ref()).await?)
        })
    }

    /// Copies files (paths, globs, folders or URLs) into a table, which is created if it is
    /// missing. Adds all their rows or none, and returns their number.
    #[inline(never)]
    pub fn load<'a>(
        &'a self,
        table: &'a str,
        sources: &'a [String],
        options: LoadOptions,
    ) -> Call<'a, u64> {
        Box::pin(
            async move { crate::load::load(&self.planner().await?, table, sources, options).await },
        )
    }

    /// Reads files as [`Self::load`] does, for a table of another database, which may be missing.
    /// Gives that table's columns and the rows. A batch lacks the columns that its file lacks.
    #[inline(never)]
    pub fn read_files<'a>(
        &'a self,
        sources: &'a [String],
        table: Option<crate::Existing>,
        options: LoadOptions,
    ) -> Call<'a, (SchemaRef, BoxStream<'static, Result<RecordBatch>>)> {
        Box::pin(async move {
            let planner = self.planner().await?;
            let (schema, rows) = crate::load::read_files(&planner, sources, table, options).await?;
            Ok((schema, rows.map(|batch| Ok(batch?)).boxed()))
        })
    }

    /// One table or view, to register in another DataFusion context.
    #[inline(never)]
    pub fn table<'a>(&'a self, name: &'a str) -> Call<'a, Arc<dyn TableProvider>> {
        Box::pin(async move { poll_with_room(self.planner().await?.provider(name)).await })
    }

    /// As [`Self::table`], as it was at one version. Its scans fail once that has expired.
    #[inline(never)]
    pub fn table_at<'a>(&'a self, name: &'a str, version: u64) -> Call<'a, Arc<dyn TableProvider>> {
        let version = fulmar_catalog::Version(version);
        Box::pin(
            async move { poll_with_room(self.planner().await?.provider_at(name, version)).await },
        )
    }

    /// The schemas `public`, with every table and view, and `system`, to register in another
    /// DataFusion context.
    pub fn catalog(&self) -> Arc<dyn CatalogProvider> {
        Catalog::new(&self.0.tables, Arc::downgrade(&self.0), Some(self.clone()))
    }

    /// Adds the catalog `fulmar`, the planner rules, the functions and the `fulmar.*` settings to
    /// the user's own session. Call it last, just before `build`.
    pub fn install(&self, builder: SessionStateBuilder) -> SessionStateBuilder {
        install(builder, self.catalog())
    }

    /// If this process is the writer, waits until materialized views cover their tables' files.
    /// Failures go to `system.views`. Dropping the future keeps what has been built.
    pub async fn fill_views(&self) {
        self.0.upkeep.fill_views().await;
    }

    /// Stops background work and gives up the right to write. Later calls fail.
    ///
    /// Every acknowledged write is durable without this.
    #[inline(never)]
    pub fn close(&self) -> Call<'_, ()> {
        Box::pin(async move {
            self.0.sources.close().await;
            self.0.upkeep.close().await;
            if let Some(node) = &self.0.node {
                node.leave().await;
            }
            Ok(self.0.tables.store.close().await?)
        })
    }

    /// Plans against the newest version, with the settings that sessions start with.
    pub(crate) async fn planner(&self) -> Result<Planner<'_>> {
        let latest = self.0.tables.store.latest().await?;
        Planner::new(&self.0, self.0.context.clone(), None, Default::default(), latest).await
    }
}

pub(crate) fn address_of(location: &Path) -> Result<Address> {
    let text = location.to_str().ok_or_else(|| {
        Error::invalid(format!("the path {} is not UTF-8; rename it", location.display()))
    })?;
    let address = Address::parse(text)?;
    if let Address::Web(_) = address {
        let remedy = "use a folder, or an s3://, gs:// or az:// URL";
        return Err(Error::unsupported(format!("a database at {address}"), remedy));
    }
    Ok(address)
}

/// As [`open_store`], but it makes no database.
pub(crate) async fn open_existing_store(
    address: &Address,
    options: &Options,
) -> Result<Arc<Store>, StoreError> {
    let (objects, mut options) = (existing_objects(address, options).await?, options.clone());
    // Opening would move the log.
    if options.store.log_url.is_some()
        && !is_log_in_postgres(&objects, &address.to_string()).await?
    {
        options.store.log_url = None;
    }
    open_store(address, &options).await
}

pub(crate) async fn existing_objects(
    address: &Address,
    options: &Options,
) -> Result<Arc<dyn ObjectStore>, StoreError> {
    let objects = objects_at(address, &options.store)?;
    if !is_marked_as_database(&*objects).await? {
        return Err(StoreError::Invalid(format!(
            "there is no database at {address}; check the path"
        )));
    }
    Ok(objects)
}

fn objects_at(
    address: &Address,
    options: &StoreOptions,
) -> Result<Arc<dyn ObjectStore>, StoreError> {
    match options.bucket.clone().filter(|_| !matches!(address, Address::Local(_))) {
        Some(objects) => Ok(objects),
        None => ObjectStores::default()
            .rooted_at(address)
            .map_err(|error| StoreError::Invalid(error.message().into_owned())),
    }
}

async fn open_store(address: &Address, options: &Options) -> Result<Arc<Store>, StoreError> {
    let options = options.store.clone();
    let store = match address {
        Address::Local(folder) => Store::open_folder(folder, options).await?,
        _ => {
            Store::open_bucket(&address.to_string(), objects_at(address, &options)?, options)
                .await?
        }
    };
    crate::lost_history::check(&store, address).await?;
    Ok(store)
}

fn install(
    mut builder: SessionStateBuilder,
    catalog: Arc<dyn CatalogProvider>,
) -> SessionStateBuilder {
    let options = builder.config().get_or_insert_default().options_mut();
    options.extensions.insert(Settings::of(options));
    if options.catalog.default_catalog == CATALOG {
        // `build` would put an empty catalog in the place of ours.
        options.catalog.create_default_catalog_and_schema = false;
    }
    let catalogs =
        builder.catalog_list().get_or_insert_with(|| Arc::new(MemoryCatalogProviderList::new()));
    catalogs.register_catalog(CATALOG.to_owned(), catalog);
    fulmar_planner_rules::install(builder)
}
