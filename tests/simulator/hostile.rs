//! Bad input. Each case ends by showing that the broker goes on.

use std::path::Path;
use std::time::Duration;

use chiplog_core::batch::{Compression, MAX_INFLATED_BYTES};
use chiplog_core::request::*;
use chiplog_core::{ErrorCode, PartitionId};
use chiplog_net::native::{ClientMessage, Preamble, RecordFormat, ServerMessage, VERSION};
use chiplog_storage::Platform;
use chiplog_storage::disk::Disk;

use crate::world::{Client, World, batch_at, code, encode, produce_request, records};

async fn goodbye(client: &mut Client) -> ErrorCode {
    let Some(ServerMessage::Goodbye(refusal)) = client.receive().await else {
        panic!("no goodbye")
    };
    assert_eq!(client.receive().await, None);
    refusal.code
}

async fn assert_serves(world: &World, partition: PartitionId) {
    let began = world.sim.now();
    let large = world.batch(&[&[0; 600_000]], None);
    world.connect(Some(0)).await.produce(partition, large).await.unwrap();
    assert!(world.sim.now() - began < Duration::from_secs(1));
}

#[test]
fn a_wrong_preamble_is_turned_away_with_the_reason() {
    let world = World::new(1, 2, &[]);
    let cases = [
        (*b"GET / HT", ErrorCode::InvalidRequest),
        (Preamble { version: VERSION + 1, shard: None }.to_bytes(), ErrorCode::UnsupportedVersion),
        (Preamble { version: VERSION, shard: Some(2) }.to_bytes(), ErrorCode::WrongShard),
    ];
    world.run(async |good| {
        for (preamble, expected) in cases {
            let mut client = world.dial().await;
            client.write(&preamble).await;
            assert_eq!(goodbye(&mut client).await, expected);
        }
        assert_eq!(world.dial().await.receive().await, None);
        assert_serves(&world, good.create("t", 1, &[]).await[0]).await;
    });
}

#[test]
fn an_oversized_frame_is_refused_at_its_prefix_and_a_truncated_one_in_time() {
    let world = World::new(1, 1, &[]);
    world.run(async |good| {
        let partition = good.create("t", 1, &[]).await[0];
        let mut oversized = world.connect(None).await;
        oversized.write(&u32::MAX.to_le_bytes()).await;
        assert_eq!(goodbye(&mut oversized).await, ErrorCode::MessageTooLarge);

        let mut truncated = Vec::new();
        for _ in 0..50 {
            let mut client = world.connect(None).await;
            client.write(&[&4_000_000u32.to_le_bytes()[..], &[0; 1000]].concat()).await;
            truncated.push(client);
        }
        assert_serves(&world, partition).await;
        for client in &mut truncated {
            assert_eq!(goodbye(client).await, ErrorCode::RequestTimedOut);
        }
    });
}

#[test]
fn frames_with_random_damage_get_an_answer_or_a_goodbye() {
    let world = World::new(1, 2, &[("auto.create.topics.enable", "false")]);
    world.run(async |good| {
        let partition = good.create("t", 2, &[]).await[1];
        let requests = [
            produce_request(Acks::All, &[(partition, world.batch(&[b"x"], None))]),
            Request::ListOffsets(vec![OffsetLookup {
                partition,
                target: OffsetTarget::End,
                leader_epoch: None,
                isolation: Default::default(),
            }]),
            Request::Trim(vec![TrimPartition { partition, before: None }]),
            Request::Fetch(FetchRequest {
                max_bytes: 1000,
                partitions: vec![FetchPartition {
                    epochs: Default::default(),
                    partition,
                    offset: chiplog_core::Offset(0),
                    max_bytes: 9,
                    isolation: Default::default(),
                }],
            }),
            Request::Metadata(MetadataRequest {
                topics: Some(vec!["t".into()]),
                auto_create: true,
            }),
        ];
        let mut goodbyes = 0;
        for request in requests.iter().cycle().take(2000).cloned() {
            let message =
                ClientMessage::Request { correlation: 1, request, format: RecordFormat::Batches };
            let mut frame = encode(&message).to_vec();
            let at = 4 + world.sim.below(frame.len() as u64 - 4) as usize;
            frame[at] = world.sim.random() as u8;
            let mut client = world.connect(None).await;
            // The damage may have made a message that has no reply, so a sound one follows.
            client.write(&[&frame[..], &encode(&message)].concat()).await;
            let answer = client.receive().await.expect("closed without a word");
            goodbyes += usize::from(matches!(answer, ServerMessage::Goodbye(_)));
        }
        assert!((100..1900).contains(&goodbyes), "{goodbyes}");
        assert_serves(&world, partition).await;
    });
}

#[test]
fn a_request_full_of_decompression_bombs_is_refused_at_bounded_cost() {
    let world = World::new(1, 1, &[]);
    let zeros = vec![0; MAX_INFLATED_BYTES + 1];
    let bomb = batch_at(world.sim.wall_clock(), &[&zeros], Compression::Zstd, None);
    world.run(async |client| {
        let partition = client.create("t", 1, &[]).await[0];
        let request = produce_request(Acks::All, &vec![(partition, bomb); 1000]);
        let Response::Produce(outcomes) = client.call(request).await else { panic!() };
        let unopened = |o: &&Outcome<Produced>| {
            o.result.as_ref().is_err_and(|r| r.message.contains("268435456"))
        };
        assert_eq!(outcomes.iter().filter(unopened).count(), 996);
        assert!(outcomes.into_iter().all(|o| code(o.result) == Err(ErrorCode::MessageTooLarge)));
        assert_serves(&world, partition).await;
    });
}

#[test]
fn no_topic_name_leaves_the_data_directory() {
    let world = World::new(1, 1, &[]);
    world.run(async |client| {
        for name in ["..", ".", "", "../up", "/etc/x", "a/b", "a\0b", "a\nb", "é", &"x".repeat(250)]
        {
            let topic = CreateTopic { name: name.into(), ..Default::default() };
            let response = client.call(Request::Control(ControlRequest::CreateTopic(topic))).await;
            assert!(
                matches!(response, Response::Refused(r) if r.code == ErrorCode::InvalidTopic),
                "{name}"
            );
        }
        let longest = "x".repeat(249);
        for name in ["...", "journal", "a.deleted", &longest] {
            assert_serves(&world, client.create(name, 1, &[]).await[0]).await;
        }
        client.call(Request::Control(ControlRequest::DeleteTopic { topic: longest })).await;
        world.sleep_ms(100).await;
        assert_eq!(world.sim.disk().list(Path::new("/")).await.unwrap(), ["data"]);
        let names = world.sim.disk().list(Path::new("/data")).await.unwrap();
        assert_eq!(names, ["...-0", "a.deleted-0", "journal", "journal-0"]);
    });
}

#[test]
fn a_consumer_that_stops_reading_holds_up_nobody_and_is_cut_off() {
    let world = World::new(1, 1, &[]);
    world.run(async |good| {
        let partition = good.create("t", 1, &[]).await[0];
        let mut stuck = world.connect(None).await;
        stuck.subscribe(partition, 0, 0).await;
        stuck.send(ClientMessage::Credit { bytes: u32::MAX }).await;
        for _ in 0..10 {
            assert_serves(&world, partition).await;
        }
        world.sleep_ms(11_000).await;
        assert_eq!(good.values(partition).await.unwrap().len(), 10);
        // Only what had reached its socket: the first push, and part of a frame.
        assert!(matches!(stuck.receive().await, Some(ServerMessage::Push(_))));
        assert_eq!(stuck.receive().await, None);
    });
}

#[test]
fn connections_past_the_limit_are_closed_and_idle_ones_make_room() {
    let world = World::new(1, 2, &[("max.connections", "3"), ("connections.max.idle.ms", "60000")]);
    world.run(async |subscriber| {
        let partition = subscriber.create("t", 1, &[]).await[0];
        subscriber.subscribe(partition, 0, 0).await;
        let mut idle = [world.connect(Some(0)).await, world.connect(Some(1)).await];
        let mut one_too_many = world.dial().await;
        one_too_many.write(&Preamble { version: VERSION, shard: None }.to_bytes()).await;
        assert_eq!(one_too_many.receive().await, None);

        for client in &mut idle {
            assert_eq!(client.receive().await, None);
        }
        assert_serves(&world, partition).await;
        assert_eq!(subscriber.find(partition, OffsetTarget::End).await, Ok(1));
    });
}

#[test]
fn a_frame_that_trickles_in_loses_its_place_when_others_need_it() {
    let world = World::new(1, 1, &[]);
    world.run(async |good| {
        let partition = good.create("t", 1, &[]).await[0];
        let mut slow = world.connect(None).await;
        slow.write(&[&4_194_000u32.to_le_bytes()[..], &[0; 300_000]].concat()).await;
        let trickle = async {
            loop {
                world.sleep_ms(100).await;
                slow.write(&[0]).await;
            }
        };
        let write = async {
            world.sleep_ms(60_000).await;
            let (began, large) = (world.sim.now(), world.batch(&[&[0; 600_000]], None));
            let request = produce_request(Acks::All, &vec![(partition, large); 4]);
            let Response::Produce(outcomes) = good.call(request).await else { panic!() };
            assert!(outcomes.iter().all(|outcome| outcome.result.is_ok()));
            assert!(world.sim.now() - began < Duration::from_secs(1));
        };
        futures::future::select(Box::pin(write), Box::pin(trickle)).await;
        assert_eq!(goodbye(&mut slow).await, ErrorCode::RequestTimedOut);
    });
}

#[test]
fn a_fetch_cannot_multiply_its_cost() {
    let world = World::new(1, 1, &[]);
    let zeros = vec![0; 5 << 20];
    world.run(async |client| {
        let partition = client.create("t", 1, &[]).await[0];
        let dense = batch_at(world.sim.wall_clock(), &[&zeros], Compression::Zstd, None);
        for _ in 0..10 {
            client.produce(partition, dense.clone()).await.unwrap();
        }
        let twice = client.fetch(1 << 20, &[(partition, 0), (partition, 0)]).await;
        assert_eq!(records(twice[0].as_ref().unwrap()).len(), 10);
        assert_eq!(code(twice[1].clone()), Err(ErrorCode::InvalidRequest));

        let wanted = FetchPartition {
            partition,
            offset: chiplog_core::Offset(0),
            max_bytes: 1 << 20,
            epochs: Default::default(),
            isolation: Default::default(),
        };
        let request = Request::Fetch(FetchRequest { max_bytes: 1 << 20, partitions: vec![wanted] });
        client
            .send(ClientMessage::Request { correlation: 9, request, format: RecordFormat::Plain })
            .await;
        let (_, Response::Fetch(outcomes)) = client.reply().await else { panic!() };
        let read = records(outcomes[0].result.as_ref().unwrap());
        assert!(
            read.len() == 2
                && read.iter().all(|record| record.value.as_deref() == Some(&zeros[..]))
        );
    });
}
