use super::*;

#[test]
fn p5_a_lone_broker_leads_in_a_new_epoch_after_each_restart() {
    let mut cluster = Cluster::with_partition(1, &[]);
    for (epoch, last_stop) in [(1, LastStop::Unclean), (2, LastStop::Clean)] {
        cluster.cut_power();
        cluster.restart(1, last_stop);
        cluster.assert_roles(Some(1), &[1], &[]);
        assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(epoch));
    }
    assert_eq!((cluster.partition().lossy_epoch, cluster.warnings.len()), (None, 0));
}

#[test]
fn p5_a_leader_that_restarts_within_its_session_is_deposed() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.restart(1, LastStop::Unclean);
    cluster.assert_roles(Some(2), &[2, 3], &[]);
    assert_eq!(cluster.partition().leader_epoch, LeaderEpoch(1));
}

#[test]
fn a_repeated_registration_gets_the_same_session_and_changes_nothing() {
    let mut cluster = Cluster::with_partition(3, &[]);
    let (before, profile) =
        (cluster.view.clone(), cluster.view.brokers[&BrokerId(1)].profile.clone());
    let again =
        Command::Register(Registration { profile, last_stop: LastStop::Unclean, replaces: None });
    assert_eq!(cluster.command(again).unwrap(), Answer::Registered(cluster.session(1)));
    assert_eq!(cluster.view, before);
}

#[test]
fn c3_a_second_process_with_the_same_id_is_refused_while_the_first_is_heard() {
    let mut cluster = Cluster::with_partition(3, &[]);
    for _ in 0..2 {
        let refusal = cluster.restart_wiped(1, LastStop::Clean).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::DuplicateBroker);
        cluster.controller = cluster.new_controller();
    }
    cluster.pass(TIMEOUT);
    cluster.assert_roles(Some(1), &[1, 2, 3], &[]);
    cluster.fence(&[1]);
    cluster.restart_wiped(1, LastStop::Clean).unwrap();
}

#[test]
fn c3_a_process_that_was_replaced_is_refused_whatever_it_says() {
    let mut cluster = Cluster::with_partition(3, &[]);
    let session = cluster.session(1);
    let late = [
        Command::Leave(session),
        Command::GiveUp(session, vec![cluster.id()]),
        cluster.proposal(Wish::HandOver(BrokerId(2))),
        cluster.log_report(1, (0, 0)),
    ];
    cluster.restart(1, LastStop::Unclean);
    for command in late {
        assert_eq!(cluster.decide(command).unwrap_err().code, ErrorCode::StaleBrokerEpoch);
    }
    let heartbeat = Heartbeat { session, health: Health::default() };
    let heard = cluster.controller.hear(&cluster.view, heartbeat, cluster.elapsed);
    assert_eq!(heard.unwrap_err().code, ErrorCode::StaleBrokerEpoch);
}

#[test]
fn c3_a_late_registration_of_a_process_that_has_died_does_not_oust_its_successor() {
    let mut cluster = Cluster::with_partition(3, &[]);
    let profile =
        Profile { incarnation: u64::MAX, ..cluster.view.brokers[&BrokerId(1)].profile.clone() };
    let late = Command::Register(Registration::new(profile, LastStop::Clean, &cluster.view));
    cluster.restart(1, LastStop::Unclean);
    assert_eq!(cluster.command(late).unwrap_err().code, ErrorCode::NotController);
    cluster.silence(&[1]);
    cluster.pass(TICK);
    assert_eq!(cluster.standing(1), Standing::Live);
}

#[test]
fn a_broker_that_leaves_is_replaced_and_only_a_registration_brings_it_back() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.command(Command::Leave(cluster.session(1))).unwrap();
    cluster.assert_roles(Some(2), &[2, 3], &[]);
    cluster.pass(TIMEOUT);
    assert_eq!(cluster.standing(1), Standing::Stopped);
    cluster.restart(1, LastStop::Clean);
    assert_eq!(cluster.standing(1), Standing::Live);
}

#[test]
fn d2_a_broker_that_lost_a_directory_is_damaged_until_it_is_back_in_the_isr() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.register(profile(1, &[1, 2, 3]), LastStop::Clean).unwrap();
    assert_eq!(cluster.roles().damaged, []);
    cluster.register(profile(1, &[1, 3]), LastStop::Clean).unwrap();
    cluster.restart(1, LastStop::Clean);
    assert_eq!(cluster.roles().damaged, [BrokerId(1)]);
    cluster.admit(&[1]);
    assert_eq!(cluster.roles().damaged, []);
}

#[test]
fn d2_the_last_undamaged_member_is_refused_without_its_directories() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.fence(&[1, 2, 3]);
    cluster.restart_wiped(1, LastStop::Clean).unwrap();
    cluster.restart_wiped(2, LastStop::Clean).unwrap();
    let refusal = cluster.restart_wiped(3, LastStop::Clean).unwrap_err();
    assert!(refusal.message.contains("unsafe.accept.data.loss"), "{refusal}");
    assert_eq!(cluster.leader(), None);
    cluster.restart(3, LastStop::Clean);
    assert_eq!((cluster.leader(), cluster.is_lossy()), (Some(3), false));
}

#[test]
fn d2_a_lone_replica_that_lost_data_leads_only_by_consent_and_the_loss_is_recorded() {
    let mut cluster = Cluster::with_partition(1, &[]);
    let refusal = cluster.register(profile(1, &[1]), LastStop::Clean).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::PolicyViolation);
    cluster.register(profile(1, &[1]), LastStop::LossAccepted).unwrap();
    assert_eq!((cluster.leader(), cluster.is_lossy(), cluster.warnings.len()), (Some(1), true, 1));
}

#[test]
fn the_feature_level_rises_with_the_last_upgrade_and_then_keeps_older_releases_out() {
    let mut cluster = Cluster::new(2, &[]);
    let next = FeatureLevel(FeatureLevel::LATEST.0 + 1);
    let upgraded = |id| Profile { feature_level: next, ..profile(id, &[1, 2]) };
    cluster.fence(&[2]);
    cluster.register(upgraded(1), LastStop::Clean).unwrap();
    assert_eq!(cluster.view.feature_level, FeatureLevel::LATEST);
    cluster.register(upgraded(2), LastStop::Clean).unwrap();
    assert_eq!(cluster.view.feature_level, next);
    let refusal = cluster.register(profile(3, &[1]), LastStop::Clean).unwrap_err();
    assert_eq!(refusal.code, ErrorCode::UnsupportedVersion);
}
