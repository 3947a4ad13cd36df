use chiplog_core::request::Acks;
use chiplog_net::kafka::messages::elect_leaders_request::TopicPartitions;
use futures::future::join;

use super::*;
use crate::cluster::harness::{SHORT_LAG, on_three};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

/// Each partition's error code. `None` asks about all.
async fn elect(cluster: &Cluster, through: i32, kind: i8, partitions: Option<&[i32]>) -> Vec<i16> {
    let topic = |indexes: &[i32]| {
        vec![TopicPartitions::default().with_topic(name("t")).with_partitions(indexes.to_vec())]
    };
    let request = ElectLeadersRequest::default().with_election_type(kind);
    let request = request.with_topic_partitions(partitions.map(topic));
    let reply = Kafka::connect(cluster, through).await.call(2, request).await;
    let parts = reply.replica_election_results.iter().flat_map(|topic| &topic.partition_result);
    parts.map(|part| part.error_code).collect()
}

#[test]
fn a_preferred_election_through_any_broker_loses_nothing_even_at_acks_1() {
    on_three(&[], async |cluster, p| {
        assert_eq!(elect(cluster, 3, PREFERRED, Some(&[0, 1])).await, [84, 3]);
        assert_eq!(elect(cluster, 3, PREFERRED, None).await, [0i16; 0]);
        cluster.stop(1).await;
        cluster.await_isr(p, &[2, 3]).await;
        assert_eq!(elect(cluster, 3, PREFERRED, None).await, [80]);

        cluster.start(1).await;
        cluster.await_isr(p, &[1, 2, 3]).await;
        cluster.network.set_delay("b2", "b1", std::time::Duration::from_millis(200));
        let (written, elected) = join(cluster.send(2, p, Acks::Leader, "a"), async {
            cluster.until("it is appended", || cluster.end(2, p) == 1).await;
            elect(cluster, 3, PREFERRED, None).await
        })
        .await;
        assert_eq!((written, elected, cluster.leader(p)), (Ok(0), vec![0], Some(1)));
        assert_eq!(cluster.settled_values(p).await, ["a"]);
        assert_eq!(cluster.partition(p).roles.successor, None);
    });
}

#[test]
fn r2_an_operator_can_ask_for_one_unclean_election() {
    on_three(&[SHORT_LAG[0], ("min.insync.replicas", "1")], async |cluster, p| {
        cluster.write(p, "kept").await;
        cluster.stop(3).await;
        cluster.await_isr(p, &[1, 2]).await;
        cluster.write(p, "lost").await;
        assert_eq!(elect(cluster, 1, UNCLEAN, Some(&[0])).await, [84]);
        cluster.kill(1);
        cluster.kill(2);
        cluster.start(3).await;
        cluster.sleep_ms(3000).await;
        assert_eq!((elect(cluster, 3, PREFERRED, None).await, cluster.leader(p)), (vec![80], None));

        assert_eq!(elect(cluster, 3, UNCLEAN, None).await, [0]);
        assert_eq!(cluster.serving_leader(p).await, 3);
        assert_eq!(cluster.write(p, "next").await, 1);
    });
}

#[test]
fn an_election_that_failed_does_not_happen_later() {
    on_three(&[], async |cluster, p| {
        cluster.stop(1).await;
        cluster.start(1).await;
        cluster.await_isr(p, &[1, 2, 3]).await;
        cluster.stall_disk(3, 8000);
        let mut pending = cluster.append(2, p, "a").await;
        cluster.sleep_ms(1000).await;
        assert_eq!(elect(cluster, 2, PREFERRED, None).await, [80]);

        assert_eq!(pending.answer().await, Ok(0));
        cluster.alter(2, "t", "retention.ms", "123456789").await;
        cluster.stop(3).await;
        cluster.sleep_ms(1000).await;
        assert_eq!(cluster.leader(p), Some(2));
    });
}
