//! A connection's bytes, as messages.
//!
//! Replies gather in one buffer until the client is due them, so a round trip takes one read and
//! one write. Requests are read here and not by `pgwire`, whose decoder panics on a short message
//! and replaces bytes that are not UTF-8.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use pgwire::messages::Message;
use pgwire::messages::response::ErrorResponse;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::fault::{Fault, Result, code};

/// The longest message from a client that has not logged in. It is PostgreSQL's limit.
pub(super) const GREETING_BYTES_MAX: usize = 10_000;
/// The longest message after that: a statement, a set of parameters, or a piece of a `COPY`.
pub(super) const MESSAGE_BYTES_MAX: usize = 64 << 20;
/// Replies are sent once they come to this, and as much is read ahead of a running statement.
const BUFFER_BYTES: usize = 64 << 10;
const READ_BYTES_MIN: usize = 4 << 10;

pub(super) trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for T {}

pub(super) struct Wire {
    socket: Box<dyn Socket>,
    input: BytesMut,
    pub output: BytesMut,
}

impl Wire {
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Self { socket, input: BytesMut::new(), output: BytesMut::new() }
    }

    /// Gives up the socket for a TLS handshake.
    pub fn into_socket(self) -> Result<Box<dyn Socket>> {
        // Otherwise a man in the middle could put words in the client's mouth.
        match self.input.is_empty() {
            true => Ok(self.socket),
            false => Err(Fault::protocol("plain text followed the request for TLS")),
        }
    }

    /// The next message's kind and body. Dropping the future loses nothing.
    pub async fn receive(&mut self, bytes_max: usize) -> Result<(u8, Bytes)> {
        let kind = self.peek().await?;
        Ok((kind, self.receive_body(1, bytes_max).await?))
    }

    /// The first message, which has no kind.
    pub async fn receive_greeting(&mut self) -> Result<Bytes> {
        self.receive_body(0, GREETING_BYTES_MAX).await
    }

    /// The next message's kind.
    pub async fn peek(&mut self) -> Result<u8> {
        self.fill(1).await?;
        Ok(self.input[0])
    }

    async fn receive_body(&mut self, start: usize, bytes_max: usize) -> Result<Bytes> {
        self.fill(start + 4).await?;
        let length = (&self.input[start..]).get_u32() as usize;
        if length < 4 {
            return Err(Fault::protocol("a message has an impossible length").fatal());
        }
        if length > bytes_max {
            let message = format!(
                "a message of {length} bytes is over the limit of {bytes_max}; send less at once"
            );
            return Err(Fault::new(code::PROGRAM_LIMIT_EXCEEDED, message).fatal());
        }
        self.fill(start + length).await?;
        self.input.advance(start + 4);
        let body = self.input.split_to(length - 4).freeze();
        if length > 16 * BUFFER_BYTES {
            // An idle connection must not keep the room that its largest message took.
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(body)
    }

    async fn fill(&mut self, bytes: usize) -> Result<()> {
        while self.input.len() < bytes {
            // The room grows with what has come, not with what was promised.
            let missing = (bytes - self.input.len()).min(self.input.len().max(BUFFER_BYTES));
            self.input.reserve(missing.max(READ_BYTES_MIN));
            if self.socket.read_buf(&mut self.input).await? == 0 {
                return Err(Fault::disconnected());
            }
        }
        Ok(())
    }

    /// Waits for `work`, unless the client goes away first. Work that is ready costs no read.
    pub async fn attend<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        tokio::pin!(work);
        tokio::select! {
            biased;
            done = &mut work => return Ok(done),
            read = self.fill(BUFFER_BYTES) => read?,
        }
        Ok(work.await)
    }

    pub fn send(&mut self, message: impl Message) -> Result<()> {
        let start = self.output.len();
        message.encode(&mut self.output).map_err(|cause| {
            self.output.truncate(start);
            Fault::new(code::PROGRAM_LIMIT_EXCEEDED, format!("the reply is too large: {cause}"))
        })
    }

    /// Sends a message whose body `write` appends, or nothing if that fails.
    pub fn send_with(
        &mut self,
        kind: u8,
        write: impl FnOnce(&mut BytesMut) -> Result<()>,
    ) -> Result<()> {
        let start = self.output.len();
        self.output.put_u8(kind);
        with_length(&mut self.output, 4, write).inspect_err(|_| self.output.truncate(start))
    }

    pub async fn send_fault(&mut self, fault: &Fault) -> Result<()> {
        let severity = if fault.is_fatal { "FATAL" } else { "ERROR" };
        // Clients take an error of more than 30,000 bytes for a broken connection.
        let message = &fault.message[..fault.message.floor_char_boundary(8_000)];
        let mut fields =
            vec![(b'S', severity), (b'V', severity), (b'C', fault.code), (b'M', message)];
        if message == STALE_STATEMENT {
            // By this, drivers know to prepare the statement again.
            fields.push((b'R', "RevalidateCachedQuery"));
        }
        let fields = fields.into_iter().map(|(kind, text)| (kind, without_nul(text)));
        self.send(ErrorResponse::new(fields.collect()))?;
        self.flush().await
    }

    pub fn is_full(&self) -> bool {
        self.output.len() >= BUFFER_BYTES
    }

    /// Waits while the client is not reading, which is what holds a query back.
    pub async fn flush(&mut self) -> Result<()> {
        self.socket.write_all(&self.output).await?;
        self.output.clear();
        if self.output.capacity() > 16 * BUFFER_BYTES {
            self.output = BytesMut::new();
        }
        Ok(self.socket.flush().await?)
    }
}

/// PostgreSQL's words, which some drivers look for.
pub(super) const STALE_STATEMENT: &str = "cached plan must not change result type";

/// A zero byte would end a string early, and put the rest of its message out of step.
pub(super) fn without_nul(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

/// Puts the length of what `write` appends, plus `extra`, before it.
#[inline]
pub(super) fn with_length(
    out: &mut BytesMut,
    extra: usize,
    write: impl FnOnce(&mut BytesMut) -> Result<()>,
) -> Result<()> {
    out.extend_from_slice(&[0; 4]);
    let start = out.len();
    write(out)?;
    let length = i32::try_from(out.len() - start + extra).map_err(|_| {
        Fault::new(code::PROGRAM_LIMIT_EXCEEDED, "a row is over 2 GiB; select less of it")
    })?;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// Reads the fields of a message or of a binary value.
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(|| Fault::protocol("a message ends too soon"))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        Ok(self.bytes(N)?.try_into().expect("it has N bytes"))
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    /// Text up to a zero byte.
    pub fn string(&mut self) -> Result<&'a str> {
        let length = memchr::memchr(0, self.0).unwrap_or(self.0.len());
        utf8(&self.bytes(length + 1)?[..length])
    }

    /// A value after its length, which is negative for null.
    pub fn value(&mut self) -> Result<Option<&'a [u8]>> {
        usize::try_from(self.i32()?).ok().map(|length| self.bytes(length)).transpose()
    }
}

pub(super) fn utf8(bytes: &[u8]) -> Result<&str> {
    std::str::from_utf8(bytes).map_err(|_| {
        Fault::new(code::CHARACTER_NOT_IN_REPERTOIRE, "text is not valid UTF-8; send it as UTF-8")
    })
}
