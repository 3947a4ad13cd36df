use bytes::{Buf, Bytes};
use chiplog_core::request::{Aborted, Fetched};
use chiplog_core::{BrokerId, LeaderEpoch, Offset, ProducerId, TopicId};
use kafka_protocol::protocol::Decodable;

use super::messages::fetch_response::{
    AbortedTransaction, FetchableTopicResponse, LeaderIdAndEpoch, NodeEndpoint, PartitionData,
};
use super::messages::{ApiVersionsResponse, FetchResponse};
use super::samples::{Written, write};
use super::shape::MAX_ITEMS;
use super::*;

fn for_every_version(seeds: u8, mut test: impl FnMut(&Api, i16, u8)) {
    for api in APIS {
        for version in api.versions.clone() {
            (0..seeds).for_each(|seed| test(api, version, seed));
        }
    }
}

#[test]
fn every_layout_is_the_one_that_the_crate_reads_and_writes() {
    for_every_version(40, |api, version, seed| {
        let Written { frame, body_at, .. } = write(api, version, seed, None);
        let which = format!("key {} version {version} seed {seed}", api.key);
        assert_eq!(api.check_shape(&frame[4..], version), Ok(0), "{which}");
        let Ok(Incoming::Request(header, body)) = decode(frame.clone().into()) else {
            panic!("{which}")
        };
        assert_eq!(header.correlation_id, 7);
        assert!(body.encode(version) == frame[body_at..], "{which}");
    });
}

#[test]
fn two_billion_in_any_count_or_length_of_any_request_is_refused_before_the_decoder() {
    for_every_version(6, |api, version, seed| {
        for place in 0..write(api, version, seed, None).lengths {
            let frame = write(api, version, seed, Some(place)).frame;
            assert!(
                api.check_shape(&frame[4..], version).is_err(),
                "key {} version {version}",
                api.key
            );
        }
    });
}

#[test]
fn a_request_that_is_cut_anywhere_is_refused() {
    for_every_version(4, |api, version, seed| {
        let honest = write(api, version, seed, None).frame.split_off(4);
        assert!((0..honest.len()).all(|size| api.check_shape(&honest[..size], version).is_err()));
    });
}

fn frame(key: i16, version: i16, rest: &[u8]) -> Bytes {
    [&[0; 4], &key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 7], rest].concat().into()
}

#[test]
fn a_count_that_the_bytes_bear_out_is_still_limited() {
    let names = |count: usize| {
        frame(3, 1, &[&[0, 0][..], &(count as u32).to_be_bytes(), &vec![0; 2 * count]].concat())
    };
    assert!(decode(names(MAX_ITEMS)).is_ok());
    assert!(matches!(decode(names(MAX_ITEMS + 1)), Err(WireError::TooMany { .. })));
}

#[test]
fn a_newer_api_versions_is_told_apart_from_what_cannot_be_answered() {
    assert_eq!(
        decode(frame(18, 99, b"anything")),
        Ok(Incoming::NewerApiVersions { correlation: 7 })
    );
    assert_eq!(decode(frame(0, 2, b"")), Err(WireError::UnknownApi { key: 0, version: 2 }));
    assert_eq!(decode(frame(-5, 0, b"")), Err(WireError::UnknownApi { key: -5, version: 0 }));
    assert!((0..12).all(|size| decode(frame(18, 0, b"").slice(..size)).is_err()));
    assert!(frame_size(&[0xff; 4], 100 << 20).is_err());
}

#[test]
fn the_reply_to_api_versions_never_has_tagged_fields_in_its_header() {
    let mut queue = SendQueue::default();
    encode_reply(7, 4, &ApiVersionsResponse::default().with_error_code(35), &mut queue).unwrap();
    let mut frame = queue.copy_to_bytes(queue.len());
    assert_eq!(frame_size(&frame, usize::MAX), Ok(Some(frame.len())));
    frame.advance(4);
    assert_eq!((frame.get_i32(), frame.get_i16()), (7, 35));
}

fn fetch_reply(batches: Vec<Bytes>) -> FetchReply {
    let aborted = vec![Aborted { producer: ProducerId(6), first: Offset(4) }];
    let result = Ok(Fetched {
        start_offset: Offset(3),
        high_watermark: Offset(9),
        stable_end: Offset(8),
        batches,
        aborted,
    });
    let read =
        FetchedPartition { index: 0, result, preferred_replica: Some(BrokerId(2)), leader: None };
    let leader = Some((BrokerId(5), LeaderEpoch(4)));
    let moved = FetchedPartition { index: 1, result: Err(6), preferred_replica: None, leader };
    let topics = vec![FetchedTopic {
        name: "t".into(),
        id: TopicId([8; 16]),
        partitions: vec![read, moved],
    }];
    let endpoints = vec![NodeEndpoint::default().with_node_id(5.into()).with_host("five".into())];
    FetchReply { throttle_time_ms: 0, error_code: 70, session_id: 11, topics, endpoints }
}

#[test]
fn a_fetch_reply_reads_back_through_the_crate_at_every_version() {
    for version in 4..=17 {
        let reply = fetch_reply(vec![vec![1; 100].into(), vec![2; 50_000].into()]);
        let mut queue = SendQueue::default();
        reply.encode(7, version, &mut queue);
        let mut frame = queue.copy_to_bytes(queue.len());
        assert_eq!(frame.get_i32() as usize, frame.len());
        let header =
            messages::ResponseHeader::decode(&mut frame, FetchResponse::header_version(version));
        assert_eq!(header.unwrap().correlation_id, 7);

        let since = |first: i16, value: i32, otherwise: i32| {
            if version >= first { value } else { otherwise }
        };
        let read = (PartitionData::default().with_high_watermark(9).with_last_stable_offset(8))
            .with_log_start_offset(since(5, 3, -1).into())
            .with_preferred_read_replica(since(11, 2, -1).into())
            .with_aborted_transactions(Some(vec![
                AbortedTransaction::default().with_producer_id(6.into()).with_first_offset(4),
            ]))
            .with_records(Some([&[1; 100][..], &[2; 50_000]].concat().into()));
        let leader = LeaderIdAndEpoch::default().with_leader_id(since(12, 5, -1).into());
        let moved = (PartitionData::default().with_partition_index(1).with_error_code(6))
            .with_high_watermark(-1)
            .with_current_leader(leader.with_leader_epoch(since(12, 4, -1)))
            .with_aborted_transactions(None)
            .with_records(Some(Bytes::new()));
        let mut topic = FetchableTopicResponse::default().with_partitions(vec![read, moved]);
        match version {
            13.. => topic.topic_id = "08".repeat(16).parse().unwrap(),
            _ => topic.topic.0 = "t".into(),
        }
        let expected = (FetchResponse::default().with_responses(vec![topic]))
            .with_error_code(since(7, 70, 0) as i16)
            .with_session_id(since(7, 11, 0))
            .with_node_endpoints(if version >= 16 { reply.endpoints } else { Vec::new() });
        assert!(
            FetchResponse::decode(&mut frame, version).unwrap() == expected,
            "version {version}"
        );
        assert!(frame.is_empty());
    }
}

#[test]
fn a_fetch_reply_does_not_copy_its_records() {
    let (batch, mut queue) = (Bytes::from(vec![1; 100_000]), SendQueue::default());
    fetch_reply(vec![batch.clone()]).encode(7, 12, &mut queue);
    queue.advance(queue.chunk().len());
    assert_eq!(queue.chunk().as_ptr(), batch.as_ptr());
}
