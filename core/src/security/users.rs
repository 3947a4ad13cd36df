//! Users and their salted credentials. No password is kept.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{ANONYMOUS, Secret};
use crate::{ErrorCode, Refusal, quoted};

const MAX_USERS: usize = 10_000;
const MAX_NAME_BYTES: usize = 255;
const MAX_SALT_BYTES: usize = 255;

/// With Kafka's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Scram {
    Sha256 = 1,
    Sha512 = 2,
}

impl Scram {
    pub const BOTH: [Self; 2] = [Self::Sha256, Self::Sha512];

    pub fn from_code(code: i8) -> Option<Self> {
        Self::BOTH.into_iter().find(|it| *it as i8 == code)
    }

    pub fn key_bytes(self) -> usize {
        32 * self as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    Plain,
    Scram(Scram),
}

impl Mechanism {
    pub const NAMES: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];
    const ALL: [Self; 3] = [Self::Plain, Self::Scram(Scram::Sha256), Self::Scram(Scram::Sha512)];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(name.trim()))
    }

    pub fn name(self) -> &'static str {
        Self::NAMES[if let Self::Scram(hash) = self { hash as usize } else { 0 }]
    }
}

/// As in RFC 5802.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credential {
    pub hash: Scram,
    pub iterations: u32,
    pub salt: Secret<Vec<u8>>,
    pub stored_key: Secret<Vec<u8>>,
    pub server_key: Secret<Vec<u8>>,
}

impl Credential {
    /// Kafka's bounds.
    pub const ITERATIONS: RangeInclusive<u32> = 4096..=16_384;

    fn is_sound(&self) -> bool {
        Self::ITERATIONS.contains(&self.iterations)
            && (1..=MAX_SALT_BYTES).contains(&self.salt.0.len())
            && [&self.stored_key, &self.server_key]
                .iter()
                .all(|key| key.0.len() == self.hash.key_bytes())
    }
}

/// A name, with the iterations of each of its credentials.
pub type UserDescription = (String, Vec<(Scram, u32)>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Users(BTreeMap<String, Vec<Credential>>);

impl Users {
    pub fn credentials(&self, name: &str) -> Option<&[Credential]> {
        self.0.get(name).map(Vec::as_slice)
    }

    pub fn list(&self) -> Vec<UserDescription> {
        let describe = |all: &[Credential]| all.iter().map(|it| (it.hash, it.iterations)).collect();
        self.0.iter().map(|(name, all)| (name.clone(), describe(all))).collect()
    }

    pub(crate) fn set(&mut self, name: String, credentials: Vec<Credential>) {
        match credentials.is_empty() {
            true => self.0.remove(&name),
            false => self.0.insert(name, credentials),
        };
    }

    /// The user's credentials after the change.
    pub(crate) fn changed(
        &self,
        name: &str,
        set: &[Credential],
        removed: &[Scram],
    ) -> Result<Vec<Credential>, Refusal> {
        let unacceptable =
            |message: String| Err(Refusal::new(ErrorCode::UnacceptableCredential, message));
        let before = self.credentials(name).unwrap_or_default();
        if !(1..=MAX_NAME_BYTES).contains(&name.len())
            || name.contains(char::is_control)
            || [ANONYMOUS, "*"].contains(&name)
        {
            return unacceptable(format!(
                "a user's name has 1 to {MAX_NAME_BYTES} bytes and no control character, and is not {ANONYMOUS} or *"
            ));
        } else if !set.iter().all(Credential::is_sound) {
            let (least, most) = Credential::ITERATIONS.into_inner();
            return unacceptable(format!(
                "a credential has a salt, keys of its hash's size, and {least} to {most} iterations"
            ));
        } else if before.is_empty() && self.0.len() >= MAX_USERS {
            return unacceptable(format!("a cluster has at most {MAX_USERS} users"));
        } else if set.is_empty() && !before.iter().any(|it| removed.contains(&it.hash)) {
            let message = format!("there is no user {} with such a credential", quoted(name));
            return Err(Refusal::new(ErrorCode::UserNotFound, message));
        }
        let kept = || before.iter().filter(|it| !removed.contains(&it.hash));
        let latest = |hash| set.iter().chain(kept()).find(|it| it.hash == hash).cloned();
        Ok(Scram::BOTH.into_iter().filter_map(latest).collect())
    }
}
