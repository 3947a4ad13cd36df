//! Reads for a pipeline what is no longer in memory, a few partitions at a time and in turns, while the
//! pipeline goes on with the others.

use chiplog_core::Offset;
use chiplog_core::batch::{BatchHeader, empty_batch};
use chiplog_net::pipeline::{StreamId, Update};
use chiplog_storage::{Error, Gathered, ReadLimit};

use super::outflow::{FRAME_BYTES, Outflow, State, begins_at};
use crate::runtime::Env;

impl<E: Env> Outflow<E> {
    /// Returns once the pipeline has closed. It is never cancelled, since disk reads cannot be.
    pub(super) async fn read_from_disk(&self, env: &E) {
        let next = || {
            let mut state = self.state.borrow_mut();
            match state.is_closed {
                true => Some(None),
                false if state.credit_bytes <= 0 || !state.frame.has_room() => None,
                false => state.for_disk.pop_front().map(Some),
            }
        };
        while let Some(id) = self.has_room.until(next).await {
            loop {
                match self.read_for(id).await {
                    // Retention has just moved the start.
                    Err(Error::OutOfRange { offset, start, .. }) if offset < start => continue,
                    Err(error) => {
                        self.state.borrow_mut().end(id, Some(Update::Failed(error.to_string())))
                    }
                    Ok(()) => {}
                }
                break;
            }
            self.has_work.notify();
            env.yield_if_needed().await;
        }
    }

    async fn read_for(&self, id: StreamId) -> chiplog_storage::Result<()> {
        let found = self.state.borrow().streams.get(&id).map(|s| (s.replica.clone(), s.next));
        let Some((replica, next)) = found else { return Ok(()) };
        let start = replica.bounds()?.start;
        let limit = ReadLimit { end: Offset(i64::MAX), max_bytes: FRAME_BYTES, at_least_one: true };
        let mut read = replica.store.read(replica.log, next.max(start), limit).await?;

        let has_room = |state: &State<E>| state.frame.has_room() || state.is_closed;
        self.has_room.until_true(|| has_room(&self.state.borrow())).await;
        let mut state = self.state.borrow_mut();
        // A stream ends with its epoch, so if it is still there, the log has not been cut.
        let Some(stream) = state.streams.get(&id) else { return Ok(()) };
        if !stream.must_restart {
            shorten_gap(&mut read, next);
        }
        let offset = begins_at(&read, read.next);
        if stream.must_restart || offset != next {
            let producers = Box::new(replica.store.producers_below(replica.log, offset)?);
            state.frame.size_bytes += producers.size_bytes();
            state.end(id, Some(Update::Restart { offset, start, producers }));
        } else {
            state.add_records(id, Some(read));
        }
        Ok(())
    }
}

/// A follower that was away may end among batches that have since become one gap.
fn shorten_gap(read: &mut Gathered, from: Offset) {
    if let Some(first) = read.batches.first_mut()
        && let Ok(header) = BatchHeader::parse(first)
        && header.is_gap()
        && header.base_offset < from
    {
        *first = empty_batch(from..header.end_offset(), header.leader_epoch, None);
    }
}
