//! Why a request was not carried out, in terms that both protocols can say.

macro_rules! error_codes {
    ($($(#[$doc:meta])* $name:ident = $code:literal,)*) => {
        /// Below 1,000 the numbers are Kafka's. Success has no code, so none can default to it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    InvalidTopic = 17,
    NotEnoughReplicas = 19,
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
    /// The log directory is offline. A write may or may not have been stored.
    StorageError = 56,
    UnsupportedCompression = 76,
    InvalidRecord = 87,
    UnknownTopicId = 100,
    /// Nothing was stored; the same write succeeds once there is room.
    DiskFull = 1000,
    /// A subscription came in on a connection to a shard that does not hold the partition.
    WrongShard = 1001,
}

impl ErrorCode {
    pub fn from_number(number: i16) -> Self {
        Self::ALL.iter().copied().find(|code| *code as i16 == number).unwrap_or(Self::Unknown)
    }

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
                | Self::NotController
                | Self::StorageError
                | Self::DiskFull
                | Self::WrongShard
        )
    }
}

/// A code for programs, and for people one line that names the cause.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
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
