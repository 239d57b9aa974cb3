//! The idempotency key of an `INSERT` or a `COPY`.

use arrow::util::display::array_value_to_string;
use datafusion::DATAFUSION_VERSION;
use datafusion::sql::sqlparser::ast::Value;
use fulmar_provider::{WriteKey, value_hashes};

use crate::planning::Planner;
use crate::syntax::{Columns, CopyFrom, IDEMPOTENCY_KEY, Insert, NamedOptions};
use crate::{Error, Result};

/// The statement stands for its rows, which `now()` or a query may make anew on each attempt.
pub(super) fn of_insert(planner: &Planner, insert: &Insert) -> Result<Option<WriteKey>> {
    let text = match &insert.key {
        None => return Ok(None),
        Some(Value::Placeholder(name)) => {
            let value = planner.parameter(name).filter(|value| !value.is_null());
            let missing = || Error::invalid("the idempotency key is NULL; give it a value");
            // A scalar's own text is cut short.
            array_value_to_string(&value.ok_or_else(missing)?.to_array()?, 0)?
        }
        Some(literal) => literal.clone().into_string().unwrap_or_default(),
    };
    let (columns, query) = (names(&insert.columns), &insert.query.syntax);
    let mut checksum = crc32fast::Hasher::new();
    checksum.update(format!("{columns:?} {query}").as_bytes());
    for parameter in planner.parameters() {
        checksum.update(&value_hashes(&parameter.to_array()?)?[0].to_le_bytes());
    }
    // Another release may hash values differently.
    let kind = format!("INSERT {DATAFUSION_VERSION}");
    Ok(Some(WriteKey::of_source(text, &kind, checksum.finalize())?))
}

pub(crate) fn of_copy(copy: &mut CopyFrom) -> Result<Option<WriteKey>> {
    let Some(text) = take_option(&mut copy.options) else { return Ok(None) };
    let statement = format!("{:?}", (names(&copy.columns), &copy.patterns, &copy.options));
    Ok(Some(WriteKey::of_source(text, "COPY", crc32fast::hash(statement.as_bytes()))?))
}

/// Takes the key out of a `COPY`'s options.
pub(super) fn take_option(options: &mut NamedOptions) -> Option<String> {
    options.extract_if(.., |(name, _)| name == IDEMPOTENCY_KEY).last().map(|(_, key)| key)
}

fn names(columns: &Columns) -> &[String] {
    match columns {
        Columns::Listed(names) => names,
        Columns::All | Columns::ByName => &[],
    }
}
