use std::collections::BTreeSet;

use super::*;
use crate::metadata::Profile;
use crate::request::CreateTopic;
use crate::{BrokerId, DirectoryId, ErrorCode, FeatureLevel};

struct Cluster {
    controller: Controller,
    view: View,
    settings: Arc<BrokerSettings>,
    next_id: u128,
    now: Timestamp,
    elapsed: Duration,
}

fn profile(id: i32, directories: &[u8]) -> Profile {
    Profile {
        id: BrokerId(id),
        incarnation: 0,
        rack: None,
        shard_count: 4,
        endpoints: vec![],
        directories: directories.iter().map(|n| DirectoryId([*n; 16])).collect(),
        feature_level: FeatureLevel::LATEST,
    }
}

fn topic(name: &str, partitions: u32) -> CreateTopic {
    CreateTopic { name: name.to_owned(), partitions: Some(partitions), ..Default::default() }
}

fn assignment(partitions: &[&[i32]]) -> Vec<Vec<BrokerId>> {
    partitions.iter().map(|ids| ids.iter().copied().map(BrokerId).collect()).collect()
}

impl Cluster {
    fn new(brokers: i32, settings: &[(&str, &str)]) -> Self {
        let settings = Arc::new(BrokerSettings::from_pairs(settings).unwrap());
        let (view, next_id, now, elapsed) = Default::default();
        let controller = Controller::new(settings.clone(), elapsed);
        let mut cluster = Self { controller, view, settings, next_id, now, elapsed };
        for id in 1..=brokers {
            cluster.register(profile(id, &[1, 2]), LastStop::Clean).unwrap();
        }
        cluster
    }

    fn new_controller(&self) -> Controller {
        Controller::new(self.settings.clone(), self.elapsed)
    }

    fn decide(&mut self, command: Command) -> Result<Decision, Refusal> {
        self.next_id += 1;
        let new_topic_id = TopicId(self.next_id.to_be_bytes());
        let moment = Moment { now: self.elapsed, wall_clock: self.now, new_topic_id };
        self.controller.decide(&self.view, &command, moment)
    }

    fn commit(&mut self, decision: Decision) -> Answer {
        decision.records.iter().for_each(|record| self.view.apply(record.clone()));
        self.controller.complete(decision)
    }

    fn command(&mut self, command: Command) -> Result<Answer, Refusal> {
        self.decide(command).map(|decision| self.commit(decision))
    }

    fn call(&mut self, request: ControlRequest) -> Result<Answer, Refusal> {
        self.command(Command::Client(request))
    }

    /// As a new process.
    fn register(&mut self, profile: Profile, last_stop: LastStop) -> Result<Answer, Refusal> {
        let profile = Profile { incarnation: self.next_id as u64 + 1, ..profile };
        self.command(Command::Register(Registration { profile, last_stop }))
    }

    fn create(&mut self, topic: CreateTopic) -> Result<Answer, Refusal> {
        self.call(ControlRequest::CreateTopic(topic))
    }

    fn grow(&mut self, name: &str, partitions: u32) -> Result<Answer, Refusal> {
        self.call(ControlRequest::GrowTopic { topic: name.into(), partitions, assignment: vec![] })
    }

    fn delete(&mut self, name: &str) -> Result<Answer, Refusal> {
        self.call(ControlRequest::DeleteTopic { topic: name.to_owned() })
    }

    fn alter(&mut self, changes: &[(&str, Option<&str>)]) -> Result<Answer, Refusal> {
        let configs = changes.iter().map(|(k, v)| (k.to_string(), v.map(str::to_owned))).collect();
        self.call(ControlRequest::AlterTopic { topic: "t".to_owned(), configs })
    }

    fn partitions_by_shard(&self, shards: usize) -> Vec<usize> {
        let mut counts = vec![0; shards];
        let partitions = self.view.topics().flat_map(|topic| &topic.partitions);
        partitions.for_each(|partition| counts[partition.slot.shard(shards)] += 1);
        counts
    }
}

#[test]
fn no_topic_name_can_leave_the_data_directory() {
    let mut cluster = Cluster::new(1, &[]);
    let long = "x".repeat(250);
    for name in
        ["", ".", "..", "../x", "/etc", "a\\b", "a\0", "a\n", "é", &long, "__consumer_offsets"]
    {
        let refusal = cluster.create(topic(name, 1)).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::InvalidTopic);
        assert!(!refusal.message.contains(char::is_control));
    }
    cluster.create(topic(&long[1..], 1)).unwrap();
    assert_eq!(
        cluster.create(topic(&long[1..], 1)).unwrap_err().code,
        ErrorCode::TopicAlreadyExists
    );
}

#[test]
fn partition_counts_are_bounded_for_a_topic_and_for_the_cluster() {
    let mut cluster = Cluster::new(1, &[]);
    for count in [0, MAX_TOPIC_PARTITIONS + 1, u32::MAX] {
        assert_eq!(
            cluster.create(topic("t", count)).unwrap_err().code,
            ErrorCode::InvalidPartitions
        );
    }
    cluster.create(topic("a", MAX_TOPIC_PARTITIONS)).unwrap();
    cluster.create(topic("b", MAX_TOPIC_PARTITIONS - 1)).unwrap();
    cluster.create(topic("c", 1)).unwrap();
    assert!(cluster.grow("c", 2).unwrap_err().message.contains("limit of 200000"));
    assert!(cluster.grow("a", 5).unwrap_err().message.contains("can only grow"));
}

#[test]
fn a_replication_factor_above_the_number_of_brokers_is_refused_by_name() {
    let mut cluster = Cluster::new(1, &[("default.replication.factor", "3")]);
    let refusal = cluster.create(CreateTopic { replication_factor: Some(2), ..topic("t", 1) });
    assert!(refusal.unwrap_err().message.starts_with("replication factor 2 is more"));
    let refusal = cluster.create(topic("t", 1)).unwrap_err();
    assert!(refusal.message.starts_with("default.replication.factor 3 is more"));
}

#[test]
fn defaults_come_from_the_settings_and_the_number_of_brokers() {
    let mut cluster = Cluster::new(2, &[("num.partitions", "2")]);
    cluster.create(CreateTopic { name: "t".to_owned(), ..Default::default() }).unwrap();
    cluster.grow("t", 3).unwrap();
    let partitions = &cluster.view.topic_named("t").unwrap().partitions;
    let replicas: Vec<_> = partitions.iter().map(|p| p.replicas.clone()).collect();
    assert_eq!(replicas, assignment(&[&[1, 2], &[2, 1], &[1, 2]]));
}

#[test]
fn an_explicit_assignment_is_checked_and_then_followed() {
    let mut cluster = Cluster::new(2, &[]);
    let assigned =
        |lists: &[&[i32]]| CreateTopic { assignment: assignment(lists), ..topic("t", 2) };
    for lists in
        [&[&[1][..]][..], &[&[], &[]], &[&[1], &[3]], &[&[1, 1], &[1, 2]], &[&[1], &[1, 2]]]
    {
        let refusal = cluster.create(assigned(lists)).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::InvalidReplicaAssignment, "{lists:?}");
    }
    cluster.create(assigned(&[&[2, 1], &[2, 1]])).unwrap();
    let partitions = &cluster.view.topic_named("t").unwrap().partitions;
    assert!(partitions.iter().all(|partition| partition.roles.leader == Some(BrokerId(2))));
}

#[test]
fn small_topics_spread_over_any_number_of_cores_and_fill_what_deletions_leave() {
    let mut cluster = Cluster::new(1, &[]);
    for n in 0..12 {
        cluster.create(topic(&format!("t{n}"), 1)).unwrap();
    }
    assert_eq!(cluster.partitions_by_shard(4), [3; 4]);
    assert_eq!(cluster.partitions_by_shard(3), [4; 3]);
    for name in ["t1", "t5", "t9"] {
        cluster.delete(name).unwrap();
    }
    cluster.create(topic("new", 3)).unwrap();
    assert_eq!(cluster.partitions_by_shard(4), [3; 4]);
}

#[test]
fn topic_settings_change_together_or_are_refused_by_name() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.create(topic("t", 1)).unwrap();
    cluster.alter(&[("retention.ms", Some(" +5")), ("preallocate", Some("TRUE"))]).unwrap();
    cluster.alter(&[("preallocate", None)]).unwrap();
    for (key, value, cause) in [
        ("cleanup.policy", Some("compact"), "cleanup.policy: \"compact\" is not supported"),
        ("compression.type", Some("zstd"), "use producer"),
        ("segment.bytes", Some("100"), "from 1048576"),
        ("retension.ms", None, "did you mean retention.ms?"),
        ("retention.ms", None, "twice"),
    ] {
        let refusal = cluster.alter(&[("retention.ms", Some("6")), (key, value)]).unwrap_err();
        assert!(refusal.message.contains(cause), "{refusal}");
    }
    let configs = &cluster.view.topic_named("t").unwrap().configs;
    assert_eq!(*configs, [("retention.ms".to_owned(), "5".to_owned())].into());
}

#[test]
fn d1_a_topic_created_again_has_another_id() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.create(topic("t", 1)).unwrap();
    let old = cluster.view.topic_named("t").unwrap().id;
    cluster.delete("t").unwrap();
    assert_eq!(cluster.delete("t").unwrap_err().code, ErrorCode::UnknownTopicOrPartition);
    cluster.create(topic("t", 1)).unwrap();
    assert!(cluster.view.was_deleted(old));
    assert!(!cluster.view.was_deleted(cluster.view.topic_named("t").unwrap().id));
}

#[test]
fn deletion_can_be_turned_off() {
    let mut cluster = Cluster::new(1, &[("delete.topic.enable", "false")]);
    cluster.create(topic("t", 1)).unwrap();
    assert!(cluster.delete("t").unwrap_err().message.contains("delete.topic.enable"));
}

#[test]
fn i4_producer_ids_come_only_from_committed_blocks_and_never_twice() {
    let mut cluster = Cluster::new(1, &[]);
    let mut seen = BTreeSet::new();
    for round in 0..5000 {
        if round % 1500 == 0 {
            cluster.controller = cluster.new_controller();
        }
        // As when a commit fails: the decision is dropped.
        cluster.decide(Command::Client(ControlRequest::InitProducer)).unwrap();
        let Ok(Answer::ProducerId(id)) = cluster.call(ControlRequest::InitProducer) else {
            panic!()
        };
        assert!(id < cluster.view.next_producer_id && seen.insert(id));
    }
    assert_eq!(cluster.view.next_producer_id, ProducerId(7 * PRODUCER_ID_BLOCK));
}

#[test]
fn i4_no_producer_id_comes_again_after_a_restore_or_when_the_clock_steps_back() {
    let mut cluster = Cluster::new(1, &[]);
    let (backup, mut last) = (cluster.view.clone(), ProducerId(-1));
    for (now_ms, is_restored) in [(5000, false), (5001, true), (1, false)] {
        (cluster.controller, cluster.now) = (cluster.new_controller(), Timestamp(now_ms));
        if is_restored {
            cluster.view = backup.clone();
        }
        for _ in 0..PRODUCER_ID_BLOCK {
            let reply = cluster.call(ControlRequest::InitProducer);
            let Ok(Answer::ProducerId(id)) = reply else { panic!("{reply:?}") };
            assert!(id > last, "at {now_ms} ms");
            last = id;
        }
    }
}
