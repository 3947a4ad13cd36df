use super::assigned::Member;
use super::*;

const WEEK_S: u64 = 7 * 24 * 3600;

impl Rig {
    /// No time-out fires meanwhile, as if every member kept beating.
    fn sweep_after(&mut self, seconds: u64) -> Vec<String> {
        self.now += Duration::from_secs(seconds);
        self.sweep();
        self.offsets()
    }
}

#[test]
fn g2_offsets_of_a_classic_group_expire_only_if_no_member_can_want_them() {
    let mut rig = Rig::new();
    rig.create("other", 1);
    let members = rig.form(&[None; 2]);
    rig.commit(Some(&members[0]), "t", 1).unwrap();
    rig.commit(Some(&members[0]), "other", 2).unwrap();
    assert_eq!(rig.sweep_after(WEEK_S - 1), ["other=2", "t=1"]);
    assert_eq!(rig.sweep_after(1), ["t=1"]);
    rig.assert_replays_alike();

    rig.commit(Some(&members[0]), "other", 3).unwrap();
    rig.leave(&members[1]).unwrap();
    assert_eq!(
        (rig.sweep_after(WEEK_S), rig.state()),
        (vec!["other=3".into(), "t=1".into()], "PreparingRebalance".into())
    );

    rig.leave(&members[0]).unwrap();
    rig.assert_replays_alike();
    assert_eq!(rig.sweep_after(WEEK_S - 1).len(), 2);
    assert_eq!(rig.sweep_after(1).len(), 0);
    rig.compact();
    assert_eq!((rig.groups.list(), rig.groups.size_bytes, rig.log.len()), (vec![], 0, 0));
}

#[test]
fn g2_offsets_of_an_assigned_group_last_a_whole_retention_after_its_last_member() {
    let (mut rig, mut a) = (Rig::new(), Member::new("a"));
    rig.create("other", 1);
    a.beat(&mut rig).unwrap();
    rig.commit(Some(&a.beat.member), "t", 1).unwrap();
    rig.commit(Some(&a.beat.member), "other", 2).unwrap();
    assert_eq!(rig.sweep_after(WEEK_S), ["t=1"]);
    a.leave(&mut rig, MemberRef::LEAVING);
    assert_eq!(rig.sweep_after(WEEK_S - 1), ["t=1"]);
    rig.assert_replays_alike();
    assert_eq!(rig.sweep_after(0), ["t=1"]);
    assert_eq!(rig.sweep_after(1).len(), 0);
    rig.compact();
    assert_eq!((rig.groups.list(), rig.log.len()), (vec![], 0));
}

#[test]
fn g2_with_no_members_ever_each_offset_ages_from_its_own_commit() {
    let mut rig = Rig::new();
    rig.create("other", 1);
    rig.commit(None, "t", 1).unwrap();
    rig.pass_s(100);
    rig.commit(None, "other", 2).unwrap();
    rig.assert_replays_alike();
    assert_eq!(rig.sweep_after(WEEK_S - 100), ["other=2"]);
}

#[test]
fn d1_offsets_go_with_their_topic_and_none_lands_on_its_namesake() {
    let mut rig = Rig::new();
    let topic_id = Some(rig.view.topic_named("t").unwrap().id);
    rig.commit(None, "t", 5).unwrap();
    rig.delete("t");
    assert_eq!(rig.commit(None, "t", 6), Err(ErrorCode::UnknownTopicOrPartition));
    rig.create("t", 3);
    assert_eq!(rig.offsets().len(), 0);

    let offsets = vec![(first_of("t"), Committed { topic_id, ..Committed::default() })];
    assert_eq!(
        only(rig.call(GroupAction::Commit { member: None, offsets })),
        Err(ErrorCode::UnknownTopicId)
    );
    rig.sweep();
    rig.compact();
    assert_eq!(rig.log.len(), 0);
}

#[test]
fn offsets_are_deleted_unless_their_topic_is_read_and_a_deleted_group_leaves_no_record() {
    let mut rig = Rig::new();
    rig.create("other", 1);
    let delete =
        |rig: &mut Rig, topic| only(rig.call(GroupAction::DeleteOffsets(vec![first_of(topic)])));
    assert_eq!(delete(&mut rig, "t"), Err(ErrorCode::GroupIdNotFound));
    let member = rig.form(&[None]).remove(0);
    rig.commit(Some(&member), "t", 1).unwrap();
    rig.commit(Some(&member), "other", 2).unwrap();
    assert_eq!(
        (delete(&mut rig, "t"), delete(&mut rig, "other")),
        (Err(ErrorCode::GroupSubscribedToTopic), Ok(()))
    );
    assert_eq!(rig.offsets(), ["t=1"]);

    rig.leave(&member).unwrap();
    assert_eq!(rig.call(GroupAction::Delete), Ok(GroupReply::Done));
    assert_eq!(rig.call(GroupAction::Delete), Err(ErrorCode::GroupIdNotFound));
    rig.compact();
    assert_eq!(rig.log.len(), 0);
}

#[test]
fn a_full_coordinator_refuses_new_offsets_and_members_and_still_moves_those_it_has() {
    let mut rig = Rig::new();
    let long = Committed { metadata: "m".repeat(4097), ..Committed::default() };
    let action = GroupAction::Commit { member: None, offsets: vec![(first_of("t"), long)] };
    assert_eq!(only(rig.call(action)), Err(ErrorCode::OffsetMetadataTooLarge));

    rig.create("other", 1);
    rig.commit(None, "t", 1).unwrap();
    rig.groups.size_bytes += MAX_STATE_BYTES;
    assert_eq!(
        (rig.commit(None, "t", 2), rig.commit(None, "other", 2)),
        (Ok(()), Err(ErrorCode::InvalidCommitOffsetSize))
    );
    assert_eq!(Member::new("a").beat(&mut rig), Err(ErrorCode::GroupMaxSizeReached));
}

#[test]
fn d2_an_offset_whose_topic_is_newer_than_the_coordinators_metadata_is_neither_dropped_nor_denied()
{
    let mut rig = Rig::new();
    let older = rig.view.clone();
    rig.create("new", 1);
    rig.commit(None, "new", 5).unwrap();
    let newer = std::mem::replace(&mut rig.view, older);
    rig.fail_over();
    rig.sweep();
    let fetch = GroupAction::Offsets {
        member: None,
        partitions: Some(vec![first_of("new")]),
        must_be_stable: false,
    };
    assert_eq!(rig.call(fetch), Err(ErrorCode::CoordinatorLoadInProgress));
    rig.view = newer;
    assert_eq!(rig.offsets(), ["new=5"]);
}

#[test]
fn a_consumer_with_ids_and_no_epoch_commits_to_an_empty_group() {
    let by_hand = MemberRef { id: "left over".into(), instance: Some("i".into()), epoch: -1 };
    assert_eq!(Rig::new().commit(Some(&by_hand), "t", 1), Ok(()));
}
