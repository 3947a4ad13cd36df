//! The Rust client for Chiplog, on tokio.
//!
//! A [`Client`] manages topics, and makes [`Producer`]s, [`Consumer`]s and [`GroupConsumer`]s. All
//! of them follow leaders and reconnect by themselves.
//!
//! ```no_run
//! use chiplog_client::{Client, NewTopic, Position, Record};
//!
//! # async fn example() -> Result<(), chiplog_client::Error> {
//! let client = Client::connect("127.0.0.1:9192").await?;
//! client.create_topic(NewTopic::new("orders").partitions(4)).await?;
//!
//! let producer = client.producer().start().await?;
//! producer.send("orders", Record::new("two teas").key("table 7")).await?;
//! producer.close().await?;
//!
//! let mut consumer = client.consumer().start().await?;
//! consumer.assign_topic("orders", Position::Start).await?;
//! println!("{:?}", consumer.next().await?.value);
//! # Ok(())
//! # }
//! ```
#![warn(missing_docs)]

mod access;
mod admin;
mod any_broker;
mod broker;
mod client;
mod clock;
mod cluster;
mod connection;
mod consumer;
mod contacts;
mod coordinator;
mod error;
mod group;
mod moves;
mod network;
mod offsets;
mod producer;
mod quotas;
mod record;
mod refresh;
mod routing;
mod security;
#[cfg(test)]
mod testing;

pub use access::UserInfo;
pub use admin::{NewTopic, PartitionInfo, TopicConfig, TopicInfo};
pub use broker::{BrokerLoad, LogDirInfo, Pipelines, Setting, SettingSource, ShardLoad, Timings};
pub use bytes::Bytes;
pub use chiplog_core::batch::{Compression, Header};
pub use chiplog_core::request::{Acks, Isolation};
pub use chiplog_core::security::{Acl, Operation, ResourceKind};
pub use client::{Client, ClientBuilder};
pub use cluster::{BrokerInfo, BrokerState, ClusterInfo};
pub use consumer::{Consumer, ConsumerBuilder};
pub use error::{Error, ErrorKind};
pub use group::{
    Assignor, Commits, Event, GroupConsumer, GroupConsumerBuilder, GroupInfo, GroupListing,
    MemberInfo, PartitionLag, TopicPartition,
};
pub use moves::{Duty, MoveInfo, Moves, Placement};
pub use offsets::Position;
pub use producer::{Delivery, Producer, ProducerBuilder, Receipt, TransactionalProducer};
pub use quotas::{Quota, QuotaScope};
pub use record::{ConsumedRecord, Record};
pub use security::Security;

type Result<T> = std::result::Result<T, Error>;
