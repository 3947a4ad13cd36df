//! A write: checked on the connection's shard, then appended on the partition's.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chiplog_core::batch::{
    BatchError, BatchHeader, Compression, MAX_INFLATED_BYTES, Rules, Step, ValidBatch, Validation,
};
use chiplog_core::controller::check_not_internal;
use chiplog_core::request::{Acks, Enlistment, Outcome, ProduceBatch, ProduceRequest, Produced};
use chiplog_core::{ErrorCode, PartitionId, Refusal, Timestamp};
use chiplog_storage::Priority;
use futures::FutureExt;
use futures::channel::oneshot;

use super::answers::{Answer, Answers};
use crate::runtime::Env;
use crate::shard::{LocalTopic, Shard, Write};

/// All of one request's batches together may decompress to this much.
const MAX_REQUEST_INFLATED_BYTES: usize = 4 * MAX_INFLATED_BYTES;
/// A batch that decompresses to more waits for others of its kind.
const LITTLE_INFLATED_BYTES: usize = 2 << 20;
/// A larger request is forwarded in parts, or all of it would be held twice.
const MAX_FORWARDED_BYTES: usize = 2 << 20;

/// Some of one request's batches for one other shard.
#[derive(Default)]
struct Parcel {
    batches: Vec<(Rc<LocalTopic>, ProduceBatch, Answer<Produced>)>,
    size_bytes: usize,
}

/// One request on its way. Checking a batch copies it, so that waits until the copy has room.
struct Passage<'a, E: Env> {
    shard: &'a Rc<Shard<E>>,
    acks: Acks,
    patience: Duration,
    transaction: Option<Arc<Enlistment>>,
    now: Timestamp,
    inflatable_bytes: usize,
}

pub(super) async fn handle<E: Env>(
    shard: &Rc<Shard<E>>,
    request: ProduceRequest,
    patience: Duration,
    reply: impl FnOnce(Vec<Outcome<Produced>>) + 'static,
) {
    let meters = shard.meters.clone();
    let answers = Answers::new(request.batches.len(), move |outcomes: Vec<Outcome<Produced>>| {
        let refusals = outcomes.iter().filter_map(|outcome| outcome.result.as_ref().err());
        refusals.for_each(|refusal| meters.note_refusal(refusal.code));
        reply(outcomes);
    });
    let (acks, now) = (request.acks, shard.env.wall_clock());
    let (transaction, inflatable_bytes) = (request.transaction, MAX_REQUEST_INFLATED_BYTES);
    let mut write = Passage { shard, acks, patience, transaction, now, inflatable_bytes };
    let mut elsewhere = BTreeMap::<usize, Parcel>::new();
    for batch in request.batches {
        let answer = answers.expect(batch.partition);
        let located = shard.locate(batch.partition).and_then(|(topic, owner)| {
            check_not_internal(&topic.topic.name).map(|()| (topic, owner))
        });
        match located {
            Ok((topic, owner)) if owner == shard.index => write.store(&topic, batch, answer).await,
            Ok((topic, owner)) => {
                let parcel = elsewhere.entry(owner).or_default();
                parcel.size_bytes += batch.bytes.len();
                parcel.batches.push((topic, batch, answer));
                if parcel.size_bytes > MAX_FORWARDED_BYTES {
                    write.forward(owner, std::mem::take(parcel)).await;
                }
            }
            Err(refusal) => answer.give(Err(refusal)),
        }
        shard.env.yield_if_needed().await;
    }
    for (owner, parcel) in elsewhere.into_iter().filter(|(_, it)| !it.batches.is_empty()) {
        write.forward(owner, parcel).await;
    }
}

impl<E: Env> Passage<'_, E> {
    async fn check(&mut self, topic: &LocalTopic, bytes: Bytes) -> Result<ValidBatch, Refusal> {
        Ok(validate(self.shard, topic, bytes, self.now, &mut self.inflatable_bytes).await?)
    }

    async fn store(&mut self, topic: &LocalTopic, batch: ProduceBatch, answer: Answer<Produced>) {
        let Self { shard, acks, patience, .. } = *self;
        await_room(shard, batch.partition).await;
        match self.check(topic, batch.bytes).await {
            Ok(valid) => {
                let write = Write { batch: valid, acks, patience, answer };
                append(shard, batch.partition, write, self.transaction.as_ref()).await;
            }
            Err(refusal) => answer.give(Err(refusal)),
        }
    }

    async fn forward(&mut self, owner: usize, parcel: Parcel) {
        let Self { shard, acks, patience, .. } = *self;
        let room = shard.budgets.forwarded.take(parcel.size_bytes).await;
        let (mut batches, mut answers) = (Vec::new(), Vec::new());
        for (topic, ProduceBatch { partition, bytes }, answer) in parcel.batches {
            match self.check(&topic, bytes).await {
                Ok(valid) => {
                    batches.push((partition, valid));
                    answers.push(answer);
                }
                Err(refusal) => answer.give(Err(refusal)),
            }
            shard.env.yield_if_needed().await;
        }
        if batches.is_empty() {
            return;
        }
        let ((reply, outcomes), (done, appended)) = (oneshot::channel(), oneshot::channel());
        let transaction = self.transaction.clone();
        shard.node.router.send_in_order(owner, async move |owner| {
            let answers = Answers::new(batches.len(), |outcomes| drop(reply.send(outcomes)));
            for (id, batch) in batches {
                let write = Write { batch, acks, patience, answer: answers.expect(id) };
                append(&owner, id, write, transaction.as_ref()).await;
                owner.env.yield_if_needed().await;
            }
            let _ = done.send(());
        });
        shard.env.spawn(Priority::Live, async move {
            // Not at the ack, or one stalled follower would hold up every forwarded write.
            let _ = appended.await;
            drop(room);
            for (answer, outcome) in answers.into_iter().zip(outcomes.await.unwrap_or_default()) {
                answer.give(outcome.result);
            }
        });
    }
}

async fn validate<E: Env>(
    shard: &Shard<E>,
    topic: &LocalTopic,
    bytes: Bytes,
    now: Timestamp,
    inflatable_bytes: &mut usize,
) -> Result<ValidBatch, BatchError> {
    let settings = &topic.settings;
    let (earliest, latest) = match settings.use_append_time {
        true => (i64::MIN, i64::MAX),
        false => (
            now.0.saturating_sub(settings.timestamp_before_max_ms).max(0),
            now.0.saturating_add(settings.timestamp_after_max_ms),
        ),
    };
    let rules = Rules {
        max_batch_bytes: settings.max_message_bytes,
        max_inflated_bytes: MAX_INFLATED_BYTES.min(*inflatable_bytes),
        max_inflated_record_bytes: settings.max_inflated_record_bytes,
        needs_keys: settings.compaction.is_some(),
        earliest: Timestamp(earliest),
        latest: Timestamp(latest),
    };
    let codec = BatchHeader::parse(&bytes).and_then(|header| header.compression());
    let checked = if codec.is_ok_and(|codec| codec != Compression::None) {
        Box::pin(validate_compressed(shard, bytes, rules, inflatable_bytes)).await
    } else {
        let mut validation = Validation::begin(bytes, rules)?;
        run(shard, &mut validation, usize::MAX).await.expect("it has no limit")
    };
    checked.inspect(|batch| warn_if_expired(topic, batch.header().max_timestamp, now))
}

/// A decoder is large, so none is made before its turn.
async fn validate_compressed<E: Env>(
    shard: &Shard<E>,
    bytes: Bytes,
    rules: Rules,
    inflatable_bytes: &mut usize,
) -> Result<ValidBatch, BatchError> {
    if *inflatable_bytes == 0 {
        return Err(BatchError::InflatesTooFar(MAX_REQUEST_INFLATED_BYTES));
    }
    let first_turn = shard.budgets.inflating_little.take(1).await;
    let mut validation = Validation::begin(bytes.clone(), rules)?;
    let checked = match run(shard, &mut validation, LITTLE_INFLATED_BYTES).await {
        Some(checked) => checked,
        None => {
            drop(first_turn);
            let _turn = match shard.budgets.inflating.take(1).now_or_never() {
                Some(turn) => turn,
                None => {
                    drop(validation);
                    let turn = shard.budgets.inflating.take(1).await;
                    validation = Validation::begin(bytes, rules)?;
                    turn
                }
            };
            run(shard, &mut validation, usize::MAX).await.expect("it has no limit")
        }
    };
    *inflatable_bytes = inflatable_bytes.saturating_sub(validation.inflated_bytes());
    checked
}

/// `None` as soon as it has decompressed more than `max_inflated_bytes`.
async fn run<E: Env>(
    shard: &Shard<E>,
    validation: &mut Validation,
    max_inflated_bytes: usize,
) -> Option<Result<ValidBatch, BatchError>> {
    while validation.inflated_bytes() <= max_inflated_bytes {
        match validation.step() {
            Ok(Step::Unfinished) => shard.env.yield_if_needed().await,
            Ok(Step::Valid(batch)) => return Some(Ok(batch)),
            Err(error) => return Some(Err(error)),
        }
    }
    None
}

/// Seconds sent as milliseconds make data vanish within minutes, and nothing else would say why.
fn warn_if_expired(topic: &LocalTopic, newest: Timestamp, now: Timestamp) {
    let expired = topic.settings.retention_ms.is_some_and(|max| now.millis_since(newest) > max);
    if expired
        && newest != Timestamp::NONE
        && !topic.settings.use_append_time
        && !topic.warned_of_expired_records.replace(true)
    {
        tracing::warn!(
            "topic {} is getting records that are already past its retention.ms (timestamp {newest}): \
             check that the producer's timestamps are in milliseconds",
            topic.topic.name
        );
    }
}

async fn await_room<E: Env>(shard: &Shard<E>, id: PartitionId) {
    if let Some(replica) = shard.held_replica(id) {
        replica.store.room().await;
    }
}

async fn append<E: Env>(
    shard: &Rc<Shard<E>>,
    id: PartitionId,
    write: Write,
    transaction: Option<&Arc<Enlistment>>,
) {
    await_room(shard, id).await;
    match (write.batch.header().transactor(), transaction) {
        // Looked up again, since the partition may have gone during that wait.
        (None, _) => match shard.replica(id) {
            Ok(replica) => replica.append(shard, write, None),
            Err(refusal) => write.answer.give(Err(refusal)),
        },
        (Some(producer), Some(transaction)) => {
            shard.gate.pass(shard, id, (transaction.clone(), producer), write);
        }
        (Some(_), None) => {
            let message = "the batch is in a transaction, and the request names none";
            write.answer.give(Err(Refusal::new(ErrorCode::InvalidRecord, message)));
        }
    }
}
