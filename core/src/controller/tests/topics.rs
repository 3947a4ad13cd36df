use super::*;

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
fn changed_defaults_apply_to_new_topics_only() {
    let settings = |count| [("num.partitions", count), ("default.replication.factor", count)];
    let by_default = |name: &str| CreateTopic { name: name.to_owned(), ..Default::default() };
    let mut cluster = Cluster::new(3, &settings("2"));
    cluster.create(by_default("old")).unwrap();
    let before = cluster.view.clone();

    cluster.settings = Arc::new(BrokerSettings::from_pairs(&settings("3")).unwrap());
    cluster.controller = cluster.new_controller();
    cluster.pass(TIMEOUT);
    assert_eq!(cluster.view, before);
    cluster.create(by_default("new")).unwrap();
    cluster.grow("old", 4).unwrap();
    let factors = |name| {
        let partitions = &cluster.view.topic_named(name).unwrap().partitions;
        partitions.iter().map(|partition| partition.replicas.len()).collect::<Vec<_>>()
    };
    assert_eq!((factors("old"), factors("new")), (vec![2; 4], vec![3; 3]));
}

#[test]
fn topic_settings_change_together_or_are_refused_by_name() {
    let mut cluster = Cluster::new(1, &[]);
    cluster.create(topic("t", 1)).unwrap();
    cluster.alter(&[("retention.ms", Some(" +5")), ("preallocate", Some("TRUE"))]).unwrap();
    cluster.alter(&[("preallocate", None)]).unwrap();
    for (key, value, cause) in [
        ("cleanup.policy", Some("shred"), "cleanup.policy: \"shred\" is not valid"),
        ("remote.storage.enable", Some("true"), "remote.storage.enable: \"true\" is not supported"),
        ("compression.type", Some("brotli"), "use producer"),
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
