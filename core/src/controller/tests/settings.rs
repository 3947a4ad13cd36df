//! Settings that are changed while the cluster runs.

use super::*;
use crate::request::SettingSource;

#[test]
fn a_default_reaches_new_topics_only_and_a_minimum_reaches_all() {
    let mut cluster = Cluster::with_partition(3, &[]);
    cluster.change_setting("default.replication.factor", Some("2")).unwrap();
    cluster.change_setting("min.insync.replicas", Some("3")).unwrap();
    cluster.create(topic("u", 1)).unwrap();
    cluster.pass(TICK);
    let shapes =
        cluster.view.partitions_by_id().map(|(_, it)| (it.replicas.len(), it.roles.min_isr));
    assert!(shapes.eq([(3, 3), (2, 2)]));
    cluster.change_setting("min.insync.replicas", None).unwrap();
    cluster.pass(TICK);
    assert_eq!(cluster.roles().min_isr, 2);
}

#[test]
fn a_brokers_own_change_counts_over_the_clusters_and_that_over_the_file() {
    const RATE: &str = "leader.replication.throttled.rate";
    let mut cluster = Cluster::new(2, &[(RATE, "1")]);
    let in_force = |cluster: &Cluster| {
        let entries = cluster.settings.describe(&cluster.view.settings);
        let entry = entries.into_iter().find(|it| it.key == RATE && !it.needs_restart).unwrap();
        let rate = cluster.settings.under(&cluster.view.settings).live.sending_bytes_per_second();
        assert_eq!(entry.value, Some(rate.to_string()));
        (rate, entry.source)
    };
    for (broker, value, expected) in [
        (Some(2), "2", (1, SettingSource::File)),
        (None, "3", (3, SettingSource::Cluster)),
        (Some(1), " 4 ", (4, SettingSource::Broker)),
        (None, "5", (4, SettingSource::Broker)),
    ] {
        let (broker, settings) = (broker.map(BrokerId), vec![(RATE.into(), Some(value.into()))]);
        cluster.call(ControlRequest::AlterSettings { broker, settings }).unwrap();
        assert_eq!(in_force(&cluster), expected);
    }
}

#[test]
fn a_change_that_cannot_be_made_says_why() {
    let mut cluster = Cluster::new(1, &[]);
    for (broker, key, value, cause) in [
        (None, "cores", "2", "needs a restart"),
        (None, "num.partitions", "0", "is not valid"),
        (None, "num.partition", "2", "did you mean num.partitions?"),
        (None, "retention.ms", "2", "did you mean log.retention.ms?"),
        (None, "log.retention.hours", "2", "log.retention.ms"),
        (Some(1), "num.partitions", "2", "the whole cluster"),
        (Some(9), "leader.replication.throttled.rate", "2", "no broker 9"),
    ] {
        let (broker, settings) = (broker.map(BrokerId), vec![(key.into(), Some(value.into()))]);
        let refusal = cluster.call(ControlRequest::AlterSettings { broker, settings }).unwrap_err();
        assert!(refusal.message.contains(cause), "{refusal}");
    }
    assert!(cluster.view.settings.is_empty());
}
