//! The batches that a DoPut sends.

use arrow::datatypes::SchemaRef;
use arrow_flight::FlightData;
use arrow_flight::decode::{DecodedPayload, FlightDataDecoder, FlightRecordBatchStream};
use bytesize::ByteSize;
use fulmar_database::{Cause, Error, Result, unpacked_bytes};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, future};
use tonic::Status;

use super::status::{error_of, status_of};
use super::tickets::Batches;

pub(super) type Messages = BoxStream<'static, Result<FlightData, Status>>;

/// The schema and the batches, unless the client sent not even a schema.
pub(super) async fn decode(
    messages: Messages,
    bytes_max: usize,
) -> Result<Option<(SchemaRef, Batches)>> {
    // A message may carry nothing but the command.
    let messages = messages.try_filter(|message| future::ready(!message.data_header.is_empty()));
    // The decoder allocates whatever a compressed message asks for.
    let messages = messages.and_then(move |message| {
        let checked =
            check_size(unpacked_bytes(&message.data_header, &message.data_body), bytes_max);
        future::ready(checked.map(|()| message).map_err(status_of))
    });
    let mut decoder = FlightDataDecoder::new(messages.err_into());
    while let Some(message) = decoder.try_next().await.map_err(error_of)? {
        if let DecodedPayload::Schema(schema) = message.payload {
            let batches = FlightRecordBatchStream::new(decoder).map_err(error_of);
            return Ok(Some((schema, batches.boxed())));
        }
    }
    Ok(None)
}

pub(super) fn check_size(bytes: u64, bytes_max: usize) -> Result<()> {
    if bytes <= bytes_max as u64 {
        return Ok(());
    }
    let most = ByteSize(bytes_max as u64);
    let message =
        format!("the rows take more than {most}; send fewer at once, or raise --max-body");
    Err(Error::invalid(message).because(Cause::TooLarge))
}
