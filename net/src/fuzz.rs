//! The fuzz target for native and pipeline frames. Every decoder is given every input: as it is, and
//! with its first two parts, a message and its batches, put behind the right lengths.

use std::fmt::Debug;

use bytes::{Buf, Bytes};
use chiplog_core::batch::{BatchHeader, Compression, Marker, ProducerStamp};
use chiplog_core::metadata::Session;
use chiplog_core::replica::{Divergence, ProducerTable, Tip};
use chiplog_core::request::{Enlistment, Flow, Milestone, ProducerRef, Verdict};
use chiplog_core::{
    BrokerEpoch, BrokerId, ClusterId, ErrorCode, LeaderEpoch, Offset, ProducerId, Refusal,
};
use chiplog_fuzz_harness::{Target, join_parts, parts, within_memory};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::SendQueue;
use crate::native::samples::*;
use crate::native::{ClientMessage, Preamble, RecordFormat, ServerMessage, VERSION, frame_size};
use crate::pipeline::{
    self, Call, Called, Greeting, Numbered, Report, Requests, Run, StreamId, Subscription, Traffic,
    Update, Updates,
};

type CallOutcome = Result<Called, Refusal>;

pub const FRAMES: Target = Target { name: "frames", samples, check };

fn samples() -> Vec<Vec<u8>> {
    let batch = batch_of(&[None, Some(vec![1])], Compression::None);
    let (asked, told) = (client_messages("t", 1, &batch), server_messages("t", 1, &batch));
    let frames = asked.iter().map(client_frame).chain(told.iter().map(server_frame));
    let unframed = |mut frame: Bytes| {
        let (_, message_bytes) = (frame.get_u32_le(), frame.get_u32_le());
        join_parts(&[frame.split_to(message_bytes as usize), frame])
    };
    let preamble = Preamble { version: VERSION, shard: Some(1) }.to_bytes().into();
    frames
        .chain(pipeline_frames(&batch))
        .chain(call_frames())
        .map(unframed)
        .chain([preamble])
        .collect()
}

fn pipeline_frames(batch: &Bytes) -> [Bytes; 3] {
    let (stream, at, epoch) = (StreamId(3), Offset(7), LeaderEpoch(2));
    let greeting = Greeting {
        cluster: ClusterId([9; 16]),
        follower: Session { broker: BrokerId(2), epoch: BrokerEpoch(5) },
        leader: BrokerId(1),
        traffic: Traffic::Live,
    };
    let report = Report { stream, start: at, durable_end: at, compacted_to: at };
    let tip = Tip { end: at, last_epoch: Some(epoch) };
    let requests = Requests {
        credit_bytes: 1000,
        cancellations: vec![stream],
        subscriptions: vec![Subscription {
            partition: PARTITION,
            leader_epoch: epoch,
            tip,
            report,
        }],
        reports: vec![report],
    };
    let mut producers = Box::<ProducerTable>::default();
    let producer = Some(ProducerStamp { id: ProducerId(4), epoch: 0, base_sequence: 0 });
    producers.observe(&BatchHeader { producer, ..BatchHeader::parse(batch).unwrap() }, NOW);
    let updates = [
        Update::Records(Run {
            from: at,
            batch_bytes: batch.len() as u32,
            start: at,
            high_watermark: at,
            compacted_everywhere: at,
            is_compacted: true,
        }),
        Update::Diverged(Divergence { epoch: Some(epoch), end: at }),
        Update::Restart { offset: at, start: at, producers },
        Update::MoveTo(Traffic::CatchUp),
        Update::Failed("why".into()),
    ];
    let updates: Updates = updates.map(|update| (stream, update)).into();
    [
        pipeline_frame(&greeting, &[]),
        pipeline_frame(&requests, &[]),
        pipeline_frame(&updates, batch),
    ]
}

fn call_frames() -> impl Iterator<Item = Bytes> {
    let (producer, decided) = (ProducerRef { id: ProducerId(4), epoch: 1 }, Milestone::default());
    let transaction = Enlistment { id: "x".into(), flow: Flow::Implicit };
    let marker = Marker { producer, verdict: Verdict::Commit, decided };
    let calls = [
        Call::Confirm { transaction, producer, partitions: vec![PARTITION] },
        Call::Mark { marker, partitions: vec![PARTITION] },
    ];
    let outcomes: [CallOutcome; 3] = [
        Ok(Called::Confirmed(decided)),
        Ok(Called::Unmarked(vec![PARTITION])),
        Err(Refusal::new(ErrorCode::ProducerFenced, "why")),
    ];
    let calls = calls.map(|call| pipeline_frame(&Some((7u64, call)), &[]));
    calls.into_iter().chain(outcomes.map(|outcome| pipeline_frame(&Some((7u64, outcome)), &[])))
}

fn pipeline_frame(message: &impl Serialize, batches: &[u8]) -> Bytes {
    let mut queue = SendQueue::default();
    pipeline::encode(message, &[Bytes::copy_from_slice(batches)], &mut queue);
    queue.copy_to_bytes(queue.len())
}

fn check(input: &[u8]) -> bool {
    let parts = parts(input);
    let sealed = frame_around(parts[0], parts.get(1).copied().unwrap_or_default());
    let mut is_accepted = false;
    if let Some(bytes) = input.first_chunk()
        && let Ok(preamble) = Preamble::parse(*bytes)
    {
        assert_eq!(preamble.to_bytes(), *bytes);
        is_accepted = true;
    }
    for frame in [Bytes::copy_from_slice(input), sealed] {
        assert!(frame_size(&frame, 100).unwrap_or_default() <= Some(100));
        is_accepted |= check_client(&frame)
            | check_server(&frame)
            | check_pipeline::<Greeting>(&frame)
            | check_pipeline::<Requests>(&frame)
            | check_pipeline::<Updates>(&frame)
            | check_pipeline::<Numbered<Call>>(&frame)
            | check_pipeline::<Numbered<CallOutcome>>(&frame);
    }
    is_accepted
}

fn native_limit_bytes(frame: &Bytes) -> usize {
    (16 << 10) + 100 * frame.len()
}

fn check_client(frame: &Bytes) -> bool {
    let decode = || ClientMessage::decode(frame.clone(), NOW);
    let Ok(message) = within_memory(native_limit_bytes(frame), decode) else { return false };
    // A produce may mix plain records with batches, which the encoder cannot.
    if !matches!(message, ClientMessage::Request { format: RecordFormat::Plain, .. }) {
        assert_eq!(ClientMessage::decode(client_frame(&message), NOW), Ok(message));
    }
    true
}

fn check_server(frame: &Bytes) -> bool {
    let decode = || ServerMessage::decode(frame.clone());
    let Ok(message) = within_memory(native_limit_bytes(frame), decode) else { return false };
    // The first encoding may join batches, or refuse to make plain records of them.
    let encoded = server_frame(&message);
    assert_eq!(server_frame(&ServerMessage::decode(encoded.clone()).unwrap()), encoded);
    true
}

fn check_pipeline<T: Serialize + DeserializeOwned + PartialEq + Debug>(frame: &Bytes) -> bool {
    let decode = || pipeline::decode::<T>(frame);
    let decoded = within_memory(native_limit_bytes(frame) + (2 << 20), decode);
    let Ok((message, batches)) = decoded else { return false };
    assert_eq!(pipeline::decode(&pipeline_frame(&message, batches)), Ok((message, batches)));
    true
}

#[test]
fn damaged_frames_are_refused_or_can_be_sent_again() {
    FRAMES.run_seeded(30_000);
}
