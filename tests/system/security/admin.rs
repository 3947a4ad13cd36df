//! The admin listener: its login, and the permissions of each route.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use chiplog_client::{Acl, Client, Security};
use chiplog_core::security::Operation::*;
use chiplog_core::security::Resource;
use chiplog_net::security::{ClientSecurity, connect_tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;
use crate::native_requests::{CLUSTER, G, Need, T};

const NEW: Resource = Resource::Topic("new");
const MOVE: &str = r#"{"partitions": [{"topic": "t", "partition": 0, "replicas": [2]}]}"#;

/// Each with a body, and what it needs besides `Describe` on the cluster.
#[rustfmt::skip]
const ROUTES: &[(&str, &str, &[Need])] = &[
    ("GET /metrics", "", &[]),
    ("GET /cluster", "", &[]),
    ("GET /safe-to-stop", "", &[]),
    ("GET /load", "", &[]),
    ("GET /settings", "", &[(DescribeConfigs, CLUSTER)]),
    ("PATCH /settings", r#"{"num.partitions": "2"}"#, &[(AlterConfigs, CLUSTER)]),
    ("GET /brokers", "", &[]),
    ("GET /brokers/{id}/safe-to-stop", "", &[]),
    ("GET /brokers/{id}/settings", "", &[(DescribeConfigs, CLUSTER)]),
    ("PATCH /brokers/{id}/settings", r#"{"leader.replication.throttled.rate": null}"#, &[(AlterConfigs, CLUSTER)]),
    ("POST /brokers/{id}/drain", "", &[(Alter, CLUSTER)]),
    ("POST /brokers/{id}/resume", "", &[(Alter, CLUSTER)]),
    ("GET /topics", "", &[]),
    ("POST /topics", r#"{"name": "new"}"#, &[(Create, NEW)]),
    ("GET /topics/{topic}", "", &[(Describe, T)]),
    ("GET /topics/{topic}/configs", "", &[(DescribeConfigs, T)]),
    ("PATCH /topics/{topic}/configs", r#"{"retention.ms": "-1"}"#, &[(AlterConfigs, T)]),
    ("GET /topics/{topic}/partitions", "", &[(Describe, T)]),
    ("GET /topics/{topic}/partitions/{partition}/records", "", &[(Read, T)]),
    ("GET /groups", "", &[]),
    ("GET /groups/{group}", "", &[(Describe, G)]),
    ("GET /groups/{group}/members", "", &[(Describe, G)]),
    ("GET /groups/{group}/offsets", "", &[(Describe, G)]),
    ("DELETE /groups/{group}", "", &[(Delete, G)]),
    ("GET /moves", "", &[]),
    ("POST /moves", MOVE, &[(Alter, CLUSTER)]),
    ("POST /moves/cancel", "{}", &[(Alter, CLUSTER)]),
    ("POST /moves/rebalance", r#"{"dry_run": true}"#, &[(Alter, CLUSTER)]),
    ("POST /leaders/elect-preferred", "{}", &[(Alter, CLUSTER)]),
    ("PUT /topics/{topic}/replication-factor", r#"{"replication_factor": 1, "dry_run": true}"#, &[(Alter, CLUSTER)]),
    ("PUT /topics/{topic}/partition-count", r#"{"partitions": 2}"#, &[(Alter, T)]),
    ("DELETE /topics/{topic}", "", &[(Delete, T)]),
];

#[test]
fn every_route_has_a_row() {
    let source = include_str!("../../../console/src/api/mod.rs");
    let mut routes = BTreeSet::from(["GET /metrics".to_owned()]);
    for route in source.split(".route(").skip(1) {
        let (path, handlers) = route.trim_start()[1..].split_once('"').unwrap();
        let methods = ["get", "post", "put", "patch", "delete", "any"].into_iter();
        let served = methods.filter(|method| handlers.contains(&format!("{method}(")));
        routes.extend(served.map(|method| format!("{} {path}", method.to_uppercase())));
    }
    assert_eq!(routes, ROUTES.iter().map(|(route, ..)| route.to_string()).collect());
}

struct Browser {
    address: String,
    security: ClientSecurity,
}

impl Browser {
    /// The status and the whole reply.
    async fn ask(&self, login: &str, route: &str, body: &str) -> (u16, String) {
        let (method, path) = route.split_once(' ').unwrap();
        let base = if ["/", "/metrics", "/readyz"].contains(&path) { "" } else { "/api/v1" };
        let values = [("{id}", "2"), ("{topic}", "t"), ("{partition}", "0"), ("{group}", "g")];
        let path = values.iter().fold(path.to_owned(), |path, (name, it)| path.replace(name, it));
        let request = format!(
            "{method} {base}{path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Basic {}\r\n\
             Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            BASE64_STANDARD.encode(login),
            body.len()
        );
        let socket = TcpStream::connect(&self.address).await.unwrap();
        let mut stream = connect_tls(socket, "127.0.0.1", self.security.tls.clone()).await.unwrap();
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut reply = String::new();
        stream.read_to_string(&mut reply).await.unwrap();
        (reply[9..12].parse().unwrap(), reply)
    }
}

fn rule((operation, resource): Need, allows: bool) -> Acl {
    let (resource, name) = resource.parts();
    let [name, principal, host] = [name, "User:ann", "*"].map(str::to_owned);
    Acl { resource, name, is_prefix: false, principal, host, operation, allows }
}

/// Makes these the only rules, and waits until each broker has them.
async fn set_rules(roots: &[Client], rules: Vec<Acl>) {
    let before = roots[0].list_acls().await.unwrap();
    roots[0].alter_acls(Vec::new(), before).await.unwrap();
    for root in roots {
        root.alter_acls(rules.clone(), Vec::new()).await.unwrap();
    }
}

#[tokio::test]
async fn every_route_is_refused_without_a_login_and_without_each_of_its_permissions() {
    let authority = Authority::new();
    let (mut cluster, root, trust) =
        (secured(&[1, 1], &authority), authority.root(), authority.trust());
    let address = cluster[1].admin.address();
    cluster.set("offsets.topic.num.partitions", 2);
    cluster[1].set("admin.listener", format!("SASL_SSL://{address}")).spawn();
    cluster[2].start();
    await_log(&cluster[1], "serving on");
    run(&cluster[1], &format!("user set ann {root}"), "hers");
    // The record is on the other broker, which has to take this one's word for the user.
    run(&cluster[1], &format!("topic create t --replica-assignment 2 {root}"), "");
    run(&cluster[1], &format!("produce t {root}"), "hello\n");
    run(&cluster[1], &format!("group reset g --topic t --to start {root}"), "");

    let properties = [
        ("security.protocol", "SASL_SSL"),
        ("ssl.truststore.location", &trust),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.username", "root"),
        ("sasl.password", ROOTS_PASSWORD),
    ];
    let browser =
        Browser { address, security: ClientSecurity::from_properties(properties).unwrap() };
    let mut roots = Vec::new();
    for broker in &cluster.brokers {
        let security = Security::from_properties(properties).unwrap();
        roots
            .push(Client::builder(&broker.bootstrap()).security(security).connect().await.unwrap());
    }
    assert_eq!(browser.ask("", "GET /readyz", "").await.0, 200);
    assert_eq!(browser.ask("ann:guess", "GET /", "").await.0, 401);

    for (route, body, own_needs) in ROUTES {
        assert_eq!(browser.ask("", route, body).await.0, 401, "{route}");
        let needs = || own_needs.iter().copied().chain([(Describe, CLUSTER)]);
        for need in needs() {
            let everything = [T, NEW, G, CLUSTER].map(|it| rule((All, it), true));
            let denied = [need, (Create, CLUSTER)].map(|it| rule(it, false));
            set_rules(&roots, [&everything[..], &denied].concat()).await;
            let (status, reply) = browser.ask("ann:hers", route, body).await;
            assert_eq!(status, 403, "{route} without {need:?}: {reply}");
        }
        set_rules(&roots, needs().map(|it| rule(it, true)).collect()).await;
        let (status, reply) = browser.ask("ann:hers", route, body).await;
        let is_unsafe = status == 409 && route.ends_with("safe-to-stop");
        assert!(status < 300 || is_unsafe, "{route}: {reply}");
        assert!(!reply.contains(ROOTS_PASSWORD), "{route}: {reply}");
        assert!(*route != "GET /topics" || reply.contains(r#""total":0"#), "{reply}");
    }
}
