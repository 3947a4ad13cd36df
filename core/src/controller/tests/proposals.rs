use super::*;

#[test]
fn r7_those_who_leave_the_isr_stay_members_only_while_it_is_below_its_minimum() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.drop_followers(&[3]);
    cluster.assert_roles(Some(1), &[1, 2], &[]);
    cluster.drop_followers(&[1, 2]);
    cluster.assert_roles(Some(1), &[1], &[2]);
    cluster.admit(&[3]);
    cluster.assert_roles(Some(1), &[1, 3], &[]);
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(0));
}

#[test]
fn r5_a_proposal_that_is_repeated_or_overtaken_changes_nothing() {
    let mut cluster = Cluster::with_partition(3, &[]);
    let drop = cluster.proposal(Wish::Drop(vec![BrokerId(3)]));
    let overtaken = cluster.proposal(Wish::HandOver(BrokerId(2)));
    cluster.command(drop.clone()).unwrap();
    cluster.admit(&[3]);
    for late in [drop, overtaken] {
        assert_eq!(cluster.decide(late).unwrap().records, []);
    }
}

#[test]
fn r5_a_proposal_that_comes_twice_in_one_command_raises_the_version_once() {
    let mut cluster = Cluster::with_partition(3, &[]);
    let version = cluster.partition().version;
    let proposal = Proposal { partition: cluster.id(), version, wish: Wish::HandOver(BrokerId(2)) };
    cluster.command(Command::Propose(cluster.session(1), vec![proposal; 2])).unwrap();
    assert_eq!(cluster.partition().version.0, version.0 + 1);
}

#[test]
fn r5_only_the_leader_proposes_and_only_for_a_partition_that_exists() {
    let mut cluster = Cluster::with_partition(3, &[]);
    let by_leader = cluster.proposal(Wish::HandOver(BrokerId(2)));
    let Command::Propose(_, proposals) = by_leader.clone() else { unreachable!() };
    let by_follower = Command::Propose(cluster.session(2), proposals);
    assert_eq!(cluster.decide(by_follower).unwrap().records, []);
    cluster.delete("t").unwrap();
    assert_eq!(cluster.decide(by_leader).unwrap().records, []);
}

#[test]
fn r5_r8_the_refusal_of_a_fenced_broker_raises_the_version_so_no_copy_is_granted_later() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.fence(&[3]);
    let version = cluster.partition().version;
    let admit = cluster.proposal(Wish::Admit(vec![cluster.session(3)]));
    cluster.command(admit.clone()).unwrap();
    assert_eq!(cluster.partition().version.0, version.0 + 1);
    cluster.resume(3, &[]);
    cluster.command(admit).unwrap();
    cluster.assert_roles(Some(1), &[1, 2], &[]);
    cluster.admit(&[3]);
    cluster.assert_roles(Some(1), &[1, 2, 3], &[]);
}

#[test]
fn r8_a_late_proposal_does_not_admit_a_broker_that_has_restarted() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.drop_followers(&[3]);
    let (version, admit) =
        (cluster.partition().version, cluster.proposal(Wish::Admit(vec![cluster.session(3)])));
    cluster.restart(3, LastStop::Unclean);
    assert_eq!(cluster.partition().version, version);
    cluster.command(admit).unwrap();
    cluster.assert_roles(Some(1), &[1, 2], &[]);
}

#[test]
fn r8_a_broker_that_is_stopping_or_holds_no_replica_is_not_admitted() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.register(profile(4, &[1]), LastStop::Clean).unwrap();
    cluster.command(Command::Leave(cluster.session(3))).unwrap();
    cluster.admit(&[3, 4]);
    cluster.assert_roles(Some(1), &[1, 2], &[]);
}

#[test]
fn a_leader_that_is_cut_off_from_healthy_followers_is_the_one_to_go() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.drop_followers(&[2]);
    cluster.drop_followers(&[3]);
    cluster.propose(Wish::StepDown);
    cluster.assert_roles(Some(3), &[3], &[1]);
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(1));
}

#[test]
fn a_leader_that_is_cut_off_stays_if_it_can_go_on_alone_or_its_followers_cannot() {
    let mut cluster = Cluster::with_partition(3, &[("min.insync.replicas", "1")]);
    cluster.drop_followers(&[2, 3]);
    cluster.propose(Wish::StepDown);
    cluster.assert_roles(Some(1), &[1], &[]);

    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.silence(&[3]);
    cluster.pass(TIMEOUT / 2);
    cluster.drop_followers(&[2, 3]);
    cluster.propose(Wish::StepDown);
    cluster.assert_roles(Some(1), &[1], &[2, 3]);
}

#[test]
fn leadership_is_handed_only_to_a_healthy_member_of_the_isr() {
    let mut cluster = Cluster::with_partition(4, &[]);
    cluster.drop_followers(&[4]);
    cluster.resume(3, &[0]);
    for unfit in [3, 4, 9] {
        cluster.propose(Wish::HandOver(BrokerId(unfit)));
        assert_eq!((cluster.leader(), cluster.partition().leader_epoch.0), (Some(1), 0));
    }
    cluster.propose(Wish::HandOver(BrokerId(2)));
    cluster.assert_roles(Some(2), &[1, 2, 3], &[]);
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(1));
}

#[test]
fn r7_lowering_the_minimum_to_the_isr_ends_eligibility_and_raising_it_grants_none() {
    let mut cluster = Cluster::with_partition(3, &[("min.insync.replicas", "3")]);
    cluster.drop_followers(&[2, 3]);
    for (wanted, min_isr, eligible) in [("2", 2, &[2, 3][..]), ("1", 1, &[]), ("9", 3, &[])] {
        cluster.alter(&[("min.insync.replicas", Some(wanted))]).unwrap();
        assert_eq!(cluster.roles().min_isr, min_isr);
        cluster.assert_roles(Some(1), &[1], eligible);
    }
}

#[test]
fn a_replica_that_is_given_up_leaves_the_isr_and_is_not_elected_on_trust() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.give_up(1);
    cluster.assert_roles(Some(2), &[2, 3], &[]);
    cluster.give_up(2);
    cluster.fence(&[3]);
    cluster.assert_roles(None, &[], &[2, 3]);
    let again = Command::GiveUp(cluster.session(2), vec![cluster.id()]);
    assert_eq!(cluster.decide(again).unwrap().records, []);
}

#[test]
fn a_lone_replica_that_is_given_up_stays_the_leader() {
    let mut cluster = Cluster::with_partition(1, &[]);
    cluster.give_up(1);
    cluster.assert_roles(Some(1), &[1], &[]);
}
