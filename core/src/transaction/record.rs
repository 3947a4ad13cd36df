//! The records of `__transaction_state`. This is a stored format.
//!
//! A key is a transactional id. A value is a version, and then all of that id's state in
//! [postcard](https://docs.rs/postcard), so only the last record of a key counts.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::group::Unreadable;
use crate::request::{ProducerRef, Verdict};
use crate::{Timestamp, TopicId};

const VERSION: u8 = 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub(super) id: String,
    pub(super) state: Option<State>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    pub(super) current: ProducerRef,
    /// What the id's holder had before, until it shows that it knows `current`.
    pub(super) previous: Option<ProducerRef>,
    pub(super) timeout: Duration,
    pub(super) phase: Phase,
    pub(super) partitions: BTreeMap<TopicId, BTreeSet<u32>>,
    pub(super) began: Timestamp,
    pub(super) changed: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Phase {
    /// With the outcome of the holder's last transaction.
    Idle(Option<Verdict>),
    Open,
    /// Its markers are being written, under this id and epoch.
    Ending(Verdict, ProducerRef),
}

impl Record {
    /// The key and the value.
    pub fn encode(&self) -> (Vec<u8>, Option<Vec<u8>>) {
        let encode = |state| postcard::to_extend(state, vec![VERSION]).expect("plain data encodes");
        (self.id.clone().into_bytes(), self.state.as_ref().map(encode))
    }

    pub fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, Unreadable> {
        let decode = |value: &[u8]| match value.split_first() {
            Some((&VERSION, state)) => postcard::from_bytes(state).or(Err(Unreadable::Malformed)),
            Some((version, _)) => Err(Unreadable::Version((*version).into())),
            None => Err(Unreadable::Malformed),
        };
        let id = String::from_utf8(key.to_vec()).or(Err(Unreadable::Malformed))?;
        Ok(Self { id, state: value.map(decode).transpose()? })
    }
}
