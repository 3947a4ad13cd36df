//! Committed offsets, while coordinators fail.

use chiplog_core::group::OFFSETS_TOPIC;
use chiplog_core::request::*;
use chiplog_core::{ErrorCode, Offset, PartitionId};
use chiplog_storage::Platform;
use chiplog_storage::sim::seeds;
use futures::future::join;

use super::harness::{Cluster, host_name, on_cluster};
use crate::world::Client;

const SETTINGS: &[(&str, &str)] =
    &[("offsets.topic.num.partitions", "1"), ("log.cleaner.backoff.ms", "200")];

/// With the topic `t`, and the partition that holds every group.
pub fn with_groups(seed_count: u64, test: impl AsyncFn(&Cluster, PartitionId)) {
    for seed in seeds(seed_count) {
        eprintln!("seed {seed}");
        on_cluster(seed, &[2, 3, 1], SETTINGS, async |cluster| {
            cluster.create("t", &[&[1, 2, 3]], &[]).await;
            let mut client = cluster.connect(2, None).await.unwrap();
            let found = client.call(Request::FindCoordinator { group: "g".into() }).await;
            let id = PartitionId {
                topic: cluster.quorum.view().topic_named(OFFSETS_TOPIC).unwrap().id,
                index: 0,
            };
            assert!(
                matches!(found, Response::Coordinator(it) if Some(it.id.0) == cluster.leader(id))
            );
            cluster.await_isr(id, &[1, 2, 3]).await;
            test(cluster, id).await;
        });
    }
}

fn commit(offset: i64) -> GroupAction {
    let committed = Committed { offset: Offset(offset), ..Committed::default() };
    GroupAction::Commit {
        member: None,
        offsets: vec![(NamedPartition { topic: "t".into(), index: 0 }, committed)],
    }
}

async fn ask(client: Option<Client>, action: GroupAction) -> Result<GroupReply, ErrorCode> {
    ask_about(&mut client.ok_or(ErrorCode::RequestTimedOut)?, "g", action).await
}

pub async fn ask_about(
    client: &mut Client,
    group: &str,
    action: GroupAction,
) -> Result<GroupReply, ErrorCode> {
    client.begin(Request::Group(Box::new(GroupRequest { group: group.into(), action }))).await;
    match client.try_reply().await.ok_or(ErrorCode::RequestTimedOut)?.1 {
        Response::Group(reply) => Ok(reply),
        Response::Refused(refusal) => Err(refusal.code),
        other => panic!("{other:?}"),
    }
}

impl Cluster {
    async fn commit(&self, at: i32, offset: i64) -> Result<(), ErrorCode> {
        let reply = ask(self.connect(at, None).await, commit(offset)).await?;
        assert_eq!(reply, GroupReply::Each(vec![Ok(())]));
        Ok(())
    }

    async fn committed(&self, at: i32) -> Result<Option<i64>, ErrorCode> {
        let action = GroupAction::Offsets { member: None, partitions: None, must_be_stable: false };
        let GroupReply::Offsets(all) = ask(self.connect(at, None).await, action).await? else {
            panic!()
        };
        Ok(all.first().map(|(_, committed)| committed.as_ref().unwrap().offset.0))
    }

    /// The first answer from any broker that runs. Every refusal must be one to try again.
    async fn first_committed(&self) -> Option<i64> {
        for _ in 0..50_000 {
            for broker in self.ids().filter(|id| self.broker(*id).is_some()) {
                match self.committed(broker).await {
                    Ok(offset) => return offset,
                    Err(code) => assert!(code.is_retriable(), "{code:?}"),
                }
            }
            self.sleep_ms(1).await;
        }
        panic!("no broker coordinates the group");
    }
}

#[test]
fn g1_a_commit_outlives_a_coordinator_whose_followers_never_learned_that_it_was_committed() {
    with_groups(3, async |cluster, id| {
        let old = cluster.serving_leader(id).await;
        let followers: Vec<_> = cluster.ids().filter(|it| *it != old).collect();
        cluster.commit(old, 1).await.unwrap();
        // The commit gets through, and its high watermark does not.
        followers.iter().for_each(|it| cluster.stall_disk(*it, 100));
        let cut = async {
            cluster
                .until("they have it", || followers.iter().all(|it| cluster.end(*it, id) == 2))
                .await;
            followers.iter().for_each(|it| {
                cluster.network.set_delay(
                    &host_name(old),
                    &host_name(*it),
                    std::time::Duration::from_secs(60),
                )
            });
        };
        join(cluster.commit(old, 2), cut).await.0.unwrap();
        assert!(followers.iter().all(|it| cluster.high_watermark(*it, id) < 2));
        cluster.cut_power(old);
        assert_eq!(cluster.first_committed().await, Some(2));
    });
}

#[test]
fn g1_a_coordinator_that_is_still_loading_never_answers_that_there_is_no_offset() {
    with_groups(2, async |cluster, id| {
        let old = cluster.serving_leader(id).await;
        for offset in 0..=100 {
            cluster.commit(old, offset).await.unwrap();
        }
        // After a restart the log must be read from disk.
        let followers: Vec<_> = cluster.ids().filter(|it| *it != old).collect();
        for follower in &followers {
            cluster.stop(*follower).await;
            cluster.start(*follower).await;
            cluster.await_isr(id, &[1, 2, 3]).await;
        }
        followers.iter().for_each(|it| cluster.stall_disk(*it, 1500));
        cluster.kill(old);
        let new = cluster.serving_leader(id).await;
        assert_eq!(cluster.committed(new).await, Err(ErrorCode::CoordinatorLoadInProgress));
        assert_eq!(cluster.first_committed().await, Some(100));
    });
}

#[test]
fn g1_a_commit_is_neither_acknowledged_nor_shown_until_the_isr_has_synced_it() {
    with_groups(2, async |cluster, id| {
        let leader = cluster.serving_leader(id).await;
        cluster.commit(leader, 1).await.unwrap();
        cluster.stall_disk(leader % 3 + 1, 6000);
        let look = async {
            cluster.until("it is appended", || cluster.end(leader, id) == 2).await;
            cluster.committed(leader).await
        };
        let unavailable = ErrorCode::CoordinatorNotAvailable;
        assert_eq!(
            join(cluster.commit(leader, 2), look).await,
            (Err(unavailable), Err(unavailable))
        );
        assert_eq!(cluster.first_committed().await, Some(2));
    });
}

#[test]
fn g1_acknowledged_commits_never_go_backwards_through_kills_and_power_cuts() {
    with_groups(6, async |cluster, id| {
        let (mut sent, mut acked) = (0, None);
        for _ in 0..5 {
            let leader = cluster.serving_leader(id).await;
            let commits = async {
                loop {
                    sent += 1;
                    cluster
                        .commit(leader, sent)
                        .await
                        .into_iter()
                        .for_each(|()| acked = Some(sent));
                    cluster.sleep_ms(1).await;
                }
            };
            cluster.within_ms(5 + cluster.sim.random() % 50, commits).await;
            let victims =
                if cluster.sim.random() % 2 == 0 { vec![leader] } else { cluster.ids().collect() };
            victims.iter().for_each(|it| cluster.cut_power(*it));
            futures::future::join_all(victims.iter().map(|it| cluster.start(*it))).await;
            let found = cluster.first_committed().await;
            assert!(acked <= found && found <= Some(sent), "{acked:?} {found:?} {sent}");
            acked = found;
            cluster.await_isr(id, &[1, 2, 3]).await;
        }
        assert!(acked.is_some());
    });
}

#[test]
fn below_the_minimum_isr_a_commit_is_refused_and_offsets_are_still_read() {
    with_groups(1, async |cluster, id| {
        let leader = cluster.serving_leader(id).await;
        cluster.commit(leader, 1).await.unwrap();
        cluster.ids().filter(|it| *it != leader).for_each(|it| cluster.kill(it));
        cluster.await_isr(id, &[leader]).await;
        assert_eq!(cluster.commit(leader, 2).await, Err(ErrorCode::CoordinatorNotAvailable));
        let beat = Beat {
            rebalance_timeout: Some(Default::default()),
            topics: Some(vec![]),
            owned: Some([].into()),
            ..Beat::default()
        };
        let mut other = cluster.connect(leader, None).await.unwrap();
        other
            .begin(Request::Group(Box::new(GroupRequest {
                group: "other".into(),
                action: GroupAction::Beat(beat),
            })))
            .await;
        cluster.until("another group's change waits", || cluster.end(leader, id) > 1).await;
        assert_eq!(cluster.committed(leader).await, Ok(Some(1)));
    });
}

#[test]
fn d1_a_deleted_topics_offsets_get_their_tombstones_at_once() {
    with_groups(1, async |cluster, id| {
        let leader = cluster.serving_leader(id).await;
        cluster.commit(leader, 1).await.unwrap();
        cluster.control(1, ControlRequest::DeleteTopic { topic: "t".into() }).await;
        cluster
            .until("the tombstone is committed", || cluster.high_watermark(leader, id) == 2)
            .await;
        cluster.create("t", &[&[1]], &[]).await;
        assert_eq!(cluster.committed(leader).await, Ok(None));
    });
}

#[test]
fn no_client_can_write_trim_grow_or_delete_the_offsets_topic_or_end_its_compaction() {
    with_groups(1, async |cluster, id| {
        let (leader, topic) = (cluster.serving_leader(id).await, || OFFSETS_TOPIC.to_owned());
        assert_eq!(
            cluster.send(leader, id, Acks::All, "forged").await,
            Err(ErrorCode::InvalidTopic)
        );
        let mut client = cluster.connect(leader, None).await.unwrap();
        let trimmed =
            client.call(Request::Trim(vec![TrimPartition { partition: id, before: None }])).await;
        assert!(matches!(trimmed, Response::Trim(it) if it[0].result.is_err()));
        for change in [
            ControlRequest::DeleteTopic { topic: topic() },
            ControlRequest::GrowTopic { topic: topic(), partitions: 9, assignment: vec![] },
            ControlRequest::AlterTopic {
                topic: topic(),
                configs: vec![("cleanup.policy".into(), None)],
            },
        ] {
            let reply = client.call(Request::Control(change)).await;
            assert!(matches!(reply, Response::Refused(why) if why.code == ErrorCode::InvalidTopic));
        }
        cluster.alter(leader, OFFSETS_TOPIC, "min.insync.replicas", "1").await;
    });
}
