//! Who is calling. There are no users yet, so nobody can make a [`User`].

use std::borrow::Cow;
use std::num::NonZeroU32;

use crate::Database;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct User(String);

#[derive(Clone, Copy, Debug)]
pub struct Users;

impl User {
    pub fn name(&self) -> &str {
        &self.0
    }
}

impl Database {
    pub fn users(&self) -> Users {
        Users
    }
}

impl Users {
    pub fn rate_limit(self, _: &User) -> Option<NonZeroU32> {
        None
    }
}

pub fn redact(text: &str) -> Cow<'_, str> {
    Cow::Borrowed(text)
}
