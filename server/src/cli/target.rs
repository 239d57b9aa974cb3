//! Where statements run: in this process, or on a server.

use std::path::PathBuf;

use clap::Args;
use fulmar_database::{Database, Error, LoadOptions, Session};

use super::remote::{Login, Remote};
use super::{Failure, Location, Result, Settings, upload};
use crate::flight::Answer;

#[derive(Args)]
pub(super) struct Target {
    /// A folder, or an s3://, gs:// or az:// URL. A missing database is created
    #[arg(long, env = "FULMAR_DB", required_unless_present = "connect")]
    db: Option<PathBuf>,
    /// A server's HTTP or Flight address, such as http://localhost:7480, in place of --db.
    /// May be repeated, for other servers of the same database to turn to
    #[arg(long, env = "FULMAR_CONNECT", value_name = "URL", hide_env_values = true)]
    #[arg(value_delimiter = ' ')]
    connect: Vec<String>,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten)]
    login: Login,
}

pub(super) enum Link {
    Local(Database, Session),
    Remote(Remote),
}

impl Link {
    pub async fn sql(&self, text: &str) -> Result<Answer, Error> {
        match self {
            Self::Local(_, session) => Ok(session.sql(text).await?.into()),
            Self::Remote(remote) => remote.sql(text).await,
        }
    }

    pub async fn load(
        &self,
        table: &str,
        files: &[String],
        how: LoadOptions,
    ) -> Result<u64, Error> {
        match self {
            Self::Local(database, _) => database.load(table, files, how).await,
            Self::Remote(remote) => upload::load(remote, table, files, how).await,
        }
    }

    /// Makes sure that a statement whose future was dropped has stopped.
    pub async fn cancel(&self) {
        if let Self::Remote(remote) = self {
            remote.cancel().await;
        }
    }
}

impl Target {
    /// Opens a session for `work`, and closes it whatever the outcome.
    pub async fn using<T>(self, work: impl AsyncFnOnce(&Link) -> Result<T>) -> Result<T> {
        let Self { mut db, connect, settings, login } = self;
        let mut connect = Some(connect).filter(|urls| !urls.is_empty());
        // A flag outranks the other's variable.
        if db.is_some() && connect.is_some() {
            db.take_if(|db| std::env::var_os("FULMAR_DB").is_some_and(|it| it == db.as_os_str()));
            connect.take_if(|urls| {
                std::env::var("FULMAR_CONNECT").is_ok_and(|it| it == urls.join(" "))
            });
        }
        match (db, connect) {
            (Some(db), None) => {
                let location = Location { db, settings };
                let link = |database: &Database| Link::Local(database.clone(), database.session());
                location.using(async |database| work(&link(database)).await).await
            }
            (None, Some(urls)) => {
                let remote = Remote::connect(&urls, &login).await?;
                let link = Link::Remote(remote.clone());
                let outcome = async {
                    for (name, value) in &settings.set {
                        link.sql(&set_statement(name, value)?).await?;
                    }
                    work(&link).await
                };
                let outcome = outcome.await;
                remote.close().await;
                outcome
            }
            _ => Err(Failure::Other("give --db or --connect, not both".to_owned())),
        }
    }
}

fn set_statement(name: &str, value: &str) -> Result<String> {
    if !name.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '.' | '_')) {
        return Err(Failure::Other(format!("there is no setting `{name}`")));
    }
    Ok(format!("SET {name} = '{}'", value.replace('\'', "''")))
}
