use super::*;

impl Cluster {
    fn set_mending(&mut self, id: i32, is_mending: bool) {
        self.command(Command::SetMending(self.session(id), vec![(self.id(), is_mending)])).unwrap();
    }
}

#[test]
fn s3_a_mending_leader_is_replaced_and_stays_out_of_the_isr_until_it_is_sound() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.set_mending(1, true);
    cluster.assert_roles(Some(2), &[2, 3], &[]);
    assert!(cluster.partition().leader_epoch == LeaderEpoch(1) && !cluster.is_lossy());
    cluster.admit(&[1]);
    cluster.assert_roles(Some(2), &[2, 3], &[]);
    cluster.set_mending(1, false);
    cluster.admit(&[1]);
    cluster.assert_roles(Some(2), &[1, 2, 3], &[]);
}

#[test]
fn s3_mending_replicas_never_take_the_isr_below_its_minimum() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.set_mending(1, true);
    cluster.set_mending(2, true);
    cluster.assert_roles(Some(3), &[2, 3], &[]);
    cluster.fence(&[2]);
    cluster.admit(&[1]);
    cluster.assert_roles(Some(3), &[1, 3], &[]);
    cluster.fence(&[3]);
    assert!(cluster.leader() == Some(1) && !cluster.is_lossy());
}

#[test]
fn s3_a_leader_gives_way_only_to_a_member() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.drop_followers(&[3]);
    cluster.drop_followers(&[2]);
    cluster.propose(Wish::GiveWay(BrokerId(3)));
    cluster.assert_roles(Some(1), &[1], &[2]);
    cluster.propose(Wish::GiveWay(BrokerId(2)));
    cluster.assert_roles(Some(2), &[2], &[1]);
    assert!(!cluster.is_lossy());
}

#[test]
fn s3_giving_way_to_a_member_that_has_crashed_counts_as_a_possible_loss() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.drop_followers(&[3]);
    cluster.restart(2, LastStop::Unclean);
    cluster.propose(Wish::GiveWay(BrokerId(2)));
    assert!(cluster.leader() == Some(2) && cluster.is_lossy());
}

#[test]
fn s3_a_mending_replica_is_no_reason_to_let_the_other_copy_go() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.drop_followers(&[3]);
    cluster.set_mending(2, true);
    cluster.fence(&[1]);
    assert!(cluster.restart_wiped(1, LastStop::Unclean).is_err());
    cluster.set_mending(2, false);
    cluster.restart_wiped(1, LastStop::Unclean).unwrap();
}
