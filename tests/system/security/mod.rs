//! TLS, logins and permissions on real processes.

mod admin;
mod authority;
mod logins;
mod peers;
mod tls;

use std::fs;

use self::authority::Authority;
use crate::harness::{Broker, Cluster};

const AUTHORIZER: &str = "org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const ROOTS_PASSWORD: &str = "r00t-secret";

fn jaas(options: &str) -> String {
    format!("org.apache.kafka.common.security.scram.ScramLoginModule required {options};")
}

/// Every listener but the admin one has TLS and SASL. Brokers log in as `root`, the super user.
fn secured(shards: &[usize], authority: &Authority) -> Cluster {
    let mut cluster = Cluster::new(shards, shards.len());
    let root =
        format!(r#"username="root" password="{ROOTS_PASSWORD}" user_root="{ROOTS_PASSWORD}""#);
    cluster
        .set("listener.security.protocol.map", "PLAINTEXT:SASL_SSL,CONTROLLER:SASL_SSL")
        .set("sasl.enabled.mechanisms", "SCRAM-SHA-256,SCRAM-SHA-512,PLAIN")
        .set("sasl.jaas.config", jaas(&root))
        .set("ssl.keystore.location", authority.issue("broker"))
        .set("ssl.truststore.location", authority.trust())
        .set("authorizer.class.name", AUTHORIZER)
        .set("super.users", "User:root");
    cluster
}

impl Authority {
    /// The option that makes a command log in.
    fn login(&self, mechanism: &str, user: &str, password: &str) -> String {
        let file = self.path(&format!("{user}-{mechanism}-{password}.properties"));
        let lines = [
            "security.protocol=SASL_SSL".to_owned(),
            format!("ssl.truststore.location={}", self.trust()),
            format!("sasl.mechanism={mechanism}"),
            format!(
                "sasl.jaas.config={}",
                jaas(&format!(r#"username="{user}" password="{password}""#))
            ),
        ];
        fs::write(&file, lines.join("\n")).unwrap();
        format!("--command-config={file}")
    }

    fn root(&self) -> String {
        self.login("SCRAM-SHA-512", "root", ROOTS_PASSWORD)
    }
}

#[track_caller]
fn run(broker: &Broker, words: &str, input: &str) -> String {
    String::from_utf8(crate::commands::succeed(broker, words, input.as_bytes())).unwrap()
}

#[track_caller]
fn fail(broker: &Broker, words: &str, cause: &str) {
    crate::commands::fail(&broker.bootstrap(), words, b"line\n", 1, cause);
}

#[track_caller]
fn await_log(broker: &Broker, words: &str) {
    crate::harness::wait_until(&format!("it logs {words:?}"), || broker.log().contains(words));
}
