//! SCRAM's arithmetic.

use std::num::NonZeroU32;

use chiplog_core::security::{Credential, Scram, Secret};
use ring::rand::SystemRandom;
use ring::{digest, hmac, pbkdf2};
use subtle::ConstantTimeEq;

const SALT_BYTES: usize = 24;

pub(super) fn random() -> [u8; SALT_BYTES] {
    ring::rand::generate(&SystemRandom::new()).expect("the kernel gives random bytes").expose()
}

fn algorithms(hash: Scram) -> (hmac::Algorithm, pbkdf2::Algorithm) {
    match hash {
        Scram::Sha256 => (hmac::HMAC_SHA256, pbkdf2::PBKDF2_HMAC_SHA256),
        Scram::Sha512 => (hmac::HMAC_SHA512, pbkdf2::PBKDF2_HMAC_SHA512),
    }
}

pub(super) fn sign(hash: Scram, key: &[u8], message: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(algorithms(hash).0, key), message.as_bytes()).as_ref().to_vec()
}

pub(super) fn digest(hash: Scram, bytes: &[u8]) -> Vec<u8> {
    digest::digest(algorithms(hash).0.digest_algorithm(), bytes).as_ref().to_vec()
}

pub(super) fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

pub(super) fn are_equal(a: &[u8], b: &[u8]) -> bool {
    a.ct_eq(b).into()
}

/// It takes milliseconds, on purpose.
pub(super) fn salted(hash: Scram, password: &str, salt: &[u8], iterations: u32) -> Vec<u8> {
    let (mut salted, iterations) = (vec![0; hash.key_bytes()], NonZeroU32::new(iterations));
    pbkdf2::derive(
        algorithms(hash).1,
        iterations.unwrap_or(NonZeroU32::MIN),
        salt,
        password.as_bytes(),
        &mut salted,
    );
    salted
}

pub(super) fn client_key(hash: Scram, salted: &[u8]) -> Vec<u8> {
    sign(hash, salted, "Client Key")
}

pub fn credential_from_salted(
    hash: Scram,
    salted: &[u8],
    salt: &[u8],
    iterations: u32,
) -> Credential {
    Credential {
        hash,
        iterations,
        salt: Secret(salt.to_vec()),
        stored_key: Secret(digest(hash, &client_key(hash, salted))),
        server_key: Secret(sign(hash, salted, "Server Key")),
    }
}

pub fn new_credential(hash: Scram, password: &str) -> Credential {
    let (salt, iterations) = (random(), *Credential::ITERATIONS.start());
    credential_from_salted(hash, &salted(hash, password, &salt, iterations), &salt, iterations)
}

pub fn is_password_of(
    Credential { hash, iterations, salt, stored_key, .. }: &Credential,
    password: &str,
) -> bool {
    let salted = salted(*hash, password, &salt.0, *iterations);
    are_equal(&digest(*hash, &client_key(*hash, &salted)), &stored_key.0)
}

/// Credentials that no password fits, so that an unknown user fails just as a known one does.
pub struct Decoys([u8; SALT_BYTES]);

impl Default for Decoys {
    fn default() -> Self {
        Self(random())
    }
}

impl Decoys {
    pub fn of(&self, user: &str, hash: Scram) -> Credential {
        let salt = &sign(hash, &self.0, user)[..SALT_BYTES];
        credential_from_salted(hash, &random(), salt, *Credential::ITERATIONS.start())
    }
}
