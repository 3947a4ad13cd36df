//! Why a request was not carried out, in terms that both protocols can say.

use serde::{Deserialize, Serialize};

macro_rules! error_codes {
    ($($(#[$doc:meta])* $name:ident = $code:literal,)*) => {
        /// Below 1,000 the numbers are Kafka's. Success has no code, so none can default to it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(from = "i16", into = "i16")]
        #[repr(i16)]
        pub enum ErrorCode {
            $($(#[$doc])* $name = $code,)*
        }

        impl ErrorCode {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

error_codes! {
    /// Also stands for a code from a newer release.
    Unknown = -1,
    OffsetOutOfRange = 1,
    /// A batch is damaged: as it was sent, or as it was read from disk.
    CorruptMessage = 2,
    UnknownTopicOrPartition = 3,
    LeaderNotAvailable = 5,
    /// The write may or may not have been stored.
    NotLeaderOrFollower = 6,
    /// The write may or may not have been stored.
    RequestTimedOut = 7,
    MessageTooLarge = 10,
    OffsetMetadataTooLarge = 12,
    /// The coordinator is still reading its groups back.
    CoordinatorLoadInProgress = 14,
    /// A commit may or may not have been stored.
    CoordinatorNotAvailable = 15,
    /// A commit may or may not have been stored.
    NotCoordinator = 16,
    InvalidTopic = 17,
    /// Nothing was stored.
    NotEnoughReplicas = 19,
    /// The write may or may not be committed later.
    NotEnoughReplicasAfterAppend = 20,
    IllegalGeneration = 22,
    InconsistentGroupProtocol = 23,
    InvalidGroupId = 24,
    UnknownMemberId = 25,
    InvalidSessionTimeout = 26,
    RebalanceInProgress = 27,
    InvalidCommitOffsetSize = 28,
    TopicAuthorizationFailed = 29,
    GroupAuthorizationFailed = 30,
    ClusterAuthorizationFailed = 31,
    InvalidTimestamp = 32,
    UnsupportedVersion = 35,
    TopicAlreadyExists = 36,
    InvalidPartitions = 37,
    InvalidReplicationFactor = 38,
    InvalidReplicaAssignment = 39,
    InvalidConfig = 40,
    NotController = 41,
    InvalidRequest = 42,
    PolicyViolation = 44,
    OutOfOrderSequence = 45,
    InvalidProducerEpoch = 47,
    /// The request does not fit the state of its transaction, which should be aborted.
    InvalidTransactionState = 48,
    InvalidProducerIdMapping = 49,
    InvalidTransactionTimeout = 50,
    /// The last transaction is still ending.
    ConcurrentTransactions = 51,
    TransactionCoordinatorFenced = 52,
    TransactionalIdAuthorizationFailed = 53,
    /// The broker has no authorizer, so there are no ACLs.
    SecurityDisabled = 54,
    /// The log directory is offline. A write may or may not have been stored.
    StorageError = 56,
    LogDirNotFound = 57,
    AuthenticationFailed = 58,
    NonEmptyGroup = 68,
    GroupIdNotFound = 69,
    /// The client's metadata is older than the broker's.
    FencedLeaderEpoch = 74,
    /// The broker's metadata is older than the client's.
    UnknownLeaderEpoch = 75,
    UnsupportedCompression = 76,
    StaleBrokerEpoch = 77,
    /// The broker does not know yet how far the partition is committed.
    OffsetNotAvailable = 78,
    GroupMaxSizeReached = 81,
    FencedInstanceId = 82,
    GroupSubscribedToTopic = 86,
    InvalidRecord = 87,
    /// An open transaction may yet change the offset.
    UnstableOffsetCommit = 88,
    /// Another producer has the transactional id, or the transaction has timed out.
    ProducerFenced = 90,
    UserNotFound = 91,
    UnacceptableCredential = 93,
    UnknownTopicId = 100,
    DuplicateBroker = 101,
    TransactionalIdNotFound = 105,
    /// The member has lost its partitions, and must join again.
    FencedMemberEpoch = 110,
    UnreleasedInstanceId = 111,
    UnsupportedAssignor = 112,
    /// The member should ask again after its next heartbeat.
    StaleMemberEpoch = 113,
    InvalidRegularExpression = 128,
    /// Nothing was stored; the same write succeeds once there is room.
    DiskFull = 1000,
    /// A subscription came in on a connection to a shard that does not hold the partition.
    WrongShard = 1001,
    /// An unclean election has taken away records that the consumer has read.
    LogTruncated = 1002,
}

impl From<i16> for ErrorCode {
    fn from(number: i16) -> Self {
        Self::ALL.iter().copied().find(|code| *code as i16 == number).unwrap_or(Self::Unknown)
    }
}

impl From<ErrorCode> for i16 {
    fn from(code: ErrorCode) -> Self {
        code as Self
    }
}

impl ErrorCode {
    /// Whether the same request may succeed later, perhaps after fresh metadata.
    pub fn is_retriable(self) -> bool {
        matches!(
            self,
            Self::UnknownTopicOrPartition
                | Self::UnknownTopicId
                | Self::LeaderNotAvailable
                | Self::NotLeaderOrFollower
                | Self::RequestTimedOut
                | Self::NotEnoughReplicas
                | Self::NotEnoughReplicasAfterAppend
                | Self::FencedLeaderEpoch
                | Self::UnknownLeaderEpoch
                | Self::OffsetNotAvailable
                | Self::CoordinatorLoadInProgress
                | Self::CoordinatorNotAvailable
                | Self::NotCoordinator
                | Self::ConcurrentTransactions
                | Self::UnstableOffsetCommit
                | Self::NotController
                | Self::StorageError
                | Self::DiskFull
                | Self::WrongShard
        )
    }
}

/// A code for programs, and for people one line that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: ErrorCode,
    pub message: String,
}

impl Refusal {
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}
