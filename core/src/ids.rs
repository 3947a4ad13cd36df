//! A type for each kind of number, so that one is never passed as another.

use std::fmt;
use std::ops::{Add, Sub};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(pub [u8; 16]);

        /// Kafka's spelling: 22 characters of URL-safe base64.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&URL_SAFE_NO_PAD.encode(self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

number! {
    /// A record's place in its partition. Wherever an offset names an end, it is exclusive.
    Offset(i64)
}
number! {
    /// Milliseconds since 1970, by a wall clock. It may step either way, so it times nothing.
    Timestamp(i64)
}
number! {
    /// Rises each time a partition gets a leader, even the same one again.
    LeaderEpoch(i32)
}
number! {
    /// A broker's `node.id`.
    BrokerId(i32)
}
number! {
    /// Rises each time a broker registers.
    BrokerEpoch(i64)
}
number! {
    /// Rises with every change of a partition's replicas, leader or ISR, and every proposal for one.
    PartitionVersion(u32)
}
number! {
    /// Gates each new kind of record and message, until every broker can read it.
    FeatureLevel(u16)
}
number! {
    /// Names an idempotent producer. Never handed out twice.
    ProducerId(i64)
}
number! {
    /// What the controller assigns a partition in place of a core, so that no core number is stored.
    Slot(u32)
}

random_id! {
    /// Tells a topic from an earlier one of the same name.
    TopicId
}
random_id! {
    /// Chosen once, when a cluster forms.
    ClusterId
}
random_id! {
    /// Chosen when a log directory is first used, so that a wiped one is noticed.
    DirectoryId
}

impl FeatureLevel {
    /// The highest that this release supports.
    pub const LATEST: Self = Self(1);
}

impl Timestamp {
    /// What a record carries when its producer gave it no time.
    pub const NONE: Self = Self(-1);

    /// Negative if `earlier` is in fact later.
    pub fn millis_since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl Slot {
    /// The shard that holds this slot on a broker with `shard_count` of them.
    pub fn shard(self, shard_count: usize) -> usize {
        self.0 as usize % shard_count
    }
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        // Saturating, because headers from the wire or a damaged disk reach here unchecked.
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: u32,
}
