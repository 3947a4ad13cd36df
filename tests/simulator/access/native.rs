//! The permissions of the native protocol.

use std::collections::BTreeSet;

use chiplog_core::request::Acks;
use chiplog_core::{ErrorCode, TopicId};

use super::*;
use crate::world::{code, produce_request};

const ANY_PARTITION: PartitionId = PartitionId { topic: TopicId([0; 16]), index: 0 };
/// These concern only their own connection.
const OPEN_TO_ALL: [&str; 4] = ["Unsubscribe", "Credit", "Introduce", "Login"];

#[test]
fn every_request_of_the_schema_has_a_row() {
    let schema = include_str!("../../../net/schema/native.fbs");
    let members = |union: &str| {
        let (_, rest) = schema.split_once(&format!("union {union} {{")).unwrap();
        rest.split_once('}').unwrap().0.split(',').map(str::trim).filter(|it| !it.is_empty())
    };
    let kinds = ["ClientBody", "GroupBody", "TransactionBody"].into_iter().flat_map(members);
    let rows = native_requests::all(ANY_PARTITION).into_iter().map(|(name, ..)| name);
    let known = rows.chain(OPEN_TO_ALL).chain(["Group", "Transaction"]);
    assert_eq!(BTreeSet::from_iter(kinds), BTreeSet::from_iter(known));
}

#[test]
fn every_request_is_refused_without_each_of_its_permissions() {
    for (place, (name, needs, _)) in native_requests::all(ANY_PARTITION).iter().enumerate() {
        assert_needs(name, needs, async |cluster, id| {
            let mut ann = cluster.logged_in(ANNS_LOGIN).await;
            ann.send(ClientMessage::Credit { bytes: 1 << 20 }).await;
            ann.send(native_requests::all(id).remove(place).2).await;
            let reply = format!("{:?}", ann.receive().await.unwrap());
            let is_hidden = *name == "ListGroups" && !reply.contains(r#""g""#);
            (!is_hidden && !reply.contains("AuthorizationFailed"), reply)
        });
    }
}

#[test]
fn each_partition_of_a_write_has_its_own_verdict_in_its_own_place() {
    on_secured(async |cluster, t| {
        let other = cluster.create("other", &[&[1], &[1]], &[]).await;
        cluster.alter_acls(&[rule((Operation::Write, T), true)], &[]).await;
        let batches = [other[0], t, other[1]].map(|id| (id, cluster.batch(b"v", None)));
        let mut ann = cluster.logged_in(ANNS_LOGIN).await;
        let Response::Produce(outcomes) = ann.call(produce_request(Acks::All, &batches)).await
        else {
            panic!()
        };
        let verdicts = outcomes.into_iter().map(|it| (it.partition, code(it.result).err()));
        let refused = Some(ErrorCode::TopicAuthorizationFailed);
        assert_eq!(Vec::from_iter(verdicts), [(other[0], refused), (t, None), (other[1], refused)]);
    });
}

#[test]
fn a_permission_that_is_taken_back_ends_the_writes_and_pushes_of_an_open_connection() {
    on_secured(async |cluster, id| {
        let rules = [Operation::Read, Operation::Write].map(|it| rule((it, T), true));
        cluster.alter_acls(&rules, &[]).await;
        let mut ann = cluster.logged_in(ANNS_LOGIN).await;
        ann.produce(id, cluster.batch(b"v", None)).await.unwrap();
        ann.send(ClientMessage::Credit { bytes: 1 << 20 }).await;
        ann.subscribe(id, 2, 0).await;
        ann.push().await.result.unwrap();

        cluster.alter_acls(&[], &rules).await;
        cluster.write(id, "not for her").await;
        let refused = Some(ErrorCode::TopicAuthorizationFailed);
        assert_eq!(code(ann.push().await.result).err(), refused);
        assert_eq!(code(ann.produce(id, cluster.batch(b"v", None)).await).err(), refused);
    });
}
