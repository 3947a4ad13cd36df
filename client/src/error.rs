use std::fmt::Display;
use std::sync::Arc;

use chiplog_core::{ErrorCode, Refusal};

use crate::TopicPartition;

/// What went wrong: a [kind](Self::kind) for programs, and one line for people.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    code: Option<ErrorCode>,
    may_be_stored: bool,
    partition: Option<TopicPartition>,
    message: Arc<str>,
}

/// The classes of [`Error`] that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument makes no sense, and nothing was sent.
    InvalidInput,
    /// No broker could be reached, or a connection broke.
    Connection,
    /// The peer does not speak this release's native protocol.
    Protocol,
    /// There was no success in the time allowed. The message gives the last cause.
    TimedOut,
    /// The topic, partition, group or user does not exist.
    NotFound,
    /// A topic of that name exists.
    AlreadyExists,
    /// The offset is before the partition's start or past its end.
    OffsetOutOfRange,
    /// Records that the consumer has read are gone from the partition, as after an unclean
    /// election, and others may have taken their offsets.
    LogTruncated,
    /// The record is larger than its topic or the broker allows.
    TooLarge,
    /// A batch failed its checksum, or does not decode.
    Corrupt,
    /// The producer was dropped, or its transaction aborted, before the record was acknowledged.
    Closed,
    /// The transaction has timed out, or another producer has taken its transactional id.
    Fenced,
    /// The transaction cannot be aborted, since it has committed.
    Committed,
    /// The login has failed, or one end does not trust the other's certificate.
    Unauthenticated,
    /// The user lacks a permission.
    Forbidden,
    /// The broker refused for another reason: see [`Error::code`].
    Refused,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The broker's error code, if it gave one. Below 1,000 the numbers are Kafka's.
    pub fn code(&self) -> Option<i16> {
        self.code.map(|code| code as i16)
    }

    /// For a failed delivery: whether the record may be in the log all the same.
    pub fn may_be_stored(&self) -> bool {
        self.may_be_stored
    }

    /// The partition that it is about, if it is about one.
    pub fn partition(&self) -> Option<&TopicPartition> {
        self.partition.as_ref()
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Display) -> Self {
        Self {
            kind,
            code: None,
            may_be_stored: false,
            partition: None,
            message: message.to_string().into(),
        }
    }

    pub(crate) fn refused(refusal: Refusal) -> Self {
        let kind = match refusal.code {
            ErrorCode::UnknownTopicOrPartition
            | ErrorCode::UnknownTopicId
            | ErrorCode::GroupIdNotFound
            | ErrorCode::UserNotFound => ErrorKind::NotFound,
            ErrorCode::TopicAlreadyExists => ErrorKind::AlreadyExists,
            ErrorCode::OffsetOutOfRange => ErrorKind::OffsetOutOfRange,
            ErrorCode::LogTruncated => ErrorKind::LogTruncated,
            ErrorCode::MessageTooLarge => ErrorKind::TooLarge,
            ErrorCode::CorruptMessage => ErrorKind::Corrupt,
            ErrorCode::RequestTimedOut => ErrorKind::TimedOut,
            ErrorCode::ProducerFenced | ErrorCode::InvalidProducerIdMapping => ErrorKind::Fenced,
            ErrorCode::AuthenticationFailed => ErrorKind::Unauthenticated,
            ErrorCode::TopicAuthorizationFailed
            | ErrorCode::GroupAuthorizationFailed
            | ErrorCode::ClusterAuthorizationFailed
            | ErrorCode::TransactionalIdAuthorizationFailed => ErrorKind::Forbidden,
            _ => ErrorKind::Refused,
        };
        Self { code: Some(refusal.code), ..Self::new(kind, refusal.message) }
    }

    pub(crate) fn unexpected_reply() -> Self {
        Self::new(ErrorKind::Protocol, "the broker's reply does not fit the request")
    }

    pub(crate) fn no_partition(topic: &str, partition: u32, count: usize) -> Self {
        let last = count.saturating_sub(1);
        let message = format!("topic {topic:?} has no partition {partition}; its last is {last}");
        Self::new(ErrorKind::NotFound, message)
    }

    pub(crate) fn topic_deleted() -> Self {
        Self::new(ErrorKind::NotFound, "the topic was deleted")
    }

    pub(crate) fn no_leader() -> Self {
        Self::refused(Refusal::new(ErrorCode::LeaderNotAvailable, "the partition has no leader"))
    }

    pub(crate) fn within(self, context: impl Display) -> Self {
        Self { message: format!("{context}: {}", self.message).into(), ..self }
    }

    pub(crate) fn in_partition(self, topic: &str, partition: u32) -> Self {
        let error = self.within(format_args!("topic {topic:?} partition {partition}"));
        Self { partition: Some(TopicPartition::new(topic, partition)), ..error }
    }

    pub(crate) fn timed_out(self, context: impl Display) -> Self {
        Self { kind: ErrorKind::TimedOut, ..self.within(context) }
    }

    pub(crate) fn with_note(self, note: impl Display) -> Self {
        Self { message: format!("{}; {note}", self.message).into(), ..self }
    }

    pub(crate) fn perhaps_stored(self) -> Self {
        let message = format!("{} (the records may have been stored)", self.message).into();
        Self { may_be_stored: true, message, ..self }
    }

    pub(crate) fn has_code(&self, code: ErrorCode) -> bool {
        self.code == Some(code)
    }

    /// Whether the same call may succeed later. The client has already retried for as long as it may.
    pub fn is_retriable(&self) -> bool {
        matches!(self.kind, ErrorKind::Connection | ErrorKind::TimedOut)
            || self.code.is_some_and(ErrorCode::is_retriable)
    }
}
