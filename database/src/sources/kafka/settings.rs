//! A source's options: what each means, and whether the user may give it.

use std::time::Duration;

use arrow::datatypes::DataType;
use fulmar_catalog::{SourceOptions, Table};
use fulmar_exec::files::{Address, position_of};
use fulmar_formats::TextOptions;
use fulmar_realtime::kafka::{Connection, Registry, Sasl, Tls};
use url::{Host, Url};

use crate::planning::Planner;
use crate::sources::BROKER_SCHEME;
use crate::{Error, ErrorKind, Result};

const PLAIN: [&str; 12] = [
    "kafka",
    "topic",
    "format",
    "commit_interval",
    "check_crcs",
    "tls",
    "sasl_mechanism",
    "sasl_username",
    "sasl_password",
    "schema_registry",
    "registry_username",
    "registry_password",
];
const FILES: [&str; 8] = [
    "tls_ca",
    "tls_cert",
    "tls_key",
    "sasl_password_file",
    "registry_ca",
    "registry_cert",
    "registry_key",
    "registry_password_file",
];
const FOR_JSON: [&str; 3] = ["date_format", "time_zone", "null"];
const COLUMNS: [(&str, Detail); 4] = [
    ("key_column", Detail::Key),
    ("partition_column", Detail::Partition),
    ("offset_column", Detail::Offset),
    ("timestamp_column", Detail::Time),
];
const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// Short enough not to be noticed, and long enough to keep a trickle from taking a core.
const COMMIT_INTERVAL: Duration = Duration::from_millis(10);
const COMMIT_INTERVAL_MAX: Duration = Duration::from_secs(60);

/// A part of a message other than its payload.
#[derive(Clone, Copy)]
pub(super) enum Detail {
    Key,
    Partition,
    Offset,
    Time,
}

/// Options that are known to make sense together.
pub(super) struct Settings {
    options: SourceOptions,
    brokers: Vec<String>,
    /// For Avro. Without one, messages are JSON.
    registry: Option<Url>,
    pub text: TextOptions,
    pub commit_interval: Duration,
}

/// The options to store, if they suit the table and lie within what the user may reach.
pub(in crate::sources) fn checked(
    planner: &Planner,
    mut options: SourceOptions,
    table: &Table,
) -> Result<SourceOptions> {
    let fence = planner.requester().fence;
    for (name, path) in options.0.iter_mut().filter(|(name, _)| FILES.contains(&name.as_str())) {
        let address = Address::parse(path)?;
        fence.iter().try_for_each(|fence| fence.check(&address, path))?;
        // The process that runs the source may have another working folder.
        *path = match address {
            Address::Local(file) if file.is_file() => file.display().to_string(),
            _ => {
                return Err(Error::invalid(format!("`{name}` must name a local file that exists")));
            }
        };
    }
    let settings = Settings::new(&options)?;
    if let Some(fence) = fence {
        settings.check_brokers(&planner.database.options.allowed_paths)?;
        let mut registry = settings.registry.iter();
        registry.try_for_each(|url| fence.check(&Address::Web(url.clone()), url.as_str()))?;
    }
    settings.details(table)?;
    // These read the files, but connect to nothing.
    settings.connection()?;
    settings.registry().map_err(|error| Error::invalid(error.to_string()))?;
    Ok(options)
}

impl Settings {
    pub fn new(options: &SourceOptions) -> Result<Self> {
        check_names(options)?;
        let brokers = required(options, "kafka", "'host:9092'")?.split(',').map(|text| {
            broker(text.trim())
                .ok_or_else(|| takes("kafka", "host:port, or several between commas"))
        });
        let brokers = brokers.collect::<Result<_>>()?;
        let topic = required(options, "topic", "'clicks'")?;
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if topic.len() > 249 || !topic.bytes().all(is_legal) {
            return Err(takes("topic", "one name of up to 249 letters, digits, `.`, `_` and `-`"));
        }
        let (registry, misplaced) = match options.get("format").unwrap_or("json") {
            format if format.eq_ignore_ascii_case("json") => {
                (None, options.0.keys().find(|name| name.contains("registry")))
            }
            format if format.eq_ignore_ascii_case("avro") => {
                let url = registry(required(options, "schema_registry", "'https://host:8081'")?)?;
                (Some(url), options.0.keys().find(|name| FOR_JSON.contains(&name.as_str())))
            }
            _ => return Err(takes("format", "json or avro")),
        };
        if let Some(name) = misplaced {
            let message = format!("the option `{name}` is for the other format; leave it out");
            return Err(Error::invalid(message));
        }
        let mut text = TextOptions::default();
        for name in FOR_JSON {
            options.get(name).map(|value| text.set(name, value)).transpose()?;
        }
        let interval = options.get("commit_interval");
        let commit_interval = interval.map_or(Ok(COMMIT_INTERVAL), humantime::parse_duration).ok();
        let commit_interval = commit_interval.filter(|time| *time <= COMMIT_INTERVAL_MAX);
        let commit_interval = commit_interval
            .ok_or_else(|| takes("commit_interval", "a time of up to a minute, such as 200ms"))?;
        Ok(Self { options: options.clone(), brokers, registry, text, commit_interval })
    }

    /// Files are read anew each time, so that they can be replaced.
    pub fn connection(&self) -> Result<Connection> {
        let tls = self.tls("tls")?;
        let has_files = tls.ca.is_some() || tls.identity.is_some();
        let tls = match self.flag("tls")? {
            None => has_files.then_some(tls),
            Some(true) => Some(tls),
            Some(false) if !has_files => None,
            Some(false) => return Err(takes("tls", "true, since a certificate is given")),
        };
        let mechanism = self.options.get("sasl_mechanism").map(|given| {
            let known = MECHANISMS.into_iter().find(|it| it.eq_ignore_ascii_case(given));
            known.ok_or_else(|| takes("sasl_mechanism", &MECHANISMS.join(" or ")))
        });
        let sasl = match (mechanism.transpose()?, self.login("sasl")?) {
            (None, None) => None,
            (Some(_), None) => return Err(together("sasl_mechanism", "sasl_username")),
            (mechanism, Some((username, password))) => {
                Some(Sasl { mechanism: mechanism.unwrap_or("PLAIN"), username, password })
            }
        };
        let topic = self.options.get("topic").unwrap_or_default().to_owned();
        let checks_crcs = self.flag("check_crcs")?.unwrap_or(false);
        Ok(Connection { brokers: self.brokers.clone(), topic, checks_crcs, tls, sasl })
    }

    pub fn registry(&self) -> Result<Option<Registry>> {
        let Some(url) = self.registry.clone() else { return Ok(None) };
        Ok(Some(Registry::new(url, self.login("registry")?, &self.tls("registry")?)?))
    }

    /// The positions of the columns that take parts of the message other than its payload.
    pub fn details(&self, table: &Table) -> Result<Vec<(usize, Detail)>> {
        let (schema, mut details) = (table.definition.schema(), Vec::<(usize, _)>::new());
        for (option, detail) in COLUMNS {
            let Some(name) = self.options.get(option) else { continue };
            let position = position_of(schema.fields(), name).filter(|position| {
                let of = schema.field(*position).data_type();
                let fits = match detail {
                    Detail::Key => !of.is_nested(),
                    Detail::Partition | Detail::Offset => of.is_integer(),
                    Detail::Time => matches!(of, DataType::Timestamp(..)),
                };
                fits && details.iter().all(|(taken, _)| taken != position)
            });
            let position = position.ok_or_else(|| {
                let table = &table.name;
                takes(option, &format!("a column of `{table}` that is free and of a fitting type"))
            })?;
            details.push((position, detail));
        }
        Ok(details)
    }

    fn check_brokers(&self, allowed: &[String]) -> Result<()> {
        let allowed = allowed.iter().filter_map(|path| path.strip_prefix(BROKER_SCHEME));
        let allowed: Vec<_> = allowed.filter_map(|it| broker(it.trim_end_matches('/'))).collect();
        let Some(outside) = self.brokers.iter().find(|it| !allowed.contains(it)) else {
            return Ok(());
        };
        let remedy = format!("start it with --allow-path {BROKER_SCHEME}{outside}");
        let message = format!("this server does not allow the broker {outside}; {remedy}");
        Err(Error::new(ErrorKind::Forbidden, message))
    }

    fn flag(&self, name: &str) -> Result<Option<bool>> {
        let given = self.options.get(name).map(|text| text.to_ascii_lowercase().parse());
        given.transpose().map_err(|_| takes(name, "true or false"))
    }

    fn tls(&self, prefix: &str) -> Result<Tls> {
        let [ca, certificate, key] = ["ca", "cert", "key"].map(|name| format!("{prefix}_{name}"));
        let get = |name: &str| self.options.get(name).map(str::to_owned);
        if get(&certificate).is_some() != get(&key).is_some() {
            return Err(together(&certificate, &key));
        }
        Ok(Tls { ca: get(&ca), identity: get(&certificate).zip(get(&key)) })
    }

    fn login(&self, prefix: &str) -> Result<Option<(String, String)>> {
        let names = ["username", "password", "password_file"].map(|it| format!("{prefix}_{it}"));
        match names.each_ref().map(|name| self.options.get(name)) {
            [None, None, None] => Ok(None),
            [Some(user), Some(password), None] => Ok(Some((user.into(), password.into()))),
            [Some(user), None, Some(file)] => match std::fs::read_to_string(file) {
                Ok(text) => Ok(Some((user.into(), text.trim_end_matches(['\r', '\n']).into()))),
                Err(error) => Err(Error::invalid(format!("cannot read {file}: {error}"))),
            },
            _ => {
                let [user, password, file] = names;
                Err(Error::invalid(format!("give `{user}` with one of `{password}` and `{file}`")))
            }
        }
    }
}

fn check_names(options: &SourceOptions) -> Result<()> {
    let others = COLUMNS.map(|(name, _)| name);
    let known: Vec<_> = PLAIN.into_iter().chain(others).chain(FILES).chain(FOR_JSON).collect();
    match options.0.keys().find(|name| !known.contains(&name.as_str())) {
        None => Ok(()),
        Some(name) => Err(Error::invalid(format!(
            "a source has no option `{name}`; it has start, dead_letters, {}",
            known.join(", ")
        ))),
    }
}

/// `host:port`, spelled in one way.
fn broker(text: &str) -> Option<String> {
    let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
        Some((host, port)) => (host, port.parse::<u16>().ok()?),
        None => (text, 9092),
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:[]".contains(&byte);
    let host = Host::parse(host).ok().filter(|_| host.bytes().all(is_plain))?;
    Some(format!("{host}:{port}"))
}

fn registry(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && (url.username(), url.password(), url.query()) == ("", None, None)
    };
    let wanted = "an http or https URL without a query; a login goes in `registry_username`";
    Url::parse(text).ok().filter(is_plain).ok_or_else(|| takes("schema_registry", wanted))
}

fn required<'a>(options: &'a SourceOptions, name: &str, example: &str) -> Result<&'a str> {
    let missing = || Error::invalid(format!("a source needs an option such as {name} = {example}"));
    options.get(name).ok_or_else(missing)
}

/// It does not quote the value, which may be a password in the wrong place.
fn takes(name: &str, wanted: &str) -> Error {
    Error::invalid(format!("the option `{name}` takes {wanted}"))
}

fn together(one: &str, other: &str) -> Error {
    Error::invalid(format!("the options `{one}` and `{other}` go together; give both"))
}
