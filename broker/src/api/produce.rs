//! A write: checked on the connection's shard, then appended on the partition's.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use chiplog_core::batch::{
    BatchError, BatchHeader, Compression, MAX_INFLATED_BYTES, Rules, Step, ValidBatch, Validation,
};
use chiplog_core::controller::check_not_internal;
use chiplog_core::request::{Acks, Outcome, ProduceRequest, Produced};
use chiplog_core::{PartitionId, Refusal, Timestamp};
use chiplog_storage::Priority;
use futures::FutureExt;
use futures::channel::oneshot;

use super::answers::{Answer, Answers};
use crate::runtime::Env;
use crate::shard::{LocalTopic, Shard};

/// All of one request's batches together may decompress to this much.
const MAX_REQUEST_INFLATED_BYTES: usize = 4 * MAX_INFLATED_BYTES;
/// A batch that decompresses to more waits for others of its kind.
const LITTLE_INFLATED_BYTES: usize = 2 << 20;
/// A larger request is forwarded in parts, or all of it would be held twice.
const MAX_FORWARDED_BYTES: usize = 2 << 20;

/// One request's batches for one other shard.
#[derive(Default)]
struct Forwarded {
    batches: Vec<(PartitionId, ValidBatch)>,
    answers: Vec<Answer<Produced>>,
}

pub(super) async fn handle<E: Env>(
    shard: &Rc<Shard<E>>,
    request: ProduceRequest,
    patience: Duration,
    reply: impl FnOnce(Vec<Outcome<Produced>>) + 'static,
) {
    let answers = Answers::new(request.batches.len(), reply);
    let acks = request.acks;
    let mut elsewhere = BTreeMap::<usize, Forwarded>::new();
    let mut inflatable_bytes = MAX_REQUEST_INFLATED_BYTES;
    let (now, mut copied_bytes) = (shard.env.wall_clock(), 0);
    for batch in request.batches {
        let (id, answer) = (batch.partition, answers.expect(batch.partition));
        let checked = async {
            let (topic, owner) = shard.locate(id)?;
            check_not_internal(&topic.topic.name)?;
            let valid = validate(shard, &topic, batch.bytes, now, &mut inflatable_bytes).await?;
            Ok::<_, Refusal>((valid, owner))
        };
        match checked.await {
            Ok((batch, owner)) if owner == shard.index => {
                append(shard, id, batch, acks, patience, answer).await
            }
            Ok((batch, owner)) => {
                let forwarded = elsewhere.entry(owner).or_default();
                copied_bytes += batch.header().size_bytes;
                forwarded.batches.push((id, batch));
                forwarded.answers.push(answer);
            }
            Err(refusal) => answer.give(Err(refusal)),
        }
        if copied_bytes > MAX_FORWARDED_BYTES {
            copied_bytes = 0;
            while let Some((owner, forwarded)) = elsewhere.pop_first() {
                forward(shard, owner, acks, patience, forwarded).await;
            }
        }
        shard.env.yield_if_needed().await;
    }
    while let Some((owner, forwarded)) = elsewhere.pop_first() {
        forward(shard, owner, acks, patience, forwarded).await;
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

async fn append<E: Env>(
    shard: &Shard<E>,
    id: PartitionId,
    batch: ValidBatch,
    acks: Acks,
    patience: Duration,
    answer: Answer<Produced>,
) {
    if let Ok(replica) = shard.replica(id) {
        replica.store.room().await;
    }
    // Looked up again, since the partition may have gone during that wait.
    match shard.replica(id) {
        Ok(replica) => replica.append(shard, batch, acks, patience, answer),
        Err(refusal) => answer.give(Err(refusal)),
    }
}

async fn forward<E: Env>(
    shard: &Rc<Shard<E>>,
    owner: usize,
    acks: Acks,
    patience: Duration,
    forwarded: Forwarded,
) {
    let Forwarded { batches, answers } = forwarded;
    let size_bytes = batches.iter().map(|(_, batch)| batch.header().size_bytes).sum();
    let room = shard.budgets.forwarded.take(size_bytes).await;
    let ((reply, outcomes), (done, appended)) = (oneshot::channel(), oneshot::channel());
    shard.node.router.send_in_order(owner, async move |owner| {
        let answers = Answers::new(batches.len(), |outcomes| drop(reply.send(outcomes)));
        for (id, batch) in batches {
            append(&owner, id, batch, acks, patience, answers.expect(id)).await;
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
