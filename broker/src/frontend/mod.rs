//! Client connections. `kafka` has Kafka's protocol, and the rest is the native one, or shared.
//!
//! `accept` reads a preamble and hands the socket to the shard that it names, and `login` finds out who
//! it is. There `connection`
//! takes frames from `inbox` and dispatches them, `feed` pushes what was subscribed to, and both
//! write through `outbox`. What they hold counts against `pool`, and `pace` closes slow clients.

mod accept;
mod admission;
mod connection;
mod feed;
mod inbox;
mod kafka;
mod line;
mod login;
mod outbox;
mod pace;
mod pool;
mod quota;

use chiplog_net::SendQueue;
use chiplog_net::native::Encoder;

pub(crate) use accept::accept_for_ever;
#[cfg(feature = "sim")]
pub(crate) use accept::read_preamble;
pub(crate) use admission::Admissions;
pub(crate) use connection::serve_console;
pub(crate) use login::FAILED_LOGIN_PAUSE;
pub(crate) use outbox::Reader;
pub(crate) use pace::report;
pub(crate) use pool::{Pool, Use};
pub(crate) use quota::{Allowances, Quota};

/// The most that one read from a socket takes.
const READ_BYTES: usize = 256 << 10;
/// What a connection may hold each way however full the pool is, so that small requests never wait.
const FREE_BYTES: usize = 1 << 10;

/// Buffers that a shard's connections share, so that an idle one holds none.
pub(crate) struct Scratch {
    read_buffer: Box<[u8]>,
    encoder: Encoder,
    /// Empty, with their allocations.
    spare_queues: Vec<SendQueue>,
    reports: pace::Reports,
    strangers: login::Strangers,
}

impl Default for Scratch {
    fn default() -> Self {
        let (encoder, spare_queues, reports, strangers) = Default::default();
        Self { read_buffer: vec![0; READ_BYTES].into(), encoder, spare_queues, reports, strangers }
    }
}
