use bytes::Bytes;

use super::*;

/// A consumer's subscription to `t`.
const READS_T: &[u8] = b"\0\0\0\0\0\x01\0\x01t";

pub(super) fn join(id: &str, instance: Option<&str>) -> Join {
    Join {
        member: MemberRef { id: id.into(), instance: instance.map(Into::into), epoch: -1 },
        client_id: "c".into(),
        session_timeout: Duration::from_secs(10),
        rebalance_timeout: Duration::from_secs(60),
        protocol_type: "consumer".into(),
        protocols: vec![("range".into(), READS_T.into())],
        ..Join::default()
    }
}

impl Rig {
    pub(super) fn join(&mut self, join: Join) -> Ticket {
        self.begin(GroupAction::Classic(ClassicAction::Join(join)))
    }

    fn rejoin(&mut self, member: &MemberRef) -> Ticket {
        self.join(join(&member.id, member.instance.as_deref()))
    }

    fn joined(&self, ticket: Ticket) -> Joined {
        let Some(Ok(GroupReply::Joined(joined))) = self.reply(ticket) else {
            panic!("{:?}", self.reply(ticket))
        };
        joined
    }

    fn sync(&mut self, member: &MemberRef, all: &[MemberRef]) -> Ticket {
        let assignments = all.iter().map(|it| (it.id.clone(), it.id.clone().into())).collect();
        let sync = SyncRequest { member: member.clone(), assignments, ..SyncRequest::default() };
        self.begin(GroupAction::Classic(ClassicAction::Sync(sync)))
    }

    pub(super) fn heartbeat(&mut self, member: &MemberRef) -> Result<(), ErrorCode> {
        self.call(GroupAction::Classic(ClassicAction::Heartbeat(member.clone()))).map(drop)
    }

    pub(super) fn leave(&mut self, member: &MemberRef) -> Result<(), ErrorCode> {
        only(self.call(GroupAction::Classic(ClassicAction::Leave(vec![member.clone()]))))
    }

    /// Ends a rebalance whose joins have been answered. Each member is assigned its own id.
    fn settle(&mut self, tickets: &[Ticket]) -> Vec<MemberRef> {
        let joined: Vec<_> = tickets.iter().map(|ticket| self.joined(*ticket)).collect();
        let listed = &joined.iter().find(|it| it.member == it.leader).unwrap().members;
        let member = |it: &Joined| {
            let instance = listed.iter().find(|(id, ..)| *id == it.member).unwrap().1.clone();
            MemberRef { id: it.member.clone(), instance, epoch: it.generation }
        };
        let members: Vec<_> = joined.iter().map(member).collect();
        let syncs: Vec<_> = members.iter().rev().map(|it| (self.sync(it, &members), it)).collect();
        for (ticket, member) in syncs {
            let Some(Ok(GroupReply::Synced(synced))) = self.reply(ticket) else { panic!() };
            assert_eq!(synced.assignment, member.id);
        }
        members
    }

    /// The first is the leader, unless some are static.
    pub(super) fn form(&mut self, instances: &[Option<&str>]) -> Vec<MemberRef> {
        let tickets: Vec<_> =
            instances.iter().map(|instance| self.join(join("", *instance))).collect();
        self.pass_s(3);
        self.settle(&tickets)
    }
}

#[test]
fn a_new_group_waits_for_more_members_and_an_invited_one_is_waited_for_too() {
    let mut rig = Rig::new();
    let first = rig.join(join("", None));
    rig.pass_s(2);
    let second = rig.join(join("", None));
    rig.pass_s(2);
    assert_eq!((rig.reply(first), rig.state()), (None, "PreparingRebalance".into()));
    rig.pass_s(1);
    let members = rig.settle(&[first, second]);
    assert_eq!((members[0].epoch, rig.state()), (1, "Stable".into()));
    rig.assert_replays_alike();

    let invited = rig.join(Join { takes_invitation: true, ..join("", None) });
    let Some(Ok(GroupReply::Invited(id))) = rig.reply(invited) else { panic!() };
    assert_eq!(rig.heartbeat(&members[1]), Ok(()));
    let tickets = [rig.rejoin(&members[0]), rig.rejoin(&members[1])];
    assert_eq!(rig.reply(tickets[1]), None);
    let third = rig.join(join(&id, None));
    assert_eq!(
        rig.settle(&[tickets[0], tickets[1], third])[2],
        MemberRef { id, instance: None, epoch: 2 }
    );
}

#[test]
fn a_member_that_is_silent_or_never_joins_or_never_syncs_is_dropped() {
    let mut rig = Rig::new();
    let members = rig.form(&[None; 4]);
    let beat_for = |rig: &mut Rig, members: &[MemberRef], seconds| {
        for _ in 0..seconds {
            members.iter().for_each(|member| _ = rig.heartbeat(member));
            rig.pass_s(1);
        }
    };
    beat_for(&mut rig, &members[..3], 10);
    assert_eq!(rig.heartbeat(&members[3]), Err(ErrorCode::UnknownMemberId));
    assert_eq!(rig.heartbeat(&members[0]), Err(ErrorCode::RebalanceInProgress));

    // Those that wait in a join outlast their sessions.
    let tickets = [rig.rejoin(&members[0]), rig.rejoin(&members[1])];
    beat_for(&mut rig, &members[2..3], 60);
    let members =
        tickets.map(|it| MemberRef { id: rig.joined(it).member, instance: None, epoch: 2 });
    assert_eq!(rig.joined(tickets[0]).members.len(), 2);

    let waiting = rig.sync(&members[1], &[]);
    beat_for(&mut rig, &members[..1], 60);
    assert_eq!(rig.reply(waiting), Some(Err(ErrorCode::RebalanceInProgress)));
    assert_eq!(rig.heartbeat(&members[0]), Err(ErrorCode::UnknownMemberId));
    rig.pass_s(10);
    assert_eq!(rig.state(), "Empty");
    rig.assert_replays_alike();
}

#[test]
fn g1_only_a_member_of_the_current_generation_commits() {
    let mut rig = Rig::new();
    let stranger = MemberRef { id: "x".into(), instance: None, epoch: 1 };
    assert_eq!(rig.commit(Some(&stranger), "t", 1), Err(ErrorCode::GroupIdNotFound));
    let old = rig.form(&[None; 2]);
    assert_eq!(rig.commit(Some(&stranger), "t", 1), Err(ErrorCode::UnknownMemberId));
    assert_eq!(rig.commit(None, "t", 1), Err(ErrorCode::UnknownMemberId));

    rig.leave(&old[1]).unwrap();
    assert_eq!(rig.commit(Some(&old[0]), "t", 2), Ok(()));
    let ticket = rig.rejoin(&old[0]);
    let new = MemberRef { epoch: 2, ..old[0].clone() };
    assert_eq!(rig.commit(Some(&new), "t", 3), Err(ErrorCode::RebalanceInProgress));
    rig.settle(&[ticket]);
    rig.fail_over();
    assert_eq!(rig.commit(Some(&old[0]), "t", 4), Err(ErrorCode::IllegalGeneration));
    assert_eq!(rig.offsets(), ["t=2"]);
    assert_eq!(rig.commit(Some(&new), "t", 5), Ok(()));
}

#[test]
fn a_static_members_next_process_takes_its_place_without_a_rebalance_and_fences_the_last() {
    let mut rig = Rig::new();
    let old = rig.form(&[Some("a"), Some("b")]);
    let ticket = rig.join(join("", Some("a")));
    let joined = rig.joined(ticket);
    assert_eq!((joined.generation, &joined.leader, joined.members.len()), (1, &old[0].id, 0));
    let ticket = rig.join(Join { can_skip_assignment: true, ..join("", Some("a")) });
    let joined = rig.joined(ticket);
    assert!(joined.skip_assignment && joined.leader == joined.member && joined.members.len() == 2);

    rig.assert_replays_alike();
    let new = MemberRef { id: joined.member, ..old[0].clone() };
    let ticket = rig.sync(&new, &[]);
    assert!(
        matches!(rig.reply(ticket), Some(Ok(GroupReply::Synced(it))) if it.assignment == old[0].id)
    );
    assert_eq!(rig.heartbeat(&old[0]), Err(ErrorCode::FencedInstanceId));
    assert_eq!(rig.commit(Some(&old[0]), "t", 1), Err(ErrorCode::FencedInstanceId));
    assert_eq!(rig.heartbeat(&old[1]), Ok(()));

    rig.leave(&MemberRef { id: String::new(), ..old[1].clone() }).unwrap();
    assert_eq!(rig.heartbeat(&new), Err(ErrorCode::RebalanceInProgress));
}

#[test]
fn members_vote_on_a_protocol_of_any_type_and_one_with_none_in_common_is_refused() {
    let mut rig = Rig::new();
    let with = |names: &[&str]| Join {
        protocol_type: "connect".into(),
        protocols: names
            .iter()
            .map(|name| (name.to_string(), Bytes::from(name.to_uppercase())))
            .collect(),
        ..join("", None)
    };
    let tickets = [&["a", "b", "c"][..], &["c", "b", "a"], &["b", "b", "a"]]
        .map(|names| rig.join(with(names)));
    for refused in [with(&["c"]), with(&[]), join("", None)] {
        let ticket = rig.join(refused);
        assert_eq!(rig.reply(ticket), Some(Err(ErrorCode::InconsistentGroupProtocol)));
    }
    rig.pass_s(3);
    assert!(rig.joined(tickets[0]).members.iter().all(|(.., subscription)| subscription == "B"));
    rig.settle(&tickets);
    assert_eq!(rig.describe().assignor, "b");
}

#[test]
fn an_unchanged_follower_is_answered_at_once_and_a_cooperative_one_begins_a_second_round() {
    let mut rig = Rig::new();
    let members = rig.form(&[None; 2]);
    let ticket = rig.rejoin(&members[1]);
    assert_eq!(rig.joined(ticket).generation, 1);
    // As a cooperative consumer does, once it has given a partition up.
    let changed = rig.join(Join {
        protocols: vec![("range".into(), Bytes::new())],
        ..join(&members[1].id, None)
    });
    assert_eq!(
        (rig.reply(changed), rig.heartbeat(&members[0])),
        (None, Err(ErrorCode::RebalanceInProgress))
    );
}

#[test]
fn a_join_past_a_limit_is_refused_and_leaves_nothing_behind() {
    let mut rig = Rig::new();
    let huge = vec![("range".into(), Bytes::from(vec![0; 17 << 20]))];
    for (bad, code) in [
        (
            Join { session_timeout: Duration::from_secs(1), ..join("", None) },
            ErrorCode::InvalidSessionTimeout,
        ),
        (Join { client_id: "c".repeat(2000), ..join("", None) }, ErrorCode::InvalidRequest),
        (Join { protocols: huge, ..join("", None) }, ErrorCode::GroupMaxSizeReached),
        (join("unknown", None), ErrorCode::UnknownMemberId),
    ] {
        let ticket = rig.join(bad);
        assert_eq!(
            (rig.reply(ticket), rig.groups.list(), rig.groups.size_bytes),
            (Some(Err(code)), vec![], 0)
        );
    }
    rig.form(&[None; 8]);
    let ninth = rig.join(join("", None));
    assert_eq!(
        (rig.reply(ninth), rig.state()),
        (Some(Err(ErrorCode::GroupMaxSizeReached)), "Stable".into())
    );
}
