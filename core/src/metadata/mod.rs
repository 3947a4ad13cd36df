//! What the cluster knows about itself: the records that Raft commits, and the view they add up to.

mod address;
mod record;
mod view;

pub use address::Address;
pub use record::Record;
pub use view::{Broker, Endpoint, Partition, Protocol, Topic, View};
