//! Disks that fill up or fail, as a client sees them.

use std::path::Path;

use chiplog_core::ErrorCode;
use chiplog_core::request::{ControlRequest, Request, TrimPartition};
use chiplog_storage::Platform;
use chiplog_storage::sim::{CallKind, Fault};

use crate::world::{World, code};

const TWO_DIRECTORIES: [(&str, &str); 1] = [("log.dirs", "/a,/b")];

#[test]
fn s10_a_full_disk_refuses_writes_clearly_until_a_trim_makes_room() {
    let world = World::new(1, 2, &[("log.dir.reserve.bytes", "0")]);
    world.run(async |client| {
        let partition = client.create("t", 2, &[("segment.bytes", "1048576")]).await[1];
        let batch = world.batch(&[&[1; 100_000]], None);
        world.sim.disk().set_capacity(4 << 20);
        let mut acked = 0;
        let refusal = loop {
            match client.produce(partition, batch.clone()).await {
                Ok(_) => acked += 1,
                Err(refusal) => break refusal,
            }
        };
        assert!(refusal.code == ErrorCode::DiskFull && refusal.code.is_retriable());
        assert!(refusal.message.contains("\"/data\" is full"), "{refusal}");
        assert_eq!(client.values(partition).await.unwrap().len(), acked);

        client.call(Request::Trim(vec![TrimPartition { partition, before: None }])).await;
        world.sleep_ms(1000).await;
        assert_eq!(client.produce(partition, batch).await.unwrap().base_offset.0, acked as i64);
    });
}

#[test]
fn s2_v5_a_failed_sync_is_an_unknown_outcome_and_takes_only_its_directory_offline() {
    let mut world = World::new(1, 1, &TWO_DIRECTORIES);
    let partitions = world.run(async |client| {
        let partitions = client.create("t", 2, &[]).await;
        client.produce(partitions[0], world.batch(&[b"acked"], None)).await.unwrap();
        world.sleep_ms(1000).await;
        let mut once = Some(Fault::Fail(5));
        world.sim.disk().set_hook(move |call| {
            once.take_if(|_| call.kind == CallKind::SyncedWrite && call.path.starts_with("/a"))
        });
        for _ in 0..2 {
            let failed = client.produce(partitions[0], world.batch(&[b"doubtful"], None)).await;
            assert_eq!(code(failed), Err(ErrorCode::StorageError));
        }
        for partition in [partitions[1], client.create("later", 1, &[]).await[0]] {
            client.produce(partition, world.batch(&[b"elsewhere"], None)).await.unwrap();
        }
        partitions
    });
    world.sim.cut_power();
    world.restart(1);
    assert_eq!(
        world.run(async |client| client.values(partitions[0]).await).unwrap()[0],
        &b"acked"[..]
    );
}

#[test]
fn s4_the_partitions_of_a_damaged_directory_stay_offline_and_never_come_back_empty() {
    let mut world = World::new(1, 1, &TWO_DIRECTORIES);
    let partitions = world.run(async |client| {
        let partitions = client.create("t", 2, &[]).await;
        for partition in &partitions {
            client.produce(*partition, world.batch(&[b"acked"], None)).await.unwrap();
        }
        partitions
    });
    let flip = |world: &World| {
        world.sim.cut_power();
        world.sim.disk().tamper(Path::new("/b/journal/1-0.journal"), |bytes| bytes[4096 + 20] ^= 1);
    };
    flip(&world);
    world.restart(1);
    world.run(async |client| {
        assert_eq!(client.values(partitions[0]).await.unwrap().len(), 1);
        let refusal = client.values(partitions[1]).await.unwrap_err();
        assert_eq!(refusal.code, ErrorCode::StorageError);
        assert!(refusal.message.contains("1-0.journal\" is damaged at byte 4096"), "{refusal}");
        assert!(client.produce(partitions[1], world.batch(&[b"x"], None)).await.is_err());
    });

    flip(&world);
    world.restart(1);
    assert_eq!(world.run(async |client| client.values(partitions[1]).await).unwrap().len(), 1);
}

#[test]
fn d1_a_deleted_topic_that_a_failed_shard_kept_does_not_disturb_its_successor() {
    let mut world = World::new(1, 2, &[]);
    let new = world.run(async |client| {
        let old = client.create("t", 1, &[]).await[0];
        client.produce(old, world.batch(&[&[1; 20_000]], None)).await.unwrap();
        let old_slot = client.describe("t").await.partitions[0].slot;
        let journal = format!("1-{}.journal", old_slot.shard(2));
        world
            .sim
            .disk()
            .set_hook(move |call| call.path.ends_with(&journal).then_some(Fault::Fail(5)));
        client.produce(old, world.batch(&[b"fails"], None)).await.unwrap_err();
        client.call(Request::Control(ControlRequest::DeleteTopic { topic: "t".into() })).await;

        // The new t-0 must be on the shard that still works.
        loop {
            let new = client.create("t", 1, &[]).await[0];
            if client.produce(new, world.batch(&[&[2; 100_000]], None)).await.is_ok() {
                break new;
            }
            client.call(Request::Control(ControlRequest::DeleteTopic { topic: "t".into() })).await;
            client.create(&format!("filler-{}", world.sim.random()), 1, &[]).await;
        }
    });
    world.sim.disk().clear_hook();
    world.sim.cut_power();
    world.restart(3);
    assert!(world.run(async |client| client.values(new).await).unwrap() == [&[2; 100_000][..]]);
}
