//! One partition's move, and brokers that are drained.

use super::*;
use crate::metadata::Duty;
use crate::request::{Destination, MoveOrder};

impl Cluster {
    /// Of five brokers, with a partition on the first three.
    fn with_spares() -> Self {
        let mut cluster = Self::new(5, &[]);
        cluster
            .create(CreateTopic { assignment: assignment(&[&[1, 2, 3]]), ..topic("t", 1) })
            .unwrap();
        cluster
    }

    pub(super) fn order(&mut self, order: MoveOrder) -> Result<Answer, Refusal> {
        self.call(ControlRequest::Move(order))
    }

    fn move_to(&mut self, brokers: &[i32]) -> Result<Answer, Refusal> {
        let brokers = assignment(&[brokers]).remove(0);
        self.order(MoveOrder::Assign(vec![Destination { topic: "t".into(), index: 0, brokers }]))
    }

    pub(super) fn set_duty(&mut self, id: i32, duty: Duty) -> Result<Answer, Refusal> {
        self.call(ControlRequest::SetDuty { broker: BrokerId(id), duty })
    }

    fn replicas(&self) -> Vec<i32> {
        self.partition().replicas.iter().map(|id| id.0).collect()
    }

    fn hand_over(&mut self) {
        self.propose(Wish::HandOver(self.roles().successor.unwrap()));
    }
}

#[test]
fn r10_an_old_replica_goes_only_once_every_new_one_is_in_sync_and_then_in_a_new_epoch() {
    let mut cluster = Cluster::with_spares();
    cluster.move_to(&[1, 4, 5]).unwrap();
    cluster.admit(&[4]);
    assert_eq!(
        (cluster.replicas(), cluster.partition().leader_epoch),
        (vec![1, 2, 3, 4, 5], LeaderEpoch(0))
    );
    cluster.admit(&[5]);
    assert_eq!(
        (cluster.replicas(), cluster.partition().leader_epoch),
        (vec![1, 4, 5], LeaderEpoch(1))
    );
    cluster.assert_roles(Some(1), &[1, 4, 5], &[]);
    assert_eq!(cluster.partition().moving, None);
}

#[test]
fn r10_a_leader_that_moves_away_hands_over_first() {
    let mut cluster = Cluster::with_spares();
    cluster.move_to(&[4, 2, 3]).unwrap();
    assert_eq!(cluster.roles().successor, None);
    cluster.admit(&[4]);
    cluster.assert_roles(Some(1), &[1, 2, 3, 4], &[]);
    cluster.hand_over();
    cluster.assert_roles(Some(4), &[2, 3, 4], &[]);
    assert_eq!(
        (cluster.replicas(), cluster.partition().leader_epoch),
        (vec![4, 2, 3], LeaderEpoch(1))
    );
}

#[test]
fn r10_neither_a_move_nor_its_cancelling_leaves_fewer_in_sync_than_the_minimum() {
    let mut cluster = Cluster::with_spares();
    cluster.move_to(&[1, 4, 5]).unwrap();
    cluster.admit(&[4]);
    cluster.drop_followers(&[2, 3]);
    cluster.move_to(&[]).unwrap();
    cluster.assert_roles(Some(1), &[1, 4], &[]);
    cluster.admit(&[3]);
    assert_eq!(cluster.replicas(), [1, 2, 3]);
    cluster.assert_roles(Some(1), &[1, 3], &[]);
}

#[test]
fn r10_a_replica_that_is_added_again_is_another_replica() {
    let mut cluster = Cluster::with_spares();
    let before = cluster.partition().joined(BrokerId(3));
    cluster.move_to(&[1, 2]).unwrap();
    assert_eq!(cluster.partition().joined(BrokerId(3)), None);
    cluster.move_to(&[1, 2, 3]).unwrap();
    assert!(cluster.partition().joined(BrokerId(3)) > before);
    cluster.assert_roles(Some(1), &[1, 2], &[]);
}

#[test]
fn r10_the_last_sound_copy_stays_until_another_is_mended() {
    let mut cluster = Cluster::with_partition(2, &[]);
    let mending = |is| Command::SetMending(cluster.session(2), vec![(cluster.id(), is)]);
    let (damaged, mended) = (mending(true), mending(false));
    cluster.command(damaged).unwrap();
    cluster.move_to(&[2]).unwrap();
    assert_eq!((cluster.replicas(), cluster.roles().successor), (vec![1, 2], None));
    cluster.command(mended).unwrap();
    cluster.admit(&[2]);
    cluster.hand_over();
    assert_eq!(cluster.replicas(), [2]);
}

#[test]
fn raising_the_replication_factor_raises_the_minimum_only_once_it_can_be_met() {
    let mut cluster = Cluster::new(3, &[]);
    cluster.create(CreateTopic { replication_factor: Some(1), ..topic("t", 1) }).unwrap();
    cluster.order(MoveOrder::SetFactor { topic: "t".into(), factor: 3 }).unwrap();
    assert!(!cluster.roles().is_below_minimum() && !cluster.partition().is_under_replicated());
    cluster.admit(&[1, 2, 3]);
    assert_eq!((cluster.replicas().len(), cluster.roles().min_isr), (3, 2));

    cluster.drop_followers(&[2]);
    cluster.order(MoveOrder::SetFactor { topic: "t".into(), factor: 2 }).unwrap();
    assert_eq!((cluster.replicas(), cluster.roles().min_isr), (vec![1, 3], 1));
    assert!(!cluster.partition().is_pinned);
}

#[test]
fn a_bad_order_starts_nothing_and_names_its_fault() {
    let mut cluster = Cluster::with_spares();
    cluster.set_duty(5, Duty::Leaving).unwrap();
    cluster.set_duty(4, Duty::Drained).unwrap();
    for (brokers, fault) in
        [(&[1, 9], "does not exist"), (&[4, 4], "twice"), (&[1, 5], "decommissioned")]
    {
        assert!(cluster.move_to(brokers).unwrap_err().message.contains(fault), "{fault}");
    }
    for (factor, fault) in [(0, "at least 1"), (4, "fewer than 4"), (5, "number of brokers")] {
        let refusal =
            cluster.order(MoveOrder::SetFactor { topic: "t".into(), factor }).unwrap_err();
        assert!(refusal.message.contains(fault), "{refusal}");
    }
    assert_eq!(cluster.replicas(), [1, 2, 3]);
    cluster.set_duty(4, Duty::Leaving).unwrap();
    assert!(cluster.set_duty(3, Duty::Leaving).unwrap_err().message.contains("topic t has more"));
}

#[test]
fn a_drained_broker_leads_only_if_no_other_can_even_after_a_restart() {
    let mut cluster = Cluster::with_partition(3, &[("min.insync.replicas", "1")]);
    cluster.set_duty(1, Duty::Drained).unwrap();
    cluster.hand_over();
    cluster.restart(1, LastStop::Clean);
    cluster.admit(&[1]);
    cluster.fence(&[2]);
    cluster.assert_roles(Some(3), &[1, 3], &[]);
    cluster.fence(&[3]);
    assert_eq!((cluster.leader(), cluster.roles().successor), (Some(1), None));

    cluster.resume(2, &[]);
    cluster.admit(&[2]);
    cluster.hand_over();
    cluster.set_duty(1, Duty::Serving).unwrap();
    assert_eq!((cluster.leader(), cluster.roles().successor), (Some(2), Some(BrokerId(1))));
}

#[test]
fn r10_a_replica_that_is_still_copying_wins_no_unclean_election() {
    let mut cluster = Cluster::new(2, &[("unclean.leader.election.enable", "true")]);
    cluster.create(CreateTopic { assignment: assignment(&[&[1]]), ..topic("t", 1) }).unwrap();
    cluster.move_to(&[2]).unwrap();
    cluster.fence(&[1]);
    for _ in 0..2 {
        cluster.report(2, (0, 1));
        cluster.pass(PATIENCE);
    }
    assert_eq!((cluster.leader(), cluster.replicas()), (None, vec![1, 2]));
}

#[test]
fn r10_a_change_of_course_drops_a_new_replica_at_once_unless_it_is_in_sync() {
    let mut cluster = Cluster::with_spares();
    cluster.move_to(&[1, 2, 4]).unwrap();
    cluster.move_to(&[1, 2, 5]).unwrap();
    assert_eq!(
        (cluster.replicas(), cluster.partition().leader_epoch),
        (vec![1, 2, 3, 5], LeaderEpoch(1))
    );
    cluster.move_to(&[1, 4, 5]).unwrap();
    cluster.admit(&[5]);
    cluster.move_to(&[1, 2, 4]).unwrap();
    assert_eq!(cluster.replicas(), [1, 2, 3, 5, 4]);
}
