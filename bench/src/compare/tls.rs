//! The certificate of a cluster that is measured with TLS. It is its own authority.

use std::fs;
use std::path::{Path, PathBuf};

use chiplog_net::security::ClientSecurity;

use super::{Result, failure};

const FILE: &str = "tls.pem";

/// For every listener, so replication is encrypted too.
pub(super) fn broker_settings() -> String {
    format!(
        "\nlistener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:SSL\n\
         ssl.keystore.location={FILE}\nssl.truststore.location={FILE}"
    )
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Certificate(PathBuf);

impl Certificate {
    /// `dir` is the one in which the brokers run.
    pub(super) fn create(dir: &Path) -> Result<Self> {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).map_err(failure)?;
        fs::write(dir.join(FILE), made.signing_key.serialize_pem() + &made.cert.pem())?;
        Ok(Self(dir.join(FILE)))
    }

    pub(super) fn client_properties(&self) -> [(&str, String); 2] {
        let trust = self.0.display().to_string();
        [("security.protocol", "SSL".to_owned()), ("ssl.truststore.location", trust)]
    }

    pub(super) fn client_security(&self) -> Result<ClientSecurity> {
        let properties = self.client_properties();
        ClientSecurity::from_properties(properties.iter().map(|(key, value)| (*key, &**value)))
            .map_err(failure)
    }
}
