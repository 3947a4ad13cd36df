//! The `ssl.*` settings that brokers and clients share.

use std::path::PathBuf;

use super::Secret;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pem {
    File(PathBuf),
    Text(Secret),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Requested,
    Required,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsSettings {
    /// Together, these hold its own key and chain of certificates.
    pub identity: Vec<Pem>,
    /// The authorities that it trusts.
    pub trust: Vec<Pem>,
    /// A server's certificate must name the host that was dialled.
    pub checks_host: bool,
    /// Whether it speaks TLS 1.2, and 1.3.
    pub versions: [bool; 2],
}

impl TlsSettings {
    /// The error names the key.
    pub fn read(
        mut get: impl FnMut(&'static str) -> Option<String>,
    ) -> Result<Self, (&'static str, String)> {
        let mut sources = |files: &[&'static str], texts: &[&'static str]| {
            let keys = files.iter().chain(texts);
            let given =
                keys.filter_map(|key| Some((key, get(key).filter(|value| !value.is_empty())?)));
            let source = |(key, value): (_, String)| match files.contains(key) {
                true => Pem::File(value.into()),
                false => Pem::Text(Secret(value)),
            };
            given.map(source).collect()
        };
        let identity = sources(
            &["ssl.keystore.location", "ssl.certificate.location", "ssl.key.location"],
            &["ssl.keystore.certificate.chain", "ssl.keystore.key"],
        );
        let trust = sources(
            &["ssl.truststore.location", "ssl.ca.location"],
            &["ssl.truststore.certificates"],
        );
        let key = "ssl.endpoint.identification.algorithm";
        let checks_host = match get(key).map(|value| value.to_ascii_lowercase()).as_deref() {
            None | Some("https") => true,
            Some("" | "none") => false,
            Some(_) => return Err((key, "use https, or nothing to check no name".to_owned())),
        };
        let key = "ssl.enabled.protocols";
        let listed = get(key);
        let is_enabled = |version| {
            listed.as_ref().is_none_or(|all| all.split(',').any(|it| it.trim() == version))
        };
        match ["TLSv1.2", "TLSv1.3"].map(is_enabled) {
            [false, false] => Err((key, "name TLSv1.2, TLSv1.3 or both".to_owned())),
            versions => Ok(Self { identity, trust, checks_host, versions }),
        }
    }
}
