use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::*;
use crate::PartitionId;

/// A client that gives up what it loses at its next beat.
#[derive(Clone)]
pub(super) struct Member {
    pub(super) beat: Beat,
    reads: BTreeSet<PartitionId>,
}

impl Member {
    pub(super) fn new(id: &str) -> Self {
        let beat = Beat {
            member: MemberRef { id: id.into(), instance: None, epoch: MemberRef::JOINING },
            rebalance_timeout: Some(Duration::from_secs(60)),
            topics: Some(vec!["t".into()]),
            ..Beat::default()
        };
        Self { beat, reads: BTreeSet::new() }
    }

    fn with_instance(mut self, instance: &str) -> Self {
        self.beat.member.instance = Some(instance.into());
        self
    }

    pub(super) fn beat(&mut self, rig: &mut Rig) -> Result<usize, ErrorCode> {
        let beat = Beat { owned: Some(self.reads.clone()), ..self.beat.clone() };
        let GroupReply::Beat(reply) = rig.call(GroupAction::Beat(beat))? else { panic!() };
        let shares = reply.assigned.iter().flatten();
        self.reads = shares
            .flat_map(|it| {
                it.indexes.iter().map(|index| PartitionId { topic: it.id, index: *index })
            })
            .collect();
        self.beat.member.epoch = reply.epoch;
        Ok(self.reads.len())
    }

    pub(super) fn leave(&mut self, rig: &mut Rig, how: i32) {
        self.beat.member.epoch = how;
        assert_eq!(self.beat(rig), Ok(0));
    }
}

/// How many partitions each has in the end, the fullest first.
fn settle(rig: &mut Rig, members: &mut [Member]) -> Vec<usize> {
    for _ in 0..4 {
        members.iter_mut().for_each(|member| _ = member.beat(rig).unwrap());
    }
    assert_eq!(rig.state(), "Stable");
    let mut counts: Vec<_> = members.iter().map(|member| member.reads.len()).collect();
    counts.sort_by(|a, b| b.cmp(a));
    counts
}

#[test]
fn members_share_the_partitions_and_a_silent_ones_are_taken_over() {
    let (mut rig, mut members) = (Rig::new(), Vec::new());
    for (id, counts) in [("a", &[3][..]), ("b", &[2, 1]), ("c", &[1, 1, 1]), ("d", &[1, 1, 1, 0])] {
        members.push(Member::new(id));
        assert_eq!(settle(&mut rig, &mut members), counts);
        rig.assert_replays_alike();
    }
    for _ in 0..9 {
        rig.pass_s(5);
        settle(&mut rig, &mut members[1..]);
    }
    assert_eq!(settle(&mut rig, &mut members[1..]), [1, 1, 1]);
    assert_eq!(members[0].beat(&mut rig), Err(ErrorCode::UnknownMemberId));
    assert_eq!(rig.commit(Some(&members[0].beat.member), "t", 1), Err(ErrorCode::UnknownMemberId));
}

#[test]
fn a_partition_moves_only_once_it_is_given_up_and_a_member_that_clings_to_it_is_dropped() {
    let (mut rig, mut a, mut b) = (Rig::new(), Member::new("a"), Member::new("b"));
    assert_eq!((a.beat(&mut rig), b.beat(&mut rig)), (Ok(3), Ok(0)));
    for _ in 0..6 {
        assert_eq!((a.clone().beat(&mut rig), b.beat(&mut rig)), (Ok(2), Ok(0)));
        assert_eq!(rig.commit(Some(&a.beat.member), "t", 1), Ok(()));
        rig.pass_s(10);
    }
    assert_eq!((a.beat(&mut rig), b.beat(&mut rig)), (Err(ErrorCode::UnknownMemberId), Ok(3)));
}

#[test]
fn g1_a_member_may_miss_one_reply_and_commits_only_in_its_current_epoch() {
    let (mut rig, mut members) = (Rig::new(), [Member::new("a"), Member::new("b")]);
    settle(&mut rig, &mut members);
    let [mut a, mut b] = members;
    b.leave(&mut rig, MemberRef::LEAVING);
    let old = a.clone();
    assert_eq!(old.clone().beat(&mut rig), Ok(3));
    assert_eq!(rig.commit(Some(&old.beat.member), "t", 1), Err(ErrorCode::StaleMemberEpoch));
    assert_eq!(a.beat(&mut rig), Ok(3));

    rig.change(metadata::Record::AddPartitions {
        topic: rig.view.topic_named("t").unwrap().id,
        partitions: rig.view.topic_named("t").unwrap().partitions.clone(),
    });
    assert_eq!(a.beat(&mut rig), Ok(6));
    assert_eq!(old.clone().beat(&mut rig), Err(ErrorCode::FencedMemberEpoch));
}

#[test]
fn a_static_members_partitions_wait_for_its_next_process() {
    let mut rig = Rig::new();
    let mut members = [Member::new("a").with_instance("i"), Member::new("b")];
    settle(&mut rig, &mut members);
    let (before, mut next) = (members[0].clone(), Member::new("c").with_instance("i"));
    assert_eq!(next.beat(&mut rig), Err(ErrorCode::UnreleasedInstanceId));
    members[0].leave(&mut rig, MemberRef::AWAY);
    assert_eq!(members[1].beat(&mut rig), Ok(1));
    rig.assert_replays_alike();

    next.beat(&mut rig).unwrap();
    assert_eq!((&next.reads, next.beat.member.epoch), (&before.reads, before.beat.member.epoch));
    assert_eq!(before.clone().beat(&mut rig), Err(ErrorCode::FencedInstanceId));
    rig.assert_replays_alike();
}

#[test]
fn an_operator_removes_a_static_member_by_its_instance() {
    let (mut rig, mut a) = (Rig::new(), Member::new("a").with_instance("i"));
    a.beat(&mut rig).unwrap();
    assert_eq!(rig.leave(&MemberRef { id: String::new(), ..a.beat.member.clone() }), Ok(()));
    assert_eq!(a.beat(&mut rig), Err(ErrorCode::UnknownMemberId));
}

#[test]
fn a_pattern_follows_the_topics_whose_whole_names_match() {
    let (mut rig, mut a) = (Rig::new(), Member::new("a"));
    a.beat.topics = None;
    for bad in ["(", "t)|(x", "(a{999}){999}"] {
        a.beat.pattern = Some(bad.into());
        assert_eq!(a.beat(&mut rig), Err(ErrorCode::InvalidRegularExpression));
    }
    a.beat.pattern = Some(r"t|orders-\d+|__.*".into());
    assert_eq!(a.beat(&mut rig), Ok(3));
    for name in ["orders-1", "orders-1x", "tt", OFFSETS_TOPIC] {
        rig.create(name, 2);
    }
    assert_eq!(a.beat(&mut rig), Ok(5));
    rig.delete("t");
    assert_eq!(settle(&mut rig, &mut [a]), [2]);
}

#[test]
fn a_group_changes_its_protocol_only_while_it_is_empty_and_keeps_its_offsets() {
    let (mut rig, mut a) = (Rig::new(), Member::new("a"));
    let classic = rig.form(&[None]).remove(0);
    rig.commit(Some(&classic), "t", 7).unwrap();
    assert_eq!(a.beat(&mut rig), Err(ErrorCode::GroupIdNotFound));
    rig.leave(&classic).unwrap();
    assert_eq!(a.beat(&mut rig), Ok(3));
    rig.assert_replays_alike();

    let ticket = rig.join(classic::join("", None));
    assert_eq!(rig.reply(ticket), Some(Err(ErrorCode::InconsistentGroupProtocol)));
    assert_eq!(rig.call(GroupAction::Delete), Err(ErrorCode::NonEmptyGroup));
    a.leave(&mut rig, MemberRef::LEAVING);
    rig.form(&[None]);
    rig.assert_replays_alike();
    assert_eq!(rig.offsets(), ["t=7"]);
}

/// A step whose records are stored only in part is never answered.
#[test]
fn g2_through_lost_replies_torn_steps_and_failovers_no_partition_has_two_readers() {
    for seed in 0..100 {
        let (mut rig, mut rng, mut members) =
            (Rig::new(), StdRng::seed_from_u64(seed), Vec::<Member>::new());
        rig.create("u", 7);
        for turn in 0..100 {
            if members.is_empty() || (members.len() < 4 && rng.random_ratio(1, 6)) {
                let new = Member::new(&format!("m{turn}"));
                members.push(if turn % 2 == 0 {
                    new.with_instance(&format!("i{turn}"))
                } else {
                    new
                });
            }
            let (place, stored) = (rng.random_range(0..members.len()), rig.log.len());
            let member = &mut members[place];
            if rng.random_ratio(1, 8) {
                member.beat.topics = Some(
                    ["t", "u"][rng.random_range(0..2)..].iter().map(|it| it.to_string()).collect(),
                );
            }
            let mut after = member.clone();
            let outcome = after.beat(&mut rig);
            match (outcome, rng.random_range(0..12)) {
                (Err(_), _) => (member.beat.member.epoch, member.reads) = Default::default(),
                (Ok(_), 0) => {}
                (Ok(_), 1) => {
                    rig.log.truncate(rng.random_range(stored..=rig.log.len()));
                    rig.compact();
                    rig.fail_over();
                }
                (Ok(_), 2) if after.beat.member.instance.is_some() => {
                    after.leave(&mut rig, MemberRef::AWAY);
                    (after.beat.member.id, after.beat.member.epoch) = (format!("n{turn}"), 0);
                    *member = after;
                }
                (Ok(_), 2) => members.remove(place).leave(&mut rig, MemberRef::LEAVING),
                (Ok(_), _) => *member = after,
            }
            let all: Vec<_> = members.iter().flat_map(|member| &member.reads).collect();
            assert_eq!(BTreeSet::from_iter(&all).len(), all.len(), "seed {seed}");
        }
        members.push(Member::new("last"));
        for member in &mut members {
            member.beat.topics = Some(vec!["t".into(), "u".into()]);
            if member.beat(&mut rig).is_err() {
                (member.beat.member.epoch, member.reads) = Default::default();
            }
        }
        let counts = settle(&mut rig, &mut members);
        assert!(
            counts.iter().sum::<usize>() == 10 && counts[0] - counts[counts.len() - 1] <= 1,
            "seed {seed}"
        );
        rig.assert_replays_alike();
    }
}
