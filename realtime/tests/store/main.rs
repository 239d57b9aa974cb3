//! The store, over every kind of log.

mod appends;
mod bucket;
mod common;
mod deletes;
mod faults;
mod fencing;
mod folder;
mod forwarding;
mod memtable;
mod moving;
mod offsets;
mod past;
mod postgres;
mod process;
mod relay;
mod s3;
mod suite;
