//! What consumers may see, from leaders and from followers.

use chiplog_core::request::{Acks, ReaderEpochs};
use chiplog_core::{BrokerId, ErrorCode, LeaderEpoch};
use chiplog_net::native::ClientMessage;
use futures::future::join;

use super::harness::{SHORT_LAG, on_three};
use crate::world::{code, records};

#[test]
fn v1_an_ex_leader_never_shows_its_divergent_tail_while_it_rejoins() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "a").await;
        cluster.network.cut("b1", "b2");
        cluster.network.cut("b1", "b3");
        cluster.send(1, p, Acks::Leader, "divergent").await.unwrap();
        // Between the high watermark and the end.
        assert_eq!(cluster.read(1, p, 2, Default::default()).await, Ok(vec![]));
        cluster.kill(1);
        cluster.write(p, "b").await;
        cluster.write(p, "c").await;

        cluster.network.heal_all();
        cluster.start(1).await;
        loop {
            match cluster.read(1, p, 1, Default::default()).await {
                Ok(values) if values == ["b", "c"] => break,
                Ok(values) => assert!(["b".to_owned()].starts_with(&values), "{values:?}"),
                Err(code) => assert!(code.is_retriable(), "{code:?}"),
            }
        }
    });
}

#[test]
fn v1_a_follower_pushes_committed_records_only_and_only_while_it_is_in_sync() {
    on_three(SHORT_LAG, async |cluster, p| {
        let mut reader = cluster.connect_for(3, p).await.unwrap();
        reader.subscribe(p, 0, 0).await;
        reader.send(ClientMessage::Credit { bytes: 1 << 20 }).await;
        assert!(records(&reader.push().await.result.unwrap()).is_empty());
        cluster.stall_disk(2, 300);
        let mut pending = cluster.append(1, p, "a").await;
        assert!(cluster.within_ms(250, reader.push()).await.is_none());
        assert_eq!(pending.answer().await, Ok(0));
        assert_eq!(records(&reader.push().await.result.unwrap()).len(), 1);
        assert_eq!(
            cluster.read(3, p, 2, Default::default()).await,
            Err(ErrorCode::OffsetNotAvailable)
        );

        cluster.network.cut("b1", "b3");
        cluster.write(p, "b").await;
        assert_eq!(code(reader.push().await.result).map(drop), Err(ErrorCode::NotLeaderOrFollower));
    });
}

#[test]
fn v2_the_end_offset_never_goes_backwards_across_a_failover() {
    on_three(&[], async |cluster, p| {
        cluster.stall_disk(3, 100);
        let mut pending = cluster.append(1, p, "a").await;
        cluster.until("it is shipped", || cluster.end(2, p) == 1).await;
        cluster.network.cut("b1", "b2");
        assert_eq!((pending.answer().await, cluster.find_end(1, p).await), (Ok(0), Ok(1)));
        cluster.network.cut("b3", "b2");
        cluster.kill(1);
        assert_eq!(cluster.serving_leader(p).await, 2);
        assert_eq!(cluster.find_end(2, p).await, Err(ErrorCode::OffsetNotAvailable));
        cluster.network.heal_all();
        cluster.until("it is known", || cluster.high_watermark(2, p) == 1).await;
        assert_eq!(cluster.find_end(2, p).await, Ok(1));
    });
}

#[test]
fn v2_an_idle_cluster_that_restarts_shows_every_ack_without_a_new_write() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "a").await;
        cluster.ids().for_each(|id| cluster.cut_power(id));
        futures::future::join_all(cluster.ids().map(|id| cluster.start(id))).await;
        assert_eq!(cluster.settled_values(p).await, ["a"]);
    });
}

#[test]
fn v3_a_consumer_is_told_when_an_unclean_election_has_taken_what_it_read() {
    on_three(&[("unclean.leader.election.enable", "true")], async |cluster, p| {
        cluster.write(p, "kept").await;
        cluster.kill(3);
        cluster.write(p, "read and lost").await;
        let last_read = Some(cluster.partition(p).leader_epoch);
        cluster.kill(2);
        cluster.kill(1);
        cluster.start(3).await;
        assert_eq!(cluster.serving_leader(p).await, 3);
        join(cluster.start(1), cluster.start(2)).await;
        cluster.write(p, "in its place").await;
        cluster.write(p, "past it").await;

        let epochs = ReaderEpochs { leader: None, last_read };
        assert_eq!(cluster.read(3, p, 2, epochs).await, Err(ErrorCode::LogTruncated));
        assert_eq!(cluster.read(3, p, 1, epochs).await.unwrap(), ["in its place", "past it"]);
    });
}

#[test]
fn r11_a_reader_and_a_broker_in_different_epochs_are_told_who_is_behind() {
    on_three(&[], async |cluster, p| {
        cluster.write(p, "a").await;
        cluster.quorum.withhold_metadata(BrokerId(3), true);
        cluster.kill(1);
        assert_eq!(cluster.serving_leader(p).await, 2);
        let of = |epoch| ReaderEpochs { leader: Some(LeaderEpoch(epoch)), last_read: None };
        assert_eq!(cluster.read(2, p, 0, of(0)).await, Err(ErrorCode::FencedLeaderEpoch));
        assert_eq!(cluster.read(3, p, 0, of(1)).await, Err(ErrorCode::UnknownLeaderEpoch));
        assert!(cluster.read(2, p, 0, of(1)).await.is_ok());
    });
}

#[test]
fn with_two_of_three_replicas_down_the_survivor_refuses_acks_all_and_serves_what_is_committed() {
    for survivor in 1..=3 {
        on_three(&[], async |cluster, p| {
            cluster.write(p, "a").await;
            cluster.until("all know", || cluster.high_watermark(survivor, p) == 1).await;
            cluster.ids().filter(|id| *id != survivor).for_each(|id| cluster.kill(id));
            cluster.await_isr(p, &[survivor]).await;
            assert_eq!(
                cluster.send(survivor, p, Acks::All, "b").await,
                Err(ErrorCode::NotEnoughReplicas)
            );
            assert_eq!(
                (cluster.values(survivor, p).await, cluster.find_end(survivor, p).await),
                (vec!["a".to_owned()], Ok(1))
            );
        });
    }
}
