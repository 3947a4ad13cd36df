//! Logins and permissions. Ann logs in on her own listeners, and the harness is a super user.

mod kafka;
mod logins;
mod native;

use chiplog_broker::runtime::Env;
use chiplog_core::PartitionId;
use chiplog_core::metadata::Address;
use chiplog_core::request::{ControlRequest, Response};
use chiplog_core::security::{Acl, Operation, Resource, Secret};
use chiplog_net::kafka::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use chiplog_net::native::{ClientMessage, Preamble, ServerMessage, VERSION};

use crate::cluster::harness::{Cluster, host_name, on_cluster};
use crate::kafka::Kafka;
use crate::native_requests::{self, CLUSTER, G, Need, T, X};
use crate::world::Client;

const SETTINGS: &[(&str, &str)] = &[
    ("listeners", "SASL_PLAINTEXT://localhost:9092"),
    ("native.listeners", "PLAINTEXT://localhost:9192,SASL_PLAINTEXT://localhost:9193"),
    ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256"),
    ("sasl.jaas.config", r#"PlainLoginModule required user_ann="hers" user_bo="his";"#),
    ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
    ("max.connections", "100"),
    ("super.users", "User:ANONYMOUS"),
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
];
const ANNS_LOGIN: &[u8] = b"\0ann\0hers";

/// With a record in topic `t`, an offset in group `g`, and transactional id `x`.
fn on_secured<R>(test: impl AsyncFnOnce(&Cluster, PartitionId) -> R) -> R {
    on_cluster(0, &[1], SETTINGS, async |cluster| {
        let id = cluster.create("t", &[&[1]], &[]).await[0];
        cluster.write(id, "first").await;
        let mut root = cluster.connect(1, None).await.unwrap();
        for (name, _, message) in native_requests::all(id) {
            if ["FindCoordinator", "Commit", "FindTransactionCoordinator", "TakeOver"]
                .contains(&name)
                && let ClientMessage::Request { request, .. } = message
            {
                while let Response::Refused(_) = root.call(request.clone()).await {
                    cluster.sleep_ms(20).await;
                }
            }
        }
        test(cluster, id).await
    })
}

fn rule((operation, resource): Need, allows: bool) -> Acl {
    let (resource, name) = resource.parts();
    let [name, principal, host] = [name, "User:ann", "*"].map(str::to_owned);
    Acl { resource, name, is_prefix: false, principal, host, operation, allows }
}

/// Kafka's model lets some permissions stand in for others.
fn substitute(need: Need, is_list: bool) -> Vec<Need> {
    match need {
        (Operation::Create, _) => vec![(Operation::Create, CLUSTER)],
        (Operation::IdempotentWrite, _) => vec![(Operation::Write, T), (Operation::Write, NEW)],
        (Operation::Describe, G) if is_list => vec![(Operation::Describe, CLUSTER)],
        _ => Vec::new(),
    }
}

const NEW: Resource = Resource::Topic("new");

/// Ann is refused with everything but one of `needs`, and served with nothing but them. `ask` tells
/// whether she was served, and the reply.
fn assert_needs(
    name: &str,
    needs: &[Need],
    ask: impl AsyncFn(&Cluster, PartitionId) -> (bool, String),
) {
    on_secured(async |cluster, id| {
        let everything = [T, NEW, G, X, CLUSTER].map(|it| rule((Operation::All, it), true));
        for need in needs {
            let denied = substitute(*need, name.starts_with("List")).into_iter().chain([*need]);
            let rules: Vec<_> =
                denied.map(|it| rule(it, false)).chain(everything.clone()).collect();
            cluster.alter_acls(&rules, &[]).await;
            let before = (cluster.quorum.view(), cluster.bounds(1, id));
            let (is_served, reply) = ask(cluster, id).await;
            assert!(!is_served, "{name} was served without {need:?}: {reply}");
            assert!(
                (cluster.quorum.view(), cluster.bounds(1, id)) == before,
                "{name} had an effect"
            );
            cluster.alter_acls(&[], &rules).await;
        }
        cluster.alter_acls(&Vec::from_iter(needs.iter().map(|it| rule(*it, true))), &[]).await;
        let (is_served, reply) = ask(cluster, id).await;
        assert!(is_served, "{name} needs more than {needs:?}: {reply}");
    });
}

impl Cluster {
    async fn alter_acls(&self, added: &[Acl], removed: &[Acl]) {
        let (added, removed) = (added.to_vec(), removed.to_vec());
        self.control(1, ControlRequest::AlterAcls { added, removed }).await;
    }

    /// It has been asked for its login.
    async fn stranger(&self) -> Client {
        let socket = self.sim.connect(&Address { host: host_name(1), port: 9193 }).await;
        let mut client = Client::new(socket.unwrap());
        client.write(&Preamble { version: VERSION, shard: None }.to_bytes()).await;
        assert_eq!(client.receive().await, Some(ServerMessage::Challenge(Vec::new())));
        client
    }

    async fn logged_in(&self, token: &[u8]) -> Client {
        let (mut client, token) = (self.stranger().await, Secret(token.to_vec()));
        client.send(ClientMessage::Login { mechanism: "PLAIN".into(), token }).await;
        assert_eq!(client.receive().await, Some(ServerMessage::Challenge(Vec::new())));
        assert!(matches!(client.receive().await, Some(ServerMessage::Hello(_))));
        client
    }

    async fn ann_in_kafkas_protocol(&self) -> Kafka {
        let mut client = Kafka::connect(self, 1).await;
        client.call(1, SaslHandshakeRequest::default().with_mechanism("PLAIN".into())).await;
        let login = SaslAuthenticateRequest::default().with_auth_bytes(ANNS_LOGIN.into());
        assert_eq!(client.call(2, login).await.error_code, 0);
        client
    }
}
