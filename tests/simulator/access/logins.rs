//! What a connection can do before its login, and what follows from its user.

use chiplog_core::ErrorCode;
use chiplog_core::metadata::{QuotaEntity, Whom};
use chiplog_core::request::Request;
use chiplog_net::kafka::messages::MetadataRequest;
use chiplog_storage::Platform;

use super::*;

async fn farewell(mut client: Client) -> String {
    let Some(ServerMessage::Goodbye(why)) = client.receive().await else { panic!("no goodbye") };
    assert_eq!((why.code, client.receive().await), (ErrorCode::AuthenticationFailed, None));
    why.message
}

#[test]
fn a_wrong_password_and_an_unknown_user_get_the_same_answer() {
    on_secured(async |cluster, _| {
        for (mechanism, token, expected) in [
            ("PLAIN", "\0ann\0his", "the user's name or password is wrong"),
            ("PLAIN", "\0nobody\0his", "the user's name or password is wrong"),
            ("GSSAPI", "", "takes logins by PLAIN or SCRAM-SHA-256"),
        ] {
            let (mut client, token) = (cluster.stranger().await, Secret(token.into()));
            client.send(ClientMessage::Login { mechanism: mechanism.into(), token }).await;
            let message = farewell(client).await;
            assert!(message.contains(expected) && !message.contains("his\""), "{message}");
        }
    });
}

#[test]
fn no_request_is_served_before_the_login() {
    on_secured(async |cluster, _| {
        let mut native = cluster.stranger().await;
        native.begin(Request::DescribeCluster).await;
        assert!(farewell(native).await.contains("a login before any request"));

        let mut kafka = Kafka::connect(cluster, 1).await;
        kafka.send(12, &MetadataRequest::default()).await;
        assert_eq!(kafka.reply::<chiplog_net::kafka::messages::MetadataResponse>(12).await, None);
    });
}

#[test]
fn a_stranger_has_ten_seconds_and_four_kib_and_cannot_keep_users_out() {
    on_secured(async |cluster, _| {
        let mut large = cluster.stranger().await;
        large.write(&4097_u32.to_le_bytes()).await;
        assert!(farewell(large).await.contains("4096"));

        let (began, mut crowd) = (cluster.sim.now(), Vec::new());
        for _ in 0..200 {
            crowd.push(cluster.stranger().await);
        }
        let last_came = cluster.sim.now();
        cluster.logged_in(ANNS_LOGIN).await;
        assert_eq!(crowd[0].receive().await, None);
        assert!((cluster.sim.now() - began).as_secs() < 10);
        assert_eq!(crowd[199].receive().await, None);
        assert_eq!((cluster.sim.now() - last_came).as_secs_f64().round(), 10.0);
    });
}

#[test]
fn a_users_quota_holds_whatever_client_id_it_gives_and_nobody_else() {
    on_secured(async |cluster, id| {
        let everyone = Acl { principal: "User:*".into(), ..rule((Operation::Write, T), true) };
        cluster.alter_acls(&[everyone], &[]).await;
        let entity = QuotaEntity { user: Some(Whom::Named("ann".into())), client: None };
        let changes = vec![("producer_byte_rate".into(), Some(100_000))];
        cluster.control(1, ControlRequest::AlterQuota { entity, changes }).await;
        for (login, expected_seconds) in [(ANNS_LOGIN, 5.0), (b"\0bo\0his", 0.0)] {
            let began = cluster.sim.now();
            for client_id in ["a", "b", "c"] {
                let mut client = cluster.logged_in(login).await;
                client.send(ClientMessage::Introduce { client_id: client_id.into() }).await;
                for _ in 0..20 {
                    client.produce(id, cluster.batch(&[0; 10_000], None)).await.unwrap();
                }
            }
            assert_eq!((cluster.sim.now() - began).as_secs_f64().round(), expected_seconds);
        }
    });
}
