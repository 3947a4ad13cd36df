//! Quotas, on both protocols.

use chiplog_core::metadata::{QuotaEntity, Whom};
use chiplog_core::request::{Acks, ControlRequest};
use chiplog_net::native::ClientMessage;
use chiplog_storage::Platform;
use futures::future::join_all;

use super::*;
use crate::cluster::harness::on_cluster;

const RATE: u64 = 100_000;

async fn limit(cluster: &Cluster, client: Whom, key: &str, rate: Option<u64>) {
    let entity = QuotaEntity { user: None, client: Some(client) };
    cluster
        .control(1, ControlRequest::AlterQuota { entity, changes: vec![(key.into(), rate)] })
        .await;
}

async fn seconds_for<T>(cluster: &Cluster, work: impl Future<Output = T>) -> u64 {
    let began = cluster.sim.now();
    work.await;
    (cluster.sim.now() - began).as_secs_f64().round() as u64
}

#[test]
fn a_clients_connections_share_its_quota_over_all_shards_and_others_are_not_held_up() {
    on_cluster(0, &[3], &[], async |cluster| {
        let id = cluster.create("t", &[&[1]], &[]).await[0];
        limit(cluster, Whom::Named("slow".into()), "producer_byte_rate", Some(RATE)).await;
        let write = async |client_id: &str, shard| {
            let mut client = cluster.connect(1, Some(shard)).await.unwrap();
            client.send(ClientMessage::Introduce { client_id: client_id.into() }).await;
            for _ in 0..40 {
                let batches = [(id, cluster.batch(&[0; 10_000], None))];
                client.call(crate::world::produce_request(Acks::All, &batches)).await;
            }
        };
        let on_every_shard = |client_id| join_all([0, 1, 2].map(|shard| write(client_id, shard)));
        assert_eq!(seconds_for(cluster, on_every_shard("slow")).await, 11);
        assert_eq!(seconds_for(cluster, on_every_shard("other")).await, 0);
        limit(cluster, Whom::Named("slow".into()), "producer_byte_rate", None).await;
        assert_eq!(seconds_for(cluster, on_every_shard("slow")).await, 0);

        limit(cluster, Whom::Default, "consumer_byte_rate", Some(4 * RATE)).await;
        let mut reader = cluster.connect_for(1, id).await.unwrap();
        reader.subscribe(id, 0, 0).await;
        reader.send(ClientMessage::Credit { bytes: u32::MAX }).await;
        let read_all = async {
            let mut count = 0;
            while count < 360 {
                count += crate::world::records(&reader.push().await.result.unwrap()).len();
            }
        };
        assert!((7..=9).contains(&seconds_for(cluster, read_all).await));
    });
}

#[test]
fn a_kafka_client_is_told_how_long_to_hold_back_and_is_not_read_meanwhile() {
    on_cluster(0, &[2], &[], async |cluster| {
        cluster.create("t", &[&[1]], &[]).await;
        for key in ["producer_byte_rate", "consumer_byte_rate"] {
            limit(cluster, Whom::Default, key, Some(RATE)).await;
        }
        let mut client = Kafka::connect(cluster, 1).await;
        let (write, read) = (
            produce(-1, 0, cluster.batch(&[0; 400_000], None)),
            fetch_from(cluster, "t", &[(0, 0)]),
        );
        assert_eq!(client.call(9, write.clone()).await.throttle_time_ms / 100, 30);
        let held_back =
            async { assert_eq!(client.call(12, read).await.throttle_time_ms / 100, 30) };
        assert_eq!(seconds_for(cluster, held_back).await, 3);
        assert_eq!(seconds_for(cluster, client.call(9, write.clone())).await, 3);
        let mut reconnected = Kafka::connect(cluster, 1).await;
        assert_eq!(seconds_for(cluster, reconnected.call(9, write)).await, 3);
    });
}
