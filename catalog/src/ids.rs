//! Identifiers. None is ever reused, so caches may key on them.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! identifier {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

identifier!(
    /// A position in the log: the state after that many records.
    Version(u64)
);
identifier!(
    /// Names a table. It is drawn at random, so that files can be written before the table exists.
    TableId(u64)
);
identifier!(
    /// Names a column within its table, whatever it is called.
    ColumnId(u32)
);
identifier!(
    /// Names a file's entry. It is a time-ordered UUID, so that any process can make one.
    FileId(u128)
);
identifier!(
    /// Names a user. It is drawn at random and never shown.
    UserId(u128)
);
identifier!(
    /// Names a source. It is drawn at random.
    SourceId(u64)
);
identifier!(
    /// Names a compaction job. It is a time-ordered UUID.
    JobId(u128)
);
identifier!(
    /// Names a part of a materialized view. It is a time-ordered UUID.
    PartId(u128)
);
