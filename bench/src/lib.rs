//! The load generator behind `chiplog bench`. `docs/bench.md` defines what it measures.
//!
//! Only `native` and `kafka` know a protocol. Pacing, payloads, checking and measuring are apart
//! from them. `compare` starts brokers, and runs the generator against each in turn.
//! `groups` measures rebalances and commits, and `transactions` those.
//!
//! This crate is internal. Its API may change in any release.
#![expect(clippy::disallowed_methods, reason = "it measures real time, and is never simulated")]

mod backlog;
mod check;
mod commits;
pub mod compare;
mod crew;
pub mod groups;
mod histogram_text;
mod kafka;
mod merge;
mod meter;
mod native;
mod pacing;
mod payload;
mod report;
mod run;
mod search;
mod target;
mod topics;
pub mod transactions;
mod watch;
mod worker;
mod workload;

pub use kafka::{KafkaError, KafkaOptions};
pub use merge::merge;
pub use report::{Lags, Progress, Report};
pub use run::run;
pub use search::find_rate;
pub use target::Target;
pub use workload::{Rate, Spread, Workload};

#[derive(Debug, thiserror::Error)]
pub enum BenchError {
    #[error("{0}")]
    InvalidWorkload(String),
    #[error(transparent)]
    Client(#[from] chiplog_client::Error),
    #[error(transparent)]
    Kafka(#[from] KafkaError),
    #[error("--record-bytes is {record_bytes}, and the topic's max.message.bytes is {limit_bytes}")]
    RecordTooLarge { record_bytes: usize, limit_bytes: usize },
    #[error("the load generator lacks a resource: {0}")]
    System(#[from] std::io::Error),
    #[error("cannot write the histogram log {path:?}: {cause}")]
    Histogram { path: std::path::PathBuf, cause: std::io::Error },
    #[error("{0}")]
    Unfinished(String),
    #[error("interrupted")]
    Interrupted,
}
