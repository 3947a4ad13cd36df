//! The end that logs in.

use std::collections::BTreeMap;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD as BASE64, Engine};
use chiplog_core::security::{Credential, Mechanism, Scram, Secret};

use super::keys::{are_equal, client_key, credential_from_salted, random, salted, sign, xor};
use super::{MALFORMED, attribute, text};

const MAX_REMEMBERED_SALTS: usize = 64;

type Salted = BTreeMap<(Vec<u8>, u32), Vec<u8>>;

#[derive(Debug)]
pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    password: Secret,
    /// By salt and iterations, since salting is slow and a client opens many connections.
    salted: Secret<Mutex<Salted>>,
}

pub struct Attempt<'a> {
    login: &'a Login,
    awaits: Awaited,
}

enum Awaited {
    Acceptance,
    Challenge {
        hash: Scram,
        nonce: String,
        first: String,
    },
    /// That the server knows the credential too.
    Proof(String),
}

impl Login {
    pub fn new(mechanism: Mechanism, user: String, password: Secret) -> Self {
        Self { mechanism, user, password, salted: Secret::default() }
    }

    /// With the first token to send.
    pub fn begin(&self) -> (Attempt<'_>, Vec<u8>) {
        let (awaits, token) = match self.mechanism {
            Mechanism::Plain => {
                (Awaited::Acceptance, format!("\0{}\0{}", self.user, self.password.0))
            }
            Mechanism::Scram(hash) => {
                let (name, nonce) =
                    (self.user.replace('=', "=3D").replace(',', "=2C"), BASE64.encode(random()));
                let first = format!("n={name},r={nonce}");
                let token = format!("n,,{first}");
                (Awaited::Challenge { hash, nonce, first }, token)
            }
        };
        (Attempt { login: self, awaits }, token.into())
    }

    fn salted(&self, hash: Scram, salt: &[u8], iterations: u32) -> Vec<u8> {
        let mut known = self.salted.0.lock().expect("nothing panics while it holds the salts");
        if known.len() == MAX_REMEMBERED_SALTS {
            known.clear();
        }
        let salt_anew = || salted(hash, &self.password.0, salt, iterations);
        known.entry((salt.to_vec(), iterations)).or_insert_with(salt_anew).clone()
    }
}

impl Attempt<'_> {
    /// The next token to send, or `None` once the login is complete.
    pub fn answer(&mut self, token: &[u8]) -> Result<Option<Vec<u8>>, &'static str> {
        let (hash, own_nonce, first) = match &self.awaits {
            Awaited::Acceptance => return Ok(None),
            Awaited::Proof(expected) if are_equal(expected.as_bytes(), token) => return Ok(None),
            Awaited::Proof(_) => {
                return Err("it does not know this user's credential, so it is no broker of ours");
            }
            Awaited::Challenge { hash, nonce, first } => (*hash, nonce, first),
        };
        let challenge = text(token)?;
        let (nonce, salt) =
            (attribute(challenge, 0, "r")?, BASE64.decode(attribute(challenge, 1, "s")?));
        let iterations = attribute(challenge, 2, "i")?
            .parse()
            .ok()
            .filter(|it| Credential::ITERATIONS.contains(it));
        let (Ok(salt), Some(iterations), true) = (salt, iterations, nonce.starts_with(own_nonce))
        else {
            return Err(MALFORMED);
        };
        let salted = self.login.salted(hash, &salt, iterations);
        let Credential { stored_key, server_key, .. } =
            credential_from_salted(hash, &salted, &salt, iterations);
        let last = format!("c={},r={nonce}", BASE64.encode("n,,"));
        let transcript = format!("{first},{challenge},{last}");
        let proof = xor(&client_key(hash, &salted), &sign(hash, &stored_key.0, &transcript));
        self.awaits =
            Awaited::Proof(format!("v={}", BASE64.encode(sign(hash, &server_key.0, &transcript))));
        Ok(Some(format!("{last},p={}", BASE64.encode(proof)).into()))
    }
}
