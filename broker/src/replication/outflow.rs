//! What a leader's shard has to send down one pipeline. A partition with news joins a queue, and
//! one frame carries all that were waiting, so an idle partition costs no bytes and no work.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use chiplog_core::Offset;
use chiplog_core::batch::BatchHeader;
use chiplog_core::metadata::Session;
use chiplog_core::request::Window;
use chiplog_net::pipeline::{MAX_ITEMS_PER_FRAME, Run, StreamId, Traffic, Update, Updates};
use chiplog_storage::{Gathered, ReadLimit, Signal};
use rustc_hash::FxHashMap;

use crate::runtime::Env;
use crate::shard::Replica;

/// Of batches, unless a single one is larger. Then it is the next partition's turn.
pub(super) const FRAME_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum News {
    Records,
    /// The high watermark, the start or the point of compaction has moved.
    Marks,
    /// The epoch is over, or the follower has a newer stream.
    Ended,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Queued {
    Not,
    ForMarks,
    ForRecords,
    ForDisk,
}

pub(super) struct Stream<E: Env> {
    pub(super) replica: Rc<Replica<E>>,
    /// What has been sent, which says nothing of what has been stored.
    pub(super) next: Offset,
    /// The follower's log cannot be checked against ours.
    pub(super) must_restart: bool,
    pub(super) queued: Queued,
}

/// The next frame.
#[derive(Default)]
pub(super) struct Frame {
    pub(super) updates: Updates,
    pub(super) batches: Vec<Bytes>,
    pub(super) size_bytes: usize,
}

impl Frame {
    pub(super) fn has_room(&self) -> bool {
        // The other half is for marks, or busy partitions could starve quiet ones.
        self.size_bytes < FRAME_BYTES && self.updates.len() < MAX_ITEMS_PER_FRAME / 2
    }
}

pub(super) struct State<E: Env> {
    follower: Session,
    pub(super) traffic: Traffic,
    pub(super) streams: FxHashMap<StreamId, Stream<E>>,
    for_marks: VecDeque<StreamId>,
    for_records: VecDeque<StreamId>,
    pub(super) for_disk: VecDeque<StreamId>,
    pub(super) frame: Frame,
    /// Below zero after a batch that was larger than what was left.
    pub(super) credit_bytes: i64,
    /// Of a move, and not yet taken from its throttle.
    pub(super) unpaid_bytes: usize,
    pub(super) is_closed: bool,
}

pub(crate) struct Outflow<E: Env> {
    pub(super) state: RefCell<State<E>>,
    pub(super) has_work: Signal,
    /// The frame may have room again, or there is credit.
    pub(super) has_room: Signal,
}

impl<E: Env> Outflow<E> {
    pub(super) fn new(follower: Session, traffic: Traffic) -> Self {
        let (streams, for_marks, for_records, for_disk, frame) = Default::default();
        let state = State {
            follower,
            traffic,
            streams,
            for_marks,
            for_records,
            for_disk,
            frame,
            credit_bytes: 0,
            unpaid_bytes: 0,
            is_closed: false,
        };
        Self {
            state: RefCell::new(state),
            has_work: Signal::default(),
            has_room: Signal::default(),
        }
    }

    pub(crate) fn tell(&self, id: StreamId, news: News) {
        let mut state = self.state.borrow_mut();
        let is_news = match news {
            News::Records => state.queue(id, Queued::ForRecords),
            News::Marks => state.queue(id, Queued::ForMarks),
            News::Ended => return drop(state.streams.remove(&id)),
        };
        if is_news {
            self.has_work.notify();
        }
    }

    /// `None` once it has closed.
    pub(crate) fn window(&self) -> Option<Window> {
        let state = self.state.borrow();
        let least_credit_bytes = state.credit_bytes.max(0) as u64;
        let window =
            Window { follower: state.follower.broker, pipeline_count: 1, least_credit_bytes };
        (!state.is_closed).then_some(window)
    }

    pub(super) fn close(&self) {
        let mut state = self.state.borrow_mut();
        state.is_closed = true;
        for stream in std::mem::take(&mut state.streams).into_values() {
            stream.replica.close_outlet(state.follower.broker);
        }
        self.has_room.notify();
    }
}

impl<E: Env> State<E> {
    /// Returns whether that changed anything.
    pub(super) fn queue(&mut self, id: StreamId, queued: Queued) -> bool {
        let Some(stream) = self.streams.get_mut(&id).filter(|stream| stream.queued < queued) else {
            return false;
        };
        stream.queued = queued;
        match queued {
            Queued::Not => {}
            Queued::ForMarks => self.for_marks.push_back(id),
            Queued::ForRecords => self.for_records.push_back(id),
            Queued::ForDisk => self.for_disk.push_back(id),
        }
        true
    }

    pub(super) fn has_urgent_news(&self) -> bool {
        !self.frame.updates.is_empty() || (!self.for_records.is_empty() && self.credit_bytes > 0)
    }

    pub(super) fn has_marks(&self) -> bool {
        !self.for_marks.is_empty()
    }

    pub(super) fn room_bytes(&self) -> usize {
        FRAME_BYTES.saturating_sub(self.frame.size_bytes).min(self.credit_bytes.max(0) as usize)
    }

    pub(super) fn take_frame(&mut self) -> Frame {
        while self.frame.has_room()
            && self.credit_bytes > 0
            && let Some(id) = self.for_records.pop_front()
        {
            self.add_from_memory(id);
        }
        while self.frame.updates.len() < MAX_ITEMS_PER_FRAME
            && let Some(id) = self.for_marks.pop_front()
        {
            // It may have moved up to another queue, which tells the marks too.
            if self.streams.get(&id).is_some_and(|stream| stream.queued == Queued::ForMarks) {
                self.add_records(id, None);
            }
        }
        std::mem::take(&mut self.frame)
    }

    fn add_from_memory(&mut self, id: StreamId) {
        let Some(Stream { replica, next, must_restart, .. }) = self.streams.get(&id) else {
            return;
        };
        let limit =
            ReadLimit { end: Offset(i64::MAX), max_bytes: self.room_bytes(), at_least_one: true };
        let cached = replica.store.read_cached(replica.log, *next, limit).ok().flatten();
        match cached.filter(|read| !must_restart && begins_at(read, *next) == *next) {
            Some(read) => self.add_records(id, Some(read)),
            None if self.traffic == Traffic::Live && !self.is_awaited(replica) => {
                self.end(id, Some(Update::MoveTo(Traffic::CatchUp)));
            }
            None => drop(self.queue(id, Queued::ForDisk)),
        }
    }

    fn is_awaited(&self, replica: &Replica<E>) -> bool {
        replica.as_leader(|rules| rules.depends_on(self.follower.broker)) == Ok(true)
    }

    /// `read` must begin where the stream stands.
    pub(super) fn add_records(&mut self, id: StreamId, read: Option<Gathered>) {
        let Some(stream) = self.streams.get_mut(&id) else { return };
        let Ok(log) = stream.replica.bounds() else { return };
        let (from, mut batch_bytes) = (stream.next, 0);
        if let Some(read) = read {
            (stream.next, batch_bytes) = (read.next, read.size_bytes);
            self.frame.batches.extend(read.batches);
        }
        self.frame.size_bytes += batch_bytes;
        self.credit_bytes -= batch_bytes as i64;
        if self.traffic == Traffic::Moving {
            self.unpaid_bytes += batch_bytes;
        }
        let run = Run {
            from,
            batch_bytes: batch_bytes as u32,
            start: log.start,
            high_watermark: log.high_watermark,
            compacted_everywhere: stream.replica.compacted_everywhere(),
            is_compacted: stream.replica.is_compacted(),
        };
        self.frame.updates.push((id, Update::Records(run)));

        stream.queued = Queued::Not;
        let is_behind = stream.next < log.end;
        let replica = &self.streams[&id].replica;
        if self.traffic != Traffic::Live && (!is_behind || self.is_awaited(replica)) {
            self.end(id, Some(Update::MoveTo(Traffic::Live)));
        } else if is_behind {
            self.queue(id, Queued::ForRecords);
        }
    }

    pub(super) fn end(&mut self, id: StreamId, last_word: Option<Update>) {
        if let Some(stream) = self.streams.remove(&id) {
            stream.replica.close_outlet(self.follower.broker);
            self.frame.updates.extend(last_word.map(|update| (id, update)));
        }
    }
}

/// Where the first batch of a read begins, or `otherwise` if it has none.
pub(super) fn begins_at(read: &Gathered, otherwise: Offset) -> Offset {
    let header = read.batches.first().and_then(|batch| BatchHeader::parse(batch).ok());
    header.map_or(otherwise, |header| header.base_offset)
}
