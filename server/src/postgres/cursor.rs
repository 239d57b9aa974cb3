//! A result on its way to the client.

use arrow::array::timezone::Tz;
use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Schema, SchemaRef};
use bytes::{BufMut, BytesMut};
use fulmar_database::{Rows, Warrant};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::fault::{Fault, Result, code};
use super::values::{Column, Format, modifier, postgres_type, size};
use super::wire::{Reader, Wire};

/// The formats of a list of values: none for all text, one for all, or one each.
#[derive(Clone, Default)]
pub(super) struct Formats(Vec<Format>);

impl Formats {
    pub fn all(format: Format) -> Self {
        Self(vec![format])
    }

    pub fn read(reader: &mut Reader) -> Result<Self> {
        let formats = (0..reader.u16()?).map(|_| match reader.u16()? {
            0 => Ok(Format::Text),
            1 => Ok(Format::Binary),
            other => Err(Fault::protocol(format!("there is no format {other}"))),
        });
        formats.collect::<Result<_>>().map(Self)
    }

    pub fn check(&self, values: usize) -> Result<()> {
        match self.0.len() {
            count if count <= 1 || count == values => Ok(()),
            count => {
                Err(Fault::protocol(format!("{count} formats were given for {values} values")))
            }
        }
    }

    pub fn of(&self, index: usize) -> Format {
        self.0.get(index).or(self.0.first()).copied().unwrap_or(Format::Text)
    }
}

pub(super) fn column_count(schema: &Schema) -> Result<i16> {
    i16::try_from(schema.fields().len()).map_err(|_| {
        Fault::new(code::PROGRAM_LIMIT_EXCEEDED, "a result has over 32,767 columns; select fewer")
    })
}

/// Sends a RowDescription.
pub(super) fn describe(wire: &mut Wire, schema: &Schema, formats: &Formats) -> Result<()> {
    formats.check(schema.fields().len())?;
    wire.send_with(b'T', |out| {
        out.put_i16(column_count(schema)?);
        for (index, field) in schema.fields().iter().enumerate() {
            let postgres_type = postgres_type(field.data_type());
            out.put_slice(field.name().split('\0').next().unwrap_or_default().as_bytes());
            // The name's end, and no table or column that it comes from.
            out.put_slice(&[0; 7]);
            out.put_u32(postgres_type.oid());
            out.put_i16(size(&postgres_type));
            out.put_i32(modifier(field.data_type()));
            out.put_i16(formats.of(index) as i16);
        }
        Ok(())
    })
}

/// Writes a row as DataRow and binary `COPY` both have it.
pub(super) fn write_row(columns: &[Column], row: usize, out: &mut BytesMut) -> Result<()> {
    out.extend_from_slice(&(columns.len() as u16).to_be_bytes());
    columns.iter().try_for_each(|column| column.write_with_length(row, out))
}

pub(super) struct Cursor {
    pub schema: SchemaRef,
    /// The command whose result it is.
    pub tag: &'static str,
    pub warrant: Warrant,
    batches: BoxStream<'static, Result<RecordBatch>>,
    /// What a limit on rows has left of a batch.
    rest: Option<RecordBatch>,
}

impl Cursor {
    pub fn new(mut rows: Rows) -> Self {
        let (schema, tag, warrant) = (rows.schema(), rows.command().tag(), rows.take_warrant());
        Self { schema, tag, warrant, batches: rows.err_into().boxed(), rest: None }
    }

    pub fn of_batches(tag: &'static str, schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let batches = stream::iter(batches).map(Ok).boxed();
        Self { schema, tag, warrant: Warrant::default(), batches, rest: None }
    }

    /// Gives the columns the types that the client was told they would have.
    pub fn cast_to(&mut self, schema: SchemaRef) {
        self.schema = schema.clone();
        let batches = std::mem::replace(&mut self.batches, stream::empty().boxed());
        let cast = batches.map(move |batch| {
            let (batch, options) = (batch?, CastOptions { safe: false, ..CastOptions::default() });
            let columns = batch.columns().iter().zip(schema.fields()).map(|(column, field)| {
                Ok((field.name(), cast_with_options(column, field.data_type(), &options)?))
            });
            Ok(RecordBatch::try_from_iter(columns.collect::<Result<Vec<(_, ArrayRef)>>>()?)?)
        });
        self.batches = cast.boxed();
    }

    /// The next rows, at most `limit` of them.
    async fn next(&mut self, wire: &mut Wire, limit: usize) -> Result<Option<RecordBatch>> {
        let batch = match self.rest.take() {
            Some(rest) => rest,
            None => match wire.attend(self.batches.next()).await? {
                Some(Ok(batch)) => batch,
                // A query that has ended gives up its memory and its turn at once.
                end => {
                    self.batches = stream::empty().boxed();
                    return end.transpose();
                }
            },
        };
        if batch.num_rows() <= limit {
            return Ok(Some(batch));
        }
        self.rest = Some(batch.slice(limit, batch.num_rows() - limit));
        Ok(Some(batch.slice(0, limit)))
    }

    /// Passes over at most `limit` rows, and returns their number.
    pub async fn skip(&mut self, wire: &mut Wire, limit: usize) -> Result<usize> {
        let mut count = 0;
        while count < limit
            && let Some(batch) = self.next(wire, limit - count).await?
        {
            count += batch.num_rows();
        }
        Ok(count)
    }

    /// Sends at most `limit` DataRows, and returns their number.
    pub async fn send_rows(
        &mut self,
        wire: &mut Wire,
        formats: &Formats,
        zone: Tz,
        limit: usize,
    ) -> Result<usize> {
        self.send(wire, (formats, zone), limit, b'D', write_row).await
    }

    /// Sends at most `limit` rows, each as a message of this kind, and returns their number.
    pub async fn send(
        &mut self,
        wire: &mut Wire,
        (formats, zone): (&Formats, Tz),
        limit: usize,
        kind: u8,
        mut write: impl FnMut(&[Column], usize, &mut BytesMut) -> Result<()>,
    ) -> Result<usize> {
        formats.check(column_count(&self.schema)? as usize)?;
        let mut count = 0;
        while count < limit
            && let Some(batch) = self.next(wire, limit - count).await?
        {
            let columns = batch.columns().iter().enumerate();
            let columns = columns.map(|(index, array)| Column::new(array, formats.of(index), zone));
            let columns: Vec<_> = columns.collect::<Result<_>>()?;
            for row in 0..batch.num_rows() {
                wire.send_with(kind, |out| write(&columns, row, out))?;
                if wire.is_full() {
                    wire.flush().await?;
                    // A client that keeps up would otherwise have this thread to itself.
                    tokio::task::yield_now().await;
                }
            }
            count += batch.num_rows();
        }
        Ok(count)
    }
}
