//! Which broker to ask first, when any will do. No I/O and no clock.

use std::time::{Duration, Instant};

use chiplog_core::metadata::Address;

/// How long a broker that failed to answer is asked last.
const SUSPICION_TIME: Duration = Duration::from_secs(10);
const MAX_SUSPECTS: usize = 64;
/// So many brokers take turns: enough to outvote a stale one, and few enough to stay connected to.
const MAX_TAKING_TURNS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Whom {
    /// The broker that answered last, which knows of the changes made through it.
    Usual,
    /// Each broker in turn, since any one may be cut off and behind.
    Next,
}

pub(crate) struct Contacts {
    bootstrap: Vec<Address>,
    live: Vec<Address>,
    /// Spreads clients over the brokers.
    seed: usize,
    turn: usize,
    usual: Option<Address>,
    suspects: Vec<(Address, Instant)>,
}

impl Contacts {
    pub(crate) fn new(bootstrap: Vec<Address>, seed: usize) -> Self {
        Self { bootstrap, live: Vec::new(), seed, turn: 0, usual: None, suspects: Vec::new() }
    }

    /// Every known address, best first.
    pub(crate) fn order(&mut self, whom: Whom, now: Instant) -> Vec<Address> {
        self.suspects.retain(|(_, since)| now < *since + SUSPICION_TIME);
        self.turn = self.turn.wrapping_add(usize::from(whom == Whom::Next));
        let (later, sooner) =
            self.live.split_at(self.turn % self.live.len().clamp(1, MAX_TAKING_TURNS));
        let usual = self.usual.iter().filter(|_| whom == Whom::Usual);
        let mut order = Vec::new();
        for address in usual.chain(sooner).chain(later).chain(&self.bootstrap) {
            if !order.contains(address) {
                order.push(address.clone());
            }
        }
        order.sort_by_key(|address| self.suspects.iter().any(|(suspect, _)| suspect == address));
        order
    }

    pub(crate) fn answered(&mut self, address: &Address, whom: Whom) {
        self.suspects.retain(|(suspect, _)| suspect != address);
        if whom == Whom::Usual {
            self.usual = Some(address.clone());
        }
    }

    pub(crate) fn suspect(&mut self, address: &Address, now: Instant) {
        self.suspects.retain(|(suspect, _)| suspect != address);
        if self.suspects.len() == MAX_SUSPECTS {
            self.suspects.remove(0);
        }
        self.suspects.push((address.clone(), now));
    }

    /// The usual broker's answer was of no use, so the next gets a chance.
    pub(crate) fn move_on(&mut self) {
        if self.has_several() {
            (self.usual, self.turn) = (None, self.turn.wrapping_add(1));
        }
    }

    pub(crate) fn set_live(&mut self, mut live: Vec<Address>) {
        if let Some(first) = self.seed.checked_rem(live.len()) {
            live.rotate_left(first);
            self.live = live;
        }
    }

    pub(crate) fn has_several(&self) -> bool {
        self.live.len() > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::clock;

    fn at(port: u16) -> Address {
        Address { host: "broker.invalid".into(), port }
    }

    fn three() -> Contacts {
        let mut contacts = Contacts::new(vec![at(1)], 0);
        contacts.answered(&at(1), Whom::Usual);
        contacts.set_live(vec![at(1), at(2), at(3)]);
        contacts
    }

    #[test]
    fn r11_refreshes_go_round_the_brokers_while_admin_calls_stay_with_one() {
        let (mut contacts, now) = (three(), clock::now());
        for port in [2, 3, 1, 2] {
            assert_eq!(contacts.order(Whom::Next, now)[0], at(port));
            contacts.answered(&at(port), Whom::Next);
            assert_eq!(contacts.order(Whom::Usual, now)[0], at(1));
        }
    }

    #[test]
    fn a_broker_that_did_not_answer_is_asked_last_for_a_while() {
        let (mut contacts, now) = (three(), clock::now());
        contacts.suspect(&at(1), now);
        for whom in [Whom::Usual, Whom::Next, Whom::Next, Whom::Next] {
            assert_eq!(contacts.order(whom, now)[2..], [at(1)]);
        }
        assert_eq!(contacts.order(Whom::Usual, now + SUSPICION_TIME)[0], at(1));
    }
}
