//! Who is calling, and what they may do.

mod checks;
pub(crate) mod listings;
mod passwords;
mod paths;
mod redaction;
mod secrets;
mod standing;
pub(crate) mod statements;
mod users;
mod warrant;

pub(crate) use passwords::Passwords;
pub(crate) use paths::fence;
pub use redaction::redact;
pub(crate) use redaction::redact_message;
pub use secrets::generate_password;
pub(crate) use standing::Standing;
pub use users::{ADMIN, Scram, User, Users};
pub use warrant::Warrant;
