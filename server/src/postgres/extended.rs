//! The extended protocol: Parse, Bind, Describe, Execute and Close.

use std::sync::Arc;

use arrow::datatypes::Schema;
use pgwire::api::Type;
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    BindComplete, CloseComplete, ParseComplete, PortalSuspended,
};

use super::backend::{Parsed, Portal, Reply, State};
use super::conversation::Conversation;
use super::cursor::{self, Cursor, Formats};
use super::fault::{Fault, Result};
use super::values::postgres_type;
use super::wire::{Reader, STALE_STATEMENT};

impl Conversation<'_> {
    pub(super) async fn parse(&mut self, mut body: Reader<'_>) -> Result<()> {
        let (name, text) = (body.string()?, body.string()?);
        let declared = (0..body.u16()?)
            .map(|_| Ok(Type::from_oid(body.u32()?).filter(|declared| *declared != Type::UNKNOWN)));
        let declared: Vec<_> = declared.collect::<Result<_>>()?;
        self.wire.attend(self.backend.prepare(name, text, &declared)).await??;
        self.wire.send(ParseComplete::new())
    }

    pub(super) fn bind(&mut self, mut body: Reader<'_>) -> Result<()> {
        let (name, parsed) = (body.string()?, self.backend.statement(body.string()?)?);
        let (formats, count) = (Formats::read(&mut body)?, usize::from(body.u16()?));
        if count != parsed.parameters.len() {
            let wanted = parsed.parameters.len();
            return Err(Fault::protocol(format!(
                "{count} values were bound to {wanted} parameters"
            )));
        }
        formats.check(count)?;
        let zone = self.backend.zone()?;
        let values = parsed.parameters.iter().enumerate().map(|(index, decoder)| {
            let value = decoder.read(body.value()?, formats.of(index), zone);
            value.map_err(|fault| fault.within(format_args!("parameter ${}", index + 1)))
        });
        let values = values.collect::<Result<_>>()?;
        let (state, formats) = (State::Bound(parsed, values), Formats::read(&mut body)?);
        self.backend.add_portal(name, Portal { state, formats, is_held: false })?;
        self.wire.send(BindComplete::new())
    }

    pub(super) async fn describe(&mut self, mut body: Reader<'_>) -> Result<()> {
        match (body.array()?, body.string()?) {
            ([b'S'], name) => {
                let parsed = self.backend.statement(name)?;
                let types = parsed.parameters.iter().map(|decoder| decoder.sent.oid()).collect();
                self.wire.send(ParameterDescription::new(types))?;
                self.describe_columns(&parsed, &Formats::default()).await
            }
            ([b'P'], name) => self.describe_portal(name).await,
            _ => Err(Fault::protocol("only a statement or a portal can be described")),
        }
    }

    async fn describe_columns(&mut self, parsed: &Parsed, formats: &Formats) -> Result<()> {
        let Some(schema) = self.wire.attend(self.backend.columns(parsed)).await?? else {
            return self.wire.send(NoData::new());
        };
        cursor::describe(&mut self.wire, &schema, formats)?;
        *parsed.told.lock() = Some(schema);
        Ok(())
    }

    async fn describe_portal(&mut self, name: &str) -> Result<()> {
        let portal = self.backend.portal(name)?;
        match &portal.state {
            State::Running(_) => {}
            State::Finished => return self.wire.send(NoData::new()),
            // A query changes nothing, and starting it gives its columns without a second plan.
            State::Bound(parsed, _) if parsed.statement.is_query() => {
                let (parsed, Reply::Rows(rows)) = self.start_portal(name).await? else {
                    return self.wire.send(NoData::new());
                };
                *parsed.told.lock() = Some(rows.schema.clone());
                self.backend.portal(name)?.state = State::Running(rows);
            }
            State::Bound(parsed, _) => {
                let (parsed, formats) = (parsed.clone(), portal.formats.clone());
                return self.describe_columns(&parsed, &formats).await;
            }
        }
        let (rows, formats) = self.backend.cursor(name)?;
        cursor::describe(&mut self.wire, &rows.schema, formats)
    }

    async fn start_portal(&mut self, name: &str) -> Result<(Arc<Parsed>, Reply)> {
        let state = std::mem::replace(&mut self.backend.portal(name)?.state, State::Finished);
        let State::Bound(parsed, values) = state else { unreachable!("the callers check") };
        // All that comes before a Sync is one transaction, which a lone statement is by itself.
        // A client awaits nothing until it has sent Sync or Flush, so another message will come.
        if parsed.statement.may_write() && self.wire.peek().await? != b'S' {
            self.backend.begin_batch().await?;
        }
        self.time_statement();
        let reply = self.wire.attend(self.backend.start(&parsed.statement, values)).await??;
        Ok((parsed, reply))
    }

    pub(super) async fn execute(&mut self, mut body: Reader<'_>) -> Result<()> {
        let name = body.string()?;
        let limit =
            usize::try_from(body.i32()?).ok().filter(|&rows| rows > 0).unwrap_or(usize::MAX);
        let portal = self.backend.portal(name)?;
        if matches!(portal.state, State::Bound(..)) {
            let formats = portal.formats.clone();
            match self.start_portal(name).await? {
                (parsed, Reply::Rows(mut rows)) => {
                    self.keep_promised_types(&parsed, &mut rows).await?;
                    self.backend.portal(name)?.state = State::Running(rows);
                }
                (_, reply) => return self.deliver(reply, Some(&formats)).await,
            }
        }
        self.backend.check_not_failed()?;
        let zone = self.backend.zone()?;
        let (rows, formats) = self.backend.cursor(name)?;
        let count = rows.send_rows(&mut self.wire, formats, zone, limit).await?;
        let tag = rows.tag;
        if count < limit {
            return self.complete_rows(tag, count);
        }
        self.count_statement();
        self.wire.send(PortalSuspended::new())
    }

    /// A client that does not ask about a portal reads its rows by what it was told before.
    async fn keep_promised_types(&mut self, parsed: &Parsed, rows: &mut Cursor) -> Result<()> {
        let told = parsed.told.lock().clone();
        let Some(told) = told.filter(|told| !look_alike(told, &rows.schema)) else { return Ok(()) };
        // Either a parameter's value has given a column another type, or a table has changed.
        match self.backend.columns(parsed).await? {
            Some(now) if look_alike(&now, &told) => rows.cast_to(told),
            _ => return Err(Fault::unsupported(STALE_STATEMENT)),
        }
        Ok(())
    }

    pub(super) fn close(&mut self, mut body: Reader<'_>) -> Result<()> {
        match (body.array()?, body.string()?) {
            ([b'S'], name) => drop(self.backend.statements.remove(name)),
            ([b'P'], name) => drop(self.backend.portals.remove(name)),
            _ => return Err(Fault::protocol("only a statement or a portal can be closed")),
        }
        self.wire.send(CloseComplete::new())
    }
}

/// Whether a client would see the same columns.
fn look_alike(left: &Schema, right: &Schema) -> bool {
    left.fields().len() == right.fields().len()
        && left.fields().iter().zip(right.fields()).all(|(left, right)| {
            postgres_type(left.data_type()) == postgres_type(right.data_type())
        })
}
