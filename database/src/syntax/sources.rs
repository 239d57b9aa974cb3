//! The statements about Kafka sources.

use super::{Drop, NamedOptions};

pub(crate) enum SourceStatement {
    Create { name: String, if_not_exists: bool, table: String, options: NamedOptions },
    Alter { name: String, if_exists: bool, action: SourceAction },
    Drop(Drop),
}

pub(crate) enum SourceAction {
    Pause,
    Resume,
    /// To a position, written as the option `start` is.
    Reset(String),
    Set(NamedOptions),
}
