use chiplog_net::security::ClientSecurity;

use crate::{Error, ErrorKind, Result};

/// TLS and a login, for [`crate::ClientBuilder::security`]. The default has neither.
///
/// ```no_run
/// # fn example() -> Result<(), chiplog_client::Error> {
/// let security = chiplog_client::Security::from_properties([
///     ("security.protocol", "SASL_SSL"),
///     ("ssl.truststore.location", "ca.pem"),
///     ("sasl.mechanism", "SCRAM-SHA-256"),
///     ("sasl.username", "ann"),
///     ("sasl.password", "a long one"),
/// ])?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Security(pub(crate) ClientSecurity);

impl Security {
    /// From Kafka's client properties, and reads the PEM files that they name. Properties that are
    /// not about security are passed over.
    pub fn from_properties<'a>(
        properties: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        let read = ClientSecurity::from_properties(properties);
        read.map(Self).map_err(|problem| Error::new(ErrorKind::InvalidInput, problem))
    }
}

#[doc(hidden)]
impl From<ClientSecurity> for Security {
    fn from(read: ClientSecurity) -> Self {
        Self(read)
    }
}
