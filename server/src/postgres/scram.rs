//! The messages of SCRAM-SHA-256 (RFC 5802). The database checks the proof against its stored key;
//! `pgwire`'s own exchange needs the salted password, which would let a thief log in.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use fulmar_database::{Database, User};
use pgwire::messages::startup::Authentication;

use super::fault::{Fault, Result};
use super::wire::{GREETING_BYTES_MAX, Reader, Wire, utf8};

const MECHANISM: &str = "SCRAM-SHA-256";

/// The user, if the client knows the password. An unknown name takes the same steps.
pub(super) async fn authenticate(
    wire: &mut Wire,
    database: &Database,
    name: &str,
) -> Result<Option<User>> {
    let first = ask(wire, Authentication::SASL(vec![MECHANISM.to_owned()])).await?;
    let mut reader = Reader(&first);
    if reader.string()? != MECHANISM {
        return Err(malformed());
    }
    let first = utf8(reader.value()?.ok_or_else(malformed)?)?;
    // Both headers say that the channel is not bound, and name no second identity.
    let header = ["n,,", "y,,"].into_iter().find(|header| first.starts_with(header));
    let (header, client_first) = first.split_at(header.ok_or_else(malformed)?.len());
    let client_nonce = client_first.split(',').nth(1).and_then(|part| part.strip_prefix("r="));
    let server_nonce = BASE64.encode(rand::random::<[u8; 18]>());
    let nonce = format!("{}{server_nonce}", client_nonce.ok_or_else(malformed)?);

    let verifier = database.users().scram(name).await?;
    let (salt, iterations) = (BASE64.encode(verifier.salt()), verifier.iterations());
    let server_first = format!("r={nonce},s={salt},i={iterations}");
    let last = ask(wire, Authentication::SASLContinue(server_first.clone().into())).await?;
    let (client_last, proof) = utf8(&last)?.rsplit_once(",p=").ok_or_else(malformed)?;
    if client_last != format!("c={},r={nonce}", BASE64.encode(header)) {
        return Err(malformed());
    }

    let proof = BASE64.decode(proof).map_err(|_| malformed())?;
    let transcript = format!("{client_first},{server_first},{client_last}");
    let Ok((user, signature)) = verifier.verify(transcript.as_bytes(), &proof) else {
        return Ok(None);
    };
    wire.send(Authentication::SASLFinal(format!("v={}", BASE64.encode(signature)).into()))?;
    Ok(Some(user))
}

async fn ask(wire: &mut Wire, question: Authentication) -> Result<Bytes> {
    wire.send(question)?;
    wire.flush().await?;
    match wire.receive(GREETING_BYTES_MAX).await? {
        (b'p', answer) => Ok(answer),
        _ => Err(malformed()),
    }
}

fn malformed() -> Fault {
    Fault::protocol(format!("expected the next step of {MECHANISM}, without channel binding"))
}
