//! Which APIs and versions can be decoded, and the way from a frame to one of them.

use std::ops::RangeInclusive;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, HeaderVersion, Request};

use super::shape::{Kind, Walker};
use super::{LENGTH_BYTES, layouts};
use crate::WireError;

/// The header that goes with flexible versions.
const FLEXIBLE_HEADER: i16 = 2;
/// For all but Produce. Some of those wait, and keep their frame meanwhile.
const MAX_RECORDLESS_BYTES: usize = 32 << 20;

pub struct Api {
    pub key: i16,
    pub versions: RangeInclusive<i16>,
    pub(super) layout: &'static Kind,
    header_version: fn(i16) -> i16,
    decode: fn(&mut Bytes, i16) -> Result<Body, WireError>,
}

macro_rules! apis {
    ($($name:ident($request:ty) $versions:expr, $layout:ident;)*) => {
        #[derive(Clone, Debug, PartialEq)]
        pub enum Body {
            $($name($request),)*
        }

        /// In order of key.
        pub const APIS: &[Api] = &[$(Api {
            key: <$request>::KEY,
            versions: $versions,
            layout: &layouts::$layout,
            header_version: <$request>::header_version,
            decode: |bytes, version| decode_as(bytes, version).map(Body::$name),
        }),*];

        #[cfg(test)]
        impl Body {
            pub(super) fn encode(&self, version: i16) -> Vec<u8> {
                use kafka_protocol::protocol::Encodable;
                let mut bytes = Vec::new();
                match self {
                    $(Self::$name(request) => request.encode(&mut bytes, version).unwrap(),)*
                }
                bytes
            }
        }
    };
}

apis! {
    Produce(ProduceRequest) 3..=12, PRODUCE;
    Fetch(FetchRequest) 4..=17, FETCH;
    ListOffsets(ListOffsetsRequest) 1..=10, LIST_OFFSETS;
    Metadata(MetadataRequest) 0..=13, METADATA;
    OffsetCommit(OffsetCommitRequest) 2..=9, OFFSET_COMMIT;
    OffsetFetch(OffsetFetchRequest) 1..=9, OFFSET_FETCH;
    FindCoordinator(FindCoordinatorRequest) 0..=6, FIND_COORDINATOR;
    JoinGroup(JoinGroupRequest) 0..=9, JOIN_GROUP;
    Heartbeat(HeartbeatRequest) 0..=4, HEARTBEAT;
    LeaveGroup(LeaveGroupRequest) 0..=5, LEAVE_GROUP;
    SyncGroup(SyncGroupRequest) 0..=5, SYNC_GROUP;
    DescribeGroups(DescribeGroupsRequest) 0..=5, DESCRIBE_GROUPS;
    ListGroups(ListGroupsRequest) 0..=5, LIST_GROUPS;
    SaslHandshake(SaslHandshakeRequest) 0..=1, SASL_HANDSHAKE;
    ApiVersions(ApiVersionsRequest) 0..=4, API_VERSIONS;
    CreateTopics(CreateTopicsRequest) 2..=7, CREATE_TOPICS;
    DeleteTopics(DeleteTopicsRequest) 1..=6, DELETE_TOPICS;
    DeleteRecords(DeleteRecordsRequest) 0..=2, DELETE_RECORDS;
    InitProducerId(InitProducerIdRequest) 0..=5, INIT_PRODUCER_ID;
    OffsetForLeaderEpoch(OffsetForLeaderEpochRequest) 2..=4, OFFSET_FOR_LEADER_EPOCH;
    AddPartitionsToTxn(AddPartitionsToTxnRequest) 0..=3, ADD_PARTITIONS_TO_TXN;
    AddOffsetsToTxn(AddOffsetsToTxnRequest) 0..=4, ADD_OFFSETS_TO_TXN;
    EndTxn(EndTxnRequest) 0..=5, END_TXN;
    WriteTxnMarkers(WriteTxnMarkersRequest) 1..=1, WRITE_TXN_MARKERS;
    TxnOffsetCommit(TxnOffsetCommitRequest) 0..=5, TXN_OFFSET_COMMIT;
    DescribeAcls(DescribeAclsRequest) 1..=3, DESCRIBE_ACLS;
    CreateAcls(CreateAclsRequest) 1..=3, CREATE_ACLS;
    DeleteAcls(DeleteAclsRequest) 1..=3, DELETE_ACLS;
    DescribeConfigs(DescribeConfigsRequest) 1..=4, DESCRIBE_CONFIGS;
    AlterConfigs(AlterConfigsRequest) 0..=2, ALTER_CONFIGS;
    AlterReplicaLogDirs(AlterReplicaLogDirsRequest) 1..=2, ALTER_REPLICA_LOG_DIRS;
    DescribeLogDirs(DescribeLogDirsRequest) 1..=4, DESCRIBE_LOG_DIRS;
    SaslAuthenticate(SaslAuthenticateRequest) 0..=2, SASL_AUTHENTICATE;
    CreatePartitions(CreatePartitionsRequest) 0..=3, CREATE_PARTITIONS;
    DeleteGroups(DeleteGroupsRequest) 0..=2, DELETE_GROUPS;
    ElectLeaders(ElectLeadersRequest) 0..=2, ELECT_LEADERS;
    IncrementalAlterConfigs(IncrementalAlterConfigsRequest) 0..=1, INCREMENTAL_ALTER_CONFIGS;
    AlterPartitionReassignments(AlterPartitionReassignmentsRequest) 0..=1, ALTER_PARTITION_REASSIGNMENTS;
    ListPartitionReassignments(ListPartitionReassignmentsRequest) 0..=0, LIST_PARTITION_REASSIGNMENTS;
    OffsetDelete(OffsetDeleteRequest) 0..=0, OFFSET_DELETE;
    DescribeClientQuotas(DescribeClientQuotasRequest) 0..=1, DESCRIBE_CLIENT_QUOTAS;
    AlterClientQuotas(AlterClientQuotasRequest) 0..=1, ALTER_CLIENT_QUOTAS;
    DescribeUserScramCredentials(DescribeUserScramCredentialsRequest) 0..=0, DESCRIBE_USERS;
    AlterUserScramCredentials(AlterUserScramCredentialsRequest) 0..=0, ALTER_USERS;
    DescribeCluster(DescribeClusterRequest) 0..=2, DESCRIBE_CLUSTER;
    DescribeProducers(DescribeProducersRequest) 0..=0, DESCRIBE_PRODUCERS;
    DescribeTransactions(DescribeTransactionsRequest) 0..=0, DESCRIBE_TRANSACTIONS;
    ListTransactions(ListTransactionsRequest) 0..=1, LIST_TRANSACTIONS;
    ConsumerGroupHeartbeat(ConsumerGroupHeartbeatRequest) 0..=1, CONSUMER_GROUP_HEARTBEAT;
    ConsumerGroupDescribe(ConsumerGroupDescribeRequest) 0..=1, CONSUMER_GROUP_DESCRIBE;
    DescribeTopicPartitions(DescribeTopicPartitionsRequest) 0..=0, DESCRIBE_TOPIC_PARTITIONS;
}

impl Api {
    pub(super) fn is_flexible(&self, version: i16) -> bool {
        (self.header_version)(version) == FLEXIBLE_HEADER
    }

    /// Takes a frame from its header on, and returns how many bytes follow the request.
    pub(super) fn check_shape(&self, rest: &[u8], version: i16) -> Result<usize, WireError> {
        // The client's id keeps its old form in every header.
        let mut walker =
            Walker { rest, version, is_flexible: false, items: 0, last_string_bytes: 0 };
        walker.walk(&Kind::Fixed(8))?;
        walker.walk(&Kind::String)?;
        (walker.is_flexible, walker.last_string_bytes) = (self.is_flexible(version), 0);
        if walker.is_flexible {
            walker.walk_tagged(&[])?;
        }
        walker.walk(self.layout)?;
        Ok(walker.rest.len())
    }

    /// Only after [`Api::check_shape`].
    pub(super) fn decode(&self, bytes: &mut Bytes, version: i16) -> Result<Incoming, WireError> {
        let header = decode_as(bytes, (self.header_version)(version))?;
        Ok(Incoming::Request(header, Box::new((self.decode)(bytes, version)?)))
    }
}

fn decode_as<T: Decodable>(bytes: &mut Bytes, version: i16) -> Result<T, WireError> {
    T::decode(bytes, version).map_err(|error| WireError::Kafka(error.to_string()))
}

#[derive(Clone, Debug, PartialEq)]
pub enum Incoming {
    /// Its strings and records are slices of the frame.
    Request(RequestHeader, Box<Body>),
    /// A client opens with the newest version that it knows, and must be told ours, not cut off.
    NewerApiVersions { correlation: i32 },
}

/// Takes a whole frame. As Kafka does, it ignores any bytes after the request.
pub fn decode(mut frame: Bytes) -> Result<Incoming, WireError> {
    let fields = frame.get(LENGTH_BYTES..LENGTH_BYTES + 8);
    let mut fields = fields.ok_or(WireError::Malformed("it is too short to hold a request"))?;
    let (key, version, correlation) = (fields.get_i16(), fields.get_i16(), fields.get_i32());
    if key != ProduceRequest::KEY && frame.len() > MAX_RECORDLESS_BYTES {
        return Err(WireError::TooLarge {
            what: "request",
            size: frame.len(),
            limit: MAX_RECORDLESS_BYTES,
        });
    }
    frame.advance(LENGTH_BYTES);
    match APIS.iter().find(|api| api.key == key && api.versions.contains(&version)) {
        Some(api) => api.check_shape(&frame, version).and_then(|_| api.decode(&mut frame, version)),
        None if key == ApiVersionsRequest::KEY => Ok(Incoming::NewerApiVersions { correlation }),
        None => Err(WireError::UnknownApi { key, version }),
    }
}
