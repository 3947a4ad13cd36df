//! Bytes on the wire: framing and codecs, with no sockets.
//!
//! This crate is internal. Its API may change in any release.

mod error;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod kafka;
pub mod native;
pub mod pipeline;
pub mod security;
mod send_queue;

pub use error::WireError;
pub use send_queue::SendQueue;
