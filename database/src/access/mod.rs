//! Who is calling, and what they may do.

mod checks;
pub(crate) mod listings;
mod passwords;
mod paths;
mod secrets;
mod standing;
pub(crate) mod statements;
mod users;

pub(crate) use passwords::Passwords;
pub(crate) use paths::fence;
pub use secrets::{generate_password, redact};
pub(crate) use standing::Standing;
pub use users::{ADMIN, Scram, User, Users};
