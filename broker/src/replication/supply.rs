//! Batches for a replica that is mending itself, from any other replica. Each request has a
//! connection of its own, at low priority, so it holds up no pipeline.

use std::time::Duration;

use bytes::Bytes;
use chiplog_core::metadata::Broker;
use chiplog_core::{Offset, Slot, batch};
use chiplog_net::SendQueue;
use chiplog_net::pipeline::{self, Greeting, Supplied, Traffic, Wanted};
use chiplog_storage::{Error, ReadLimit};

use super::link::{Broken, Buffer, Link};
use super::outflow::FRAME_BYTES;
use crate::runtime::{Env, within};
use crate::shard::Shard;

const PATIENCE: Duration = Duration::from_secs(5);

/// What `peer` says, and its batches.
pub(crate) async fn ask_for_batches<E: Env>(
    shard: &Shard<E>,
    peer: &Broker,
    slot: Slot,
    wanted: Wanted,
) -> (Supplied, Vec<Bytes>) {
    let (id, profile) = (peer.profile.id, &peer.profile);
    let converse = async {
        let address = profile.peer_address().ok_or(Broken::Stranger)?;
        let link = Link::new(shard.env.clone(), shard.env.connect(address).await?);
        let (cluster, follower) = (shard.cluster_id(), shard.node.session());
        let greeting = Greeting { cluster, follower, leader: id, traffic: Traffic::Mending };
        let mut queue = SendQueue::default();
        queue.copy(&pipeline::preamble(slot.shard(profile.shard_count.into()) as u16));
        pipeline::encode(&greeting, &[], &mut queue);
        pipeline::encode(&wanted, &[], &mut queue);
        link.send(&mut queue).await?;
        let mut buffer = Buffer::default();
        let (supplied, batches) = pipeline::decode(link.receive(&mut buffer).await?)?;
        let batches = batch::split(Bytes::copy_from_slice(batches)).flatten();
        Ok((supplied, batches.map(|(_, batch)| batch).collect()))
    };
    let answer = within(&shard.env, PATIENCE, converse).await.unwrap_or(Err(Broken::Silent));
    answer.unwrap_or_else(|broken| {
        tracing::debug!("broker {id} did not answer a request for batches: {broken}");
        (Supplied::Unknown, Vec::new())
    })
}

/// Takes a connection whose greeting has been read.
pub(super) async fn supply<E: Env>(
    shard: &Shard<E>,
    link: &Link<E>,
    mut buffer: Buffer,
) -> Result<(), Broken> {
    let frame = within(&shard.env, PATIENCE, link.receive(&mut buffer)).await;
    let (wanted, _) = pipeline::decode(frame.ok_or(Broken::Silent)??)?;
    let _few_at_a_time = shard.supplies.take(1).await;
    let ((supplied, batches), mut queue) = (look_up(shard, wanted).await, SendQueue::default());
    pipeline::encode(&supplied, &batches, &mut queue);
    within(&shard.env, PATIENCE, link.send(&mut queue)).await.ok_or(Broken::Silent)?
}

async fn look_up<E: Env>(shard: &Shard<E>, wanted: Wanted) -> (Supplied, Vec<Bytes>) {
    let Wanted { partition, offset, epoch } = wanted;
    let Ok(replica) = shard.replica(partition) else { return (Supplied::Unknown, Vec::new()) };
    let (store, log) = (&replica.store, replica.log);
    let limit = ReadLimit { end: Offset(i64::MAX), max_bytes: FRAME_BYTES, at_least_one: true };
    let read = store.read(log, offset, limit).await;
    let is_same_record = store.with_epochs(log, |epochs| epochs.epoch_at(offset) == Some(epoch));
    let supplied = match (read, is_same_record) {
        (Ok(read), Ok(true)) if !read.batches.is_empty() => {
            return (Supplied::Batches, read.batches);
        }
        (Err(Error::Damaged { .. }), Ok(true)) => match store.end_of_damage(log, offset) {
            Some(until) => Supplied::LacksUntil(until),
            None => Supplied::Unknown,
        },
        // What it has from there on must not be given up.
        (Err(Error::OutOfRange { start, .. }), _) if offset < start => Supplied::LacksUntil(start),
        (Ok(_) | Err(Error::OutOfRange { .. }), Ok(_)) | (_, Ok(false)) => Supplied::Lacks,
        _ => Supplied::Unknown,
    };
    (supplied, Vec::new())
}
