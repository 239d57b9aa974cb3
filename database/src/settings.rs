//! What `SET` and `SHOW` see.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use arrow::array::timezone::Tz;
use datafusion::common::config::{
    ConfigEntry, ConfigExtension, ConfigField, ConfigOptions, ExtensionOptions,
};
use datafusion::execution::{FunctionRegistry, SessionState, TaskContext};
use fulmar_exec::Settings;

use crate::catalog::CATALOG;
use crate::{Error, Options, Result};

const TIME_ZONE: &str = "datafusion.execution.time_zone";

/// Settings that statements rely on, or that would have no effect.
const FIXED: [&str; 6] = [
    "datafusion.catalog.",
    "datafusion.runtime.",
    "datafusion.optimizer.skip_failed_rules",
    "datafusion.sql_parser.dialect",
    "datafusion.sql_parser.enable_ident_normalization",
    "datafusion.sql_parser.recursion_limit",
];

/// A session's settings, and all that is derived from them. Sessions share one until they differ,
/// and no statement copies it.
#[derive(Debug)]
pub(crate) struct Context {
    /// No other has had it.
    pub id: u64,
    pub settings: Settings,
    pub state: SessionState,
    pub task: Arc<TaskContext>,
}

impl Context {
    pub fn new(mut state: SessionState) -> Arc<Self> {
        state.mark_start_execution();
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, settings) = (NEXT_ID.fetch_add(1, Relaxed), Settings::of(state.config_options()));
        Arc::new(Self { id, settings, task: state.task_ctx(), state })
    }

    pub fn options(&self) -> &Arc<ConfigOptions> {
        self.state.config_options()
    }

    /// The same, with one setting changed.
    pub fn with(&self, name: &str, value: &str) -> Result<Arc<Self>> {
        let mut state = self.state.clone();
        set(state.config_mut().options_mut(), name, value)?;
        // Functions such as `now` keep a copy of the time zone.
        for function in self.state.scalar_functions().values() {
            if let Some(updated) = function.inner().with_updated_config(state.config_options()) {
                state.register_udf(Arc::new(updated))?;
            }
        }
        Ok(Self::new(state))
    }

    /// The same, with one setting as it is in `initial`.
    pub fn with_reset(&self, name: &str, initial: &Self) -> Result<Arc<Self>> {
        match find(initial.options(), name)? {
            ConfigEntry { value: Some(value), .. } => self.with(name, &value),
            ConfigEntry { key, .. } => {
                let mut state = self.state.clone();
                state.config_mut().options_mut().reset(&key)?;
                Ok(Self::new(state))
            }
        }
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
    if Options::default().sizes().iter().any(|(size, ..)| size.eq_ignore_ascii_case(name)) {
        return Err(Error::invalid(format!(
            "`{name}` belongs to the whole database; give it when opening, as in \
             --set {name}={value}"
        )));
    }
    let key = find(options, name)?.key;
    if FIXED.iter().any(|fixed| key.starts_with(fixed)) {
        return Err(Error::unsupported(format!("changing `{key}`"), "leave it as it is"));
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
    })
}

/// Every setting of a session, ours first.
pub(crate) fn entries(options: &ConfigOptions) -> impl Iterator<Item = ConfigEntry> {
    let ours = Settings::of(options).entries().into_iter().map(|entry| {
        let name = entry.key.rsplit('.').next().unwrap_or_default();
        ConfigEntry { key: format!("{}.{name}", Settings::PREFIX), ..entry }
    });
    ours.chain(options.entries().into_iter().filter(|entry| entry.key.starts_with("datafusion.")))
}
