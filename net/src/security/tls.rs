//! rustls's configurations, from Kafka's settings. Each error is one line for an operator.

use std::sync::Arc;
use std::time::SystemTime;
use std::{fmt, io};

use chiplog_core::security::{ClientAuth, TlsSettings};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::version::{TLS12, TLS13};
use rustls::{
    AlertDescription, CertificateError, ClientConfig, CommonState, DigitallySignedStruct, Error,
    RootCertStore, ServerConfig, SignatureScheme, SupportedProtocolVersion,
};
use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::{Decode, Encode};
use x509_cert::name::RelativeDistinguishedName;

use super::pem::Bundle;

#[allow(deprecated, reason = "the alternative, AWS-LC, adds minutes of C to every install")]
fn ciphers() -> Arc<CryptoProvider> {
    ring::default_provider().into()
}

/// What the settings' files held when they were read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Material {
    settings: TlsSettings,
    identity: Bundle,
    trust: Bundle,
}

impl Material {
    pub fn read(settings: &TlsSettings) -> Result<Self, String> {
        let (identity, trust) = (Bundle::read(&settings.identity)?, Bundle::read(&settings.trust)?);
        Ok(Self { settings: settings.clone(), identity, trust })
    }

    fn versions(&self) -> Vec<&'static SupportedProtocolVersion> {
        let all = [&TLS12, &TLS13].into_iter().zip(self.settings.versions);
        all.filter_map(|(version, is_enabled)| is_enabled.then_some(version)).collect()
    }

    /// The system's, if the settings name none.
    fn roots(&self) -> Result<Arc<RootCertStore>, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match self.trust.is_absent() {
            true => rustls_native_certs::load_native_certs().certs,
            false => self.trust.certificates()?,
        });
        match roots.is_empty() {
            true => {
                Err("there is no authority to trust: name one in ssl.truststore.location".into())
            }
            false => Ok(roots.into()),
        }
    }

    fn unusable(&self, cause: impl fmt::Display) -> String {
        format!(
            "{} cannot be used ({cause}): its first certificate must be of version 3, and that of its key",
            self.identity.origin
        )
    }

    pub fn for_server(&self, client_auth: ClientAuth) -> Result<Arc<ServerConfig>, String> {
        let verifier = match client_auth {
            ClientAuth::None => Ok(WebPkiClientVerifier::no_client_auth()),
            ClientAuth::Requested => {
                WebPkiClientVerifier::builder_with_provider(self.roots()?, ciphers())
                    .allow_unauthenticated()
                    .build()
            }
            ClientAuth::Required => {
                WebPkiClientVerifier::builder_with_provider(self.roots()?, ciphers()).build()
            }
        };
        let mut config = ServerConfig::builder_with_provider(ciphers())
            .with_protocol_versions(&self.versions())
            .map_err(|error| error.to_string())?
            .with_client_cert_verifier(verifier.map_err(|error| error.to_string())?)
            .with_single_cert(self.identity.certificates()?, self.identity.key()?)
            .map_err(|cause| self.unusable(cause))?;
        // A resumed session would outlive its certificate.
        (config.session_storage, config.send_tls13_tickets) =
            (Arc::new(NoServerSessionStorage {}), 0);
        Ok(config.into())
    }

    pub fn for_client(&self) -> Result<Arc<ClientConfig>, String> {
        let strict = WebPkiServerVerifier::builder_with_provider(self.roots()?, ciphers())
            .build()
            .map_err(|error| error.to_string())?;
        let builder = ClientConfig::builder_with_provider(ciphers())
            .with_protocol_versions(&self.versions())
            .map_err(|error| error.to_string())?;
        let builder = match self.settings.checks_host {
            true => builder.with_webpki_verifier(strict),
            false => {
                builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyHost(strict)))
            }
        };
        let config = match self.identity.is_absent() {
            true => Ok(builder.with_no_client_auth()),
            false => {
                builder.with_client_auth_cert(self.identity.certificates()?, self.identity.key()?)
            }
        };
        Ok(config.map_err(|cause| self.unusable(cause))?.into())
    }

    /// Of its own certificate.
    pub fn expiry(&self) -> Option<SystemTime> {
        let own = Certificate::from_der(&self.identity.certificates().ok()?[0]).ok()?;
        Some(own.tbs_certificate.validity.not_after.to_system_time())
    }
}

/// Of the other end's certificate, as Java writes it: `CN=ann,O=example`.
pub fn subject(session: &CommonState) -> io::Result<Option<String>> {
    let Some([own, ..]) = session.peer_certificates() else { return Ok(None) };
    // Or it would pass as no certificate at all.
    let unreadable = |_| io::Error::other(Error::InvalidCertificate(CertificateError::BadEncoding));
    let names = Certificate::from_der(own).map_err(unreadable)?.tbs_certificate.subject.0;
    let write =
        |name: &RelativeDistinguishedName| Vec::from_iter(name.0.iter().map(as_in_java)).join("+");
    Ok(Some(Vec::from_iter(names.iter().rev().map(write)).join(",")))
}

/// RFC 2253 has a word for only a few attributes, and gives the others by number, in hex.
fn as_in_java(attribute: &AttributeTypeAndValue) -> String {
    let (worded, words) =
        (attribute.to_string(), ["CN", "L", "ST", "O", "OU", "C", "STREET", "DC", "UID"]);
    if worded.split_once('=').is_some_and(|(word, _)| words.contains(&word)) {
        return worded;
    }
    let encoded = attribute.value.to_der().expect("it was decoded");
    format!(
        "{}=#{}",
        attribute.oid,
        String::from_iter(encoded.iter().map(|byte| format!("{byte:02x}")))
    )
}

/// The cause and the fix, if it was TLS that failed and not the socket.
pub fn explain(error: &io::Error) -> Option<String> {
    use {AlertDescription as Alert, CertificateError as Bad};
    let error = error.get_ref()?.downcast_ref::<Error>()?;
    let plainly = match error {
        Error::InvalidCertificate(Bad::Expired | Bad::ExpiredContext { .. }) => {
            "its certificate has expired"
        }
        Error::InvalidCertificate(Bad::UnknownIssuer | Bad::BadSignature) => {
            "its certificate is not signed by an authority in ssl.truststore.location"
        }
        Error::InvalidCertificate(Bad::Other(why))
            if why.to_string().contains("CaUsedAsEndEntity") =>
        {
            "its certificate is an authority's: make one with basicConstraints=CA:FALSE"
        }
        Error::NoCertificatesPresented => {
            "it has shown no certificate, and ssl.client.auth requires one"
        }
        Error::AlertReceived(Alert::CertificateExpired) => {
            "it says that our certificate has expired"
        }
        Error::AlertReceived(
            Alert::UnknownCA
            | Alert::BadCertificate
            | Alert::DecryptError
            | Alert::CertificateUnknown,
        ) => "it does not trust our certificate",
        Error::AlertReceived(Alert::CertificateRequired) => {
            "it requires a certificate: set ssl.keystore.location"
        }
        Error::InvalidMessage(_) => "it does not speak TLS: check security.protocol, and the port",
        other => return Some(format!("TLS has failed: {other}")),
    };
    Some(plainly.to_owned())
}

/// Takes a certificate from a trusted authority, whichever host it names.
#[derive(Debug)]
struct AnyHost(Arc<WebPkiServerVerifier>);

impl ServerCertVerifier for AnyHost {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // The name is checked last.
        match self.0.verify_server_cert(own, chain, name, ocsp, now) {
            Err(Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            )) => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attribute_is_written_as_java_writes_it() {
        let written = |text: &str| as_in_java(&text.parse().unwrap());
        assert_eq!(written(r"CN=a\,b"), r"CN=a\,b");
        assert_eq!(written("1.2.840.113549.1.9.1=#1603614062"), "1.2.840.113549.1.9.1=#1603614062");
    }
}
