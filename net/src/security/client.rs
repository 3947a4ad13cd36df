//! How a client connects, from Kafka's client properties.

use std::collections::BTreeMap;
use std::sync::Arc;

use chiplog_core::security::{Jaas, Mechanism, Secret, SecurityProtocol, TlsSettings};
use rustls::ClientConfig;

use super::sasl::Login;
use super::tls::Material;

/// A file's contents say what it is, and PEM has no password.
const WITHOUT_EFFECT: [&str; 6] = [
    "ssl.key.password",
    "ssl.keystore.password",
    "ssl.keystore.type",
    "ssl.protocol",
    "ssl.truststore.password",
    "ssl.truststore.type",
];

#[derive(Clone, Debug, Default)]
pub struct ClientSecurity {
    pub tls: Option<Arc<ClientConfig>>,
    pub login: Option<Arc<Login>>,
}

impl ClientSecurity {
    pub fn is_property(key: &str) -> bool {
        let key = key.to_ascii_lowercase();
        key.split(['.', '_']).any(|word| ["security", "sasl", "ssl"].contains(&word))
    }

    /// Other properties are passed over, but none about security is. No error repeats a value.
    pub fn from_properties<'a>(
        properties: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self, String> {
        let mut given: BTreeMap<_, _> =
            properties.into_iter().filter(|(key, _)| Self::is_property(key)).collect();
        let mut take = |key: &str| given.remove(key).map(|value| value.trim().to_owned());
        let protocol = take("security.protocol")
            .map_or(Some(Default::default()), |it| SecurityProtocol::named(&it));
        let protocol = protocol.ok_or(format!(
            "security.protocol: give one of {}",
            SecurityProtocol::NAMES.join(", ")
        ))?;
        let mut security = Self::default();
        if protocol.has_tls {
            WITHOUT_EFFECT.into_iter().for_each(|key| drop(take(key)));
            let settings = TlsSettings::read(&mut take)
                .map_err(|(key, problem)| format!("{key}: {problem}"))?;
            security.tls = Some(Material::read(&settings)?.for_client()?);
        }
        if protocol.has_sasl {
            security.login = Some(read_login(&mut take)?.into());
        }
        match given.into_keys().next() {
            Some(key) => {
                Err(format!("{key}: it is not supported, or security.protocol does not use it"))
            }
            None => Ok(security),
        }
    }
}

/// It takes librdkafka's names too.
fn read_login(mut take: impl FnMut(&str) -> Option<String>) -> Result<Login, String> {
    let mechanism =
        take("sasl.mechanism").or(take("sasl.mechanisms")).and_then(|name| Mechanism::named(&name));
    let mechanism =
        mechanism.ok_or(format!("sasl.mechanism: give one of {}", Mechanism::NAMES.join(", ")))?;
    let jaas = take("sasl.jaas.config").map(|text| text.parse::<Jaas>()).transpose();
    let jaas = jaas.map_err(|problem| format!("sasl.jaas.config: {problem}"))?;
    let named = take("sasl.username").zip(take("sasl.password").map(Secret));
    let login = named.or(jaas.and_then(|jaas| jaas.login));
    let (user, password) = login.ok_or("give a username and a password, in sasl.jaas.config")?;
    Ok(Login::new(mechanism, user, password))
}
