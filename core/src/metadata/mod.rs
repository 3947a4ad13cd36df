//! What the cluster knows about itself: the records that Raft commits, and the view they add up to.

mod address;
mod broker;
mod partition;
mod record;
mod view;

pub use address::Address;
pub use broker::{Broker, Endpoint, Profile, Protocol, Session, Standing};
pub use partition::{EpochStep, Partition, Roles};
pub use record::Record;
pub use view::{Topic, View};
