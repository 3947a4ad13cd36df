use std::time::Duration;

use chiplog_core::batch::{BatchHeader, Compression, ProducerStamp};
use chiplog_core::request::{Acks, ControlRequest, OffsetTarget, Request, Response};
use chiplog_core::{ErrorCode, Offset, PartitionId, ProducerId, Timestamp};
use chiplog_net::native::ServerMessage;
use chiplog_storage::Platform;
use chiplog_storage::sim::{CallKind, Fault};

use crate::world::{World, batch_at, code, produce_request, records};

fn stall_commits(world: &World, seconds: u64) {
    let stall = Fault::Stall(Duration::from_secs(seconds));
    world.sim.disk().set_hook(move |call| (call.kind == CallKind::SyncedWrite).then_some(stall));
}

fn stamp(base_sequence: i32) -> Option<ProducerStamp> {
    Some(ProducerStamp { id: ProducerId(1), epoch: 0, base_sequence })
}

#[test]
fn v5_a_write_that_is_refused_at_any_stage_is_never_read() {
    let world = World::new(1, 2, &[]);
    world.run(async |client| {
        let partitions = client.create("t", 2, &[("max.message.bytes", "1000")]).await;
        for partition in partitions {
            let good = world.batch(&[b"good"], stamp(0));
            let mut rotten = world.batch(&[b"rotten"], None).to_vec();
            rotten[65] ^= 1;
            let late = Timestamp(world.sim.wall_clock().0 + 7_200_000);
            let batches = [
                (PartitionId { index: 9, ..partition }, good.clone()),
                (partition, rotten.into()),
                (partition, world.batch(&[&[0; 2000]], None)),
                (partition, batch_at(late, &[b"late"], Compression::None, None)),
                (partition, good),
                (partition, world.batch(&[b"skipped ahead"], stamp(5))),
            ];
            let Response::Produce(outcomes) =
                client.call(produce_request(Acks::All, &batches)).await
            else {
                panic!()
            };
            let results: Vec<_> =
                outcomes.into_iter().map(|o| code(o.result).map(|p| p.base_offset)).collect();
            use ErrorCode::*;
            let refused =
                [UnknownTopicOrPartition, CorruptMessage, MessageTooLarge, InvalidTimestamp]
                    .map(Err);
            assert_eq!(results, [&refused[..], &[Ok(Offset(0)), Err(OutOfOrderSequence)]].concat());
            assert_eq!(client.values(partition).await.unwrap(), [&b"good"[..]]);
        }
    });
}

#[test]
fn v6_a_batch_that_lies_with_a_correct_checksum_does_not_move_the_log() {
    let world = World::new(1, 1, &[]);
    let lies: [fn(&mut BatchHeader); 4] = [
        |header| header.last_offset_delta = 1000,
        |header| (header.record_count, header.last_offset_delta) = (1000, 999),
        |header| header.attributes |= 1 << 5,
        |header| header.max_timestamp.0 -= 1,
    ];
    world.run(async |client| {
        let partition = client.create("t", 1, &[]).await[0];
        for lie in lies {
            let mut batch = world.batch(&[b"a", b"b"], None).to_vec();
            let mut header = BatchHeader::parse(&batch).unwrap();
            lie(&mut header);
            header.seal(&mut batch);
            assert_eq!(
                code(client.produce(partition, batch.into()).await),
                Err(ErrorCode::InvalidRecord)
            );
        }
        let honest = client.produce(partition, world.batch(&[b"c"], None)).await;
        assert_eq!(honest.unwrap().base_offset, Offset(0));
    });
}

#[test]
fn i1_a_duplicate_waits_for_the_sync_like_the_original_and_nothing_is_read_before() {
    let world = World::new(1, 1, &[]);
    world.run(async |client| {
        let partition = client.create("t", 1, &[]).await[0];
        world.sleep_ms(1000).await;
        stall_commits(&world, 5);
        let (began, batch) = (world.sim.now(), world.batch(&[b"once"], stamp(0)));
        client.begin(produce_request(Acks::Leader, &[(partition, batch.clone())])).await;
        world.sleep_ms(100).await;

        let mut other = world.connect(None).await;
        assert!(other.values(partition).await.unwrap().is_empty());
        assert_eq!(other.produce(partition, batch).await.unwrap().base_offset, Offset(0));
        assert!(world.sim.now() - began >= Duration::from_secs(5));
        assert_eq!(other.values(partition).await.unwrap().len(), 1);
    });
}

#[test]
fn a_topic_acks_before_its_sync_only_if_the_broker_allows_that_too() {
    for (allowed, waits) in [("false", true), ("true", false)] {
        let world = World::new(1, 1, &[("unsafe.ack.before.sync", allowed)]);
        world.run(async |client| {
            let partition = client.create("t", 1, &[("flush.messages", "1000")]).await[0];
            stall_commits(&world, 5);
            let began = world.sim.now();
            client.produce(partition, world.batch(&[b"x"], None)).await.unwrap();
            assert_eq!(world.sim.now() - began >= Duration::from_secs(5), waits);
        });
    }
}

#[test]
fn acks_0_gets_no_reply_and_a_refusal_closes_the_connection() {
    let world = World::new(1, 2, &[]);
    world.run(async |client| {
        let partition = client.create("t", 2, &[]).await[1];
        client.begin(produce_request(Acks::None, &[(partition, world.batch(&[b"a"], None))])).await;
        let next = client.produce(partition, world.batch(&[b"b"], None)).await;
        assert_eq!(next.unwrap().base_offset, Offset(1));

        client.begin(produce_request(Acks::None, &[(partition, vec![0; 100].into())])).await;
        assert!(matches!(client.receive().await, Some(ServerMessage::Goodbye(_))));
        assert_eq!(client.receive().await, None);
    });
}

#[test]
fn t2_timestamps_are_bounded_ahead_and_append_time_overrides_them() {
    let world = World::new(1, 1, &[]);
    world.run(async |client| {
        let created = client.create("created", 1, &[("retention.ms", "-1")]).await[0];
        let appended =
            client.create("appended", 1, &[("message.timestamp.type", "LogAppendTime")]).await[0];
        let now = world.sim.wall_clock().0;
        let times = [
            (-1, true),
            (0, true),
            (now + 3_500_000, true),
            (now + 3_700_000, false),
            (i64::MAX, false),
            (-2, false),
        ];
        for (time, is_allowed) in times {
            let batch = batch_at(Timestamp(time), &[b"x"], Compression::Gzip, None);
            assert_eq!(client.produce(created, batch.clone()).await.is_ok(), is_allowed, "{time}");
            if time >= -1 {
                let produced = client.produce(appended, batch).await.unwrap();
                let read = client.fetch(1, &[(appended, produced.base_offset.0)]).await.remove(0);
                assert_eq!(Some(records(&read.unwrap())[0].timestamp), produced.append_time);
                assert!((now..now + 1000).contains(&produced.append_time.unwrap().0));
            }
        }
        assert_eq!(client.find(created, OffsetTarget::Time(Timestamp(1))).await, Ok(2));
        assert_eq!(client.find(created, OffsetTarget::Time(Timestamp(i64::MAX))).await, Ok(3));
    });
}

#[test]
fn t2_retention_runs_by_itself() {
    let world = World::new(1, 2, &[("log.retention.check.interval.ms", "1000")]);
    world.run(async |client| {
        let partition = client.create("t", 2, &[("retention.ms", "60000")]).await[1];
        client.produce(partition, world.batch(&[b"x"], None)).await.unwrap();
        world.sleep_ms(59_000).await;
        assert_eq!(client.find(partition, OffsetTarget::Start).await, Ok(0));
        world.sleep_ms(2500).await;
        assert_eq!(client.find(partition, OffsetTarget::Start).await, Ok(1));
    });
}

#[test]
fn d1_a_topic_that_is_made_again_on_other_shards_starts_empty() {
    for seed in 0..10 {
        let mut world = World::new(seed, 2, &[]);
        let large = world.batch(&[&[seed as u8; 100_000]], None);
        let new = world.run(async |client| {
            let old = client.create("t", 3, &[]).await;
            for partition in &old {
                client.produce(*partition, large.clone()).await.unwrap();
            }
            client.create("shifts-the-slots", 1, &[]).await;
            let delete = ControlRequest::DeleteTopic { topic: "t".into() };
            assert_eq!(client.call(Request::Control(delete)).await, Response::Done);
            let new = client.create("t", 3, &[]).await;
            assert_eq!(
                code(client.produce(old[0], large.clone()).await),
                Err(ErrorCode::UnknownTopicId)
            );
            for partition in &new {
                client.produce(*partition, world.batch(&[&[0xff; 90_000]], None)).await.unwrap();
            }
            new
        });
        world.sim.cut_power();
        world.restart(2);
        for partition in new {
            assert!(
                world.run(async |client| client.values(partition).await).unwrap()
                    == [&[0xff; 90_000][..]]
            );
        }
    }
}

#[test]
fn an_orderly_stop_acks_what_it_had_taken_and_refuses_the_rest() {
    let mut world = World::new(1, 2, &[]);
    let partition = world.run(async |client| {
        let partition = client.create("t", 2, &[]).await[1];
        stall_commits(&world, 1);
        client.begin(produce_request(Acks::All, &[(partition, world.batch(&[b"taken"], None))])).await;
        world.sleep_ms(100).await;
        world.broker.stop().await.unwrap();
        assert!(matches!(client.reply().await.1, Response::Produce(outcomes) if outcomes[0].result.is_ok()));
        let late = client.produce(partition, world.batch(&[b"late"], None)).await;
        assert_eq!(code(late), Err(ErrorCode::NotLeaderOrFollower));
        partition
    });
    world.sim.cut_power();
    world.restart(2);
    assert_eq!(world.run(async |client| client.values(partition).await).unwrap(), [&b"taken"[..]]);
}

#[test]
fn a_topic_may_be_deleted_while_its_producers_wait_for_room() {
    for seed in 0..20 {
        let world = World::new(seed, 1, &[]);
        world.run(async |admin| {
            let partition = admin.create("t", 1, &[]).await[0];
            stall_commits(&world, 1);
            let mut producer = world.connect(None).await;
            let batches = vec![(partition, world.batch(&[&[0; 30_000]], None)); 40];
            producer.begin(produce_request(Acks::All, &batches)).await;
            world.sleep_ms(100).await;
            let delete = ControlRequest::DeleteTopic { topic: "t".into() };
            assert_eq!(admin.call(Request::Control(delete)).await, Response::Done);

            let (_, Response::Produce(outcomes)) = producer.reply().await else { panic!() };
            let codes: Vec<_> = outcomes.into_iter().map(|o| code(o.result).unwrap_err()).collect();
            // Those that were appended get no definite refusal.
            assert_eq!(
                (codes[0], codes[39]),
                (ErrorCode::NotLeaderOrFollower, ErrorCode::UnknownTopicId)
            );
        });
    }
}

#[test]
fn a_flood_of_producer_ids_is_refused_at_a_limit_until_old_ones_expire() {
    let world = World::new(1, 1, &[]);
    world.run(async |client| {
        let partition = client.create("t", 1, &[]).await[0];
        let from = |id, base_sequence| {
            world.batch(&[b""], Some(ProducerStamp { id: ProducerId(id), epoch: 0, base_sequence }))
        };
        let flood: Vec<_> = (0..10_000).map(|id| (partition, from(id, 0))).collect();
        let Response::Produce(outcomes) = client.call(produce_request(Acks::All, &flood)).await
        else {
            panic!()
        };
        assert_eq!(code(outcomes[9999].result.clone()), Err(ErrorCode::PolicyViolation));
        client.produce(partition, from(0, 1)).await.unwrap();

        world.sim.step_wall_clock(16 * 60_000);
        world.sleep_ms(301_000).await;
        client.produce(partition, from(9999, 0)).await.unwrap();
    });
}
