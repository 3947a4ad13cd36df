//! What the two kernels know of one connection. It has no clock, so it can go to another shard.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Read};
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::time::Duration;

/// A writer waits once this much is unread.
const WINDOW_BYTES: usize = 64 << 10;
const OPENING_BYTES: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Dialler,
    Listener,
}

impl Side {
    pub(super) const BOTH: [Self; 2] = [Self::Dialler, Self::Listener];

    pub(super) fn other(self) -> Self {
        match self {
            Self::Dialler => Self::Listener,
            Self::Listener => Self::Dialler,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Open,
    /// It answers bytes with a reset.
    Closed,
    /// It answers nothing.
    Unpowered,
    Reset,
}

#[derive(Clone, Copy)]
enum Segment {
    Bytes { count: usize, due: Duration },
    Close,
    Reset,
}

/// One side of a connection, and all that is on its way there.
#[derive(Default)]
struct Receiver {
    state: State,
    bytes: VecDeque<u8>,
    /// How many of `bytes` have crossed the network.
    arrived: usize,
    in_flight: VecDeque<Segment>,
    saw_close: bool,
    is_held: bool,
    reader: Option<Waker>,
    /// The other side's.
    writer: Option<Waker>,
    carrier: Option<Waker>,
}

fn wake(waiting: &mut Option<Waker>) {
    waiting.take().into_iter().for_each(Waker::wake);
}

impl Receiver {
    fn expect(&mut self, segment: Segment) {
        self.in_flight.push_back(segment);
        wake(&mut self.carrier);
    }

    /// Lets a random prefix of the bytes in flight arrive, unless they are stopped, and loses the
    /// rest.
    fn lose_suffix(&mut self, is_cut: bool, below: impl Fn(u64) -> u64) {
        if !is_cut && !self.is_held {
            self.arrived += below((self.bytes.len() - self.arrived) as u64 + 1) as usize;
        }
        self.bytes.truncate(self.arrived);
        self.in_flight.clear();
    }
}

/// What the task that carries segments to one side has to do.
pub(super) enum Errand {
    /// `None` for a close or a reset, which is sent without a clock at hand.
    Deliver {
        due: Option<Duration>,
    },
    Finished,
}

#[derive(Default)]
pub(super) struct Wire {
    sides: [Receiver; 2],
    pub(super) opening: Vec<u8>,
}

#[derive(Clone, Default)]
pub(super) struct SharedWire(Arc<Mutex<Wire>>);

impl SharedWire {
    pub(super) fn lock(&self) -> MutexGuard<'_, Wire> {
        self.0.lock().expect("there is one thread")
    }
}

impl Wire {
    fn at(&mut self, side: Side) -> &mut Receiver {
        &mut self.sides[side as usize]
    }

    pub(super) fn open_sides(&self) -> usize {
        self.sides.iter().filter(|side| side.state == State::Open).count()
    }

    pub(super) fn wake_all(&mut self) {
        for side in &mut self.sides {
            [&mut side.reader, &mut side.writer, &mut side.carrier].into_iter().for_each(wake);
        }
    }

    /// `some_of` says how many of the bytes that could be read are.
    pub(super) fn read(
        &mut self,
        side: Side,
        waker: &Waker,
        into: &mut [u8],
        some_of: impl Fn(usize) -> usize,
    ) -> Poll<io::Result<usize>> {
        let own = self.at(side);
        if own.arrived > 0 {
            let count = some_of(own.arrived.min(into.len()));
            own.bytes.read_exact(&mut into[..count])?;
            own.arrived -= count;
            wake(&mut own.writer);
            Poll::Ready(Ok(count))
        } else if own.saw_close {
            Poll::Ready(Ok(0))
        } else if own.state != State::Open {
            Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
        } else {
            own.reader = Some(waker.clone());
            Poll::Pending
        }
    }

    /// `send` is told how many bytes could be written, and says how many are, and when they are due.
    pub(super) fn write(
        &mut self,
        side: Side,
        waker: &Waker,
        from: &[IoSlice<'_>],
        send: impl FnOnce(usize) -> (usize, Duration),
    ) -> Poll<io::Result<usize>> {
        if self.at(side).state != State::Open {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        }
        let peer = &mut self.sides[side.other() as usize];
        let room = WINDOW_BYTES - peer.bytes.len();
        if room == 0 {
            peer.writer = Some(waker.clone());
            return Poll::Pending;
        }
        let (count, due) = send(room.min(from.iter().map(|slice| slice.len()).sum()));
        let end = peer.bytes.len() + count;
        for slice in from {
            peer.bytes.extend(&slice[..slice.len().min(end - peer.bytes.len())]);
        }
        peer.expect(Segment::Bytes { count, due });
        if side == Side::Dialler {
            let written = peer.bytes.range(end - count..);
            self.opening.extend(written.take(OPENING_BYTES - self.opening.len()));
        }
        Poll::Ready(Ok(count))
    }

    pub(super) fn close(&mut self, side: Side) {
        let own = self.at(side);
        if own.state == State::Open {
            own.state = State::Closed;
            let left_unread = own.arrived > 0;
            let peer = self.at(side.other());
            peer.expect(Segment::Close);
            if left_unread {
                peer.expect(Segment::Reset);
            }
            self.wake_all();
        }
    }

    pub(super) fn next_errand(&mut self, to: Side, is_cut: bool, waker: &Waker) -> Poll<Errand> {
        if self.open_sides() == 0 {
            return Poll::Ready(Errand::Finished);
        }
        let receiver = self.at(to);
        let is_stopped = is_cut || receiver.is_held || receiver.state == State::Unpowered;
        match receiver.in_flight.front().filter(|_| !is_stopped) {
            Some(Segment::Bytes { due, .. }) => Poll::Ready(Errand::Deliver { due: Some(*due) }),
            Some(_) => Poll::Ready(Errand::Deliver { due: None }),
            None => {
                receiver.carrier = Some(waker.clone());
                Poll::Pending
            }
        }
    }

    /// Hands over the oldest segment in flight, unless it was stopped or lost on the way.
    pub(super) fn deliver(&mut self, to: Side, is_cut: bool, now: Duration) {
        let receiver = self.at(to);
        let is_stopped = is_cut || receiver.is_held || receiver.state == State::Unpowered;
        let is_early =
            matches!(receiver.in_flight.front(), Some(Segment::Bytes { due, .. }) if *due > now);
        if is_stopped || is_early {
            return;
        }
        wake(&mut receiver.reader);
        match (receiver.in_flight.pop_front(), receiver.state) {
            (Some(Segment::Bytes { count, .. }), State::Open) => receiver.arrived += count,
            (Some(Segment::Bytes { .. }), _) => self.at(to.other()).expect(Segment::Reset),
            (Some(Segment::Close), _) => receiver.saw_close = true,
            (Some(Segment::Reset), _) => {
                receiver.state = State::Reset;
                self.wake_all();
            }
            (None, _) => {}
        }
    }

    pub(super) fn hold(&mut self, to: Side, is_held: bool) {
        self.at(to).is_held = is_held;
        self.wake_all();
    }

    pub(super) fn reset(&mut self, side: Side, is_cut: bool, below: impl Fn(u64) -> u64) {
        self.at(side).lose_suffix(is_cut, below);
        self.at(side).state = State::Reset;
        self.wake_all();
    }

    /// What `side` had written but not yet sent is lost with it.
    pub(super) fn cut_power(&mut self, side: Side, is_cut: bool, below: impl Fn(u64) -> u64) {
        self.at(side).state = State::Unpowered;
        self.at(side.other()).lose_suffix(is_cut, below);
        self.wake_all();
    }

    pub(super) fn restore_power(&mut self, side: Side) {
        let own = self.at(side);
        if own.state == State::Unpowered {
            (own.state, own.arrived) = (State::Closed, 0);
            own.bytes.clear();
            own.in_flight.clear();
            self.wake_all();
        }
    }
}
