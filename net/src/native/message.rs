use chiplog_core::request::{Fetched, Isolation, ReaderEpochs, Request, Response};
use chiplog_core::security::Secret;
use chiplog_core::{BrokerId, Offset, PartitionId, Refusal};

/// How records travel. Decoded messages hold batches either way.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RecordFormat {
    #[default]
    Batches,
    /// As FlatBuffers tables, for clients that have nothing but the schema.
    Plain,
}

impl RecordFormat {
    pub(super) fn plain_if(plain: bool) -> Self {
        if plain { Self::Plain } else { Self::Batches }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum ClientMessage {
    /// `format` is how a produce's records came, or how a fetch wants them.
    Request {
        correlation: u32,
        request: Request,
        format: RecordFormat,
    },
    Subscribe(Vec<Subscription>),
    Unsubscribe(Vec<PartitionId>),
    Credit {
        bytes: u32,
    },
    Introduce {
        client_id: String,
    },
    Login {
        mechanism: String,
        token: Secret<Vec<u8>>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subscription {
    pub partition: PartitionId,
    pub offset: Offset,
    pub epochs: ReaderEpochs,
    pub isolation: Isolation,
    /// Echoed in every push, so that those for an earlier position can be told apart.
    pub token: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ServerMessage {
    Hello(Hello),
    /// `format` matters only for a fetch.
    Reply {
        correlation: u32,
        response: Response,
        format: RecordFormat,
    },
    Push(Vec<Pushed>),
    Goodbye(Refusal),
    Challenge(Vec<u8>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    pub version: u16,
    pub broker: BrokerId,
    pub shard: u16,
    pub shard_count: u16,
    pub max_frame_bytes: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pushed {
    pub partition: PartitionId,
    pub token: u32,
    /// An error ends the subscription.
    pub result: Result<Fetched, Refusal>,
}
