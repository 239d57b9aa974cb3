//! Makes and hashes passwords and tokens.

use std::borrow::Cow;
use std::num::NonZeroU32;

use base64::prelude::{BASE64_STANDARD, Engine};
use fulmar_catalog::{Digest, Verifier};
use ring::rand::{SecureRandom, SystemRandom};
use ring::{digest, hmac, pbkdf2};

use crate::{Error, Result};

/// As in PostgreSQL, since its clients repeat the work at each connection. Every user has the same
/// number, so that it does not tell who exists.
pub(super) const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();
pub(super) const SALT_BYTES: usize = 16;
pub(super) const PASSWORD_BYTES_MAX: usize = 1024;

const VERIFIER_PREFIX: &str = "SCRAM-SHA-256$";
pub(super) const TOKEN_PREFIX: &str = "fulmar_";

pub(super) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the operating system gives random bytes");
    bytes
}

/// A random password of 128 bits, which needs no quoting in a URL or a shell.
pub fn generate_password() -> String {
    hex::encode(random::<16>())
}

pub(super) fn generate_token() -> String {
    format!("{TOKEN_PREFIX}{}", hex::encode(random::<32>()))
}

pub(super) fn sha256(bytes: &[u8]) -> Digest {
    to_digest(digest::digest(&digest::SHA256, bytes))
}

pub(super) fn sign(key: &[u8], message: &[u8]) -> Digest {
    to_digest(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), message))
}

fn to_digest(hash: impl AsRef<[u8]>) -> Digest {
    hash.as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

/// The slow hash.
pub(super) fn derive(password: &str, salt: &[u8]) -> Verifier {
    // Like PostgreSQL's clients, this takes a password that SASLprep refuses as it is.
    let password = stringprep::saslprep(password).unwrap_or(Cow::Borrowed(password));
    let mut salted = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, salt, password.as_bytes(), &mut salted);
    Verifier {
        iterations: ITERATIONS,
        salt: salt.to_vec(),
        stored_key: sha256(&sign(&salted, b"Client Key")),
        server_key: sign(&salted, b"Server Key"),
    }
}

/// What to store for a new password, which psql's `\password` has already hashed.
pub(super) fn new_verifier(password: &str) -> Result<Verifier> {
    if !(1..=PASSWORD_BYTES_MAX).contains(&password.len()) {
        return Err(Error::invalid(format!(
            "a password must have 1 to {PASSWORD_BYTES_MAX} bytes"
        )));
    }
    let Some(hashed) = password.strip_prefix(VERIFIER_PREFIX) else {
        return Ok(derive(password, &random::<SALT_BYTES>()));
    };
    parse_verifier(hashed).ok_or_else(|| {
        Error::invalid(format!(
            "a hashed password must have PostgreSQL's form, {ITERATIONS} iterations and \
             {SALT_BYTES} bytes of salt; or give the password itself"
        ))
    })
}

/// Reads `iterations:salt$stored key:server key`.
fn parse_verifier(text: &str) -> Option<Verifier> {
    let (salt, keys) = text.strip_prefix(&format!("{ITERATIONS}:"))?.split_once('$')?;
    let (stored_key, server_key) = keys.split_once(':')?;
    let decode = |text| BASE64_STANDARD.decode(text).ok();
    Some(Verifier {
        iterations: ITERATIONS,
        salt: decode(salt).filter(|salt| salt.len() == SALT_BYTES)?,
        stored_key: decode(stored_key)?.try_into().ok()?,
        server_key: decode(server_key)?.try_into().ok()?,
    })
}
