use chiplog_core::{ErrorCode, Refusal};

/// Why bytes from a peer could not be read. The connection is of no use afterwards.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("this port speaks Chiplog's native protocol, and the connection did not open with it")]
    Magic,
    #[error("the {what} has {size} bytes, and the limit is {limit}")]
    TooLarge { what: &'static str, size: usize, limit: usize },
    #[error("the message has {count} {what}, and the limit is {limit}")]
    TooMany { what: &'static str, count: usize, limit: usize },
    #[error("the message is of kind {0}, which this release does not know")]
    UnknownKind(u8),
    #[error("Kafka's API {key} is not served at version {version}")]
    UnknownApi { key: i16, version: i16 },
    #[error("the message does not follow Kafka's protocol: {0}")]
    Kafka(String),
    #[error("the frame's FlatBuffer is invalid: {0}")]
    FlatBuffer(String),
    #[error("the frame is malformed: {0}")]
    Malformed(&'static str),
}

impl From<WireError> for Refusal {
    fn from(error: WireError) -> Self {
        let code = match error {
            WireError::TooLarge { .. } => ErrorCode::MessageTooLarge,
            WireError::UnknownKind(_) | WireError::UnknownApi { .. } => {
                ErrorCode::UnsupportedVersion
            }
            _ => ErrorCode::InvalidRequest,
        };
        Self::new(code, error.to_string())
    }
}
