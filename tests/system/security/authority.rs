//! Makes certificates for loopback.

use std::fs;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use tempfile::TempDir;

use crate::harness::temp_dir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    dir: TempDir,
}

fn subject(name: &str, host: &str) -> CertificateParams {
    let mut params = CertificateParams::new([host.to_owned()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "tests");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    pub fn new() -> Self {
        let mut params = subject("authority", "localhost");
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, dir: temp_dir() };
        fs::write(authority.trust(), authority.issuer.pem()).unwrap();
        authority
    }

    pub fn path(&self, name: &str) -> String {
        self.dir.path().join(name).to_str().unwrap().to_owned()
    }

    /// The file with its own certificate.
    pub fn trust(&self) -> String {
        self.path("authority.pem")
    }

    /// A file with a key and its certificate.
    pub fn issue(&self, name: &str) -> String {
        self.issue_with(name, |_| {})
    }

    pub fn issue_expired(&self, name: &str) -> String {
        self.issue_with(name, |params| params.not_after = rcgen::date_time_ymd(2001, 1, 1))
    }

    pub fn issue_with(&self, name: &str, change: impl FnOnce(&mut CertificateParams)) -> String {
        let (mut params, key) = (subject(name, "127.0.0.1"), KeyPair::generate().unwrap());
        change(&mut params);
        let (certificate, path) = (params.signed_by(&key, &self.issuer), self.path(name));
        fs::write(&path, key.serialize_pem() + &certificate.unwrap().pem()).unwrap();
        path
    }
}
