//! Refusals, and other values, in Kafka's terms.

use std::hash::Hash;
use std::time::Duration;

use chiplog_core::request::Isolation;
use chiplog_core::{ErrorCode, LeaderEpoch, Refusal, TopicId};
use chiplog_net::kafka::ResponseError;
use chiplog_net::kafka::protocol::StrBytes;
use rustc_hash::FxHashMap;
use uuid::Uuid;

/// Or a short request could ask for a long reply a great many times.
const MAX_NAMES: usize = 10_000;

#[derive(Clone, Debug)]
pub(super) struct Failure {
    pub(super) code: i16,
    message: String,
}

impl Failure {
    pub(super) fn new(error: ResponseError, message: impl Into<String>) -> Self {
        Self { code: error.code(), message: message.into() }
    }

    pub(super) fn is(&self, error: ResponseError) -> bool {
        self.code == error.code()
    }

    /// For a request that named its topic, and knows nothing of ids.
    pub(super) fn by_name(self) -> Self {
        match self.is(ResponseError::UnknownTopicId) {
            true => Self::new(ResponseError::UnknownTopicOrPartition, self.message),
            false => self,
        }
    }

    /// Whether the client should look for another leader.
    pub(super) fn is_misdirected(&self) -> bool {
        self.is(ResponseError::NotLeaderOrFollower) || self.is(ResponseError::FencedLeaderEpoch)
    }
}

impl From<Refusal> for Failure {
    fn from(Refusal { code, message }: Refusal) -> Self {
        let code = match code {
            ErrorCode::DiskFull => ErrorCode::StorageError,
            ErrorCode::WrongShard => ErrorCode::NotLeaderOrFollower,
            ErrorCode::LogTruncated => ErrorCode::OffsetOutOfRange,
            kafkas => kafkas,
        };
        Self { code: code.into(), message }
    }
}

/// Refuses each of the parts that share a key, since it is not clear which is meant.
pub(super) struct Repeats<K>(FxHashMap<K, usize>);

impl<K: Eq + Hash> Repeats<K> {
    pub(super) fn among(keys: impl IntoIterator<Item = K>) -> Self {
        let mut counts = FxHashMap::default();
        keys.into_iter().for_each(|key| *counts.entry(key).or_default() += 1);
        Self(counts)
    }

    pub(super) fn check(&self, key: &K) -> Result<(), Failure> {
        match self.0.get(key) {
            Some(2..) => Err(invalid("it is named twice")),
            _ => Ok(()),
        }
    }

    /// For a reply that names each key once: `None` for a key that has been taken.
    pub(super) fn take(&mut self, key: &K) -> Option<Result<(), Failure>> {
        let checked = self.check(key);
        self.0.remove(key).map(|_| checked)
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Failure {
    Failure::new(ResponseError::InvalidRequest, message)
}

pub(super) fn code<T>(result: &Result<T, Failure>) -> i16 {
    result.as_ref().err().map_or(0, |why| why.code)
}

/// Keeps the first mention of each name, and no more than the limit.
pub(super) fn distinct<T>(
    items: Vec<T>,
    name_of: impl Fn(&T) -> &str,
) -> Vec<(T, Result<(), Failure>)> {
    let mut seen = rustc_hash::FxHashSet::default();
    let too_many = || {
        Failure::new(
            ResponseError::InvalidRequest,
            format!("a request may name {MAX_NAMES} groups or transactions"),
        )
    };
    let firsts = items.into_iter().filter(|item| seen.insert(name_of(item).to_owned()));
    firsts
        .enumerate()
        .map(|(place, item)| (item, if place < MAX_NAMES { Ok(()) } else { Err(too_many()) }))
        .collect()
}

/// The two fields in which a reply says how it went.
pub(super) fn code_and_message<T>(result: &Result<T, Failure>) -> (i16, Option<StrBytes>) {
    result
        .as_ref()
        .map_or_else(|failure| (failure.code, Some(text(&failure.message))), |_| (0, None))
}

pub(super) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

pub(super) fn uuid(id: TopicId) -> Uuid {
    Uuid::from_bytes(id.0)
}

pub(super) fn millis(count: i32) -> Duration {
    Duration::from_millis(count.max(0) as u64)
}

pub(super) fn isolation(level: i8) -> Isolation {
    if level == 0 { Isolation::Uncommitted } else { Isolation::Committed }
}

/// Kafka writes -1 for none.
pub(super) fn known_epoch(epoch: i32) -> Option<LeaderEpoch> {
    (epoch >= 0).then_some(LeaderEpoch(epoch))
}
