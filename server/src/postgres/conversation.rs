//! The loop over a client's messages, and the simple protocol.

use std::fmt::Write;
use std::time::Instant;

use bytes::BufMut;
use fulmar_database::{TransactionStatus, split_statements};
use pgwire::messages::response::{self, EmptyQueryResponse, ReadyForQuery};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};

use super::backend::{Backend, Reply};
use super::cursor::{self, Cursor, Formats};
use super::eagerness::Eagerness;
use super::fault::{Fault, Result, code};
use super::statement::Statement;
use super::wire::{MESSAGE_BYTES_MAX, Reader, Wire, without_nul};
use super::{CancelKey, copy};
use crate::Protocol;
use crate::listener::Connection;
use crate::shared::Shared;

pub(super) struct Conversation<'a> {
    pub wire: Wire,
    pub backend: Backend,
    shared: &'a Shared,
    /// When the statement that is being answered began.
    started: Option<Instant>,
    /// Whether a statement has failed since the last ReadyForQuery.
    has_failed: bool,
}

impl<'a> Conversation<'a> {
    pub fn new(wire: Wire, backend: Backend, shared: &'a Shared) -> Self {
        Self { wire, backend, shared, started: None, has_failed: false }
    }

    pub async fn run(mut self, key: CancelKey, connection: &Connection) -> Result<()> {
        self.wire.send(BackendKeyData::new(key.process, SecretKey::I32(key.secret)))?;
        self.ready().await?;
        let mut eagerness = Eagerness::new(key.process, self.shared.options.busy_poll);
        let stopping = connection.stopping();
        tokio::pin!(stopping);
        loop {
            let message = tokio::select! {
                biased;
                message = eagerness.await_request(self.wire.receive(MESSAGE_BYTES_MAX)) => message,
                () = &mut stopping => {
                    Err(Fault::new(code::ADMIN_SHUTDOWN, "the server is shutting down").fatal())
                }
                fault = too_long_idle(&mut self.backend) => Err(fault),
            };
            let (kind, body) = match message {
                Ok((b'X', _)) => return Ok(()),
                Ok(message) => message,
                Err(fault) => return self.wire.send_fault(&fault).await,
            };
            // After an error, everything up to the next Sync is passed over.
            if self.has_failed && kind != b'S' {
                continue;
            }
            if let Err(fault) = self.answer(kind, Reader(&body)).await {
                self.has_failed = true;
                self.count_statement();
                self.wire.send_fault(&fault).await?;
                if fault.is_fatal {
                    return Ok(());
                }
            }
            if matches!(kind, b'Q' | b'S' | b'F') {
                self.ready().await?;
                eagerness.note_answer();
            } else if self.wire.is_full() {
                self.wire.flush().await?;
            }
        }
    }

    async fn answer(&mut self, kind: u8, mut body: Reader<'_>) -> Result<()> {
        match kind {
            b'Q' => self.simple_query(body.string()?).await,
            b'P' => self.parse(body).await,
            b'B' => self.bind(body),
            b'D' => self.describe(body).await,
            b'E' => self.execute(body).await,
            b'C' => self.close(body),
            b'H' => self.wire.flush().await,
            // The last three are the rest of a COPY that has failed.
            b'S' | b'd' | b'c' | b'f' => Ok(()),
            b'F' => Err(Fault::unsupported("call a function with SELECT, not by its number")),
            _ => Err(Fault::protocol(format!("there is no message of kind {kind}")).fatal()),
        }
    }

    /// Ends the batch, and sends all that the client is due.
    async fn ready(&mut self) -> Result<()> {
        if let Err(fault) = self.backend.end_batch(std::mem::take(&mut self.has_failed)).await {
            self.wire.send_fault(&fault).await?;
        }
        for (name, value) in self.backend.settings.news(&self.backend.session) {
            self.wire.send(ParameterStatus::new(name.to_owned(), without_nul(&value)))?;
        }
        self.wire.send(ReadyForQuery::new(match self.backend.session.transaction_status() {
            TransactionStatus::Idle => response::TransactionStatus::Idle,
            TransactionStatus::Open => response::TransactionStatus::Transaction,
            TransactionStatus::Failed => response::TransactionStatus::Error,
        }))?;
        self.wire.flush().await
    }

    async fn simple_query(&mut self, text: &str) -> Result<()> {
        self.backend.statements.remove("");
        self.backend.portals.remove("");
        let alone = text.trim_ascii_end().strip_suffix(';').unwrap_or(text);
        let texts = if alone.contains(';') { split_statements(text)? } else { vec![alone] };
        if texts.is_empty() {
            return self.wire.send(EmptyQueryResponse::new());
        }
        for (index, text) in texts.iter().enumerate() {
            self.time_statement();
            let statement = Statement::parse(text)?;
            if index + 1 < texts.len() && statement.may_write() {
                self.backend.begin_batch().await?;
            }
            let reply = self.wire.attend(self.backend.start(&statement, Vec::new())).await??;
            self.deliver(reply, None).await?;
            if self.wire.is_full() {
                self.wire.flush().await?;
            }
        }
        Ok(())
    }

    /// Sends the whole of a reply. `formats` are a portal's.
    pub async fn deliver(&mut self, reply: Reply, formats: Option<&Formats>) -> Result<()> {
        let zone = self.backend.zone()?;
        let (tag, count) = match reply {
            Reply::Empty => return self.wire.send(EmptyQueryResponse::new()),
            Reply::Done(tag) => return self.complete(&tag, None),
            Reply::Repeated(tag) => {
                return self.note_repeat().and_then(|()| self.complete(&tag, None));
            }
            Reply::Rows(mut rows) => {
                let text = Formats::default();
                let formats = settle(&mut self.wire, &rows, formats, &text)?;
                let count = rows.send_rows(&mut self.wire, formats, zone, usize::MAX).await?;
                return self.complete_rows(rows.tag, count);
            }
            Reply::Fetch { name, rows: limit, is_move } => {
                let (rows, own) = self.backend.cursor(&name)?;
                match is_move {
                    true => ("MOVE", rows.skip(&mut self.wire, limit).await?),
                    false => {
                        let formats = settle(&mut self.wire, rows, formats, own)?;
                        ("FETCH", rows.send_rows(&mut self.wire, formats, zone, limit).await?)
                    }
                }
            }
            Reply::CopyIn(ingest, schema) => {
                let copy =
                    copy::receive(&mut self.wire, &self.backend.session, ingest, schema, zone);
                let written = Box::pin(copy).await?;
                if written.is_repeat {
                    self.note_repeat()?;
                }
                ("COPY", written.rows as usize)
            }
            Reply::CopyOut(rows, options) => {
                ("COPY", Box::pin(copy::send(&mut self.wire, rows, &options, zone)).await?)
            }
        };
        self.complete(tag, Some(count))
    }

    pub fn complete_rows(&mut self, tag: &str, count: usize) -> Result<()> {
        self.complete(tag, (tag == "SELECT").then_some(count))
    }

    /// Sends a NoticeResponse.
    fn note_repeat(&mut self) -> Result<()> {
        self.wire.send_with(b'N', |out| {
            out.put_slice(b"SNOTICE\0VNOTICE\0C00000\0");
            out.put_slice(b"Mrepeat: an earlier write had this idempotency key\0\0");
            Ok(())
        })
    }

    /// Sends a CommandComplete.
    fn complete(&mut self, tag: &str, count: Option<usize>) -> Result<()> {
        self.count_statement();
        self.wire.send_with(b'C', |out| {
            out.put_slice(tag.as_bytes());
            count.inspect(|count| write!(out, " {count}").expect("it grows"));
            out.put_u8(0);
            Ok(())
        })
    }

    pub fn time_statement(&mut self) {
        self.started.get_or_insert_with(Instant::now);
    }

    pub fn count_statement(&mut self) {
        if let Some(started) = self.started.take() {
            self.shared.metrics.statement(Protocol::Postgres, started);
        }
    }
}

/// Sets no timer unless it is polled, and the connection holds something.
async fn too_long_idle(backend: &mut Backend) -> Fault {
    let Some(limit) = backend.idle_timeout() else { return std::future::pending().await };
    tokio::time::sleep(limit).await;
    let message = format!(
        "the connection was idle for {} with a transaction or a cursor open; connect again, and \
         use autocommit",
        humantime::format_duration(limit)
    );
    Fault::new(code::IDLE_IN_TRANSACTION_SESSION_TIMEOUT, message).fatal()
}

/// The formats to send rows in. Without a portal, which is described apart, it describes the rows.
fn settle<'a>(
    wire: &mut Wire,
    rows: &Cursor,
    portal: Option<&'a Formats>,
    own: &'a Formats,
) -> Result<&'a Formats> {
    portal.map_or_else(|| cursor::describe(wire, &rows.schema, own).map(|()| own), Ok)
}
