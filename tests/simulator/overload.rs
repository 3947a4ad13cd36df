//! Crowds that want more memory than a shard has: who waits, who is closed, and who is served.

use std::time::Duration;

use chiplog_core::batch::Compression;
use chiplog_core::request::*;
use chiplog_core::{ErrorCode, Offset, PartitionId};
use chiplog_net::native::{ClientMessage, RecordFormat, ServerMessage};
use chiplog_storage::Platform;
use chiplog_storage::sim::{CallKind, Fault};
use futures::FutureExt;
use futures::future::{join, join_all};

use crate::world::{Client, World, batch_at, encode, produce_request, records};

async fn crowd(world: &World, size: usize) -> Vec<Client> {
    join_all((0..size).map(|_| world.connect(Some(0)))).await
}

async fn timed<T>(world: &World, work: impl Future<Output = T>) -> (T, Duration) {
    let began = world.sim.now();
    (work.await, world.sim.now() - began)
}

fn write_frame(world: &World, partition: PartitionId, value: &[u8]) -> bytes::Bytes {
    let request = produce_request(Acks::All, &[(partition, world.batch(&[value], None))]);
    encode(&ClientMessage::Request { correlation: 1, request, format: RecordFormat::Batches })
}

fn fetch_request(partition: PartitionId) -> Request {
    let (offset, max_bytes, epochs) = (Offset(0), 1 << 20, Default::default());
    let partitions = vec![FetchPartition {
        partition,
        offset,
        max_bytes,
        epochs,
        isolation: Default::default(),
    }];
    Request::Fetch(FetchRequest { max_bytes, partitions })
}

async fn assert_acked(client: &mut Client) {
    let (_, Response::Produce(outcomes)) = client.reply().await else { panic!("no ack") };
    outcomes[0].result.as_ref().unwrap();
}

#[test]
fn a_crowd_with_half_a_frame_each_is_closed_in_turn_and_a_newcomer_passes_it() {
    for size in [10_000u32, 200_000, 700_000] {
        let world = World::new(1, 1, &[]);
        world.run(async |good| {
            let partition = good.create("t", 1, &[]).await[0];
            let mut crowd = crowd(&world, 500).await;
            for client in &mut crowd {
                client.write(&[&size.to_le_bytes()[..], &[0; 5000]].concat()).await;
            }
            world.sleep_ms(10).await;
            let (_, took) = timed(&world, good.find(partition, OffsetTarget::End)).await;
            assert!(took < Duration::from_millis(50), "a small request took {took:?}");
            let batch = world.batch(&[&vec![0; size as usize]], None);
            let (ack, took) = timed(&world, good.produce(partition, batch)).await;
            assert!(ack.is_ok() && took < Duration::from_secs(1), "{size} bytes took {took:?}");

            for client in &mut crowd {
                let Some(ServerMessage::Goodbye(why)) = client.receive().await else { panic!() };
                assert_eq!(why.code, ErrorCode::RequestTimedOut);
            }
        });
    }
}

#[test]
fn a_slow_sender_is_left_alone_while_nobody_needs_its_memory() {
    let world = World::new(1, 1, &[]);
    world.run(async |slow| {
        let partition = slow.create("t", 1, &[]).await[0];
        for piece in write_frame(&world, partition, &[0; 600_000]).chunks(10_000) {
            slow.write(piece).await;
            world.sleep_ms(5000).await;
        }
        assert_acked(slow).await;
    });
}

#[test]
fn producers_that_only_wait_for_the_broker_are_never_closed() {
    let world = World::new(1, 2, &[]);
    world.run(async |good| {
        let partitions = good.create("t", 2, &[]).await;
        let mut crowd = crowd(&world, 60).await;
        let writes = crowd.iter_mut().zip(partitions.iter().cycle()).map(async |(client, to)| {
            client.write(&write_frame(&world, *to, &[0; 300_000])).await;
            assert_acked(client).await;
        });
        let stall = Fault::Stall(Duration::from_secs(21));
        world
            .sim
            .disk()
            .set_hook(move |call| (call.kind == CallKind::SyncedWrite).then_some(stall));
        let recover = async {
            world.sleep_ms(20_000).await;
            assert_eq!(good.find(partitions[0], OffsetTarget::End).await, Ok(0));
            world.sim.disk().clear_hook();
        };
        join(join_all(writes), recover).await;
        assert_eq!(good.find(partitions[1], OffsetTarget::End).await, Ok(30));
    });
}

#[test]
fn a_crowd_that_never_reads_gets_few_replies_at_a_time_and_a_reader_passes_it() {
    for is_pushed in [false, true] {
        let world = World::new(1, 1, &[]);
        world.run(async |good| {
            let [large, small] = good.create("t", 2, &[]).await[..] else { panic!() };
            good.produce(large, world.batch(&[&[0; 500_000]], None)).await.unwrap();
            good.produce(small, world.batch(&[b"x"], None)).await.unwrap();
            let mut crowd = crowd(&world, 100).await;
            for client in &mut crowd {
                if is_pushed {
                    client.subscribe(large, 0, 0).await;
                    client.push().await;
                    client.send(ClientMessage::Credit { bytes: u32::MAX }).await;
                } else {
                    client.begin(fetch_request(large)).await;
                }
            }
            world.sleep_ms(150).await;
            let answered = crowd.iter_mut().filter_map(|it| it.frame(|_| Some(1)).now_or_never());
            assert!((1..=8).contains(&answered.count()));

            for (partition, most_millis) in [(small, 50), (large, 1000)] {
                let (read, took) = timed(&world, good.fetch(1 << 20, &[(partition, 0)])).await;
                assert_eq!(records(read[0].as_ref().unwrap()).len(), 1);
                assert!(took < Duration::from_millis(most_millis), "it took {took:?}");
            }
            world.sleep_ms(30_000).await;
            for client in &mut crowd {
                assert_eq!(client.frame(|_| Some(500_000)).await, None);
            }
        });
    }
}

#[test]
fn a_crowd_that_reads_is_served_in_full() {
    let world = World::new(1, 2, &[]);
    world.run(async |good| {
        let partitions = good.create("t", 2, &[]).await;
        for partition in &partitions {
            good.produce(*partition, world.batch(&[&[7; 500_000]], None)).await.unwrap();
        }
        let mut crowd = crowd(&world, 60).await;
        let reads = crowd.iter_mut().zip(partitions.iter().cycle());
        for values in join_all(reads.map(|(client, from)| client.values(*from))).await {
            assert!(values.unwrap() == [&[7; 500_000][..]]);
        }
    });
}

#[test]
fn batches_that_decompress_far_do_not_hold_up_one_that_does_not() {
    let world = World::new(1, 1, &[]);
    world.run(async |good| {
        let partition = good.create("t", 1, &[]).await[0];
        let compress = |value: &[u8], count| {
            batch_at(world.sim.wall_clock(), &vec![value; count], Compression::Zstd, None)
        };
        let (dense, mut crowd) = (compress(&[0; 100_000], 100), crowd(&world, 8).await);
        let request = produce_request(Acks::All, &vec![(partition, dense); 2]);
        // Simulated work takes no time, so only requests that arrive together compete.
        world.sim.pause();
        join_all(crowd.iter_mut().map(|client| client.begin(request.clone()))).await;
        let resume = async {
            world.sleep_ms(100).await;
            world.sim.resume();
        };
        let (produced, ()) = join(good.produce(partition, compress(b"x", 1)), resume).await;
        let ahead = produced.unwrap().base_offset;
        assert!(ahead.0 < 400, "it waited for {ahead} records");
        for client in &mut crowd {
            assert_acked(client).await;
        }
        assert_eq!(good.find(partition, OffsetTarget::End).await, Ok(1601));
    });
}
