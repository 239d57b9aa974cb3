//! `COPY … FROM STDIN` and `COPY … TO STDOUT`, whose bytes are the protocol's business.

use std::sync::Arc;

use arrow::datatypes::{Fields, Schema};

use super::{insert, keys};
use crate::planning::Planner;
use crate::syntax::{CopyFrom, CopyTo};
use crate::{Error, Ingest, Result, Rows, Session, Transfer};

pub(super) fn copy_in(session: &Session, planner: &Planner, mut copy: CopyFrom) -> Result<Rows> {
    check(session, "STDIN")?;
    let columns = insert::select(&planner.table(&copy.table)?.definition, &copy.columns)?;
    let fields: Fields = columns.into_iter().map(|column| column.field).collect();
    let columns = fields.iter().map(|field| field.name().clone()).collect();
    let mut rows = Rows::awaited(Arc::new(Schema::new(fields)));
    let key = keys::take_option(&mut copy.options);
    let ingest = Ingest { table: copy.table, columns, options: copy.options, key };
    rows.transfer = Some(Box::new(Transfer::In(ingest)));
    Ok(rows)
}

pub(super) async fn copy_out(
    session: &Session,
    planner: &Planner<'_>,
    copy: CopyTo,
) -> Result<Rows> {
    check(session, "STDOUT")?;
    let mut rows = Rows::new(planner.execute(planner.plan_query(copy.query).await?).await?);
    rows.transfer = Some(Box::new(Transfer::Out(copy.options)));
    Ok(rows)
}

fn check(session: &Session, end: &str) -> Result<()> {
    match session.allows_transfers() {
        true => Ok(()),
        false => Err(Error::unsupported(end, "name a file, or connect with a PostgreSQL client")),
    }
}
