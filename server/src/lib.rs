//! The ways into a database from outside its process. It never knows how rows are stored.

pub mod cli;
