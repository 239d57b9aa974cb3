//! What `SET` and `SHOW` see.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock};

use arrow::array::timezone::Tz;
use datafusion::common::config::{ConfigEntry, ConfigField, ConfigOptions, ExtensionOptions};
use datafusion::execution::{FunctionRegistry, SessionState, TaskContext};
use fulmar_exec::Settings;
use quick_cache::sync::Cache;

use crate::catalog::CATALOG;
use crate::{Cause, Error, Options, Result};

pub(crate) const TIME_ZONE: &str = "datafusion.execution.time_zone";

/// Each takes about a hundred kilobytes.
const CONTEXTS_MAX: usize = 128;

const VALUE_BYTES_MAX: usize = 256;

/// Memory and tasks are set aside in proportion to these, before any row is read.
const BOUNDED: [(&str, u64); 5] = [
    ("datafusion.execution.batch_size", 1 << 20),
    ("datafusion.execution.target_partitions", 256),
    ("datafusion.execution.planning_concurrency", 256),
    ("datafusion.execution.perfect_hash_join_small_build_threshold", 1 << 24),
    ("datafusion.optimizer.max_passes", 32),
];

/// Settings that statements rely on, or that would have no effect.
const FIXED: [&str; 6] = [
    "datafusion.catalog.",
    "datafusion.runtime.",
    "datafusion.optimizer.skip_failed_rules",
    "datafusion.sql_parser.dialect",
    "datafusion.sql_parser.enable_ident_normalization",
    "datafusion.sql_parser.recursion_limit",
];

/// The settings that are not as Fulmar has them by default. Another node needs no others.
pub(crate) type Choices = Arc<[(String, String)]>;

/// The default of each setting that a session can change.
static DEFAULTS: LazyLock<BTreeMap<String, String>> =
    LazyLock::new(|| chosen(&defaults(), &[""]).into_iter().collect());

/// A session's settings, and all that is derived from them. Sessions share one until they differ,
/// and no statement copies it.
#[derive(Debug)]
pub(crate) struct Context {
    /// No other has had it.
    pub id: u64,
    pub settings: Settings,
    pub state: SessionState,
    pub task: Arc<TaskContext>,
    choices: OnceLock<Choices>,
}

impl Context {
    pub fn new(mut state: SessionState) -> Arc<Self> {
        state.mark_start_execution();
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, settings) = (NEXT_ID.fetch_add(1, Relaxed), Settings::of(state.config_options()));
        Arc::new(Self { id, settings, task: state.task_ctx(), state, choices: OnceLock::new() })
    }

    pub fn options(&self) -> &Arc<ConfigOptions> {
        self.state.config_options()
    }

    pub fn choices(&self) -> &Choices {
        self.choices.get_or_init(|| {
            let all = chosen(self.options(), &[""]).into_iter();
            all.filter(|(name, value)| DEFAULTS.get(name) != Some(value)).collect()
        })
    }

    /// The same, with other options.
    fn with(&self, options: ConfigOptions) -> Result<Arc<Self>> {
        let mut state = self.state.clone();
        *state.config_mut().options_mut() = options;
        // Functions such as `now` keep a copy of the time zone.
        for function in self.state.scalar_functions().values() {
            if let Some(updated) = function.inner().with_updated_config(state.config_options()) {
                state.register_udf(Arc::new(updated))?;
            }
        }
        Ok(Self::new(state))
    }
}

/// The contexts that sessions have had lately. Those with equal settings get the same one, and so
/// share their plans.
#[derive(Debug)]
pub(crate) struct Contexts {
    initial: Arc<Context>,
    /// By the values of all their settings.
    by_values: Cache<Vec<Option<String>>, Arc<Context>>,
    /// By a context's id and a `SET`, which saves listing the settings.
    by_change: Cache<(u64, String, Option<String>), Arc<Context>>,
    /// Those of other nodes' sessions.
    by_choices: Cache<Choices, Arc<Context>>,
}

impl Contexts {
    pub fn new(initial: Arc<Context>) -> Self {
        let (by_values, by_change) = (Cache::new(CONTEXTS_MAX), Cache::new(CONTEXTS_MAX));
        Self { initial, by_values, by_change, by_choices: Cache::new(CONTEXTS_MAX) }
    }

    /// The context that has just these [`Context::choices`], whatever this node was started with.
    pub fn with_choices(&self, choices: &Choices) -> Result<Arc<Context>> {
        if choices == self.initial.choices() {
            return Ok(self.initial.clone());
        }
        self.by_choices.get_or_insert_with(choices, || {
            let mut options = ConfigOptions::clone(self.initial.options());
            for (name, _) in self.initial.choices().iter() {
                match DEFAULTS.get(name) {
                    Some(value) => set(&mut options, name, value)?,
                    None => options.reset(name)?,
                }
            }
            choices.iter().try_for_each(|(name, value)| set(&mut options, name, value))?;
            self.with_options(options)
        })
    }

    fn with_options(&self, options: ConfigOptions) -> Result<Arc<Context>> {
        let values = |options| entries(options).map(|entry| entry.value).collect::<Vec<_>>();
        let wanted = values(&options);
        if wanted == values(self.initial.options()) {
            return Ok(self.initial.clone());
        }
        self.by_values.get_or_insert_with(&wanted, || self.initial.with(options.clone()))
    }

    /// `context` with one setting changed. Without a value, it is as at the start.
    pub fn changed(
        &self,
        context: &Context,
        name: &str,
        value: Option<&str>,
    ) -> Result<Arc<Context>> {
        let change = (context.id, name.to_owned(), value.map(str::to_owned));
        self.by_change.get_or_insert_with(&change, || {
            let mut options = ConfigOptions::clone(context.options());
            match (value, find(self.initial.options(), name)) {
                (Some(value), _) => set(&mut options, name, value)?,
                (None, Ok(ConfigEntry { value: Some(value), .. })) => {
                    set(&mut options, name, &value)?
                }
                (None, initial) => options.reset(&initial?.key)?,
            }
            self.with_options(options)
        })
    }
}

pub(crate) fn defaults() -> ConfigOptions {
    let mut options = ConfigOptions::new();
    options.extensions.insert(Settings::default());
    options.catalog.default_catalog = CATALOG.to_owned();
    options.catalog.create_default_catalog_and_schema = false;
    options.catalog.information_schema = true;
    // Without a zone, TIMESTAMPTZ would mean TIMESTAMP.
    options.execution.time_zone = Some("UTC".to_owned());
    options
}

pub(crate) fn set(options: &mut ConfigOptions, name: &str, value: &str) -> Result<()> {
    if Options::default().entries().any(|(key, ..)| key.eq_ignore_ascii_case(name)) {
        return Err(Error::invalid(format!(
            "`{name}` belongs to the whole database; give it when opening, as in \
             --set {name}={value}"
        )));
    }
    let key = find(options, name)?.key;
    if FIXED.iter().any(|fixed| key.starts_with(fixed)) {
        return Err(Error::unsupported(format!("changing `{key}`"), "leave it as it is"));
    }
    if value.len() > VALUE_BYTES_MAX {
        return Err(Error::invalid(format!("`{key}` takes at most {VALUE_BYTES_MAX} bytes")));
    }
    if let Some((_, most)) = BOUNDED.iter().find(|(bounded, _)| *bounded == key)
        && value.parse::<u64>().is_ok_and(|number| number > *most)
    {
        return Err(Error::invalid(format!("`{key}` can be at most {most}")));
    }
    if key == TIME_ZONE && value.parse::<Tz>().is_err() {
        return Err(Error::invalid(format!(
            "`{value}` is not a time zone; use a name such as 'Europe/Oslo', or an offset such as \
             '+09:00'"
        )));
    }
    let value = match value.to_ascii_lowercase().as_str() {
        "on" => "true",
        "off" => "false",
        _ => value,
    };
    options.set(&key, value).map_err(|cause| {
        Error::invalid(format!("`{key}` cannot be `{value}`: {}", Error::from(cause)))
    })
}

/// The setting that `name` stands for.
pub(crate) fn find(options: &ConfigOptions, name: &str) -> Result<ConfigEntry> {
    let key = match name.to_ascii_lowercase().as_str() {
        "timezone" | "time_zone" => TIME_ZONE.to_owned(),
        other => other.to_owned(),
    };
    entries(options).find(|entry| entry.key == key).ok_or_else(|| {
        Error::invalid(format!("there is no setting `{name}`; SHOW ALL lists the settings"))
            .because(Cause::NoSuchSetting)
    })
}

/// The settings with these prefixes that a session can change, with their values.
pub(crate) fn chosen(options: &ConfigOptions, prefixes: &[&str]) -> Vec<(String, String)> {
    let has = |prefixes: &[&str], key: &str| prefixes.iter().any(|it| key.starts_with(it));
    let chosen = entries(options).filter(|it| has(prefixes, &it.key) && !has(&FIXED, &it.key));
    chosen.filter_map(|entry| Some((entry.key, entry.value?))).collect()
}

/// Every setting of a session, ours first.
pub(crate) fn entries(options: &ConfigOptions) -> impl Iterator<Item = ConfigEntry> {
    let ours = Settings::of(options).entries().into_iter();
    ours.chain(options.entries().into_iter().filter(|entry| entry.key.starts_with("datafusion.")))
}
