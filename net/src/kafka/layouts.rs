//! The fields of each request, in the order of the wire, for `shape`. Versions that are not served
//! are left out.

use std::ops::RangeInclusive;

use super::shape::Kind::{Array, Bytes, Fixed, Optional, String, Struct};
use super::shape::{Field, Kind};

const FLAG: Kind = Fixed(1);
const I8: Kind = Fixed(1);
const I16: Kind = Fixed(2);
const I32: Kind = Fixed(4);
const I64: Kind = Fixed(8);
const ID: Kind = Fixed(16);

const fn since(first: i16) -> RangeInclusive<i16> {
    first..=i16::MAX
}

/// `name: kind`, then its versions unless it is in all, and then `tag N` if it has one.
macro_rules! fields {
    ($($name:ident: $kind:expr $(, $versions:expr $(, tag $tag:literal)?)?;)*) => {
        Struct(&[$(Field {
            kind: $kind,
            versions: fields!(@first $($versions,)? since(0),),
            tag: fields!(@first $($(Some($tag),)?)? None,),
        }),*])
    };
    (@first $first:expr, $($rest:expr,)*) => { $first };
}

/// An array of structs.
macro_rules! each {
    ($($fields:tt)*) => { Array(&fields! { $($fields)* }) };
}

const TOPIC_PARTITIONS: Kind = each! { topic: String; partitions: Array(&I32); };

pub(super) const PRODUCE: Kind = fields! {
    transactional_id: String;
    acks: I16;
    timeout_ms: I32;
    topics: each! { name: String; partitions: each! { index: I32; records: Bytes; }; };
};

pub(super) const FETCH: Kind = fields! {
    replica_id: I32, 0..=14;
    max_wait_ms: I32;
    min_bytes: I32;
    max_bytes: I32;
    isolation_level: I8;
    session_id: I32, since(7);
    session_epoch: I32, since(7);
    topics: each! {
        name: String, 0..=12;
        id: ID, since(13);
        partitions: each! {
            index: I32;
            current_leader_epoch: I32, since(9);
            offset: I64;
            last_fetched_epoch: I32, since(12);
            log_start_offset: I64, since(5);
            max_bytes: I32;
            replica_directory_id: ID, since(17), tag 0;
        };
    };
    forgotten: each! { name: String, 0..=12; id: ID, since(13); partitions: Array(&I32); }, since(7);
    rack: String, since(11);
    cluster_id: String, since(12), tag 0;
    replica_state: fields! { id: I32; epoch: I64; }, since(15), tag 1;
};

pub(super) const LIST_OFFSETS: Kind = fields! {
    replica_id: I32;
    isolation_level: I8, since(2);
    topics: each! {
        name: String;
        partitions: each! { index: I32; current_leader_epoch: I32, since(4); timestamp: I64; };
    };
    timeout_ms: I32, since(10);
};

pub(super) const METADATA: Kind = fields! {
    topics: each! { id: ID, since(10); name: String; };
    auto_create: FLAG, since(4);
    with_cluster_operations: FLAG, 8..=10;
    with_topic_operations: FLAG, since(8);
};

pub(super) const FIND_COORDINATOR: Kind = fields! {
    key: String, 0..=3;
    key_type: I8, since(1);
    keys: Array(&String), since(4);
};

pub(super) const API_VERSIONS: Kind = fields! {
    software_name: String, since(3);
    software_version: String, since(3);
};

pub(super) const CREATE_TOPICS: Kind = fields! {
    topics: each! {
        name: String;
        partitions: I32;
        replication_factor: I16;
        assignments: each! { index: I32; brokers: Array(&I32); };
        configs: each! { key: String; value: String; };
    };
    timeout_ms: I32;
    validate_only: FLAG;
};

pub(super) const DELETE_TOPICS: Kind = fields! {
    topics: each! { name: String; id: ID; }, since(6);
    names: Array(&String), 0..=5;
    timeout_ms: I32;
};

pub(super) const DELETE_RECORDS: Kind = fields! {
    topics: each! { name: String; partitions: each! { index: I32; offset: I64; }; };
    timeout_ms: I32;
};

pub(super) const INIT_PRODUCER_ID: Kind = fields! {
    transactional_id: String;
    transaction_timeout_ms: I32;
    producer_id: I64, since(3);
    producer_epoch: I16, since(3);
};

pub(super) const OFFSET_FOR_LEADER_EPOCH: Kind = fields! {
    replica_id: I32, since(3);
    topics: each! {
        name: String;
        partitions: each! { index: I32; current_leader_epoch: I32; leader_epoch: I32; };
    };
};

pub(super) const DESCRIBE_ACLS: Kind = fields! {
    resource_type: I8;
    resource_name: String;
    pattern_type: I8;
    principal: String;
    host: String;
    operation: I8;
    permission_type: I8;
};

pub(super) const CREATE_ACLS: Kind = fields! { acls: Array(&DESCRIBE_ACLS); };

pub(super) const DELETE_ACLS: Kind = fields! { filters: Array(&DESCRIBE_ACLS); };

pub(super) const SASL_HANDSHAKE: Kind = fields! { mechanism: String; };

pub(super) const SASL_AUTHENTICATE: Kind = fields! { token: Bytes; };

pub(super) const DESCRIBE_USERS: Kind = fields! { users: each! { name: String; }; };

pub(super) const ALTER_USERS: Kind = fields! {
    deletions: each! { name: String; mechanism: I8; };
    upsertions: each! { name: String; mechanism: I8; iterations: I32; salt: Bytes; salted: Bytes; };
};

pub(super) const DESCRIBE_CONFIGS: Kind = fields! {
    resources: each! { resource_type: I8; name: String; keys: Array(&String); };
    with_synonyms: FLAG;
    with_documentation: FLAG, since(3);
};

pub(super) const ALTER_CONFIGS: Kind = fields! {
    resources: each! {
        resource_type: I8;
        name: String;
        configs: each! { key: String; value: String; };
    };
    validate_only: FLAG;
};

pub(super) const ALTER_REPLICA_LOG_DIRS: Kind = fields! {
    dirs: each! { path: String; topics: TOPIC_PARTITIONS; };
};

pub(super) const DESCRIBE_CLIENT_QUOTAS: Kind = fields! {
    components: each! { entity_type: String; match_type: I8; name: String; };
    strict: FLAG;
};

pub(super) const ALTER_CLIENT_QUOTAS: Kind = fields! {
    entries: each! {
        entity: each! { entity_type: String; name: String; };
        changes: each! { key: String; value: Fixed(8); remove: FLAG; };
    };
    validate_only: FLAG;
};

pub(super) const DESCRIBE_LOG_DIRS: Kind = fields! { topics: TOPIC_PARTITIONS; };

pub(super) const CREATE_PARTITIONS: Kind = fields! {
    topics: each! { name: String; count: I32; assignments: each! { brokers: Array(&I32); }; };
    timeout_ms: I32;
    validate_only: FLAG;
};

pub(super) const ELECT_LEADERS: Kind = fields! {
    election_type: I8, since(1);
    topics: TOPIC_PARTITIONS;
    timeout_ms: I32;
};

pub(super) const ALTER_PARTITION_REASSIGNMENTS: Kind = fields! {
    timeout_ms: I32;
    allow_replication_factor_change: FLAG, since(1);
    topics: each! { name: String; partitions: each! { index: I32; replicas: Array(&I32); }; };
};

pub(super) const LIST_PARTITION_REASSIGNMENTS: Kind = fields! {
    timeout_ms: I32;
    topics: TOPIC_PARTITIONS;
};

pub(super) const INCREMENTAL_ALTER_CONFIGS: Kind = fields! {
    resources: each! {
        resource_type: I8;
        name: String;
        configs: each! { key: String; operation: I8; value: String; };
    };
    validate_only: FLAG;
};

pub(super) const DESCRIBE_CLUSTER: Kind = fields! {
    with_operations: FLAG;
    endpoint_type: I8, since(1);
    with_fenced_brokers: FLAG, since(2);
};

pub(super) const DESCRIBE_TOPIC_PARTITIONS: Kind = fields! {
    topics: each! { name: String; };
    max_partitions: I32;
    cursor: Optional(&fields! { topic: String; index: I32; });
};

pub(super) const OFFSET_COMMIT: Kind = fields! {
    group: String;
    epoch: I32;
    member: String;
    instance: String, since(7);
    retention_ms: I64, 2..=4;
    topics: each! {
        name: String;
        partitions: each! { index: I32; offset: I64; leader_epoch: I32, since(6); metadata: String; };
    };
};

pub(super) const OFFSET_FETCH: Kind = fields! {
    group: String, 0..=7;
    topics: TOPIC_PARTITIONS, 0..=7;
    groups: each! {
        group: String;
        member: String, since(9);
        epoch: I32, since(9);
        topics: TOPIC_PARTITIONS;
    }, since(8);
    require_stable: FLAG, since(7);
};

pub(super) const JOIN_GROUP: Kind = fields! {
    group: String;
    session_timeout_ms: I32;
    rebalance_timeout_ms: I32, since(1);
    member: String;
    instance: String, since(5);
    protocol_type: String;
    protocols: each! { name: String; metadata: Bytes; };
    reason: String, since(8);
};

pub(super) const HEARTBEAT: Kind = fields! {
    group: String;
    generation: I32;
    member: String;
    instance: String, since(3);
};

pub(super) const LEAVE_GROUP: Kind = fields! {
    group: String;
    member: String, 0..=2;
    members: each! { member: String; instance: String; reason: String, since(5); }, since(3);
};

pub(super) const SYNC_GROUP: Kind = fields! {
    group: String;
    generation: I32;
    member: String;
    instance: String, since(3);
    protocol_type: String, since(5);
    protocol: String, since(5);
    assignments: each! { member: String; assignment: Bytes; };
};

pub(super) const DESCRIBE_GROUPS: Kind = fields! {
    groups: Array(&String);
    with_operations: FLAG, since(3);
};

pub(super) const LIST_GROUPS: Kind = fields! {
    states: Array(&String), since(4);
    types: Array(&String), since(5);
};

pub(super) const DELETE_GROUPS: Kind = fields! { groups: Array(&String); };

pub(super) const OFFSET_DELETE: Kind = fields! {
    group: String;
    topics: each! { name: String; partitions: each! { index: I32; }; };
};

pub(super) const CONSUMER_GROUP_HEARTBEAT: Kind = fields! {
    group: String;
    member: String;
    epoch: I32;
    instance: String;
    rack: String;
    rebalance_timeout_ms: I32;
    topics: Array(&String);
    pattern: String, since(1);
    assignor: String;
    owned: each! { topic: ID; partitions: Array(&I32); };
};

pub(super) const CONSUMER_GROUP_DESCRIBE: Kind = fields! {
    groups: Array(&String);
    with_operations: FLAG;
};

pub(super) const ADD_PARTITIONS_TO_TXN: Kind = fields! {
    transactional_id: String;
    producer_id: I64;
    producer_epoch: I16;
    topics: TOPIC_PARTITIONS;
};

pub(super) const ADD_OFFSETS_TO_TXN: Kind = fields! {
    transactional_id: String;
    producer_id: I64;
    producer_epoch: I16;
    group: String;
};

pub(super) const END_TXN: Kind = fields! {
    transactional_id: String;
    producer_id: I64;
    producer_epoch: I16;
    commit: FLAG;
};

pub(super) const WRITE_TXN_MARKERS: Kind = fields! {
    markers: each! {
        producer_id: I64;
        producer_epoch: I16;
        commit: FLAG;
        topics: TOPIC_PARTITIONS;
        coordinator_epoch: I32;
    };
};

pub(super) const TXN_OFFSET_COMMIT: Kind = fields! {
    transactional_id: String;
    group: String;
    producer_id: I64;
    producer_epoch: I16;
    generation: I32, since(3);
    member: String, since(3);
    instance: String, since(3);
    topics: each! {
        name: String;
        partitions: each! { index: I32; offset: I64; leader_epoch: I32, since(2); metadata: String; };
    };
};

pub(super) const DESCRIBE_PRODUCERS: Kind = fields! { topics: TOPIC_PARTITIONS; };

pub(super) const DESCRIBE_TRANSACTIONS: Kind = fields! { transactional_ids: Array(&String); };

pub(super) const LIST_TRANSACTIONS: Kind = fields! {
    states: Array(&String);
    producer_ids: Array(&I64);
    least_duration_ms: I64, since(1);
};
