//! The memory that a shard's connections hold between them.
//!
//! Each [`Use`] has a share that nothing else can take, and may borrow from a common part. So one
//! kind of client cannot stop another, and no use waits for memory that only it could free. Whoever
//! does not fit waits in its use's line. `pace` closes the connections that keep a line waiting.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use chiplog_storage::Signal;
use futures::channel::oneshot;

use super::FREE_BYTES;
use super::line::{Line, Ticket};

const MIN_UNIT_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Use {
    /// What a read brought before anyone knew what it was. It never borrows.
    Unparsed,
    /// What is remembered of a connection, and of a request until its reply.
    Owed,
    /// Records on their way from the disk to a reply. Nobody waits for it.
    Reading,
    SmallReply,
    MediumReply,
    LargeReply,
    SmallFrame,
    MediumFrame,
    LargeFrame,
    HugeFrame,
}

impl Use {
    const ALL: [Self; 10] = [
        Self::Unparsed,
        Self::Owed,
        Self::Reading,
        Self::SmallReply,
        Self::MediumReply,
        Self::LargeReply,
        Self::SmallFrame,
        Self::MediumFrame,
        Self::LargeFrame,
        Self::HugeFrame,
    ];

    pub(crate) fn frame(size_bytes: usize) -> Self {
        match size_bytes >> 10 {
            ..16 => Self::SmallFrame,
            16..256 => Self::MediumFrame,
            256..2048 => Self::LargeFrame,
            _ => Self::HugeFrame,
        }
    }

    pub(crate) fn reply(size_bytes: usize) -> Self {
        match size_bytes >> 10 {
            ..32 => Self::SmallReply,
            32..256 => Self::MediumReply,
            _ => Self::LargeReply,
        }
    }

    fn own_units(self) -> usize {
        match self {
            Self::SmallFrame | Self::SmallReply | Self::MediumReply => 1,
            Self::Owed | Self::MediumFrame => 2,
            Self::Reading | Self::LargeReply | Self::LargeFrame => 3,
            Self::Unparsed => 5,
            Self::HugeFrame => 8,
        }
    }
}

#[derive(Default)]
struct Share {
    own_bytes: usize,
    used_bytes: Cell<usize>,
    /// Of those, held by clients that have fallen behind.
    overdue_bytes: Cell<usize>,
    line: RefCell<Line<(usize, oneshot::Sender<Hold>)>>,
}

impl Share {
    fn borrowed_bytes(&self) -> usize {
        self.used_bytes.get().saturating_sub(self.own_bytes)
    }

    fn has_waiters(&self) -> bool {
        !self.line.borrow().is_empty()
    }
}

pub(crate) struct Pool {
    shares: [Share; Use::ALL.len()],
    common_bytes: usize,
    borrowed_bytes: Cell<usize>,
    waiter_count: Cell<usize>,
    repaid: Signal,
}

/// Bytes that count against the pool until this is dropped.
pub(crate) struct Hold {
    pool: Rc<Pool>,
    purpose: Use,
    bytes: usize,
    is_overdue: bool,
}

/// Leaves the line when dropped.
struct Place<'a>(&'a Rc<Pool>, Use, Ticket);

impl Pool {
    pub(crate) fn new(total_bytes: usize, max_frame_bytes: usize) -> Rc<Self> {
        let all_units: usize = Use::ALL.into_iter().map(Use::own_units).sum();
        let huge_units = Use::HugeFrame.own_units();
        // The largest frame must fit beside every other use's own share.
        let unit_bytes = (total_bytes.saturating_sub(max_frame_bytes) / (all_units - huge_units))
            .min(total_bytes / 2 / all_units)
            .max(MIN_UNIT_BYTES);
        let common_bytes = (total_bytes.saturating_sub(all_units * unit_bytes))
            .max(max_frame_bytes.saturating_sub(huge_units * unit_bytes));
        let share = |it: Use| Share { own_bytes: it.own_units() * unit_bytes, ..Share::default() };
        let (borrowed_bytes, waiter_count, repaid) = Default::default();
        let shares = Use::ALL.map(share);
        Rc::new(Self { shares, common_bytes, borrowed_bytes, waiter_count, repaid })
    }

    fn share(&self, purpose: Use) -> &Share {
        &self.shares[purpose as usize]
    }

    /// Connections may then hold more than they strictly need, for speed.
    pub(crate) fn is_calm(&self) -> bool {
        self.borrowed_bytes.get() <= self.common_bytes / 2
    }

    /// What is left of the use's own share.
    pub(crate) fn spare_bytes(&self, purpose: Use) -> usize {
        let share = self.share(purpose);
        share.own_bytes.saturating_sub(share.used_bytes.get())
    }

    pub(crate) fn admits_reply(&self, bytes: usize) -> bool {
        bytes <= FREE_BYTES || self.admits(Use::reply(bytes), bytes)
    }

    /// Whether [`Pool::take`] would not wait.
    fn admits(&self, purpose: Use, bytes: usize) -> bool {
        !self.share(purpose).has_waiters() && self.fits(purpose, bytes)
    }

    fn fits(&self, purpose: Use, bytes: usize) -> bool {
        let (share, borrowed) = (self.share(purpose), self.borrowed_bytes.get());
        let loan = (share.used_bytes.get() + bytes).saturating_sub(share.own_bytes);
        let is_huge = purpose == Use::HugeFrame;
        // One at a time always goes, or it might never.
        let is_alone =
            share.used_bytes.get() == 0 && (!is_huge || borrowed <= self.common_bytes / 8);
        if loan == 0 || is_alone {
            return true;
        }
        // Or the use with the smallest pieces would get all that comes free.
        let is_rival =
            |it: &Use| ![purpose, Use::HugeFrame].contains(it) && self.share(*it).has_waiters();
        let parts = match purpose {
            // Reads reserve far more than they usually bring, and must leave room for their replies.
            Use::Reading => 4,
            _ => 1 + Use::ALL.into_iter().filter(is_rival).count(),
        };
        loan <= self.common_bytes / parts
            && borrowed - share.borrowed_bytes() + loan <= self.common_bytes
    }

    /// For memory that is in use already, whether it fits or not.
    pub(crate) fn note(self: &Rc<Self>, purpose: Use, bytes: usize) -> Hold {
        self.count(purpose, 0, bytes);
        Hold { pool: self.clone(), purpose, bytes, is_overdue: false }
    }

    pub(crate) fn try_take(self: &Rc<Self>, purpose: Use, bytes: usize) -> Option<Hold> {
        self.admits(purpose, bytes).then(|| self.note(purpose, bytes))
    }

    /// `proven_bytes` is the most that the connection has got through in one piece before. It may
    /// be cancelled.
    pub(crate) async fn take(
        self: &Rc<Self>,
        purpose: Use,
        bytes: usize,
        proven_bytes: usize,
    ) -> Hold {
        if let Some(hold) = self.try_take(purpose, bytes) {
            return hold;
        }
        let (grant, granted) = oneshot::channel();
        let line = &self.share(purpose).line;
        let ticket = match purpose {
            Use::HugeFrame => line.borrow_mut().join_by_size(bytes, (bytes, grant)),
            _ => line.borrow_mut().join(proven_bytes >= bytes / 4, (bytes, grant)),
        };
        self.waiter_count.update(|count| count + 1);
        let _place = Place(self, purpose, ticket);
        self.serve_lines();
        granted.await.expect("only its own place takes a waiter out of the line unanswered")
    }

    /// For a request whose reply's size cannot be known before, and which can overdraw the pool.
    pub(crate) async fn until_not_overdrawn(&self) {
        self.repaid.until_true(|| !self.is_overdrawn()).await;
    }

    /// What is owed does not count, since those who wait for this hold it until they are answered.
    fn is_overdrawn(&self) -> bool {
        let borrowed = self.borrowed_bytes.get() - self.share(Use::Owed).borrowed_bytes();
        borrowed > self.common_bytes / 8 * 9
    }

    fn count(&self, purpose: Use, old_bytes: usize, new_bytes: usize) {
        let (share, was_overdrawn) = (self.share(purpose), self.is_overdrawn());
        let others = self.borrowed_bytes.get() - share.borrowed_bytes();
        share.used_bytes.update(|used| used - old_bytes + new_bytes);
        self.borrowed_bytes.set(others + share.borrowed_bytes());
        if was_overdrawn && !self.is_overdrawn() {
            self.repaid.notify();
        }
    }

    fn serve_lines(self: &Rc<Self>) {
        if self.waiter_count.get() > 0 {
            Use::ALL.into_iter().for_each(|purpose| while self.serve_next(purpose).is_some() {});
        }
    }

    fn serve_next(self: &Rc<Self>, purpose: Use) -> Option<()> {
        let fits = |(bytes, _): &(usize, _)| self.fits(purpose, *bytes);
        if !self.share(purpose).line.borrow().next().is_some_and(fits) {
            return None;
        }
        let (bytes, grant) = self.share(purpose).line.borrow_mut().take_next()?;
        self.waiter_count.update(|count| count - 1);
        drop(grant.send(self.note(purpose, bytes)));
        Some(())
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let Self(pool, purpose, ticket) = self;
        let left = pool.share(*purpose).line.borrow_mut().leave(*ticket);
        if left.is_some() {
            pool.waiter_count.update(|count| count - 1);
            pool.serve_lines();
        }
    }
}

impl Hold {
    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Like [`Pool::note`], this never waits.
    pub(super) fn set(&mut self, purpose: Use, bytes: usize) {
        if (purpose, bytes) == (self.purpose, self.bytes) {
            return;
        }
        self.mark_overdue(false);
        let frees_some = purpose != self.purpose || bytes < self.bytes;
        self.pool.count(self.purpose, self.bytes, 0);
        self.pool.count(purpose, 0, bytes);
        (self.purpose, self.bytes) = (purpose, bytes);
        if frees_some {
            self.pool.serve_lines();
        }
    }

    pub(super) fn mark_overdue(&mut self, is_overdue: bool) {
        if std::mem::replace(&mut self.is_overdue, is_overdue) != is_overdue {
            let overdue = &self.pool.share(self.purpose).overdue_bytes;
            overdue.update(|sum| if is_overdue { sum + self.bytes } else { sum - self.bytes });
        }
    }

    /// Whether somebody waits who could use these bytes.
    pub(super) fn is_wanted(&self) -> bool {
        let (pool, share) = (&self.pool, self.pool.share(self.purpose));
        let others_wait = pool.waiter_count.get() > 0;
        // One huge frame alone can put every other connection on short rations.
        let is_short = pool.is_overdrawn() || (self.purpose == Use::HugeFrame && !pool.is_calm());
        share.has_waiters() || (share.borrowed_bytes() > 0 && (others_wait || is_short))
    }

    /// Whether the shortage is the doing of overdue clients, and not just of many good ones.
    pub(super) fn is_among_many_overdue(&self) -> bool {
        let share = self.pool.share(self.purpose);
        (share.has_waiters() || self.pool.is_overdrawn())
            && share.overdue_bytes.get() >= share.used_bytes.get().max(share.own_bytes) / 4
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.set(self.purpose, 0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::future::LocalBoxFuture;

    use super::*;

    const MIB: usize = 1 << 20;

    fn pool() -> Rc<Pool> {
        Pool::new(130 * MIB, 100 * MIB)
    }

    fn fill(pool: &Rc<Pool>, purpose: Use, bytes: usize) -> Vec<Hold> {
        std::iter::from_fn(|| pool.take(purpose, bytes, 0).now_or_never()).collect()
    }

    fn wait(pool: &Rc<Pool>, purpose: Use, bytes: usize) -> LocalBoxFuture<'_, Hold> {
        let mut waiting = pool.take(purpose, bytes, 0).boxed_local();
        assert!((&mut waiting).now_or_never().is_none());
        waiting
    }

    #[test]
    fn all_uses_together_keep_to_the_total_and_none_can_shut_out_another() {
        for first in Use::ALL {
            let pool = pool();
            let mut holds = fill(&pool, first, 4096);
            for other in Use::ALL.into_iter().filter(|other| *other != first) {
                let more = fill(&pool, other, 4096);
                assert!(more.len() * 4096 >= MIB, "{first:?} shut out {other:?}");
                holds.extend(more);
            }
            assert!((129 * MIB..=130 * MIB).contains(&holds.iter().map(Hold::bytes).sum()));
            drop(holds);
            assert_eq!(fill(&pool, Use::HugeFrame, 100 * MIB).len(), 1);
        }
    }

    #[test]
    fn waiters_get_what_comes_free_in_turn_and_one_that_gives_up_is_forgotten() {
        let pool = pool();
        let mut holds = fill(&pool, Use::LargeFrame, MIB);
        let mut line: Vec<_> = (0..6).map(|n| (n, wait(&pool, Use::LargeFrame, MIB))).collect();
        drop(line.remove(1));
        let mut order = Vec::new();
        while !line.is_empty() {
            holds.pop();
            line.retain_mut(|(n, waiting)| {
                let granted = waiting.now_or_never();
                granted.map(|hold| (order.push(*n), holds.push(hold))).is_none()
            });
        }
        assert_eq!(order, [0, 5, 4, 3, 2]);
        assert!(!holds[0].is_wanted());
    }

    #[test]
    fn requests_do_not_wait_for_the_memory_that_they_hold_themselves() {
        let pool = pool();
        let _owed = pool.note(Use::Owed, 200 * MIB);
        assert!(pool.until_not_overdrawn().now_or_never().is_some());
        let _replies = pool.note(Use::LargeReply, 200 * MIB);
        assert!(pool.until_not_overdrawn().now_or_never().is_none());
    }

    #[test]
    fn a_frame_that_ends_the_calm_is_wanted_though_nobody_waits() {
        assert!(!pool().note(Use::HugeFrame, 40 * MIB).is_wanted());
        assert!(pool().note(Use::HugeFrame, 100 * MIB).is_wanted());
    }

    #[test]
    fn small_pieces_leave_half_of_the_common_part_to_a_use_that_waits() {
        let pool = pool();
        let mut small = fill(&pool, Use::MediumFrame, 64 << 10);
        let mut large = fill(&pool, Use::LargeFrame, MIB);
        let mut waiting = wait(&pool, Use::LargeFrame, MIB);
        for _ in 0..8 {
            small.pop();
            assert!(!pool.admits(Use::MediumFrame, 64 << 10));
        }
        small.truncate(small.len() - 8);
        large.extend((&mut waiting).now_or_never());
        assert_eq!(large.len(), 5);
    }
}
