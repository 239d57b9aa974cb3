//! Keeps statements from the network to the paths and URLs that they are allowed.
//!
//! A local path must lie under an allowed one both as it is written and once its links are followed.
//! The first test needs no look at the disk, so a refusal says nothing about what is there.

use std::path::{Component, Path};

use datafusion::common::{DataFusionError, Result};
use fulmar_exec::files::Address;
use object_store::path::Path as Key;
use url::Url;

/// The files that may be read and written.
#[derive(Debug)]
pub struct Fence {
    /// Each as it was given, and with its links resolved.
    allowed: Vec<Address>,
    protected: Vec<Address>,
}

/// The refusal of a [`Fence`].
#[derive(Debug, thiserror::Error)]
#[error(
    "'{0}' reaches outside the paths that this server allows; use a path under an --allow-path, \
     without `..`"
)]
pub struct OutOfBounds(String);

impl Fence {
    /// What is `protected` is out of bounds even where it lies under an allowed path.
    pub fn new(allowed: &[Address], protected: &[Address]) -> Self {
        let spellings = |addresses: &[Address]| {
            addresses.iter().flat_map(|one| [one.clone(), one.with_links_resolved()]).collect()
        };
        Self { allowed: spellings(allowed), protected: spellings(protected) }
    }

    pub fn admits(&self, address: &Address) -> bool {
        self.admits_as_written(address)
            && match address {
                Address::Local(path) => {
                    !has_broken_link(path) && self.admits_as_written(&address.with_links_resolved())
                }
                _ => true,
            }
    }

    /// The refusal names only `text`, which is what the user wrote.
    pub fn check(&self, address: &Address, text: &str) -> Result<()> {
        match self.admits(address) {
            true => Ok(()),
            false => Err(DataFusionError::External(Box::new(OutOfBounds(text.to_owned())))),
        }
    }

    /// Whether a listing should pass over it.
    pub(super) fn hides(&self, address: &Address) -> bool {
        self.protects(address) || self.protects(&address.with_links_resolved())
    }

    fn protects(&self, address: &Address) -> bool {
        self.protected.iter().any(|protected| is_within(address, protected))
    }

    fn admits_as_written(&self, address: &Address) -> bool {
        !may_climb(address)
            && self.allowed.iter().any(|allowed| is_within(address, allowed))
            && !self.protects(address)
    }
}

/// Compares whole names, so `/data2` is not within `/data`.
fn is_within(address: &Address, folder: &Address) -> bool {
    let (Address::Web(url), Address::Web(folder)) = (address, folder) else {
        return address.beneath(folder).is_some();
    };
    url.origin() == folder.origin()
        && folder.query().is_none_or(|query| url.query() == Some(query))
        && key_of(url).zip(key_of(folder)).is_some_and(|(key, folder)| key.prefix_matches(&folder))
}

/// The path that the web client asks for.
fn key_of(url: &Url) -> Option<Key> {
    Key::from_url_path(url.path()).ok()
}

fn may_climb(address: &Address) -> bool {
    // Some servers take `\` for `/`, and `..;` for `..`.
    let climbs = |key: &str| key.split(['/', '\\', ';']).any(|name| matches!(name, "." | ".."));
    match address {
        Address::Local(path) => path.components().any(|part| part == Component::ParentDir),
        Address::Bucket { key, .. } => climbs(key),
        Address::Web(url) => key_of(url).is_none_or(|key| climbs(key.as_ref())),
    }
}

/// Such a link may lead outside, and to treat it as missing would tell that nothing is there.
fn has_broken_link(path: &Path) -> bool {
    path.ancestors().any(|part| part.is_symlink() && !part.exists())
}
