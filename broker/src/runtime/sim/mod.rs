//! The simulated runtime: machines joined by a network that fails as TCP does. Bytes arrive in
//! order, late, and cut at random places, or the connection breaks.

mod connection;
mod host;
mod link;
mod network;
mod socket;
#[cfg(test)]
mod tests;
mod wire;

pub use chiplog_storage::sim::Sim;

pub use connection::Connection;
pub use host::{Host, SimListener};
pub use network::Network;
pub use socket::SimSocket;
