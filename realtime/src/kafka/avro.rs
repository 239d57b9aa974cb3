//! Decodes Avro as Confluent frames it: a zero, the schema's id in four bytes, and one record.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use arrow_avro::errors::AvroError;
use arrow_avro::reader::{Decoder, ReaderBuilder};
use arrow_avro::schema::{AvroSchema, Fingerprint, FingerprintAlgorithm, SchemaStore};

const HEADER_BYTES: usize = 5;

/// The id of the schema that a payload names, or why it names none.
pub fn schema_id(payload: &[u8]) -> Result<u32, &'static str> {
    match *payload {
        [0, a, b, c, d, ..] => Ok(u32::from_be_bytes([a, b, c, d])),
        _ => Err("the message does not start with a zero byte and a schema's id, as Avro must"),
    }
}

/// Decodes the messages of one schema.
pub struct AvroDecoder {
    id: u32,
    schema: String,
    /// It is dropped after a failure, which leaves it holding part of a record.
    clean: Option<Decoder>,
}

impl AvroDecoder {
    pub(super) fn new(id: u32, schema: String) -> Result<Self, String> {
        let mut this = Self { id, schema, clean: None };
        let decoder = this.build()?;
        if decoder.schema().fields().iter().any(|field| has_endless_list(field.data_type())) {
            return Err("it has an array whose items hold nothing".into());
        }
        this.clean = Some(decoder);
        Ok(this)
    }

    /// A row for each payload, or the first fault.
    pub fn decode<'a>(
        &mut self,
        payloads: impl Iterator<Item = &'a [u8]>,
    ) -> Result<RecordBatch, String> {
        let mut decoder = self.clean.take().map_or_else(|| self.build(), Ok)?;
        let malformed = |problem: String| format!("it does not fit schema {}: {problem}", self.id);
        for payload in payloads {
            decode_one(&mut decoder, payload).map_err(malformed)?;
        }
        let batch = decoder.flush().map_err(|error| malformed(error.to_string()))?;
        let batch = batch.unwrap_or_else(|| RecordBatch::new_empty(decoder.schema()));
        self.clean = Some(decoder);
        Ok(batch)
    }

    fn build(&self) -> Result<Decoder, String> {
        let mut store = SchemaStore::new_with_type(FingerprintAlgorithm::Id);
        let added = store.set(Fingerprint::Id(self.id), AvroSchema::new(self.schema.clone()));
        let builder = ReaderBuilder::new().with_batch_size(usize::MAX);
        let decoder = added.and_then(|_| builder.with_writer_schema_store(store).build_decoder());
        decoder.map_err(|error| error.to_string())
    }
}

/// The decoder reads a stream, so it would take the rest of a short record from the next message,
/// and whatever follows a record for the start of another.
fn decode_one(decoder: &mut Decoder, payload: &[u8]) -> Result<(), String> {
    let room = decoder.capacity();
    let outcome = decoder.decode(payload);
    let records = room - decoder.capacity();
    // A bare header at the end is taken in silently. Then the next byte is not refused as a header.
    let mut awaits_record = || {
        payload[HEADER_BYTES..].ends_with(&payload[..HEADER_BYTES])
            && !matches!(decoder.decode(&[1]), Err(AvroError::ParseError(problem))
                if problem.contains("magic"))
    };
    match (records, outcome) {
        (0, Err(error)) => Err(error.to_string()),
        (0, Ok(_)) => Err("the record is cut short".into()),
        (1, Ok(bytes)) if bytes == payload.len() && !awaits_record() => Ok(()),
        _ => Err("there are bytes after the record".into()),
    }
}

/// Whether it has a list whose items take no bytes, so that five bytes could ask for billions.
fn has_endless_list(data_type: &DataType) -> bool {
    fn takes_no_bytes(data_type: &DataType) -> bool {
        match data_type {
            DataType::Null | DataType::FixedSizeBinary(0) => true,
            DataType::Struct(fields) => fields.iter().all(|it| takes_no_bytes(it.data_type())),
            _ => false,
        }
    }
    match data_type {
        DataType::List(item) => {
            takes_no_bytes(item.data_type()) || has_endless_list(item.data_type())
        }
        DataType::Map(entries, _) => has_endless_list(entries.data_type()),
        DataType::Struct(fields) => fields.iter().any(|it| has_endless_list(it.data_type())),
        DataType::Union(fields, _) => fields.iter().any(|(_, it)| has_endless_list(it.data_type())),
        _ => false,
    }
}
