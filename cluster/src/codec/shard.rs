//! A shard on the wire.

use datafusion::common::{Result, internal_err};
use fulmar_catalog::FileId;
use fulmar_exec::{Shard, Unit};
use prost::Message;

#[derive(Clone, Message)]
pub(crate) struct ShardMessage {
    #[prost(message, repeated, tag = "1")]
    rows: Vec<RowsMessage>,
    #[prost(bool, tag = "2")]
    has_memtable: bool,
    #[prost(uint64, repeated, tag = "3")]
    key_ranges: Vec<u64>,
    #[prost(uint64, tag = "4")]
    key_range_count: u64,
    #[prost(uint64, tag = "5")]
    share_rows: u64,
}

#[derive(Clone, Message)]
struct RowsMessage {
    #[prost(bytes = "vec", tag = "1")]
    file: Vec<u8>,
    #[prost(uint64, tag = "2")]
    start: u64,
    #[prost(uint64, tag = "3")]
    end: u64,
    #[prost(uint64, tag = "4")]
    deleted: u64,
}

impl ShardMessage {
    /// Of a part of a table. The whole needs no message.
    pub fn of(shard: &Shard) -> Self {
        let Shard::Part { units, share_rows } = shard else { return Self::default() };
        let mut message = Self { share_rows: *share_rows, ..Self::default() };
        for unit in units.iter() {
            match unit {
                Unit::Rows { file, rows, deleted } => message.rows.push(RowsMessage {
                    file: file.0.to_be_bytes().into(),
                    start: rows.start,
                    end: rows.end,
                    deleted: *deleted,
                }),
                Unit::Memtable => message.has_memtable = true,
                Unit::Keys { index, count } => {
                    message.key_ranges.push(*index as u64);
                    message.key_range_count = *count as u64;
                }
            }
        }
        message
    }

    pub fn load(self) -> Result<Shard> {
        let count = self.key_range_count as usize;
        let keys = self.key_ranges.iter().map(|&index| Unit::Keys { index: index as usize, count });
        let mut units: Vec<_> = keys.chain(self.has_memtable.then_some(Unit::Memtable)).collect();
        for RowsMessage { file, start, end, deleted } in self.rows {
            let Ok(id) = file.try_into() else { return internal_err!("a file's id is damaged") };
            let file = FileId(u128::from_be_bytes(id));
            units.push(Unit::Rows { file, rows: start..end, deleted });
        }
        Ok(Shard::within_share(units, self.share_rows))
    }
}
