//! Paths and URLs, and the object stores behind them.

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use datafusion::common::{Result, exec_datafusion_err, exec_err};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::client::{HttpClient, HttpConnector};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::http::HttpBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore};
use parking_lot::Mutex;
use reqwest::redirect::{Attempt, Policy};
use url::Url;

/// Where a file or folder is. Its text parses back to the same address.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Address {
    /// An absolute path.
    Local(PathBuf),
    /// `s3://bucket` and `logs/a.parquet`. A key is literal: `%`, `?` and `#` escape nothing.
    Bucket { bucket: String, key: String },
    /// An `http://` or `https://` URL.
    Web(Url),
}

impl Address {
    /// Reads a URL, or a path, which may start at the working folder or at `~`.
    pub fn parse(text: &str) -> Result<Self> {
        let url = || Url::parse(text).map_err(|e| exec_datafusion_err!("{text} is no URL: {e}"));
        let is_scheme = |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let Some((scheme, rest)) = text.split_once("://").filter(|(word, _)| is_scheme(word))
        else {
            return Self::local(text);
        };
        let scheme = match scheme.to_ascii_lowercase().as_str() {
            "http" | "https" => return Ok(Self::Web(url()?)),
            "file" => {
                let path = percent_encoding::percent_decode_str(rest).decode_utf8_lossy();
                return Self::local(path.strip_prefix("localhost").unwrap_or(&path));
            }
            "s3" | "s3a" => "s3",
            "gs" | "gcs" => "gs",
            "az" | "azure" => "az",
            "abfs" | "abfss" => "abfss",
            _ => {
                return exec_err!(
                    "cannot reach {text}: use a path, or an s3://, gs://, az:// or https:// URL"
                );
            }
        };
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        if name.is_empty() {
            return exec_err!("{text} names no bucket; write {scheme}://bucket/key");
        }
        let key = key.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/");
        Ok(Self::Bucket { bucket: format!("{scheme}://{name}"), key })
    }

    fn local(text: &str) -> Result<Self> {
        let path = match text.strip_prefix("~/").zip(std::env::home_dir()) {
            Some((rest, home)) => home.join(rest),
            None => PathBuf::from(text),
        };
        let path = std::path::absolute(path);
        Ok(Self::Local(path.map_err(|e| exec_datafusion_err!("`{text}` is no path: {e}"))?))
    }

    /// The names that lead from `folder` down to this, if any do. Links are not followed.
    pub fn beneath(&self, folder: &Self) -> Option<&std::path::Path> {
        match (self, folder) {
            (Self::Local(path), Self::Local(folder)) => path.strip_prefix(folder).ok(),
            (Self::Bucket { bucket, key }, Self::Bucket { bucket: other, key: folder })
                if bucket == other =>
            {
                std::path::Path::new(key).strip_prefix(folder).ok()
            }
            _ => (self == folder).then_some("".as_ref()),
        }
    }

    /// The address with links resolved in as much of it as exists.
    #[must_use]
    pub fn with_links_resolved(&self) -> Self {
        let Self::Local(path) = self else { return self.clone() };
        let resolved = path.ancestors().find_map(|existing| {
            let rest = path.strip_prefix(existing).ok()?;
            Some(existing.canonicalize().ok()?.iter().chain(rest).collect())
        });
        resolved.map_or_else(|| self.clone(), Self::Local)
    }

    /// The file or folder `name` within this folder.
    #[must_use]
    pub fn join(&self, name: &str) -> Self {
        let mut joined = self.clone();
        match &mut joined {
            Self::Local(path) => path.push(name),
            Self::Bucket { key, .. } if key.is_empty() => key.push_str(name),
            Self::Bucket { key, .. } => key.extend(["/", name]),
            Self::Web(url) => url.set_path(&format!("{}/{name}", url.path().trim_end_matches('/'))),
        }
        joined
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Local(path) => path.display().fmt(f),
            Self::Bucket { bucket, key } => write!(f, "{bucket}/{key}"),
            Self::Web(url) => url.fmt(f),
        }
    }
}

/// One client for each bucket or web site, made on first use with the environment's credentials.
#[derive(Debug, Default)]
pub struct ObjectStores {
    clients: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
    web: OnceLock<WebClient>,
}

impl ObjectStores {
    /// Uses `store` for a bucket, written like `s3://name`, in place of the environment's client.
    pub fn register(&self, bucket: &str, store: Arc<dyn ObjectStore>) {
        self.clients.lock().insert(bucket.to_owned(), store);
    }

    /// Has web servers' redirects followed only to where `admits` says. Call it once, before use.
    pub fn limit_redirects(
        &self,
        admits: impl Fn(&Address) -> bool + Send + Sync + 'static,
    ) -> Result<()> {
        let follow = move |attempt: Attempt| match admits(&Address::Web(attempt.url().clone())) {
            true => Policy::default().redirect(attempt),
            false => attempt.stop(),
        };
        // The time-outs are those of object_store's own client.
        let client = reqwest::Client::builder()
            .redirect(Policy::custom(follow))
            .connect_timeout(Duration::from_secs(5))
            .timeout(Duration::from_secs(30));
        let client = client.build().map_err(|e| exec_datafusion_err!("cannot use the web: {e}"))?;
        self.web.get_or_init(|| WebClient(HttpClient::new(client)));
        Ok(())
    }

    /// The store that holds `address`, and its path there.
    pub fn resolve(&self, address: &Address) -> Result<(Arc<dyn ObjectStore>, Path)> {
        let (site, path) = match address {
            Address::Local(path) => ("file://".to_owned(), Path::from_absolute_path(path)),
            Address::Bucket { bucket, key } => (bucket.clone(), Path::parse(key)),
            Address::Web(url) => {
                // The client keeps its URL's query, which may hold a signature.
                let mut site = url.clone();
                site.set_path("");
                (site.into(), Path::from_url_path(url.path()))
            }
        };
        let unreachable =
            |e: &dyn fmt::Display| exec_datafusion_err!("cannot reach {address}: {e}");
        let path = path.map_err(|error| unreachable(&error))?;
        let mut clients = self.clients.lock();
        if !clients.contains_key(&site) {
            let client = connect(&site, self.web.get()).map_err(|error| unreachable(&error))?;
            clients.insert(site.clone(), client);
        }
        Ok((clients[&site].clone(), path))
    }

    /// A store whose root is the folder at `address`.
    pub fn rooted_at(&self, address: &Address) -> Result<Arc<dyn ObjectStore>> {
        let (store, prefix) = self.resolve(address)?;
        Ok(Arc::new(PrefixStore::new(store, prefix)))
    }
}

#[derive(Clone, Debug)]
struct WebClient(HttpClient);

impl HttpConnector for WebClient {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

fn connect(site: &str, web: Option<&WebClient>) -> object_store::Result<Arc<dyn ObjectStore>> {
    Ok(match site.split_once("://").map_or(site, |(scheme, _)| scheme) {
        "file" => Arc::new(LocalFileSystem::new()),
        "s3" => Arc::new(AmazonS3Builder::from_env().with_url(site).build()?),
        "gs" => Arc::new(GoogleCloudStorageBuilder::from_env().with_url(site).build()?),
        "az" | "abfss" => Arc::new(MicrosoftAzureBuilder::from_env().with_url(site).build()?),
        scheme => {
            let options = ClientOptions::new().with_allow_http(scheme == "http");
            let builder = HttpBuilder::new().with_url(site).with_client_options(options);
            Arc::new(match web {
                Some(web) => builder.with_http_connector(web.clone()).build()?,
                None => builder.build()?,
            })
        }
    })
}
