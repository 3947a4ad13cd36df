//! Whose turn it is, among connections that wait for the same use of memory.
//!
//! Nothing tells a good client from a bad one before it has had its turn. So those that have made
//! good use of as much memory before get every other turn, however many strangers wait. Among
//! strangers the newest gets three turns in four: each try of a newcomer is then likely to pass a
//! crowd, and the oldest still moves on.

use std::collections::BTreeMap;

const TURNS_OF_STRANGERS: u64 = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    size_bytes: usize,
    arrival: u64,
}

pub(super) struct Line<T> {
    /// Smallest first, and then oldest.
    regulars: BTreeMap<Ticket, T>,
    strangers: BTreeMap<Ticket, T>,
    arrivals: u64,
    strangers_served: u64,
    is_strangers_turn: bool,
}

impl<T> Default for Line<T> {
    fn default() -> Self {
        let (regulars, strangers, arrivals, strangers_served, is_strangers_turn) =
            Default::default();
        Self { regulars, strangers, arrivals, strangers_served, is_strangers_turn }
    }
}

impl<T> Line<T> {
    pub(super) fn is_empty(&self) -> bool {
        self.regulars.is_empty() && self.strangers.is_empty()
    }

    pub(super) fn join(&mut self, is_regular: bool, waiter: T) -> Ticket {
        let ticket = self.ticket(0);
        let side = if is_regular { &mut self.regulars } else { &mut self.strangers };
        side.insert(ticket, waiter);
        ticket
    }

    /// For sizes so far apart that a large one would hold up all the others.
    pub(super) fn join_by_size(&mut self, size_bytes: usize, waiter: T) -> Ticket {
        let ticket = self.ticket(size_bytes);
        self.regulars.insert(ticket, waiter);
        ticket
    }

    fn ticket(&mut self, size_bytes: usize) -> Ticket {
        self.arrivals += 1;
        Ticket { size_bytes, arrival: self.arrivals }
    }

    pub(super) fn leave(&mut self, ticket: Ticket) -> Option<T> {
        self.regulars.remove(&ticket).or_else(|| self.strangers.remove(&ticket))
    }

    fn next_entry(&self) -> Option<(&Ticket, &T)> {
        let regular = self.regulars.first_key_value();
        let stranger = match self.strangers_served.is_multiple_of(TURNS_OF_STRANGERS) {
            true => self.strangers.first_key_value(),
            false => self.strangers.last_key_value(),
        };
        if self.is_strangers_turn { stranger.or(regular) } else { regular.or(stranger) }
    }

    pub(super) fn next(&self) -> Option<&T> {
        self.next_entry().map(|(_, waiter)| waiter)
    }

    pub(super) fn take_next(&mut self) -> Option<T> {
        let ticket = *self.next_entry()?.0;
        self.is_strangers_turn = self.regulars.contains_key(&ticket);
        self.strangers_served += u64::from(!self.is_strangers_turn);
        self.leave(ticket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain(mut line: Line<u32>) -> Vec<u32> {
        std::iter::from_fn(|| line.take_next()).collect()
    }

    #[test]
    fn regulars_get_every_other_turn_and_the_oldest_stranger_is_not_forgotten() {
        let mut line = Line::default();
        for number in (0..8).chain([100, 101]) {
            line.join(number >= 100, number);
        }
        assert_eq!(drain(line), [100, 0, 101, 7, 6, 5, 1, 4, 3, 2]);
    }

    #[test]
    fn by_size_the_smallest_goes_first() {
        let mut line = Line::default();
        for size in [30, 10, 20] {
            line.join_by_size(size as usize, size);
        }
        assert_eq!(drain(line), [10, 20, 30]);
    }
}
