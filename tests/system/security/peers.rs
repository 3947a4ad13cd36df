//! Who may join a cluster.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::*;
use crate::settings::refusal;

/// Broker 2 is started with each change, and must log that reason and stay out. Then it joins.
fn assert_kept_out(mut cluster: Cluster, key: &str, good: &str, cases: &[(String, &str)]) {
    cluster.set("controller.quorum.voters", format!("1@{}", cluster.peer_ports[0].address()));
    cluster[1].start();
    for (value, reason) in cases {
        cluster[2].set(key, value).spawn();
        await_log(&cluster[2], reason);
        cluster[2].kill();
    }
    assert!(!cluster[1].log().contains("broker 2 registered"));
    cluster[2].set(key, good).start();
}

#[test]
fn a_peer_with_a_wrong_password_or_no_right_to_be_a_broker_is_told_why() {
    let authority = Authority::new();
    let mut cluster = secured(&[1, 1], &authority);
    let login = |user, password| format!(r#"username="{user}" password="{password}""#);
    let root = login("root", ROOTS_PASSWORD);
    cluster[1].set("sasl.jaas.config", jaas(&format!(r#"{root} user_ann="hers""#)));
    let cases = [
        (jaas(&login("root", "guess")), "name or password is wrong"),
        (jaas(&login("ann", "hers")), "may not be a broker"),
    ];
    assert_kept_out(cluster, "sasl.jaas.config", &jaas(&root), &cases);
}

#[test]
fn a_peer_with_an_unknown_or_expired_certificate_is_told_why() {
    let (authority, foreign) = (Authority::new(), Authority::new());
    let mut cluster = Cluster::new(&[1, 1], 1);
    cluster
        .set("listener.security.protocol.map", "CONTROLLER:SSL")
        .set("ssl.client.auth", "required")
        .set("ssl.keystore.location", authority.issue("broker"))
        .set("ssl.truststore.location", authority.trust());
    let cases = [
        (foreign.issue("broker"), "it does not trust our certificate"),
        (authority.issue_expired("old"), "it says that our certificate has expired"),
    ];
    assert_kept_out(cluster, "ssl.keystore.location", &authority.path("broker"), &cases);
}

#[test]
fn a_peers_opening_gets_nowhere_on_a_clients_listener() {
    let broker = Broker::started(1);
    for port in [&broker.native, &broker.kafka] {
        let (mut socket, mut reply) = (TcpStream::connect(port.address()).unwrap(), Vec::new());
        socket.write_all(&chiplog_net::pipeline::preamble(0)).unwrap();
        // A reset closes it as well.
        let _ = socket.read_to_end(&mut reply);
        assert!(
            reply.is_empty() || String::from_utf8_lossy(&reply).contains("did not open with it"),
            "{reply:?}"
        );
    }
}

#[test]
fn an_open_peer_or_admin_listener_beyond_loopback_is_refused_with_the_line_that_allows_it() {
    let mut cluster = Cluster::new(&[1], 1);
    let (peer, admin) = (cluster.peer_ports[0].number, cluster[1].admin.number);
    let line = "add the line unsafe.unauthenticated.listeners=";
    let message =
        refusal(cluster[1].set("listeners", format!("CONTROLLER://:{peer}")).serve_command());
    assert!(message.ends_with(&format!("{line}controller")), "{message}");
    cluster[1].set("unsafe.unauthenticated.listeners", "controller");
    let message =
        refusal(cluster[1].set("admin.listener", format!("0.0.0.0:{admin}")).serve_command());
    assert!(message.ends_with(&format!("{line}admin,controller")), "{message}");
}
