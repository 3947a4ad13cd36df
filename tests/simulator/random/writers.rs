//! Producers: idempotent ones, which retry until all is acked, and one that sends each batch once.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;
use chiplog_core::batch::{BatchBuilder, Compression, ProducerStamp};
use chiplog_core::replica::REMEMBERED_BATCHES;
use chiplog_core::request::Acks;
use chiplog_core::{ErrorCode, LeaderEpoch, Offset, ProducerId};
use chiplog_storage::Platform;

use super::history::Serial;
use super::plan::Kind;
use super::run::{Run, Subject};
use super::wire::Wire;

const LONGEST_PAUSE_MS: u64 = 900;
const LONGEST_BACKOFF_MS: u64 = 200;

#[derive(Clone)]
struct Batch {
    bytes: Bytes,
    serials: Range<Serial>,
    /// Where, and in which epoch at the earliest.
    acked: Option<(Offset, Option<LeaderEpoch>)>,
}

impl Batch {
    fn new(run: &Run, subject: &Subject, stamp: Option<ProducerStamp>) -> Self {
        let (mut history, mut builder) = (subject.history.borrow_mut(), BatchBuilder::default());
        let (sim, count, mut end) = (&run.cluster.sim, run.any(&[1, 1, 2, 5]), 0);
        for _ in 0..count {
            // The large ones bypass the journal.
            let words = if run.one_in(60) { 9000 } else { 1 + run.below(300) };
            let is_tombstone = history.kind == Kind::Compacted && run.one_in(4);
            let value = (!is_tombstone).then(|| sim.random().to_le_bytes().repeat(words as usize));
            let (key, value) = (Bytes::from(run.below(8).to_string()), value.map(Bytes::from));
            let (serial, header) =
                history.send(key.clone(), value.clone(), stamp.map(|it| it.id.0));
            builder.push(sim.wall_clock(), Some(&key), value.as_deref(), &[header]);
            end = serial + 1;
        }
        let codec = if run.one_in(20) { run.any(&Compression::ALL) } else { Compression::None };
        Self { bytes: builder.finish(codec, stamp).into(), serials: end - count..end, acked: None }
    }

    fn ack(&mut self, run: &Run, subject: &Subject, base: Offset, epoch: Option<LeaderEpoch>) {
        tracing::debug!("{subject}: acked {:?} at {base}", self.serials);
        self.acked = Some((base, epoch));
        for (place, serial) in (0..).zip(self.serials.clone()) {
            subject.history.borrow_mut().ack(serial, base + place, epoch);
        }
        run.watch.look_at(run, subject.id);
    }
}

/// Whether a refused write may have been stored. Any refusal not named here is a fault.
fn leaves_doubt(code: ErrorCode) -> bool {
    use ErrorCode::*;
    match code {
        NotLeaderOrFollower | NotEnoughReplicasAfterAppend | RequestTimedOut | StorageError => true,
        NotEnoughReplicas | DiskFull | InvalidTimestamp | OutOfOrderSequence => false,
        UnknownTopicId | UnknownTopicOrPartition => false,
        _ => panic!("a write was refused with {code:?}"),
    }
}

pub struct Producer {
    id: Cell<ProducerId>,
    sequence: Cell<i32>,
    /// The latest batches, which are all that a partition remembers.
    window: RefCell<VecDeque<Batch>>,
    /// It has had an ack since faults stopped, and waits for no other.
    pub is_done: Cell<bool>,
}

impl Producer {
    pub fn new(number: u64) -> Self {
        let (sequence, window, is_done) = Default::default();
        Self { id: ProducerId(1000 * number as i64).into(), sequence, window, is_done }
    }

    pub async fn produce(&self, run: &Run<'_>, subject: &Subject) {
        while !self.is_done.get()
            && let Some(broker) = run.likely_leader(subject)
        {
            self.converse(run, subject, broker).await;
            run.pause(LONGEST_BACKOFF_MS).await;
        }
    }

    async fn converse(&self, run: &Run<'_>, subject: &Subject, broker: i32) -> Option<()> {
        let mut wire = Wire::open(run, subject, broker).await?;
        while !self.is_done.get() {
            let was_calm = run.is_calm();
            self.fill_window(run, subject);
            let (epoch, mut places) = (wire.epoch(), BTreeMap::new());
            let window = self.window.borrow().clone();
            for (place, batch) in window.into_iter().enumerate().filter(|(_, b)| b.acked.is_none())
            {
                places.insert(wire.write(Acks::All, batch.bytes).await?, place);
            }
            let oldest = places.values().next().copied();
            while !places.is_empty() {
                let (number, answer) = wire.answer().await?;
                let place = places.remove(&number).unwrap();
                match answer {
                    Ok(base) => self.window.borrow_mut()[place].ack(run, subject, base, epoch),
                    // A deposed leader has missed batches. Real clients never go back to one.
                    Err(ErrorCode::OutOfOrderSequence)
                        if Some(place) == oldest
                            && epoch == Some(run.partition(subject.id)?.leader_epoch) =>
                    {
                        self.start_afresh(run, subject);
                        return None;
                    }
                    Err(code) => {
                        tracing::debug!("{subject}: {code:?}, with doubt: {}", leaves_doubt(code));
                        return None;
                    }
                }
            }
            self.is_done.set(was_calm);
            run.pause(LONGEST_PAUSE_MS).await;
        }
        Some(())
    }

    fn fill_window(&self, run: &Run, subject: &Subject) {
        let mut window = self.window.borrow_mut();
        // A first batch goes alone, or its successor could overtake it.
        let is_known = self.sequence.get() > 0 && window.iter().all(|batch| batch.acked.is_some());
        let count =
            if is_known { 1 + run.below(5).min(run.below(5)) } else { window.is_empty().into() };
        for _ in 0..count {
            let stamp =
                ProducerStamp { id: self.id.get(), epoch: 0, base_sequence: self.sequence.get() };
            let batch = Batch::new(run, subject, Some(stamp));
            self.sequence.update(|next| next + batch.serials.len() as i32);
            window.push_back(batch);
        }
        let outdated = window.len().saturating_sub(REMEMBERED_BATCHES);
        window.drain(..outdated);
    }

    /// As a real producer must, once the partition has lost batches that it acknowledged.
    fn start_afresh(&self, run: &Run, subject: &Subject) {
        let has_lost = run.last_loss(subject.id).is_some();
        assert!(has_lost, "{subject} refuses the next batch of producer {}", self.id.get());
        self.id.update(|id| ProducerId(id.0 + 1));
        self.sequence.take();
        self.window.take();
    }

    /// Each must be known as a duplicate.
    pub async fn retry_last_batches(&self, run: &Run<'_>, subject: &Subject) {
        for batch in self.window.take() {
            let (base, epoch) = batch.acked.unwrap();
            let retry = async || {
                let mut wire = Wire::open(run, subject, run.likely_leader(subject)?).await?;
                wire.write(Acks::All, batch.bytes.clone()).await?;
                let (_, answer) = wire.answer().await?;
                answer.inspect_err(|code| assert!(code.is_retriable(), "{subject}: {code:?}")).ok()
            };
            while epoch >= run.last_loss(subject.id) {
                if let Some(again) = retry().await {
                    assert_eq!(again, base, "{subject} has stored a retry");
                    break;
                }
                run.pause(LONGEST_BACKOFF_MS).await;
            }
        }
    }
}

pub async fn write_without_retries(run: &Run<'_>, subject: &Subject) {
    let write = async |broker| {
        let mut wire = Wire::open(run, subject, broker).await?;
        let acks = run.any(&[Acks::All, Acks::All, Acks::Leader, Acks::None]);
        run.pause(LONGEST_PAUSE_MS).await;
        let (mut batch, epoch) = (Batch::new(run, subject, None), wire.epoch());
        wire.write(acks, batch.bytes.clone()).await.filter(|_| acks != Acks::None)?;
        match wire.answer().await?.1 {
            Ok(base) if acks == Acks::All => batch.ack(run, subject, base, epoch),
            Err(code) if !leaves_doubt(code) => {
                batch.serials.for_each(|serial| subject.history.borrow_mut().refuse(serial));
            }
            Ok(_) | Err(_) => {}
        }
        Some(())
    };
    while !run.is_calm()
        && let Some(broker) = run.likely_leader(subject)
    {
        write(broker).await;
        run.pause(LONGEST_BACKOFF_MS).await;
    }
}
