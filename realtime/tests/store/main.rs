//! The store, over both kinds of log.

mod appends;
mod bucket;
mod common;
mod deletes;
mod faults;
mod folder;
mod forwarding;
mod memtable;
mod offsets;
mod past;
mod s3;
mod suite;
