//! Who is asking, and what they may do.

mod acl;
mod authorizer;
mod jaas;
mod mapping;
mod tls;
mod users;

use std::fmt;

pub use acl::{Acl, Acls, Operation, Resource, ResourceKind};
pub use authorizer::Authorizer;
pub use jaas::Jaas;
pub use mapping::NameRules;
use serde::{Deserialize, Serialize};
pub use tls::{ClientAuth, Pem, TlsSettings};
pub use users::{Credential, Mechanism, Scram, UserDescription, Users};

/// The user of a connection that has not authenticated.
pub const ANONYMOUS: &str = "ANONYMOUS";
/// What a secret is shown as.
pub const HIDDEN: &str = "[hidden]";

/// A user, and the address that it connects from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Identity {
    pub user: String,
    pub host: String,
}

/// A value that `Debug` does not show.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secret<T = String>(pub T);

impl<T> fmt::Debug for Secret<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

/// Kafka's four: whether a connection has TLS, and whether it logs in by SASL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SecurityProtocol {
    pub has_tls: bool,
    pub has_sasl: bool,
}

impl SecurityProtocol {
    pub const NAMES: [&str; 4] = ["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"];

    pub fn named(name: &str) -> Option<Self> {
        let place = Self::NAMES.iter().position(|known| known.eq_ignore_ascii_case(name.trim()))?;
        Some(Self { has_tls: place % 2 == 1, has_sasl: place >= 2 })
    }
}
