//! The heavy part of a compaction, in a form that any node can carry out without the log.

use std::sync::Arc;

use bytes::Bytes;
use fulmar_catalog::stored::{decode_definition, decode_files, encode_definition, encode_files};
use fulmar_catalog::{DataFile, Definition, FileId, TableId};
use fulmar_provider::{FileWriter, Handed, NewFiles, WriteOptions};
use serde::{Deserialize, Serialize};

use super::Chores;
use crate::Result;
use crate::cluster::wire::{decode, encode, unfit};

pub(super) struct Merging {
    pub table: TableId,
    pub definition: Arc<Definition>,
    /// The leader's, whose policy would merge files of other sizes again.
    pub options: WriteOptions,
    /// In log order, and all of one generation.
    pub inputs: Vec<Arc<DataFile>>,
}

#[derive(Serialize, Deserialize)]
struct Request {
    table: TableId,
    definition: Bytes,
    buffer_bytes_max: usize,
    file_rows_max: usize,
    row_group_rows_max: usize,
    inputs: Bytes,
}

/// A [`Handed`].
#[derive(Serialize, Deserialize)]
enum Reply {
    Origins(FileId, Bytes),
    Files { files: Bytes, paths: Vec<String>, rows_given: u64 },
}

impl Merging {
    pub fn encode(&self) -> Result<Bytes> {
        encode(&Request {
            table: self.table,
            definition: encode_definition(&self.definition).map_err(unfit)?.into(),
            buffer_bytes_max: self.options.buffer_bytes_max,
            file_rows_max: self.options.file_rows_max,
            row_group_rows_max: self.options.row_group_rows_max,
            inputs: encode_files(self.inputs.iter().map(Arc::as_ref)).map_err(unfit)?.into(),
        })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let request: Request = decode(bytes)?;
        let inputs = decode_files(&request.inputs).map_err(unfit)?;
        Ok(Self {
            table: request.table,
            definition: decode_definition(&request.definition).map_err(unfit)?,
            options: WriteOptions {
                buffer_bytes_max: request.buffer_bytes_max,
                file_rows_max: request.file_rows_max,
                row_group_rows_max: request.row_group_rows_max,
                ..WriteOptions::default()
            },
            inputs: inputs.into_iter().map(Arc::new).collect(),
        })
    }
}

pub(super) fn encode_handed(handed: Handed) -> Result<Bytes> {
    encode(&match handed {
        Handed::Origins(file, addresses) => Reply::Origins(file, addresses),
        Handed::Files { files, paths, rows_given } => {
            Reply::Files { files: encode_files(&files).map_err(unfit)?.into(), paths, rows_given }
        }
    })
}

pub(super) fn decode_handed(bytes: &[u8]) -> Result<Handed> {
    Ok(match decode::<Reply>(bytes)? {
        Reply::Origins(file, addresses) => Handed::Origins(file, addresses),
        Reply::Files { files, paths, rows_given } => {
            Handed::Files { files: decode_files(&files).map_err(unfit)?, paths, rows_given }
        }
    })
}

impl Chores {
    pub(super) async fn merge_here(
        &self,
        merging: &Merging,
    ) -> datafusion::common::Result<NewFiles> {
        let Merging { table, definition, options, inputs } = merging;
        let generation = inputs.first().map_or(0, |file| file.generation);
        let decoded_bytes = inputs.iter().map(|file| file.decoded_bytes).sum();
        let writer =
            FileWriter::new(self.store.clone(), *table, definition.clone(), options.clone())
                .with_generation(generation);
        let merge = || {
            let (writer, reader, inputs) =
                (writer.clone(), self.storage.files.clone(), inputs.clone());
            async move { writer.merge(&reader, &inputs).await }
        };
        self.gently(decoded_bytes, merge).await
    }
}
