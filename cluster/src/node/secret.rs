//! How nodes prove to each other that they belong.
//!
//! The secret is never sent. A caller shows a token that is made from it for one run of the node
//! that it calls, so whatever takes over a dead node's port learns nothing of use. The callee proves
//! itself by signing the challenge in each heartbeat.

use std::fmt;

use ring::hmac;
use uuid::Uuid;

const LENGTH_MIN: usize = 16;

/// What the nodes of a cluster share.
#[derive(Clone)]
pub struct Secret(hmac::Key);

/// What a signature is for, so that one kind cannot pass for another.
#[derive(Clone, Copy)]
pub(super) enum Claim {
    /// The bearer may call this run of a node.
    MayCall(u128),
    /// This run of a node has seen this challenge.
    Answered(u128, u128),
}

impl Claim {
    fn bytes(self) -> Vec<u8> {
        match self {
            Self::MayCall(run) => format!("call {run}").into(),
            Self::Answered(run, challenge) => format!("answer {run} {challenge}").into(),
        }
    }
}

impl Secret {
    pub fn new(text: &str) -> Result<Self, String> {
        if text.len() < LENGTH_MIN {
            return Err(format!(
                "a cluster's secret needs at least {LENGTH_MIN} characters; \
                 `openssl rand -hex 32` makes one"
            ));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, text.as_bytes())))
    }

    pub(super) fn sign(&self, claim: Claim) -> String {
        hex::encode(hmac::sign(&self.0, &claim.bytes()))
    }

    /// Takes as long wherever the signature is wrong.
    pub(super) fn has_signed(&self, claim: Claim, signature: &[u8]) -> bool {
        hex::decode(signature).is_ok_and(|tag| hmac::verify(&self.0, &claim.bytes(), &tag).is_ok())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

pub(super) fn random() -> u128 {
    Uuid::new_v4().as_u128()
}
