//! TLS and SASL, at both ends of a connection.

mod client;
mod pem;
pub mod sasl;
mod stream;
pub mod tls;

pub use client::ClientSecurity;
pub use stream::{Connector, Io, Stream, accept_tls, connect_tls, into_parts};
