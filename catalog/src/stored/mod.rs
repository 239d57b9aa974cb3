//! The stored form of catalogs and changes.
//!
//! The types here mirror the ones in memory, so that those can change while these cannot. They are
//! written as MessagePack: a struct as an array, an enum by its variant's name. So never rename a
//! variant or reorder fields. Add a field at the end, with `#[serde(default)]`, and raise
//! [`FORMAT_VERSION`].

mod alteration;
mod change;
mod definition;
mod envelope;
mod file;
mod materialized;
mod rows;
mod state;

use std::sync::Arc;

pub use envelope::{FORMAT_VERSION, FormatError, check_version, seal, unseal};

use crate::{Catalog, Change, DataFile, Definition};

const CHANGES_MAGIC: &[u8; 4] = b"FCHG";
const CATALOG_MAGIC: &[u8; 4] = b"FCAT";
const DEFINITION_MAGIC: &[u8; 4] = b"FDEF";
const FILES_MAGIC: &[u8; 4] = b"FFIL";

pub fn encode_changes(changes: &[Change]) -> Result<Vec<u8>, FormatError> {
    let stored = changes.iter().map(change::StoredChange::new);
    seal(CHANGES_MAGIC, &stored.collect::<Result<Vec<_>, _>>()?)
}

pub fn decode_changes(bytes: &[u8]) -> Result<Vec<Change>, FormatError> {
    let stored: Vec<change::StoredChange> = unseal(CHANGES_MAGIC, bytes)?;
    stored.into_iter().map(change::StoredChange::load).collect()
}

pub fn encode_catalog(catalog: &Catalog) -> Result<Vec<u8>, FormatError> {
    seal(CATALOG_MAGIC, &state::StoredCatalog::new(catalog)?)
}

pub fn decode_catalog(bytes: &[u8]) -> Result<Catalog, FormatError> {
    unseal::<state::StoredCatalog>(CATALOG_MAGIC, bytes)?.load()
}

pub fn encode_definition(definition: &Definition) -> Result<Vec<u8>, FormatError> {
    seal(DEFINITION_MAGIC, &definition::StoredDefinition::new(definition)?)
}

pub fn decode_definition(bytes: &[u8]) -> Result<Arc<Definition>, FormatError> {
    unseal::<definition::StoredDefinition>(DEFINITION_MAGIC, bytes)?.load()
}

pub fn encode_files<'a>(
    files: impl IntoIterator<Item = &'a DataFile>,
) -> Result<Vec<u8>, FormatError> {
    let stored: Vec<file::StoredFile> = convert_all(files);
    seal(FILES_MAGIC, &stored)
}

pub fn decode_files(bytes: &[u8]) -> Result<Vec<DataFile>, FormatError> {
    let stored: Vec<file::StoredFile> = unseal(FILES_MAGIC, bytes)?;
    Ok(convert_all(stored))
}

fn convert_all<A, B: From<A>>(items: impl IntoIterator<Item = A>) -> Vec<B> {
    items.into_iter().map(B::from).collect()
}
