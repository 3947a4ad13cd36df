//! The end that checks a login.

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use chiplog_core::security::Credential;

use super::keys::{are_equal, digest, random, sign, xor};
use super::{MALFORMED, WRONG_LOGIN, attribute, text};

const AS_ANOTHER: &str = "nobody can log in as another user";

/// The user's name and password.
pub fn read_plain(token: &[u8]) -> Result<(&str, &str), &'static str> {
    match text(token)?.split('\0').collect::<Vec<_>>()[..] {
        [acts_as, user, password] if ["", user].contains(&acts_as) => Ok((user, password)),
        [_, _, _] => Err(AS_ANOTHER),
        _ => Err(MALFORMED),
    }
}

/// A SCRAM login that waits for the client's proof.
pub struct Exchange {
    user: String,
    credential: Credential,
    header: String,
    nonce: String,
    /// The two messages so far, which both proofs cover.
    transcript: String,
}

impl Exchange {
    /// Returns the challenge too.
    pub fn begin(
        token: &[u8],
        find: impl FnOnce(&str) -> Credential,
    ) -> Result<(Self, Vec<u8>), &'static str> {
        let message = text(token)?;
        let ["n" | "y", acts_as, bare] = message.splitn(3, ',').collect::<Vec<_>>()[..] else {
            return Err(MALFORMED);
        };
        let (name, client_nonce) = (attribute(bare, 0, "n")?, attribute(bare, 1, "r")?);
        if !acts_as.is_empty() && acts_as.strip_prefix("a=") != Some(name) {
            return Err(AS_ANOTHER);
        }
        let user = name.replace("=2C", ",").replace("=3D", "=");
        let (credential, nonce) =
            (find(&user), format!("{client_nonce}{}", BASE64.encode(random())));
        let challenge = format!(
            "r={nonce},s={},i={}",
            BASE64.encode(&credential.salt.0),
            credential.iterations
        );
        let header = BASE64.encode(&message[..message.len() - bare.len()]);
        Ok((
            Self { user, credential, header, nonce, transcript: format!("{bare},{challenge}") },
            challenge.into(),
        ))
    }

    pub fn user(&self) -> &str {
        &self.user
    }

    /// The user, and the server's own proof.
    pub fn finish(self, token: &[u8]) -> Result<(String, Vec<u8>), &'static str> {
        let (message, proof) = text(token)?.rsplit_once(",p=").ok_or(MALFORMED)?;
        // librdkafka before 2.6.1 repeats its own part of the nonce.
        if attribute(message, 0, "c")? != self.header
            || !attribute(message, 1, "r")?.ends_with(&self.nonce)
        {
            return Err(MALFORMED);
        }
        let Credential { hash, stored_key, server_key, .. } = self.credential;
        let (transcript, proof) = (format!("{},{message}", self.transcript), BASE64.decode(proof));
        let client_key =
            xor(&proof.map_err(|_| MALFORMED)?, &sign(hash, &stored_key.0, &transcript));
        if !are_equal(&digest(hash, &client_key), &stored_key.0) {
            return Err(WRONG_LOGIN);
        }
        Ok((
            self.user,
            format!("v={}", BASE64.encode(sign(hash, &server_key.0, &transcript))).into(),
        ))
    }
}
