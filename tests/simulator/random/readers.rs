//! A consumer that reads from any replica in any way, and a client that keeps asking for the end.

use chiplog_core::batch::split;
use chiplog_core::request::*;
use chiplog_core::{ErrorCode, LeaderEpoch, Offset};
use chiplog_net::native::{ClientMessage, ServerMessage, Subscription};

use super::plan::Kind;
use super::run::{Run, Subject};
use super::wire::Wire;
use crate::world::{code, records};

struct Consumer<'a> {
    run: &'a Run<'a>,
    subject: &'a Subject,
    next: Offset,
    last_read: Option<LeaderEpoch>,
    /// The loss that it knew of when it last began at the start.
    last_loss: Option<LeaderEpoch>,
}

/// Ends once it has read all that was acknowledged.
pub async fn consume(run: &Run<'_>, subject: &Subject) {
    let mut consumer = Consumer { run, subject, next: Offset(0), last_read: None, last_loss: None };
    while !consumer.is_done()
        && let Some(partition) = run.partition(subject.id)
    {
        let (broker, epoch) = (run.any(&partition.replicas).0, partition.leader_epoch);
        // Going back makes it read from disk.
        if consumer.last_loss != run.last_loss(subject.id) || (!run.is_calm() && run.one_in(25)) {
            (consumer.next, consumer.last_read) = (Offset(0), None);
            consumer.last_loss = run.last_loss(subject.id);
        }
        match run.one_in(2) {
            true => consumer.subscribe(broker, epoch).await,
            false => consumer.fetch(broker, epoch).await,
        };
        run.pause(300).await;
    }
}

impl Consumer<'_> {
    fn is_done(&self) -> bool {
        self.subject.producers.iter().all(|producer| producer.is_done.get())
            && self.next >= self.subject.history.borrow().promised_end(self.last_loss)
    }

    fn epochs(&self, leader: LeaderEpoch) -> ReaderEpochs {
        ReaderEpochs { leader: Some(leader), last_read: self.last_read }
    }

    async fn subscribe(&mut self, broker: i32, epoch: LeaderEpoch) -> Option<()> {
        let (run, partition) = (self.run, self.subject.id);
        let subscription = Subscription {
            partition,
            offset: self.next,
            epochs: self.epochs(epoch),
            token: 0,
            isolation: Default::default(),
        };
        let open = async {
            let mut client = run.cluster.connect_for(broker, partition).await?;
            client.send(ClientMessage::Subscribe(vec![subscription])).await;
            client.send(ClientMessage::Credit { bytes: u32::MAX }).await;
            Some(client)
        };
        let mut client = run.patiently(open).await?;
        while !self.is_done()
            && let ServerMessage::Push(pushes) = run.patiently(client.receive()).await?
        {
            for pushed in pushes {
                self.take(broker, epoch, code(pushed.result)).await?;
            }
        }
        Some(())
    }

    async fn fetch(&mut self, broker: i32, epoch: LeaderEpoch) -> Option<()> {
        let mut wire = Wire::open(self.run, self.subject, broker).await?;
        while !self.is_done() && !self.run.one_in(20) {
            let before = self.next;
            self.take(broker, epoch, wire.fetch(self.next, self.epochs(epoch)).await?).await?;
            if self.next == before {
                self.run.pause(500).await;
            }
        }
        Some(())
    }

    async fn take(
        &mut self,
        broker: i32,
        epoch: LeaderEpoch,
        fetched: Result<Fetched, ErrorCode>,
    ) -> Option<()> {
        let (subject, from) = (self.subject, self.next);
        let fetched = match fetched {
            Ok(fetched) => fetched,
            Err(code) => return self.explain(broker, epoch, code).await.and(None),
        };
        for batch in fetched.batches.iter().cloned().flat_map(split) {
            let (header, _) = batch.unwrap();
            let follows = (header.base_offset..header.end_offset()).contains(&self.next);
            assert!(follows, "{subject}: a reader at {} is sent {header:?}", self.next);
            (self.next, self.last_read) = (header.end_offset(), Some(header.leader_epoch));
        }
        let (mut history, records) = (subject.history.borrow_mut(), records(&fetched));
        let wanted = records.iter().filter(|record| record.offset >= from);
        let is_whole = wanted.clone().map(|record| record.offset.0).eq(from.0..self.next.0);
        assert!(is_whole || history.kind == Kind::Compacted, "{subject}: a gap after {from}");
        for record in wanted {
            history.read(record, epoch).unwrap_or_else(|anomaly| panic!("{subject}: {anomaly}"));
        }
        if self.next > from {
            tracing::debug!("{subject}: read {from}..{} from b{broker}", self.next);
        }
        Some(())
    }

    /// A reader may be told that its place is wrong only if the log's start has passed it.
    async fn explain(&mut self, broker: i32, epoch: LeaderEpoch, code: ErrorCode) -> Option<()> {
        let (run, subject) = (self.run, self.subject);
        let is_damage = code == ErrorCode::CorruptMessage && run.watch.may_meet_damage(broker);
        let is_excused =
            run.partition(subject.id).is_none() || run.last_loss(subject.id) != self.last_loss;
        if code.is_retriable() || is_damage || is_excused {
            return None;
        }
        assert_eq!(code, ErrorCode::OffsetOutOfRange, "{subject}: reading at {}", self.next);
        let start = find(run, subject, broker, epoch, OffsetTarget::Start).await?;
        let is_behind = self.next < start && subject.history.borrow().may_start_at(start);
        assert!(is_behind, "{subject}: {} is out of range, with the start at {start}", self.next);
        (self.next, self.last_read) = (start, None);
        Some(())
    }
}

async fn find(
    run: &Run<'_>,
    subject: &Subject,
    broker: i32,
    epoch: LeaderEpoch,
    target: OffsetTarget,
) -> Option<Offset> {
    let lookup = OffsetLookup {
        partition: subject.id,
        target,
        leader_epoch: Some(epoch),
        isolation: Default::default(),
    };
    match run.call(broker, Request::ListOffsets(vec![lookup])).await? {
        Response::ListOffsets(mut found) => Some(found.remove(0).result.ok()?.offset),
        other => panic!("{other:?}"),
    }
}

/// The end is never below one that a client was shown, or below a record that was promised.
pub async fn ask_for_the_end(run: &Run<'_>, subject: &Subject) {
    let mut shown = (Offset(0), None);
    while !run.is_calm()
        && let Some(partition) = run.partition(subject.id)
    {
        let (epoch, last_loss) = (partition.leader_epoch, run.last_loss(subject.id));
        let promised = subject.history.borrow().promised_end(last_loss);
        let least = if shown.1 >= last_loss { promised.max(shown.0) } else { promised };
        if let Some(leader) = partition.roles.leader
            && let Some(end) = find(run, subject, leader.0, epoch, OffsetTarget::End).await
        {
            assert!(end >= least, "{subject}: its end has gone back from {least} to {end}");
            shown = (end, Some(epoch));
        }
        run.pause(1500).await;
    }
}
