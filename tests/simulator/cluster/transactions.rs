//! Transactions, one rule at a time. `ledger` has them under random faults.

use bytes::Bytes;
use chiplog_core::batch::{BatchBuilder, Compression, ProducerStamp, split};
use chiplog_core::group::OFFSETS_TOPIC;
use chiplog_core::request::*;
use chiplog_core::transaction::TRANSACTIONS_TOPIC;
use chiplog_core::{ErrorCode, Offset, PartitionId};
use chiplog_net::native::{ClientMessage, Subscription};
use chiplog_storage::Platform;
use chiplog_storage::sim::seeds;
use futures::future::join;
use std::time::Duration;

use super::compaction::EAGER;
use super::harness::{Cluster, host_name, on_cluster};
use crate::world::records;

const SETTINGS: &[(&str, &str)] = &[
    ("offsets.topic.num.partitions", "1"),
    ("transaction.state.log.num.partitions", "1"),
    ("log.cleaner.backoff.ms", "200"),
];
const TIMEOUT: Duration = Duration::from_secs(20);

/// With the topic `t`, whose partition N is led by broker N + 1, and one coordinator of each kind.
pub fn with_transactions(
    seed_count: u64,
    configs: &[(&str, &str)],
    test: impl AsyncFn(&Cluster, [PartitionId; 3]),
) {
    for seed in seeds(seed_count) {
        eprintln!("seed {seed}");
        on_cluster(seed, &[2, 3, 1], SETTINGS, async |cluster| {
            let ids = cluster.create("t", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], configs).await;
            let mut client = cluster.connect(2, None).await.unwrap();
            client.call(Request::FindCoordinator { group: "g".into() }).await;
            client.call(Request::FindTransactionCoordinator { id: "x".into() }).await;
            cluster.await_isr(cluster.home(TRANSACTIONS_TOPIC), &[1, 2, 3]).await;
            test(cluster, ids.try_into().unwrap()).await;
        });
    }
}

/// The holder of a transactional id.
#[derive(Clone)]
pub struct Holder<'a> {
    cluster: &'a Cluster,
    id: String,
    pub producer: ProducerRef,
    /// Of each partition of `t`.
    sequences: [i32; 3],
}

impl Cluster {
    pub fn home(&self, topic: &str) -> PartitionId {
        PartitionId { topic: self.quorum.view().topic_named(topic).unwrap().id, index: 0 }
    }

    /// To whoever leads `at`, again until the answer is final.
    async fn insist(&self, at: PartitionId, request: Request) -> Result<Response, ErrorCode> {
        self.insist_with(&|| self.leader(at), request).await
    }

    async fn insist_with(
        &self,
        broker: &dyn Fn() -> Option<i32>,
        request: Request,
    ) -> Result<Response, ErrorCode> {
        let began = self.sim.now();
        let mut pause_ms = 10;
        loop {
            let attempt =
                async { self.connect(broker()?, None).await?.try_call(request.clone()).await };
            let code = match self.within_ms(3000, attempt).await.flatten() {
                None => ErrorCode::RequestTimedOut,
                Some(Response::Refused(why)) => why.code,
                Some(Response::Produce(mut it)) if it[0].result.is_err() => {
                    it.remove(0).result.unwrap_err().code
                }
                Some(Response::Fetch(mut it)) if it[0].result.is_err() => {
                    it.remove(0).result.unwrap_err().code
                }
                Some(response) => return Ok(response),
            };
            if !code.is_retriable() {
                return Err(code);
            }
            assert!(self.sim.now() - began < Duration::from_secs(300), "{code:?}: {request:?}");
            pause_ms = 200.min(2 * pause_ms);
            self.sleep_ms(pause_ms).await;
        }
    }

    async fn ask_for_producer(
        &self,
        id: &str,
        action: TransactionAction,
    ) -> Result<ProducerRef, ErrorCode> {
        let request = Request::Transaction(Box::new(TransactionRequest { id: id.into(), action }));
        match self.insist(self.home(TRANSACTIONS_TOPIC), request).await? {
            Response::Transaction(TransactionReply::Producer(producer)) => Ok(producer),
            other => panic!("{other:?}"),
        }
    }

    pub async fn holder(&self, id: &str) -> Holder<'_> {
        let action = TransactionAction::Init { timeout: TIMEOUT, known: None };
        let producer = self.ask_for_producer(id, action).await.unwrap();
        Holder { cluster: self, id: id.into(), producer, sequences: [0; 3] }
    }

    /// One record, with `text` as its value and its first letter as its key.
    pub fn transactional_batch(
        &self,
        producer: ProducerRef,
        base_sequence: i32,
        text: &str,
    ) -> Bytes {
        let (mut builder, ProducerRef { id, epoch }) = (BatchBuilder::default(), producer);
        builder.set_transactional();
        builder.push(
            self.sim.wall_clock(),
            Some(&text.as_bytes()[..1]),
            Some(text.as_bytes()),
            &[],
        );
        builder.finish(Compression::None, Some(ProducerStamp { id, epoch, base_sequence })).into()
    }

    /// All that can be read.
    async fn fetch_as(
        &self,
        broker: &dyn Fn() -> Option<i32>,
        partition: PartitionId,
        isolation: Isolation,
    ) -> Result<Fetched, ErrorCode> {
        let (mut offset, mut batches) = (Offset(0), Vec::new());
        loop {
            let (max_bytes, epochs) = (1 << 20, ReaderEpochs::default());
            let partitions =
                vec![FetchPartition { partition, offset, max_bytes, epochs, isolation }];
            let request = Request::Fetch(FetchRequest { max_bytes, partitions });
            let Response::Fetch(mut it) = self.insist_with(broker, request).await? else {
                panic!()
            };
            let mut fetched = it.remove(0).result.unwrap();
            let last = fetched.batches.iter().cloned().flat_map(split).last();
            offset = last.map_or(offset, |batch| batch.unwrap().0.end_offset());
            batches.append(&mut fetched.batches);
            if offset >= fetched.readable_end(isolation) {
                return Ok(Fetched { batches, ..fetched });
            }
        }
    }

    pub async fn try_to_see(
        &self,
        partition: PartitionId,
        isolation: Isolation,
    ) -> Result<Vec<String>, ErrorCode> {
        Ok(texts(&self.fetch_as(&|| self.leader(partition), partition, isolation).await?))
    }

    pub async fn seen(&self, partition: PartitionId, isolation: Isolation) -> Vec<String> {
        self.try_to_see(partition, isolation).await.unwrap()
    }

    /// Once no transaction is open there.
    pub async fn seen_at_rest(&self, partition: PartitionId) -> Vec<String> {
        self.seen_at_rest_on(&|| self.leader(partition), partition).await
    }

    pub async fn seen_at_rest_on(
        &self,
        broker: &dyn Fn() -> Option<i32>,
        partition: PartitionId,
    ) -> Vec<String> {
        for _ in 0..1000 {
            let fetched = self.fetch_as(broker, partition, Isolation::Committed).await;
            let log = self.leader(partition).and_then(|leader| self.bounds(leader, partition));
            if let Some(fetched) =
                fetched.ok().filter(|it| Some(it.stable_end) == log.map(|log| log.end))
            {
                return texts(&fetched);
            }
            self.sleep_ms(100).await;
        }
        panic!("a transaction hangs, or cannot be read");
    }

    /// Of partition 0 of `t`, once it is stable.
    pub async fn stable_offset(&self, group: &str) -> Option<i64> {
        let reply = self.insist(self.home(OFFSETS_TOPIC), offset_request(group)).await;
        let Ok(Response::Group(GroupReply::Offsets(found))) = reply else { panic!("{reply:?}") };
        found[0].1.as_ref().map(|committed| committed.offset.0)
    }
}

fn texts(fetched: &Fetched) -> Vec<String> {
    records(fetched)
        .into_iter()
        .map(|it| String::from_utf8(it.value.unwrap().into()).unwrap())
        .collect()
}

fn first_of_t() -> NamedPartition {
    NamedPartition { topic: "t".into(), index: 0 }
}

fn offset_request(group: &str) -> Request {
    let action = GroupAction::Offsets {
        member: None,
        partitions: Some(vec![first_of_t()]),
        must_be_stable: true,
    };
    Request::Group(Box::new(GroupRequest { group: group.into(), action }))
}

impl Holder<'_> {
    fn enlistment(&self) -> Enlistment {
        Enlistment { id: self.id.clone(), flow: Flow::Implicit }
    }

    fn next_write(&mut self, partition: PartitionId, text: &str) -> Request {
        let sequence = &mut self.sequences[partition.index as usize];
        let bytes = self.cluster.transactional_batch(self.producer, *sequence, text);
        *sequence += 1;
        let (transaction, batches) =
            (Some(self.enlistment().into()), vec![ProduceBatch { partition, bytes }]);
        Request::Produce(ProduceRequest { acks: Acks::All, transaction, batches })
    }

    pub async fn write(&mut self, partition: PartitionId, text: &str) -> Result<(), ErrorCode> {
        self.cluster.insist(partition, self.next_write(partition, text)).await.map(drop)
    }

    pub async fn stage(&self, group: &str, offset: i64) -> Result<(), ErrorCode> {
        let offsets =
            vec![(first_of_t(), Committed { offset: Offset(offset), ..Default::default() })];
        let (transaction, producer) = (self.enlistment(), self.producer);
        let action = GroupAction::Stage { member: None, offsets, transaction, producer };
        let request = Request::Group(Box::new(GroupRequest { group: group.into(), action }));
        let reply = self.cluster.insist(self.cluster.home(OFFSETS_TOPIC), request).await?;
        assert_eq!(reply, Response::Group(GroupReply::Each(vec![Ok(())])));
        Ok(())
    }

    pub async fn end(&mut self, verdict: Verdict) -> Result<(), ErrorCode> {
        let action =
            TransactionAction::End { producer: self.producer, verdict, flow: Flow::Implicit };
        (self.producer, self.sequences) =
            (self.cluster.ask_for_producer(&self.id, action).await?, [0; 3]);
        Ok(())
    }

    async fn transact(&mut self, partition: PartitionId, text: &str, verdict: Verdict) {
        self.cluster.sleep_ms(2).await;
        self.write(partition, text).await.unwrap();
        self.end(verdict).await.unwrap();
    }
}

#[test]
fn x3_a_reader_of_committed_records_waits_for_an_open_transaction_and_never_sees_an_aborted_one() {
    with_transactions(3, &[], async |cluster, [p, ..]| {
        let mut reader = cluster.connect_for(1, p).await.unwrap();
        let (offset, epochs, isolation) =
            (Offset(0), ReaderEpochs::default(), Isolation::Committed);
        let subscription = Subscription { partition: p, offset, epochs, isolation, token: 0 };
        reader.send(ClientMessage::Subscribe(vec![subscription])).await;
        reader.send(ClientMessage::Credit { bytes: 1 << 20 }).await;

        let (mut slow, mut quick) = (cluster.holder("slow").await, cluster.holder("quick").await);
        slow.write(p, "aborted").await.unwrap();
        quick.transact(p, "committed", Verdict::Commit).await;
        cluster.write(p, "plain").await;
        assert_eq!(cluster.seen(p, Isolation::Committed).await, [""; 0]);
        assert_eq!(
            cluster.seen(p, Isolation::Uncommitted).await,
            ["aborted", "committed", "plain"]
        );

        slow.end(Verdict::Abort).await.unwrap();
        let mut pushed = Vec::new();
        while pushed.len() < 2 {
            pushed.extend(texts(&reader.push().await.result.unwrap()));
        }
        assert_eq!(pushed, ["committed", "plain"]);
    });
}

#[test]
fn x3_a_marker_that_is_not_committed_moves_no_stable_end_and_is_written_again_after_its_loss() {
    with_transactions(3, &[], async |cluster, ids| {
        let coordinator = cluster.serving_leader(cluster.home(TRANSACTIONS_TOPIC)).await;
        let (leader, p) = (coordinator % 3 + 1, ids[coordinator as usize % 3]);
        let mut holder = cluster.holder("x").await;
        holder.write(p, "a").await.unwrap();
        // The coordinator's own log would wait for a stalled disk too, so the verdict goes first.
        let from = host_name(coordinator);
        cluster.network.set_delay(&from, &host_name(leader), Duration::from_millis(100));
        holder.end(Verdict::Commit).await.unwrap();
        cluster.network.set_delay(&host_name(leader), &from, Duration::from_millis(1000));
        cluster.until("the leader has the marker", || cluster.end(leader, p) == 2).await;
        assert_eq!(cluster.seen(p, Isolation::Committed).await, [""; 0]);
        cluster.cut_power(leader);
        cluster.network.clear_delays();
        assert_eq!(cluster.seen_at_rest(p).await, ["a"]);
    });
}

#[test]
fn x1_a_write_that_arrives_after_its_abort_opens_nothing_and_joins_nothing() {
    with_transactions(3, &[], async |cluster, [p, q, _]| {
        let mut holder = cluster.holder("x").await;
        holder.write(p, "a").await.unwrap();
        let mut late = holder.clone();
        holder.end(Verdict::Abort).await.unwrap();
        holder.write(p, "b").await.unwrap();
        for partition in [p, q] {
            assert_eq!(late.write(partition, "late").await, Err(ErrorCode::InvalidProducerEpoch));
        }
        assert_eq!(late.end(Verdict::Abort).await, Err(ErrorCode::ProducerFenced));
        holder.end(Verdict::Commit).await.unwrap();
        assert_eq!(cluster.seen_at_rest(p).await, ["b"]);
        assert_eq!(cluster.seen_at_rest(q).await, [""; 0]);
    });
}

#[test]
fn x1_a_write_that_races_its_abort_leaves_no_transaction_hanging() {
    with_transactions(10, &[], async |cluster, ids| {
        let mut holder = cluster.holder("x").await;
        for p in ids.repeat(4) {
            let mut racer = holder.clone();
            let abort = async {
                cluster.sim.sleep(Duration::from_micros(cluster.sim.below(4000))).await;
                holder.end(Verdict::Abort).await.unwrap();
            };
            let (written, ()) = join(racer.write(p, "late"), abort).await;
            assert!(
                matches!(written, Ok(()) | Err(ErrorCode::InvalidProducerEpoch)),
                "{written:?}"
            );
        }
        let began = cluster.sim.now();
        for p in ids {
            assert_eq!(cluster.seen_at_rest(p).await, [""; 0]);
        }
        assert!(cluster.sim.now() - began < TIMEOUT / 2, "only a time-out ended one");
    });
}

#[test]
fn x1_a_verdict_outlives_its_coordinator_and_a_silent_producer_is_aborted() {
    with_transactions(3, &[], async |cluster, ids| {
        let (mut holder, mut silent) = (cluster.holder("x").await, cluster.holder("y").await);
        for p in ids {
            holder.write(p, "a").await.unwrap();
            silent.write(p, "b").await.unwrap();
        }
        let coordinator = cluster.serving_leader(cluster.home(TRANSACTIONS_TOPIC)).await;
        holder.end(Verdict::Commit).await.unwrap();
        cluster.cut_power(coordinator);
        for p in ids {
            assert_eq!(cluster.seen_at_rest(p).await, ["a"]);
        }
        assert_eq!(silent.end(Verdict::Commit).await, Err(ErrorCode::ProducerFenced));
        silent.end(Verdict::Abort).await.unwrap();
    });
}

#[test]
fn x2_a_successor_waits_for_staged_offsets_and_a_zombie_stages_none() {
    with_transactions(3, &[], async |cluster, _| {
        let (mut zombie, home) = (cluster.holder("x").await, cluster.home(OFFSETS_TOPIC));
        zombie.stage("g", 1).await.unwrap();
        zombie.end(Verdict::Commit).await.unwrap();
        zombie.stage("g", 2).await.unwrap();
        cluster.kill(cluster.serving_leader(home).await);
        assert_eq!(cluster.within_ms(5000, cluster.stable_offset("g")).await, None);

        cluster.holder("x").await;
        assert_eq!(zombie.stage("g", 3).await, Err(ErrorCode::InvalidProducerEpoch));
        assert_eq!(cluster.stable_offset("g").await, Some(1));
    });
}

#[test]
fn i2_a_transactions_second_batch_cannot_overtake_its_first() {
    with_transactions(1, &[], async |cluster, [p, ..]| {
        cluster.write(p, "plain").await;
        let mut holder = cluster.holder("x").await;
        let (first, second) = (holder.next_write(p, "a"), holder.next_write(p, "b"));
        assert_eq!(cluster.insist(p, second.clone()).await, Err(ErrorCode::OutOfOrderSequence));
        for request in [first.clone(), second, first] {
            cluster.insist(p, request).await.unwrap();
        }
        holder.end(Verdict::Commit).await.unwrap();
        assert_eq!(cluster.seen_at_rest(p).await, ["plain", "a", "b"]);
    });
}

#[test]
fn a_transaction_ends_although_one_of_its_topics_is_deleted() {
    with_transactions(1, &[], async |cluster, [p, ..]| {
        let gone = cluster.create("gone", &[&[2, 1], &[3, 1]], &[]).await[1];
        let mut holder = cluster.holder("x").await;
        holder.write(gone, "a").await.unwrap();
        cluster.control(1, ControlRequest::DeleteTopic { topic: "gone".into() }).await;
        holder.transact(p, "a", Verdict::Commit).await;
        holder.transact(p, "b", Verdict::Commit).await;
        assert_eq!(cluster.seen_at_rest(p).await, ["a", "b"]);
    });
}

#[test]
fn k1_a_replica_that_was_away_or_is_new_agrees_on_transactions_that_were_compacted_meanwhile() {
    for is_wiped in [false, true] {
        with_transactions(2, EAGER, async |cluster, [.., p]| {
            let mut holder = cluster.holder("x").await;
            holder.transact(p, "a1", Verdict::Commit).await;
            holder.write(p, "a2").await.unwrap();
            cluster.stop(3).await;
            holder.end(Verdict::Abort).await.unwrap();
            for text in ["b1", "b2", "b3", "c1"] {
                holder.transact(p, text, Verdict::Commit).await;
                cluster.let_compact().await;
            }
            if is_wiped {
                cluster.wipe(3);
            }
            cluster.start(3).await;
            for _ in 0..3 {
                cluster.await_isr(p, &[1, 2, 3]).await;
                cluster.let_compact().await;
                holder.transact(p, "a3", Verdict::Abort).await;
            }
            let elect = ControlRequest::ElectLeaders { partitions: vec![p], unclean: false };
            cluster.control(1, elect).await;
            cluster.until("it leads", || cluster.leader(p) == Some(3)).await;
            assert_eq!(cluster.seen_at_rest(p).await, ["a1", "b3", "c1"]);
        });
    }
}
