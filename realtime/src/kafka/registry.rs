//! Fetches Avro schemas from a registry that has Confluent's interface.

use std::collections::HashMap;
use std::error::Error;
use std::time::Duration;

use itertools::Itertools;
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Identity, StatusCode, Url};
use serde::Deserialize;

use super::{KafkaError, Result, Tls};

const REQUEST_WAIT: Duration = Duration::from_secs(10);
const ANSWER_BYTES_MAX: usize = 8 << 20;
const REFERENCES_MAX: usize = 1000;

/// The registry's codes for a missing subject, version and schema. A bare 404 means a wrong URL.
const NOT_FOUND_CODES: [u32; 3] = [40401, 40402, 40403];

pub struct Registry {
    url: Url,
    login: Option<(String, String)>,
    client: Client,
}

/// A schema's text, and the texts of those that it refers to, by their full names.
pub(super) struct Found {
    pub text: String,
    pub format: Option<String>,
    pub referenced: HashMap<String, String>,
}

#[derive(Deserialize)]
struct Entry {
    schema: String,
    #[serde(rename = "schemaType")]
    format: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

impl Registry {
    /// `login` is a user's name and password.
    pub fn new(url: Url, login: Option<(String, String)>, tls: &Tls) -> Result<Self> {
        let build = || -> Result<Client, Box<dyn Error>> {
            let read = |path: &str| std::fs::read(path).map_err(|it| format!("{path}: {it}"));
            // A redirect could lead outside the allowed paths.
            let mut builder = Client::builder().redirect(Policy::none()).timeout(REQUEST_WAIT);
            if let Some(ca) = &tls.ca {
                let roots = Certificate::from_pem_bundle(&read(ca)?)?.into_iter();
                let trusts_none = builder.tls_built_in_root_certs(false);
                builder = roots.fold(trusts_none, |builder, it| builder.add_root_certificate(it));
            }
            if let Some((certificate, key)) = &tls.identity {
                let both = [read(certificate)?, read(key)?].join(&b'\n');
                builder = builder.identity(Identity::from_pem(&both)?);
            }
            Ok(builder.build()?)
        };
        let client = build().map_err(|error| failure(&url, causes(error.as_ref())))?;
        Ok(Self { url, login, client })
    }

    /// `None` if the registry says that it has no such schema.
    pub(super) async fn fetch(&self, id: u32) -> Result<Option<Found>> {
        let Some(entry) = self.entry(&["schemas", "ids", &id.to_string()]).await? else {
            return Ok(None);
        };
        let (mut wanted, mut referenced) = (entry.references.unwrap_or_default(), HashMap::new());
        // A reference that is left out makes the schema unusable, which its messages then report.
        while let Some(Reference { name, subject, version }) = wanted.pop() {
            if !referenced.contains_key(&name)
                && referenced.len() < REFERENCES_MAX
                && let Some(entry) =
                    self.entry(&["subjects", &subject, "versions", &version.to_string()]).await?
            {
                referenced.insert(name, entry.schema);
                wanted.extend(entry.references.unwrap_or_default());
            }
        }
        Ok(Some(Found { text: entry.schema, format: entry.format, referenced }))
    }

    async fn entry(&self, path: &[&str]) -> Result<Option<Entry>> {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let mut request = self.client.get(url);
        if let Some((username, password)) = &self.login {
            request = request.basic_auth(username, Some(password));
        }
        let unreachable = |error: reqwest::Error| failure(&self.url, causes(&error.without_url()));
        let (mut answer, mut body) = (request.send().await.map_err(unreachable)?, Vec::new());
        while let Some(piece) = answer.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&piece);
            if body.len() > ANSWER_BYTES_MAX {
                return Err(failure(&self.url, format!("it sends over {ANSWER_BYTES_MAX} bytes")));
            }
        }
        let is_missing = || {
            serde_json::from_slice(&body)
                .is_ok_and(|refusal: Refusal| NOT_FOUND_CODES.contains(&refusal.error_code))
        };
        let problem = match answer.status() {
            StatusCode::OK => match serde_json::from_slice(&body) {
                Ok(entry) => return Ok(Some(entry)),
                Err(_) => "its answer is not a schema; check the URL".to_owned(),
            },
            StatusCode::NOT_FOUND if is_missing() => return Ok(None),
            status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                format!("it answers {status}; check `registry_username` and `registry_password`")
            }
            status => format!("it answers {status}"),
        };
        Err(failure(&self.url, problem))
    }
}

fn failure(url: &Url, problem: String) -> KafkaError {
    KafkaError(format!("cannot use the schema registry at {url}: {problem}"))
}

fn causes(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).join(": ")
}
