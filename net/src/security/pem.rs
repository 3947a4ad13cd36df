//! Keys and certificates, from PEM files or text. Other stores are refused with their conversion.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use chiplog_core::security::{Pem, Secret};
use regex_lite::Regex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const MAX_FILE_BYTES: u64 = 4 << 20;
const JKS_MAGIC: [u8; 4] = [0xFE, 0xED, 0xFE, 0xED];
/// A sequence, and then version 3.
const PKCS12_START: [u8; 3] = [0x02, 0x01, 0x03];

/// The contents of some sources, with their names for messages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Bundle {
    text: Secret,
    pub(super) origin: String,
}

impl Bundle {
    pub(super) fn read(sources: &[Pem]) -> Result<Self, String> {
        let (mut text, mut origins) = (String::new(), Vec::new());
        for source in sources {
            let (origin, content) = match source {
                Pem::File(path) => (
                    format!("{path:?}"),
                    read_file(path).map_err(|problem| format!("{path:?} {problem}"))?,
                ),
                Pem::Text(content) => {
                    ("the PEM text in the settings".to_owned(), content.0.clone())
                }
            };
            text += &content;
            origins.push(origin);
        }
        origins.dedup();
        // A properties file joins the lines of a value.
        let marker = Regex::new("-----(BEGIN|END) [A-Z0-9 ]+-----").expect("the pattern is valid");
        Ok(Self {
            text: Secret(marker.replace_all(&text, "\n$0\n").into()),
            origin: origins.join(" with "),
        })
    }

    pub(super) fn is_absent(&self) -> bool {
        self.origin.is_empty()
    }

    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        match CertificateDer::pem_slice_iter(self.text.0.as_bytes()).collect::<Result<Vec<_>, _>>()
        {
            Ok(all) if !all.is_empty() => Ok(all),
            _ => Err(format!("{} holds no whole PEM certificate", self.origin)),
        }
    }

    pub(super) fn key(&self) -> Result<PrivateKeyDer<'static>, String> {
        let origin = &self.origin;
        if self.text.0.contains("ENCRYPTED") {
            return Err(format!(
                "{origin} holds an encrypted key: decrypt it with `openssl pkey -in FILE -out key.pem`, \
                 and let only its user read that"
            ));
        }
        PrivateKeyDer::from_pem_slice(self.text.0.as_bytes())
            .map_err(|_| format!("{origin} holds no whole PEM private key"))
    }
}

fn read_file(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    if read.map_err(|cause| format!("cannot be read: {cause}"))? as u64 > MAX_FILE_BYTES {
        return Err(format!("is larger than {MAX_FILE_BYTES} bytes"));
    } else if bytes.starts_with(&JKS_MAGIC) {
        return Err(format!(
            "is a JKS store: convert it with `keytool -importkeystore -srckeystore {path:?} \
             -destkeystore store.p12 && openssl pkcs12 -in store.p12 -nodes -out store.pem`"
        ));
    } else if bytes.first() == Some(&0x30) && bytes.windows(3).take(6).any(|it| it == PKCS12_START)
    {
        return Err(format!(
            "is a PKCS12 store: convert it with `openssl pkcs12 -in {path:?} -nodes -out store.pem`"
        ));
    }
    String::from_utf8(bytes).map_err(|_| "is not PEM, which is ASCII text".to_owned())
}
