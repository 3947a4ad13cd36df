//! Consumer groups. `consumer` is what the application drives. Beside it run `heartbeat`, which keeps
//! the membership, and `commits`, which sends them in order.

mod admin;
mod builder;
mod commits;
mod consumer;
mod coordinator;
mod heartbeat;
mod lag;
mod placing;

use std::sync::Arc;

pub use admin::{GroupInfo, GroupListing, MemberInfo};
pub use builder::{Assignor, Commits, GroupConsumerBuilder};
use chiplog_core::request::NamedPartition;
pub use consumer::{Event, GroupConsumer};
pub use lag::PartitionLag;

/// A partition, by name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// The topic's name.
    pub topic: Arc<str>,
    /// The partition's index.
    pub partition: u32,
}

impl TopicPartition {
    /// This partition of this topic.
    pub fn new(topic: impl Into<Arc<str>>, partition: u32) -> Self {
        Self { topic: topic.into(), partition }
    }

    fn named(&self) -> NamedPartition {
        NamedPartition { topic: self.topic.to_string(), index: self.partition as i32 }
    }
}

/// For ever, if there is no such time.
async fn sleep_until(time: Option<std::time::Instant>) {
    match time {
        Some(time) => tokio::time::sleep_until(time.into()).await,
        None => std::future::pending().await,
    }
}
