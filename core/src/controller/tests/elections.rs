use super::*;

const UNCLEAN: (&str, &str) = ("unclean.leader.election.enable", "true");

/// Broker 3 is live and stale. The members, 1 and 2, are fenced.
fn with_only_a_stale_replica(configs: &[(&str, &str)]) -> Cluster {
    let mut cluster = Cluster::with_partition(3, configs);
    cluster.drop_followers(&[3]);
    cluster.fence(&[1, 2]);
    cluster.assert_roles(None, &[], &[1, 2]);
    cluster
}

/// All three are members, and these have come back.
fn after_a_power_cut(syncs: bool, restarted: &[i32]) -> Cluster {
    let mut cluster = Cluster { syncs, ..Cluster::with_partition(3, &[]) };
    cluster.cut_power();
    cluster.pass(TIMEOUT);
    restarted.iter().for_each(|id| cluster.restart(*id, LastStop::Unclean));
    cluster
}

impl Cluster {
    /// `id` repeats its report, and nobody is elected until all of the patience has run out.
    #[track_caller]
    fn assert_waits(&mut self, id: i32, log: (i32, i64)) {
        for wait in [PATIENCE - TICK, TICK] {
            self.report(id, log);
            assert_eq!(self.leader(), None);
            self.pass(wait);
        }
        self.report(id, log);
    }
}

#[test]
fn r2_a_stale_replica_is_never_elected_and_a_member_that_returns_is_at_once() {
    for has_restarted in [false, true] {
        let mut cluster = with_only_a_stale_replica(&[]);
        cluster.assert_waits(3, (0, 5));
        assert_eq!(cluster.leader(), None);
        match has_restarted {
            true => cluster.restart(2, LastStop::Clean),
            false => cluster.resume(2, &[]),
        }
        cluster.assert_roles(Some(2), &[2], &[1]);
        assert_eq!(cluster.partition().lossy_epoch, None);
    }
}

#[test]
fn r2_an_unclean_election_is_recorded_and_warned_of_and_the_record_outlasts_the_epoch() {
    let mut cluster = with_only_a_stale_replica(&[]);
    cluster.report(3, (0, 5));
    cluster.alter(&[(UNCLEAN.0, Some("true"))]).unwrap();
    assert_eq!((&*numbers(&cluster.roles().isr), cluster.is_lossy()), (&[3][..], true));
    assert!(cluster.warnings[0].contains("t-0") && cluster.warnings[0].contains(UNCLEAN.0));

    let lossy_epoch = cluster.partition().lossy_epoch;
    cluster.restart(3, LastStop::Clean);
    assert_eq!((cluster.leader(), cluster.is_lossy()), (Some(3), false));
    assert_eq!(cluster.partition().lossy_epoch, lossy_epoch);
}

#[test]
fn r2_an_unclean_election_waits_a_while_for_every_live_replica() {
    let mut cluster = Cluster::with_partition(4, &[UNCLEAN]);
    cluster.drop_followers(&[3, 4]);
    cluster.fence(&[1, 2]);
    cluster.assert_waits(4, (0, 5));
    assert_eq!(cluster.leader(), Some(4));
}

/// Broker 1 would serve again what broker 3 lacks, and 3 would then lose it a second time.
#[test]
fn r2_leadership_does_not_pass_unremarked_between_logs_that_an_unclean_election_set_apart() {
    let mut cluster = with_only_a_stale_replica(&[UNCLEAN]);
    cluster.report(3, (0, 5));
    for (dies, returns, end) in [(3, 1, 9), (1, 3, 5)] {
        cluster.fence(&[dies]);
        cluster.resume(returns, &[]);
        cluster.report(returns, (0, end));
        assert_eq!((cluster.leader(), cluster.is_lossy()), (Some(returns), true));
    }
}

#[test]
fn r7_in_every_restart_order_a_topic_that_syncs_elects_the_better_of_the_first_two() {
    let log = |id| [(0, 9), (1, 5), (1, 7)][id as usize - 1];
    for (first, second) in [(1, 2), (1, 3), (2, 1), (2, 3), (3, 1), (3, 2)] {
        let mut cluster = after_a_power_cut(true, &[first]);
        cluster.report(first, log(first));
        cluster.restart(second, LastStop::Unclean);
        assert_eq!(cluster.leader(), None);
        cluster.report(second, log(second));
        cluster.restart(6 - first - second, LastStop::Unclean);
        assert_eq!(cluster.leader(), Some(first.max(second)));
        assert_eq!((cluster.partition().lossy_epoch, cluster.warnings.len()), (None, 0));
    }
}

#[test]
fn r7_in_every_restart_order_a_topic_that_does_not_sync_waits_for_all_and_elects_the_longest() {
    let log = |id| (0, [5, 9, 7][id as usize - 1]);
    for order in [[1, 2, 3], [1, 3, 2], [2, 1, 3], [2, 3, 1], [3, 1, 2], [3, 2, 1]] {
        let mut cluster = after_a_power_cut(false, &[]);
        for id in order {
            assert_eq!(cluster.leader(), None);
            cluster.restart(id, LastStop::Unclean);
            cluster.report(id, log(id));
            cluster.pass(PATIENCE);
            cluster.report(id, log(id));
        }
        assert_eq!((cluster.leader(), cluster.is_lossy()), (Some(2), true));
    }
}

#[test]
fn r7_brokers_that_all_return_within_the_time_out_need_not_wait_for_it() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.cut_power();
    for id in [3, 1] {
        cluster.register(profile(id, &[1, 2]), LastStop::Unclean).unwrap_err();
    }
    [2, 3, 1].into_iter().for_each(|id| cluster.restart(id, LastStop::Unclean));
    assert_eq!(numbers(&cluster.roles().crashed), [1, 2, 3]);
    [3, 1].into_iter().for_each(|id| cluster.report(id, (0, 5)));
    cluster.assert_roles(Some(1), &[1], &[2, 3]);
}

#[test]
fn r7_one_crashed_member_that_syncs_is_elected_with_a_warning_after_a_wait() {
    let mut cluster = after_a_power_cut(true, &[2]);
    cluster.assert_waits(2, (0, 5));
    assert_eq!((cluster.leader(), cluster.is_lossy(), cluster.warnings.len()), (Some(2), true, 1));
}

#[test]
fn r7_a_crash_is_remembered_through_a_clean_restart_and_an_intact_member_wins() {
    let mut cluster = after_a_power_cut(true, &[1]);
    cluster.restart(1, LastStop::Clean);
    cluster.report(1, (0, 9));
    assert_eq!((cluster.leader(), numbers(&cluster.roles().crashed)), (None, vec![1]));
    cluster.restart(3, LastStop::Clean);
    assert_eq!((cluster.leader(), cluster.is_lossy()), (Some(3), false));
    cluster.admit(&[1]);
    assert_eq!(cluster.roles().crashed, []);
}

#[test]
fn r7_a_damaged_member_starts_no_wait_and_loses_to_a_shorter_undamaged_one() {
    let mut cluster = with_only_a_stale_replica(&[]);
    cluster.restart(1, LastStop::LossAccepted);
    cluster.assert_waits(1, (0, 9));
    cluster.restart(2, LastStop::Unclean);
    assert_eq!(cluster.leader(), None);
    cluster.report(2, (0, 5));
    assert_eq!((cluster.leader(), cluster.is_lossy()), (Some(2), true));
}

#[test]
fn r7_once_the_loss_of_every_member_is_accepted_the_longest_log_of_any_replica_wins() {
    for stale_replica_reports in [true, false] {
        let mut cluster = with_only_a_stale_replica(&[]);
        cluster.restart_wiped(1, LastStop::Clean).unwrap();
        cluster.restart_wiped(2, LastStop::LossAccepted).unwrap();
        cluster.report(1, (0, 0));
        cluster.report(2, (0, 1));
        match stale_replica_reports {
            true => cluster.report(3, (0, 5)),
            false => cluster.assert_waits(2, (0, 1)),
        }
        let longest = if stale_replica_reports { 3 } else { 2 };
        assert_eq!((cluster.leader(), cluster.is_lossy()), (Some(longest), true));
    }
}

#[test]
fn a_report_no_longer_counts_once_its_sender_restarts_is_fenced_or_gives_up() {
    let mishaps: [fn(&mut Cluster); 3] =
        [|c| c.restart(1, LastStop::Unclean), |c| c.fence(&[1]), |c| c.give_up(1)];
    for mishap in mishaps {
        let mut cluster = after_a_power_cut(true, &[1, 2]);
        cluster.report(1, (0, 9));
        mishap(&mut cluster);
        cluster.report(2, (0, 5));
        assert_eq!(cluster.leader(), None);
    }
}

#[test]
fn a_report_from_an_earlier_election_does_not_count() {
    let mut cluster = after_a_power_cut(true, &[1, 2, 3]);
    let late = cluster.log_report(3, (0, 5));
    [3, 1].into_iter().for_each(|id| cluster.report(id, (0, 5)));
    cluster.restart(1, LastStop::Unclean);
    cluster.report(1, (0, 5));
    cluster.command(late).unwrap();
    assert_eq!(cluster.leader(), None);
}
