//! Certificates: of brokers and of clients, good and bad.

use rcgen::{BasicConstraints, IsCa};

use super::*;
use crate::settings::refusal;

fn with_tls(keystore: &str) -> Broker {
    let mut broker = Broker::new(1);
    broker.set("listener.security.protocol.map", "PLAINTEXT:SSL");
    broker.set("ssl.keystore.location", keystore);
    broker
}

fn trusting(authority: &Authority) -> String {
    format!("-X security.protocol=SSL -X ssl.truststore.location={}", authority.trust())
}

#[test]
fn a_replaced_certificate_counts_without_a_restart_and_a_broken_one_is_not_taken() {
    let (first, second) = (Authority::new(), Authority::new());
    let keystore = first.issue_expired("broker");
    let mut broker = with_tls(&keystore);
    broker.start();
    await_log(&broker, "has expired");
    fail(&broker, &format!("topic list {}", trusting(&first)), "its certificate has expired");

    fs::rename(second.issue("broker"), &keystore).unwrap();
    crate::harness::wait_until("both listeners have it", || {
        broker.log().matches("uses its new certificates").count() == 2
    });
    run(&broker, &format!("produce t {}", trusting(&second)), "hello\n");
    fail(&broker, &format!("topic list {}", trusting(&first)), "not signed by an authority");

    fs::write(&keystore, "half a file").unwrap();
    await_log(&broker, "keeps its old certificates");
    assert_eq!(
        run(&broker, &format!("consume t --until-end {}", trusting(&second)), ""),
        "hello\n"
    );
}

#[test]
fn a_certificate_for_another_host_is_taken_only_if_the_client_checks_no_name() {
    let authority = Authority::new();
    let mut broker = with_tls(&authority.issue_with("broker", |it| it.subject_alt_names.clear()));
    broker.start();
    let list = format!("topic list {}", trusting(&authority));
    fail(&broker, &list, "not valid for name");
    run(&broker, &format!("{list} -X ssl.endpoint.identification.algorithm="), "");
}

#[test]
fn a_clients_certificate_names_its_user_by_the_mapping_rules() {
    let authority = Authority::new();
    let mut broker = with_tls(&authority.issue("broker"));
    broker
        .set("ssl.truststore.location", authority.trust())
        .set("listener.name.plaintext.ssl.client.auth", "required")
        .set("ssl.principal.mapping.rules", "RULE:^CN=(.*),O=tests$/$1/L")
        .set("authorizer.class.name", AUTHORIZER)
        .set("super.users", "User:ann")
        .start();
    let create = format!("topic create t {}", trusting(&authority));
    let showing = |keystore: String| format!("{create} -X ssl.keystore.location={keystore}");
    fail(&broker, &create, "it requires a certificate");
    fail(&broker, &showing(authority.issue_expired("Ann")), "our certificate has expired");
    let foreign = Authority::new();
    fail(&broker, &showing(foreign.issue("Ann")), "it does not trust our certificate");
    fail(&broker, &showing(authority.issue("Bo")), "lacks the permission `create`");
    run(&broker, &showing(authority.issue("Ann")), "");
}

#[test]
fn a_store_that_is_not_pem_is_refused_with_the_command_that_converts_it() {
    let authority = Authority::new();
    let store = authority.path("store");
    for (contents, expected) in [
        (&b"\xFE\xED\xFE\xED\0\0\0\x02"[..], "keytool -importkeystore"),
        (b"\x30\x82\x04\x10\x02\x01\x03\x30", "openssl pkcs12 -in"),
        (&fs::read(authority.trust()).unwrap(), "no whole PEM private key"),
    ] {
        fs::write(&store, contents).unwrap();
        let message = refusal(with_tls(&store).serve_command());
        assert!(message.contains(expected) && message.contains(&store), "{message}");
    }
}

#[test]
fn an_authoritys_certificate_on_a_broker_is_explained() {
    let (authority, is_ca) = (Authority::new(), IsCa::Ca(BasicConstraints::Unconstrained));
    let mut broker = with_tls(&authority.issue_with("broker", |it| it.is_ca = is_ca));
    broker.start();
    fail(&broker, &format!("topic list {}", trusting(&authority)), "basicConstraints=CA:FALSE");
}
