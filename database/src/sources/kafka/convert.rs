//! Turns messages into rows, and those that will not turn into dead letters.
//!
//! Messages are converted many at once. A group that fails is cut into 16, and so on down to single
//! messages. So a message is tried at most five times, however many are bad.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{CastOptions, cast_with_options, take};
use arrow::datatypes::{DataType, Field, Fields, Schema};
use fulmar_catalog::{Catalog, CatalogError, Definition, MessageCounts, Source};
use fulmar_exec::files::position_of;
use fulmar_formats::{
    BadMessage, JsonMessages, TextFile, TextOptions, infer_new_fields, unread_type,
};
use fulmar_provider::{Fitting, Refusal, Tables};
use fulmar_realtime::Transaction;
use fulmar_realtime::kafka::{KafkaError, Messages, Registry, Schemas, schema_id};
use itertools::Itertools;

use super::settings::{Detail, Settings};
use super::{rejects, without_panics};
use crate::{Error, ErrorKind, Result};

const PARTS: usize = 16;

pub(super) struct Converter<'a> {
    settings: &'a Settings,
    /// For Avro.
    avro: Option<(Registry, &'a mut Schemas)>,
}

/// The conversion of one batch of messages, which are known by their places in it.
struct Conversion<'a> {
    messages: &'a Messages,
    schemas: Option<&'a mut Schemas>,
    text: &'a TextOptions,
    details: Vec<(usize, Detail)>,
    rows: Fitting<'a>,
    rejects: Vec<(u32, BadMessage)>,
}

impl<'a> Converter<'a> {
    pub fn new(settings: &'a Settings, schemas: &'a mut Schemas) -> Result<Self> {
        Ok(Self { settings, avro: settings.registry()?.map(|registry| (registry, schemas)) })
    }

    /// Fetches the schemas that the messages name.
    pub async fn prepare(&mut self, messages: &Messages) -> Result<(), KafkaError> {
        let Some((registry, schemas)) = &mut self.avro else { return Ok(()) };
        let ids = messages.payloads.iter().filter_map(|payload| schema_id(payload?).ok());
        schemas.learn(registry, ids.dedup().collect()).await
    }

    /// A record with the rows and the dead letters.
    pub fn convert(
        &mut self,
        tables: &Tables,
        catalog: &Catalog,
        source: &Source,
        messages: &Messages,
    ) -> Result<(Transaction, MessageCounts)> {
        let table = |id| catalog.table(id).ok_or(CatalogError::TableDropped);
        let mut conversion = Conversion {
            messages,
            schemas: self.avro.as_mut().map(|(_, schemas)| &mut **schemas),
            text: &self.settings.text,
            details: self.settings.details(table(source.table)?)?,
            rows: Fitting::new(tables, table(source.table)?),
            rejects: Vec::new(),
        };
        // Messages of one schema are decoded together.
        let mut groups = BTreeMap::<_, Vec<u32>>::new();
        for (number, payload) in (0..).zip(&messages.payloads) {
            let Some(payload) = payload else { continue };
            let schema = conversion.schemas.as_ref().and_then(|_| schema_id(payload).ok());
            groups.entry(schema).or_default().push(number);
        }
        groups.values().try_for_each(|group| conversion.sift(group))?;

        let Conversion { rows, rejects, .. } = conversion;
        let (tombstones, dead_letters) = (messages.payloads.null_count(), rejects.len());
        let counts = MessageCounts {
            rows: (messages.payloads.len() - tombstones - dead_letters) as u64,
            dead_letters: dead_letters as u64,
            tombstones: tombstones as u64,
            lost: 0,
        };
        let mut transaction = rows.finish()?;
        if !rejects.is_empty() {
            let mut letters = Fitting::new(tables, table(source.dead_letters)?);
            let (numbers, batch) = rejects::letters(source, messages, &rejects)?;
            letters.add(&numbers, &batch).map_err(|refusal| refusal.error)?;
            let Transaction { changes, rows, .. } = letters.finish()?;
            transaction.changes.extend(changes);
            transaction.rows.extend(rows);
        }
        Ok((transaction, counts))
    }
}

impl Conversion<'_> {
    fn sift(&mut self, group: &[u32]) -> Result<()> {
        let bad = match without_panics(|| self.add(group)) {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(bad)) => bad,
            // A message that makes a decoder panic must not hold up the rest for ever.
            Err(error) if error.kind() == ErrorKind::Internal => BadMessage::new(error),
            Err(error) => return Err(error),
        };
        if let [only] = group {
            self.rejects.push((*only, bad));
            return Ok(());
        }
        group.chunks(group.len().div_ceil(PARTS)).try_for_each(|part| self.sift(part))
    }

    /// The outer error is one that no message is to blame for.
    fn add(&mut self, group: &[u32]) -> Result<Result<(), BadMessage>> {
        let batch = match self.decode(group).and_then(|batch| self.with_details(group, batch)) {
            Ok(batch) => batch,
            Err(bad) => return Ok(Err(bad)),
        };
        let error = match self.rows.add(group, &batch) {
            Ok(()) => return Ok(Ok(())),
            Err(Refusal { fault: Some((field, problem)), .. }) => {
                return Ok(Err(BadMessage { field: Some(field), problem }));
            }
            Err(Refusal { error, .. }) => Error::from(error),
        };
        match error.kind() {
            ErrorKind::Invalid | ErrorKind::Unsupported => Ok(Err(BadMessage::new(error))),
            _ => Err(error),
        }
    }

    fn decode(&mut self, group: &[u32]) -> Result<RecordBatch, BadMessage> {
        let messages = self.messages;
        let payloads = || group.iter().map(|number| messages.payloads.value(*number as usize));
        if let Some(schemas) = &mut self.schemas {
            let id = schema_id(payloads().next().unwrap_or_default()).map_err(BadMessage::new)?;
            let batch = schemas.decoder(id).and_then(|decoder| decoder.decode(payloads()));
            return batch.map_err(BadMessage::new);
        }
        let (objects, definition) = (JsonMessages::parse(payloads())?, self.rows.definition());
        let mut fields = definition.schema().fields().to_vec();
        for (position, _) in &self.details {
            fields[*position] = Arc::new(Field::new(fields[*position].name(), unread_type(), true));
        }
        let known = Fields::from(fields.clone());
        if definition.options.new_columns && objects.has_keys_outside(&known) {
            let new = new_fields(&known, payloads(), self.text)?;
            let is_typed = |of: &DataType| !of.is_null() && *of != unread_type();
            // The first good message decides, so that a type does not depend on how they are batched.
            if group.len() > 1 && new.iter().any(|field| is_typed(field.data_type())) {
                return Err(BadMessage::new("messages add columns one at a time"));
            }
            fields.extend(new.iter().cloned());
        }
        objects.read(&fields.into(), |at| has_default(definition, at), self.text)
    }

    /// They take the place of any fields of their names.
    fn with_details(&self, numbers: &[u32], batch: RecordBatch) -> Result<RecordBatch, BadMessage> {
        if self.details.is_empty() {
            return Ok(batch);
        }
        let numbers = UInt32Array::from(numbers.to_vec());
        let own = self.rows.definition().schema();
        let given =
            batch.schema_ref().fields().iter().cloned().zip(batch.columns().iter().cloned());
        let kept = given.filter(|(field, _)| {
            let filled = position_of(own.fields(), field.name());
            self.details.iter().all(|(position, _)| Some(*position) != filled)
        });
        let (mut fields, mut arrays): (Vec<_>, Vec<_>) = kept.unzip();
        for (position, detail) in &self.details {
            let column = &self.rows.definition().columns[*position].field;
            let array = self.detail(*detail, &numbers, column.data_type()).map_err(|_| {
                let problem = "the message's key is not UTF-8; use a BYTEA column".to_owned();
                BadMessage { field: Some(column.name().clone()), problem }
            })?;
            fields.push(Arc::new(Field::new(column.name(), array.data_type().clone(), true)));
            arrays.push(array);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(numbers.len()));
        RecordBatch::try_new_with_options(Schema::new(fields).into(), arrays, &options)
            .map_err(BadMessage::new)
    }

    fn detail(&self, detail: Detail, numbers: &UInt32Array, to: &DataType) -> Result<ArrayRef> {
        let Messages { partitions, offsets, times, keys, .. } = self.messages;
        let all: &dyn Array = match detail {
            Detail::Key => keys,
            Detail::Partition => partitions,
            Detail::Offset => offsets,
            Detail::Time => times,
        };
        let array = take(all, numbers, None)?;
        if matches!(detail, Detail::Key) && !to.is_binary() {
            let exactly = CastOptions { safe: false, ..Default::default() };
            return Ok(cast_with_options(&array, &DataType::Utf8, &exactly)?);
        }
        Ok(array)
    }
}

fn has_default(definition: &Definition, position: usize) -> bool {
    definition.columns.get(position).is_some_and(|column| column.default.is_some())
}

/// One for each key that `fields` lack.
fn new_fields<'a>(
    fields: &Fields,
    payloads: impl Iterator<Item = &'a [u8]>,
    options: &TextOptions,
) -> Result<Fields, BadMessage> {
    // In JSON that is well formed, a line can end only between tokens.
    let unbroken = |byte: &u8| if b"\r\n".contains(byte) { b' ' } else { *byte };
    let lines: Vec<u8> = payloads.flat_map(|it| it.iter().map(unbroken).chain([b'\n'])).collect();
    let file = TextFile::from_bytes("the message", lines);
    infer_new_fields(&[file], fields, options).map_err(BadMessage::new)
}
