//! What the cluster knows about itself: the records that Raft commits, and the view they add up to.

mod address;
mod broker;
mod partition;
mod quota;
mod record;
mod view;

pub use address::Address;
pub use broker::{Broker, Duty, Endpoint, Profile, Protocol, Session, Standing};
pub use partition::{Cause, EpochStep, Move, Partition, Roles};
pub use quota::{Direction, QuotaEntity, Quotas, Rates, Whom};
pub use record::Record;
pub use view::Lineage;
pub use view::{SettingChanges, Topic, View};
