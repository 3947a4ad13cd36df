use super::*;

#[test]
fn a_silent_leader_is_fenced_at_the_time_out_and_replaced_in_the_same_decision() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.silence(&[1]);
    cluster.pass(TIMEOUT - TICK);
    assert_eq!(cluster.standing(1), Standing::Live);
    cluster.pass(TICK);
    assert_eq!(cluster.standing(1), Standing::Fenced);
    cluster.assert_roles(Some(2), &[2, 3], &[]);
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(1));

    cluster.resume(1, &[]);
    assert_eq!(cluster.standing(1), Standing::Live);
    cluster.assert_roles(Some(2), &[2, 3], &[]);
}

#[test]
fn c3_a_controller_that_was_paused_fences_nobody_for_that_time() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.pass(TIMEOUT);
    cluster.silence(&[1, 2, 3]);
    cluster.elapsed += 100 * TIMEOUT;
    cluster.pass(TIMEOUT / 2);
    assert_eq!(cluster.view.live_brokers().count(), 3);
    cluster.pass(TIMEOUT / 2);
    assert_eq!(cluster.view.live_brokers().count(), 0);
}

#[test]
fn a_time_that_was_read_before_the_last_one_is_not_counted_twice() {
    let mut cluster = Cluster::with_partition(1, &[]);
    for _ in 0..100 {
        for now in [TICK, Duration::ZERO] {
            assert_eq!(cluster.controller.tick(&cluster.view, now).records, []);
        }
    }
}

#[test]
fn c3_a_new_controller_gives_the_live_a_fresh_session_and_leaves_the_fenced_fenced() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.fence(&[3]);
    cluster.silence(&[1]);
    cluster.pass(TIMEOUT - TICK);
    cluster.controller = cluster.new_controller();
    cluster.pass(TIMEOUT - TICK);
    assert_eq!([1, 3].map(|id| cluster.standing(id)), [Standing::Live, Standing::Fenced]);
    cluster.pass(TICK);
    cluster.assert_roles(Some(2), &[2], &[1]);
}

#[test]
fn a_broker_that_is_known_to_be_gone_is_fenced_at_once_but_not_its_successor() {
    let mut cluster = Cluster::with_partition(3, &[]);
    let old = cluster.session(1);
    cluster.silence(&[1]);
    cluster.controller.note_gone(&cluster.view, old);
    cluster.pass(TICK);
    assert_eq!(cluster.leader(), Some(2));

    cluster.restart(1, LastStop::Unclean);
    cluster.silence(&[1]);
    cluster.controller.note_gone(&cluster.view, old);
    cluster.pass(TICK);
    assert_eq!(cluster.standing(1), Standing::Live);
}

#[test]
fn r7_brokers_that_died_together_stay_members_together() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.cut_power();
    let early = cluster.register(profile(1, &[1, 2]), LastStop::Unclean);
    assert_eq!(early.unwrap_err().code, ErrorCode::NotController);
    cluster.pass(TIMEOUT - TICK);
    cluster.assert_roles(Some(1), &[1, 2, 3], &[]);
    cluster.pass(TICK);
    cluster.assert_roles(None, &[], &[1, 2, 3]);
}

#[test]
fn a_fencing_that_was_not_committed_is_decided_again() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.silence(&[1]);
    cluster.controller.note_gone(&cluster.view, cluster.session(1));
    assert_ne!(cluster.controller.tick(&cluster.view, cluster.elapsed).records, []);
    cluster.pass(TICK);
    cluster.assert_roles(Some(2), &[2, 3], &[]);
}

#[test]
fn a_leader_is_replaced_when_its_own_shard_is_stuck() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.resume(1, &[1, 2, 3]);
    assert_eq!(cluster.leader(), Some(1));
    cluster.resume(1, &[0]);
    cluster.assert_roles(Some(2), &[2, 3], &[]);
}

#[test]
fn a_stuck_leader_stays_until_a_healthy_member_of_the_isr_can_take_over() {
    let mut cluster = Cluster::with_partition(3, &[]);
    [3, 2, 1].into_iter().for_each(|id| cluster.resume(id, &[0]));
    cluster.pass(TIMEOUT);
    assert_eq!(cluster.leader(), Some(1));
    cluster.resume(3, &[]);
    cluster.assert_roles(Some(3), &[2, 3], &[]);
}

#[test]
fn a_successor_that_is_heard_is_preferred_to_one_that_is_about_to_be_fenced() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.silence(&[2]);
    cluster.pass(TIMEOUT * 3 / 4);
    cluster.resume(1, &[0]);
    assert_eq!(cluster.leader(), Some(3));
}
