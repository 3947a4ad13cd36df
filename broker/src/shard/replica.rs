//! The leader of one partition: it gives batches their offsets, and tells producers and consumers
//! when the high watermark has passed them.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};

use chiplog_core::batch::ValidBatch;
use chiplog_core::replica::Admission;
use chiplog_core::request::{Fetched, Produced};
use chiplog_core::{LeaderEpoch, Offset, PartitionId, Refusal, Timestamp};
use chiplog_storage::{Gathered, LogId, ReadLimit, Rolling, Store};

use super::metadata::LocalTopic;
use crate::api::Answer;
use crate::runtime::Env;

/// Wants to know when a partition has more to read, or is gone.
pub(crate) trait Watcher {
    fn partition_changed(&self, id: PartitionId);
}

struct Waiter {
    end: Offset,
    produced: Produced,
    answer: Answer<Produced>,
}

pub(crate) struct Replica<E: Env> {
    pub(crate) id: PartitionId,
    pub(crate) store: Store<E>,
    pub(crate) log: LogId,
    pub(super) topic: RefCell<Rc<LocalTopic>>,
    epoch: Cell<LeaderEpoch>,
    /// In order of arrival.
    waiters: RefCell<VecDeque<Waiter>>,
    watchers: RefCell<Vec<Weak<dyn Watcher>>>,
}

impl<E: Env> Replica<E> {
    pub(super) fn new(
        id: PartitionId,
        store: Store<E>,
        log: LogId,
        topic: Rc<LocalTopic>,
        epoch: LeaderEpoch,
    ) -> Self {
        let (waiters, watchers) = Default::default();
        let (topic, epoch) = (RefCell::new(topic), Cell::new(epoch));
        let replica = Self { id, store, log, topic, epoch, waiters, watchers };
        replica.advance();
        replica
    }

    pub(super) fn update(&self, topic: Rc<LocalTopic>, epoch: LeaderEpoch) {
        self.topic.replace(topic);
        self.epoch.set(epoch);
    }

    /// Checks the sequence, assigns offsets and appends, with no await in between. `answer` is
    /// given once the batch is committed, even if it was a duplicate.
    pub(crate) fn append(&self, batch: ValidBatch, now: Timestamp, answer: Answer<Produced>) {
        let record_count = i64::from(batch.header().record_count);
        match self.try_append(batch, now) {
            Ok(produced) => {
                let end = produced.base_offset + record_count;
                self.waiters.borrow_mut().push_back(Waiter { end, produced, answer });
                self.advance();
            }
            Err(refusal) => answer.give(Err(refusal)),
        }
    }

    fn try_append(&self, batch: ValidBatch, now: Timestamp) -> Result<Produced, Refusal> {
        if let Admission::Duplicate { base_offset } = self.store.admit(self.log, batch.header())? {
            return Ok(Produced { base_offset, append_time: None });
        }
        let settings = &self.topic.borrow().settings;
        let base_offset = self.store.bounds(self.log)?.end;
        let append_time = settings.use_append_time.then_some(now);
        let rolling =
            Rolling { max_bytes: settings.segment_bytes.into(), max_age_ms: settings.segment_ms };
        let placed = batch.place(base_offset, self.epoch.get(), append_time);
        self.store.append(self.log, placed, rolling)?;
        Ok(Produced { base_offset, append_time })
    }

    /// Moves the high watermark as far as it may go. A replica that is alone commits what it has
    /// synced.
    pub(super) fn advance(&self) {
        let Ok(bounds) = self.store.bounds(self.log) else { return };
        let ack_before_sync = self.topic.borrow().settings.ack_before_sync;
        let reached = if ack_before_sync { bounds.end } else { bounds.durable_end };
        if reached > bounds.high_watermark {
            self.store.commit(self.log, reached);
            self.tell_watchers();
        }
        let high_watermark = reached.max(bounds.high_watermark);
        let mut waiters = self.waiters.borrow_mut();
        while let Some(waiter) = waiters.pop_front_if(|waiter| waiter.end <= high_watermark) {
            waiter.answer.give(Ok(waiter.produced));
        }
        if waiters.is_empty() {
            waiters.shrink_to(1);
        }
    }

    /// `refusal` must be one that leaves open whether a write was stored.
    pub(super) fn end(&self, refusal: &Refusal) {
        for waiter in self.waiters.take() {
            waiter.answer.give(Err(refusal.clone()));
        }
        self.tell_watchers();
    }

    pub(crate) fn watch(&self, watcher: Weak<dyn Watcher>) {
        self.unwatch(&watcher);
        self.watchers.borrow_mut().push(watcher);
    }

    pub(crate) fn unwatch(&self, watcher: &Weak<dyn Watcher>) {
        self.watchers
            .borrow_mut()
            .retain(|other| other.strong_count() > 0 && !other.ptr_eq(watcher));
    }

    fn tell_watchers(&self) {
        let tell = |watcher: Rc<dyn Watcher>| watcher.partition_changed(self.id);
        self.watchers.borrow_mut().retain(|watcher| watcher.upgrade().map(tell).is_some());
    }

    /// Committed batches from `offset` on, and where the next read begins. `None` if they are not
    /// in memory.
    pub(crate) fn read_cached(
        &self,
        offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<Option<(Fetched, Offset)>, Refusal> {
        let limit = self.limit(max_bytes, at_least_one)?;
        let gathered = self.store.read_cached(self.log, offset, limit)?;
        gathered.map(|gathered| self.fetched(gathered)).transpose()
    }

    pub(crate) async fn read(
        &self,
        offset: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<(Fetched, Offset), Refusal> {
        let limit = self.limit(max_bytes, at_least_one)?;
        self.fetched(self.store.read(self.log, offset, limit).await?)
    }

    fn limit(&self, max_bytes: usize, at_least_one: bool) -> Result<ReadLimit, Refusal> {
        Ok(ReadLimit { end: self.store.bounds(self.log)?.high_watermark, max_bytes, at_least_one })
    }

    fn fetched(&self, gathered: Gathered) -> Result<(Fetched, Offset), Refusal> {
        let bounds = self.store.bounds(self.log)?;
        let (start_offset, high_watermark) = (bounds.start, bounds.high_watermark);
        Ok((Fetched { start_offset, high_watermark, batches: gathered.batches }, gathered.next))
    }
}
