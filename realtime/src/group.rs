//! Turns the writes that waited for one sync into records.
//!
//! Small inserts into one table become one record, so that their rows are encoded, checked and put
//! in the memtable together. That is most of what a single row would otherwise cost.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use arrow::array::RecordBatch;
use arrow::compute::concat_batches;
use fulmar_catalog::{CatalogError, Receipt, ReceiptKey, TableId, Version};

use crate::forward::Fence;
use crate::record::StoredRecord;
use crate::snapshot::Step;
use crate::{Link, Mark, Result, StoreError, Transaction, Unchanged};

/// A few rows for one table, which may share their record and their version with others.
#[derive(Clone, Debug)]
pub struct Append {
    pub table: TableId,
    /// That of the definition whose columns the rows have. They are refused, with
    /// [`CatalogError::Altered`], if the table has another by then.
    pub revision: u32,
    pub rows: RecordBatch,
    /// About how much memory the rows take.
    pub bytes: usize,
    pub receipt: Option<Receipt>,
}

pub(crate) enum Write {
    Record(Box<Encoded>, Unchanged),
    Append(Append, Option<Mark>),
}

/// A record, and the transaction as read back from it. So what is published is what followers will
/// see, and shares no memory with a caller who might change it.
pub(crate) struct Encoded {
    record: StoredRecord,
    transaction: Transaction,
}

impl Encoded {
    pub fn new(mut transaction: Transaction) -> Result<Self> {
        let record = checked_record(&transaction)?;
        let (claims, link) = (std::mem::take(&mut transaction.claims), transaction.link.take());
        drop(transaction);
        Ok(Self { transaction: Transaction { claims, link, ..record.load()? }, record })
    }
}

pub(crate) fn checked_record(transaction: &Transaction) -> Result<StoredRecord> {
    const BYTES_MAX: usize = 1 << 30;
    let record = StoredRecord::new(transaction)?;
    if record.bytes() > BYTES_MAX {
        return Err(StoreError::Invalid(format!(
            "one write holds {} bytes, and the limit is {BYTES_MAX}; divide it",
            record.bytes()
        )));
    }
    Ok(record)
}

impl Write {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Record(encoded, _) => encoded.record.bytes(),
            Self::Append(append, _) => append.bytes,
        }
    }

    pub fn link(&self) -> Option<&Link> {
        match self {
            Self::Record(encoded, _) => encoded.transaction.link.as_deref(),
            Self::Append(..) => None,
        }
    }

    pub fn marks(&self) -> &[Mark] {
        match self {
            Self::Record(encoded, _) => &encoded.transaction.marks,
            Self::Append(_, mark) => mark.as_slice(),
        }
    }

    pub fn has_key(&self) -> bool {
        match self {
            Self::Record(encoded, _) => !encoded.transaction.receipts.is_empty(),
            Self::Append(append, _) => append.receipt.is_some(),
        }
    }
}

/// The records of the writes that apply, and each write's version or refusal.
pub(crate) fn take_in(
    step: &mut Step,
    writes: &[Write],
    fence: &Fence,
    now: SystemTime,
) -> (Vec<StoredRecord>, Vec<Result<Version>>) {
    let (mut records, mut outcomes) = (Vec::new(), vec![Ok(Version(0)); writes.len()]);
    let mut appends = BTreeMap::<TableId, Vec<_>>::new();
    for (place, write) in writes.iter().enumerate() {
        match write {
            Write::Append(append, mark) => {
                appends.entry(append.table).or_default().push((place, append, *mark));
            }
            Write::Record(encoded, condition) => {
                let Encoded { record, transaction } = encoded.as_ref();
                outcomes[place] = fence
                    .check(&transaction.marks)
                    .and_then(|()| write.link().map_or(Ok(()), |link| link.check(&step.catalog)))
                    .and_then(|()| step.check(condition))
                    .and_then(|()| check_keys(step, &transaction.receipts, now))
                    .and_then(|()| step.add(transaction, now))
                    .inspect(|_| records.push(record.clone()))
                    .inspect_err(|_| write.link().into_iter().for_each(Link::note_failed));
            }
        }
    }
    // These go last, so that they do not overtake a conditional write of their own group.
    for (table, mut appends) in appends {
        let mut keys = BTreeSet::new();
        appends.retain(|(place, append, mark)| {
            outcomes[*place] = fence
                .check(mark.as_slice())
                .and_then(|()| admit(step, append, &mut keys, now))
                .map(|()| Version(0));
            outcomes[*place].is_ok()
        });
        if appends.is_empty() {
            continue;
        }
        let marks = appends.iter().filter_map(|(.., mark)| *mark).collect();
        let joined = join(table, appends.iter().map(|(_, append, _)| *append), marks);
        let outcome = joined.and_then(|Encoded { record, transaction }| {
            step.add(&transaction, now).inspect(|_| records.push(record))
        });
        appends.iter().for_each(|(place, ..)| outcomes[*place] = outcome.clone());
    }
    (records, outcomes)
}

/// `keys` are those of the appends before it that will share its record.
fn admit(
    step: &Step,
    append: &Append,
    keys: &mut BTreeSet<ReceiptKey>,
    now: SystemTime,
) -> Result<()> {
    let table = step.catalog.table(append.table).ok_or(CatalogError::TableDropped)?;
    if table.definition.revision != append.revision {
        return Err(CatalogError::Altered(table.name.clone()).into());
    }
    check_keys(step, append.receipt.as_slice(), now)?;
    match append.receipt.is_none_or(|new| keys.insert(new.key)) {
        true => Ok(()),
        false => Err(CatalogError::KeyTaken.into()),
    }
}

fn check_keys(step: &Step, receipts: &[Receipt], now: SystemTime) -> Result<()> {
    match receipts.iter().all(|new| step.receipts.find(new.key, now).is_none()) {
        true => Ok(()),
        false => Err(CatalogError::KeyTaken.into()),
    }
}

/// One record for at least one append.
fn join<'a>(
    table: TableId,
    appends: impl Iterator<Item = &'a Append> + Clone,
    marks: Vec<Mark>,
) -> Result<Encoded> {
    let batches: Vec<_> = appends.clone().map(|append| &append.rows).collect();
    let rows = concat_batches(batches[0].schema_ref(), batches.iter().copied())
        .map_err(|error| StoreError::Invalid(format!("the rows cannot be joined: {error}")))?;
    let receipts = appends.filter_map(|append| append.receipt).collect();
    Encoded::new(Transaction { receipts, marks, ..Transaction::insert(table, rows) })
}
