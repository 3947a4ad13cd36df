//! What the controller moves by itself, with leaders that copy at once.

use super::*;
use crate::metadata::Duty;
use crate::request::MoveOrder;

const QUICK: &[(&str, &str)] =
    &[("auto.replace.dead.broker.ms", "10000"), ("auto.balance.delay.ms", "3000")];
const LONG: Duration = Duration::from_secs(20);

impl Cluster {
    /// With a letter for each broker's rack, and 60 partitions of three replicas.
    fn in_racks(racks: &str) -> Self {
        let mut cluster = Self::new(0, QUICK);
        racks.chars().for_each(|rack| cluster.add_broker(rack));
        cluster.create(topic("t", 36)).unwrap();
        cluster.create(topic("u", 24)).unwrap();
        cluster
    }

    fn add_broker(&mut self, rack: char) {
        let new = profile(self.view.brokers.len() as i32 + 1, &[1, 2]);
        self.register(Profile { rack: Some(rack.into()), ..new }, LastStop::Clean).unwrap();
    }

    fn work_for(&mut self, time: Duration) {
        for _ in 0..2 * time.as_secs() {
            self.pass(Duration::from_millis(500));
            let view = self.view.clone();
            for (id, partition) in view.partitions_by_id() {
                let Some(leader) = partition.roles.leader else { continue };
                let is_working =
                    |id: &&BrokerId| self.beating.get(&id.0).is_some_and(|it| !it.has_failed_disk);
                let outside =
                    partition.replicas.iter().filter(|id| !partition.roles.isr.contains(id));
                let newcomers =
                    Vec::from_iter(outside.filter(is_working).map(|id| self.session(id.0)));
                let admit = (!newcomers.is_empty()).then_some(Wish::Admit(newcomers));
                if let Some(wish) = admit.or(partition.roles.successor.map(Wish::HandOver)) {
                    let proposal = Proposal { partition: id, version: partition.version, wish };
                    self.command(Command::Propose(self.session(leader.0), vec![proposal])).unwrap();
                }
            }
        }
    }

    fn count(&self, holds: impl Fn(&Partition, BrokerId) -> bool) -> Vec<usize> {
        let count = |id: &BrokerId| self.view.partitions().filter(|it| holds(it, *id)).count();
        self.view.brokers.keys().map(count).collect()
    }

    fn replica_counts(&self) -> Vec<usize> {
        self.count(|partition, id| partition.replicas.contains(&id))
    }

    fn spans_three_racks(&self) -> bool {
        self.view.partitions().all(|partition| {
            let racks = partition.replicas.iter().map(|id| &self.view.brokers[id].profile.rack);
            std::collections::BTreeSet::from_iter(racks).len() == 3
        })
    }

    pub(super) fn change_setting(
        &mut self,
        key: &str,
        value: Option<&str>,
    ) -> Result<Answer, Refusal> {
        let settings = vec![(key.to_owned(), value.map(str::to_owned))];
        self.call(ControlRequest::AlterSettings { broker: None, settings })
    }
}

#[test]
fn a_dead_brokers_replicas_are_rebuilt_in_its_rack_after_the_delay() {
    let mut cluster = Cluster::in_racks("aabbcc");
    cluster.fence(&[6]);
    cluster.work_for(Duration::from_secs(8));
    assert_eq!(cluster.replica_counts(), [30; 6]);
    cluster.work_for(LONG);
    assert_eq!(cluster.replica_counts(), [30, 30, 30, 30, 60, 0]);
    assert!(cluster.view.partitions().all(|partition| partition.roles.isr.len() == 3));
}

#[test]
fn a_rack_that_was_dead_gets_its_replicas_back() {
    let mut cluster = Cluster::in_racks("aabbc");
    cluster.fence(&[5]);
    cluster.work_for(LONG);
    assert_eq!(cluster.replica_counts(), [45, 45, 45, 45, 0]);
    cluster.restart(5, LastStop::Unclean);
    cluster.work_for(LONG);
    assert!(cluster.spans_three_racks());
    assert_eq!(cluster.replica_counts(), [30, 30, 30, 30, 60]);
}

#[test]
fn nothing_is_rebuilt_while_paused_for_a_drained_broker_or_with_two_racks_gone() {
    let cases: [fn(&mut Cluster); 4] = [
        |it| _ = it.change_setting("auto.move.enable", Some("false")).unwrap(),
        |it| _ = it.change_setting("auto.replace.dead.broker.ms", Some("-1")).unwrap(),
        |it| _ = it.set_duty(6, Duty::Drained).unwrap(),
        |it| it.silence(&[1]),
    ];
    for prevent in cases {
        let mut cluster = Cluster::in_racks("aabbcc");
        prevent(&mut cluster);
        cluster.fence(&[6]);
        cluster.work_for(LONG);
        assert_eq!(cluster.replica_counts(), [30; 6]);
    }
}

#[test]
fn a_full_disk_gets_no_replica_and_a_failed_one_loses_those_that_are_out_of_sync() {
    let mut cluster = Cluster::in_racks("abcde");
    cluster.beating.get_mut(&4).unwrap().disk_percent = 80;
    cluster.beating.get_mut(&5).unwrap().has_failed_disk = true;
    let on_five =
        cluster.view.partitions_by_id().filter(|(_, it)| it.replicas.contains(&BrokerId(5)));
    let offline = on_five.map(|(id, _)| id).take(10).collect();
    cluster.command(Command::GiveUp(cluster.session(5), offline)).unwrap();
    cluster.work_for(LONG);
    assert_eq!(cluster.replica_counts()[3..], [36, 26]);
}

#[test]
fn a_new_broker_takes_its_share_of_each_topic_and_of_the_leaders_and_then_all_rests() {
    let mut cluster = Cluster::in_racks("abc");
    cluster.add_broker('d');
    cluster.work_for(LONG);
    assert_eq!(cluster.replica_counts(), [45; 4]);
    assert_eq!(cluster.count(|partition, id| partition.roles.leader == Some(id)), [15; 4]);
    let of_t = cluster.view.topic_named("t").unwrap().partitions.iter();
    assert_eq!(of_t.filter(|it| it.replicas.contains(&BrokerId(4))).count(), 27);
    for shard in 0..4 {
        let leaders =
            cluster.count(|it, id| it.roles.leader == Some(id) && it.slot.shard(4) == shard);
        assert!(
            leaders.iter().all(|count| (2..=5).contains(count)),
            "{leaders:?} on shard {shard}"
        );
    }
    let before = cluster.view.clone();
    cluster.controller = cluster.new_controller();
    cluster.work_for(LONG);
    assert!(cluster.view == before);
}

#[test]
fn an_assigned_partition_moves_by_itself_only_off_a_dead_broker() {
    let mut cluster = Cluster::new(4, QUICK);
    cluster
        .create(CreateTopic { assignment: assignment(&[&[1, 2][..]; 4]), ..topic("t", 4) })
        .unwrap();
    cluster.order(MoveOrder::Rebalance { moves_pinned: false }).unwrap();
    cluster.work_for(LONG);
    assert_eq!(cluster.replica_counts(), [4, 4, 0, 0]);
    cluster.fence(&[2]);
    cluster.work_for(LONG);
    assert_eq!(cluster.replica_counts(), [4, 0, 2, 2]);
    cluster.restart(2, LastStop::Unclean);
    cluster.order(MoveOrder::Rebalance { moves_pinned: true }).unwrap();
    cluster.work_for(LONG);
    assert_eq!(cluster.replica_counts(), [2; 4]);
}

#[test]
fn internal_topics_gain_replicas_as_the_cluster_grows_to_three() {
    let mut cluster = Cluster::new(1, QUICK);
    cluster.command(Command::ProvideOffsetsTopic).unwrap();
    for factor in [2, 3, 3] {
        cluster.add_broker('a');
        cluster.work_for(Duration::from_secs(8));
        assert!(cluster.view.partitions().all(|partition| partition.replicas.len() == factor));
    }
}

#[test]
fn a_leaving_broker_is_emptied_even_while_paused_and_is_forgotten_once_it_stops() {
    let mut cluster = Cluster::in_racks("abcd");
    cluster.change_setting("auto.move.enable", Some("false")).unwrap();
    cluster.set_duty(4, Duty::Leaving).unwrap();
    cluster.create(topic("v", 5)).unwrap();
    cluster.work_for(LONG);
    assert_eq!(cluster.replica_counts(), [65, 65, 65, 0]);
    cluster.fence(&[4]);
    cluster.work_for(Duration::from_secs(2));
    assert_eq!(cluster.replica_counts(), [65; 3]);

    cluster.change_setting("auto.move.enable", None).unwrap();
    cluster.add_broker('d');
    cluster.work_for(LONG);
    assert_eq!(cluster.replica_counts(), [65, 65, 65, 0]);
}

#[test]
fn copies_to_a_broker_that_fills_or_is_drained_are_given_up_and_not_begun_again() {
    let cases: [fn(&mut Cluster); 2] = [
        |it| it.beating.get_mut(&4).unwrap().disk_percent = 80,
        |it| _ = it.set_duty(4, Duty::Drained).unwrap(),
    ];
    for hinder in cases {
        let mut cluster = Cluster::in_racks("abc");
        cluster.add_broker('d');
        cluster.pass(Duration::from_secs(6));
        assert_eq!(cluster.replica_counts()[3], 45);
        hinder(&mut cluster);
        cluster.pass(Duration::from_secs(2));
        cluster.resume(4, &[]);
        cluster.work_for(LONG);
        assert_eq!(cluster.replica_counts(), [60, 60, 60, 0]);
    }
}

#[test]
fn a_broker_with_a_long_dead_disk_has_the_whole_delay_once_it_goes_down() {
    let mut cluster = Cluster::in_racks("abcd");
    cluster.beating.get_mut(&4).unwrap().has_failed_disk = true;
    cluster.work_for(LONG);
    cluster.fence(&[4]);
    cluster.work_for(Duration::from_secs(8));
    assert_eq!(cluster.replica_counts(), [45; 4]);
}
