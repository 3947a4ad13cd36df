//! The groups' part of the fuzz target for batches. An input's parts are keys and values in turn.

use std::time::Duration;

use chiplog_fuzz_harness::{join_parts, parts, within_memory};

use super::record::*;
use super::{Groups, Step, Ticket};
use crate::metadata::View;
use crate::request::{Committed, GroupAction, GroupRequest, NamedPartition};
use crate::settings::BrokerSettings;
use crate::{PartitionId, Timestamp, TopicId};

const NOW: Timestamp = Timestamp(1_700_000_000_000);

pub(crate) fn samples() -> Vec<Vec<u8>> {
    let (member, text) = (|| "m".to_owned(), || Some("x".to_owned()));
    let partitions =
        Partitions::from([0, 1].map(|index| PartitionId { topic: TopicId([1; 16]), index }));
    let classic = StoredClassic {
        protocol_type: "consumer".into(),
        generation: 3,
        protocol: text(),
        leader: Some(member()),
        since: NOW,
        members: vec![(
            member(),
            ClassicProfile { instance: text(), ..Default::default() },
            (&b"\0\0\0\0\0\x01\0\x01t"[..]).into(),
        )],
    };
    let profile = Profile {
        instance: text(),
        topics: ["t".into()].into(),
        pattern: text(),
        ..Default::default()
    };
    let current = Current { epoch: 2, assigned: partitions.clone(), ..Default::default() };
    let consumer = [
        ConsumerChange::Profile(member(), Some(profile)),
        ConsumerChange::Epoch(Some((2, 9))),
        ConsumerChange::Target(member(), Some(partitions)),
        ConsumerChange::TargetEpoch(Some(2)),
        ConsumerChange::Current(member(), Some(current)),
        ConsumerChange::Target("gone".into(), None),
    ];
    let offset = Change::Offset(
        NamedPartition { topic: "t".into(), index: 1 },
        Some(StoredOffset { committed: Committed::default(), time: NOW }),
    );
    let encode = |change| {
        let (key, value) = Record { group: "g".into(), change }.encode();
        [key, value.unwrap_or_default()]
    };
    [vec![Change::Classic(Some(classic)), offset], consumer.map(Change::Consumer).into()]
        .map(|changes| join_parts(&Vec::from_iter(changes.into_iter().flat_map(encode))))
        .into()
}

pub(crate) fn check(input: &[u8]) -> bool {
    let (mut groups, mut is_accepted) = (Groups::default(), true);
    for pair in parts(input).chunks(2) {
        let value = pair.get(1).copied().filter(|value| !value.is_empty());
        match within_memory(4096 + 100 * input.len(), || Record::decode(pair[0], value)) {
            Ok(record) => {
                let (key, value) = record.encode();
                let again = Record::decode(&key, value.as_deref()).unwrap();
                assert_eq!(again.encode(), (key, value));
                groups.replay(record, NOW);
            }
            Err(_) => is_accepted = false,
        }
    }
    take_over(groups);
    is_accepted
}

/// What a new coordinator does with the groups that it has read, until their sessions end.
fn take_over(mut groups: Groups) {
    thread_local!(static SETTINGS: BrokerSettings = BrokerSettings::from_pairs(&[]).unwrap());
    SETTINGS.with(|settings| {
        let view = View::default();
        let step_at = |now| Step::new(&settings.groups, (&view, 1), now, NOW);
        groups.resume(&mut step_at(Duration::ZERO));
        for group in groups.ids() {
            let mut step = step_at(Duration::ZERO);
            let request = GroupRequest { group, action: GroupAction::Describe };
            groups.handle(Ticket(1), request, &mut step);
            assert_eq!(step.replies.len(), 1);
        }
        for _ in 0..100 {
            let Some(alarm) = groups.next_alarm() else { break };
            groups.wake(&mut step_at(alarm));
        }
        groups.ids().iter().for_each(|id| groups.sweep(id, &mut step_at(Duration::ZERO)));
    });
}
