//! The native protocol, as `schema/native.fbs` defines it.
//!
//! Decoding verifies the FlatBuffer, holds every count and string to a limit, and hands record
//! batches on as slices of the frame. It does not look inside those batches.

mod access;
mod broker;
mod cluster;
mod decode_client;
mod decode_server;
mod encode_client;
mod encode_server;
mod fields;
mod frame;
#[rustfmt::skip]
#[allow(warnings, unsafe_code, unreachable_pub, clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated;
mod group_reply;
mod group_request;
mod message;
mod moves;
mod plain;
mod quotas;
#[cfg(any(test, feature = "fuzz"))]
pub(crate) mod samples;
#[cfg(test)]
mod tests;
mod transaction;

pub use frame::{Encoder, PREAMBLE_BYTES, Preamble, VERSION, frame_size};
use generated::chiplog as wire;
pub use message::{ClientMessage, Hello, Pushed, RecordFormat, ServerMessage, Subscription};
