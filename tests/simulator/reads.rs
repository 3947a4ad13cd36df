use std::time::Duration;

use chiplog_core::request::{ControlRequest, Request, Response, TrimPartition};
use chiplog_core::{ErrorCode, Offset};
use chiplog_net::native::ClientMessage;
use chiplog_storage::Platform;
use chiplog_storage::sim::{CallKind, Fault};

use crate::world::{World, code, records};

#[test]
fn v4_a_fetch_across_shards_makes_progress_under_any_limit_and_leaves_no_gap() {
    let world = World::new(1, 3, &[]);
    world.run(async |client| {
        let partitions = client.create("t", 3, &[]).await;
        for size in [10, 70_000, 300, 5000].repeat(3) {
            for partition in &partitions {
                client
                    .produce(*partition, world.batch(&[&vec![1; size], b""], None))
                    .await
                    .unwrap();
            }
        }
        for max_bytes in [0, 1, 61, 100, 500, 6000, 80_000, 1 << 20] {
            let mut positions: Vec<_> =
                partitions.iter().map(|partition| (*partition, 1)).collect();
            while positions.iter().any(|(_, offset)| *offset < 24) {
                let replies = client.fetch(max_bytes, &positions).await;
                let batches: Vec<_> = replies.iter().flatten().flat_map(|f| &f.batches).collect();
                let size: usize = batches.iter().map(|batch| batch.len()).sum();
                let all: Vec<_> =
                    replies.iter().map(|fetched| records(fetched.as_ref().unwrap())).collect();
                assert!(size > 0 && (size <= max_bytes as usize || all.concat().len() == 2));
                for ((_, position), read) in positions.iter_mut().zip(all) {
                    let first = *position & !1;
                    assert!(read.iter().zip(first..).all(|(record, at)| record.offset.0 == at));
                    *position = read.last().map_or(*position, |last| last.offset.0 + 1);
                }
            }
        }
    });
}

#[test]
fn pushes_stop_when_credit_runs_out_and_overshoot_by_one_batch_at_most() {
    let world = World::new(1, 1, &[]);
    world.run(async |client| {
        let partition = client.create("t", 1, &[]).await[0];
        let batch = world.batch(&[&[0; 1000]], None);
        for _ in 0..10 {
            client.produce(partition, batch.clone()).await.unwrap();
        }
        client.subscribe(partition, 0, 7).await;
        let first = client.push().await;
        assert_eq!((first.token, first.result.unwrap().high_watermark), (7, Offset(10)));

        client.send(ClientMessage::Credit { bytes: 2 * batch.len() as u32 + 1 }).await;
        let mut read = 0;
        while read < 3 {
            read += records(&client.push().await.result.unwrap()).len();
        }
        world.sleep_ms(1000).await;
        // Anything more would have come before the first push of the new position.
        client.subscribe(partition, 9, 8).await;
        assert_eq!((read, client.push().await.token), (3, 8));
        client.send(ClientMessage::Credit { bytes: 1 << 20 }).await;
        assert_eq!(records(&client.push().await.result.unwrap())[0].offset, Offset(9));
    });
}

#[test]
fn a_subscription_that_cannot_be_served_says_why() {
    let world = World::new(1, 2, &[]);
    world.run(async |client| {
        let partitions = client.create("t", 2, &[]).await;
        client.produce(partitions[0], world.batch(&[b"a", b"b"], None)).await.unwrap();
        let trim = TrimPartition { partition: partitions[0], before: Some(Offset(1)) };
        client.call(Request::Trim(vec![trim])).await;
        use ErrorCode::*;
        for (index, offset, expected) in
            [(1, 0, WrongShard), (0, 3, OffsetOutOfRange), (0, 0, OffsetOutOfRange)]
        {
            client.subscribe(partitions[index], offset, 0).await;
            assert_eq!(code(client.push().await.result), Err(expected));
        }

        client.send(ClientMessage::Credit { bytes: 1000 }).await;
        client.subscribe(partitions[0], 2, 0).await;
        client.push().await.result.unwrap();
        let delete = ControlRequest::DeleteTopic { topic: "t".into() };
        assert_eq!(client.call(Request::Control(delete)).await, Response::Done);
        assert_eq!(code(client.push().await.result), Err(UnknownTopicId));
    });
}

#[test]
fn a_partition_that_is_read_from_a_slow_disk_does_not_delay_a_live_one() {
    let mut world = World::new(1, 1, &[]);
    let partitions = world.run(async |client| {
        let partitions = client.create("t", 2, &[]).await;
        client.produce(partitions[0], world.batch(&[&[0; 100_000]], None)).await.unwrap();
        partitions
    });
    world.sim.kill();
    world.restart(1);
    let stall = Fault::Stall(Duration::from_secs(30));
    world.sim.disk().set_hook(move |call| (call.kind == CallKind::Read).then_some(stall));
    world.run(async |client| {
        client.send(ClientMessage::Credit { bytes: 200_000 }).await;
        for partition in &partitions {
            client.subscribe(*partition, 0, 0).await;
            client.push().await;
        }
        let began = world.sim.now();
        client.produce(partitions[1], world.batch(&[b"live"], None)).await.unwrap();
        assert_eq!(client.push().await.partition, partitions[1]);
        assert!(world.sim.now() - began < Duration::from_secs(1));
        assert_eq!(client.push().await.partition, partitions[0]);
    });
}
