//! The hosts, the links between them, and the faults that a test may give those.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use futures::channel::mpsc;

use super::link::Link;
use super::socket::End;
use super::wire::{SharedWire, Side};
use super::{Connection, Host, Sim};

#[derive(Default)]
struct Interface {
    backlogs: BTreeMap<u16, mpsc::UnboundedSender<End>>,
    /// To every host, itself included.
    links: BTreeMap<String, Rc<Link>>,
    is_isolated: bool,
    is_unpowered: bool,
}

#[derive(Default)]
struct Inner {
    machine: OnceCell<Sim>,
    hosts: RefCell<BTreeMap<String, Interface>>,
    /// Oldest first.
    connections: RefCell<Vec<Connection>>,
}

/// A fault that names a host which does not exist panics.
#[derive(Clone, Default)]
pub struct Network(Rc<Inner>);

impl Network {
    /// Plugs in the machine `sim`. Its name is the host of its addresses.
    pub fn host(&self, name: &str, sim: Sim) -> Host {
        self.0.machine.get_or_init(|| sim.add_machine());
        let mut hosts = self.0.hosts.borrow_mut();
        let mut own = Interface::default();
        own.links.insert(name.to_owned(), Rc::default());
        for (other_name, other) in hosts.iter_mut() {
            let (there, back) = (Rc::<Link>::default(), Rc::<Link>::default());
            there.is_cut.set(other.is_isolated);
            back.is_cut.set(other.is_isolated);
            own.links.insert(other_name.clone(), there);
            other.links.insert(name.to_owned(), back);
        }
        assert!(hosts.insert(name.to_owned(), own).is_none(), "two hosts are named {name}");
        Host::new(name, sim, self.clone())
    }

    /// Holds bytes and closes in one direction. They arrive in order after healing.
    pub fn cut(&self, from: &str, to: &str) {
        self.link(from, to).is_cut.set(true);
    }

    pub fn heal(&self, from: &str, to: &str) {
        self.link(from, to).is_cut.set(false);
        self.each_connection(|connection| connection.wire.lock().wake_all());
    }

    pub fn is_cut(&self, from: &str, to: &str) -> bool {
        self.link(from, to).is_cut.get()
    }

    /// Cuts both directions between `name` and every other host, also those that come later.
    pub fn isolate(&self, name: &str) {
        self.with_interface(name, |own| own.is_isolated = true);
        for other in self.names().iter().filter(|other| *other != name) {
            self.cut(name, other);
            self.cut(other, name);
        }
    }

    /// Heals both directions between `name` and every host that is not isolated.
    pub fn rejoin(&self, name: &str) {
        self.with_interface(name, |own| own.is_isolated = false);
        for other in self.names() {
            if !self.with_interface(&other, |other| other.is_isolated) {
                self.heal(name, &other);
                self.heal(&other, name);
            }
        }
    }

    /// Ends every cut. Delays, rates and the holds of single connections stay.
    pub fn heal_all(&self) {
        self.names().iter().for_each(|name| self.rejoin(name));
    }

    /// [`Connection::reset`] for all between the two, whichever dialled.
    pub fn reset(&self, a: &str, b: &str) {
        self.each_connection(|connection| {
            if connection.is_between(a, b) || connection.is_between(b, a) {
                connection.reset();
            }
        });
    }

    /// For what is sent from now on.
    pub fn set_delay(&self, from: &str, to: &str, delay: Duration) {
        self.link(from, to).delay.set(delay);
    }

    /// For what is sent from now on, over all connections together.
    pub fn set_bytes_per_second(&self, from: &str, to: &str, rate: Option<u64>) {
        assert_ne!(rate, Some(0), "a link that carries nothing is cut");
        self.link(from, to).bytes_per_second.set(rate);
    }

    /// Ends every delay and limit of rate.
    pub fn clear_delays(&self) {
        for link in self.0.hosts.borrow().values().flat_map(|host| host.links.values()) {
            link.delay.take();
            link.bytes_per_second.take();
        }
    }

    /// Written, whether or not they arrived.
    pub fn bytes_sent(&self, from: &str, to: &str) -> u64 {
        self.link(from, to).bytes_sent.get()
    }

    /// Those that `from` dialled and that are open at both ends, oldest first.
    pub fn connections(&self, from: &str, to: &str) -> Vec<Connection> {
        let all = self.0.connections.borrow();
        let between = all.iter().filter(|connection| connection.is_between(from, to));
        between.filter(|connection| connection.wire.lock().open_sides() == 2).cloned().collect()
    }

    fn names(&self) -> Vec<String> {
        self.0.hosts.borrow().keys().cloned().collect()
    }

    fn with_interface<T>(&self, name: &str, work: impl FnOnce(&mut Interface) -> T) -> T {
        let mut hosts = self.0.hosts.borrow_mut();
        work(hosts.get_mut(name).unwrap_or_else(|| panic!("no host is named {name}")))
    }

    fn each_connection(&self, work: impl Fn(&Connection)) {
        self.0.connections.borrow().iter().for_each(work);
    }

    pub(super) fn knows(&self, name: &str) -> bool {
        self.0.hosts.borrow().contains_key(name)
    }

    pub(super) fn link(&self, from: &str, to: &str) -> Rc<Link> {
        let link = self.with_interface(from, |from| from.links.get(to).cloned());
        link.unwrap_or_else(|| panic!("no host is named {to}"))
    }

    pub(super) fn answers(&self, from: &str, to: &str) -> bool {
        let is_unpowered = from != to && self.with_interface(to, |to| to.is_unpowered);
        !is_unpowered && !self.is_cut(from, to) && !self.is_cut(to, from)
    }

    pub(super) fn listen(&self, name: &str, port: u16) -> mpsc::UnboundedReceiver<End> {
        let (sender, backlog) = mpsc::unbounded();
        self.with_interface(name, |own| {
            own.is_unpowered = false;
            let earlier = own.backlogs.insert(port, sender);
            assert!(earlier.is_none_or(|earlier| earlier.is_closed()), "{name}:{port} is taken");
        });
        self.each_connection(|connection| {
            connection.sides_on(name).for_each(|side| connection.wire.lock().restore_power(side));
        });
        backlog
    }

    pub(super) fn cut_power(&self, name: &str) {
        self.with_interface(name, |own| own.is_unpowered = true);
        self.each_connection(|connection| {
            connection.sides_on(name).for_each(|side| connection.cut_power(side));
        });
    }

    /// Returns the dialler's end. The other joins the listener's backlog.
    pub(super) fn establish(&self, from: &str, to: &str, port: u16) -> io::Result<End> {
        let backlog = self.with_interface(to, |to| to.backlogs.get(&port).cloned());
        let backlog = backlog.ok_or(io::ErrorKind::ConnectionRefused)?;
        let wire = SharedWire::default();
        let end = |side, peer: &str| End { wire: wire.clone(), side, peer: peer.to_owned() };
        let queued = backlog.unbounded_send(end(Side::Listener, from));
        queued.map_err(|_| io::ErrorKind::ConnectionRefused)?;

        let connection = Connection {
            sim: self.0.machine.get().expect("there is a host").clone(),
            wire: wire.clone(),
            hosts: [from.into(), to.into()],
            links: [self.link(to, from), self.link(from, to)],
            port,
        };
        connection.start_carrying();
        let mut connections = self.0.connections.borrow_mut();
        connections.retain(|connection| connection.wire.lock().open_sides() > 0);
        connections.push(connection);
        Ok(end(Side::Dialler, to))
    }
}
