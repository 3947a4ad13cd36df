//! One connection: the tasks that carry its bytes, and the faults that a test may give it.

use std::future::poll_fn;
use std::rc::Rc;

use chiplog_storage::{Platform, Priority};

use super::Sim;
use super::link::Link;
use super::wire::{Errand, SharedWire, Side};

#[derive(Clone)]
pub struct Connection {
    /// The network's own machine, which is never killed or paused.
    pub(super) sim: Sim,
    pub(super) wire: SharedWire,
    /// By side.
    pub(super) hosts: [Rc<str>; 2],
    /// By the side that they lead to.
    pub(super) links: [Rc<Link>; 2],
    pub(super) port: u16,
}

impl Connection {
    /// The listener's.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The first 64 bytes that the dialler wrote.
    pub fn opening(&self) -> Vec<u8> {
        self.wire.lock().opening.clone()
    }

    pub fn hold_to_listener(&self, is_held: bool) {
        self.wire.lock().hold(Side::Listener, is_held);
    }

    pub fn hold_to_dialler(&self, is_held: bool) {
        self.wire.lock().hold(Side::Dialler, is_held);
    }

    /// Both ends learn of it at once, and any suffix of what is in flight is lost.
    pub fn reset(&self) {
        for side in Side::BOTH {
            self.wire.lock().reset(side, self.is_cut_to(side), |bound| self.sim.below(bound));
        }
    }

    pub(super) fn cut_power(&self, side: Side) {
        let is_cut = self.is_cut_to(side.other());
        self.wire.lock().cut_power(side, is_cut, |bound| self.sim.below(bound));
    }

    pub(super) fn is_between(&self, dialler: &str, listener: &str) -> bool {
        (&*self.hosts[0], &*self.hosts[1]) == (dialler, listener)
    }

    pub(super) fn sides_on(&self, host: &str) -> impl Iterator<Item = Side> {
        Side::BOTH.into_iter().filter(move |side| *self.hosts[*side as usize] == *host)
    }

    fn is_cut_to(&self, side: Side) -> bool {
        self.links[side as usize].is_cut.get()
    }

    pub(super) fn start_carrying(&self) {
        for side in Side::BOTH {
            self.sim.spawn(Priority::Live, self.clone().carry(side));
        }
    }

    async fn carry(self, to: Side) {
        let Self { sim, wire, links, .. } = &self;
        while let Errand::Deliver { due } =
            poll_fn(|context| wire.lock().next_errand(to, self.is_cut_to(to), context.waker()))
                .await
        {
            let due = due.unwrap_or_else(|| sim.now() + links[to as usize].latency(sim));
            sim.sleep(due.saturating_sub(sim.now())).await;
            wire.lock().deliver(to, self.is_cut_to(to), sim.now());
        }
    }
}
